// Transforms the products back, and finishes the outputs. A work item takes VEC channels of one
// tile.
//
// The transforms subtract, which turns an infinity into NaN, and a larger tile spreads that to
// outputs that never read it. So a sum that is not finite is worked out again, from the definition.

KERNEL {
  const u32 item = GROUP_ID * THREADS + THREAD_ID, channels = GROUPS * OC;
  if (item >= ITEMS) return;
  const u32 c = item % (channels / VEC) * VEC, tile = item / (channels / VEC);
  const u32 n = tile / TILES_W / TILES_H;
  const u32 y = tile / TILES_W % TILES_H * TILE, x = tile % TILES_W * TILE;

  float values[SPAN][SPAN][VEC];
  FOR_SQUARE(SPAN) {
    const u64 at = (((u64)tile * SPAN + i) * SPAN + j) * channels + c;
    Transformed_unpack(Transformed_load(transformed + at), values[i][j]);
  }
  transform(values);
  FOR_SQUARE(TILE) {
    if (y + i < OH && x + j < OW) {
      UNROLL for (int v = 0; v < VEC; ++v) {
        const Site at = {n, c + v, 0, y + i, x + j};
        if (!isfinite(values[i][j][v])) values[i][j][v] = plain_sum(ARGUMENTS, at);
      }
      store_results(ARGUMENTS, DST_AT(n, c, 0, y + i, x + j), values[i][j]);
    }
  }
}
