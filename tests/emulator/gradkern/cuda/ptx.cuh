// Stands in for the library's file of the same name, which says what each function does.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#include <cuda_runtime.h>

#include "gradkern/core/half.hpp"
#include "tensor_core.hpp"

namespace gradkern::detail::gpu {

template <class T>
T* dynamic_shared() {
  return static_cast<T*>(emulator::shared_memory());
}

inline unsigned shared_address(const void* cell) {
  return emulator::shared_start +
         static_cast<unsigned>(static_cast<const char*>(cell) - dynamic_shared<char>());
}

template <int Bytes>
void copy_async(void* to, const void* from, unsigned inside = 1) {
  emulator::start_copy(to, inside != 0 ? from : nullptr, Bytes);
}
using emulator::commit_copies;
template <int Pending>
void await_copies() {
  emulator::await_copies(Pending);
}

inline void await_previous_kernel() {}
inline void admit_next_kernel() {}

inline unsigned add_and_release(unsigned* cell, unsigned more) {
  return atomicAdd(cell, more);
}
inline unsigned load_and_acquire(const unsigned* cell) {
  return *cell;
}
inline void store_relaxed(double* cell, double value) {
  *cell = value;
}
inline double load_relaxed(const double* cell) {
  return *cell;
}
using emulator::spin;

template <class T>
T* in_global(T* cell) {
  return cell;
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
void load_matrices(unsigned (&words)[Count], const void* row) {
  const auto rows = emulator::exchange(static_cast<const unsigned*>(row));
  for (int m = 0; m < Count; ++m)
    words[m] = rows[8 * m + emulator::lane() / 4][emulator::lane() % 4];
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

inline void mma_tf32(float (&c)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
  emulator::exchange(emulator::fragments{c, a, b}, ~0U, emulator::multiply_tf32);
}
inline void mma_bf16(float (&c)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
  emulator::exchange(emulator::fragments{c, a, b}, ~0U, emulator::multiply_bf16);
}
inline void mma_f16(float (&c)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
  emulator::exchange(emulator::fragments{c, a, b}, ~0U, emulator::multiply_f16);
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
