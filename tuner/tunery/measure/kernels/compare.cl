// Counts the elements of two buffers that differ by more than a tolerance, and notes the first.
// Equal bits always pass. A negative `relative` demands them. Each work item takes ITEMS vectors,
// a work-group's width apart. Buffers are padded to whole vectors.

DEFINE_VECTOR(Vector, TYPE, WIDTH, 16)

KERNEL {
  u32 count = 0, first = 0;
  for (int item = 0; item < ITEMS; ++item) {
    const u64 at = (((u64)GROUP_ID * ITEMS + item) * THREADS + THREAD_ID) * WIDTH;
    if (at >= elements) break;
    const Vector got = Vector_load(actual + at), want = Vector_load(expected + at);
    u32 changed = 0;
    UNROLL for (int i = 0; i < 4; ++i) changed |= got.word[i] ^ want.word[i];
    if (!changed) continue;
    UNROLL for (int i = 0; i < WIDTH; ++i) {
      const float x = TO_FLOAT(TYPE, got.item[i]), y = TO_FLOAT(TYPE, want.item[i]);
      const float allowed = relative * fabs(y) + absolute;
      // Distinct integers can round to one float, and an infinite `y` allows anything.
      const int is_close = fabs(x - y) <= fmin(allowed, 3e38f) && (!IS_INTEGER || allowed >= 1.0f);
      const int passes = relative >= 0.0f && (is_close || (x != x && y != y));
      if (got.item[i] == want.item[i] || passes || at + i >= elements) continue;
      if (!count++) first = ~(u32)MIN(at + i, (u64)0xfffffffeu);
    }
  }
  if (count) {
    atomic_add_u32(report + 2 * slot, count);
    atomic_max_u32(report + 2 * slot + 1, first);
  }
}
