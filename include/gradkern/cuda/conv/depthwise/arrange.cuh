// Turns a problem into columns, with the axis for rows that suits its window and its layout. That
// is the height of a 2-D layer as a rule, the width of a channels-last layer with a 1x21 kernel,
// and the batch of a channels-first 1-D layer.
#pragma once

#include <array>
#include <cstdlib>
#include <limits>
#include <tuple>
#include <utility>

#include "gradkern/cuda/conv/depthwise/axes.cuh"

namespace gradkern::detail::gpu::depthwise {

/// Whether every coordinate fits an `int`, even in a tile that overhangs, and so does every step
/// along an axis. Whole tensors may be larger, since offsets have 64 bits.
template <class Source, class Weight, class Target>
bool has_small_coordinates(const window& win, index_t groups, const volume<Source>& source,
                           const volume<Weight>& weights, const volume<Target>& target) {
  constexpr index_t most = 1 << 28;
  constexpr index_t max_step = 1 << 20;
  const auto has_small_window = [](const window_axis& w) {
    return w.stride <= max_step / w.dilation &&
           std::max({w.span(), w.padding, w.padding_end}) <= most;
  };
  const auto is_small = [&](const auto& v, std::size_t grouped_axis) {
    for (std::size_t i = 0; i < 5; ++i) {
      if (v.sizes[i] == 0 || v.sizes[i] > most) return false;
      index_t step = i == grouped_axis ? v.sizes[i] / groups : 1;
      if (i >= 2) step = win.axes[i - 2].stride * win.axes[i - 2].dilation;
      if (std::abs(v.strides[i]) > std::numeric_limits<int>::max() / step) return false;
    }
    return true;
  };
  return std::ranges::all_of(win.axes, has_small_window) && is_small(source, 1) &&
         is_small(target, 1) && is_small(weights, 0) && weights.size() <= most;
}

/// The axis of `v` whose cells lie closest together.
template <class T>
std::size_t nearest_axis(const volume<T>& v) {
  std::size_t nearest = 4;
  for (std::size_t i = 4; i-- > 0;) {
    if (v.sizes[i] == 1) continue;
    if (v.sizes[nearest] == 1 || std::abs(v.strides[i]) < std::abs(v.strides[nearest])) nearest = i;
  }
  return nearest;
}

/// The axes of a volume that serve as n, a, b and rows.
struct axis_roles {
  std::size_t n, a, b, rows;
};

/// The window along an axis of a volume. The batch counts as an axis with one tap.
inline window_axis window_along(const window& win, std::size_t axis) {
  return axis == 0 ? window_axis{} : win.axes[axis - 2];
}

/// Picks the axis for rows that costs the fewest instructions for each result. Many taps along the
/// rows share their loads, and a short axis leaves strips partly empty. The axis that is nearest in
/// memory is best left to the lanes of a warp, whose loads then coalesce.
template <class T>
axis_roles choose_roles(const window& win, direction way, const volume<T>& target) {
  constexpr int strip = 8;
  const std::size_t nearest = nearest_axis(target);
  const auto cost = [&](const axis_roles& roles) {
    const window_axis along = window_along(win, roles.rows);
    const int targets = static_cast<int>(target.sizes[roles.rows]);
    const row_axis rows(along, way, targets);
    const double strips = 1.0 * rows.classes * ceil_div_int(rows.class_rows, strip) / targets;
    const double loops = static_cast<double>(win.taps()) / rows.taps * rows.sets;
    const double scattered = roles.rows == nearest ? 200 : 0;
    return strips * (loops * (4 * strip + strip * rows.set_taps) + 20 * strip) + scattered;
  };
  constexpr std::array<axis_roles, 4> choices{
      {{0, 2, 4, 3}, {0, 3, 4, 2}, {0, 2, 3, 4}, {2, 3, 4, 0}}};
  // The last choice slides along the batch. It replaces the depth for a layer that has none.
  const bool is_flat = win.rank < 3;
  axis_roles best = choices[0];
  double least = std::numeric_limits<double>::infinity();
  for (const axis_roles& roles : choices) {
    if (roles.rows == (is_flat ? 2 : 0)) continue;
    // With no taps along the rows, a tile would have a halo along both a and b, which a dilation
    // makes enormous.
    const auto has_taps = [&](std::size_t i) { return window_along(win, i).kernel > 1; };
    if (!has_taps(roles.rows) && has_taps(roles.a) && has_taps(roles.b)) continue;
    if (const double c = cost(roles); c < least) std::tie(best, least) = std::pair(roles, c);
  }
  return best;
}

template <class T>
column_view<T> as_columns(const volume<T>& v, index_t groups, const axis_roles& roles) {
  const auto size = [&](std::size_t i) { return static_cast<int>(v.sizes[i]); };
  const auto stride = [&](std::size_t i) { return static_cast<int>(v.strides[i]); };
  const int members = size(1) / static_cast<int>(groups);
  return {v.data,
          {static_cast<int>(groups), members, size(roles.n), size(roles.a), size(roles.b)},
          size(roles.rows),
          {groups > 1 ? members * stride(1) : 0, stride(1), stride(roles.n), stride(roles.a),
           stride(roles.b), stride(roles.rows)},
          nearest_axis(v) == 1};
}

/// The weights, with their taps flipped in the backward direction.
template <class T>
volume<T> oriented(volume<T> w, direction way) {
  if (way == direction::backward) {
    for (std::size_t i = 2; i < 5; ++i) w = w.cut(i, w.sizes[i] - 1, w.sizes[i], -1);
  }
  return w;
}

template <class T>
column_view<T> weights_as_columns(volume<T> w, index_t groups, direction way,
                                  const axis_roles& roles) {
  // Treat dy's channels as those of a single sample, so that `as_columns` applies, and then put x's
  // channels in the place of the batch. The backward direction flips the taps and swaps the two.
  const index_t x_channels = std::exchange(w.sizes[1], std::exchange(w.sizes[0], 1));
  const index_t x_stride = std::exchange(w.strides[1], std::exchange(w.strides[0], 0));
  column_view<T> columns = as_columns(oriented(w, way), groups, roles);
  columns.sizes.n = static_cast<int>(x_channels);
  columns.strides.n = static_cast<int>(x_stride);
  if (way == direction::backward) {
    std::swap(columns.sizes.member, columns.sizes.n);
    std::swap(columns.strides.member, columns.strides.n);
  }
  return columns;
}

template <class Source, class Weight, class Target>
column_pass<Source, Weight, Target> arrange(const window& win, direction way, index_t groups,
                                            const volume<Source>& source,
                                            const volume<Weight>& weights,
                                            const volume<Target>& target) {
  const axis_roles roles = choose_roles(win, way, target);
  return {
      {tap_axis(window_along(win, roles.a), way), tap_axis(window_along(win, roles.b), way),
       row_axis(window_along(win, roles.rows), way, static_cast<int>(target.sizes[roles.rows]))},
      as_columns(source, groups, roles),
      weights_as_columns(weights, groups, way, roles),
      as_columns(target, groups, roles),
      roles.rows == 0};
}

template <class T>
data_columns<T> arrange(const conv_data_problem<T>& p) {
  return arrange(p.win, p.way, p.groups, p.source, p.weights, p.target);
}

template <class T>
weight_columns<T> arrange(const conv_weight_problem<T>& p) {
  return arrange(p.win, direction::forward, p.groups, p.x, p.dw, p.dy);
}

}  // namespace gradkern::detail::gpu::depthwise
