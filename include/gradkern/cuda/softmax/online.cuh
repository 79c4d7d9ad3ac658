// The kernel for rows of any length and strides. It follows Milakov and Gimelshein, "Online
// normalizer calculation for softmax" (2018): one pass finds both the maximum and the sum.
//
// A group of threads shares a row, and each thread loads its part in fragments (walk.cuh):
//
//   for each fragment but the first: raise the thread's maximum, rescale its sum, add the terms
//   load the first fragment, and reduce the maximum over the group
//   add the first fragment's terms, and reduce the sum over the group
//   write the first fragment, and then the others in reverse
//
// The first fragment stays in registers, so a contiguous row of up to 64 KiB (32 KiB in f64) is
// read once. Aligned packets that follow it wait in shared memory, and only the rest is read twice.
//
// A row of over 16 fragments, or of fewer if rows are too few to fill the device, is cut into
// chunks. One launch summarises each chunk, and a second merges a row's summaries and writes. Only
// this needs scratch: two numbers for each chunk.
#pragma once

#include "gradkern/cuda/softmax/walk.cuh"

namespace gradkern::detail::gpu::rowwise {

/// The maxima and sums of a part of each of `Rows` rows.
template <class S, int Rows>
struct summary {
  S row_max[Rows];
  S sum[Rows];
};

/// How the rows are divided among blocks and threads. plan.cuh makes it.
struct online_plan {
  row_threads group;
  int threads = 0;
  int groups = 0;             // in a block
  int fragments = 1;          // in a chunk
  int shared_units = 0;       // a thread's units in shared memory
  int shared_unit_bytes = 0;  // the two reductions' exchange buffers come after these
  divisor chunks;             // in a row
  bool has_edges = false;
};

/// `before`, with its maxima raised to those of a fragment, and its sums not yet rescaled.
template <class Formula, class S, int Rows, class Fragment>
__device__ __forceinline__ summary<S, Rows> with_raised_max(const Formula& formula,
                                                            const summary<S, Rows>& before,
                                                            const Fragment& values) {
  summary<S, Rows> after = before;
  if (formula.needs_max()) {
    values.for_each(
        [&](int r, S a, S b) { after.row_max[r] = fmax(after.row_max[r], formula.key(a, b)); });
  }
  return after;
}

/// The sums of a fragment under the maxima of `at`.
template <class Formula, class S, int Rows, class Fragment>
__device__ __forceinline__ summary<S, Rows> with_sums_of(const Formula& formula,
                                                         summary<S, Rows> at,
                                                         const Fragment& values) {
#pragma unroll
  for (int r = 0; r < Rows; ++r) at.sum[r] = 0;
  values.for_each(
      [&](int r, S a, S b) { at.sum[r] += formula.term(a, b, formula.shift_for(at.row_max[r])); });
  return at;
}

/// Adds the sums of `part`, rescaled to the maxima of `total`, which are no lower.
template <class Formula, class S, int Rows>
__device__ __forceinline__ void add_sums(const Formula& formula, summary<S, Rows>& total,
                                         const summary<S, Rows>& part) {
#pragma unroll
  for (int r = 0; r < Rows; ++r) {
    total.sum[r] +=
        formula.rescaled(part.sum[r], part.row_max[r], formula.shift_for(total.row_max[r]));
  }
}

/// The online update of a running summary by one fragment.
template <class Formula, class S, int Rows, class Fragment>
__device__ __forceinline__ void update(const Formula& formula, summary<S, Rows>& running,
                                       const Fragment& values) {
  const summary<S, Rows> before = running;
  running = with_sums_of(formula, with_raised_max(formula, before, values), values);
  add_sums(formula, running, before);
}

/// The same update by the summary of a chunk.
template <class Formula, class S, int Rows>
__device__ __forceinline__ void merge(const Formula& formula, summary<S, Rows>& running,
                                      const summary<S, Rows>& part) {
  const summary<S, Rows> before = running;
#pragma unroll
  for (int r = 0; r < Rows; ++r) {
    running.row_max[r] = fmax(before.row_max[r], part.row_max[r]);
    running.sum[r] = 0;
  }
  add_sums(formula, running, before);
  add_sums(formula, running, part);
}

template <class T, unit Unit>
using summary_of = summary<accumulator_t<T>, unit_traits<T, Unit>::rows>;

/// `parts` has a summary for each chunk of each row, unless the stage is `both`.
template <class Formula, unit Unit, class T>
__global__ void __launch_bounds__(unit_traits<T, Unit>::max_threads)
    transform_rows(const Formula formula, const __grid_constant__ row_set<T> rows,
                   const online_plan plan, const softmax_stage todo, summary_of<T, Unit>* parts) {
  using scalar = accumulator_t<T>;
  using values = row_fragment<Formula, Unit>;
  constexpr int side_by_side = values::traits::rows;
  const row_threads& group = plan.group;
  // Writing starts with what was read last, which may still be in L2.
  auto tile =
      static_cast<int>(todo == softmax_stage::write ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
  const int chunk = plan.chunks.peel(tile);
  const index_t row = index_t{tile} * plan.groups + group.number();
  const int chunk_units = plan.fragments * values::depth * group.size;
  const auto own =
      slice_of<Formula, Unit>(rows, row, index_t{chunk} * chunk_units, chunk_units, group);
  const bool has_edges = Unit == unit::along && plan.has_edges;

  summary_of<T, Unit> running{};
#pragma unroll
  for (int r = 0; r < side_by_side; ++r) running.row_max[r] = minus_infinity<scalar>;
  if (todo != softmax_stage::write) {
    if constexpr (values::traits::is_packet) {
      if (plan.shared_units > 0) own.body.copy_to_shared(plan.shared_units);
    }
#pragma unroll 1
    for (int number = 1; number < plan.fragments; ++number) {
      update(formula, running, own.body.load(number, plan.shared_units));
    }
  } else if (row < rows.count) {
#pragma unroll 1
    for (int part = group.rank_in_group(); part < plan.chunks.value(); part += group.size) {
      merge(formula, running, parts[row * plan.chunks.value() + part]);
    }
  }
  values resident = own.body.load(0);
  row_fragment<Formula, unit::element, 1> edges{};
  if (has_edges) {
    edges = own.edges.load(0);
    if (todo != softmax_stage::write) update(formula, running, edges);
  }

  // The resident fragment is summed under the row's final maximum, so its exponentials serve again
  // below.
  auto* exchange = reinterpret_cast<scalar*>(dynamic_shared<char>() + plan.shared_unit_bytes);
  auto total = with_raised_max(formula, running, resident);
  if (formula.needs_max()) group.reduce(total.row_max, maximum{}, minus_infinity<scalar>, exchange);
  resident.keep_narrow();
  total = with_sums_of(formula, total, resident);
#pragma unroll
  for (int r = 0; r < side_by_side; ++r) {
    if (todo == softmax_stage::write) total.sum[r] = 0;  // `parts` count the fragment already
  }
  add_sums(formula, total, running);
  group.reduce(total.sum, add{}, scalar{0}, exchange + group.exchanged(side_by_side));
  if (todo == softmax_stage::summarise) {
    if (row < rows.count && group.rank_in_group() == 0) {
      parts[row * plan.chunks.value() + chunk] = total;
    }
    return;
  }

  typename Formula::row_constants constants[side_by_side];
#pragma unroll
  for (int r = 0; r < side_by_side; ++r)
    constants[r] = formula.prepare(total.row_max[r], total.sum[r]);
  resident.keep_narrow();
  own.body.store(formula, 0, resident, constants);
  if constexpr (Unit == unit::along) {
    if (has_edges) own.edges.store(formula, 0, edges, constants);
  }
#pragma unroll 1
  for (int number = plan.fragments - 1; number > 0; --number) {
    own.body.store(formula, number, own.body.load(number, plan.shared_units), constants);
  }
}

}  // namespace gradkern::detail::gpu::rowwise
