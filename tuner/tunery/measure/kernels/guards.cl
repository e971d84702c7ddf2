// Counts the bytes that are no longer poison in the guard bands on either side of a buffer's
// `nbytes`. One work item takes one byte of each.

KERNEL {
  const u32 at = GROUP_ID * THREADS + THREAD_ID;
  if ((whole[at] & whole[GUARD_BYTES + nbytes + at]) != POISON)
    atomic_add_u32(report + 2 * slot, 1);
}
