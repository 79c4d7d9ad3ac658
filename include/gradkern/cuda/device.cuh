// What is known of the current device, and the pool that scratch memory comes from.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>

#include "gradkern/core/error.hpp"
#include "gradkern/cuda/backend.cuh"

namespace gradkern::detail::gpu {

/// Throws "operation: step failed: ...", unless `code` is success.
inline void check(const char* operation, const char* step, cudaError_t code) {
  if (code == cudaSuccess) return;
  cudaGetLastError();  // so that the caller's next check does not find it again
  throw cuda_error(message(operation, ": ", step, " failed: ", cudaGetErrorString(code), " (",
                           cudaGetErrorName(code), ")"),
                   code);
}

struct device_limits {
  int multiprocessors = 0;
  int block_shared_bytes = 0;           // the most that one block may ask for
  int multiprocessor_shared_bytes = 0;  // of which each resident block loses 1 KiB to the system
  int l2_bytes = 0;
};

/// Returns `make(device)` for the current device, and calls it only once for each. Every type
/// `Make` has its own cache, so each caller passes its own lambda.
template <class Make>
const auto& once_per_device(const char* operation, const Make& make) {
  static std::mutex guard;
  static std::map<int, decltype(make(0))> known;
  int device = 0;
  check(operation, "cudaGetDevice", cudaGetDevice(&device));
  const std::scoped_lock lock(guard);
  auto found = known.find(device);
  if (found == known.end()) found = known.emplace(device, make(device)).first;
  return found->second;
}

inline const device_limits& current_device(const char* operation) {
  return once_per_device(operation, [&](int device) {
    const auto ask = [&](cudaDeviceAttr what) {
      int value = 0;
      check(operation, "cudaDeviceGetAttribute", cudaDeviceGetAttribute(&value, what, device));
      return value;
    };
    return device_limits{
        ask(cudaDevAttrMultiProcessorCount), ask(cudaDevAttrMaxSharedMemoryPerBlockOptin),
        ask(cudaDevAttrMaxSharedMemoryPerMultiprocessor), ask(cudaDevAttrL2CacheSize)};
  });
}

/// The device's default pool returns all its memory at each synchronisation, and mapping it again
/// takes longer than most kernels. So scratch has a pool of its own, which keeps up to 256 MiB.
inline cudaMemPool_t scratch_pool(const char* operation) {
  return once_per_device(operation, [&](int device) {
    std::uint64_t kept_bytes = std::uint64_t{256} << 20;
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    properties.location.id = device;
    // The first call may come while a stream is being captured into a graph. Making the pool is no
    // part of that graph, and the relaxed mode allows it.
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    cudaThreadExchangeStreamCaptureMode(&mode);
    cudaMemPool_t pool = nullptr;
    cudaError_t code = cudaMemPoolCreate(&pool, &properties);
    if (code == cudaSuccess) {
      code = cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept_bytes);
    }
    cudaThreadExchangeStreamCaptureMode(&mode);
    check(operation, "cudaMemPoolCreate", code);
    return pool;
  });
}

}  // namespace gradkern::detail::gpu
