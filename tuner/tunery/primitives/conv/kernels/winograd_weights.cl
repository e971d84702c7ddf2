// Transforms the weights, to [place in the tile][output channel][input channel]. A work item takes
// VEC input channels of one output channel.

DEFINE_VECTOR(Stored, WEIGHTS_TYPE, VEC, STORED_BYTES)

KERNEL {
  const u32 item = GROUP_ID * THREADS + THREAD_ID;
  if (item >= ITEMS) return;
  const u32 ic = item % (IC / VEC) * VEC, c = item / (IC / VEC);

  float values[SPAN][SPAN][VEC];
  FOR_SQUARE(3) {
    Stored_unpack(Stored_load(weights + WEIGHTS_AT(c / OC, c % OC, ic, 0, i, j)), values[i][j]);
  }
  transform(values);
  FOR_SQUARE(SPAN) {
    const u64 at = ((u64)(i * SPAN + j) * GROUPS * OC + c) * IC + ic;
    Transformed_store(transformed + at, Transformed_pack(values[i][j]));
  }
}
