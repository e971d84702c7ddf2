// NVIDIA's warp-wide matrix instructions and asynchronous copies, for floats of type MATRIX_TYPE:
// 16-bit ones, or f32 if IS_TF32. On any other device with sub-groups of 32 they are emulated,
// slowly but with the PTX ISA's fragment layouts, so that a kernel's index arithmetic can be tested
// without a GPU.
//
// A matrix has 8 rows of 16 bytes. A register holds the 4 bytes of row QUAD that start PAIR halves
// into it: two neighbouring elements, or one f32. In a product of A (16 x k) and B (k x 8), k is
// one or two matrices long:
// - a[0] and a[1] are A's upper and lower rows for the first, and a[2] and a[3] for the second;
// - b[0] and b[1] are the transpose of B, for the first and for the second;
// - sums[i] is the element in row QUAD + 8 * (i / 2) and column PAIR + i % 2.
//
// `shared` is the work-group's arena of SHARED_ELEMENTS 16-bit halves, and offsets count those.

#define QUAD ((int)LANE_ID / 4)
#define PAIR ((int)LANE_ID % 4 * 2)

typedef SHARED_PTR u16* Arena;

#if NVIDIA_SM >= 80

#define DECLARE_ARENA(name) extern __shared__ __align__(128) u16 name[]
#define QUOTED_(word) #word
#define QUOTED(word) QUOTED_(word)
#if IS_TF32
#define MMA(shape, tf32_shape) "mma.sync.aligned." tf32_shape ".row.col.f32.tf32.tf32.f32 "
#else
#define MMA(shape, tf32_shape)                                                                     \
  "mma.sync.aligned." shape ".row.col.f32." QUOTED(MATRIX_TYPE) "." QUOTED(MATRIX_TYPE) ".f32 "
#endif
#define LDMATRIX(form) "ldmatrix.sync.aligned.m8n8." form ".shared.b16 "

INLINE u32 arena_address(Arena shared, int offset) {
  return (u32)__cvta_generic_to_shared(shared) + 2 * offset;
}

// Loads 2 or 4 matrices. Lane 8 * i + r gives the offset of row r of matrix i, a multiple of 8.
INLINE void load_matrices(u32* m, const int count, const bool transposed, Arena shared,
                          int offset) {
  const u32 address = arena_address(shared, offset);
  if (count == 4 && transposed)
    asm volatile(LDMATRIX("x4.trans") "{%0, %1, %2, %3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                 : "r"(address));
  else if (count == 4)
    asm volatile(LDMATRIX("x4") "{%0, %1, %2, %3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                 : "r"(address));
  else if (transposed)
    asm volatile(LDMATRIX("x2.trans") "{%0, %1}, [%2];" : "=r"(m[0]), "=r"(m[1]) : "r"(address));
  else
    asm volatile(LDMATRIX("x2") "{%0, %1}, [%2];" : "=r"(m[0]), "=r"(m[1]) : "r"(address));
}

INLINE void multiply_one(float* sums, const u32* a, const u32* b) {
  asm(MMA("m16n8k8", "m16n8k4") "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(b[0]));
}

INLINE void multiply_two(float* sums, const u32* a, const u32* b) {
  asm(MMA("m16n8k16", "m16n8k8") "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

// Makes a register ready to multiply. Left alone, an f32 would be cut short, always toward zero.
INLINE u32 as_operand(u32 word) {
#if IS_TF32 && NVIDIA_SM >= 90
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(word) : "f"(bits_float(word)));
#elif IS_TF32
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(bits_float(word)));
#endif
  return word;
}

// The first halves of two registers, or their second ones.
INLINE u32 join_halves(u32 low, u32 high, const bool is_second) {
  return __byte_perm(low, high, is_second ? 0x7632 : 0x5410);
}

// With "ca", the widest copies too go through the first-level cache.
#ifndef COPY_CACHE
#define COPY_CACHE "cg"
#endif

// Starts to copy 1, 2, 4 or 8 aligned halves. Unless `is_inside`, it writes zeros and reads
// nothing.
INLINE void start_copy(Arena shared, int offset, const u16* source, const int count,
                       bool is_inside) {
  const u32 address = arena_address(shared, offset), read_bytes = is_inside ? 2 * count : 0;
  if (count == 8)
    asm volatile("cp.async." COPY_CACHE ".shared.global [%0], [%1], 16, %2;" ::"r"(address),
                 "l"(source), "r"(read_bytes));
  else if (count == 4)
    asm volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;" ::"r"(address), "l"(source),
                 "r"(read_bytes));
  else if (count == 2)
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(address), "l"(source),
                 "r"(read_bytes));
  else
    shared[offset] = is_inside ? __ldg(source) : 0;
}

// Closes a batch of this thread's copies, and waits until at most `pending` batches are left.
#define commit_copies() asm volatile("cp.async.commit_group;" ::: "memory")
#define await_copies(pending) asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory")

// A work-group's barrier, which also tells whether a condition holds for any of its threads.
#define barrier_any __syncthreads_or

#else

#define DECLARE_ARENA(name) SHARED u16 name[SHARED_ELEMENTS] __attribute__((aligned(16)))
// Unrolled, the emulation takes minutes to build.
#undef UNROLL
#define UNROLL NO_UNROLL

INLINE void load_matrices(u32* m, const int count, const bool transposed, Arena shared,
                          int offset) {
  NO_UNROLL for (int i = 0; i < count; ++i) {
    const int low = transposed ? shuffle_from(offset, 8 * i + PAIR) + QUAD
                               : shuffle_from(offset, 8 * i + QUAD) + PAIR;
    const int high = transposed ? shuffle_from(offset, 8 * i + PAIR + 1) + QUAD : low + 1;
    // The instruction faults on a row that is not aligned. Here it gives NaN.
    const bool is_aligned = shuffle_from(offset, 8 * i + QUAD) % 8 == 0;
    m[i] = is_aligned ? shared[low] | (u32)shared[high] << 16 : ~0u;
  }
}

INLINE void multiply_one(float* sums, const u32* a, const u32* b) {
  NO_UNROLL for (int step = 0; step < 16; ++step) {
    const int i = step / 4, holder = step % 4;
    const u32 left = shuffle_from(a[i / 2], 4 * QUAD + holder);
    const u32 right = shuffle_from(b[0], 4 * (PAIR + i % 2) + holder);
#if IS_TF32
    sums[i] += bits_float(left & ~0x1fffu) * bits_float(right & ~0x1fffu);
#else
    sums[i] += TO_FLOAT(MATRIX_TYPE, left) * TO_FLOAT(MATRIX_TYPE, right) +
               TO_FLOAT(MATRIX_TYPE, left >> 16) * TO_FLOAT(MATRIX_TYPE, right >> 16);
#endif
  }
}

INLINE void multiply_two(float* sums, const u32* a, const u32* b) {
  NO_UNROLL for (int part = 0; part < 2; ++part) multiply_one(sums, a + 2 * part, b + part);
}

INLINE u32 as_operand(u32 word) {
#if IS_TF32
  if (!isnan(bits_float(word))) return word + 0x1000;
#endif
  return word;
}

INLINE u32 join_halves(u32 low, u32 high, const bool is_second) {
  return is_second ? low >> 16 | (high & 0xffff0000u) : (low & 0xffff) | high << 16;
}

INLINE void start_copy(Arena shared, int offset, GLOBAL const u16* source, const int count,
                       bool is_inside) {
  const bool is_aligned = offset % count == 0 && (u64)source % (2 * count) == 0;
  NO_UNROLL for (int i = 0; i < count; ++i) {
    shared[offset + i] = !is_aligned ? 0xffff : is_inside ? source[i] : 0;
  }
}

#define commit_copies()
#define await_copies(pending)
#define barrier_any(condition) (group_barrier(), work_group_any(condition))

#endif
