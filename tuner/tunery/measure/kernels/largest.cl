// The largest finite magnitude in a buffer, as float bits, which order as the values do.
// Each work item takes ITEMS vectors, a work-group's width apart.

DEFINE_VECTOR(Vector, TYPE, WIDTH, 16)

KERNEL {
  float largest = 0.0f;
  for (int item = 0; item < ITEMS; ++item) {
    const u64 at = (((u64)GROUP_ID * ITEMS + item) * THREADS + THREAD_ID) * WIDTH;
    if (at >= elements) break;
    const Vector vector = Vector_load(source + at);
    UNROLL for (int i = 0; i < WIDTH; ++i) {
      const float size = fabs(TO_FLOAT(TYPE, vector.item[i]));
      if (at + i < elements && size > largest && size < 3.4e38f) largest = size;
    }
  }
  if (float_bits(largest) > report[2 * slot])
    atomic_max_u32(report + 2 * slot, float_bits(largest));
}
