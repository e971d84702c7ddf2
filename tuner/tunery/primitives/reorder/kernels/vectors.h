// A work item's vectors on both sides of a tile. Its `item`th vector is number
// `item * THREADS + THREAD_ID` of the side's walk. A vector lies wholly inside the tensor or wholly
// outside, unless the side HAS_TAILS: then those that an edge cuts move element by element.
// `is_inner` is a constant, which says that the whole tile is known to lie inside.

DEFINE_VECTOR(SrcVector, SRC, SRC_WIDTH, SRC_BYTES)
DEFINE_VECTOR(DstVector, DST, DST_WIDTH, DST_BYTES)

#define DEFINE_LOAD(name, Vector, SIDE)                                                            \
  INLINE int name##_is_whole(u32 item, bool is_inner) {                                            \
    int is_whole = SIDE##_IN_TILE(item);                                                           \
    UNROLL for (u32 i = 0; i < (SIDE##_HAS_TAILS ? SIDE##_WIDTH : 1); ++i) {                       \
      is_whole &= is_inner || SIDE##_IN_TENSOR(item, i);                                           \
    }                                                                                              \
    return is_whole;                                                                               \
  }                                                                                                \
  INLINE Vector name##_load(PARAMETERS, u32 item, bool is_inner) {                                 \
    Vector vector = {0};                                                                           \
    if (name##_is_whole(item, is_inner)) {                                                         \
      vector = Vector##_load(SIDE##_ADDRESS(item));                                                \
    } else if (SIDE##_HAS_TAILS && SIDE##_IN_TILE(item)) {                                         \
      UNROLL for (u32 i = 0; i < SIDE##_WIDTH; ++i) {                                              \
        if (SIDE##_IN_TENSOR(item, i)) vector.item[i] = SIDE##_ADDRESS(item)[i];                   \
      }                                                                                            \
    }                                                                                              \
    return vector;                                                                                 \
  }

DEFINE_LOAD(src, SrcVector, SRC)
DEFINE_LOAD(dst, DstVector, DST)

INLINE DstVector old_vector(PARAMETERS, u32 item, bool is_inner) {
  const DstVector unused = {0};
  return HAS_SUM ? dst_load(ARGUMENTS, item, is_inner) : unused;
}

// NVIDIA's compiler cuts some vector stores into words when their addresses take divisions.
INLINE void store_whole(GLOBAL DST* address, DstVector vector) {
#if NVIDIA_SM && DST_BYTES == 16
  asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(vector.word[0]),
               "r"(vector.word[1]), "r"(vector.word[2]), "r"(vector.word[3]));
#elif NVIDIA_SM && DST_BYTES == 8
  asm volatile("st.global.v2.u32 [%0], {%1, %2};" ::"l"(address), "r"(vector.word[0]),
               "r"(vector.word[1]));
#else
  DstVector_store(address, vector);
#endif
}

// The source's elements for one vector of the destination.
typedef union {
  SRC item[DST_WIDTH];
  DST_PIECE_TYPE piece[DST_WIDTH / DST_PIECE];
  DstVector verbatim;
} Gathered;

INLINE void convert_and_store(PARAMETERS, u32 item, bool is_inner, Gathered values,
                              DstVector vector) {
  if (DST_HAS_TAILS && !dst_is_whole(item, is_inner)) {
    UNROLL for (u32 i = 0; i < DST_WIDTH; ++i) {
      if (!(DST_IN_TILE(item) && DST_IN_TENSOR(item, i))) continue;
      DST_ADDRESS(item)[i] = converted(ARGUMENTS, values.item[i], vector.item[i], INDICES(item, i));
    }
  } else if (dst_is_whole(item, is_inner)) {
    UNROLL for (u32 i = 0; i < DST_WIDTH; ++i) {
      vector.item[i] = converted(ARGUMENTS, values.item[i], vector.item[i], INDICES(item, i));
    }
    // Compilers would take narrow elements apart and join them again. But NVIDIA's joins a lone
    // pair of bytes in local memory.
    const bool is_pair = DST_BYTES == 2 && DST_PIECE < DST_WIDTH;
    const bool is_verbatim = KEEPS_BITS && !HAS_PADDING && !is_pair;
    store_whole(DST_ADDRESS(item), is_verbatim ? values.verbatim : vector);
  }
}
