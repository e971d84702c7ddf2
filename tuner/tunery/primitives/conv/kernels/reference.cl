// Any direction and layout, straight from the definition. LANES work items share one element of
// the result. They split its places, and add each one's sum to a compensated total. Backward for
// weights takes the bias gradient's elements after the weights'.

INLINE Number term_of(PARAMETERS, INDEX at, Site place) {
#if BACKWARD_WEIGHTS
  if (at >= ELEMENTS) {
    Number sum = 0;
    for (INDEX n = 0; n != MB; ++n) {
      sum += DST_VALUE(dst[DST_AT(n, at - ELEMENTS, place.d, place.h, place.w)]);
    }
    return sum;
  }
  const INDEX g = RESULT_G(at);
  const Site weight = {g * OC + RESULT_OC(at), g * IC + RESULT_IC(at), RESULT_D(at), RESULT_H(at),
                       RESULT_W(at)};
  return sum_at(ARGUMENTS, weight, place, MB);
#else
  const Site element = {RESULT_N(at), RESULT_C(at), RESULT_D(at), RESULT_H(at), RESULT_W(at)};
  return sum_at(ARGUMENTS, element, place);
#endif
}

KERNEL {
  SHARED Number parts[THREADS];
  const u32 width = THREADS / LANES;
  const INDEX at = (INDEX)GROUP_ID * width + THREAD_ID % width;
  const int is_real = at < ELEMENTS ? !RESULT_IS_PADDING(at) : at < ELEMENTS + BIAS_ELEMENTS;

  Number total = 0, lost = 0;
  for (INDEX place = THREAD_ID / width; is_real && place < PLACES; place += LANES) {
    const Number term = term_of(ARGUMENTS, at, site_of(place)) - lost;
    const Number next = total + term;
    lost = isfinite((float)next) ? next - total - term : 0;
    total = next;
  }
#if LANES > 1
  parts[THREAD_ID] = total;
  group_barrier();
  if (THREAD_ID >= width) return;
  for (u32 lane = 1; lane < LANES; ++lane) total += parts[lane * width + THREAD_ID];
#endif

  float sum = (float)total;
  if (at < ELEMENTS) store_results(ARGUMENTS, at, &sum);
#if BIAS_ELEMENTS
  if (at >= ELEMENTS && is_real) bias[at - ELEMENTS] = FROM_FLOAT(BIAS_TYPE, sum);
#endif
}
