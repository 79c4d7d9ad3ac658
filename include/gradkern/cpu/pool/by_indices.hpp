// The backward from indices. An index may name any cell, so nothing is known of windows here.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gradkern/cpu/pool/gradient.hpp"

namespace gradkern::detail::pooling {

/// Some channels of one sample, which one thread owns. Their cells are cleared just ahead of the
/// additions, so that they are still in cache when those arrive.
template <class T>
class indexed_block {
 public:
  indexed_block(const pool_backward_from_indices<T>& p, index_t n, interval channels)
      : p_(p), n_(n), channels_(channels) {}

  /// Walks dy in the order in which dx lies.
  void run() {
    const index_t height = p_.dy.sizes[3];
    const index_t width = p_.dy.sizes[4];
    const bool across_channels = p_.dx.strides[1] == 1 && channels_.size() >= 4;
    gradient_cells<T>(p_.dx).with_offsets([&](auto offset_of) {
      for (index_t row = 0; row < p_.dy.sizes[2] * height; ++row) {
        if (across_channels) {
          add_row<1, 4>(row / height, row % height, channels_.size(), width, offset_of);
        } else {
          add_row<4, 1>(row / height, row % height, width, channels_.size(), offset_of);
        }
      }
    });
    clear_until(p_.dx.positions());
  }

 private:
  /// How far clearing runs ahead, in elements. Prefetching runs ahead of that.
  static constexpr index_t lead = 1024;

  /// One row of outputs, as `runs` runs along axis `Outer`, each of `count` along axis `Inner`.
  template <std::size_t Inner, std::size_t Outer, class OffsetOf>
  void add_row(index_t d, index_t h, index_t count, index_t runs, OffsetOf offset_of) {
    const index_t dy_step = p_.dy.strides[Inner];
    const index_t index_step = p_.indices.strides[Inner];
    for (index_t r = 0; r < runs; ++r) {
      const index_t c = channels_.begin + (Outer == 1 ? r : 0);
      const index_t w = Outer == 4 ? r : 0;
      const T* dy = &p_.dy(n_, c, d, h, w);
      const index_t* index = &p_.indices(n_, c, d, h, w);
      T* channel = &p_.dx(n_, c, 0, 0, 0);
      index_t cleared = cleared_;
      for (index_t i = 0; i < count; ++i) {
        const index_t position = index[i * index_step];
        __builtin_prefetch(index + i * index_step + lead / 4);
        if (static_cast<std::uint64_t>(position) >= static_cast<std::uint64_t>(cleared))
            [[unlikely]] {
          if (position < 0 || position >= p_.dx.positions()) continue;
          cleared = clear_until(position + 1 + lead / channels_.size());
        }
        T* cell = channel + (Inner == 1 ? i : 0) + offset_of(position);
        __builtin_prefetch(cell + 3 * lead);
        add_gradient(*cell, dy[i * dy_step]);
      }
    }
  }

  /// Clears whole rows, at least up to position `end`. Returns how many positions are clear.
  [[gnu::noinline]] index_t clear_until(index_t end) {
    const auto [depth, height, width] = p_.dx.extent();
    const index_t rows = std::min(ceil_div(end, width), depth * height);
    for (index_t row = cleared_ / width; row < rows;) {
      const index_t d = row / height;
      const interval part = intersect({row - d * height, rows - d * height}, {0, height});
      clear(p_.dx, {n_, channels_, {{{d, d + 1}, part, {0, width}}}});
      row += part.size();
    }
    return cleared_ = rows * width;
  }

  pool_backward_from_indices<T> p_;
  index_t n_;
  interval channels_;
  index_t cleared_ = 0;
};

}  // namespace gradkern::detail::pooling
