// Moves tiles of A and B to shared memory. A thread copies one vector to each of its slots, whose
// places depend on the matrix's X_ORDER:
//
//   ALONG   it lies along k. The slots have one place in every PASS-th row, and share a step.
//   ACROSS  it lies across k, and so does its tile. The same slots share a line for each block.
//   TURNED  it lies across k, but only 16-bit tiles may. So its elements are copied one by one,
//           to slots that are 32 lines or PASS steps apart.
//
// A stage has a tile for each of a matrix's PIECES, which lie X_SPAN apart in memory.

#define A_LINES TILE_M
#define B_LINES TILE_N
#define A_START 0
#define B_START (TILE_M * ROW_BYTES)
#define PIECE_BYTES ((TILE_M + TILE_N) * ROW_BYTES)
#define STAGE_BYTES (PIECES * PIECE_BYTES)

#define IN_ROW(X) (TILE_K / X##_VEC)
#define PASS(X) (THREADS / IN_ROW(X))
#define SLOTS(X) CEIL_DIV(X##_LINES, PASS(X))
#define INNER(X) (THREAD_ID % IN_ROW(X) * X##_VEC)
#define SLOT_ROW(X, slot) (THREAD_ID / IN_ROW(X) + (slot)*PASS(X))
#define HAS_SLOT(X, slot) (((slot) + 1) * PASS(X) <= X##_LINES || SLOT_ROW(X, slot) < X##_LINES)

#define ALONG_LINE SLOT_ROW
#define ALONG_K(X, slot) INNER(X)
// A multiple of eight rows leaves the swizzle as it is.
#define ALONG_OWN(X, slot)                                                                         \
  swizzled(THREAD_ID / IN_ROW(X) + (slot)*PASS(X) % 8, INNER(X) * ELEMENT_BYTES)
#define ALONG_ROWS(X, slot) ((slot)*PASS(X) / 8 * 8)

#define ACROSS_LINE(X, slot) ((slot)*PASS(X) / 64 * 64 + INNER(X))
#define ACROSS_K(X, slot) (THREAD_ID / IN_ROW(X) + (slot)*PASS(X) % 64)
#define ACROSS_OWN ALONG_OWN
#define ACROSS_ROWS ALONG_ROWS

// A warp takes 8 lines by 4 steps, which lie in different banks.
#define OWN_LINE (THREAD_ID % 8 + THREAD_ID / 32 % 4 * 8)
#define OWN_K (THREAD_ID / 8 % 4 + THREAD_ID / 128 * 4)
#define TURNED_LINE(X, slot) (OWN_LINE + TURNED_ROWS(X, slot))
#define TURNED_K(X, slot) (OWN_K + (slot) / (X##_LINES / 32) * PASS(X))
#define TURNED_OWN(X, slot) swizzled(OWN_LINE, TURNED_K(X, slot) * ELEMENT_BYTES)
#define TURNED_ROWS(X, slot) ((slot) % (X##_LINES / 32) * 32)

#define SLOT_LINE(X, slot) CAT(X##_ORDER, _LINE)(X, slot)
#define SLOT_K(X, slot) CAT(X##_ORDER, _K)(X, slot)
#define OWN_AT(X, slot) CAT(X##_ORDER, _OWN)(X, slot)
#define ROWS_AT(X, slot) (X##_START + CAT(X##_ORDER, _ROWS)(X, slot) * ROW_BYTES)
#define FOR_SLOTS(X) UNROLL for (int slot = 0; slot < SLOTS(X); ++slot)

// Lines past the matrix's end are left as they are: they reach only sums that are not stored.
#define A_IS_RAGGED (ROWS % TILE_M != 0)
#define B_IS_RAGGED (COLUMNS % TILE_N != 0)

typedef struct {
  Place a[SLOTS(A)], b[SLOTS(B)];
} Lines;

// A TURNED matrix has too many slots to test each, so its lines past the end start again. Lanes
// that all copied the last one would wait for each other.
#define IS_TURNED(X) (HAS_LINES_AS_ROWS(X) && !X##_ALONG_K)
#define FIND_LINES(X, x, first, count)                                                             \
  FOR_SLOTS(X) {                                                                                   \
    const u32 line = first + SLOT_LINE(X, slot);                                                   \
    lines->x[slot] = x##_line(product, IS_TURNED(X) && X##_IS_RAGGED ? line % count : line);       \
    lines->x[slot].is_real |= IS_TURNED(X);                                                        \
  }

INLINE void find_lines(Lines* lines, Product product, u32 m, u32 n) {
  FIND_LINES(A, a, m, ROWS);
  FIND_LINES(B, b, n, COLUMNS);
}

#define COPIES (PIECES * (SLOTS(A) + SLOTS(B)))

#define COPY(X, x, before)                                                                         \
  FOR_SLOTS(X) UNROLL for (int piece = 0; piece < PIECES; ++piece) {                               \
    if ((((before) + slot) * PIECES + piece) * turns / COPIES != turn) continue;                   \
    const Place line = lines->x[slot], step = x##_step(product, k + SLOT_K(X, slot));              \
    GLOBAL const X##_TYPE* const address = X##_TENSOR + SIGNED(line.offset + step.offset);         \
    const int halves = stage / 2 + OWN_AT(X, slot) / 2;                                            \
    const bool is_held = x##_holds(line, step);                                                    \
    if (HAS_SLOT(X, slot) && (line.is_real || !X##_IS_RAGGED)) {                                   \
      start_copy(shared, halves + (ROWS_AT(X, slot) + piece * PIECE_BYTES) / 2,                    \
                 (GLOBAL const u16*)(address + (s64)piece * X##_SPAN), X##_BYTES / 2, is_held);    \
    }                                                                                              \
  }

// A stage's copies are dealt out in `turns`, so that they can be spread between products.
INLINE void copy_tiles(PARAMETERS, const Lines* lines, Product product, u32 k, Arena shared,
                       u32 stage, const int turn, const int turns) {
  COPY(A, a, 0);
  COPY(B, b, SLOTS(A));
}
