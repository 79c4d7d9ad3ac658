// Stands in for the library's file of the same name, which says what each function does.
#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>

#include <cuda_runtime.h>

#include "gradkern/core/half.hpp"

namespace gradkern::detail::gpu {

template <class T>
T* dynamic_shared() {
  return static_cast<T*>(emulator::shared_memory());
}

template <int Bytes>
void copy_async(void* to, const void* from, bool inside = true) {
  emulator::start_copy(to, inside ? from : nullptr, Bytes);
}
using emulator::commit_copies;
template <int Pending>
void await_copies() {
  emulator::await_copies(Pending);
}

template <class T>
T* advanced(T* cell, std::int64_t step) {
  return cell + step;
}

inline double rough_rsqrt(double x) {
  return __hiloint2double(__double2hiint(rsqrt(x)), 0);
}

inline void prefetch(const void* /*cell*/) {}

/// A GPU's conversions give one NaN for all.
template <class Half>
unsigned converted(float value) {
  return std::isnan(value) ? 0x7fffU : Half(value).bits();
}
inline unsigned pack_bf16(float low, float high) {
  return converted<bfloat16>(low) | converted<bfloat16>(high) << 16;
}
inline unsigned pack_f16(float low, float high) {
  return converted<float16>(low) | converted<float16>(high) << 16;
}
inline float unpack_f16(std::uint16_t bits) {
  return static_cast<float>(float16::from_bits(bits));
}

inline void store_words(void* to, const unsigned (&words)[4]) {
  if (reinterpret_cast<std::uintptr_t>(to) % sizeof(words) != 0) std::abort();
  std::memcpy(to, words, sizeof(words));
}

inline void forget_derived(unsigned& /*word*/) {}

inline float quick_exp2(float x) {
  return x < -126 ? 0 : std::exp2(x);
}

template <int Count>
void load_transposed(unsigned (&words)[Count], const void* row) {
  const auto rows = emulator::exchange(static_cast<const std::uint16_t*>(row));
  const int g = emulator::lane() / 4;
  const int t = emulator::lane() % 4;
  for (int m = 0; m < Count; ++m) {
    words[m] = rows[8 * m + 2 * t][g] | unsigned{rows[8 * m + 2 * t + 1][g]} << 16;
  }
}

/// `dot` multiplies two words. Like a tensor core, this rounds its sums towards zero.
template <class Dot>
void emulate_mma(float (&c)[4], const unsigned (&a)[4], const unsigned (&b)[2], Dot dot) {
  const auto lanes = emulator::exchange(std::array{a[0], a[1], a[2], a[3], b[0], b[1]});
  const int g = emulator::lane() / 4;
  const int t = emulator::lane() % 4;
  for (int i = 0; i < 4; ++i) {
    const std::size_t lower = i < 2 ? 0 : 1;
    double sum = c[i];
    for (int k = 0; k < 4; ++k) {
      const auto row = lanes[4 * g + k];
      const auto column = lanes[4 * (2 * t + i % 2) + k];
      sum += dot(row[lower], column[4]) + dot(row[lower + 2], column[5]);
    }
    c[i] = static_cast<float>(sum);
    if (std::isfinite(c[i]) && std::abs(c[i]) > std::abs(sum)) c[i] = std::nextafter(c[i], 0.0F);
  }
}

template <class Half>
double dot_of_halves(unsigned a, unsigned b) {
  const auto x = std::bit_cast<std::array<Half, 2>>(a);
  const auto y = std::bit_cast<std::array<Half, 2>>(b);
  return static_cast<double>(x[0]) * static_cast<double>(y[0]) +
         static_cast<double>(x[1]) * static_cast<double>(y[1]);
}

inline void mma_tf32(float (&c)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
  emulate_mma(c, a, b, [](unsigned x, unsigned y) {
    return double{std::bit_cast<float>(x >> 13 << 13)} * std::bit_cast<float>(y >> 13 << 13);
  });
}
inline void mma_bf16(float (&c)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
  emulate_mma(c, a, b, dot_of_halves<bfloat16>);
}
inline void mma_f16(float (&c)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
  emulate_mma(c, a, b, dot_of_halves<float16>);
}

inline void mma_f64(double& c0, double& c1, double a, double b) {
  const auto lanes = emulator::exchange(std::array{a, b});
  const int g = emulator::lane() / 4;
  const int t = emulator::lane() % 4;
  for (int k = 0; k < 4; ++k) {
    c0 = std::fma(lanes[4 * g + k][0], lanes[8 * t + k][1], c0);
    c1 = std::fma(lanes[4 * g + k][0], lanes[8 * t + 4 + k][1], c1);
  }
}

}  // namespace gradkern::detail::gpu
