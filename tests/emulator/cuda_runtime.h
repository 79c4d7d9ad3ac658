// As much of the CUDA runtime as gradkern uses, on the CPU. With this folder first on the include
// path, a C++ compiler builds the kernels, and each of their threads runs as a fiber. That checks
// their logic without a GPU, and lets clang-tidy read them. It proves nothing about a real one.
#pragma once

#include <algorithm>
#include <bit>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <cstring>

#include "cuda.h"
#include "emulator.hpp"

// NOLINTBEGIN: the names are CUDA's
#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __grid_constant__
#define __shared__ static  // so it keeps no value of its own while its block spins
#define __align__(bytes) alignas(bytes)

// ---- In kernels

struct dim3 {
  dim3(unsigned size = 1) : x(size) {}
  unsigned x;
};
extern dim3 threadIdx, blockIdx, blockDim, gridDim;

using std::abs, std::copysign, std::exp, std::log, std::signbit, std::sqrt;
using std::fabs, std::fma, std::fmax, std::fmin, std::isfinite, std::isinf, std::isnan;

template <class T>
T min(T a, T b) {
  return std::min(a, b);
}
template <class T>
T max(T a, T b) {
  return std::max(a, b);
}
template <class T>
T __ldg(const T* cell) {
  return *cell;
}
inline unsigned __umulhi(unsigned a, unsigned b) {
  return static_cast<unsigned>(std::uint64_t{a} * b >> 32);
}
inline int __popc(unsigned bits) {
  return __builtin_popcount(bits);
}
inline int __ffs(int bits) {
  return __builtin_ffs(bits);
}
inline float __fdividef(float a, float b) {
  return a / b;
}
inline int __double2hiint(double x) {
  return static_cast<int>(std::bit_cast<std::int64_t>(x) >> 32);
}
inline double __hiloint2double(int high, int low) {
  return std::bit_cast<double>(std::int64_t{high} << 32 | static_cast<unsigned>(low));
}
inline double rsqrt(double x) {
  return 1 / std::sqrt(x);
}

inline unsigned atomicAdd(unsigned* cell, unsigned more) {
  return (*cell += more) - more;
}
inline void __threadfence() {}

inline int __syncthreads_count(int vote) {
  return emulator::meet_block(vote != 0);
}
inline int __syncthreads_or(int vote) {
  return __syncthreads_count(vote) > 0;
}
inline int __syncthreads_and(int vote) {
  return __syncthreads_count(!vote) == 0;
}
inline void __syncthreads() {
  __syncthreads_count(0);
}
inline void __syncwarp(unsigned mask = ~0U) {
  emulator::exchange(0, mask);
}

template <class T>
T __shfl_sync(unsigned mask, T value, int from, int width = 32) {
  return emulator::exchange(value, mask)[emulator::lane() / width * width + (from & (width - 1))];
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32) {
  return __shfl_sync(mask, value, emulator::lane() ^ flip, width);
}
template <class T>
T __shfl_down_sync(unsigned mask, T value, int distance, int width = 32) {
  const int own = emulator::lane() % width;
  return __shfl_sync(mask, value, own + distance < width ? own + distance : own, width);
}
template <class T>
T __shfl_up_sync(unsigned mask, T value, int distance, int width = 32) {
  const int own = emulator::lane() % width;
  return __shfl_sync(mask, value, own >= distance ? own - distance : own, width);
}
inline unsigned __ballot_sync(unsigned mask, int vote) {
  const auto votes = emulator::exchange(vote, mask);
  unsigned bits = 0;
  for (int lane = 0; lane < 32; ++lane) bits |= votes[lane] != 0 ? 1U << lane : 0;
  return bits & mask;
}
inline int __any_sync(unsigned mask, int vote) {
  return __ballot_sync(mask, vote) != 0;
}
inline int __all_sync(unsigned mask, int vote) {
  return __ballot_sync(mask, !vote) == 0;
}

// ---- On the host

enum cudaError_t {
  cudaSuccess,
  cudaErrorInvalidConfiguration,
  cudaErrorMemoryAllocation,
  cudaErrorInvalidValue
};
enum cudaMemcpyKind {
  cudaMemcpyHostToDevice,
  cudaMemcpyDeviceToHost,
  cudaMemcpyDeviceToDevice,
  cudaMemcpyDefault
};
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };
enum { cudaLaunchAttributeProgrammaticStreamSerialization, cudaLaunchAttributeCooperative };
enum cudaStreamCaptureMode { cudaStreamCaptureModeRelaxed };
enum { cudaMemAllocationTypePinned, cudaMemLocationTypeDevice, cudaMemPoolAttrReleaseThreshold };
enum cudaDeviceAttr {
  cudaDevAttrMultiProcessorCount,
  cudaDevAttrMaxSharedMemoryPerBlockOptin,
  cudaDevAttrMaxSharedMemoryPerMultiprocessor,
  cudaDevAttrL2CacheSize,
  cudaDevAttrComputeCapabilityMajor
};

using cudaStream_t = struct CUstream_st*;
using cudaMemPool_t = struct CUmemPoolHandle_st*;
struct cudaMemPoolProps {
  int allocType;
  struct {
    int type, id;
  } location;
};
struct cudaDeviceProp {
  const char* name = "the emulator";
};
struct cudaFuncAttributes {
  std::size_t sharedSizeBytes;
  int maxDynamicSharedSizeBytes, maxThreadsPerBlock;
};
struct cudaLaunchAttribute {
  int id;
  struct {
    int programmaticStreamSerializationAllowed, cooperative;
  } val;
};
struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  std::size_t dynamicSmemBytes;
  cudaStream_t stream;
  cudaLaunchAttribute* attrs;
  unsigned numAttrs;
};

// Work is done when its call returns, so these have nothing to do.
inline constexpr auto emulated_success = [](auto...) { return cudaSuccess; };
inline constexpr auto cudaGetLastError = emulated_success, cudaGetDevice = emulated_success,
                      cudaSetDevice = emulated_success, cudaEventSynchronize = emulated_success,
                      cudaGetDeviceProperties = emulated_success,
                      cudaDeviceSynchronize = emulated_success,
                      cudaStreamSynchronize = emulated_success,
                      cudaFuncSetAttribute = emulated_success, cudaMemPoolCreate = emulated_success,
                      cudaMemPoolSetAttribute = emulated_success,
                      cudaThreadExchangeStreamCaptureMode = emulated_success;

inline const char* cudaGetErrorName(cudaError_t code) {
  return code == cudaErrorMemoryAllocation ? "cudaErrorMemoryAllocation"
                                           : "cudaErrorInvalidConfiguration";
}
inline const char* cudaGetErrorString(cudaError_t) {
  return "refused by the emulator";
}
/// Only the kernels for Hopper ask for their bound on threads.
template <class Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* known, Kernel*) {
  known->maxThreadsPerBlock = emulator::chosen_card().has_wgmma ? 1024 : 32;
  return cudaSuccess;
}
enum { cudaEnableDefault };
inline cudaError_t cudaGetDriverEntryPointByVersion(const char*, void** found, int, int) {
  *found = reinterpret_cast<void*>(&cuTensorMapEncodeTiled);
  return cudaSuccess;
}
inline cudaError_t cudaGetDeviceCount(int* count) {
  *count = 1;
  return cudaSuccess;
}
inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr what, int) {
  const emulator::card& card = emulator::chosen_card();
  const int values[]{card.multiprocessors, card.shared_bytes, card.shared_bytes + 1024,
                     card.l2_bytes, card.has_wgmma ? 9 : 8};
  *value = values[what];
  return cudaSuccess;
}

using cudaEvent_t = std::chrono::steady_clock::time_point*;
inline cudaError_t cudaEventCreate(cudaEvent_t* event) {
  *event = new std::chrono::steady_clock::time_point;
  return cudaSuccess;
}
inline cudaError_t cudaEventRecord(cudaEvent_t event) {
  *event = std::chrono::steady_clock::now();
  return cudaSuccess;
}
inline cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t stop) {
  *milliseconds = std::chrono::duration<float, std::milli>(*stop - *start).count();
  return cudaSuccess;
}
inline cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

/// Fresh memory is all NaN.
template <class T>
cudaError_t cudaMalloc(T** memory, std::size_t bytes) {
  void* fresh = nullptr;
  if (posix_memalign(&fresh, 256, bytes) != 0) return cudaErrorMemoryAllocation;
  *memory = static_cast<T*>(std::memset(fresh, 0xff, bytes));
  return cudaSuccess;
}
inline cudaError_t cudaMallocFromPoolAsync(void** memory, std::size_t bytes, cudaMemPool_t,
                                           cudaStream_t) {
  return cudaMalloc(memory, bytes);
}
inline cudaError_t cudaFreeAsync(void* memory, cudaStream_t = nullptr) {
  std::free(memory);
  return cudaSuccess;
}
inline cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind,
                                   cudaStream_t = nullptr) {
  std::memcpy(to, from, bytes);
  return cudaSuccess;
}
inline cudaError_t cudaMemsetAsync(void* to, int byte, std::size_t bytes, cudaStream_t = nullptr) {
  std::memset(to, byte, bytes);
  return cudaSuccess;
}
#define cudaFree cudaFreeAsync
#define cudaMemcpy cudaMemcpyAsync
#define cudaMemset cudaMemsetAsync

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  gridDim = config->gridDim;
  blockDim = config->blockDim;
  const auto shared_limit = static_cast<std::size_t>(emulator::chosen_card().shared_bytes);
  if (blockDim.x == 0 || blockDim.x > 1024 || config->dynamicSmemBytes > shared_limit) {
    return cudaErrorInvalidConfiguration;
  }
  const bool cooperative = config->numAttrs > 0 && config->attrs->val.cooperative != 0;
  if (cooperative && static_cast<int>(gridDim.x) > emulator::chosen_card().multiprocessors) {
    return cudaErrorInvalidConfiguration;
  }
  emulator::run_grid(config->dynamicSmemBytes, cooperative, [&] { kernel(arguments...); });
  return cudaSuccess;
}
// NOLINTEND
