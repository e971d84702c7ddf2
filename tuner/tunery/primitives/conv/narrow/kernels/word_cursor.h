// Where a lane reads for the 16 positions from `first` on, in windows that ldmatrix can't load.
// Transposed, it has two pairs of neighbouring positions, and otherwise an upper and a lower one,
// twice each.

typedef struct {
  int offsets[4];
} Cursor;

// From the start of a slot to the lane's element number i. The header that follows defines it.
INLINE int lane_offset(int i, const bool transposed);

INLINE Cursor window_cursor(int offset, int first, const bool transposed) {
  const Patch patch = IN_PATCH;
  Cursor cursor;
  UNROLL for (int i = 0; i < 4; ++i) {
    const int position = transposed ? PAIR + i % 2 + i / 2 * 8 : QUAD + i % 2 * 8;
    cursor.offsets[i] =
        offset + position_offset(patch, first + position) + lane_offset(i, transposed);
  }
  return cursor;
}
