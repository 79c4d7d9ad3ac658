// Applies one of Winograd's matrices along each axis of a small cube of channel vectors.
#pragma once

#include <algorithm>
#include <array>
#include <type_traits>
#include <utility>

#include "gradkern/core/aligned_buffer.hpp"
#include "gradkern/cpu/blocks/copy.hpp"
#include "gradkern/cpu/conv/winograd/matrices.hpp"
#include "gradkern/cpu/magnitude.hpp"
#include "gradkern/ops/conv/phase.hpp"

namespace gradkern::detail {

/// Where a transform of raw cells raises the guard's peaks: about the largest magnitude that it
/// reads. The vectors of channels lie `step` apart, so that with a step of 0 they all share one.
template <class S>
struct peak_vectors {
  S* data = nullptr;
  index_t step = 0;
};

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
  /// Where each vector has its own peak, the pass's inner loop must be the one over vectors.
  static void run(const S* from, S* to, const line_pass& pass, peak_vectors<S> peaks) {
    if constexpr (Matrix == winograd_matrix::input || Matrix == winograd_matrix::output_gradient) {
      const bool at_edge = pass.present.size() < Columns;
      const auto with = [&](auto kept) GRADKERN_INLINE {
        at_edge ? each_line<true, kept>(from, to, pass, peaks)
                : each_line<false, kept>(from, to, pass, peaks);
      };
      if (peaks.data == nullptr) return with(std::integral_constant<keeps, keeps::no_peak>{});
      if (peaks.step == 0) return with(std::integral_constant<keeps, keeps::one_peak>{});
      with(std::integral_constant<keeps, keeps::each_peak>{});
    } else {
      each_line<false, keeps::no_peak>(from, to, pass, peaks);
    }
  }

 private:
  enum class keeps { no_peak, one_peak, each_peak };

  static constexpr constant_matrix<S, Rows, Columns> matrix{Matrix};
  static constexpr int points = std::max(Rows, Columns);

  /// `pass` is a copy, which stores cannot alias.
  template <bool AtEdge, keeps Kept>
  GRADKERN_INLINE static void each_line(const S* from, S* to, const line_pass pass,
                                        peak_vectors<S> peaks) {
    const auto [inner, middle, outer] = pass.lines;
    batch peak = Kept == keeps::one_peak ? io::load(peaks.data) : batch(S{});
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
          if constexpr (Kept == keeps::one_peak) peak = larger(peak, peak_of(x));
          if constexpr (Kept == keeps::each_peak) {
            S* own = peaks.data + k * io::lanes;
            io::store(own, larger(io::load(own), peak_of(x)));
          }
        }
      }
    }
    if constexpr (Kept == keeps::one_peak) io::store(peaks.data, peak);
  }

  /// The input's first two points weigh every cell between them, by about 1 to 3. They stand for
  /// the cells at a third of the cost.
  GRADKERN_INLINE static batch peak_of(const batch (&x)[Columns]) {
    if constexpr (Matrix == winograd_matrix::input) {
      return larger(magnitude(matrix.times(0, x)), magnitude(matrix.times(1, x)));
    } else {
      batch peak = magnitude(x[0]);
      GRADKERN_UNROLL (c, Columns - 1) peak = larger(peak, magnitude(x[c + 1]));
      return peak;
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

template <class S, class Arch>
class cube_transform {
  using kernel = void (*)(const S*, S*, const line_pass&, peak_vectors<S>);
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

  /// For cubes with these strides, in which some cells are `present` on every axis. `channels` is
  /// a whole number of vectors, and at most `width()`. A pass skips the lines that are zero, and
  /// between the first and the last works in place.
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
                       axis == streamed_};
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

  /// What a cube with no cell present gives.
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
          if_it_exists<Matrix, I / most_points + 1, I % most_points + 1>()...};
    }
    (std::make_integer_sequence<int, most_points * most_points>{});
    return table[static_cast<std::size_t>((rows - 1) * most_points + columns - 1)];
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
