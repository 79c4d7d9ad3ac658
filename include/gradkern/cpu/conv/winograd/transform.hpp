// Applies one of Winograd's matrices along each axis of a small cube of channel vectors.
#pragma once

#include <algorithm>
#include <array>
#include <utility>

#include "gradkern/cpu/blocks/copy.hpp"
#include "gradkern/cpu/conv/winograd/line_transform.hpp"
#include "gradkern/ops/conv/phase.hpp"

namespace gradkern::detail {

/// A cube of cells, each a run of contiguous channels.
template <class S>
struct cube {
  S* data;
  spatial<index_t> strides;

  index_t offset(index_t d, index_t h, index_t w) const {
    return d * strides[0] + h * strides[1] + w * strides[2];
  }
  S* at(index_t d, index_t h, index_t w) const { return data + offset(d, h, w); }
};

/// Scratch memory as a cube of `sizes` cells that lie `pitch` apart.
template <class S>
cube<S> dense_cube(S* data, const spatial<index_t>& sizes, index_t pitch) {
  return {data, {sizes[1] * sizes[2] * pitch, sizes[2] * pitch, pitch}};
}

/// A separable transform: one `line_transform` for each axis that has more than one cell.
template <class S, class Arch>
class cube_transform {
  using kernel = void (*)(const S*, S*, const line_pass&, peak_vectors<S>);
  static constexpr index_t lanes = simd<S, Arch>::lanes;

 public:
  /// The elements of the buffer between passes: a third of a small L1 cache.
  static constexpr index_t buffer_size =
      index_t{max_points} * max_points * max_points * 64 / sizeof(S);

  /// The transform from a cube of `from` cells to one of `to` cells. Some axis must have more than
  /// one cell. If the points lie far beyond the L2 cache (`far_exceeds_l2`), the pass that touches
  /// them prefetches.
  template <winograd_matrix Matrix>
  static cube_transform of(const spatial<index_t>& from, const spatial<index_t>& to,
                           bool far_exceeds_l2) {
    cube_transform result(from, to);
    for (std::size_t axis = 0; axis < 3; ++axis) {
      result.kernels_[axis] = find<Matrix>(to[axis], from[axis]);
      if (!result.kernels_[axis]) continue;
      result.last_ = axis;
      if (far_exceeds_l2 && !(reads_points(Matrix) && result.prefetched_axis_ < axis))
        result.prefetched_axis_ = axis;
    }
    return result;
  }

  /// The most channels that one call of the passes takes.
  index_t width() const { return width_; }

  /// The passes for cubes of one shape, worked out once.
  class prepared {
   public:
    /// `from` points at the first cell that is present.
    GRADKERN_INLINE void operator()(const S* from, S* to, S* buffer,
                                    peak_vectors<S> peaks = {}) const {
      for (std::size_t i = 0; i < count_; ++i) {
        S* next = i + 1 == count_ ? to : buffer;
        kernels_[i](from, next, passes_[i], std::exchange(peaks, {}));
        from = next;
      }
    }

   private:
    friend cube_transform;
    spatial<kernel> kernels_;
    spatial<line_pass> passes_;
    std::size_t count_ = 0;
  };

  /// Prepares the passes for cubes with the strides `from` and `to`, in which only the cells
  /// `present` exist and the others are zero. `channels` is a whole number of vectors, and at most
  /// `width()`. A pass skips the lines that are all zero, and a middle pass works in place in the
  /// buffer.
  prepared prepare(spatial<index_t> from, const spatial<interval>& present,
                   const spatial<index_t>& to, index_t channels, bool peak_per_vector) const {
    prepared result;
    spatial<index_t> counts{present[0].size(), present[1].size(), present[2].size()};
    const spatial<index_t> between{cells_[0] * channels, cells_[1] * channels, channels};
    for (std::size_t axis = 0; axis < 3; ++axis) {
      if (!kernels_[axis]) continue;
      const spatial<index_t>& next = axis == last_ ? to : between;
      line_pass& pass = result.passes_[result.count_];
      pass = line_pass{from[axis],
                       next[axis],
                       present[axis],
                       {{{channels / lanes, lanes, lanes}}},
                       axis == prefetched_axis_};
      auto line = pass.lines.begin() + (peak_per_vector && result.count_ == 0 ? 1 : 0);
      for (std::size_t other = 3; other-- > 0;) {
        if (other == axis || counts[other] == 1) continue;
        const loop outer{counts[other], from[other], next[other]};
        if (!line->absorb(outer)) *++line = outer;
      }
      result.kernels_[result.count_++] = kernels_[axis];
      counts[axis] = to_[axis];
      from = next;
    }
    return result;
  }

  /// The same, for whole cubes.
  prepared prepare(const spatial<index_t>& from, const spatial<index_t>& to,
                   index_t channels) const {
    return prepare(from, {{{0, from_[0]}, {0, from_[1]}, {0, from_[2]}}}, to, channels, false);
  }

  /// Transforms one whole cube, of any whole number of vectors.
  void operator()(const cube<const S>& from, const cube<S>& to, index_t channels, S* buffer) const {
    prepared passes;
    for (index_t c = 0; c < channels; c += width_) {
      if (c == 0 || channels - c < width_)
        passes = prepare(from.strides, to.strides, std::min(width_, channels - c));
      passes(from.data + c, to.data + c, buffer);
    }
  }

  /// Writes the transform of a cube that lies wholly in the padding.
  void fill_zeros(const cube<S>& to, index_t channels) const {
    for_each_index(
        to_, [&](index_t d, index_t h, index_t w) { std::fill_n(to.at(d, h, w), channels, S{}); });
  }

 private:
  cube_transform(const spatial<index_t>& from, const spatial<index_t>& to) : from_(from), to_(to) {
    const auto side = [&](std::size_t axis) { return std::max(from[axis], to[axis]); };
    width_ = buffer_size / (side(0) * side(1) * side(2)) / lanes * lanes;
    cells_ = {side(1) * side(2), side(2), 1};
  }

  template <winograd_matrix Matrix, int Rows, int Columns>
  static constexpr kernel if_it_exists() {
    if constexpr (winograd_has(Matrix, Rows, Columns)) {
      return &line_transform<S, Arch, Matrix, Rows, Columns>::run;
    }
    return nullptr;
  }

  template <winograd_matrix Matrix>
  static kernel find(index_t rows, index_t columns) {
    static constexpr auto table = []<int... I>(std::integer_sequence<int, I...>) {
      return std::array<kernel, sizeof...(I)>{
          if_it_exists<Matrix, I / max_points + 1, I % max_points + 1>()...};
    }
    (std::make_integer_sequence<int, max_points * max_points>{});
    return table[static_cast<std::size_t>((rows - 1) * max_points + columns - 1)];
  }

  spatial<index_t> from_;
  spatial<index_t> to_;
  spatial<index_t> cells_{};   // the strides of the buffer, in cells
  spatial<kernel> kernels_{};  // none for an axis of one cell
  std::size_t last_ = 0;
  std::size_t prefetched_axis_ = 3;  // the axis whose pass prefetches the points, or 3 for none
  index_t width_;
};

}  // namespace gradkern::detail
