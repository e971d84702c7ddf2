// Stores one element of a walk over the result in memory order, for any direction and layout.

INLINE void store_result(PARAMETERS, INDEX at, float sum) {
  const INDEX offset = RESULT_OFFSET(at);
#if FORWARD
  if (!RESULT_IS_PADDING(at)) {
    sum = finish(ARGUMENTS, sum, HAS_SUM ? dst[offset] : 0, RESULT_N(at), RESULT_C(at),
                 RESULT_D(at), RESULT_H(at), RESULT_W(at));
  }
  dst[offset] = FROM_FLOAT(DST_TYPE, sum);
#elif BACKWARD_DATA
  src[offset] = FROM_FLOAT(SRC_TYPE, sum);
#else
  weights[offset] = FROM_FLOAT(WEIGHTS_TYPE, sum);
#endif
}
