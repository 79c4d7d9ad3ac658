// Moves eight row-major f64 matrices into and out of lanes. It loads a vector from each of as many
// matrices as a vector has lanes, and transposes that square in registers.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "gradkern/core/aligned_buffer.hpp"
#include "gradkern/cpu/spd/pack.hpp"
#include "gradkern/spd/linalg/lanes.hpp"

namespace gradkern::detail::spd {

/// Calls `visit(first, elements)` for runs of `Width` elements that cover `m` in row-major order.
/// `m` must have at least `Width` elements, since the last run overlaps the one before.
template <int Width, class Real, class Visit>
GRADKERN_INLINE inline void for_each_run_of(const matrix<Real> m, const Visit& visit) {
  Real* elements[Width]{};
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
  for (; first + Width <= size; first += Width) {
    unroll<Width>([&](auto k) GRADKERN_INLINE { elements[k] = next(); });
    visit(first, elements);
  }
  if (first == size) return;
  for (; first < size; ++first) {
    unroll<Width - 1>([&](auto k) GRADKERN_INLINE { elements[k] = elements[k + 1]; });
    elements[Width - 1] = next();
  }
  visit(size - Width, elements);
}

/// Eight matrices at once are too many short streams for the hardware prefetcher. So this
/// prefetches the next eight, on the guess that the batch is dense.
template <int Width>
GRADKERN_INLINE inline void fetch_next_group(const double* last_entry, index_t size,
                                             index_t first) {
  const auto next = reinterpret_cast<std::uintptr_t>(last_entry + size);
  unroll<Width>([&](auto k) GRADKERN_INLINE {
    prefetch(next + static_cast<std::uintptr_t>((first + k) * index_t{cache_line}));
  });
}

template <class Arch>
void load_row_major(const matrix<pack<Arch>>& to, const std::array<const double*, 8> entries) {
  using batch = typename pack<Arch>::batch;
  constexpr int width = batch::size;
  const index_t size = to.size();
  for_each_run_of<width>(to, [&](index_t first, pack<Arch>* const* elements) GRADKERN_INLINE {
    if (size <= 1024) fetch_next_group<width>(entries.back(), size, first);
    unroll<pack<Arch>::parts>([&](auto part) GRADKERN_INLINE {
      batch square[width];
      unroll<width>([&](auto k) GRADKERN_INLINE {
        square[k] = batch::load_unaligned(entries[part * width + k] + first);
      });
      transpose(square);
      unroll<width>([&](auto k) GRADKERN_INLINE { elements[k]->part[part].data = square[k].data; });
    });
  });
}

template <class Arch>
void store_row_major(const std::array<double*, 8> entries, const matrix<pack<Arch>>& from) {
  using batch = typename pack<Arch>::batch;
  constexpr int width = batch::size;
  const index_t size = from.size();
  for_each_run_of<width>(from, [&](index_t first, pack<Arch>* const* elements) GRADKERN_INLINE {
    if (size <= 1024) fetch_next_group<width>(entries.back(), size, first);
    unroll<pack<Arch>::parts>([&](auto part) GRADKERN_INLINE {
      batch square[width];
      unroll<width>([&](auto k) GRADKERN_INLINE { square[k].data = elements[k]->part[part].data; });
      transpose(square);
      unroll<width>([&](auto k) GRADKERN_INLINE {
        square[k].store_unaligned(entries[part * width + k] + first);
      });
    });
  });
}

}  // namespace gradkern::detail::spd
