// Four work items race on one word of local memory, and the last writes past three floats.

KERNEL {
  SHARED float word[1];
  word[0] = THREAD_ID;
  dst[THREAD_ID] = ((volatile SHARED_PTR float*)word)[0];
}
