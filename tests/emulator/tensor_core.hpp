// A warp's matrix product on a tensor core, as the conclusion of a meeting.
#pragma once

#include <bit>
#include <cmath>

#include "emulator.hpp"

namespace emulator {

/// How tensor cores round a sum.
inline float towards_zero(double sum) {
  const auto nearest = static_cast<float>(sum);
  const bool overshoots = std::abs(nearest) > std::abs(sum) && std::abs(nearest) < INFINITY;
  return std::bit_cast<float>(std::bit_cast<unsigned>(nearest) - (overshoots ? 1 : 0));
}

/// What each lane offers: its registers of C (16 x 8), A and B, in the layouts of PTX's `mma`.
struct fragments {
  float* c;
  const unsigned* a;
  const unsigned* b;
};

// Each adds A B to C. Like a tensor core, it rounds its sums towards zero.
void multiply_tf32(const offer* offers);
void multiply_bf16(const offer* offers);
void multiply_f16(const offer* offers);

}  // namespace emulator
