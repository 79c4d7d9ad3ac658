// What the choice of engine knows of a pass: sizes, layouts and the dtype's size, and no data.
#pragma once

#include <algorithm>

#include "gradkern/ops/conv/phase.hpp"

namespace gradkern::detail {

/// `in` and `out` are the source and the target channels of one group.
struct layer_size {
  index_t batch;
  index_t groups;
  index_t in;
  index_t out;

  template <class T>
  static layer_size of(const conv_data_problem<T>& p) {
    return {p.target.sizes[0], p.groups, p.source_channels(), p.target_channels()};
  }
  template <class T>
  static layer_size of(const conv_weight_problem<T>& p) {
    return {p.dy.sizes[0], p.groups, p.x_channels(), p.y_channels()};
  }
};

/// Whether each filter is contiguous, with its channels outermost or innermost.
struct filter_layout {
  bool channels_first = false;
  bool channels_last = false;

  template <class T>
  [[gnu::noinline]] static filter_layout of(const volume<T>& w) {
    const auto is_dense = [&](const std::array<std::size_t, 4>& innermost_first) {
      index_t step = 1;
      for (const std::size_t axis : innermost_first) {
        if (w.sizes[axis] > 1 && w.strides[axis] != step) return false;
        step *= w.sizes[axis];
      }
      return true;
    };
    return {is_dense({4, 3, 2, 1}), is_dense({1, 4, 3, 2})};
  }
};

/// A pass, reduced to what its cost depends on. A weight gradient's source is x, and its target dy.
struct pass_outline {
  window win;
  direction way;
  bool weight_gradient;
  layer_size size;
  spatial<index_t> source;
  spatial<index_t> target;
  bool source_channels_last;
  bool target_channels_last;
  index_t element_bytes;       // of the storage dtype
  bool packs_weights = false;  // true if there is no plan, so that the call pays for packing
  filter_layout filters{};     // NOLINT(readability-redundant-member-init)

  bool empty() const {
    return std::min({size.batch, size.in, size.out, product(source), product(target)}) == 0;
  }

  template <class T>
  static pass_outline of(const conv_data_problem<T>& p, bool planned = false) {
    return {p.win,
            p.way,
            false,
            layer_size::of(p),
            p.source.extent(),
            p.target.extent(),
            p.source.strides[1] == 1,
            p.target.strides[1] == 1,
            sizeof(T),
            !planned,
            filter_layout::of(p.weights)};
  }

  template <class T>
  static pass_outline of(const conv_weight_problem<T>& p) {
    return {p.win,
            direction::forward,
            true,
            layer_size::of(p),
            p.x.extent(),
            p.dy.extent(),
            p.x.strides[1] == 1,
            p.dy.strides[1] == 1,
            sizeof(T),
            false,
            filter_layout::of(p.dw)};
  }
};

/// Whether so many channels of a position lie in memory as whole vectors.
constexpr bool fills_vectors(bool channels_last, index_t channels, index_t lanes) {
  return channels_last && channels % lanes == 0;
}

}  // namespace gradkern::detail
