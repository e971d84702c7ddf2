// One vocabulary for CUDA, HIP and OpenCL C. Portable kernels use only these names and C99.
// SUB_GROUP is 1 on a device without sub-groups, where every shuffle returns its own value.

#define CAT_(a, b) a##b
#define CAT(a, b) CAT_(a, b)
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")

typedef unsigned char u8;
typedef signed char s8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef int s32;
typedef float f32;

#ifdef __OPENCL_C_VERSION__

typedef ulong u64;
typedef long s64;
typedef uint8 bytes32;

#define GLOBAL __global
#define SHARED __local     // declares a work-group's array, at the top of the kernel
#define SHARED_PTR __local // qualifies a pointer into one
#define RESTRICT restrict
#define INLINE static inline __attribute__((always_inline))
#define THREAD_ID ((u32)get_local_id(0))
#define GROUP_ID ((u32)get_group_id(0))
#define GROUP_COUNT ((u32)get_num_groups(0))
#define group_barrier() barrier(CLK_LOCAL_MEM_FENCE)
// Also orders the work-group's accesses to global memory.
#define global_barrier() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define float_bits as_uint
#define bits_float as_float
#define atomic_add_u32 atomic_add
#define atomic_or_u32 atomic_or
#define atomic_max_u32 atomic_max

#if SUB_GROUP > 1 && defined(cl_intel_subgroups)
#define SUB_GROUP_ATTRIBUTE __attribute__((intel_reqd_sub_group_size(SUB_GROUP)))
#define shuffle_xor intel_sub_group_shuffle_xor
#define shuffle_from intel_sub_group_shuffle
#elif SUB_GROUP > 1 && NVIDIA_SM
#define SUB_GROUP_ATTRIBUTE
INLINE float shuffle_xor(float value, u32 mask) {
  asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+f"(value) : "r"(mask));
  return value;
}
INLINE float shuffle_from(float value, u32 lane) {
  asm volatile("shfl.sync.idx.b32 %0, %0, %1, 31, -1;" : "+f"(value) : "r"(lane));
  return value;
}
#elif SUB_GROUP > 1 && defined(__AMDGCN__)
#define SUB_GROUP_ATTRIBUTE
// A sub-group is a whole wavefront. The instruction takes four times the lane's number.
INLINE float shuffle_from(float value, u32 lane) {
  return as_float(__builtin_amdgcn_ds_bpermute(4 * lane, as_int(value)));
}
#define shuffle_xor(value, mask) shuffle_from(value, (THREAD_ID % SUB_GROUP) ^ (mask))
#elif SUB_GROUP > 1
#error "no sub-group shuffles are known for this OpenCL compiler"
#else
#ifdef cl_intel_vec_len_hint
// Left alone, Intel's CPU compiler turns work items into vector lanes: builds then take ten times
// as long, and a work item's own vectors become gathers.
#define SUB_GROUP_ATTRIBUTE __attribute__((intel_vec_len_hint(1)))
#else
#define SUB_GROUP_ATTRIBUTE
#endif
#define shuffle_xor(value, mask) (value)
#define shuffle_from(value, lane) (value)
#endif

#define KERNEL                                                                                     \
  __kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) SUB_GROUP_ATTRIBUTE void           \
  KERNEL_NAME(PARAMETERS)

INLINE void atomic_add_f32(GLOBAL float* target, float value) {
#if NVIDIA_SM
  asm volatile("red.global.add.f32 [%0], %1;" ::"l"(target), "f"(value) : "memory");
#elif FLOAT_ATOMICS && defined(__AMDGCN__)
  __builtin_amdgcn_global_atomic_fadd_f32(target, value);
#elif FLOAT_ATOMICS && __OPENCL_C_VERSION__ >= 200 && defined(__opencl_c_ext_fp32_global_atomic_add)
  atomic_fetch_add_explicit((volatile GLOBAL atomic_float*)target, value, memory_order_relaxed,
                            memory_scope_device);
#else
  volatile GLOBAL u32* word = (volatile GLOBAL u32*)target;
  u32 seen = *word, before;
  do {
    before = seen;
    seen = atomic_cmpxchg(word, before, as_uint(as_float(before) + value));
  } while (seen != before);
#endif
}

#else // CUDA and HIP

typedef unsigned long long u64;
typedef long long s64;
#if !NVIDIA_SM
// HIP's vector types are classes, which `= {0}` can't initialize. These are the compiler's own.
typedef u32 native_uint2 __attribute__((ext_vector_type(2)));
typedef u32 native_uint4 __attribute__((ext_vector_type(4)));
#define uint2 native_uint2
#define uint4 native_uint4
#endif
typedef struct {
  uint4 low, high;
} bytes32;

#define GLOBAL
#define SHARED __shared__
#define SHARED_PTR
#define RESTRICT __restrict__
#define INLINE static __device__ __forceinline__
#define THREAD_ID ((u32)threadIdx.x)
#define GROUP_ID ((u32)blockIdx.x)
#define GROUP_COUNT ((u32)gridDim.x)
#define group_barrier() __syncthreads()
#define global_barrier() __syncthreads()
#define float_bits __float_as_uint
#define bits_float __uint_as_float
#define atomic_add_u32 atomicAdd
#define atomic_or_u32 atomicOr
#define atomic_max_u32 atomicMax
#if FLOAT_ATOMICS && !NVIDIA_SM
// HIP's atomicAdd may be a compare-and-swap loop. This is the instruction, for device memory.
#define atomic_add_f32 unsafeAtomicAdd
#else
#define atomic_add_f32 atomicAdd
#endif

#if NVIDIA_SM
#pragma nv_diag_suppress 177 // unused functions, which would bury errors in the log
#define shuffle_xor(value, mask) __shfl_xor_sync(0xffffffffu, value, mask)
#define shuffle_from(value, lane) __shfl_sync(0xffffffffu, value, lane)
#else
#define shuffle_xor(value, mask) __shfl_xor(value, mask, SUB_GROUP)
#define shuffle_from(value, lane) __shfl(value, lane, SUB_GROUP)
#endif

#if CLUSTER > 1
#define CLUSTER_ATTRIBUTE __cluster_dims__(CLUSTER, 1, 1)
#else
#define CLUSTER_ATTRIBUTE
#endif

// A kernel may define RESIDENT_GROUPS, to cap its registers so that many groups fit a unit.
#if defined(RESIDENT_GROUPS) && NVIDIA_SM
#define LAUNCH_BOUNDS __launch_bounds__(THREADS, RESIDENT_GROUPS)
#elif defined(RESIDENT_GROUPS) // HIP counts wavefronts on each of a unit's four SIMDs
#define LAUNCH_BOUNDS __launch_bounds__(THREADS, CEIL_DIV(RESIDENT_GROUPS * THREADS, 4 * SUB_GROUP))
#else
#define LAUNCH_BOUNDS __launch_bounds__(THREADS)
#endif

#define KERNEL extern "C" __global__ void CLUSTER_ATTRIBUTE LAUNCH_BOUNDS KERNEL_NAME(PARAMETERS)

#endif

#define LANE_ID (THREAD_ID % SUB_GROUP)

// Sums over the lanes of a sub-group that are a multiple of `stride`, a power of two, apart.
INLINE float sub_group_sum(float value, const u32 stride) {
  UNROLL for (u32 mask = SUB_GROUP / 2; mask >= stride; mask /= 2) value += shuffle_xor(value, mask);
  return value;
}
