// Each work item writes ITEMS elements of the destination, a work-group's width apart, and finds
// each one's source from its logical indices.

KERNEL {
  for (int item = 0; item < ITEMS; ++item) {
    const INDEX at = ((INDEX)GROUP_ID * ITEMS + item) * THREADS + THREAD_ID;
    if (at >= ELEMENTS) break;
    const INDEX INDICES_AT(at);
    const SRC value = IS_PADDING ? 0 : src[SRC_OFFSET];
    dst[DST_OFFSET] = converted(ARGUMENTS, value, HAS_SUM ? dst[DST_OFFSET] : 0, INDEX_ARGUMENTS);
  }
}
