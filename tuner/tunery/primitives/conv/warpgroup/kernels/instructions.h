// Hopper's warpgroup matrix instruction, wgmma: four warps multiply 64 lines of A by TILE_N lines
// of B, 32 bytes deep, straight from shared memory and while they go on with other work. On any
// other device it is emulated, with the PTX ISA's layouts, so that the kernel can be tested without
// a GPU.
//
// A tile is rows of 128 bytes, and the 16-byte chunks of row r are swizzled by r % 8. A row is a
// line or, where 16-bit elements lie across k, one k of 64 lines. Then 64 rows make a block.
// Offsets into shared memory count bytes here.

#define LINE_BYTES 128 // of the cache
#define ROW_BYTES 128
#define SLICE_BYTES 32 // the depth of one instruction
#define BLOCK_BYTES (64 * ROW_BYTES)
#define TILE_K (ROW_BYTES / ELEMENT_BYTES)
#define SLICE_K (SLICE_BYTES / ELEMENT_BYTES)
#define HAS_LINES_AS_ROWS(X) (X##_ALONG_K || ELEMENT_BYTES != 2)
#define SLICE_AT(X, slice) ((slice) * (HAS_LINES_AS_ROWS(X) ? SLICE_BYTES : SLICE_K * ROW_BYTES))

// A thread's sum number i lies so many rows and columns from its first.
#define SUMS (TILE_N / 2)
#define FIRST_ROW (THREAD_ID / 32 % 4 * 16 + QUAD)
#define FIRST_COLUMN PAIR
#define SUM_ROW(i) ((i) / 2 % 2 * 8)
#define SUM_COLUMN(i) ((i) / 4 * 8 + (i) % 2)

#define SHARED_AT(type, shared, offset) ((SHARED_PTR type*)((SHARED_PTR u8*)(shared) + (offset)))

INLINE u32 swizzled(u32 row, u32 byte) { return row * ROW_BYTES + (byte ^ row % 8 * 16); }

#if NVIDIA_SM

// The swizzle follows address bits, so tiles start at multiples of eight rows.
#define DECLARE_TILES(name) extern __shared__ __align__(1024) u16 name[]

// In units of 16 bytes: the start, the stride of blocks, and that of eight rows. Then the swizzle.
INLINE u64 descriptor(Arena shared, u32 offset) {
  const u32 low =
      (arena_address(shared, 0) & 0x3ffff) / 16 + offset / 16 + (BLOCK_BYTES / 16 << 16);
  return (u64)(8 * ROW_BYTES / 16 | 1 << 30) << 32 | low;
}

INLINE void start_product(Number* sums, Arena shared, u32 a, u32 b, const bool adds) {
  asm volatile(INSTRUCTION
               : SUM_OPERANDS(sums)
               : "l"(descriptor(shared, a)), "l"(descriptor(shared, b)), "r"((int)adds));
}

// Keeps the compiler from moving a use of the sums across a wait for them.
#define pin_sums(sums) asm volatile("" : SUM_OPERANDS(sums)::"memory")
#define publish_tiles() asm volatile("fence.proxy.async.shared::cta;" ::: "memory")
#define open_products() asm volatile("wgmma.fence.sync.aligned;" ::: "memory")
#define commit_products() asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory")
#define await_products(pending)                                                                    \
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory")
#define prefetch_line(address) asm volatile("prefetch.global.L2 [%0];" ::"l"(address))

#else

#define DECLARE_TILES DECLARE_ARENA

INLINE u32 element_at(u32 start, u32 line, u32 k, const bool is_along_k) {
  const u32 plain = is_along_k ? start + line * ROW_BYTES + k * ELEMENT_BYTES
                               : start + line / 64 * BLOCK_BYTES + k * ROW_BYTES + line % 64 * 2;
  return swizzled(plain / ROW_BYTES, plain % ROW_BYTES);
}

// Of an f32, the instruction reads the 19 bits of a tf32.
#define MULTIPLIED(value) (ELEMENT_BYTES == 4 ? bits_float(float_bits(value) & ~0x1fffu) : (value))
#define STORED(X, start, line, k)                                                                  \
  *SHARED_AT(X##_TYPE, shared, element_at(start, line, k, HAS_LINES_AS_ROWS(X)))
#define ELEMENT(X, start, line, k)                                                                 \
  (Number) MULTIPLIED(TO_FLOAT(X##_TYPE, STORED(X, start, line, k)))

static __attribute__((noinline)) void start_product(Number* sums, Arena shared, u32 a, u32 b,
                                                    const bool adds) {
  NO_UNROLL for (int i = 0; i < SUMS; ++i) {
    if (!adds) sums[i] = 0;
    NO_UNROLL for (int k = 0; k < SLICE_K; ++k) {
      sums[i] +=
          ELEMENT(A, a, FIRST_ROW + SUM_ROW(i), k) * ELEMENT(B, b, FIRST_COLUMN + SUM_COLUMN(i), k);
    }
  }
}

#define pin_sums(sums)
#define publish_tiles()
#define open_products()
#define commit_products()
#define await_products(pending)
#define prefetch_line(address)

#endif
