// How a call puts kernels on the caller's stream, with their scratch memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <limits>
#include <map>
#include <memory>
#include <type_traits>
#include <utility>

#include "gradkern/core/scratch.hpp"
#include "gradkern/cuda/device.cuh"

namespace gradkern::detail::gpu {

inline constexpr int warp_size = 32;
inline constexpr unsigned whole_warp = 0xffffffffU;
inline constexpr index_t max_blocks = std::numeric_limits<int>::max();

/// Grids and blocks have one axis, since a grid's y and z end at 65,535.
struct launch_shape {
  index_t blocks = 0;
  int threads = 0;
  index_t shared_bytes = 0;  // of `dynamic_shared`
  /// Whether blocks may start before the kernel ahead has ended, which hides the launch's latency.
  /// They must then call `await_previous_kernel` (CUDA's programmatic dependent launch).
  bool starts_early = false;
  /// Whether all blocks must be resident at once, so that they can wait for each other.
  bool cooperative = false;

  launch_shape early() const { return {blocks, threads, shared_bytes, true}; }
};

/// Enough blocks for `count` items, one to a thread, in a kernel that strides over the rest.
inline launch_shape strided_launch(index_t count, int threads = 256) {
  return {std::min(ceil_div(count, threads), index_t{1} << 20), threads};
}

/// A call's stream, and the memory behind its `scratch_layout`: `queue(slot)` is a device pointer.
class queue : public scratch {
 public:
  queue(const char* operation, cudaStream_t stream, void* memory)
      : scratch(memory), operation_(operation), stream_(stream) {}

  const char* operation() const { return operation_; }
  cudaStream_t stream() const { return stream_; }
  const device_limits& device() const { return current_device(operation_); }
  void check(const char* step, cudaError_t code) const { gpu::check(operation_, step, code); }

  /// A launch of no blocks does nothing.
  template <class... Parameters>
  void launch(void (*kernel)(Parameters...), const launch_shape& shape,
              const std::type_identity_t<Parameters>&... arguments) const {
    constexpr index_t shared_without_asking = 24 << 10;  // 48 KiB, less room for static arrays
    if (shape.blocks == 0) return;
    if (shape.blocks > max_blocks) check("a launch", cudaErrorInvalidConfiguration);
    kernel_state& state = state_of(reinterpret_cast<const void*>(kernel));
    if (shape.shared_bytes > shared_without_asking && !state.has_all_shared) {
      allow_all_shared(kernel);
      state.has_all_shared = true;
    }
    cudaLaunchConfig_t config{};
    config.gridDim = dim3(static_cast<unsigned>(shape.blocks));
    config.blockDim = dim3(static_cast<unsigned>(shape.threads));
    config.dynamicSmemBytes = static_cast<std::size_t>(shape.shared_bytes);
    config.stream = stream_;
    cudaLaunchAttribute manner{};
    if (shape.cooperative) {
      manner.id = cudaLaunchAttributeCooperative;
      manner.val.cooperative = 1;
    } else {
      manner.id = cudaLaunchAttributeProgrammaticStreamSerialization;
      manner.val.programmaticStreamSerializationAllowed = 1;
    }
    config.attrs = &manner;
    config.numAttrs = shape.cooperative || (shape.starts_early && state.can_start_early) ? 1 : 0;
    check("a launch", cudaLaunchKernelEx(&config, kernel, arguments...));
  }

 private:
  struct kernel_state {
    bool can_start_early = false;
    bool has_all_shared = false;
  };

  /// Asking the driver takes about as long as a launch, so each host thread asks only once.
  [[gnu::noinline]] kernel_state& state_of(const void* kernel) const {
    thread_local std::map<std::pair<const void*, int>, kernel_state> known;
    int device = 0;
    check("cudaGetDevice", cudaGetDevice(&device));
    if (const auto found = known.find({kernel, device}); found != known.end()) return found->second;
    kernel_state state;
#if CUDART_VERSION >= 12030  // from which on graphs can capture an early start
    // Code for an older card does not wait, even on a newer one.
    state.can_start_early = attributes_of(kernel).ptxVersion >= 90;
#endif
    return known[{kernel, device}] = state;
  }

  cudaFuncAttributes attributes_of(const void* kernel) const {
    cudaFuncAttributes known{};
    check("cudaFuncGetAttributes", cudaFuncGetAttributes(&known, kernel));
    return known;
  }

  /// Raises the kernel's limit on dynamic shared memory to all that the device has. The limit
  /// belongs to the kernel and not to a launch, so asking for less could undercut another host
  /// thread's launch.
  template <class Kernel>
  void allow_all_shared(Kernel* kernel) const {
    const auto fixed = attributes_of(reinterpret_cast<const void*>(kernel)).sharedSizeBytes;
    check("cudaFuncSetAttribute",
          cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               device().block_shared_bytes - static_cast<int>(fixed)));
  }

  const char* operation_;
  cudaStream_t stream_;
};

/// Calls `body(queue)`, unless the call is only being asked its `workspace_size`. Every operation
/// launches all of its kernels inside this, even one that needs no scratch.
template <class Body>
void enqueue(const char* operation, const cuda& on, const scratch_layout& layout,
             const Body& body) {
  if (report_need(on.workspace, layout)) return;
  const auto release = [&](void* memory) { cudaFreeAsync(memory, on.stream); };
  std::unique_ptr<void, decltype(release)> owned(nullptr, release);
  void* memory = borrow(operation, on.workspace, layout);
  if (memory == nullptr && layout.bytes() > 0) {
    check(operation, "cudaMallocFromPoolAsync",
          cudaMallocFromPoolAsync(&memory, static_cast<std::size_t>(layout.bytes()),
                                  scratch_pool(operation), on.stream));
    owned.reset(memory);
  }
  body(queue(operation, on.stream, memory));
}

}  // namespace gradkern::detail::gpu
