// Transforms the input under each tile, to [tile][place in the tile][channel]. A work item takes
// VEC channels of one tile.

DEFINE_VECTOR(Stored, SRC_TYPE, VEC, STORED_BYTES)

KERNEL {
  const u32 item = GROUP_ID * THREADS + THREAD_ID, channels = GROUPS * IC;
  if (item >= ITEMS) return;
  const u32 c = item % (channels / VEC) * VEC, tile = item / (channels / VEC);
  const u32 n = tile / TILES_W / TILES_H;
  const COORDINATE y = (COORDINATE)(tile / TILES_W % TILES_H * TILE) - PH;
  const COORDINATE x = (COORDINATE)(tile % TILES_W * TILE) - PW;

  float values[SPAN][SPAN][VEC];
  FOR_SQUARE(SPAN) {
    Stored stored = {0};
    if (is_inside(y + i, IH) && is_inside(x + j, IW)) {
      stored = Stored_load(src + SRC_AT(n, c, 0, y + i, x + j));
    }
    Stored_unpack(stored, values[i][j]);
  }
  transform(values);
  FOR_SQUARE(SPAN) {
    const u64 at = (((u64)tile * SPAN + i) * SPAN + j) * channels + c;
    Transformed_store(transformed + at, Transformed_pack(values[i][j]));
  }
}
