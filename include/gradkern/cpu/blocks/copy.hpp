// Copies a block between any two layouts and dtypes, transposing in registers where it must.
//
// Micro-kernels work on one layout. A tensor that lies otherwise passes through this copy, one
// cache-sized block at a time, and that is all that channels-first or odd strides cost.
#pragma once

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "gradkern/core/window.hpp"
#include "gradkern/cpu/blocks/loops.hpp"
#include "gradkern/cpu/blocks/output_op.hpp"
#include "gradkern/cpu/simd.hpp"

namespace gradkern::detail {

/// Who owns the elements between those of a strided row. If they are `ours`, a copy may load them
/// and store them back unchanged, and so can move a row with a step of 2 as vectors.
enum class gaps { foreign, ours };

/// Who owns the gaps of a block that takes every other cell of `whole`'s rows. If those rows are
/// contiguous, the gaps are cells of `whole`, which the calling task must own.
template <class T>
gaps gaps_of(const volume<T>& whole) {
  return whole.strides[4] == 1 ? gaps::ours : gaps::foreign;
}

/// A copy moves vectors only if one of its two inner loops is at least this long.
inline constexpr index_t min_vector_copy = 3;
/// A strided row moves as vectors only up to this step. Beyond it, elements move one by one.
inline constexpr index_t max_vector_copy_step = 2;

/// Reduces a copy to five loops, and runs the inner two with the best of five routines.
template <class From, class To, class Arch>
class block_copier {
  using in = simd<From, Arch>;
  using out = simd<To, Arch>;
  using scalar = typename in::scalar;
  using batch = typename in::batch;
  static constexpr int lanes = in::lanes;

 public:
  static void copy(const volume<const From>& from, const volume<To>& to,
                   const output_op<scalar>& output, gaps between) {
    if (from.size() == 0) return;
    std::array<loop, 5> loops = copy_loops(from.sizes, from.strides, to.strides);
    const bool may_touch_gaps = between == gaps::ours && loops[0].count == from.sizes[4] &&
                                loops[0].from == from.strides[4] && loops[0].to == to.strides[4];
    const auto plane = choose_plane(loops, may_touch_gaps && !output.changes_values());
    for (index_t i = 0; i < loops[4].count; ++i) {
      for (index_t j = 0; j < loops[3].count; ++j) {
        for (index_t k = 0; k < loops[2].count; ++k) {
          plane(from.data + i * loops[4].from + j * loops[3].from + k * loops[2].from,
                to.data + i * loops[4].to + j * loops[3].to + k * loops[2].to, loops[0], loops[1],
                output);
        }
      }
    }
  }

 private:
  /// Picks the routine for the two inner loops, and moves the loops that it wants there.
  static auto choose_plane(std::array<loop, 5>& loops, bool through_gaps) {
    static_assert(max_vector_copy_step == 2, "only a step of 2 has routines of its own");
    if (through_gaps && loops[0].count > lanes) {
      if (loops[0].from == 2 && loops[0].to == 1) return &from_every_other;
      if (loops[0].from == 1 && loops[0].to == 2) return &to_every_other;
    }
    const bool writes_rows = loops[0].to == 1 && loops[0].count >= min_vector_copy;
    if (writes_rows && loops[0].from == 1) return &rows;
    const auto across = std::ranges::find_if(loops.begin() + 1, loops.end(),
                                             [](const loop& l) { return l.from == 1; });
    if (loops[0].to == 1 && across != loops.end() && std::min(loops[0].count, across->count) >= 2 &&
        std::max(loops[0].count, across->count) >= min_vector_copy) {
      std::rotate(loops.begin() + 1, across, across + 1);
      return &transposed;
    }
    if (loops[0].count < 4 && loops[0].count < loops[1].count) std::swap(loops[0], loops[1]);
    return &elements;
  }

  /// Both sides are contiguous along the inner loop.
  static void rows(const From* from, To* to, loop inner, loop outer, output_op<scalar> output) {
    const index_t whole = inner.count / lanes * lanes;
    const index_t tail = inner.count - whole;
    if (!output.changes_values() && whole > 0) {
      // The last vector of a row overlaps the one before, which is cheaper than a partial one.
      const index_t end = inner.count - lanes;
      for (index_t row = 0; row < outer.count; ++row) {
        const From* source = from + row * outer.from;
        To* target = to + row * outer.to;
        for (index_t i = 0; i < end; i += lanes) out::store(target + i, in::load(source + i));
        out::store(target + end, in::load(source + end));
      }
      return;
    }
    for (index_t row = 0; row < outer.count; ++row) {
      const From* source = from + row * outer.from;
      To* target = to + row * outer.to;
      for (index_t i = 0; i < whole; i += lanes) output.store(target + i, in::load(source + i));
      if (tail > 0) output.store(target + whole, in::load(source + whole, tail), tail);
    }
  }

  // In the next two routines one side has a step of 2. Their last pair of vectors starts one
  // element early, on a gap, so that it does not reach past the row's last element.

  static void from_every_other(const From* from, To* to, loop inner, loop outer,
                               output_op<scalar> /*output*/) {
    const index_t end = inner.count - lanes;
    for (index_t row = 0; row < outer.count; ++row) {
      const From* source = from + row * outer.from;
      To* target = to + row * outer.to;
      const auto step = [&](index_t i, auto odd) GRADKERN_INLINE {
        const From* pair = source + 2 * i - odd;
        out::store(target + i, deinterleave<odd>(in::load(pair), in::load(pair + lanes)));
      };
      for (index_t i = 0; i < end; i += lanes) step(i, std::false_type{});
      step(end, std::true_type{});
    }
  }

  static void to_every_other(const From* from, To* to, loop inner, loop outer,
                             output_op<scalar> /*output*/) {
    const index_t end = inner.count - lanes;
    for (index_t row = 0; row < outer.count; ++row) {
      const From* source = from + row * outer.from;
      To* target = to + row * outer.to;
      const auto merged = [&](index_t i, auto odd, auto half) GRADKERN_INLINE {
        return shuffle(out::load(target + 2 * i - odd + half * lanes), in::load(source + i),
                       [](int lane) {
                         return lane % 2 == decltype(odd)::value
                                    ? lanes + (decltype(half)::value * lanes + lane) / 2
                                    : lane;
                       });
      };
      // Load the tail before the loop stores: a load that straddles two recent stores stalls.
      batch tail[2];
      unroll<2>([&](auto half)
                    GRADKERN_INLINE { tail[half] = merged(end, std::true_type{}, half); });
      for (index_t i = 0; i < end; i += lanes) {
        unroll<2>([&](auto half) GRADKERN_INLINE {
          out::store(target + 2 * i + half * lanes, merged(i, std::false_type{}, half));
        });
      }
      unroll<2>([&](auto half) GRADKERN_INLINE {
        out::store(target + 2 * end - 1 + half * lanes, tail[half]);
      });
    }
  }

  /// The target is contiguous along the loop `written`, and the source along `read`.
  static void transposed(const From* from, To* to, loop written, loop read,
                         output_op<scalar> output) {
    if (!output.changes_values()) {
      if (read.count < lanes && written.from == read.count) from_packed(from, to, written, read);
      if (written.count < lanes && read.to == written.count) to_packed(from, to, written, read);
    }
    // Rows that lie far apart evict each other from the cache. So walk along the rows of the side
    // with the larger pitch, and use up each of its cache lines at once.
    const bool along_source = std::abs(written.from) > std::abs(read.to);
    const index_t outer = along_source ? written.count : read.count;
    const index_t inner = along_source ? read.count : written.count;
    const bool whole = !output.changes_values() && std::min(outer, inner) >= lanes;
    for (index_t a = 0; a < outer; a += lanes) {
      for (index_t b = 0; b < inner; b += lanes) {
        index_t i = along_source ? a : b;
        index_t j = along_source ? b : a;
        if (whole) {
          i = std::min(i, written.count - lanes);
          j = std::min(j, read.count - lanes);
          square(from + i * written.from + j, written.from, to + j * read.to + i, read.to);
        } else {
          corner(from + i * written.from + j, to + j * read.to + i,
                 {std::min<index_t>(written.count - i, lanes), written.from},
                 {std::min<index_t>(read.count - j, lanes), 1, read.to}, output);
        }
      }
    }
  }

  // Rows that are shorter than a vector, and lie back to back, move as whole vectors that overlap
  // the following rows. The next two routines stop before a vector would pass the end of the block,
  // and advance their arguments to what remains.

  static void from_packed(const From*& from, To*& to, loop& written, loop read) {
    const index_t count = read.count;
    for (; (written.count - lanes + 1) * count >= lanes; written.count -= lanes) {
      batch rows[lanes];
      GRADKERN_UNROLL (r, lanes) rows[r] = in::load(from + r * count);
      transpose(rows);
      GRADKERN_UNROLL (r, lanes - 1)
        if (r < count) out::store(to + r * read.to, rows[r]);
      from += lanes * count;
      to += lanes;
    }
  }

  static void to_packed(const From*& from, To*& to, loop written, loop& read) {
    const index_t count = written.count;
    for (; (read.count - lanes + 1) * count >= lanes; read.count -= lanes) {
      batch rows[lanes];
      GRADKERN_UNROLL (r, lanes)
        rows[r] = r < count ? in::load(from + r * written.from) : batch(scalar{});
      transpose(rows);
      GRADKERN_UNROLL (r, lanes) out::store(to + r * count, rows[r]);
      from += lanes;
      to += lanes * count;
    }
  }

  GRADKERN_INLINE static void square(const From* from, index_t from_pitch, To* to,
                                     index_t to_pitch) {
    batch rows[lanes];
    GRADKERN_UNROLL (r, lanes) rows[r] = in::load(from + r * from_pitch);
    transpose(rows);
    GRADKERN_UNROLL (r, lanes) out::store(to + r * to_pitch, rows[r]);
  }

  /// Transposes a square that may be partial, and applies `output`.
  static void corner(const From* from, To* to, loop written, loop read, output_op<scalar> output) {
    batch rows[lanes];
    GRADKERN_UNROLL (r, lanes)
      rows[r] = r < written.count ? in::load(from + r * written.from, read.count) : batch(scalar{});
    transpose(rows);
    for (index_t r = 0; r < read.count; ++r) {
      written.count == lanes ? output.store(to + r * read.to, rows[r])
                             : output.store(to + r * read.to, rows[r], written.count);
    }
  }

  /// The scalar routine, for any strides.
  static void elements(const From* from, To* to, loop inner, loop outer, output_op<scalar> output) {
    for (index_t row = 0; row < outer.count; ++row) {
      const From* source = from + row * outer.from;
      To* target = to + row * outer.to;
      for (index_t i = 0; i < inner.count; ++i) {
        output.store(target + i * inner.to, widen(source[i * inner.from]));
      }
    }
  }
};

/// Copies `from` to the cells of `to` that have the same indices, through `output`.
template <class Arch, class From, class To>
[[gnu::noinline]] void copy_block(const volume<From>& from, const volume<To>& to,
                                  const output_op<accumulator_t<To>>& output = {},
                                  gaps between = gaps::foreign) {
  block_copier<std::remove_const_t<From>, To, Arch>::copy(from, to, output, between);
}

}  // namespace gradkern::detail
