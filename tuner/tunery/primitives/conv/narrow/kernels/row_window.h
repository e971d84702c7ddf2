// Windows over an image of a few channels, whose rows lie in shared memory as they do in the
// tensor. There one row of a window is a run of (pixel, channel) elements, so it feeds the matrix
// instructions with neither im2col nor padded channels.
//
// The run is cut into slots. They start SHIFT halves into the patch and LEAD elements
// before the run, which makes pairs of elements aligned wherever the stride allows.

INLINE Element window_element(int element) {
  const bool is_run = element >= LEAD && element < LEAD + WINDOW_W * IN_GROUP;
  const Element found = {is_run ? (element - LEAD) / IN_GROUP : -1,
                         is_run ? (element - LEAD) % IN_GROUP : 0};
  return found;
}

INLINE bool slot_has_tap(int slot, int phase) { return slot < SLOTS; }

// Which of a pair of slots' 16 elements is in a lane's upper or lower row, once transposed.
INLINE int transposed_element(int is_lower) {
  return IS_TF32 ? 8 * is_lower + QUAD : 2 * QUAD + is_lower;
}

INLINE int slot_offset(int slot) { return SHIFT + 8 * slot; }

INLINE int lane_offset(int i, const bool transposed) {
  return transposed ? 2 * QUAD : PAIR + i / 2 * 8;
}

// Loads slots 2 * pair and 2 * pair + 1 of a row as A: positions by elements, or the transpose.
INLINE void load_window(u32* a, Arena shared, Cursor cursor, int row_start, int pair,
                        const bool transposed) {
  const Patch patch = IN_PATCH;
  u32 words[4];
  UNROLL for (int i = 0; i < 4; ++i) {
    const int at = cursor.offsets[i] + (row_start + slot_offset(2 * pair));
    words[i] =
        patch.position_pitch % 2 ? shared[at] | (u32)shared[at + 1] << 16 : word_at(shared, at);
  }
  UNROLL for (int i = 0; i < 4; i += 2) {
    a[i] = transposed ? join_halves(words[i], words[i + 1], 0) : words[i];
    a[i + 1] = transposed ? join_halves(words[i], words[i + 1], 1) : words[i + 1];
  }
}
