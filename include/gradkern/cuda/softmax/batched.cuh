// Rows of any length and strides. A team reads its row batch by batch to find the peak and the sum,
// and writes it on the way back. The first batch waits in registers and the next ones in shared
// memory, so only what is left of a long row is read twice.
#pragma once

#include "gradkern/cuda/softmax/walk.cuh"

namespace gradkern::detail::gpu::rowwise {

/// The peaks and sums of part of `Rows` rows.
template <class S, int Rows>
struct summary {
  S peak[Rows];
  S sum[Rows];
};

struct batched_plan {
  team_shape team;
  int threads = 0;
  int teams = 0;        // in a block
  int batches = 1;      // in a chunk
  int stashed = 0;      // a thread's units in shared memory
  int stash_bytes = 0;  // two reductions have their room after these
  divisor chunks;       // in a row
  bool has_ends = false;
};

/// `before`'s peaks, raised to those of a batch.
template <class Formula, class S, int Rows, class Batch>
__device__ __forceinline__ summary<S, Rows> raised(const Formula& formula,
                                                   const summary<S, Rows>& before,
                                                   const Batch& values) {
  summary<S, Rows> after = before;
  if (formula.needs_max()) {
    values.for_each(
        [&](int r, S a, S b) { after.peak[r] = fmax(after.peak[r], formula.key(a, b)); });
  }
  return after;
}

/// The sums of a batch under the peaks of `at`.
template <class Formula, class S, int Rows, class Batch>
__device__ __forceinline__ summary<S, Rows> summed(const Formula& formula, summary<S, Rows> at,
                                                   const Batch& values) {
#pragma unroll
  for (int r = 0; r < Rows; ++r) at.sum[r] = 0;
  values.for_each(
      [&](int r, S a, S b) { at.sum[r] += formula.term(a, b, formula.shift_for(at.peak[r])); });
  return at;
}

/// Adds the sums of `part`, whose peaks are no higher.
template <class Formula, class S, int Rows>
__device__ __forceinline__ void add_sums(const Formula& formula, summary<S, Rows>& total,
                                         const summary<S, Rows>& part) {
#pragma unroll
  for (int r = 0; r < Rows; ++r) {
    total.sum[r] += formula.rescaled(part.sum[r], part.peak[r], formula.shift_for(total.peak[r]));
  }
}

template <class Formula, class S, int Rows, class Batch>
__device__ __forceinline__ void absorb(const Formula& formula, summary<S, Rows>& running,
                                       const Batch& values) {
  const summary<S, Rows> before = running;
  running = summed(formula, raised(formula, before, values), values);
  add_sums(formula, running, before);
}

template <class Formula, class S, int Rows>
__device__ __forceinline__ void merge(const Formula& formula, summary<S, Rows>& running,
                                      const summary<S, Rows>& part) {
  const summary<S, Rows> before = running;
#pragma unroll
  for (int r = 0; r < Rows; ++r) {
    running.peak[r] = fmax(before.peak[r], part.peak[r]);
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
                   const batched_plan plan, const softmax_stage todo, summary_of<T, Unit>* parts) {
  using scalar = accumulator_t<T>;
  using values = batch<Formula, Unit>;
  constexpr int side_by_side = values::traits::rows;
  const team_shape& team = plan.team;
  // Writing starts with what was read last, which may still be in L2.
  auto tile =
      static_cast<int>(todo == softmax_stage::write ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
  const int chunk = plan.chunks.peel(tile);
  const index_t row = index_t{tile} * plan.teams + team.number();
  const int chunk_units = plan.batches * values::depth * team.size;
  const auto own =
      share_of<Formula, Unit>(rows, row, index_t{chunk} * chunk_units, chunk_units, team);
  const bool has_ends = Unit == unit::along && plan.has_ends;

  summary_of<T, Unit> running{};
#pragma unroll
  for (int r = 0; r < side_by_side; ++r) running.peak[r] = minus_infinity<scalar>;
  if (todo != softmax_stage::write) {
    if constexpr (values::traits::is_packet) {
      if (plan.stashed > 0) own.body.stash(plan.stashed);
    }
#pragma unroll 1
    for (int number = 1; number < plan.batches; ++number) {
      absorb(formula, running, own.body.load(number, plan.stashed));
    }
  } else if (row < rows.count) {
#pragma unroll 1
    for (int part = team.member(); part < plan.chunks.value(); part += team.size) {
      merge(formula, running, parts[row * plan.chunks.value() + part]);
    }
  }
  values held = own.body.load(0);
  batch<Formula, unit::element, 1> ends{};
  if (has_ends) {
    ends = own.ends.load(0);
    if (todo != softmax_stage::write) absorb(formula, running, ends);
  }

  // The held batch is summed under the row's final peak, so its exponentials serve again below.
  auto* exchange = reinterpret_cast<scalar*>(dynamic_shared<char>() + plan.stash_bytes);
  auto total = raised(formula, running, held);
  if (formula.needs_max()) team.reduce(total.peak, maximum{}, minus_infinity<scalar>, exchange);
  held.keep_narrow();
  total = summed(formula, total, held);
#pragma unroll
  for (int r = 0; r < side_by_side; ++r) {
    if (todo == softmax_stage::write) total.sum[r] = 0;  // `parts` count the batch already
  }
  add_sums(formula, total, running);
  team.reduce(total.sum, add{}, scalar{0}, exchange + team.exchanged(side_by_side));
  if (todo == softmax_stage::summarise) {
    if (row < rows.count && team.member() == 0) parts[row * plan.chunks.value() + chunk] = total;
    return;
  }

  typename Formula::row_constants ready[side_by_side];
#pragma unroll
  for (int r = 0; r < side_by_side; ++r) ready[r] = formula.prepare(total.peak[r], total.sum[r]);
  held.keep_narrow();
  own.body.store(formula, 0, held, ready);
  if constexpr (Unit == unit::along) {
    if (has_ends) own.ends.store(formula, 0, ends, ready);
  }
#pragma unroll 1
  for (int number = plan.batches - 1; number > 0; --number) {
    own.body.store(formula, number, own.body.load(number, plan.stashed), ready);
  }
}

}  // namespace gradkern::detail::gpu::rowwise
