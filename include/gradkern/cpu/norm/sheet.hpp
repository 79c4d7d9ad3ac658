// The two-dimensional blocks on which the norms' kernels work, and the walk along their lines.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <utility>

#include "gradkern/core/aligned_buffer.hpp"
#include "gradkern/cpu/strided.hpp"

namespace gradkern::detail::norms {

/// Contiguous rows of accumulators, `pitch` apart. Null stands for an absent tensor.
template <class S>
struct sheet {
  S* data = nullptr;
  index_t pitch = 0;
  /// Whether stores pass the caches by. Each row must then be whole cache lines.
  bool streams = false;

  operator sheet<const S>() const { return {data, pitch}; }
};

/// Which cells of a sheet have the same terms, and add to the same sums.
enum class lines { rows, columns };

/// The most vectors in a walk, which bounds the error of a sum that is kept in the accumulator
/// type.
inline constexpr index_t max_vectors = 128;

struct sheet_shape {
  index_t rows = 0;
  index_t columns = 0;
  lines shared = lines::rows;
  /// How far ahead to prefetch, in bytes, and whether the rows lie back to back in memory.
  index_t ahead = 0;
  bool dense = false;
  /// The most rows in a walk down the columns.
  index_t walk_rows = max_vectors;

  index_t line_count() const { return shared == lines::rows ? rows : columns; }
  index_t line_length() const { return shared == lines::rows ? columns : rows; }
};

/// A run of vectors under one vector of terms. Along a row all lanes belong to one line. Down the
/// columns each lane has a line of its own. A kernel's inner loop cannot tell the two apart.
///
/// A *band* is `lanes` neighbouring lines, and so has one walk down the columns or many along rows.
template <class S, class Arch>
class line_walk {
  using io = simd<S, Arch>;
  using batch = typename io::batch;
  static constexpr index_t lanes = io::lanes;

 public:
  /// Down the columns, a cache line that streams in two halves would go to memory twice. So every
  /// other walk leaves its vectors here, and the next one stores both.
  static constexpr bool splits_lines = sizeof(batch) == cache_line / 2;
  using held_vectors = S[splits_lines ? max_vectors * lanes : 1];

  /// A walk's place in one sheet. Each load or store moves it on. With a `width`, only the first
  /// lanes are touched.
  template <class U>
  struct cursor {
    U* at;
    index_t step;
    index_t ahead = 0, drift = 0;
    bool streams = false;
    const S* held = nullptr;

    explicit operator bool() const { return at != nullptr; }
    template <class... Width>
    GRADKERN_INLINE batch load(Width... width) {
      fetch_ahead();
      const batch value = io::load(at, width...);
      advance();
      return value;
    }
    template <class... Width>
    GRADKERN_INLINE void store(batch value, Width... width) {
      if (can_stream<batch> && sizeof...(Width) == 0 && streams) [[unlikely]] {
        if (splits_lines && held != nullptr) {
          store_streaming(at - lanes, io::load(std::exchange(held, held + lanes)));
        }
        store_streaming(at, value);
      } else {
        fetch_ahead();
        io::store(at, value, width...);
      }
      advance();
    }
    GRADKERN_INLINE void advance() {
      at = in_register(at + step);
      ahead += drift;
    }
    GRADKERN_INLINE void fetch_ahead() const {
      prefetch<1>(reinterpret_cast<std::uintptr_t>(at) + static_cast<std::uintptr_t>(ahead));
    }
  };

  /// Calls `visit(walk)` for walks that cover a sheet. A band's walks come one after another.
  template <class Visit>
  GRADKERN_INLINE static void for_each(const sheet_shape shape, const Visit& visit) {
    constexpr index_t size = sizeof(S);
    line_walk w;
    w.along_row_ = shape.shared == lines::rows;
    w.lines_ = shape.line_count();
    w.ahead_ = shape.ahead;
    // Columns run against the order of memory. The next sheet is fetched in that order all the
    // same.
    const bool fetches_in_order = !w.along_row_ && shape.dense;
    w.drift_ = fetches_in_order ? (lanes - shape.columns) * size : 0;
    const index_t most = w.along_row_ ? max_vectors * lanes : shape.walk_rows;
    for (; w.done_ < shape.line_length(); w.done_ += most) {
      w.length_ = std::min(most, shape.line_length() - w.done_);
      w.whole_ = w.along_row_ ? w.length_ / lanes : w.length_;
      w.width_ = w.along_row_ ? w.length_ % lanes : 0;
      w.partial_ = w.width_ > 0 ? 1 : 0;
      for (w.line_ = 0; w.line_ < w.lines_; w.line_ += w.along_row_ ? 1 : lanes) {
        if (!w.along_row_ && w.lines_ - w.line_ < lanes) {
          w.width_ = w.lines_ - w.line_;
          w.partial_ = std::exchange(w.whole_, 0);
        }
        if (fetches_in_order) w.ahead_ = shape.ahead + w.line_ * (w.length_ - 1) * size;
        visit(w);
      }
    }
  }

  /// The same, compiled apart for rows and for columns, which makes a short walk cheaper to start.
  template <class Visit>
  GRADKERN_INLINE static void for_each_short(sheet_shape shape, const Visit& visit) {
    unroll<2>([&](auto i) GRADKERN_INLINE {
      if (shape.shared == static_cast<lines>(i())) for_each(shape, visit);
    });
  }

  bool along_row() const { return along_row_; }
  /// The number of the first line, and the cells of each line before this walk and in it.
  index_t line() const { return line_; }
  index_t done() const { return done_; }
  index_t length() const { return length_; }
  /// The lines of its band, and whether it is that band's last walk.
  interval band() const { return {line_ & -lanes, std::min((line_ & -lanes) + lanes, lines_)}; }
  bool ends_band() const { return !along_row_ || line_ + 1 == band().end; }

  template <class U>
  GRADKERN_INLINE cursor<U> on(const sheet<U>& cells) const {
    const index_t first = along_row_ ? line_ * cells.pitch + done_ : done_ * cells.pitch + line_;
    return {cells.data == nullptr ? nullptr : cells.data + first, along_row_ ? lanes : cells.pitch,
            ahead_, drift_};
  }
  /// For an output. All walks over its sheet share `held`.
  GRADKERN_INLINE cursor<S> on(const sheet<S>& cells, held_vectors& held) const {
    cursor<S> place = on(cells);
    place.streams = cells.streams;
    if (splits_lines && cells.streams && !along_row_) {
      if ((line_ & lanes) == 0) return {held, lanes};
      place.held = held;
    }
    return place;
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
  /// A median of three cells is not led astray by one outlier. A long row, where a poor choice
  /// would cost more, takes the mean of such medians.
  GRADKERN_INLINE batch rough_mean(const cursor<const S>& x) const {
    const auto median = [](index_t count, const auto& cell) GRADKERN_INLINE {
      const batch first = cell(0);
      const batch last = cell(count - 1);
      return max(min(first, last), min(max(first, last), cell(count >> 1)));
    };
    const auto whole = [&](index_t i) GRADKERN_INLINE { return io::load(x.at + i * x.step); };
    const auto partial = [&](index_t i)
                             GRADKERN_INLINE { return io::load(x.at + i * x.step, width_); };
    if (!along_row_) return whole_ > 0 ? median(whole_, whole) : median(partial_, partial);
    if (length_ < max_vectors) return median(length_, [&](index_t i) { return batch(x.at[i]); });
    return fold_lanes(median(whole_, whole) * batch(S{1} / lanes), std::plus<>{});
  }

 private:
  bool along_row_ = true;
  index_t ahead_ = 0, drift_ = 0;
  index_t lines_ = 0, line_ = 0, done_ = 0, length_ = 0;
  index_t whole_ = 0, partial_ = 0, width_ = 0;
};

}  // namespace gradkern::detail::norms
