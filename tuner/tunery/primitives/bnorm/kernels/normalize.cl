// Writes the outputs of one chunk of one strip, from finished sums or given statistics. Chunks are
// taken last first, because the cache still holds the rows that were summed last. Where
// strips lie far apart, groups go STRIP_BY_STRIP, so that those at work share pages of memory.
//
// uspb  rows for each work item: more spreads the cost of the coefficients, and leaves fewer groups
// uspu  loads in flight for each work item, at the cost of registers

#define CHUNKS CEIL_DIV(ROWS, CHUNK_ROWS)

KERNEL {
  SHARED Coefficients shared_coefficients[STRIP];
  const u32 strip = STRIP_BY_STRIP ? GROUP_ID / CHUNKS : GROUP_ID % STRIPS;
  const u32 order = STRIP_BY_STRIP ? GROUP_ID % CHUNKS : GROUP_ID / STRIPS;
  const u32 channel = OWNS_CHANNEL ? strip * STRIP + THREAD_ID : CHANNEL_COPIES;
  const u32 chunk = REDUCES ? CHUNKS - 1 - order : order;
  const INDEX begin = (INDEX)chunk * CHUNK_ROWS, end = MIN(begin + CHUNK_ROWS, ROWS);

  Channel loaded = channel_load(ARGUMENTS, channel, 0, order == 0);
  Item items[BATCH];
  load_batch(ARGUMENTS, strip, begin, end, items);
  float first = 0.0f, second = 0.0f;
#if REDUCES
  if (channel < CHANNEL_COPIES) {
    loaded.centre = used_centres[channel];
    first = folded_sum(sums, channel);
    second = folded_sum(sums + STRIPS * STRIP, channel);
  }
#endif
  const Coefficients own = channel_finish(ARGUMENTS, channel, loaded, first, second);
  Coefficients coefficients[COEFFICIENTS];
  share_coefficients(shared_coefficients, own, coefficients);
  finish_rows(ARGUMENTS, strip, begin, end, coefficients, items);
}
