// Takes a tile's sums from registers to memory, by way of shared memory. There they lie as they
// will in the result: the inner axis is the columns or, in a PLANAR result, the rows. A thread
// keeps to RESULT_VEC places on that axis and walks the outer one. So its stores are coalesced, and
// the post-ops are compiled a few times instead of once for each sum. The work-groups of a cluster
// add up their parts on the way, each for a share of the outer axis.

#if PLANAR
#define PICK(if_planar, otherwise) (if_planar)
#else
#define PICK(if_planar, otherwise) (otherwise)
#endif
#define INNER_SIZE PICK(TILE_M, TILE_N)
#define PITCH (INNER_SIZE + PICK(4, 8)) // so that a warp's sums lie in different banks
#define SPILLED_AT(row, column) PICK((column)*PITCH + (row), (row)*PITCH + (column))
#define WIDTH MIN(INNER_SIZE / RESULT_VEC, THREADS)
#define DEPTH (THREADS / WIDTH)
#define SHARE (PICK(TILE_N, TILE_M) / CLUSTER)
#define BATCH MIN(4, CEIL_DIV(SHARE, DEPTH)) // vectors whose loads are in flight together

DEFINE_VECTOR(Partials, PARTIAL_TYPE, RESULT_VEC, PARTIAL_BYTES)

#if CLUSTER > 1
#define share_sums()                                                                               \
  asm volatile("barrier.cluster.arrive.release; barrier.cluster.wait.acquire;" ::: "memory")
// No work-group may end while another still reads its memory. What it read, it has by now used.
#define release_sums()                                                                             \
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory")

INLINE const Partials* in_group(const Partials* address, u32 rank) {
  asm("mapa.u64 %0, %0, %1;" : "+l"(address) : "r"(rank));
  return address;
}
#else
#define share_sums() group_barrier()
#define release_sums()
#define in_group(address, rank) (address)
#endif

INLINE void spill_sums(const Sums* sums, Arena shared) {
  SHARED_PTR Number* const first =
      SHARED_AT(Number, shared, 0) + SPILLED_AT(FIRST_BAND * 64 + FIRST_ROW, FIRST_COLUMN);
  FOR_BANDS UNROLL for (int i = 0; i < SUMS; i += 2) {
    SHARED_PTR Number* const target = first + SPILLED_AT(band * 64 + SUM_ROW(i), SUM_COLUMN(i));
#if PLANAR
    target[0] = sums->at[band][i];
    target[PITCH] = sums->at[band][i + 1];
#else
    union {
      bytes8 raw;
      Number item[2];
    } pair;
    pair.item[0] = sums->at[band][i];
    pair.item[1] = sums->at[band][i + 1];
    *(SHARED_PTR bytes8*)target = pair.raw;
#endif
  }
}

INLINE Partials gather_sums(Arena shared, u32 outer, u32 inner) {
  SHARED_PTR const Partials* const own = SHARED_AT(Partials, shared, 4 * (outer * PITCH + inner));
  Partials total;
  total.raw = in_group(own, 0)->raw;
  UNROLL for (int rank = 1; rank < CLUSTER; ++rank) {
    Partials part;
    part.raw = in_group(own, rank)->raw;
    UNROLL for (int i = 0; i < RESULT_VEC; ++i) total.item[i] += part.item[i];
  }
  return total;
}

#if HAS_ZERO_POINT
// What src's zero point adds to a row's sums. `offsets` has each tap's part of that, and `whole`
// is their total, which is right unless some taps lie in the padding.
INLINE Partials offsets_of(PARAMETERS, Partials whole, Product product, u32 row, u32 channel) {
  const Place corner = window_place(product, row), last = tap_place(product, TAPS * IC - 1);
  if (are_within_src(corner, tap_place(product, 0)) && are_within_src(corner, last)) return whole;
  NO_UNROLL for (u32 tap = 0; tap < TAPS; ++tap) {
    if (are_within_src(corner, tap_place(product, tap * IC))) continue;
    const Partials part = Partials_load(offsets + (u64)tap * GROUPS * OC + channel);
    UNROLL for (int i = 0; i < RESULT_VEC; ++i) whole.word[i] -= part.word[i];
  }
  return whole;
}

INLINE Partials whole_offsets(PARAMETERS, u32 channel) {
  Partials whole = {0};
  _Pragma("unroll 9") for (u32 tap = 0; tap < TAPS; ++tap) {
    const Partials part = Partials_load(offsets + (u64)tap * GROUPS * OC + channel);
    UNROLL for (int i = 0; i < RESULT_VEC; ++i) whole.word[i] += part.word[i];
  }
  return whole;
}
#endif

// Places past the end repeat the last one and are not stored, so that no load waits for a branch.
INLINE void store_walk(PARAMETERS, Arena shared, Product product, u32 m, u32 n, u32 inner,
                       u32 first, u32 end, u32 split) {
#if NVIDIA_SM && PICK(COLUMNS <= TILE_N, ROWS <= TILE_M)
  // In a lone tile `end` is a constant, and NVRTC 13.0 can crash on the clamp to it. This hides it.
  asm("" : "+r"(end));
#endif
#if HAS_ZERO_POINT
  const Partials whole = whole_offsets(ARGUMENTS, product.g * OC + n + inner);
#endif
  NO_UNROLL for (u32 batch = first; batch < end; batch += BATCH * DEPTH) {
    Partials totals[BATCH];
    Results results[BATCH] = {{0}};
    INDEX places[BATCH];
    bool is_stored[BATCH];
    UNROLL for (int j = 0; j < BATCH; ++j) {
      const u32 outer = MIN(batch + j * DEPTH, end - 1);
      const u32 row = m + PICK(inner, outer), column = n + PICK(outer, inner);
      const Place start = result_row(product, row);
      places[j] = start.offset + (INDEX)column * PICK(PLANE, 1);
      is_stored[j] = batch + j * DEPTH < end && (!BACKWARD_DATA || start.is_real);
      if (HAS_SUM && SPLITS == 1 && is_stored[j]) results[j] = Results_load(RESULT + places[j]);
    }
    UNROLL for (int j = 0; j < BATCH; ++j) {
      const u32 outer = MIN(batch + j * DEPTH, end - 1);
      const u32 row = m + PICK(inner, outer), column = n + PICK(outer, inner);
      totals[j] = gather_sums(shared, outer, inner);
#if HAS_ZERO_POINT
      const Partials offset = offsets_of(ARGUMENTS, whole, product, row, product.g * OC + column);
      UNROLL for (int i = 0; i < RESULT_VEC; ++i) totals[j].word[i] -= split ? 0 : offset.word[i];
#endif
#if SPLITS == 1
      float values[RESULT_VEC];
      UNROLL for (int i = 0; i < RESULT_VEC; ++i) values[i] = (float)totals[j].item[i];
#if FORWARD
      UNROLL for (int i = 0; i < RESULT_VEC; ++i) {
        const Point at = point_of(row + PICK(i, 0), OD, OH, OW);
        const u32 c = product.g * OC + column + PICK(0, i);
        values[i] = finish(ARGUMENTS, values[i], results[j].item[i], at.n, c, at.d, at.h, at.w);
      }
#endif
      results[j] = Results_pack(values);
#endif
    }
    UNROLL for (int j = 0; j < BATCH; ++j) {
#if SPLITS == 1
      if (is_stored[j]) Results_store(RESULT + places[j], results[j]);
#else
      if (is_stored[j])
        Partials_store(partials + (u64)split * PARTIAL_ELEMENTS + places[j], totals[j]);
#endif
    }
  }
}

#if FORWARD
// Asks the cache for what the epilogue will read, which then arrives during the products.
INLINE void prefetch_epilogue(PARAMETERS, Product product, u32 m, u32 n) {
#if HAS_BIAS
  if (THREAD_ID < TILE_N / 8 && n + 8 * THREAD_ID < OC) {
    prefetch_line(bias + product.g * OC + n + 8 * THREAD_ID);
  }
#endif
  const u32 run = LINE_BYTES / sizeof(DST_TYPE), runs = CEIL_DIV(INNER_SIZE, run);
  const u32 count = HAS_SUM && SPLITS == 1 ? runs * PICK(TILE_N, TILE_M) : 0;
  NO_UNROLL for (u32 number = THREAD_ID; number < count; number += THREADS) {
    const u32 outer = number / runs, inner = number % runs * run;
    const u32 row = m + PICK(inner, outer), column = n + PICK(outer, inner);
    if (row < ROWS && column < OC) prefetch_line(dst + dst_offset(product.g * OC + column, row));
  }
}
#endif

INLINE void store_sums(PARAMETERS, const Sums* sums, Arena shared, Product product, u32 m, u32 n,
                       u32 rank, u32 split) {
  group_barrier(); // the sums take the tiles' place
  spill_sums(sums, shared);
  share_sums();
  const u32 rows = MIN((u32)TILE_M, ROWS - m), columns = MIN((u32)TILE_N, COLUMNS - n);
  const u32 first = rank * SHARE + THREAD_ID / WIDTH;
  const u32 end = MIN((rank + 1) * SHARE, PICK(columns, rows));
  const u32 width = THREAD_ID < WIDTH * DEPTH ? PICK(rows, columns) : 0;
  NO_UNROLL for (u32 inner = THREAD_ID % WIDTH * RESULT_VEC; inner < width;
                 inner += WIDTH * RESULT_VEC) {
    store_walk(ARGUMENTS, shared, product, m, n, inner, first, end, split);
  }
  release_sums();
}
