// The instructions that CUDA C++ has no intrinsics for. Only this file and hopper_ptx.cuh hold
// inline PTX, so the emulator in tests/emulator replaces no others.
#pragma once

#include <cstdint>

#include <cuda_runtime.h>

namespace gradkern::detail::gpu {

/// The block's `launch_shape::shared_bytes`, aligned for any access.
template <class T>
__device__ __forceinline__ T* dynamic_shared() {
  extern __shared__ __align__(128) unsigned char gradkern_shared[];
  return reinterpret_cast<T*>(gradkern_shared);
}

__device__ __forceinline__ unsigned shared_address(const void* cell) {
  return static_cast<unsigned>(__cvta_generic_to_shared(cell));
}

/// Starts to copy 4, 8 or 16 aligned bytes from global to shared memory. If `inside` is 0, it
/// writes zeros and does not read `from`. It is no `bool`, so that a bit of a mask costs one test.
template <int Bytes>
__device__ __forceinline__ void copy_async(void* to, const void* from, unsigned inside = 1) {
#define GRADKERN_COPY(cache)                                                        \
  asm volatile("{ .reg .pred zeros; setp.eq.b32 zeros, %3, 0; cp.async." cache      \
               ".shared.global [%0], [%1], %2, zeros; }" ::"r"(shared_address(to)), \
               "l"(from), "n"(Bytes), "r"(inside))
  if constexpr (Bytes == 16) {
    GRADKERN_COPY("cg");  // bypasses L1, which only 16-byte copies can do
  } else {
    GRADKERN_COPY("ca");
  }
#undef GRADKERN_COPY
}

/// Closes a group: the copies that this thread has started since its last commit.
__device__ __forceinline__ void commit_copies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

/// Waits for all but the last `Pending` of this thread's groups. Other threads see the copied bytes
/// only after a barrier.
template <int Pending>
__device__ __forceinline__ void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

/// In a kernel that `starts_early`, waits until the kernel ahead has ended and its writes show.
__device__ __forceinline__ void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Once every block has called this or ended, a next kernel that `starts_early` may start.
__device__ __forceinline__ void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// Blocks that are resident at once can signal each other through global memory.

/// An atomic addition, which returns the old value. A thread that sees it by `load_and_acquire`
/// also sees what this block wrote before its last barrier.
__device__ __forceinline__ unsigned add_and_release(unsigned* cell, unsigned more) {
  unsigned before;
  asm volatile("atom.add.release.gpu.u32 %0, [%1], %2;"
               : "=r"(before)
               : "l"(cell), "r"(more)
               : "memory");
  return before;
}
__device__ __forceinline__ unsigned load_and_acquire(const unsigned* cell) {
  unsigned value;
  asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(value) : "l"(cell) : "memory");
  return value;
}

// An atomic store and load, which order no other access.
__device__ __forceinline__ void store_relaxed(double* cell, double value) {
  asm volatile("st.relaxed.gpu.global.f64 [%0], %1;" ::"l"(__cvta_generic_to_global(cell)),
               "d"(value)
               : "memory");
}
__device__ __forceinline__ double load_relaxed(const double* cell) {
  double value;
  asm volatile("ld.relaxed.gpu.global.f64 %0, [%1];"
               : "=d"(value)
               : "l"(__cvta_generic_to_global(cell))
               : "memory");
  return value;
}

/// The body of a loop that waits for another block. Only the emulator has something to do there.
__device__ __forceinline__ void spin() {}

/// Returns a pointer into global memory, and lets the compiler know that it is one.
template <class T>
__device__ __forceinline__ T* in_global(T* cell) {
  __builtin_assume(__isGlobal(cell));
  return cell;
}

/// Returns `cell + step`, in global memory, by an addition that the compiler cannot see through. It
/// would turn a series of plain additions into a 64-bit product for each, at five instructions.
template <class T>
__device__ __forceinline__ T* advanced(T* cell, std::int64_t step) {
  asm("add.s64 %0, %0, %1;" : "+l"(cell) : "l"(step * static_cast<std::int64_t>(sizeof(T))));
  return in_global(cell);
}

/// 1 / √x to about 20 bits, for a normal x.
__device__ __forceinline__ double rough_rsqrt(double x) {
  double result;
  asm("rsqrt.approx.ftz.f64 %0, %1;" : "=d"(result) : "d"(x));
  return result;
}

/// Starts to bring a cell of global memory into the L2 cache.
__device__ __forceinline__ void prefetch(const void* cell) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(cell));
}

// These round two floats to nearest even, and put them in the halves of one word.
__device__ __forceinline__ unsigned pack_bf16(float low, float high) {
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
__device__ __forceinline__ unsigned pack_f16(float low, float high) {
  unsigned pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

__device__ __forceinline__ float unpack_f16(std::uint16_t bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

/// Writes 16 aligned bytes of global memory in one instruction. The compiler may split a plain
/// store.
__device__ __forceinline__ void store_words(void* to, const unsigned (&words)[4]) {
  asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(words[0]), "r"(words[1]),
               "r"(words[2]), "r"(words[3]));
}

/// Does nothing, but the compiler will not reuse what it has computed from `word` so far.
__device__ __forceinline__ void forget_derived(unsigned& word) {
  asm volatile("" : "+r"(word));
}

/// 2^x within two units in the last place, in one instruction. Subnormal results are 0.
__device__ __forceinline__ float quick_exp2(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

/// Reads `Count` (2 or 4) matrices of 8 x 8 16-bit elements, and gives a lane elements
/// (g, 2t) and (g, 2t + 1) of each, where g = lane / 4 and t = lane % 4. Lane `8m + r` names row
/// `r` of matrix `m`.
template <int Count>
__device__ __forceinline__ void load_matrices(unsigned (&words)[Count], const void* row) {
  if constexpr (Count == 2) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
                 : "=r"(words[0]), "=r"(words[1])
                 : "r"(shared_address(row)));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(shared_address(row)));
  }
}

/// The same, but a lane gets elements (2t, g) and (2t + 1, g).
template <int Count>
__device__ __forceinline__ void load_transposed(unsigned (&words)[Count], const void* row) {
  if constexpr (Count == 2) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
                 : "=r"(words[0]), "=r"(words[1])
                 : "r"(shared_address(row)));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(shared_address(row)));
  }
}

// A warp's c += a * b on the tensor cores, for a of 16 rows and b of 8 columns, each 8 words deep.
// A lane holds a's words (g, t), (g + 8, t), (g, t + 4), (g + 8, t + 4), b's words (t, g),
// (t + 4, g), and c's elements (g, 2t), (g, 2t + 1), (g + 8, 2t), (g + 8, 2t + 1).
#define GRADKERN_DEFINE_MMA(name, shape, type)                                 \
  __device__ __forceinline__ void name(float(&c)[4], const unsigned(&a)[4],    \
                                       const unsigned(&b)[2]) {                \
    asm("mma.sync.aligned." shape ".row.col.f32." type "." type                \
        ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                       \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));   \
  }
GRADKERN_DEFINE_MMA(mma_tf32, "m16n8k8", "tf32")  // ignores the low 13 bits of each word
GRADKERN_DEFINE_MMA(mma_bf16, "m16n8k16", "bf16")
GRADKERN_DEFINE_MMA(mma_f16, "m16n8k16", "f16")
#undef GRADKERN_DEFINE_MMA

/// The same for 8 rows, 4 doubles deep: a lane holds a(g, t), b(t, g), c(g, 2t) and c(g, 2t + 1).
__device__ __forceinline__ void mma_f64(double& c0, double& c1, double a, double b) {
  asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
      : "+d"(c0), "+d"(c1)
      : "d"(a), "d"(b));
}

}  // namespace gradkern::detail::gpu
