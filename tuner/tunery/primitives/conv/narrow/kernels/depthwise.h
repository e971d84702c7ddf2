// What the portable depthwise kernels share. A thread has VEC neighbouring channels, and works on
// tiles of ROWS by TILE_W cells. It reads each pixel of a tile's window once, straight into
// registers; the cache serves the overlap between tiles. Larger tiles read less twice, and take
// more registers.

#define VECTORS (GROUPS / VEC)

DEFINE_VECTOR(Input, INPUT_TYPE, VEC, INPUT_BYTES)
DEFINE_VECTOR(Output, OUTPUT_TYPE, VEC, OUTPUT_BYTES)

#if IS_BF16_PAIR
// Left alone, NVIDIA's compiler splits a lone word in two first, at half as many instructions
// again.
#define UNPACK(Name, stored, values)                                                               \
  (values[0] = bits_float(stored.raw << 16), values[1] = bits_float(stored.raw & 0xffff0000u))
#else
#define UNPACK(Name, stored, values) Name##_unpack(stored, values)
#endif

// The corner of a tile, in cells.
typedef struct {
  int n, y, x;
} Tile;

INLINE Tile tile_at(INDEX number) {
  const Tile tile = {(int)(number / (TILES_H * TILES_W)), (int)(number / TILES_W % TILES_H) * ROWS,
                     (int)(number % TILES_W) * TILE_W};
  return tile;
}

// Loads one row of a tile's window, with zeros for the padding.
INLINE void load_row(PARAMETERS, Number pixels[WINDOW_COLUMNS][VEC], Tile tile, int c, int row) {
  const s64 y = (s64)tile.n * INPUT_H + tile.y * DOWN_H + TOP;
  GLOBAL const INPUT_TYPE* corner = INPUT + ((y * INPUT_W + tile.x * DOWN_W + LEFT) * GROUPS + c);
  UNROLL for (int column = 0; column < WINDOW_COLUMNS; ++column) {
    const bool exists = is_inside(tile.y * DOWN_H + TOP + row, INPUT_H) &&
                        is_inside(tile.x * DOWN_W + LEFT + column, INPUT_W);
    Input stored = {0};
    if (exists) stored = Input_load(corner + ((s64)row * INPUT_W + column) * GROUPS);
#if IS_INTEGER
    UNROLL for (int i = 0; i < VEC; ++i) {
      pixels[column][i] = exists ? SRC_VALUE(stored.item[i], c + i) : 0;
    }
#else
    UNPACK(Input, stored, pixels[column]);
#endif
  }
}

INLINE s64 output_offset(Tile tile, int c, int row, int column) {
  const s64 y = (s64)tile.n * OUTPUT_H + tile.y * UP_H;
  return (y * OUTPUT_W + tile.x * UP_W) * GROUPS + c + ((s64)row * OUTPUT_W + column) * GROUPS;
}

INLINE bool is_in_output(Tile tile, int row, int column) {
  return (OUTPUT_H % (ROWS * UP_H) == 0 || tile.y * UP_H + row < OUTPUT_H) &&
         (OUTPUT_W % (TILE_W * UP_W) == 0 || tile.x * UP_W + column < OUTPUT_W);
}
