// Adds up SPLITS partial results, always in the same order, and stores the finished result.
// LANES work items share a vector, where there are too few vectors to keep the device busy.

DEFINE_VECTOR(Partials, PARTIAL_TYPE, RESULT_VEC, PARTIAL_BYTES)

KERNEL {
  SHARED PARTIAL_TYPE parts[RESULT_VEC][LANES > 1 ? THREADS : 1];
  const u32 width = THREADS / LANES;
  const INDEX at = ((INDEX)GROUP_ID * width + THREAD_ID % width) * RESULT_VEC;

  PARTIAL_TYPE totals[RESULT_VEC] = {0};
  if (at < ELEMENTS && !RESULT_IS_PADDING(at)) {
    GLOBAL const PARTIAL_TYPE* const first = partials + PARTIAL_OFFSET(at);
    // A constant count of turns lets their loads be in flight together.
    _Pragma("unroll 8") for (u32 turn = 0; turn < SPLITS; turn += LANES) {
      const u32 split = turn + THREAD_ID / width;
      Partials part = {0};
      if (split < SPLITS) part = Partials_load(first + (u64)split * PARTIAL_ELEMENTS);
      UNROLL for (int i = 0; i < RESULT_VEC; ++i) totals[i] += part.item[i];
    }
  }
#if LANES > 1
  UNROLL for (int i = 0; i < RESULT_VEC; ++i) parts[i][THREAD_ID] = totals[i];
  group_barrier();
  if (THREAD_ID >= width) return;
  for (u32 lane = 1; lane < LANES; ++lane) {
    UNROLL for (int i = 0; i < RESULT_VEC; ++i) totals[i] += parts[i][lane * width + THREAD_ID];
  }
#endif

  float sums[RESULT_VEC];
  UNROLL for (int i = 0; i < RESULT_VEC; ++i) sums[i] = (float)totals[i];
  if (at < ELEMENTS) store_results(ARGUMENTS, at, sums);
}
