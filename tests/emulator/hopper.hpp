// Hopper's barriers, bulk copies and warpgroup products. Copies and products happen as late as they
// may, and a copy spoils its target at once, so a slot that is read or freed too early gives NaN.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "cuda.h"

namespace emulator {

void init_barrier(unsigned barrier, int arrivals);
void arrive(unsigned barrier, int expected_bytes);
void await_phase(unsigned barrier, unsigned parity);

void copy_bulk(unsigned to, const void* from, int bytes, unsigned barrier);
void copy_box(unsigned to, const CUtensorMap& map, std::span<const int, 5> at, unsigned barrier);

float round_tf32(float value);

enum class factor_type { tf32, bf16, f16 };

struct product {
  factor_type type;
  bool transposed;
  int columns;
  std::uint64_t a, b;
  std::optional<std::array<std::array<float, 4>, 32>> a_of_lanes;  // in place of `a`
};

void start_product(const product& next);
void commit_products();
void await_products(int pending, float* sums);

}  // namespace emulator
