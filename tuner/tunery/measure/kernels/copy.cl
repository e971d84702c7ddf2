// Copies 16-byte vectors: the yardstick for memory-bound plans. Each work item loads ITEMS of
// them, a work-group's width apart, before it stores any.

KERNEL {
  const u64 first = (u64)GROUP_ID * ITEMS * THREADS + THREAD_ID;
  uint4 held[ITEMS];
  UNROLL for (int i = 0; i < ITEMS; ++i) held[i] = source[MIN(first + i * THREADS, vectors - 1)];
  UNROLL for (int i = 0; i < ITEMS; ++i) {
    if (first + i * THREADS < vectors) target[first + i * THREADS] = held[i];
  }
}
