// Takes a sum's zero point off the old destination, for a library whose sum has none. A work item
// takes one element. With the usual zero point of 0, no memory is touched.

KERNEL {
  const u32 at = GROUP_ID * THREADS + THREAD_ID;
  if (zero_point != 0.0f && at < ELEMENTS) dst[DST_OFFSET(at)] -= zero_point;
}
