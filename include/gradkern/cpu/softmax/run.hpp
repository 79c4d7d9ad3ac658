// Chooses a softmax kernel, and shares the rows among threads.
#pragma once

#include <algorithm>
#include <array>

#include "gradkern/cpu/scratch.hpp"
#include "gradkern/cpu/softmax/kernels.hpp"
#include "gradkern/cpu/threads.hpp"

namespace gradkern::detail {
namespace rowwise {

/// Less work than this, in elements, is not worth waking a thread for.
inline constexpr index_t grain = index_t{1} << 14;

inline bool is_contiguous(const softmax_axis& axis) {
  return axis.strides == std::array<index_t, 3>{1, 1, 1};
}

/// Whether to put one row on each lane, and not one row along them.
inline bool prefers_columns(const softmax_rows& rows, index_t lanes) {
  const softmax_axis& along = rows.along();
  const softmax_axis& across = rows.across();
  if (across.size < std::min<index_t>(along.size, 4)) return false;
  return !is_contiguous(along) || along.size < lanes;
}

/// A problem's rows, in numbered groups of `size` neighbours.
template <class T>
struct row_groups {
  const softmax_cursor<T>& start;
  const softmax_rows& rows;
  index_t size;

  index_t per_sheet() const { return ceil_div(rows.across().size, size); }
  index_t count() const { return rows.sheets() * per_sheet(); }
  index_t elements() const { return rows.sheets() * rows.across().size * rows.along().size; }

  row_group<T> at(index_t group, interval elements) const {
    const interval mine = piece(group % per_sheet(), size, rows.across().size);
    return {rows.locate(start, group / per_sheet())
                .moved(rows.across(), mine.begin)
                .moved(rows.along(), elements.begin),
            {elements.size(), rows.along().strides},
            {mine.size(), rows.across().strides}};
  }
};

template <class Kernel, class T, softmax_op Op, class Formula>
void run_whole_rows(const cpu& on, const softmax_problem<T, Op>& p, const Formula& formula) {
  const index_t length = p.rows.along().size;
  const row_groups<T> groups{p.start, p.rows, Kernel::group_rows(std::max<index_t>(length, 1))};
  const team threads(p.operation, on, std::min(groups.count(), groups.elements() / grain));
  scratch_layout layout;
  const auto room = layout.reserve<typename Kernel::batch>(
      Kernel::scratch_vectors(std::min(groups.size, p.rows.across().size), length), threads.size());
  with_scratch(p.operation, on, layout, [&](const scratch& memory) {
    threads.for_each(groups.count(), [&](index_t group, int worker) {
      Kernel::run(formula, groups.at(group, {0, length}), stage::both, nullptr,
                  memory(room, worker));
    });
  });
}

/// Threads share the groups where there are plenty, and each group's chunks where there are few.
/// The chunks and the order of their merge are the same either way, and so are the results.
template <class Kernel, class T, softmax_op Op, class Formula>
void run_chunked_rows(const cpu& on, const softmax_problem<T, Op>& p, const Formula& formula) {
  using batch = typename Kernel::batch;
  const index_t length = p.rows.along().size;
  const index_t chunks = ceil_div(length, Kernel::chunk);
  const row_groups<T> groups{p.start, p.rows, Kernel::chunked_rows};
  const team all(p.operation, on, groups.elements() / grain);
  const team one(p.operation, on, 1);
  const bool plenty = groups.count() >= index_t{4} * all.size();
  const team& over_groups = plenty ? all : one;
  const team& over_chunks = plenty ? one : all;
  scratch_layout layout;
  const auto room =
      layout.reserve<batch>(Kernel::scratch_vectors(groups.size, Kernel::chunk), all.size());
  const auto summaries = layout.reserve<summary<batch>>(chunks, over_groups.size());
  with_scratch(p.operation, on, layout, [&](const scratch& memory) {
    over_groups.for_each(groups.count(), [&](index_t group, int owner) {
      const auto run_chunks = [&](stage todo, summary<batch>* totals, index_t step) {
        over_chunks.for_each(chunks, [&](index_t chunk, int worker) {
          Kernel::run(formula, groups.at(group, piece(chunk, Kernel::chunk, length)), todo,
                      totals + chunk * step, memory(room, owner + worker));
        });
      };
      run_chunks(stage::summarise, memory(summaries, owner), 1);
      summary<batch> total = formula.merge(memory(summaries, owner), chunks);
      run_chunks(stage::write, &total, 0);
    });
  });
}

template <class Kernel, class T, softmax_op Op, class Formula>
void run_kernel(const cpu& on, const softmax_problem<T, Op>& p, const Formula& formula) {
  if (p.rows.along().size <= Kernel::longest) return run_whole_rows<Kernel>(on, p, formula);
  run_chunked_rows<Kernel>(on, p, formula);
}

}  // namespace rowwise

template <class T, softmax_op Op>
void run(const cpu& on, const softmax_problem<T, Op>& p) {
  using ops = simd<T, native_arch>;
  using formula = rowwise::formula_for<typename ops::batch, Op>;
  const formula f{static_cast<typename ops::scalar>(p.scale), p.zero_masked_rows};
  if (rowwise::prefers_columns(p.rows, ops::lanes)) {
    rowwise::run_kernel<rowwise::column_kernel<T, native_arch, formula>>(on, p, f);
  } else if (rowwise::is_contiguous(p.rows.along())) {
    rowwise::run_kernel<rowwise::row_kernel<T, native_arch, formula, true>>(on, p, f);
  } else {
    rowwise::run_kernel<rowwise::row_kernel<T, native_arch, formula, false>>(on, p, f);
  }
}

}  // namespace gradkern::detail
