// A result's elements straight from the definition, in any direction and layout: for the reference,
// and for the cold paths of kernels that would spread an infinity. A sum is split into PLACES,
// which are taps or, for weights, output positions.

#if FORWARD
#define PLACES_ON(axis) K##axis
#elif BACKWARD_DATA
#define PLACES_ON(axis) MIN(K##axis, O##axis)
#else
#define PLACES_ON(axis) O##axis
#endif
#define PLACES ((INDEX)PLACES_ON(D) * PLACES_ON(H) * PLACES_ON(W))

// Forward, neighbouring work items read weights that lie far apart, so the reference takes several
// at once, and lets its compiler unroll. A cold path had better be short.
#ifdef WEIGHTS_VEC
#define UNROLL_TERMS
#else
#define UNROLL_TERMS NO_UNROLL
#define WEIGHTS_VEC 1
#define WEIGHTS_BYTES WEIGHTS_SIZE
#endif
DEFINE_VECTOR(WeightRun, WEIGHTS_TYPE, WEIGHTS_VEC, WEIGHTS_BYTES)

// An element of an image. In weights, `n` and `c` are the output and input channel, over all
// groups.
typedef struct {
  INDEX n, c, d, h, w;
} Site;

INLINE Site site_of(INDEX place) {
  const INDEX row = place / PLACES_ON(W);
  const Site site = {0, 0, row / PLACES_ON(H), row % PLACES_ON(H), place % PLACES_ON(W)};
  return site;
}

#define INPUT_POSITION(axis, output, tap)                                                          \
  ((COORDINATE)(output)*S##axis - P##axis + (COORDINATE)(tap)*D##axis)

#if FORWARD

// The part of an element's sum that one place gives, over all channels.
INLINE Number sum_at(PARAMETERS, Site at, Site tap) {
  const INDEX g = at.c / OC;
  const COORDINATE z = INPUT_POSITION(D, at.d, tap.d), y = INPUT_POSITION(H, at.h, tap.h),
                   x = INPUT_POSITION(W, at.w, tap.w);
  if (!(is_inside(z, ID) && is_inside(y, IH) && is_inside(x, IW))) return 0;
  Number sum = 0;
  UNROLL_TERMS for (INDEX first = 0; first < IC; first += WEIGHTS_VEC) {
    const WeightRun run =
        WeightRun_load(weights + WEIGHTS_AT(g, at.c % OC, first, tap.d, tap.h, tap.w));
    UNROLL for (int i = 0; i < WEIGHTS_VEC; ++i) {
      const INDEX c = g * IC + first + i;
      sum += SRC_VALUE(src[SRC_AT(at.n, c, z, y, x)], c) * WEIGHTS_VALUE(run.item[i]);
    }
  }
  return sum;
}

#elif BACKWARD_DATA

INLINE COORDINATE exact_quotient(COORDINATE number, COORDINATE divisor) {
  return number % divisor ? -1 : number / divisor;
}

// A place is a tap or, where those are fewer, an output. The other one of the pair that meets at an
// input follows from it, or is -1.
#define PARTNER(input, padding, place, step, other_step)                                           \
  exact_quotient((COORDINATE)(input) + (padding) - (COORDINATE)(place) * (step), other_step)
#define OUTPUT_ON(axis, input, place)                                                              \
  (O##axis < K##axis ? (COORDINATE)(place) : PARTNER(input, P##axis, place, D##axis, S##axis))
#define TAP_ON(axis, input, place)                                                                 \
  (O##axis < K##axis ? PARTNER(input, P##axis, place, S##axis, D##axis) : (COORDINATE)(place))

INLINE Number sum_at(PARAMETERS, Site at, Site place) {
  const INDEX g = at.c / IC;
  const COORDINATE z = OUTPUT_ON(D, at.d, place.d), kd = TAP_ON(D, at.d, place.d);
  const COORDINATE y = OUTPUT_ON(H, at.h, place.h), kh = TAP_ON(H, at.h, place.h);
  const COORDINATE x = OUTPUT_ON(W, at.w, place.w), kw = TAP_ON(W, at.w, place.w);
  if (!(is_inside(z, OD) && is_inside(y, OH) && is_inside(x, OW))) return 0;
  if (!(is_inside(kd, KD) && is_inside(kh, KH) && is_inside(kw, KW))) return 0;
  Number sum = 0;
  UNROLL_TERMS for (INDEX oc = 0; oc < OC; ++oc) {
    sum += DST_VALUE(dst[DST_AT(at.n, g * OC + oc, z, y, x)]) *
           WEIGHTS_VALUE(weights[WEIGHTS_AT(g, oc, at.c % IC, kd, kh, kw)]);
  }
  return sum;
}

#else

// The part of a weight's gradient that one output position gives, in `images` from its own on.
INLINE Number sum_at(PARAMETERS, Site at, Site output, INDEX images) {
  const COORDINATE z = INPUT_POSITION(D, output.d, at.d), y = INPUT_POSITION(H, output.h, at.h),
                   x = INPUT_POSITION(W, output.w, at.w);
  if (!(is_inside(z, ID) && is_inside(y, IH) && is_inside(x, IW))) return 0;
  Number sum = 0;
  UNROLL_TERMS for (INDEX n = output.n; n != output.n + images; ++n) {
    sum += DST_VALUE(dst[DST_AT(n, at.n, output.d, output.h, output.w)]) *
           SRC_VALUE(src[SRC_AT(n, at.c, z, y, x)], at.c);
  }
  return sum;
}

#endif

#if !BACKWARD_WEIGHTS
INLINE Number plain_sum(PARAMETERS, Site at) {
  Number sum = 0;
  NO_UNROLL for (INDEX place = 0; place < PLACES; ++place) sum +=
      sum_at(ARGUMENTS, at, site_of(place));
  return sum;
}
#endif
