// The kernels that serve all four formulas. Each runs one stage of a formula on a group of rows:
//
//   for each row, or for each vector's worth of rows:
//     pass 1: the maximum                                    reads memory, and fills the cache
//     pass 2: the terms and their sum, prefetching the next rows and the output
//     pass 3: the results
//
// The exponentials of pass 2 leave memory idle, which is why the prefetching is there. Softmax
// keeps them in scratch, so that pass 3 only multiplies. A row and its terms stay in L2, a panel of
// short rows in L1, and four partial sums in registers (reduce.hpp).
//
// A kernel also tells run.hpp how to cut a problem for it: `chunks`, `scratch_vectors`, and
// `group_rows(length, share)`, the rows in a task, where `share` would give each thread one task.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

#include "gradkern/cpu/softmax/panel.hpp"
#include "gradkern/cpu/softmax/stages.hpp"
#include "gradkern/cpu/softmax/walks.hpp"

namespace gradkern::detail::rowwise {

/// Rows longer than `longest_whole` are cut into chunks of `length` elements, `rows` rows at a
/// time.
struct chunking {
  index_t longest_whole;
  index_t length = 0;
  index_t rows = 0;
};

/// One contiguous row at a time, along the lanes.
template <class T, class Arch, class Formula>
struct row_kernel {
  using batch = typename simd<T, Arch>::batch;
  static constexpr index_t lanes = batch::size;

  /// The terms that are kept of a whole row should fit in L2.
  static constexpr chunking chunks{arch_traits<Arch>::l2_bytes / index_t{sizeof(batch)} * lanes,
                                   2048, 1};

  static index_t group_rows(index_t /*length*/, index_t share) { return share; }
  static index_t scratch_vectors(index_t /*rows*/, index_t length) {
    return Formula::reuses_terms ? ceil_div(length, lanes) : 0;
  }

  // Arguments come by value because a vector store may alias anything that is not local.
  [[gnu::noinline]] static void run(const Formula formula, const row_group<T> group,
                                    softmax_stage todo, summary<batch>* total, batch* scratch) {
    for (index_t i = 0; i < group.across.size; ++i) {
      const auto prefetch = [upcoming = needed_next(group, i, todo)](index_t offset)
                                GRADKERN_INLINE {
                                  __builtin_prefetch(upcoming[0] + offset);
                                  __builtin_prefetch(upcoming[1] + offset);
                                };
      const row_walk<T, Arch, decltype(prefetch)> walk(
          group.row(i), group.along.size, prefetch,
          todo == softmax_stage::both ? scratch : nullptr);
      run_stage(formula, walk, todo, total);
    }
  }

 private:
  /// Two runs of memory to fetch while row `i` is busy with its exponentials.
  GRADKERN_INLINE static std::array<const T*, 2> needed_next(const row_group<T>& group, index_t i,
                                                             softmax_stage todo) {
    if (todo == softmax_stage::both) return {group.row(i + 1).in[0], group.row(i).out};
    const softmax_cursor<T> next = group.row(i).moved(group.along, chunks.length);
    return {next.in[0], todo == softmax_stage::write ? next.out : next.in[1]};
  }
};

/// One strided row at a time, through a contiguous copy.
template <class T, class Arch, class Formula>
struct gathering_kernel : row_kernel<accumulator_t<T>, Arch, Formula> {
  using scalar = accumulator_t<T>;
  using contiguous = row_kernel<scalar, Arch, Formula>;
  using batch = typename contiguous::batch;

  static index_t scratch_vectors(index_t /*rows*/, index_t length) {
    return 2 * ceil_div(length, contiguous::lanes);  // two inputs, or one and what is kept
  }

  static void run(const Formula formula, const row_group<T> group, softmax_stage todo,
                  summary<batch>* total, batch* scratch) {
    const auto [length, steps] = group.along;
    batch* second = scratch + ceil_div(length, contiguous::lanes);
    scalar* copies[] = {reinterpret_cast<scalar*>(scratch), reinterpret_cast<scalar*>(second)};
    const row_group<scalar> copy{
        {{copies[0], copies[Formula::inputs - 1]}, copies[0]}, {length, {1, 1, 1}}, {}};
    for (index_t r = 0; r < group.across.size; ++r) {
      const softmax_cursor<T> row = group.row(r);
      for (std::size_t k = 0; k < Formula::inputs; ++k) {
        for (index_t i = 0; i < length; ++i) copies[k][i] = widen(row.in[k][i * steps[k]]);
      }
      contiguous::run(formula, copy, todo, total, second);
      if (todo == softmax_stage::summarise) continue;
      for (index_t i = 0; i < length; ++i) row.out[i * steps[2]] = narrow<T>(copies[0][i]);
    }
  }
};

/// Runs a stage on the columns of a panel. It is outside the kernel so that f32 and the 16-bit
/// types, whose panels all hold floats, share its code.
template <class Formula, class Walk, class Summary>
[[gnu::noinline]] void run_columns(const Formula formula, Walk walk, index_t columns,
                                   softmax_stage todo, Summary* total) {
  for (; columns > 0; --columns, walk.advance()) {
    run_stage(formula, walk, todo, total);
  }
}

/// One row on each lane, so that no sum crosses lanes and no lane idles on a short row. Copying
/// also frees the passes from a stride that maps a whole row to one cache set.
template <class T, class Arch, class Formula>
struct column_kernel {
  using batch = typename simd<T, Arch>::batch;
  static constexpr index_t lanes = batch::size;

  static constexpr chunking chunks{arch_traits<Arch>::l2_bytes / 8 / index_t{sizeof(batch)}, 256,
                                   lanes};

  /// A panel fills a quarter of L1, but is at least a few cache lines across.
  static index_t group_rows(index_t length, index_t /*share*/) {
    const index_t vectors = arch_traits<Arch>::l1_bytes / 4 / index_t{sizeof(batch)};
    return std::max<index_t>(vectors / length, length <= chunks.longest_whole / 4 ? 4 : 1) * lanes;
  }
  static index_t scratch_vectors(index_t rows, index_t length) {
    return Formula::inputs * ceil_div(rows, lanes) * length;
  }

  [[gnu::noinline]] static void run(const Formula formula, const row_group<T> group,
                                    softmax_stage todo, summary<batch>* total, batch* scratch) {
    using copier = panel<T, Arch>;
    const index_t length = group.along.size;
    const index_t columns = ceil_div(group.across.size, lanes);
    const auto panel_of = [&](std::size_t operand) {
      return copier{group.across.size, group.across.strides[operand], length,
                    group.along.strides[operand]};
    };
    batch* second = scratch + (Formula::inputs - 1) * columns * length;
    copier::load(panel_of(0), group.start.in[0], scratch);
    if constexpr (Formula::inputs == 2) copier::load(panel_of(1), group.start.in[1], second);
    column_walk<batch, Formula::inputs + 1> walk{
        scratch, second, length, todo == softmax_stage::both, {}};
    const softmax_cursor<T> next = group.row(group.across.size);
    walk.upcoming[0] = panel_of(2).prefetch_run_at(group.start.out);
    for (std::size_t k = 0; k < Formula::inputs; ++k)
      walk.upcoming[k + 1] = panel_of(k).prefetch_run_at(next.in[k]);
    run_columns(formula, walk, columns, todo, total);
    if (todo != softmax_stage::summarise) copier::store(panel_of(2), scratch, group.start.out);
  }
};

}  // namespace gradkern::detail::rowwise
