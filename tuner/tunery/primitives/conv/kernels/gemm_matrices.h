// A convolution as products of matrices A[m][k] and B[n][k], one for each group.
//
//                     m                      n              k
//   forward           output point           oc             tap, ic
//   backward data     input point of phase   ic             tap of phase, oc
//   backward weights  oc                     tap, ic        output point
//
// Weights are channels-last. So are the images, unless they are planar: NCHW.
//
// With a stride, backward data has one product for each phase: the inputs that the same taps
// reach. So no work is spent on the zeros between strided outputs.
//
// An element's place is the sum of two parts: its line's (m or n) and its step's (k). Loaders work
// out the first once, and the second for each tile.

typedef struct {
  INDEX offset;
  s32 z, y, x; // the position in the tensor that has padding round it
  int is_real; // zero past the end of the matrix
} Place;

typedef struct {
  u32 n, d, h, w;
} Point;

INLINE Point point_of(u32 index, u32 depth, u32 height, u32 width) {
  const u32 row = index / width, plane = row / height;
  const Point point = {plane / depth, plane % depth, row % height, index % width};
  return point;
}

INLINE Place plain_place(INDEX offset, int is_real) {
  const Place place = {offset, 0, 0, 0, is_real};
  return place;
}

INLINE int are_real(Place line, Place step) { return line.is_real & step.is_real; }

INLINE int are_within(Place line, Place step, s32 depth, s32 height, s32 width) {
  return are_real(line, step) & (!CLIPS_D | is_inside(line.z + step.z, depth)) &
         (!CLIPS_H | is_inside(line.y + step.y, height)) &
         (!CLIPS_W | is_inside(line.x + step.x, width));
}

INLINE INDEX image_offset(const bool is_planar, u32 channels, u32 plane, u32 c, u32 point) {
  if (is_planar) return ((INDEX)(point / plane) * channels + c) * plane + point % plane;
  return (INDEX)point * channels + c;
}

#if !BACKWARD_DATA

typedef struct {
  u32 g, steps;
} Product;

INLINE Product product_of(u32 g, u32 phase) {
  const Product product = {g, FORWARD ? TAPS * IC : MB * OD * OH * OW};
  return product;
}

// The corner of an output point's window in src.
INLINE Place window_place(Product product, u32 index) {
  const Point at = point_of(index, OD, OH, OW);
  const s32 z = (s32)at.d * SD - PD, y = (s32)at.h * SH - PH, x = (s32)at.w * SW - PW;
  const Place place = {SRC_AT(at.n, product.g * IC, z, y, x), z, y, x, index < MB * OD * OH * OW};
  return place;
}

// A tap and input channel, from that corner.
INLINE Place tap_place(Product product, u32 index) {
  const Point tap = point_of(index / IC, KD, KH, KW);
  const u32 channel = TAPS > 1 ? index % IC : index;
  const s32 z = tap.d * DD, y = tap.h * DH, x = tap.w * DW;
  const Place place = {SRC_AT(0, channel, z, y, x), z, y, x, index < TAPS * IC};
  return place;
}

#define dst_offset(c, point) image_offset(DST_IS_PLANAR, GROUPS* OC, OD* OH* OW, c, point)
#define are_within_src(line, step) are_within(line, step, ID, IH, IW)

#endif

#if FORWARD

#define a_line window_place
#define a_step tap_place
#define a_holds are_within_src
#define A_VALUE(stored, product, k) SRC_VALUE(stored, (product).g* IC + (k) % IC)
#define b_line(product, n) plain_place(WEIGHTS_AT((product).g, n, 0, 0, 0, 0), (n) < OC)
#define b_step(product, k) plain_place(k, (k) < TAPS * IC)
#define b_holds are_real
#define B_VALUE(stored, product, k) WEIGHTS_VALUE(stored)
#define result_row(product, m) plain_place(dst_offset((product).g* OC, m), (m) < MB * OD * OH * OW)

#elif BACKWARD_WEIGHTS

#define a_line(product, m) plain_place(dst_offset((product).g* OC + (m), 0), (m) < OC)
#define a_step(product, k) plain_place(dst_offset(0, k), (k) < (product).steps)
#define a_holds are_real
#define A_VALUE(stored, product, k) DST_VALUE(stored)
#define b_line tap_place
#define b_step window_place
#define b_holds are_within_src
#define B_VALUE(stored, product, k) SRC_VALUE(stored, 0)
#define result_row(product, m) plain_place(WEIGHTS_AT((product).g, m, 0, 0, 0, 0), (m) < OC)

#else

// On one axis, input `first_input + i * stride` and tap `first_tap + j * tap_gap` meet at output
// `first_output + i - j * output_gap`.
typedef struct {
  s32 first_input, first_tap, first_output, taps;
} Phase;

INLINE Phase phase_of(s32 phase, s32 kernel_size, s32 stride, s32 padding, s32 dilation, s32 gap) {
  s32 tap = 0;
  while (tap < gap && tap * dilation % stride != phase) ++tap;
  const s32 input = ((phase - padding) % stride + stride) % stride;
  const s32 taps = tap < MIN(gap, kernel_size) ? CEIL_DIV(kernel_size - tap, gap) : 0;
  const Phase found = {input, tap, (input + padding - tap * dilation) / stride, taps};
  return found;
}

#define PHASE_OF(axis, phase)                                                                      \
  phase_of((phase) % S##axis, K##axis, S##axis, P##axis, D##axis, TAP_GAP_##axis)
#define OUTPUT_GAP(axis) (TAP_GAP_##axis * D##axis / S##axis)

typedef struct {
  u32 g, steps;
  Phase d, h, w;
} Product;

INLINE Product product_of(u32 g, u32 phase) {
  const Phase d = PHASE_OF(D, phase / SW / SH), h = PHASE_OF(H, phase / SW), w = PHASE_OF(W, phase);
  const Product product = {g, (u32)(d.taps * h.taps * w.taps * OC), d, h, w};
  return product;
}

INLINE Point input_of(u32 m) {
  return point_of(m, CEIL_DIV(ID, SD), CEIL_DIV(IH, SH), CEIL_DIV(IW, SW));
}

INLINE Point tap_of(Product product, u32 k) {
  const u32 height = MAX(product.h.taps, 1), width = MAX(product.w.taps, 1), row = k / OC / width;
  const Point tap = {0, KD > 1 ? row / height : 0, KD > 1 ? row % height : row, k / OC % width};
  return tap;
}

INLINE Place a_line(Product product, u32 m) {
  const Point at = input_of(m);
  const s32 z = product.d.first_output + at.d, y = product.h.first_output + at.h,
            x = product.w.first_output + at.w;
  const Place place = {DST_AT(at.n, product.g * OC, z, y, x), z, y, x, at.n < MB};
  return place;
}

INLINE Place a_step(Product product, u32 k) {
  const Point tap = tap_of(product, k);
  const s32 z = -(s32)tap.d * OUTPUT_GAP(D), y = -(s32)tap.h * OUTPUT_GAP(H),
            x = -(s32)tap.w * OUTPUT_GAP(W);
  const Place place = {DST_AT(0, k % OC, z, y, x), z, y, x, k < product.steps};
  return place;
}

INLINE Place b_step(Product product, u32 k) {
  const Point tap = tap_of(product, k);
  const u32 d = product.d.first_tap + tap.d * TAP_GAP_D,
            h = product.h.first_tap + tap.h * TAP_GAP_H,
            w = product.w.first_tap + tap.w * TAP_GAP_W;
  return plain_place(WEIGHTS_AT(0, k % OC, 0, d, h, w), k < product.steps);
}

INLINE Place result_row(Product product, u32 m) {
  if (SD == 1 && SH == 1 && SW == 1) { // rows are then points, and need no divisions
    return plain_place(image_offset(SRC_IS_PLANAR, GROUPS * IC, ID * IH * IW, product.g * IC, m),
                       m < ROWS);
  }
  const Point at = input_of(m);
  const u32 z = product.d.first_input + at.d * SD, y = product.h.first_input + at.h * SH,
            x = product.w.first_input + at.w * SW;
  return plain_place(SRC_AT(at.n, product.g * IC, z, y, x),
                     at.n < MB && z < ID && y < IH && x < IW);
}

#define a_holds(line, step) are_within(line, step, OD, OH, OW)
#define A_VALUE(stored, product, k) DST_VALUE(stored)
#define b_line(product, n) plain_place(WEIGHTS_AT((product).g, 0, n, 0, 0, 0), (n) < IC)
#define b_holds are_real
#define B_VALUE(stored, product, k) WEIGHTS_VALUE(stored)

#endif
