// Copies and converts between layouts with the same innermost dimension. A work-group takes one
// tile, in the destination's order, and each work item loads all its vectors before it stores any.
// Fewer threads on a tile keep more loads in flight each; smaller tiles spread more evenly.

KERNEL {
  Gathered loaded[DST_ITEMS];
  DstVector old[DST_ITEMS];
  UNROLL for (u32 item = 0; item < DST_ITEMS; ++item) {
    loaded[item].piece[0] = src_load(ARGUMENTS, item).raw;
    old[item] = old_vector(ARGUMENTS, item);
  }
  UNROLL for (u32 item = 0; item < DST_ITEMS; ++item) {
    convert_and_store(ARGUMENTS, item, loaded[item], old[item]);
  }
}
