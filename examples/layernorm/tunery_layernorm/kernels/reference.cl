// One thread a row. Sums are taken about the row's first value, so that they stay small.

KERNEL {
  const u64 row = (u64)GROUP_ID * THREADS + THREAD_ID;
  if (row >= ROWS) return;
  GLOBAL const TYPE* x = src + row * COLUMNS;
  const float first = TO_FLOAT(TYPE, x[0]);
  float sum = 0.0f, squares = 0.0f;
  for (u64 i = 0; i < COLUMNS; ++i) sum += TO_FLOAT(TYPE, x[i]) - first;
  const float mean = first + sum / COLUMNS;
  for (u64 i = 0; i < COLUMNS; ++i) {
    const float centred = TO_FLOAT(TYPE, x[i]) - mean;
    squares += centred * centred;
  }
  const float inverse = 1.0f / sqrt(squares / COLUMNS + eps);
  for (u64 i = 0; i < COLUMNS; ++i) {
    const float normal = (TO_FLOAT(TYPE, x[i]) - mean) * inverse;
    dst[row * COLUMNS + i] = FROM_FLOAT(TYPE, normal * scale[i] + shift[i]);
  }
}
