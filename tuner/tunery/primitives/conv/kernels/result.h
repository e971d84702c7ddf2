// Stores the result, in any direction and layout, from RESULT_VEC sums at a time. `at` counts
// elements in memory order. The sums of one call differ only in their last index in memory.

DEFINE_VECTOR(Results, RESULT_TYPE, RESULT_VEC, RESULT_BYTES)

INLINE void store_results(PARAMETERS, INDEX at, float* sums) {
  GLOBAL RESULT_TYPE* const target = RESULT + RESULT_OFFSET(at);
#if FORWARD
  if (!RESULT_IS_PADDING(at)) {
    Results old = {0};
    if (HAS_SUM) old = Results_load(target);
    UNROLL for (int i = 0; i < RESULT_VEC; ++i) {
      sums[i] = finish(ARGUMENTS, sums[i], old.item[i], RESULT_N(at), RESULT_C(at) + i,
                       RESULT_D(at), RESULT_H(at), RESULT_W(at));
    }
  }
#endif
  Results_store(target, Results_pack(sums));
}
