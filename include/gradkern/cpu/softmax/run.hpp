// Softmax on the CPU: chooses a kernel by how the rows lie, and shares them among threads.
//
//   rows                                        kernel (kernels.hpp)
//   contiguous, at least 6 vectors long         row_kernel: one row along the lanes
//   contiguous and shorter, or strided          column_kernel: one row on each lane, through a copy
//   strided, with fewer than 4 side by side     gathering_kernel: row_kernel on a contiguous copy
//
// Without `zero_masked_rows`, the backward has kernels of its own that copy nothing (backward.hpp).
//
// A task is a group of neighbouring rows. A row too long for the cache is read twice:
//
//   for each chunk: summary[chunk] = its maximum and its sum
//   total = merge(summary)
//   for each chunk: write it, from total
#pragma once

#include <algorithm>
#include <array>
#include <numeric>

#include "gradkern/cpu/scratch.hpp"
#include "gradkern/cpu/softmax/backward.hpp"
#include "gradkern/cpu/softmax/kernels.hpp"
#include "gradkern/cpu/threads.hpp"

namespace gradkern::detail {
namespace rowwise {

/// Less work than this, in elements, is not worth waking a thread for.
inline constexpr index_t grain = index_t{1} << 14;

inline bool is_contiguous(const softmax_axis& axis) {
  return axis.strides == std::array<index_t, 3>{1, 1, 1};
}

/// Three operands of this size overflow a usual last-level cache.
inline constexpr index_t uncached_bytes = index_t{16} << 20;

inline index_t elements_of(const softmax_rows& rows) {
  return rows.sheets() * rows.across().size * rows.along().size;
}

/// A problem's rows, in numbered groups of `size` neighbours.
template <class T>
struct row_groups {
  const softmax_cursor<T>& start;
  const softmax_rows& rows;
  index_t size;

  index_t per_sheet() const { return ceil_div(rows.across().size, size); }
  index_t count() const { return rows.sheets() * per_sheet(); }

  row_group<T> at(index_t group, interval elements) const {
    const interval members = piece(group % per_sheet(), size, rows.across().size);
    return {rows.locate(start, group / per_sheet())
                .moved(rows.across(), members.begin)
                .moved(rows.along(), elements.begin),
            {elements.size(), rows.along().strides},
            {members.size(), rows.across().strides},
            elements_of(rows) >= uncached_bytes / index_t{sizeof(T)}};
  }
};

/// What the threads' loops need of a `softmax_problem`, whichever its operation.
template <class T>
struct row_job {
  const char* operation;
  const softmax_cursor<T>& start;
  const softmax_rows& rows;
  accumulator_t<T> scale;
  bool zero_masked_rows;
};

/// A kernel and its formula as values, so that the loops below are compiled once for each dtype,
/// and not again for each kernel and operation.
template <class T, class Batch>
struct kernel_record {
  template <template <class, class, class> class Kernel, class Arch, class Formula>
  explicit kernel_record(Kernel<T, Arch, Formula> kernel)
      : run([](const row_job<T>& p, const row_group<T>& group, softmax_stage todo,
               summary<Batch>* total, Batch* scratch) {
          Kernel<T, Arch, Formula>::run({p.scale, p.zero_masked_rows}, group, todo, total, scratch);
        }),
        merge(merge_with<Formula>),
        group_rows(decltype(kernel)::group_rows),
        scratch_vectors(decltype(kernel)::scratch_vectors),
        chunks(decltype(kernel)::chunks) {}

  template <class Formula>
  static summary<Batch> merge_with(const row_job<T>& p, const summary<Batch>* parts,
                                   index_t count) {
    return rowwise::merge(Formula{p.scale, p.zero_masked_rows}, parts, count);
  }

  void (*run)(const row_job<T>&, const row_group<T>&, softmax_stage, summary<Batch>*, Batch*);
  summary<Batch> (*merge)(const row_job<T>&, const summary<Batch>*, index_t);
  index_t (*group_rows)(index_t, index_t);
  index_t (*scratch_vectors)(index_t, index_t);
  chunking chunks;
};

template <class T, class Batch>
void run_whole_rows(const cpu& on, const row_job<T>& p, const kernel_record<T, Batch>& kernel) {
  const index_t length = p.rows.along().size;
  const team threads(p.operation, on, elements_of(p.rows) / grain);
  const index_t cuts = threads.size() / std::gcd<index_t>(threads.size(), p.rows.sheets());
  const index_t share = std::max<index_t>(ceil_div(p.rows.across().size, cuts), 1);
  const row_groups<T> groups{p.start, p.rows,
                             kernel.group_rows(std::max<index_t>(length, 1), share)};
  scratch_layout layout;
  const auto per_worker = layout.reserve_for_workers<Batch>(
      kernel.scratch_vectors(std::min(groups.size, p.rows.across().size), length),
      std::min<index_t>(groups.count(), threads.size()));
  with_scratch(p.operation, on, layout, [&](const scratch& memory) {
    threads.for_each(groups.count(), [&](index_t group, int worker) {
      kernel.run(p, groups.at(group, {0, length}), softmax_stage::both, nullptr,
                 memory(per_worker, worker));
    });
  });
}

/// Threads share the groups where there are plenty, and each group's chunks where there are few.
/// The chunks and the order of their merge are the same either way, and so are the results.
template <class T, class Batch>
void run_chunked_rows(const cpu& on, const row_job<T>& p, const kernel_record<T, Batch>& kernel) {
  const index_t length = p.rows.along().size;
  const index_t chunks = length / kernel.chunks.length;  // the last also takes what is left
  const row_groups<T> groups{p.start, p.rows, kernel.chunks.rows};
  const team all(p.operation, on, elements_of(p.rows) / grain);
  const team one(p.operation, on, 1);
  const bool enough_groups = groups.count() >= index_t{4} * all.size();
  const team& over_groups = enough_groups ? all : one;
  const team& over_chunks = enough_groups ? one : all;
  scratch_layout layout;
  const auto per_worker = layout.reserve_for_workers<Batch>(
      kernel.scratch_vectors(groups.size, 2 * kernel.chunks.length), all.size());
  const auto summaries = layout.reserve<summary<Batch>>(chunks, over_groups.size());
  with_scratch(p.operation, on, layout, [&](const scratch& memory) {
    over_groups.for_each(groups.count(), [&](index_t group, int owner) {
      const auto run_chunks = [&](softmax_stage todo, summary<Batch>* totals, index_t step) {
        over_chunks.for_each(chunks, [&](index_t chunk, int worker) {
          const index_t end = chunk + 1 < chunks ? (chunk + 1) * kernel.chunks.length : length;
          kernel.run(p, groups.at(group, {chunk * kernel.chunks.length, end}), todo,
                     totals + chunk * step, memory(per_worker, owner + worker));
        });
      };
      run_chunks(softmax_stage::summarise, memory(summaries, owner), 1);
      summary<Batch> total = kernel.merge(p, memory(summaries, owner), chunks);
      run_chunks(softmax_stage::write, &total, 0);
    });
  });
}

template <class Arch, class Formula, class T, softmax_op Op>
auto choose_kernel(const softmax_problem<T, Op>& p) {
  using kernel = kernel_record<T, typename simd<T, Arch>::batch>;
  constexpr index_t lanes = simd<T, Arch>::lanes;
  const softmax_axis& along = p.rows.along();
  const softmax_axis& across = p.rows.across();

  if constexpr (is_backward(Op)) {
    using by_rows = backward_row_kernel<T, Arch, Formula>;
    using by_bands = backward_band_kernel<T, Arch, Formula>;
    const bool suits_rows =
        is_contiguous(along) && along.size >= lanes && along.size <= by_rows::chunks.longest_whole;
    const bool suits_bands = is_contiguous(across) && across.size >= by_bands::fewest_rows &&
                             along.size <= by_bands::chunks.longest_whole;
    if (suits_rows && !p.zero_masked_rows) return kernel(by_rows{});
    if (suits_bands && !p.zero_masked_rows) return kernel(by_bands{});
  }
  // Transposing a short row costs less than waiting for its folds across the lanes.
  const bool suits_columns =
      is_contiguous(along) ? along.size < 6 * lanes && across.size >= lanes : across.size >= 4;
  if (suits_columns || along.size < lanes) return kernel(column_kernel<T, Arch, Formula>{});
  if (is_contiguous(along)) return kernel(row_kernel<T, Arch, Formula>{});
  return kernel(gathering_kernel<T, Arch, Formula>{});
}

}  // namespace rowwise

template <class T, softmax_op Op>
void run(const cpu& on, softmax_problem<T, Op> p) {
  using ops = simd<T, native_arch>;
  using formula = softmax_formula_for<vector_math<typename ops::batch>, Op>;
  // Gathering the lanes costs less than leaving half of them idle, or setting up for a few vectors.
  const index_t across = p.rows.across().size;
  if (across <= ops::lanes / 2 || across * p.rows.along().size < 6 * ops::lanes)
    p.rows = p.rows.with_larger_sheets();

  const rowwise::row_job<T> job{p.operation, p.start, p.rows,
                                static_cast<typename ops::scalar>(p.scale), p.zero_masked_rows};
  const auto kernel = rowwise::choose_kernel<native_arch, formula>(p);
  if (p.rows.along().size > kernel.chunks.longest_whole)
    return rowwise::run_chunked_rows(on, job, kernel);
  rowwise::run_whole_rows(on, job, kernel);
}

}  // namespace gradkern::detail
