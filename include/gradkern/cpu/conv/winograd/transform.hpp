// Applies one of Winograd's matrices along each axis of a small cube of channel vectors.
#pragma once

#include <algorithm>
#include <array>
#include <utility>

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

/// One row of a matrix times `x`. Zeros cost nothing, and the sum starts from a 1 if there is one.
template <winograd_matrix Matrix, int Rows, int Row, class Batch, std::size_t Columns>
GRADKERN_INLINE inline Batch row_times(const Batch (&x)[Columns]) {
  using S = typename Batch::value_type;
  constexpr auto entry = [](std::size_t j) {
    return winograd_entry(Matrix, Rows, Columns, Row, j);
  };
  constexpr std::size_t first = [&] {
    std::size_t best = 0;
    for (std::size_t j = 1; j < Columns; ++j) {
      if (entry(best) == 0 || entry(j) == 1) best = j;
    }
    return best;
  }();
  constexpr auto leading = static_cast<S>(entry(first));
  Batch sum = leading == 1 ? x[first] : Batch(leading) * x[first];
  unroll<Columns>([&](auto j) GRADKERN_INLINE {
    constexpr auto factor = static_cast<S>(j == first ? 0 : entry(j));
    if constexpr (factor == 1) {
      sum += x[j];
    } else if constexpr (factor != 0) {
      sum = xsimd::fma(Batch(factor), x[j], sum);
    }
  });
  return sum;
}

template <class S, class Arch, winograd_matrix Matrix, int Rows, int Columns>
void transform_lines(const S* from, S* to, const line_pass& given) {
  using io = simd<S, Arch>;
  using batch = typename io::batch;
  const line_pass pass = given;  // a copy, which stores cannot alias
  // Each point is a stream of its own, and they are more than the processor's prefetcher follows.
  const auto fetch_next = [&](const S* in, const S* out) GRADKERN_INLINE {
    unroll<std::max(Rows, Columns)>([&](auto i) GRADKERN_INLINE {
      const S* point = reads_points(Matrix) ? in + i * pass.from_step : out + i * pass.to_step;
      prefetch(reinterpret_cast<std::uintptr_t>(point) + 2 * cache_line);
    });
  };
  const auto each_line = [&](const auto& load) GRADKERN_INLINE {
    for (index_t i = 0; i < pass.lines[2].count; ++i) {
      for (index_t j = 0; j < pass.lines[1].count; ++j) {
        const S* in = from + i * pass.lines[2].from + j * pass.lines[1].from;
        S* out = to + i * pass.lines[2].to + j * pass.lines[1].to;
        for (index_t k = 0; k < pass.lines[0].count; ++k) {
          batch x[Columns];
          const S* line = in + k * pass.lines[0].from;
          if (pass.streams) fetch_next(line, out + k * pass.lines[0].to);
          unroll<Columns>([&](auto c) GRADKERN_INLINE { x[c] = in_register(load(line, c)); });
          unroll<Rows>([&](auto r) GRADKERN_INLINE {
            io::store(out + k * pass.lines[0].to + r * pass.to_step, row_times<Matrix, Rows, r>(x));
          });
        }
      }
    }
  };
  constexpr bool meets_edges =
      Matrix == winograd_matrix::input || Matrix == winograd_matrix::output_gradient;
  if constexpr (meets_edges) {
    if (pass.present.size() < Columns) {
      return each_line([&](const S* line, int c) GRADKERN_INLINE {
        if (!pass.present.contains(c)) return batch(S{});
        return io::load(line + (c - pass.present.begin) * pass.from_step);
      });
    }
  }
  each_line([&](const S* line, int c)
                GRADKERN_INLINE { return io::load(line + c * pass.from_step); });
}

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
      return &transform_lines<S, Arch, Matrix, Rows, Columns>;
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
