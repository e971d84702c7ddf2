// One work-group a row, which it reads three times; the cache serves the last two.
//   wg   threads in a group: more share a long row, and idle on a short one;
//   vec  values in one load: wider ones use the memory better, and leave fewer threads busy.

DEFINE_VECTOR(Vector, TYPE, VEC, VEC_BYTES)

#define EACH_VECTOR(at) for (u64 at = THREAD_ID * VEC; at < COLUMNS; at += THREADS * VEC)
#define EACH_ITEM(i) UNROLL for (int i = 0; i < VEC; ++i)

INLINE float group_sum(float value, SHARED_PTR float* parts) {
  group_barrier(); // the last sum may still be being read
  parts[THREAD_ID] = value;
  for (u32 step = THREADS / 2; step > 0; step /= 2) {
    group_barrier();
    if (THREAD_ID < step) parts[THREAD_ID] += parts[THREAD_ID + step];
  }
  group_barrier();
  return parts[0];
}

KERNEL {
  SHARED float parts[THREADS];
  const u64 start = (u64)GROUP_ID * COLUMNS;
  float x[VEC], sum = 0.0f, squares = 0.0f;

  EACH_VECTOR(at) {
    Vector_unpack(Vector_load(src + start + at), x);
    EACH_ITEM(i) sum += x[i];
  }
  const float mean = group_sum(sum, parts) / COLUMNS;

  EACH_VECTOR(at) {
    Vector_unpack(Vector_load(src + start + at), x);
    EACH_ITEM(i) squares += (x[i] - mean) * (x[i] - mean);
  }
  const float inverse = rsqrt(group_sum(squares, parts) / COLUMNS + eps);

  EACH_VECTOR(at) {
    Vector_unpack(Vector_load(src + start + at), x);
    EACH_ITEM(i) x[i] = (x[i] - mean) * inverse * scale[at + i] + shift[at + i];
    Vector_store(dst + start + at, Vector_pack(x));
  }
}
