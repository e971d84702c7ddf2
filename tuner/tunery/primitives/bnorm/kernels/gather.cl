// Adds up the CHUNKS rows of partial sums, each WIDTH long, in a fixed order. A work-group takes
// LANES columns, and its work items share the rows.

KERNEL {
  SHARED float parts[THREADS];
  const u32 column = GROUP_ID * LANES + THREAD_ID % LANES;
  float total = 0.0f;
  if (column < WIDTH) {
    _Pragma("unroll 8") for (u32 chunk = THREAD_ID / LANES; chunk < CHUNKS;
                             chunk += THREADS / LANES) {
      total += partial_sums[(u64)chunk * WIDTH + column];
    }
  }
  parts[THREAD_ID] = total;
  group_barrier();
  if (THREAD_ID >= LANES || column >= WIDTH) return;
  for (u32 i = THREAD_ID + LANES; i < THREADS; i += LANES) total += parts[i];
  sums[column] = total;
}
