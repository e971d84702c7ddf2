// Writes seeded values to a tensor of any layout. Each work item takes ITEMS elements of a walk
// over the layout's axes, a work-group's width apart. The values depend on the position in that
// walk, and the distribution is given at run time, so one binary serves every input set.

INLINE u32 mix(u32 x) {
  x = (x ^ x >> 16) * 0x7feb352du;
  x = (x ^ x >> 15) * 0x846ca68bu;
  return x ^ x >> 16;
}

INLINE float uniform(u32 bits) { return (float)(bits >> 8) * (1.0f / 16777216.0f); }

KERNEL {
  for (int item = 0; item < ITEMS; ++item) {
    const INDEX at = ((INDEX)GROUP_ID * ITEMS + item) * THREADS + THREAD_ID;
    if (at >= ELEMENTS) break;
    const u32 bits = mix((u32)at + mix(seed + (u32)((u64)at >> 32)));
    float value = low + uniform(bits) * (high - low + whole);
    if (whole != 0.0f) value = fmin(floor(value), high);
    if (uniform(mix(bits + 1)) >= density) value = 0.0f;
    if (sentinel == sentinel && IS_CORNER(at)) value = sentinel;
    value += CHANNEL(at) % 2 ? -offset : offset;
    target[OFFSET(at)] = FROM_FLOAT(TYPE, IS_PADDING(at) ? 0.0f : value);
  }
}
