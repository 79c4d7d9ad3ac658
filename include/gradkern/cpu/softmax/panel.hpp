// Packs rows into a panel in scratch memory, with one row on each lane, and unpacks the results.
//
// Rows along a strided axis already lie side by side, and move as strips. Contiguous rows are
// transposed in squares of vectors, or by a few shuffles if they are 2 to 4 long with no gaps.
#pragma once

#include <algorithm>
#include <cstddef>
#include <type_traits>

#include "gradkern/cpu/softmax/walks.hpp"

namespace gradkern::detail::rowwise {

/// Some rows of one operand. In scratch, each `lanes` of them make a column of `length` vectors.
template <class T, class Arch>
struct panel {
  using ops = simd<T, Arch>;
  using batch = typename ops::batch;
  static constexpr index_t lanes = ops::lanes;

  index_t rows, row_step;  // their number, and the stride between them
  index_t length, step;    // of a row, and the stride along it

  /// The cache lines to prefetch for a panel of this shape at `start`.
  prefetch_run prefetch_run_at(const T* start) const {
    constexpr index_t bytes = sizeof(T);
    return {reinterpret_cast<std::uintptr_t>(start), (step == 1 ? lanes : step) * bytes,
            lanes * row_step * bytes};
  }

  [[gnu::noinline]] static void load(panel p, const T* from, batch* to) {
    if (p.step != 1) {
      return p.for_each_strip([&](const auto& part, index_t at, index_t i)
                                  GRADKERN_INLINE { to[i] = part.load(from + at); });
    }
    const index_t done = p.for_each_packed([&]<int Length>(index_t row) GRADKERN_INLINE {
      batch packed[std::size_t{Length}];
      unroll<Length>(
          [&](auto i) GRADKERN_INLINE { packed[i] = ops::load(from + row * Length + i * lanes); });
      unroll<Length>([&](auto i)
                         GRADKERN_INLINE { to[row / lanes * Length + i] = unzip<i>(packed); });
    });
    p.for_each_square(done, [&](index_t at, index_t i, auto height, auto width) GRADKERN_INLINE {
      batch square[lanes];
      unroll<lanes>([&](auto r) GRADKERN_INLINE {
        const T* row = from + at + std::min<index_t>(r, height - 1) * p.row_step;
        square[r] = contiguous_strip<T, Arch>(width).load(row);
      });
      transpose(square);
      unroll<lanes>([&](auto k) GRADKERN_INLINE {
        if (k < p.length) to[i + k] = square[k];
      });
    });
  }

  [[gnu::noinline]] static void store(panel p, const batch* from, T* to) {
    if (p.step != 1) {
      return p.for_each_strip([&](const auto& part, index_t at, index_t i)
                                  GRADKERN_INLINE { part.store(to + at, from[i]); });
    }
    const index_t done = p.for_each_packed([&]<int Length>(index_t row) GRADKERN_INLINE {
      batch column[std::size_t{Length}];
      unroll<Length>([&](auto i) GRADKERN_INLINE { column[i] = from[row / lanes * Length + i]; });
      unroll<Length>([&](auto i) GRADKERN_INLINE {
        ops::store(to + row * Length + i * lanes, zip<i>(column));
      });
    });
    p.for_each_square(done, [&](index_t at, index_t i, auto height, auto width) GRADKERN_INLINE {
      batch square[lanes];
      unroll<lanes>([&](auto k) GRADKERN_INLINE {
        square[k] = from[i + std::min<index_t>(k, p.length - 1)];
      });
      transpose(square);
      unroll<lanes>([&](auto r) GRADKERN_INLINE {
        if (r < height) contiguous_strip<T, Arch>(width).store(to + at + r * p.row_step, square[r]);
      });
    });
  }

 private:
  /// A strided axis: calls `move(strip, offset, vector)`, reading across all rows before the next
  /// step along them, so that memory is met in long runs.
  template <class Move>
  GRADKERN_INLINE void for_each_strip(const Move& move) const {
    const strip<T, Arch> whole(row_step, lanes);
    const strip<T, Arch> tail(row_step, rows % lanes);
    for (index_t i = 0; i < length; ++i) {
      index_t at = i * step;
      index_t vector = i;
      for (index_t left = rows / lanes; left > 0;
           --left, at += lanes * row_step, vector += length) {
        move(whole, at, vector);
      }
      if (rows % lanes != 0) move(tail, at, vector);
    }
  }

  /// Rows of 2 to 4 with no gaps, several to a vector: calls `move<length>(first row)` for each
  /// whole column. Returns how many rows that served.
  template <class Move>
  GRADKERN_INLINE index_t for_each_packed(const Move& move) const {
    index_t row = 0;
    unroll<3>([&](auto i) GRADKERN_INLINE {
      constexpr int packed = i + 2;
      if (length != packed || row_step != packed) return;
      for (; row + lanes <= rows; row += lanes) move.template operator()<packed>(row);
    });
    return row;
  }

  /// Other contiguous rows: calls `move(offset, vector, height, width)` for each square to
  /// transpose. Squares are whole wherever they can be. The last of a long row overlaps the one
  /// before, and a short row with no gap after it runs on into rows that are stored later.
  template <class Move>
  GRADKERN_INLINE void for_each_square(index_t row, const Move& move) const {
    const index_t width = std::min(lanes, length);
    const auto along = [&](auto height, auto moved) GRADKERN_INLINE {
      for (index_t next = 0; next < length; next += lanes) {
        const index_t i = std::min(next, length - width);
        move(row * row_step + i, row / lanes * length + i, height, moved);
      }
    };
    const std::integral_constant<index_t, lanes> whole;
    const index_t overrun = width == lanes ? 0 : row_step == length ? lanes : rows;
    for (; row + lanes + overrun <= rows; row += lanes) along(whole, whole);
    for (; row < rows; row += lanes) along(std::min(lanes, rows - row), width);
  }
};

}  // namespace gradkern::detail::rowwise
