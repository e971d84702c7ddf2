// Writes the outputs of one chunk of one strip, from finished sums or given statistics. Chunks are
// taken last first, because the cache still holds the rows that were summed last.
//
// uspb  rows for each work item: more spreads the cost of the coefficients, and leaves fewer groups
// uspu  loads in flight for each work item, at the cost of registers

KERNEL {
  SHARED Coefficients shared_coefficients[STRIP];
  const u32 strip = GROUP_ID % STRIPS, order = GROUP_ID / STRIPS;
  const u32 channel = strip * STRIP + THREAD_ID;

  Coefficients own = {0.0f, 0.0f, 0.0f, 0.0f}, coefficients[CH];
  if (OWNS_CHANNEL) {
    Channel loaded = channel_load(ARGUMENTS, channel, 0, order == 0);
    float first = 0.0f, second = 0.0f;
#if REDUCES
    loaded.centre = used_centres[channel];
    first = sums[channel];
    second = sums[STRIPS * STRIP + channel];
#endif
    own = channel_finish(ARGUMENTS, channel, loaded, first, second);
  }
  SHARE_WITH_COLUMNS(shared_coefficients, own, coefficients);

  const u32 chunk = REDUCES ? CEIL_DIV(ROWS, CHUNK_ROWS) - 1 - order : order;
  const INDEX begin = (INDEX)chunk * CHUNK_ROWS;
  finish_rows(ARGUMENTS, strip, begin, MIN(begin + CHUNK_ROWS, ROWS), coefficients);
}
