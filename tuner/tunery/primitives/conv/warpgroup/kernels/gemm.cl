// Convolution as matrix products on Hopper's tensor cores, with no im2col buffer. A work-group
// takes TILE_M by TILE_N sums of one product, and one of CLUSTER * SPLITS runs of its k axis.
//
// Larger tiles load less for each product. Smaller ones, and fewer STAGES of shared memory, let
// several work-groups share a unit, so that one's stores overlap another's products. A split k
// fills the device where tiles are few: a cluster adds its parts on the chip, and SPLITS need
// another pass.

KERNEL {
  DECLARE_TILES(shared);
  // Neighbours in the grid read the same part of A, while the cache still has it.
  const u32 tiles_n = CEIL_DIV(COLUMNS, TILE_N), tiles_m = CEIL_DIV(ROWS, TILE_M);
  const u32 rank = GROUP_ID % CLUSTER, tile = GROUP_ID / CLUSTER, rest = tile / tiles_n / PRODUCTS;
  const u32 n = tile % tiles_n * TILE_N, m = rest % tiles_m * TILE_M;
  const u32 which = tile / tiles_n % PRODUCTS, split = SPLITS > 1 ? rest / tiles_m : 0;
  // Phases differ in length. Turning them from one tile to the next gives every unit some of each.
  const Product product = product_of(which % GROUPS, (which / GROUPS + rest) % (PRODUCTS / GROUPS));

  const u32 count = CEIL_DIV(product.steps, TILE_K), part = split * CLUSTER + rank;
  const u32 begin = (u32)((u64)count * part / (SPLITS * CLUSTER)) * TILE_K;
  const u32 end = (u32)((u64)count * (part + 1) / (SPLITS * CLUSTER)) * TILE_K;

#if FORWARD
  prefetch_epilogue(ARGUMENTS, product, m, n);
#endif
  Lines lines;
  find_lines(&lines, product, m, n);
  Sums sums = {0};
  sum_products(ARGUMENTS, &sums, &lines, product, begin, end, shared);
  store_sums(ARGUMENTS, &sums, shared, product, m, n, rank, split);
}
