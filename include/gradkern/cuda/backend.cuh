// The GPU back end.
#pragma once

#include <stdexcept>
#include <string>

#include <cuda_runtime.h>

#include "gradkern/core/backend.hpp"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#error "gradkern needs compute capability 8.0 or newer: compile with -arch=sm_80 or -arch=native"
#endif

#if defined(GRADKERN_COMPILED) && !defined(GRADKERN_COMPILED_CUDA) && !defined(__CUDACC__)
#error "this gradkern::compiled has no GPU kernels: build it with GRADKERN_CUDA=ON, or use nvcc"
#endif

namespace gradkern {

/// Runs on the current device, on views of its memory. Calls enqueue their work and return, so a
/// graph can capture them. Results have the same bits on every run.
struct cuda {
  using is_backend = void;

  cudaStream_t stream = nullptr;
  /// Device memory of at least `workspace_size` bytes, for calls on one stream. Without it, calls
  /// take their scratch from the stream-ordered allocator.
  // NOLINTNEXTLINE(readability-redundant-member-init)
  gradkern::workspace workspace{};
  /// Lets dense f32 convolutions round their factors to TF32's 11 significant bits.
  bool tf32 = false;
};

/// The CUDA runtime failed during a call.
class cuda_error : public std::runtime_error {
 public:
  cuda_error(const std::string& what, cudaError_t code) : std::runtime_error(what), code_(code) {}

  cudaError_t code() const { return code_; }

 private:
  cudaError_t code_;
};

}  // namespace gradkern
