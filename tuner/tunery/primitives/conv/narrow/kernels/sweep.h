// One description of a spatial axis for all three directions.
//
// A kernel reads one image and produces another, cell by cell. Forward, a cell is one output
// pixel, and neighbouring cells read `down` pixels apart. Backward through a stride, a cell is
// `up` pixels, its phases, which all read one window but use different taps of the filter.
// Backward for weights walks as forward does. DEEP, DOWN and ACROSS describe the three axes.

typedef struct {
  int input, output, taps, dilation, down, up;
  int first, window; // where the first cell's window starts in the input, and its length
  int origin, sign;  // phase + origin + sign * offset is the distance of a tap from the first
} Sweep;

// The tap that joins the pixel at `offset` in a cell's window to one of its phases, or -1.
INLINE int tap_at(const Sweep sweep, int offset, int phase) {
  const int distance = phase + sweep.origin + sweep.sign * offset;
  const bool is_tap =
      distance >= 0 && distance % sweep.dilation == 0 && distance / sweep.dilation < sweep.taps;
  return is_tap ? distance / sweep.dilation : -1;
}

// The same over a run of cells, for an offset in the run's window and a pixel of the run.
INLINE int tap_to(const Sweep sweep, int offset, int pixel) {
  return tap_at(sweep, offset - pixel / sweep.up * sweep.down, pixel % sweep.up);
}

// The offset in a run's window that a tap joins to a pixel of the run, or -1.
INLINE int offset_at(const Sweep sweep, int pixel, int tap) {
  const int scaled = tap * sweep.dilation - pixel % sweep.up - sweep.origin;
  return scaled % sweep.sign ? -1 : pixel / sweep.up * sweep.down + scaled / sweep.sign;
}

#if BACKWARD_DATA
#define INPUT dst
#define INPUT_TYPE DST_TYPE
#define IN_GROUP OC
#define OUTPUT src
#define OUTPUT_TYPE SRC_TYPE
#define OUTPUT_AT SRC_AT
#define OUT_GROUP IC
#else
#define INPUT src
#define INPUT_TYPE SRC_TYPE
#define IN_GROUP IC
#define OUTPUT dst
#define OUTPUT_TYPE DST_TYPE
#define OUTPUT_AT DST_AT
#define OUT_GROUP OC
#endif

// The value to store for the sum at a place inside the output.
INLINE float finished(PARAMETERS, float sum, int n, int c, int z, int y, int x) {
#if FORWARD
  return finish(ARGUMENTS, sum, HAS_SUM ? dst[DST_AT(n, c, z, y, x)] : 0, n, c, z, y, x);
#else
  return sum;
#endif
}
