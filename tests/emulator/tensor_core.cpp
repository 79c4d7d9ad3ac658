#include "tensor_core.hpp"

#include <bit>
#include <cmath>

#include "gradkern/core/half.hpp"

namespace emulator {
namespace {

/// A word holds `PerWord` factors, and `factor(word, i)` gives one.
template <int PerWord, class Factor>
void multiply(by_lane<fragments> lanes, const Factor& factor) {
  constexpr int depth = 8 * PerWord;
  double a[16][depth];
  double b[depth][8];
  double c[16][8];
  for (int lane = 0; lane < 32; ++lane) {
    const fragments own = lanes[lane];
    const int g = lane / 4;
    const int t = lane % 4;
    for (int word = 0; word < 4; ++word) {
      c[g + word / 2 * 8][2 * t + word % 2] = own.c[word];
      for (int i = 0; i < PerWord; ++i) {
        a[g + word % 2 * 8][(t + word / 2 * 4) * PerWord + i] = factor(own.a[word], i);
        if (word < 2) b[(t + word * 4) * PerWord + i][g] = factor(own.b[word], i);
      }
    }
  }
  float sums[16][8];
  for (int row = 0; row < 16; ++row) {
    for (int k = 0; k < depth; ++k) {
      for (int column = 0; column < 8; ++column) c[row][column] += a[row][k] * b[k][column];
    }
    for (int column = 0; column < 8; ++column) sums[row][column] = towards_zero(c[row][column]);
  }
  for (int lane = 0; lane < 32; ++lane) {
    for (int word = 0; word < 4; ++word) {
      lanes[lane].c[word] = sums[lane / 4 + word / 2 * 8][2 * (lane % 4) + word % 2];
    }
  }
}

template <class Half>
void multiply_halves(const offer* offers) {
  multiply<2>({offers}, [](unsigned word, int i) {
    return static_cast<float>(Half::from_bits(static_cast<std::uint16_t>(word >> 16 * i)));
  });
}

}  // namespace

void multiply_tf32(const offer* offers) {
  multiply<1>({offers}, [](unsigned word, int) { return std::bit_cast<float>(word >> 13 << 13); });
}
void multiply_bf16(const offer* offers) {
  multiply_halves<gradkern::bfloat16>(offers);
}
void multiply_f16(const offer* offers) {
  multiply_halves<gradkern::float16>(offers);
}

}  // namespace emulator
