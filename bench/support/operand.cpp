#include "support/operand.hpp"

namespace bench {

void fill_random(gk::tensor<float>& values, std::uint64_t seed) {
  // Knuth's 64-bit congruential generator: the standard ones would take longer than the kernels.
  std::uint64_t state = seed;
  for (float& value : values) {
    state = state * 6364136223846793005U + 1442695040888963407U;
    value = static_cast<float>(static_cast<std::int32_t>(state >> 40)) * 0x1p-23F - 1;
  }
}

operand::operand(const gk::shape& sizes, std::uint64_t seed) : operand(sizes) {
  fill_random(first_, seed);
  mirror();
}

void operand::mirror() {
  constexpr index_t block = 64;
  const index_t channels = first_.size(1);
  const index_t positions = first_.stride(1);
  for (index_t n = 0; n < first_.size(0); ++n) {
    const float* from = first_.data() + n * channels * positions;
    float* to = last_.data() + n * channels * positions;
    for (index_t start = 0; start < positions; start += block) {
      const index_t end = std::min(start + block, positions);
      for (index_t c = 0; c < channels; ++c) {
        for (index_t p = start; p < end; ++p) to[p * channels + c] = from[c * positions + p];
      }
    }
  }
}

}  // namespace bench
