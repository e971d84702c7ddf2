// Sums a work-group's products from step `begin` to `end` of k, while later tiles are on their way.

// Each warpgroup takes BANDS of 64 rows.
#define BANDS (TILE_M / 64 / (THREADS / 128))
#define FIRST_BAND (THREAD_ID / 128 * BANDS)
#define FOR_BANDS UNROLL for (int band = 0; band < BANDS; ++band)
#define FOR_SUMS FOR_BANDS UNROLL for (int i = 0; i < SUMS; ++i)

typedef struct {
  Number at[BANDS][SUMS];
} Sums;

// Through a shuffle, the compiler sees that a warp has one value, and keeps descriptors in its
// uniform registers.
INLINE u32 own_rows() { return THREADS > 128 ? shuffle_from(FIRST_BAND * BLOCK_BYTES, 0) : 0; }

// With LAG, one step's products are still running when the next step's start.
#define AHEAD (STAGES - 1 - LAG)
#define NEXT_STAGE(stage) ((stage) == (STAGES - 1) * STAGE_BYTES ? 0 : (stage) + STAGE_BYTES)

// Of an f32 product, pieces i and j are multiplied if i + j < PIECES: the rest is below the last
// place that is kept. SLICES is less than a row's four only if all of k is shorter than that.
#define ROUNDS (PIECES * (PIECES + 1) / 2 * SLICES)
// A warp waits to issue products and copies alike, so it keeps both units busy by taking turns.
#define TURNS CEIL_DIV(ROUNDS, 2)

// Multiplies the stage at `read` and, if it `copies`, fills the one at `written` from step k.
// Matrix units truncate as they add. So the pieces of a step are summed alone, in `terms`, smallest
// first, and then join the total by an addition that rounds to nearest.
INLINE void take_step(PARAMETERS, Sums* sums, Sums* terms, const Lines* lines, Product product,
                      u32 k, Arena shared, u32 rows, u32 read, u32 written, const bool copies) {
  Sums* const target = PIECES > 1 ? terms : sums;
  await_copies(AHEAD - 1);
  publish_tiles();
  group_barrier(); // past this, no warpgroup still reads the stage that is written next
  open_products();
  UNROLL for (int order = PIECES - 1, round = 0; order >= 0; --order) {
    UNROLL for (int piece = 0; piece <= order; ++piece) {
      const u32 a = read + rows + piece * PIECE_BYTES;
      const u32 b = read + B_START + (order - piece) * PIECE_BYTES;
      UNROLL for (int slice = 0; slice < SLICES; ++slice, ++round) {
        FOR_BANDS start_product(target->at[band], shared,
                                a + band * BLOCK_BYTES + SLICE_AT(A, slice), b + SLICE_AT(B, slice),
                                PIECES == 1 || round > 0);
        if (round == ROUNDS - 1) commit_products();
        if (copies) copy_tiles(ARGUMENTS, lines, product, k, shared, written, round, TURNS);
      }
    }
  }
  commit_copies();
  await_products(LAG);
#if PIECES > 1
  FOR_BANDS pin_sums(terms->at[band]);
  FOR_SUMS sums->at[band][i] += terms->at[band][i];
#endif
}

INLINE void sum_products(PARAMETERS, Sums* sums, const Lines* lines, Product product, u32 begin,
                         u32 end, Arena shared) {
  const u32 rows = own_rows(), last = end + AHEAD * TILE_K;
  u32 k = begin, read = 0, written = 0;
  NO_UNROLL for (; k < begin + AHEAD * TILE_K; k += TILE_K, written += STAGE_BYTES) {
    if (k < end) copy_tiles(ARGUMENTS, lines, product, k, shared, written, 0, 1);
    commit_copies();
  }
  Sums terms = {0};
  FOR_BANDS pin_sums((PIECES > 1 ? &terms : sums)->at[band]);
  NO_UNROLL for (; k < end; k += TILE_K, read = NEXT_STAGE(read), written = NEXT_STAGE(written)) {
    take_step(ARGUMENTS, sums, &terms, lines, product, k, shared, rows, read, written, true);
  }
  NO_UNROLL for (; k < last; k += TILE_K, read = NEXT_STAGE(read)) {
    take_step(ARGUMENTS, sums, &terms, lines, product, k, shared, rows, read, written, false);
  }
  await_products(0);
  FOR_BANDS pin_sums(sums->at[band]);
}
