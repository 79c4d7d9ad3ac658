// The SIMD and threads back end.
#pragma once

#include <functional>

#include "gradkern/core/backend.hpp"
#include "gradkern/cpu/isa.hpp"

namespace gradkern {

/// A caller's thread pool. It must run `job(0)` to `job(count - 1)` once each, on any threads and
/// in any order, and return when all are done. Jobs never wait for each other and never throw.
using executor = std::function<void(int count, const std::function<void(int)>& job)>;

inline namespace GRADKERN_KERNELS {

// NOLINTBEGIN(readability-redundant-member-init)

/// Runs on the instruction set that the compiler's flags select, or with the compiled library on
/// the best that the processor has. Results have the same bits on any number of threads.
struct cpu {
  using is_backend = void;

  /// The most threads to use. 0 takes OpenMP's default, or 1 without OpenMP.
  int threads = 0;
  /// Scratch memory of at least `workspace_size` bytes. Without it, calls allocate their own.
  gradkern::workspace workspace{};
  /// Replaces OpenMP.
  gradkern::executor executor{};
};
// NOLINTEND(readability-redundant-member-init)

}  // namespace GRADKERN_KERNELS
}  // namespace gradkern
