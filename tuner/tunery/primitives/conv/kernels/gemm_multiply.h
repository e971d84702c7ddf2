// The tile multiply on plain arithmetic units. Each work item keeps ITEM_M by ITEM_N sums in
// registers, in blocks of 4 by 4 that lie a work-group's width apart.
//
// Another multiply can take this file's place. It defines, for the loaders and the kernel:
//   Element, TO_ELEMENT(number)     what a tile holds
//   TILE_SIZE(lines), TILE_AT(lines, line, k)   in elements; a size is a multiple of 16 bytes
//   TILE_RUN                        so many neighbouring lines are contiguous and aligned
//   Sums, multiply(sums, a, b)      Sums starts as zeros
//   SUM_RUNS, RUN_LENGTH, run_m(run), run_n(run), run_sum(sums, run, i)
//                                   a work item's sums, as runs along n

typedef Number Element;
#define TO_ELEMENT(number) (number)

// Every fourth row is shifted, so that loaders that turn vectors along k hit different banks.
#define TILE_SKEW (128 / TILE_K)
#define TILE_SIZE(lines) (TILE_K * (lines) + 32)
#define TILE_AT(lines, line, k) ((k) * (lines) + (k) / 4 * TILE_SKEW + (line))
#define TILE_RUN 4

// Neighbours differ in m, and pairs in n: then each pair of work items reads one address of either
// tile, which halves the cost of a 16-byte read on NVIDIA GPUs.
#define ITEMS_M (TILE_M / ITEM_M)
#define ITEMS_N (TILE_N / ITEM_N)
#define FIRST_M ((THREAD_ID % 2 + THREAD_ID / (2 * ITEMS_N) * 2) * 4)
#define FIRST_N (THREAD_ID / 2 % ITEMS_N * 4)

typedef struct {
  Number at[ITEM_M][ITEM_N];
} Sums;

INLINE void read_four(SHARED_PTR const Element* tile, Number* numbers) {
  union {
    bytes16 raw;
    Number item[4];
  } four;
  four.raw = *(SHARED_PTR const bytes16*)tile;
  UNROLL for (int i = 0; i < 4; ++i) numbers[i] = four.item[i];
}

INLINE void multiply(Sums* sums, SHARED_PTR const Element* a, SHARED_PTR const Element* b) {
  UNROLL_STEPS for (int k = 0; k < TILE_K; ++k) {
    Number left[ITEM_M], right[ITEM_N];
    UNROLL for (int m = 0; m < ITEM_M; m += 4) {
      read_four(a + TILE_AT(TILE_M, FIRST_M + m * ITEMS_M, k), left + m);
    }
    UNROLL for (int n = 0; n < ITEM_N; n += 4) {
      read_four(b + TILE_AT(TILE_N, FIRST_N + n * ITEMS_N, k), right + n);
    }
    UNROLL for (int m = 0; m < ITEM_M; ++m) {
      UNROLL for (int n = 0; n < ITEM_N; ++n) sums->at[m][n] += left[m] * right[n];
    }
  }
}

#define RUN_LENGTH 4
#define SUM_RUNS (ITEM_M * ITEM_N / 4)
#define RUN_ROW(run) ((run) / (ITEM_N / 4))
#define RUN_COLUMN(run) ((run) % (ITEM_N / 4) * 4)
#define run_m(run) (FIRST_M + RUN_ROW(run) / 4 * 4 * ITEMS_M + RUN_ROW(run) % 4)
#define run_n(run) (FIRST_N + RUN_COLUMN(run) * ITEMS_N)
#define run_sum(sums, run, i) ((sums).at[RUN_ROW(run)][RUN_COLUMN(run) + (i)])
