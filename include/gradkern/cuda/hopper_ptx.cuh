// The instructions that came with Hopper: barriers in shared memory, the tensor memory accelerator
// (TMA), and `wgmma`. Addresses of type `unsigned` are those of `shared_address`. As for ptx.cuh,
// the emulator has a stand-in.
#pragma once

#include <cstdint>
#include <type_traits>

#include <cuda.h>

#include "gradkern/core/half.hpp"
#include "gradkern/cuda/ptx.cuh"

namespace gradkern::detail::gpu {

/// Whether this pass of the compiler is for `sm_90a`. In any other, no kernel may reach the rest of
/// this file.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
inline constexpr bool compiles_wgmma = true;
#else
inline constexpr bool compiles_wgmma = false;
#endif

// A barrier takes 8 bytes. Its phase ends when `arrivals` have come, and all the bytes that they
// said to expect.
__device__ __forceinline__ void init_barrier(unsigned barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals));
}
__device__ __forceinline__ void arrive(unsigned barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}
__device__ __forceinline__ void arrive_expecting(unsigned barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}
/// Waits until the current phase's number no longer has this parity.
__device__ __forceinline__ void await_phase(unsigned barrier, unsigned parity) {
  asm volatile(
      "{ .reg .pred ended; again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1, "
      "10000000; "
      "@!ended bra again; }" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

/// TMA and `wgmma` see this thread's earlier writes to shared memory only after this.
__device__ __forceinline__ void publish_shared() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/// Starts to copy a multiple of 16 aligned bytes, which count towards `barrier` as they land.
__device__ __forceinline__ void copy_bulk(unsigned to, const void* from, int bytes,
                                          unsigned barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(to),
      "l"(from), "r"(bytes), "r"(barrier)
      : "memory");
}

/// The same for the box of `map` that starts `at`. Elements outside the tensor land as zeros.
__device__ __forceinline__ void copy_box(unsigned to, const CUtensorMap& map, const int (&at)[5],
                                         unsigned barrier) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%3, %4, %5, %6, %7}], [%2];" ::"r"(to),
      "l"(&map), "r"(barrier), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4])
      : "memory");
}

__device__ __forceinline__ float round_tf32(float value) {
  unsigned bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
  return __uint_as_float(bits);
}

// A warpgroup gives up, or waits for, registers of its block, so that each thread has `Count`.
template <int Count>
__device__ __forceinline__ void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}
template <int Count>
__device__ __forceinline__ void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

/// Keeps the compiler from moving uses of `sums` across this point.
template <int Count>
__device__ __forceinline__ void pin(float (&sums)[Count]) {
#pragma unroll
  for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
}

// A warpgroup is four warps, which must all call these. Its products run in the background, in
// groups, and no thread may touch `sums` from `begin_products` until `await_products<0>`.
template <int Count>
__device__ __forceinline__ void begin_products(float (&sums)[Count]) {
  pin(sums);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}
__device__ __forceinline__ void commit_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}
/// Waits for all but the last `Pending` groups.
template <int Pending, int Count>
__device__ __forceinline__ void await_products(float (&sums)[Count]) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
  if constexpr (Pending == 0) pin(sums);
}

// clang-format off
#define GRADKERN_NAMES_16 "%2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17"
#define GRADKERN_NAMES_24 GRADKERN_NAMES_16 \
  ", %18, %19, %20, %21, %22, %23, %24, %25"
#define GRADKERN_NAMES_32 GRADKERN_NAMES_24 \
  ", %26, %27, %28, %29, %30, %31, %32, %33"
#define GRADKERN_NAMES_48 GRADKERN_NAMES_32 \
  ", %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49"
#define GRADKERN_NAMES_64 GRADKERN_NAMES_48 \
  ", %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, %64, %65"
#define GRADKERN_NAMES_96 GRADKERN_NAMES_64 \
  ", %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81" \
  ", %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97"
#define GRADKERN_FOUR(i) "+f"(sums[i]), "+f"(sums[(i) + 1]), "+f"(sums[(i) + 2]), "+f"(sums[(i) + 3])
#define GRADKERN_EIGHT(i) GRADKERN_FOUR(i), GRADKERN_FOUR((i) + 4)
#define GRADKERN_SUMS_16 GRADKERN_EIGHT(0), GRADKERN_EIGHT(8)
#define GRADKERN_SUMS_24 GRADKERN_SUMS_16, GRADKERN_EIGHT(16)
#define GRADKERN_SUMS_32 GRADKERN_SUMS_24, GRADKERN_EIGHT(24)
#define GRADKERN_SUMS_48 GRADKERN_SUMS_32, GRADKERN_EIGHT(32), GRADKERN_EIGHT(40)
#define GRADKERN_SUMS_64 GRADKERN_SUMS_48, GRADKERN_EIGHT(48), GRADKERN_EIGHT(56)
#define GRADKERN_SUMS_96 GRADKERN_SUMS_64, GRADKERN_EIGHT(64), GRADKERN_EIGHT(72), \
  GRADKERN_EIGHT(80), GRADKERN_EIGHT(88)
#define GRADKERN_WGMMA(columns, count, types, transposes)                           \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns types                   \
               " {" GRADKERN_NAMES_##count "}, %0, %1, 1, 1, 1" transposes ";"      \
               : "+l"(a), "+l"(b), GRADKERN_SUMS_##count)
#define GRADKERN_WGMMA_OF(columns, count)                                           \
  if constexpr (Count == (count)) {                                                 \
    if constexpr (std::is_same_v<T, float>)                                         \
      GRADKERN_WGMMA(columns, count, "k8.f32.tf32.tf32", "");                       \
    else if constexpr (std::is_same_v<T, bfloat16> && Transposed)                   \
      GRADKERN_WGMMA(columns, count, "k16.f32.bf16.bf16", ", 1, 1");                \
    else if constexpr (std::is_same_v<T, bfloat16>)                                 \
      GRADKERN_WGMMA(columns, count, "k16.f32.bf16.bf16", ", 0, 0");                \
    else if constexpr (Transposed)                                                  \
      GRADKERN_WGMMA(columns, count, "k16.f32.f16.f16", ", 1, 1");                  \
    else                                                                            \
      GRADKERN_WGMMA(columns, count, "k16.f32.f16.f16", ", 0, 0");                  \
  }

/// Starts sums += a * b, for the matrices in shared memory that two descriptors give: a has 64 rows,
/// b has 2 * `Count` columns, and both are 32 bytes deep. Their depth is contiguous, or if
/// `Transposed` their rows and columns are, which needs 16-bit elements.
///
/// With g = lane / 4 and t = lane % 4, `sums[4 j + 2 h + e]` of the group's warp w is in row
/// 16 w + 8 h + g and column 8 j + 2 t + e.
template <class T, bool Transposed, int Count>
__device__ __forceinline__ void start_product(float (&sums)[Count], std::uint64_t a,
                                              std::uint64_t b) {
  static_assert(Count == 16 || Count == 24 || Count == 32 || Count == 48 || Count == 64 ||
                Count == 96);
  GRADKERN_WGMMA_OF(32, 16)
  GRADKERN_WGMMA_OF(48, 24)
  GRADKERN_WGMMA_OF(64, 32)
  GRADKERN_WGMMA_OF(96, 48)
  GRADKERN_WGMMA_OF(128, 64)
  GRADKERN_WGMMA_OF(192, 96)
}

#define GRADKERN_WGMMA_FROM_REGISTERS(columns, count, rows)                          \
  if constexpr (Count == (count)) {                                                  \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns "k8.f32.tf32.tf32"     \
                 " {" GRADKERN_NAMES_##count "}, {" rows "}, %1, 1, 1, 1;"           \
                 : "+l"(unused), "+l"(b), GRADKERN_SUMS_##count                      \
                 : "r"(__float_as_uint(a[0])), "r"(__float_as_uint(a[1])),           \
                   "r"(__float_as_uint(a[2])), "r"(__float_as_uint(a[3])));          \
  }

/// The same in TF32, with a in registers that must keep their values until the product ends. A lane
/// has its warp's elements (g, t), (g + 8, t), (g, t + 4) and (g + 8, t + 4).
template <int Count>
__device__ __forceinline__ void start_product(float (&sums)[Count], const float (&a)[4],
                                              std::uint64_t b) {
  static_assert(Count == 32 || Count == 48 || Count == 64 || Count == 96);
  std::uint64_t unused = 0;  // keeps the operands' numbers those of the other form
  GRADKERN_WGMMA_FROM_REGISTERS(64, 32, "%34, %35, %36, %37")
  GRADKERN_WGMMA_FROM_REGISTERS(96, 48, "%50, %51, %52, %53")
  GRADKERN_WGMMA_FROM_REGISTERS(128, 64, "%66, %67, %68, %69")
  GRADKERN_WGMMA_FROM_REGISTERS(192, 96, "%98, %99, %100, %101")
}
// clang-format on

#undef GRADKERN_WGMMA_FROM_REGISTERS
#undef GRADKERN_WGMMA_OF
#undef GRADKERN_WGMMA
#undef GRADKERN_EIGHT
#undef GRADKERN_FOUR
#undef GRADKERN_NAMES_16
#undef GRADKERN_NAMES_24
#undef GRADKERN_NAMES_32
#undef GRADKERN_NAMES_48
#undef GRADKERN_NAMES_64
#undef GRADKERN_NAMES_96
#undef GRADKERN_SUMS_16
#undef GRADKERN_SUMS_24
#undef GRADKERN_SUMS_32
#undef GRADKERN_SUMS_48
#undef GRADKERN_SUMS_64
#undef GRADKERN_SUMS_96

}  // namespace gradkern::detail::gpu
