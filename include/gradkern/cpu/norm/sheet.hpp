// The two-dimensional blocks on which the norms' kernels work, and the walk along one of their
// lines.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "gradkern/cpu/strided.hpp"

namespace gradkern::detail::norms {

/// Contiguous rows of accumulators, `pitch` apart. Null stands for an absent tensor.
template <class S>
struct sheet {
  S* data = nullptr;
  index_t pitch = 0;

  operator sheet<const S>() const { return {data, pitch}; }
};

/// Which cells of a sheet have the same terms, and add to the same sums.
enum class lines { rows, columns };

struct sheet_shape {
  index_t rows = 0;
  index_t columns = 0;
  lines shared = lines::rows;
  /// The bytes from a cell to the one that takes its place in the next sheet, which is prefetched.
  /// Columns are walked against the order of memory, and the hardware cannot foresee that.
  std::uintptr_t ahead = 0;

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

  /// A walk's place in one sheet. Each load or store moves it on. With a `width`, only the first
  /// lanes are touched.
  template <class U>
  struct cursor {
    U* at;
    index_t step;
    std::uintptr_t ahead;

    explicit operator bool() const { return at != nullptr; }
    template <class... Width>
    GRADKERN_INLINE batch load(Width... width) {
      return io::load(next(), width...);
    }
    template <class... Width>
    GRADKERN_INLINE void store(batch value, Width... width) {
      io::store(next(), value, width...);
    }
    GRADKERN_INLINE U* next() {
      prefetch(reinterpret_cast<std::uintptr_t>(at) + ahead);
      return std::exchange(at, in_register(at + step));
    }
  };

  /// Calls `visit(walk)` for walks that cover a sheet.
  template <class Visit>
  GRADKERN_INLINE static void for_each(const sheet_shape shape, const Visit& visit) {
    line_walk w;
    w.along_row_ = shape.shared == lines::rows;
    w.ahead_ = shape.ahead;
    const index_t most = w.along_row_ ? max_vectors * lanes : max_vectors;
    for (; w.done_ < shape.line_length(); w.done_ += most) {
      w.length_ = std::min(most, shape.line_length() - w.done_);
      w.whole_ = w.along_row_ ? w.length_ / lanes : w.length_;
      w.width_ = w.along_row_ ? w.length_ % lanes : 0;
      w.partial_ = w.width_ > 0 ? 1 : 0;
      for (w.line_ = 0; w.line_ < shape.line_count(); w.line_ += w.along_row_ ? 1 : lanes) {
        if (!w.along_row_ && shape.columns - w.line_ < lanes) {
          w.width_ = shape.columns - w.line_;
          w.partial_ = std::exchange(w.whole_, 0);
        }
        visit(w);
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
    const index_t first = along_row_ ? line_ * cells.pitch + done_ : done_ * cells.pitch + line_;
    return {cells.data == nullptr ? nullptr : cells.data + first, along_row_ ? lanes : cells.pitch,
            ahead_};
  }

  /// From an array with an element for each line, which is padded to whole vectors.
  GRADKERN_INLINE batch term(const S* of_lines) const {
    return along_row_ ? batch(of_lines[line_]) : io::load(of_lines + line_);
  }

  /// Calls `body()` for each whole vector, and `body(width)` for each partial one.
  template <class Body>
  GRADKERN_INLINE void for_each_vector(const Body& body) const {
    for (index_t left = whole_; left > 0; --left) body();
    for (index_t left = partial_; left > 0; --left) body(width_);
  }

  /// For each lane, a value that is near the mean of its line, and equal to it if that is constant.
  /// A median of three cells is not led astray by one outlier.
  GRADKERN_INLINE batch rough_mean(const cursor<const S>& x) const {
    const auto median = [&](index_t count, auto... width) GRADKERN_INLINE {
      const batch a = io::load(x.at, width...);
      const batch b = io::load(x.at + count / 2 * x.step, width...);
      return max(min(a, b), min(max(a, b), io::load(x.at + (count - 1) * x.step, width...)));
    };
    if (whole_ == 0) return along_row_ ? batch(*x.at) : median(partial_, width_);
    if (!along_row_) return median(whole_);
    return fold_lanes(median(whole_), [](batch a, batch b) { return batch(S{0.5}) * (a + b); });
  }

 private:
  bool along_row_ = true;
  std::uintptr_t ahead_ = 0;
  index_t line_ = 0, done_ = 0, length_ = 0;
  index_t whole_ = 0, partial_ = 0, width_ = 0;
};

}  // namespace gradkern::detail::norms
