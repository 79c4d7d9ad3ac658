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
#include "gradkern/ops/conv/phase.hpp"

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

enum class copy_routine { rows, from_every_other, to_every_other, squares, transposed, elements };

/// The routine that suits a copy, the loops that it runs, and the three around it.
struct copy_plan {
  /// With `through_gaps`, the copy may touch the gaps of the first of `loops`.
  [[gnu::noinline]] copy_plan(std::array<loop, 5> loops, index_t lanes, bool changes_values,
                              bool through_gaps) {
    static_assert(max_vector_copy_step == 2, "only a step of 2 has routines of its own");
    const auto take = [&](auto* place) {
      if (place == loops.end()) return loop{};
      const loop taken = *place;
      std::shift_left(place, loops.end(), 1);
      loops.back() = {};
      return taken;
    };
    const auto find = [&](index_t loop::*side, index_t step) {
      return std::ranges::find(loops, step, side);
    };
    inner = take(loops.begin());
    auto* const across = find(&loop::from, 1);
    const bool pairs = through_gaps && !changes_values && inner.count > lanes;
    if (pairs && inner.from == 2 && inner.to == 1) {
      routine = copy_routine::from_every_other;
    } else if (pairs && inner.from == 1 && inner.to == 2) {
      routine = copy_routine::to_every_other;
    } else if (inner.to == 1 && inner.from == 1 && inner.count >= min_vector_copy) {
      routine = copy_routine::rows;
    } else if (inner.to == 1 && across != loops.end() &&
               std::min(inner.count, across->count) >= 2 &&
               std::max(inner.count, across->count) >= min_vector_copy) {
      routine = copy_routine::transposed;
    }
    outer = take(routine == copy_routine::transposed ? across : loops.begin());
    if (routine == copy_routine::transposed && !changes_values) {
      const auto longer = [&](const loop& row, index_t loop::*side) {
        const bool leaves_lanes_idle = row.count % lanes != 0 && row.count < 4 * lanes;
        return leaves_lanes_idle ? find(side, row.count) : loops.end();
      };
      const auto count = [&](const loop* more) { return more == loops.end() ? 1 : more->count; };
      const loop* written = longer(inner, &loop::to);
      const loop* read = longer(outer, &loop::from);
      if (written == read) written = loops.end();
      if (std::min(inner.count * count(written), outer.count * count(read)) >= lanes) {
        routine = copy_routine::squares;
        more_outer = take(longer(outer, &loop::from));
        more_inner = take(longer(inner, &loop::to));
      }
    }
    if (routine == copy_routine::elements && inner.count < 4 && inner.count < outer.count)
      std::swap(inner, outer);
    around = {loops[0], loops[1], loops[2]};
  }

  copy_routine routine = copy_routine::elements;
  /// In a transposing copy, the target is contiguous along `inner`, and the source along `outer`.
  loop inner, outer;
  /// For `squares`, the loops along which those two sides go on being contiguous, if there are any.
  loop more_inner, more_outer;
  std::array<loop, 3> around;
};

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
    const std::array<loop, 5> loops = copy_loops(from.sizes, from.strides, to.strides);
    const bool may_touch_gaps = between == gaps::ours && loops[0].count == from.sizes[4] &&
                                loops[0].from == from.strides[4] && loops[0].to == to.strides[4];
    const copy_plan plan(loops, lanes, output.changes_values(), may_touch_gaps);
    constexpr std::array routines{&rows,    &from_every_other, &to_every_other,
                                  &squares, &transposed,       &elements};
    const auto routine = routines[static_cast<std::size_t>(plan.routine)];
    const auto [a, b, c] = plan.around;
    for (index_t i = 0; i < c.count; ++i) {
      for (index_t j = 0; j < b.count; ++j) {
        for (index_t k = 0; k < a.count; ++k) {
          routine(from.data + i * c.from + j * b.from + k * a.from,
                  to.data + i * c.to + j * b.to + k * a.to, plan, output);
        }
      }
    }
  }

 private:
  /// Both sides are contiguous along the inner loop.
  static void rows(const From* from, To* to, const copy_plan& plan, output_op<scalar> output) {
    const loop inner = plan.inner;
    const loop outer = plan.outer;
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

  static void from_every_other(const From* from, To* to, const copy_plan& plan,
                               output_op<scalar> /*output*/) {
    const loop inner = plan.inner;
    const loop outer = plan.outer;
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

  static void to_every_other(const From* from, To* to, const copy_plan& plan,
                             output_op<scalar> /*output*/) {
    const loop inner = plan.inner;
    const loop outer = plan.outer;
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

  /// The offsets of `count` steps of two nested loops, from step `first` on.
  static void list_offsets(const loop& inner, const loop& outer, index_t loop::*side, index_t first,
                           index_t count, index_t* offsets) {
    index_t i = first % inner.count;
    index_t row = first / inner.count * outer.*side;
    for (index_t n = 0; n < count; ++n) {
      offsets[n] = row + i * inner.*side;
      if (++i < inner.count) continue;
      i = 0;
      row += outer.*side;
    }
  }

  /// Transposes whole squares. The last along each side overlaps the one before.
  static void squares(const From* from, To* to, const copy_plan& plan,
                      output_op<scalar> /*output*/) {
    const index_t written = plan.inner.count * plan.more_inner.count;
    const index_t read = plan.outer.count * plan.more_outer.count;
    // Rows that lie far apart evict each other from the cache. So walk along the rows of the side
    // with the larger pitch, and use up each of its cache lines at once.
    const bool along_source = std::abs(plan.inner.from) > std::abs(plan.outer.to);
    constexpr index_t most = 256;
    index_t sources[most];
    index_t targets[most];
    for (index_t i0 = 0; i0 < written; i0 += most) {
      i0 = std::min(i0, written - lanes);
      const index_t height = std::min(most, written - i0);
      list_offsets(plan.inner, plan.more_inner, &loop::from, i0, height, sources);
      for (index_t j0 = 0; j0 < read; j0 += most) {
        j0 = std::min(j0, read - lanes);
        const index_t width = std::min(most, read - j0);
        list_offsets(plan.outer, plan.more_outer, &loop::to, j0, width, targets);
        for (index_t a = 0; a < (along_source ? height : width); a += lanes) {
          for (index_t b = 0; b < (along_source ? width : height); b += lanes) {
            const index_t i = std::min(along_source ? a : b, height - lanes);
            const index_t j = std::min(along_source ? b : a, width - lanes);
            const From* source = in_register(from + j0 + j);
            To* target = in_register(to + i0 + i);
            batch square[lanes];
            GRADKERN_UNROLL (r, lanes) square[r] = in::load(source + sources[i + r]);
            transpose(square);
            GRADKERN_UNROLL (r, lanes) out::store(target + targets[j + r], square[r]);
          }
        }
      }
    }
  }

  /// Transposes a block that is narrower than a vector, or whose values change.
  static void transposed(const From* from, To* to, const copy_plan& plan,
                         output_op<scalar> output) {
    loop written = plan.inner;
    loop read = plan.outer;
    if (!output.changes_values()) {
      if (read.count < lanes && written.from == read.count) from_packed(from, to, written, read);
      if (written.count < lanes && read.to == written.count) to_packed(from, to, written, read);
    }
    const bool along_source = std::abs(written.from) > std::abs(read.to);
    for (index_t a = 0; a < (along_source ? written.count : read.count); a += lanes) {
      for (index_t b = 0; b < (along_source ? read.count : written.count); b += lanes) {
        const index_t i = along_source ? a : b;
        const index_t j = along_source ? b : a;
        corner(from + i * written.from + j, to + j * read.to + i,
               {std::min<index_t>(written.count - i, lanes), written.from},
               {std::min<index_t>(read.count - j, lanes), 1, read.to}, output);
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
  static void elements(const From* from, To* to, const copy_plan& plan, output_op<scalar> output) {
    const loop inner = plan.inner;
    const loop outer = plan.outer;
    for (index_t row = 0; row < outer.count; ++row) {
      const From* source = from + row * outer.from;
      To* target = to + row * outer.to;
      const auto each = [&](const output_op<scalar>& op) GRADKERN_INLINE {
        for (index_t i = 0; i < inner.count; ++i)
          op.store(target + i * inner.to, widen(source[i * inner.from]));
      };
      // The two usual cases get loops without a test.
      output.clamps       ? each(output)
      : output.accumulate ? each(output_op<scalar>(true))
                          : each(output_op<scalar>());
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

/// Sets each cell of `to`.
template <class Arch, class S>
[[gnu::noinline]] void fill_block(const volume<S>& to, S value) {
  using io = simd<S, Arch>;
  const std::array<loop, 5> loops = copy_loops(to.sizes, to.strides, to.strides);
  const index_t count = loops[0].count;
  for (index_t i = 0; i < loops[4].count; ++i) {
    for_each_index(
        {loops[3].count, loops[2].count, loops[1].count}, [&](index_t j, index_t k, index_t m) {
          S* row = to.data + i * loops[4].to + j * loops[3].to + k * loops[2].to + m * loops[1].to;
          if (loops[0].to == 1 && count >= io::lanes) {
            for (index_t at = 0; at < count - io::lanes; at += io::lanes)
              io::store(row + at, value);
            io::store(row + count - io::lanes, value);
          } else {
            for (index_t at = 0; at < count; ++at) row[at * loops[0].to] = value;
          }
        });
  }
}

}  // namespace gradkern::detail
