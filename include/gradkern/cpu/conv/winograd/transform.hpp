// Applies one of Winograd's matrices along each axis of a small cube of channel vectors.
#pragma once

#include <algorithm>
#include <array>
#include <utility>

#include "gradkern/core/aligned_buffer.hpp"
#include "gradkern/core/conv/phase.hpp"
#include "gradkern/cpu/conv/copy.hpp"
#include "gradkern/cpu/conv/winograd/matrices.hpp"

namespace gradkern::detail {

/// One axis of a transform, over many lines.
struct line_pass {
  index_t from_step;
  index_t to_step;
  interval present;  // the inputs that exist; the pointer is at the first, and the others are zero
  std::array<loop, 3> lines;
  bool streams = false;  // the side that holds points lies beyond the L2 cache
};

template <class S, int Rows, int Columns>
struct constant_matrix {
  constexpr explicit constant_matrix(winograd_matrix matrix) {
    for (std::size_t i = 0; i < Rows; ++i) {
      for (std::size_t j = 0; j < Columns; ++j) {
        entries[i][j] = static_cast<S>(winograd_entry(matrix, Rows, Columns, i, j));
        if (entries[i][first[i]] == 0 || entries[i][j] == 1) first[i] = static_cast<int>(j);
      }
    }
  }

  /// Row `i` times `x`. Zeros cost nothing.
  template <class Batch>
  GRADKERN_INLINE Batch times(int i, const Batch (&x)[Columns]) const {
    const S leading = entries[i][first[i]];
    Batch sum = leading == 1 ? x[first[i]] : Batch(leading) * x[first[i]];
    GRADKERN_UNROLL (j, Columns) {
      const S factor = entries[i][j];
      if (j == first[i] || factor == 0) continue;
      sum = factor == 1 ? sum + x[j] : xsimd::fma(Batch(factor), x[j], sum);
    }
    return sum;
  }

  S entries[Rows][Columns] = {};
  int first[Rows] = {};  // the column from which a row's sum starts: that of a 1, if there is one
};

template <class S, class Arch, winograd_matrix Matrix, int Rows, int Columns>
class line_transform {
  using io = simd<S, Arch>;
  using batch = typename io::batch;

 public:
  static void run(const S* from, S* to, const line_pass& pass) {
    if constexpr (Matrix == winograd_matrix::input || Matrix == winograd_matrix::output_gradient) {
      if (pass.present.size() < Columns) return each_line<true>(from, to, pass);
    }
    each_line<false>(from, to, pass);
  }

 private:
  static constexpr constant_matrix<S, Rows, Columns> matrix{Matrix};
  static constexpr int points = std::max(Rows, Columns);

  /// `pass` is a copy, which stores cannot alias.
  template <bool AtEdge>
  GRADKERN_INLINE static void each_line(const S* from, S* to, const line_pass pass) {
    const auto [inner, middle, outer] = pass.lines;
    for (index_t i = 0; i < outer.count; ++i) {
      for (index_t j = 0; j < middle.count; ++j) {
        for (index_t k = 0; k < inner.count; ++k) {
          const S* in = from + i * outer.from + j * middle.from + k * inner.from;
          S* out = to + i * outer.to + j * middle.to + k * inner.to;
          if (pass.streams) {
            reads_points(Matrix) ? fetch_next(in, pass.from_step) : fetch_next(out, pass.to_step);
          }
          batch x[Columns];
          GRADKERN_UNROLL (c, Columns) {
            const index_t cell = AtEdge ? c - pass.present.begin : c;
            x[c] = in_register(AtEdge && !pass.present.contains(c)
                                   ? batch(S{})
                                   : io::load(in + cell * pass.from_step));
          }
          GRADKERN_UNROLL (r, Rows) io::store(out + r * pass.to_step, matrix.times(r, x));
        }
      }
    }
  }

  /// Each point is a stream of its own, and they are more than the processor's prefetcher follows.
  GRADKERN_INLINE static void fetch_next(const S* first, index_t step) {
    GRADKERN_UNROLL (i, points) {
      prefetch(reinterpret_cast<std::uintptr_t>(first + i * step) + 2 * cache_line);
    }
  }
};

/// A cube of cells, each a run of contiguous channels.
template <class S>
struct cube {
  S* data;
  spatial<index_t> strides;

  S* at(index_t d, index_t h, index_t w) const {
    return data + d * strides[0] + h * strides[1] + w * strides[2];
  }
};

template <class S, class Arch>
class cube_transform {
  using kernel = void (*)(const S*, S*, const line_pass&);
  static constexpr index_t lanes = simd<S, Arch>::lanes;

 public:
  /// The elements of the buffer between passes: a third of a small L1 cache.
  static constexpr index_t buffer_size =
      index_t{most_points} * most_points * most_points * 64 / sizeof(S);

  /// Takes `from` cells on each axis to `to`. Some axis has more than one. `streams` says that the
  /// points lie beyond the L2 cache.
  template <winograd_matrix Matrix>
  static cube_transform of(const spatial<index_t>& from, const spatial<index_t>& to, bool streams) {
    cube_transform result(from, to);
    for (std::size_t axis = 0; axis < 3; ++axis) {
      result.kernels_[axis] = find<Matrix>(to[axis], from[axis]);
      if (!result.kernels_[axis]) continue;
      result.last_ = axis;
      if (streams && !(reads_points(Matrix) && result.streamed_ < axis)) result.streamed_ = axis;
    }
    return result;
  }

  /// The most channels that one call of the passes takes.
  index_t width() const { return width_; }

  /// `from` points at the first cell that is `present`. `channels` is a whole number of vectors.
  void operator()(const cube<const S>& from, const spatial<interval>& present, const cube<S>& to,
                  index_t channels, S* buffer) const {
    if (present[0].empty() || present[1].empty() || present[2].empty()) {
      return for_each_index(to_, [&](index_t d, index_t h, index_t w) {
        std::fill_n(to.at(d, h, w), channels, S{});
      });
    }
    for (index_t c = 0; c < channels; c += width_) {
      passes({from.data + c, from.strides}, present, {to.data + c, to.strides},
             std::min(width_, channels - c) / lanes, buffer);
    }
  }

  void operator()(const cube<const S>& from, const cube<S>& to, index_t channels, S* buffer) const {
    (*this)(from, {{{0, from_[0]}, {0, from_[1]}, {0, from_[2]}}}, to, channels, buffer);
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
          if_it_exists<Matrix, I / most_points + 1, I % most_points + 1>()...};
    }
    (std::make_integer_sequence<int, most_points * most_points>{});
    return table[static_cast<std::size_t>((rows - 1) * most_points + columns - 1)];
  }

  /// A pass skips the lines that are zero, and between the first and the last works in place.
  void passes(cube<const S> from, const spatial<interval>& present, const cube<S>& to,
              index_t vectors, S* buffer) const {
    spatial<index_t> counts{present[0].size(), present[1].size(), present[2].size()};
    const index_t cell = vectors * lanes;
    const cube<S> between{buffer, {cells_[0] * cell, cells_[1] * cell, cell}};
    for (std::size_t axis = 0; axis < 3; ++axis) {
      if (!kernels_[axis]) continue;
      const cube<S> next = axis == last_ ? to : between;
      line_pass pass{from.strides[axis],
                     next.strides[axis],
                     present[axis],
                     {{{vectors, lanes, lanes}}},
                     axis == streamed_};
      auto line = pass.lines.begin();
      for (std::size_t other = 3; other-- > 0;) {
        if (other == axis || counts[other] == 1) continue;
        const loop outer{counts[other], from.strides[other], next.strides[other]};
        if (!line->absorb(outer)) *++line = outer;
      }
      kernels_[axis](from.data, next.data, pass);
      counts[axis] = to_[axis];
      from = {next.data, next.strides};
    }
  }

  spatial<index_t> from_;
  spatial<index_t> to_;
  spatial<index_t> cells_{};   // between neighbours in the buffer
  spatial<kernel> kernels_{};  // none for an axis of one cell
  std::size_t last_ = 0;
  std::size_t streamed_ = 3;  // the axis whose pass meets distant points
  index_t width_;
};

}  // namespace gradkern::detail
