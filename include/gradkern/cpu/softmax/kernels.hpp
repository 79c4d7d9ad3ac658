// The two kernels. Each runs one stage of a formula on a piece of a tensor.
#pragma once

#include <algorithm>

#include "gradkern/cpu/softmax/formulas.hpp"
#include "gradkern/cpu/softmax/panel.hpp"
#include "gradkern/cpu/softmax/walks.hpp"

namespace gradkern::detail::rowwise {

/// Neighbouring rows, whole or one chunk of them.
template <class T>
struct row_group {
  softmax_cursor<T> start;
  softmax_axis along;
  softmax_axis across;
};

/// Whole rows go through both stages at once. Chunks go through each in turn.
enum class stage { both, summarise, write };

/// `total` is the result of `stage::summarise`, and the input of `stage::write`.
template <class Formula, class Walk, class Summary>
GRADKERN_INLINE inline void run_stage(const Formula& formula, const Walk& walk, stage todo,
                                      Summary* total) {
  const Summary found = todo == stage::write ? *total : formula.summarise(walk);
  if (todo == stage::summarise) {
    *total = found;
  } else {
    formula.write(walk, found);
  }
}

/// One row at a time, along the lanes.
template <class T, class Arch, class Formula, bool Contiguous>
struct row_kernel {
  using batch = typename simd<T, Arch>::batch;
  static constexpr index_t lanes = batch::size;

  /// A whole row, with its output and the next row's inputs, should stay in L2.
  static constexpr index_t longest = arch_traits<Arch>::l2_bytes / 4 / index_t{sizeof(T)};
  static constexpr index_t chunk = 2048;
  static constexpr index_t chunked_rows = 1;

  static index_t group_rows(index_t length) { return ceil_div(8192, length); }
  static index_t scratch_vectors(index_t /*rows*/, index_t length) {
    return Formula::keeps ? ceil_div(length, lanes) : 0;
  }

  // Arguments come by value because a vector store may alias anything that is not local.
  [[gnu::noinline]] static void run(const Formula formula, const row_group<T> group, stage todo,
                                    summary<batch>* total, batch* scratch) {
    for (index_t i = 0; i < group.across.size; ++i) {
      const softmax_cursor<T> row = group.start.moved(group.across, i);
      const row_walk<T, Arch, Formula::inputs, Contiguous> walk(
          row, group.along, prefetches(group, row, todo), todo == stage::both ? scratch : nullptr);
      run_stage(formula, walk, todo, total);
    }
  }

 private:
  static constexpr index_t short_row = arch_traits<Arch>::l1_bytes / index_t{sizeof(T)};
  static constexpr index_t prefetch_distance = 512;

  /// Passes over a row alternately read and write memory. To keep both busy, the pass that reads a
  /// row asks for its output, and a later one for the next row. For a long row or a chunk those
  /// would come too early to stay in cache, so each pass only looks a little way ahead.
  GRADKERN_INLINE static prefetch_plan<T> prefetches(const row_group<T>& group,
                                                     const softmax_cursor<T>& row, stage todo) {
    if (todo == stage::both && group.along.size <= short_row) {
      return {row.out, row.moved(group.across, 1).in};
    }
    const softmax_cursor<T> ahead = row.moved(group.along, prefetch_distance);
    return {ahead.in[0], {ahead.out, ahead.in[0]}};
  }
};

/// One row on each lane, so that no sum crosses lanes and no lane idles on a short row. Copying
/// also frees the passes from a stride that maps a whole row to one cache set.
template <class T, class Arch, class Formula>
struct column_kernel {
  using batch = typename simd<T, Arch>::batch;
  static constexpr index_t lanes = batch::size;

  static constexpr index_t longest = arch_traits<Arch>::l2_bytes / 8 / index_t{sizeof(batch)};
  static constexpr index_t chunk = 256;
  static constexpr index_t chunked_rows = lanes;

  /// What fills a quarter of L1, but at least a few cache lines across.
  static index_t group_rows(index_t length) {
    const index_t vectors = arch_traits<Arch>::l1_bytes / 4 / index_t{sizeof(batch)};
    return std::max<index_t>(vectors / length, length <= longest / 4 ? 4 : 1) * lanes;
  }
  static index_t scratch_vectors(index_t rows, index_t length) {
    return Formula::inputs * ceil_div(rows, lanes) * length;
  }

  [[gnu::noinline]] static void run(const Formula formula, const row_group<T> group, stage todo,
                                    summary<batch>* total, batch* scratch) {
    using copier = panel<T, Arch>;
    const index_t length = group.along.size;
    const index_t vectors = ceil_div(group.across.size, lanes) * length;
    const auto panel_of = [&](std::size_t operand) {
      return copier{group.across.size, group.across.strides[operand], length,
                    group.along.strides[operand]};
    };
    batch* second = scratch + (Formula::inputs - 1) * vectors;
    copier::load(panel_of(0), group.start.in[0], scratch);
    if constexpr (Formula::inputs == 2) copier::load(panel_of(1), group.start.in[1], second);
    for (index_t i = 0; i < vectors; i += length) {
      run_stage(formula, column_walk<batch>{scratch + i, second + i, length, todo == stage::both},
                todo, total);
    }
    if (todo != stage::summarise) copier::store(panel_of(2), scratch, group.start.out);
  }
};

}  // namespace gradkern::detail::rowwise
