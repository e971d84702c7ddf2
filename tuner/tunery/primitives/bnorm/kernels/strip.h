// A tensor as ROWS rows of COLUMNS vectors, where a column always holds the same channels.
// A work-group covers a strip of LANES columns, and ROW_THREADS rows at a time. Its first STRIP
// work items also each look after one of the strip's channels.

#define STRIP (LANES * CH)
#define STRIPS CEIL_DIV(COLUMNS, LANES)
#define ROW_THREADS (THREADS / LANES)
#define LANE (THREAD_ID % LANES)
#define ROW_THREAD (THREAD_ID / LANES)
#define OWNS_CHANNEL (THREAD_ID < STRIP)
// In local memory, the value for channel i of a lane's vector is at i * LANES + lane.
#define OWN_SLOT (BLOCK_IO ? THREAD_ID : THREAD_ID % CH * LANES + THREAD_ID / CH)

// How many partial sums of one channel are left once each sub-group has added up its own.
#define PARTS (THREADS / MAX(LANES, SUB_GROUP))
#define PART_FLOATS (PARTS * 2 * STRIP)

// Lanes past the last column read that column again, and store nothing.
INLINE int column_is_real(u32 strip) {
  return COLUMNS % LANES == 0 || strip * LANES + LANE < COLUMNS;
}

INLINE INDEX column_offset(u32 strip) {
  if (BLOCK_IO) return CHANNEL_OFFSET((INDEX)strip * STRIP);
  const u32 column = column_is_real(strip) ? strip * LANES + LANE : COLUMNS - 1;
  return CHANNEL_OFFSET((INDEX)column * CH);
}

// Hands each channel's value from its owner to the work items of its column.
#define SHARE_WITH_COLUMNS(shared, own, values)                                                    \
  do {                                                                                             \
    if (OWNS_CHANNEL) shared[OWN_SLOT] = own;                                                      \
    group_barrier();                                                                               \
    UNROLL for (int i = 0; i < CH; ++i) values[i] = shared[i * LANES + LANE];                      \
  } while (0)

// Adds up the work-group's sums, and gives each channel's two totals to its owner.
INLINE void strip_totals(float* sums, SHARED_PTR float* parts, float* first, float* second) {
  // Partners trade halves of what they hold, so each round needs half the shuffles of the last.
  u32 held = 2 * CH, start = 0;
  UNROLL for (u32 mask = SUB_GROUP / 2; mask >= LANES; mask /= 2) {
    if (held == 1) {
      sums[0] += shuffle_xor(sums[0], mask);
      continue;
    }
    held /= 2;
    const int is_upper = (LANE_ID & mask) != 0;
    UNROLL for (u32 i = 0; i < CH; ++i) {
      if (i >= held) continue;
      const float low = sums[i], high = sums[i + held];
      sums[i] = (is_upper ? high : low) + shuffle_xor(is_upper ? low : high, mask);
    }
    start += is_upper ? held : 0;
  }
  SHARED_PTR float* part = parts + THREAD_ID / MAX(LANES, SUB_GROUP) * 2 * STRIP;
  // Once only one value is held, further rounds leave copies of it in neighbouring rows.
  if (LANE_ID / LANES % MAX(SUB_GROUP / LANES / (2 * CH), 1) == 0) {
    UNROLL for (u32 i = 0; i < 2 * CH; ++i) {
      if (i < held) part[(start + i) * LANES + LANE] = sums[i];
    }
  }
  group_barrier();
  *first = *second = 0.0f;
  if (OWNS_CHANNEL) {
    SHARED_PTR const float* own = parts + OWN_SLOT;
    UNROLL for (u32 i = 0; i < PARTS; ++i) {
      *first += own[i * 2 * STRIP];
      *second += own[i * 2 * STRIP + STRIP];
    }
  }
}
