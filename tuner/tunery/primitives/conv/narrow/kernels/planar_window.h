// How windows are read from a planar patch. A slot's channels lie a plane apart, and windows start
// at any pixel, so each element is loaded alone. The first starts SHIFT halves into the patch.

INLINE int lane_offset(int i, const bool transposed) {
  const Patch patch = IN_PATCH;
  return (transposed ? QUAD : PAIR / HALVES + i / 2) * patch.plane_pitch;
}

INLINE int slot_offset(int slot) {
  const Patch patch = IN_PATCH;
  return SHIFT + slot / CHUNKS * SPACING * HALVES + slot % CHUNKS * SLOT * patch.plane_pitch;
}

// Loads slots 2 * pair and 2 * pair + 1 of a row as A: positions by elements, or the transpose.
INLINE void load_window(u32* a, Arena shared, Cursor cursor, int row_start, int pair,
                        const bool transposed) {
  UNROLL for (int i = 0; i < 4; ++i) {
    const int slot = MIN(2 * pair + (transposed ? i % 2 : i / 2), SLOTS - 1);
    const int low = cursor.offsets[transposed ? i / 2 * 2 : i % 2];
    const int high = cursor.offsets[transposed ? i / 2 * 2 + 1 : i % 2 + 2];
    Arena at = shared + row_start + slot_offset(slot);
    a[i] = IS_TF32 ? word_at(at, low) : at[low] | (u32)at[high] << 16;
  }
}
