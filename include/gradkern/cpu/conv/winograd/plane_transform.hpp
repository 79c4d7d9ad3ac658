// Applies one of Winograd's matrices along the depth and the height of many planes of cells.
#pragma once

#include <algorithm>
#include <array>

#include "gradkern/cpu/conv/winograd/square_transform.hpp"

namespace gradkern::detail {

/// A *plane* is the cells of a tile, or the taps of a filter, that differ only in depth and height.
/// The planes of one call make up the third axis of a `cube`, one vector each.
template <class S, class Arch>
class plane_transform {
  static constexpr index_t lanes = simd<S, Arch>::lanes;
  /// So many planes pass through the buffer at a time, which then fills half of a small L1 cache.
  static constexpr index_t chunk = 512 / arch_traits<Arch>::vector_bytes;

 public:
  static constexpr index_t buffer_size = max_points * max_points * chunk * lanes;

  /// The transform from planes of `from` cells to planes of `to` cells. Their widths do not count.
  template <winograd_matrix Matrix>
  static plane_transform of(const spatial<index_t>& from, const spatial<index_t>& to) {
    plane_transform result;
    const bool spans[] = {std::max(from[0], to[0]) > 1, std::max(from[1], to[1]) > 1};
    const std::size_t axis = spans[0] ? 0 : 1;
    result.first_axis_ = axis;
    result.first_ = line_kernels<S, Arch, Matrix>::of(from[axis], to[axis]);
    if (spans[0] && spans[1]) result.second_ = line_kernels<S, Arch, Matrix>::of(from[1], to[1]);
    result.whole_ = {{{0, from[0]}, {0, from[1]}}};
    result.depth_ = to[0];
    using square = square_transform<S, Arch, Matrix>;
    if constexpr (square::exists) {
      if (std::min(from[0], from[1]) == square::columns && std::min(to[0], to[1]) == square::rows)
        result.square_ = &square::run;
    }
    return result;
  }

  void operator()(const cube<const S>& from, const cube<S>& to, index_t planes, S* buffer) const {
    (*this)(from, whole_, to, planes, buffer, nullptr);
  }

  /// Only the cells `present` exist, and the others are zero. `from` starts at the first that does.
  /// `peaks` gets about the largest magnitude in each plane, at the step that `to` has.
  [[gnu::noinline]] void operator()(const cube<const S>& from,
                                    const std::array<interval, 2>& present, const cube<S>& to,
                                    index_t planes, S* buffer, S* peaks) const {
    if (square_ != nullptr && present == whole_) return square_(from, to, planes, peaks);
    const std::size_t axis = first_axis_;
    const cube<S> next =
        second_ != nullptr ? dense_cube(buffer, {max_points, max_points, chunk}, lanes) : to;
    std::array<line_start, max_points> first_lines;
    std::array<line_start, max_points> second_lines;
    for (std::size_t i = 0; i < max_points; ++i) {
      const auto line = static_cast<index_t>(i);
      first_lines[i] = {line * from.strides[1], line * next.strides[1]};
      second_lines[i] = {line * next.strides[0], line * to.strides[0]};
    }
    const index_t lines = present[1 - axis].size();
    line_pass<S> first{{first_lines.data(), first_lines.data() + lines},
                       {0, from.strides[2], next.strides[2]},
                       from.strides[axis],
                       next.strides[axis],
                       present[axis],
                       nullptr,
                       to.strides[2]};
    line_pass<S> second{{second_lines.data(), second_lines.data() + depth_},
                        {0, lanes, to.strides[2]},
                        next.strides[1],
                        to.strides[1],
                        present[1]};
    const index_t at_once = second_ != nullptr ? chunk : planes;
    for (index_t i = 0; i < planes; i += at_once) {
      first.run.count = second.run.count = std::min(at_once, planes - i);
      if (peaks != nullptr) first.peaks = peaks + to.offset(0, 0, i);
      first_(from.at(0, 0, i), second_ != nullptr ? buffer : to.at(0, 0, i), first);
      if (second_ != nullptr) second_(buffer, to.at(0, 0, i), second);
    }
  }

 private:
  plane_transform() = default;

  line_kernel<S> first_ = nullptr;
  line_kernel<S> second_ = nullptr;  // along the height, if both axes have more than one cell
  void (*square_)(cube<const S>, cube<S>, index_t, S*) = nullptr;  // both at once, if there is one
  std::size_t first_axis_ = 0;
  std::array<interval, 2> whole_;
  index_t depth_ = 0;  // of the results
};

}  // namespace gradkern::detail
