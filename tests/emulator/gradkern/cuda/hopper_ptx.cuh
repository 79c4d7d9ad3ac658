// Stands in for the library's file of the same name, which says what each function does.
#pragma once

#include <type_traits>

#include "gradkern/cuda/ptx.cuh"
#include "hopper.hpp"

namespace gradkern::detail::gpu {

inline constexpr bool compiles_wgmma = true;

using emulator::await_phase, emulator::commit_products, emulator::copy_box, emulator::copy_bulk,
    emulator::init_barrier, emulator::round_tf32;

inline void arrive(unsigned barrier) {
  emulator::arrive(barrier, 0);
}
inline void arrive_expecting(unsigned barrier, int bytes) {
  emulator::arrive(barrier, bytes);
}
inline void publish_shared() {}

template <int Count>
void shrink_registers() {}
template <int Count>
void grow_registers() {}

template <int Count>
void pin(float (&/*values*/)[Count]) {}
template <int Count>
void begin_products(float (&/*sums*/)[Count]) {}

template <int Pending, int Count>
void await_products(float (&sums)[Count]) {
  emulator::await_products(Pending, sums);
}

template <class T, bool Transposed, int Count>
void start_product(float (&/*sums*/)[Count], std::uint64_t a, std::uint64_t b) {
  using enum emulator::factor_type;
  const auto type = std::is_same_v<T, float> ? tf32 : std::is_same_v<T, bfloat16> ? bf16 : f16;
  emulator::start_product({type, Transposed, 2 * Count, a, b, {}});
}

template <int Count>
void start_product(float (&/*sums*/)[Count], const float (&a)[4], std::uint64_t b) {
  const auto lanes = emulator::exchange(std::to_array(a));
  if (emulator::lane() != 0) return;
  std::array<std::array<float, 4>, 32> all{};
  for (int lane = 0; lane < 32; ++lane) all[static_cast<std::size_t>(lane)] = lanes[lane];
  emulator::start_product({emulator::factor_type::tf32, false, 2 * Count, 0, b, all});
}

}  // namespace gradkern::detail::gpu
