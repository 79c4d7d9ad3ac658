// The network's kernels on the CPU.
#include <algorithm>
#include <chrono>

#ifdef _OPENMP
#include <omp.h>
#endif

#include "gradkern/fused.hpp"
#include "gradkern/pool.hpp"
#include "gradkern/softmax.hpp"
#include "unet/kernels.hpp"

namespace unet {
namespace {

struct cpu_platform {
  using backend = gk::cpu;
  using instant = std::chrono::steady_clock::time_point;

  static std::string name() {
#ifdef _OPENMP
    if (omp_get_max_threads() > 1) return std::to_string(omp_get_max_threads()) + " threads";
#endif
    return "1 thread";
  }

  static memory allocate(index_t count) {
    constexpr std::align_val_t cache_line{64};
    return {new (cache_line) float[static_cast<std::size_t>(count)](),
            [](float* data) { operator delete[](data, cache_line); }};
  }

  static void transfer(const float* from, float* to, index_t count) {
    std::copy_n(from, count, to);
  }

  /// On SIMD lanes and, where it pays, on all threads.
  template <class Body>
  static void for_each_index(index_t count, Body body) {
#ifdef _OPENMP
#pragma omp parallel for simd firstprivate(body) if (parallel : count > 4096)
#endif
    for (index_t i = 0; i < count; ++i) body(i);
  }

  static instant now() {
    return std::chrono::steady_clock::now();
  }
  static double seconds(instant start, instant stop) {
    return std::chrono::duration<double>(stop - start).count();
  }
};

}  // namespace

std::unique_ptr<device> open_cpu([[maybe_unused]] int threads) {
#ifdef _OPENMP
  if (threads > 0) omp_set_num_threads(threads);
#endif
  return std::make_unique<device_on<cpu_platform>>();
}

}  // namespace unet
