// Dense tensors on the device, which are filled and compared there.
#pragma once

#include <cstdint>

#include "cuda/support/device.hpp"

namespace bench::gpu {

enum class dtype { f64, f32, bf16 };

/// Copies share their memory, which starts as NaN.
struct array {
  array(const gk::shape& of_sizes, dtype of_type, gk::layout in_order = gk::channels_first);

  template <class T>
  gk::view<T> as() const {
    return {static_cast<T*>(data()), sizes, order};
  }
  void* data() const { return memory.get(); }
  std::size_t bytes() const;
  /// Fills it with NaN.
  void poison() const;

  gk::shape sizes;
  dtype type;
  gk::layout order;
  std::shared_ptr<void> memory;
};

/// Uniform in [-scale, scale), and the same on every run. In f32 no two values of a run of 2^24
/// are equal, so a window has one maximum.
array random(const gk::shape& sizes, dtype type, std::uint32_t seed,
             gk::layout order = gk::channels_first, double scale = 1);

array converted(const array& from, dtype type, gk::layout order);

/// In L2, over any dtypes and layouts. A NaN in either gives NaN.
double relative_error(const array& actual, const array& expected);

/// Contenders share their outputs, so this first erases what the last one wrote.
inline check writes(const array& output, const array& expected) {
  return [=](const task& run) {
    output.poison();
    run();
    return relative_error(output, expected);
  };
}

}  // namespace bench::gpu
