// Sums the rows of a matrix, for the bias gradient. A work-group takes WIDTH vectors of columns and
// one of CHUNKS runs of rows, and writes that run's sums to its own row of the target.

DEFINE_VECTOR(Vector, SOURCE_TYPE, VEC, VEC_BYTES)

KERNEL {
  SHARED float parts[VEC][THREADS];
  const u32 strips = CEIL_DIV(COLUMNS / VEC, WIDTH), depth = THREADS / WIDTH;
  const INDEX column = ((INDEX)(GROUP_ID % strips) * WIDTH + THREAD_ID % WIDTH) * VEC;
  const INDEX chunk = GROUP_ID / strips, run = CEIL_DIV(ROWS, CHUNKS);
  const INDEX end = column < COLUMNS ? MIN((chunk + 1) * run, (INDEX)ROWS) : 0;

  float sums[VEC] = {0.0f};
  _Pragma("unroll 8") for (INDEX row = chunk * run + THREAD_ID / WIDTH; row < end; row += depth) {
    float values[VEC];
    Vector_unpack(Vector_load(source + SOURCE_AT(row, column)), values);
    UNROLL for (int i = 0; i < VEC; ++i) sums[i] += values[i];
  }
  UNROLL for (int i = 0; i < VEC; ++i) parts[i][THREAD_ID] = sums[i];
  group_barrier();

  for (u32 item = THREAD_ID; item < WIDTH * VEC; item += THREADS) {
    const INDEX at = (INDEX)(GROUP_ID % strips) * WIDTH * VEC + item;
    float total = 0.0f;
    for (u32 lane = 0; lane < depth; ++lane) total += parts[item % VEC][lane * WIDTH + item / VEC];
    if (at < COLUMNS) target[chunk * COLUMNS + at] = FROM_FLOAT(TARGET_TYPE, total);
  }
}
