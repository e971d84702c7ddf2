// Convolution as tiled matrix products, with no im2col buffer. A work-group takes TILE_M by TILE_N
// sums of one product, and one of SPLITS runs of its k axis, TILE_K at a time.
//
// Larger tiles and items reuse each load more, and leave fewer work-groups to fill the device.
// Splits make more of them, at the price of a pass that adds up their partial sums.

#define STAGE_SIZE (TILE_SIZE(TILE_M) + TILE_SIZE(TILE_N))

#if SPLITS > 1
DEFINE_VECTOR(Partials, PARTIAL_TYPE, RESULT_VEC, PARTIAL_BYTES)
#endif

INLINE void store_sums(PARAMETERS, const Sums* sums, Product product, u32 m, u32 n, u32 split) {
  UNROLL for (int run = 0; run < SUM_RUNS; ++run) {
    const Place row = result_row(product, m + run_m(run));
    UNROLL for (int first = 0; first < RUN_LENGTH; first += RESULT_VEC) {
      const u32 column = n + run_n(run) + first;
      if (!row.is_real || (COLUMNS % TILE_N && column >= COLUMNS)) continue;
#if SPLITS > 1
      Partials part;
      UNROLL for (int i = 0; i < RESULT_VEC; ++i) part.item[i] = run_sum(*sums, run, first + i);
      Partials_store(partials + (u64)split * PARTIAL_ELEMENTS + (row.offset + column), part);
#else
      float values[RESULT_VEC];
      UNROLL for (int i = 0; i < RESULT_VEC; ++i) values[i] = (float)run_sum(*sums, run, first + i);
      store_results(ARGUMENTS, row.offset + column, values);
#endif
    }
  }
}

KERNEL {
  SHARED bytes16 stages[2 * STAGE_SIZE * sizeof(Element) / 16];
  SHARED_PTR Element* const tiles = (SHARED_PTR Element*)stages;

  const u32 tiles_n = CEIL_DIV(COLUMNS, TILE_N), tiles_m = CEIL_DIV(ROWS, TILE_M);
  const u32 n = GROUP_ID % tiles_n * TILE_N, m = GROUP_ID / tiles_n % tiles_m * TILE_M;
  const u32 rest = GROUP_ID / tiles_n / tiles_m, split = rest % SPLITS;
  const Product product = product_of(rest / SPLITS % GROUPS, rest / SPLITS / GROUPS);
  const u32 count = CEIL_DIV(product.steps, TILE_K);
  const u32 begin = (u32)((u64)count * split / SPLITS) * TILE_K;
  const u32 end = (u32)((u64)count * (split + 1) / SPLITS) * TILE_K;

  ALoader a;
  BLoader b;
  a_start(&a, product, m);
  b_start(&b, product, n);
  a_fetch(ARGUMENTS, &a, product, begin);
  b_fetch(ARGUMENTS, &b, product, begin);

  Sums sums = {0};
  u32 stage = 0;
  NO_UNROLL for (u32 k = begin; k < end; k += TILE_K) {
    SHARED_PTR Element* const tile = tiles + stage;
    a_stash(ARGUMENTS, &a, product, k, tile);
    b_stash(ARGUMENTS, &b, product, k, tile + TILE_SIZE(TILE_M));
    if (k + TILE_K < end) {
      a_fetch(ARGUMENTS, &a, product, k + TILE_K);
      b_fetch(ARGUMENTS, &b, product, k + TILE_K);
    }
    // The only barrier: no one can reach the stash after next before all have left this multiply.
    group_barrier();
    multiply(&sums, tile, tile + TILE_SIZE(TILE_M));
    stage = STAGE_SIZE - stage;
  }
  store_sums(ARGUMENTS, &sums, product, m, n, split);
}
