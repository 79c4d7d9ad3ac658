// The two-dimensional blocks on which the norms' kernels work, and the walk along one of their
// lines.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gradkern/cpu/strided.hpp"

namespace gradkern::detail::norms {

/// Contiguous rows of accumulators, `pitch` apart. Null stands for an absent tensor.
template <class S>
struct sheet {
  S* data = nullptr;
  index_t pitch = 0;
  index_t ahead = 0;  // from an element to the one in the next sheet that takes its place

  operator sheet<const S>() const { return {data, pitch, ahead}; }
};

/// Which cells of a sheet have the same terms, and add to the same sums.
enum class lines { rows, columns };

struct sheet_shape {
  index_t rows = 0;
  index_t columns = 0;
  lines shared = lines::rows;

  index_t line_count() const { return shared == lines::rows ? rows : columns; }
  index_t line_length() const { return shared == lines::rows ? columns : rows; }
};

/// A run of vectors under one vector of terms. Along a row all lanes belong to one line. Down the
/// columns each lane has a line of its own. A kernel's inner loop cannot tell the two apart.
template <class S, class Arch>
class line_walk {
  using io = simd<S, Arch>;
  using batch = typename io::batch;
  static constexpr index_t lanes = io::lanes;

 public:
  /// The most vectors in a walk, which bounds the error of a sum that is kept in `S`.
  static constexpr index_t max_vectors = 128;

  /// A walk's place in one sheet. With a `width`, only the first lanes are read or written.
  template <class U>
  struct cursor {
    U* data;
    index_t first, step, ahead;

    explicit operator bool() const { return data != nullptr; }
    template <class... Width>
    GRADKERN_INLINE batch load(index_t i, Width... width) const {
      return io::load(touch(i), width...);
    }
    template <class... Width>
    GRADKERN_INLINE void store(index_t i, batch value, Width... width) const {
      io::store(touch(i), value, width...);
    }
    /// Columns are walked against the order of memory, which the hardware's prefetcher cannot
    /// follow.
    GRADKERN_INLINE U* touch(index_t i) const {
      U* cell = data + (first + i * step);
      prefetch(reinterpret_cast<std::uintptr_t>(cell) +
               static_cast<std::uintptr_t>(ahead) * sizeof(S));
      return cell;
    }
  };

  /// Calls `visit(walk)` for walks that cover a sheet.
  template <class Visit>
  GRADKERN_INLINE static void for_each(const sheet_shape& shape, const Visit& visit) {
    const bool along_rows = shape.shared == lines::rows;
    const index_t most = along_rows ? max_vectors * lanes : max_vectors;
    for (index_t done = 0; done < shape.line_length(); done += most) {
      const index_t length = std::min(most, shape.line_length() - done);
      for (index_t line = 0; line < shape.line_count(); line += along_rows ? 1 : lanes) {
        visit(line_walk(along_rows, line, done, length, std::min(lanes, shape.columns - line)));
      }
    }
  }

  bool along_row() const { return along_row_; }
  /// The number of the first line, and the cells of each line before this walk and in it.
  index_t line() const { return line_; }
  index_t done() const { return done_; }
  index_t length() const { return length_; }

  template <class U>
  GRADKERN_INLINE cursor<U> on(const sheet<U>& cells) const {
    if (along_row_) return {cells.data, line_ * cells.pitch + done_, lanes, cells.ahead};
    return {cells.data, done_ * cells.pitch + line_, cells.pitch, cells.ahead};
  }

  /// From an array with an element for each line, which is padded to whole vectors.
  GRADKERN_INLINE batch term(const S* of_lines) const {
    return along_row_ ? batch(of_lines[line_]) : io::load(of_lines + line_);
  }

  /// Calls `body(i)` for each whole vector, and `body(i, width)` for each partial one.
  template <class Body>
  GRADKERN_INLINE void for_each_vector(const Body& body) const {
    for (index_t i = 0; i < whole_; ++i) body(i);
    for (index_t i = whole_; i < vectors_; ++i) body(i, width_);
  }

  /// For each lane, a value that is near the mean of its line, and equal to it if that is constant.
  GRADKERN_INLINE batch rough_mean(const cursor<const S>& x) const {
    const batch half(S{0.5});
    if (whole_ == 0 && along_row_) return batch(x.data[x.first]);
    if (whole_ == 0) return half * x.load(0, width_) + half * x.load(vectors_ - 1, width_);
    const batch ends = half * x.load(0) + half * x.load(whole_ - 1);
    return along_row_ ? fold_lanes(ends, [&](batch a, batch b) { return half * (a + b); }) : ends;
  }

 private:
  line_walk(bool along_row, index_t line, index_t done, index_t length, index_t columns)
      : along_row_(along_row),
        line_(line),
        done_(done),
        length_(length),
        whole_(along_row          ? length / lanes
               : columns == lanes ? length
                                  : 0),
        vectors_(along_row ? (length + lanes - 1) / lanes : length),
        width_(along_row ? length % lanes : columns) {}

  bool along_row_;
  index_t line_, done_, length_;
  index_t whole_, vectors_, width_;
};

}  // namespace gradkern::detail::norms
