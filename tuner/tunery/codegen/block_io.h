// Intel's sub-group block reads and writes. A sub-group moves a block of `count * SUB_GROUP`
// neighbouring elements with one address, and item i of lane l is element `i * SUB_GROUP + l`.
// All its lanes must take part, with the same address, which is a multiple of 16 bytes.

typedef uchar block_bits1;
typedef ushort block_bits2;
typedef uint block_bits4;
#define BLOCK_SUFFIX_1 _uc
#define BLOCK_SUFFIX_2 _us
#define BLOCK_SUFFIX_4

#define BLOCK_COUNT_1
#define BLOCK_COUNT_2 2
#define BLOCK_COUNT_4 4
#define BLOCK_COUNT_8 8

#define BLOCK_CALL(verb, count, size)                                                              \
  CAT(CAT(intel_sub_group_block_##verb, CAT(BLOCK_SUFFIX_, size)), CAT(BLOCK_COUNT_, count))
#define BLOCK_VECTOR_1(count) CAT(uchar, CAT(BLOCK_COUNT_, count))
#define BLOCK_VECTOR_2(count) CAT(ushort, CAT(BLOCK_COUNT_, count))
#define BLOCK_VECTOR_4(count) CAT(uint, CAT(BLOCK_COUNT_, count))

// Defines `Name`, a lane's 1, 2, 4 or 8 items of `size` bytes, with Name_read and Name_write.
#define DEFINE_BLOCK(Name, type, size, count)                                                      \
  typedef union {                                                                                  \
    CAT(BLOCK_VECTOR_, size)(count) raw;                                                           \
    type item[count];                                                                              \
  } Name;                                                                                          \
  INLINE Name Name##_read(GLOBAL const type* address) {                                            \
    Name block;                                                                                    \
    block.raw = BLOCK_CALL(read, count, size)((GLOBAL const CAT(block_bits, size)*)address);       \
    return block;                                                                                  \
  }                                                                                                \
  INLINE void Name##_write(GLOBAL type* address, Name block) {                                     \
    BLOCK_CALL(write, count, size)((GLOBAL CAT(block_bits, size)*)address, block.raw);             \
  }
