// The two walks that the portable kernels make over rows `begin` to `end` of a strip. A work item
// takes every ROW_THREADS-th row, and loads BATCH of them before it uses any.

// Thousands of terms added to one float lose digits, so a long sum is banked every 64 rows.
#define IS_LONG (CHUNK_ROWS / ROW_THREADS > 256)

INLINE void sum_rows(PARAMETERS, u32 strip, INDEX begin, INDEX end, const float* centres,
                     SHARED_PTR float* parts, float* first, float* second) {
  const INDEX column = column_offset(strip);
  float own_sums[2 * CH], banked[2 * CH];
  UNROLL for (int i = 0; i < 2 * CH; ++i) own_sums[i] = banked[i] = 0.0f;
  u32 batches = 0;
  for (INDEX top = begin; top < end; top += BATCH * ROW_THREADS) {
    Item items[BATCH];
    UNROLL for (int i = 0; i < BATCH; ++i) {
      const INDEX row = top + i * ROW_THREADS + ROW_THREAD;
      items[i] = item_load(ARGUMENTS, column + ROW_OFFSET(MIN(row, end - 1)));
    }
    UNROLL for (int i = 0; i < BATCH; ++i) {
      if (top + i * ROW_THREADS + ROW_THREAD < end) item_add(items[i], centres, own_sums);
    }
    if (IS_LONG && ++batches % (64 / BATCH) == 0) {
      UNROLL for (int i = 0; i < 2 * CH; ++i) {
        banked[i] += own_sums[i];
        own_sums[i] = 0.0f;
      }
    }
  }
  if (IS_LONG) UNROLL for (int i = 0; i < 2 * CH; ++i) own_sums[i] += banked[i];
  strip_totals(own_sums, parts, first, second);
}

INLINE void finish_rows(PARAMETERS, u32 strip, INDEX begin, INDEX end,
                        const Coefficients* coefficients) {
  if (!column_is_real(strip)) return;
  const INDEX column = column_offset(strip);
  for (INDEX top = begin; top < end; top += BATCH * ROW_THREADS) {
    Item items[BATCH];
    UNROLL for (int i = 0; i < BATCH; ++i) {
      const INDEX row = top + i * ROW_THREADS + ROW_THREAD;
      if (row < end) items[i] = item_load_whole(ARGUMENTS, column + ROW_OFFSET(row));
    }
    UNROLL for (int i = 0; i < BATCH; ++i) {
      const INDEX row = top + i * ROW_THREADS + ROW_THREAD;
      if (row < end) item_finish(ARGUMENTS, items[i], coefficients, column + ROW_OFFSET(row));
    }
  }
}
