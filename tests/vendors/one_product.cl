// One XMX product, added to ones. Each tensor holds one lane's part after another.

DEFINE_XMX(bf16, bf16, float)

KERNEL {
  XmxA left;
  XmxB right;
  left.raw = vload8(LANE_ID, (GLOBAL const XmxShare*)a);
  right.raw = vload8(LANE_ID, (GLOBAL const u32*)b);
  float own[8] = {1, 1, 1, 1, 1, 1, 1, 1};
  xmx_multiply(own, left, right);
  vstore8(vload8(0, own), LANE_ID, sums);
}
