// The matrix kernels' cold path. Their products are padded with zeros, and zero times an infinity
// is NaN, which would reach results that never read that infinity. So a tile or a gradient that
// is not finite is worked out again from the definition, one element a thread.

#define TILE_COLUMNS (TILE_W * UP_W)
#define TILE_ROWS (BANDS * ROWS * UP_H)
#define TILE_PIXELS (IMAGES * TILE_ROWS * TILE_COLUMNS)
#define SLAB_OUT (GROUPS * OUT_GROUP / SLABS)

typedef struct {
  int n, z, y, x;
} Pixel;

// A pixel of the output, which may lie past its end, from its place in a tile.
INLINE Pixel tile_pixel(u32 tile, u32 image, u32 y, u32 x) {
  const Sweep deep = DEEP;
  const u32 plane = tile / (TILES_H * TILES_W) * IMAGES + image;
  const Pixel pixel = {(int)(plane / deep.output), (int)(plane % deep.output),
                       (int)(tile / TILES_W % TILES_H * TILE_ROWS + y),
                       (int)(tile % TILES_W * TILE_COLUMNS + x)};
  return pixel;
}

// The same by its number, with an `n` of MB for any that lies past the end.
INLINE Pixel numbered_pixel(u32 tile, u32 number) {
  const Sweep down = DOWN, across = ACROSS;
  const u32 row = number / TILE_COLUMNS;
  Pixel pixel = tile_pixel(tile, row / TILE_ROWS, row % TILE_ROWS, number % TILE_COLUMNS);
  if (pixel.y >= down.output || pixel.x >= across.output) pixel.n = MB;
  return pixel;
}

INLINE Site site_at(Pixel pixel, u32 c) {
  const Site site = {(INDEX)pixel.n, c, (INDEX)pixel.z, (INDEX)pixel.y, (INDEX)pixel.x};
  return site;
}

#if BACKWARD_WEIGHTS

// This walker's part of one weight's gradient. `element` counts through a channels-last filter.
INLINE float exact_part(PARAMETERS, u32 c, u32 element) {
  const u32 tap = element / IC;
  const Site weight = {c, c / OC * IC + element % IC, tap / (KH * KW), tap / KW % KH, tap % KW};
  float sum = 0.0f;
  NO_UNROLL for (u32 tile = WALKER; tile < TILES; tile += WALKERS) {
    NO_UNROLL for (u32 number = 0; number < TILE_PIXELS; ++number) {
      const Pixel at = numbered_pixel(tile, number);
      if (at.n < MB) sum += sum_at(ARGUMENTS, weight, site_at(at, c), 1);
    }
  }
  return sum;
}

#else

// Stores this work-group's slab of a tile.
INLINE void store_exact_tile(PARAMETERS, u32 tile) {
  NO_UNROLL for (u32 number = THREAD_ID; number < TILE_PIXELS * SLAB_OUT; number += THREADS) {
    const Pixel at = numbered_pixel(tile, number / SLAB_OUT);
    const u32 c = SLAB * SLAB_OUT + number % SLAB_OUT;
    if (at.n >= MB) continue;
    const float sum = plain_sum(ARGUMENTS, site_at(at, c));
    OUTPUT[OUTPUT_AT(at.n, c, at.z, at.y, at.x)] =
        FROM_FLOAT(OUTPUT_TYPE, finished(ARGUMENTS, sum, at.n, c, at.z, at.y, at.x));
  }
}

#endif
