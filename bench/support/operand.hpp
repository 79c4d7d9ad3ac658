// Test data that is held in both layouts.
#pragma once

#include <array>
#include <cstdint>

#include "support/contender.hpp"

namespace bench {

inline constexpr std::array layouts{gk::channels_first, gk::channels_last};

/// Uniform in [-1, 1), and the same on every run.
void fill_random(gk::tensor<float>& values, std::uint64_t seed);

class operand {
 public:
  /// Zeros.
  explicit operand(const gk::shape& sizes) : first_(sizes), last_(sizes, gk::channels_last) {}
  /// Random values.
  operand(const gk::shape& sizes, std::uint64_t seed);

  gk::view<float> operator[](gk::layout order) const {
    return order == gk::channels_first ? first_ : last_;
  }
  const gk::shape& sizes() const { return first_.sizes(); }
  index_t bytes() const { return first_.size() * index_t{sizeof(float)}; }

  /// Copies the channels-first values over the channels-last ones.
  void mirror();

 private:
  gk::tensor<float> first_;
  gk::tensor<float> last_;
};

}  // namespace bench
