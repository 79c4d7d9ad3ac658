// Moves a group of row-major f64 matrices into and out of lanes. It loads a vector from each of as
// many matrices as a vector has lanes, and transposes that square in registers.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "gradkern/core/aligned_buffer.hpp"
#include "gradkern/cpu/spd/pack.hpp"
#include "gradkern/spd/linalg/lanes.hpp"

namespace gradkern::detail::spd {

/// Calls `visit(first, count, next)` for runs of at most `Width` elements that cover `m` in
/// row-major order. `next()` gives each element of the run in turn.
template <int Width, class Real, class Visit>
GRADKERN_INLINE inline void for_each_run_of(const matrix<Real> m, const Visit& visit) {
  Real* row = m.data;
  index_t j = 0;
  const auto next = [&]() GRADKERN_INLINE {
    Real* element = row + j * m.col_stride;
    if (++j == m.cols) {
      j = 0;
      row += m.row_stride;
    }
    return element;
  };
  const index_t size = m.size();
  index_t first = 0;
  for (; first + Width <= size; first += Width)
    visit(first, std::integral_constant<index_t, Width>{}, next);
  if (first < size) visit(first, size - first, next);
}

/// A group's matrices are too many short streams for the hardware prefetcher. So this
/// prefetches the next group, on the guess that the batch is dense.
template <int Lines>
GRADKERN_INLINE inline void fetch_next_group(const double* last_entry, index_t size,
                                             index_t first_line) {
  const auto next = reinterpret_cast<std::uintptr_t>(last_entry + size);
  unroll<Lines>([&](auto k) GRADKERN_INLINE {
    prefetch(next + static_cast<std::uintptr_t>((first_line + k) * index_t{cache_line}));
  });
}

template <class Arch, int Lanes>
void load_row_major(const matrix<pack<Arch, Lanes>>& to,
                    const per_lane<pack<Arch, Lanes>, const double*>& entries) {
  using vector = simd<double, Arch>;
  constexpr int width = vector::lanes;
  constexpr int parts = pack<Arch, Lanes>::parts;
  const index_t size = to.size();
  for_each_run_of<width>(to, [&](index_t first, auto count, const auto& next) GRADKERN_INLINE {
    if (size <= 1024) fetch_next_group<width * Lanes / 8>(entries.back(), size, first * Lanes / 8);
    typename vector::batch squares[parts][width];
    GRADKERN_UNROLL (lane, Lanes) {
      const double* from = entries.data()[lane] + first;
      squares[lane / width][lane % width] =
          count == width ? vector::load(from) : vector::load(from, count);
    }
    GRADKERN_UNROLL (part, parts) transpose(squares[part]);
    GRADKERN_UNROLL (k, width) {
      if (k >= count) break;
      pack<Arch, Lanes>* element = next();
      GRADKERN_UNROLL (part, parts) element->part[part].data = squares[part][k].data;
    }
  });
}

template <class Arch, int Lanes>
void store_row_major(const per_lane<pack<Arch, Lanes>, double*>& entries,
                     const matrix<pack<Arch, Lanes>>& from) {
  using vector = simd<double, Arch>;
  constexpr int width = vector::lanes;
  constexpr int parts = pack<Arch, Lanes>::parts;
  const index_t size = from.size();
  for_each_run_of<width>(from, [&](index_t first, auto count, const auto& next) GRADKERN_INLINE {
    if (size <= 1024) fetch_next_group<width * Lanes / 8>(entries.back(), size, first * Lanes / 8);
    typename vector::batch squares[parts][width];
    const pack<Arch, Lanes>* element = nullptr;
    GRADKERN_UNROLL (k, width) {
      if (k < std::max<index_t>(count, 1)) element = next();
      GRADKERN_UNROLL (part, parts) squares[part][k].data = element->part[part].data;
    }
    GRADKERN_UNROLL (part, parts) transpose(squares[part]);
    GRADKERN_UNROLL (lane, Lanes) {
      double* to = entries.data()[lane] + first;
      const auto& run = squares[lane / width][lane % width];
      count == width ? vector::store(to, run) : vector::store(to, run, count);
    }
  });
}

}  // namespace gradkern::detail::spd
