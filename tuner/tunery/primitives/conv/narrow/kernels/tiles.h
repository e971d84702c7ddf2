// Tiles of the matrix kernels, and their way through shared memory.
//
// A tile is IMAGES images by BANDS * ROWS by TILE_W cells, where each plane of a 3D output counts
// as an image. A position is a column of ROWS cells in it. Matrix instructions take 16 positions at
// a time, across bands and images, so narrow planes fill them too; and going down a position, each
// row that is loaded serves every row of the filter.
//
// Work-groups are persistent. Each keeps one of SLABS slabs of channels, and is one of WALKERS
// that take turns through the tiles, with the copies for the next STAGES tiles in flight. Its
// warps divide the slab, and TEAMS sets of them divide the positions.

#define POSITIONS (IMAGES * BANDS * TILE_W)
#define TEAM_WARPS (THREADS / 32 / TEAMS)
#define TEAM (TEAMS > 1 ? THREAD_ID / 32 / TEAM_WARPS : 0)
#define WARP (THREAD_ID / 32 % TEAM_WARPS)
#define SLAB ((int)(GROUP_ID % SLABS))
#define WALKER (GROUP_ID / SLABS)

// What a tile covers of one tensor, and how that lies in shared memory. A patch that is fetched
// counts 16-bit halves as its channels, whatever the type.
typedef struct {
  int height, width, channels; // of the tensor
  int top, left;               // of the first tile's part
  int down, across;            // from one tile's part to the next
  int rows, columns, slab;     // of a part
  int piece;                   // the channels of one copy
  int cell, cell_pitch;        // every `cell` columns are padded, against bank conflicts
  int row_pitch, image_pitch;
  int position_pitch, band_pitch;
  // An image may have several planes: a window's depth, or the channels of a planar tensor.
  int depth, front, deep, planes, plane_pitch;
  int slab_planes; // from one slab's part to the next
  int sharers;     // the slabs that have one part, where they divide a block's outputs
} Patch;

typedef struct {
  int image, y, x;
} Place;

INLINE Place patch_corner(const Patch patch, u32 tile) {
  const Place corner = {(int)(tile / (TILES_H * TILES_W)) * IMAGES,
                        (int)(tile / TILES_W % TILES_H) * patch.down + patch.top,
                        (int)(tile % TILES_W) * patch.across + patch.left};
  return corner;
}

// A position's image, band and column. Those past the end repeat the last.
INLINE Place position_place(int position) {
  const u32 kept = POSITIONS % 16 ? min(position, POSITIONS - 1) : position;
  const Place place = {IMAGES > 1 ? (int)(kept / (BANDS * TILE_W)) : 0,
                       (int)(kept / TILE_W % BANDS), (int)(kept % TILE_W)};
  return place;
}

INLINE int position_offset(const Patch patch, int position) {
  const Place place = position_place(position);
  return place.image * patch.image_pitch + place.y * patch.band_pitch +
         place.x * patch.position_pitch;
}

INLINE int column_offset(const Patch patch, u32 column) {
  return column / patch.cell * patch.cell_pitch + column % patch.cell * patch.slab;
}

// A thread moves a strand: one piece of one column of one plane, in every `row_step`th row of the
// patch. So it divides once, and each row then costs a comparison.
typedef struct {
  s64 in_tensor;
  int in_shared, first_row, y;
  bool is_inside;
} Strand;

INLINE u32 row_pieces(const Patch patch) {
  return IMAGES * patch.planes * patch.columns * (patch.slab / patch.piece);
}

// More than 1 where a row has too few pieces to occupy the threads.
INLINE int row_step(const Patch patch) {
  return MAX(1, MIN((int)(THREADS / row_pieces(patch)), CEIL_DIV(patch.rows, 3)));
}

INLINE u32 strand_count(const Patch patch) { return row_pieces(patch) * row_step(patch); }

INLINE Strand strand_at(const Patch patch, Place corner, u32 number) {
  const Sweep deep = DEEP;
  const u32 pieces = patch.slab / patch.piece, line = number / pieces / patch.columns;
  const int channel = number % pieces * patch.piece, column = number / pieces % patch.columns;
  const int plane = line % patch.planes, image = line / patch.planes % IMAGES;
  const int row = row_step(patch) > 1 ? number / row_pieces(patch) : 0;
  const u32 cell = corner.image + image;
  const int part = SLAB / patch.sharers;
  const int n = cell / deep.output, y = corner.y + row, x = corner.x + column;
  const int z = patch.front + cell % deep.output * patch.deep + part * patch.slab_planes + plane;
  const s64 pixel = (((s64)n * patch.depth + z) * patch.height + y) * patch.width + x;
  const Strand strand = {pixel * patch.channels +
                             (patch.slab < patch.channels ? part * patch.slab : 0) + channel,
                         image * patch.image_pitch + plane * patch.plane_pitch +
                             row * patch.row_pitch + column_offset(patch, column) + channel,
                         row, y,
                         (MB * deep.output % IMAGES == 0 || n < MB) && (u32)z < (u32)patch.depth &&
                             (u32)x < (u32)patch.width};
  return strand;
}

// Whether the patch has the row that is so far below a strand's first, and whether the tensor has.
INLINE bool patch_has_row(const Patch patch, Strand strand, int row) {
  return row + row_step(patch) <= patch.rows || strand.first_row + row < patch.rows;
}

INLINE bool tensor_has_row(const Patch patch, Strand strand, int row) {
  return strand.is_inside && (u32)(strand.y + row) < (u32)patch.height;
}

// Starts to copy a tile's part of a tensor to `offset`, with zeros for what lies outside.
INLINE void fetch_patch(const Patch patch, GLOBAL const void* tensor, u32 tile, Arena shared,
                        int offset) {
  if (tile >= TILES) return;
  const Place corner = patch_corner(patch, tile);
  NO_UNROLL for (u32 number = THREAD_ID; number < strand_count(patch); number += THREADS) {
    const Strand strand = strand_at(patch, corner, number);
    GLOBAL const u16* source = (GLOBAL const u16*)tensor + strand.in_tensor;
    UNROLL for (int row = 0; row < patch.rows; row += row_step(patch)) {
      if (!patch_has_row(patch, strand, row)) continue;
      start_copy(shared, offset + strand.in_shared + row * patch.row_pitch,
                 source + (s64)row * patch.width * patch.channels, patch.piece,
                 tensor_has_row(patch, strand, row));
    }
  }
}
