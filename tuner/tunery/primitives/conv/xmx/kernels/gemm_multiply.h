// The implicit GEMM's tile multiply on XMX, in the place of the portable one. A sub-group has
// ITEM_M rows of the tile, and each of its lanes four neighbouring columns, which it takes through
// four instructions and stores as one vector. Tiles keep the tensors' own bits, with k innermost.

#if IS_INTEGER
typedef u8 Element;
#define TO_ELEMENT(number) ((u8)(number))
DEFINE_XMX(A_TYPE, B_TYPE, int)
#else
typedef u16 Element;
// A value that came from bf16 needs no rounding on its way back.
#define ELEMENT_OF_bf16(number) ((u16)(float_bits(number) >> 16))
#define ELEMENT_OF_f16 float_to_f16
#define TO_ELEMENT(number) CAT(ELEMENT_OF_, A_TYPE)(number)
DEFINE_XMX(A_TYPE, B_TYPE, float)
#endif

// Every fourth line is shifted by 16 bytes, so that the lanes' columns start in different banks.
#define TILE_AT(lines, line, k) ((line)*TILE_K + (line) / 4 * (16 / (u32)sizeof(Element)) + (k))
#define TILE_SIZE(lines) TILE_AT(lines, lines, 0)
#define TILE_RUN 1

#define FIRST_M (THREAD_ID / (TILE_N / 4) * ITEM_M)
#define FIRST_N (THREAD_ID % (TILE_N / 4) * 4)

typedef struct {
  Number at[4][ITEM_M];
} Sums;

INLINE void multiply(Sums* sums, SHARED_PTR const Element* a, SHARED_PTR const Element* b) {
  UNROLL for (u32 k = 0; k < TILE_K; k += 32 / sizeof(Element)) {
    XmxA left[ITEM_M / 8];
    UNROLL for (u32 m = 0; m < ITEM_M; ++m) {
      SHARED_PTR const Element* row = a + TILE_AT(TILE_M, FIRST_M + m, k);
      left[m / 8].row[m % 8] = ((SHARED_PTR const XmxShare*)row)[LANE_ID];
    }
    UNROLL for (u32 n = 0; n < 4; ++n) {
      SHARED_PTR const Element* column = b + TILE_AT(TILE_N, FIRST_N + n, k);
      XmxB right;
      UNROLL for (u32 i = 0; i < 2; ++i) right.halves[i] = ((SHARED_PTR const bytes16*)column)[i];
      UNROLL for (u32 m = 0; m < ITEM_M; m += 8) xmx_multiply(sums->at[n] + m, left[m / 8], right);
    }
  }
}

#define RUN_LENGTH 4
#define SUM_RUNS ITEM_M
#define run_m(run) (FIRST_M + (run))
#define run_n(run) FIRST_N
#define run_sum(sums, run, i) ((sums).at[i][run])
