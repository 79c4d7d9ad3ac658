// The small kernels that join the partial totals of by_channels.cuh, in f64 and in a fixed order.
#pragma once

#include "gradkern/cuda/norm/by_channels.cuh"

namespace gradkern::detail::gpu::norms {

/// A launch with a team of threads for each of `count` totals, which has `terms` terms.
struct totals_job {
  totals_job(index_t total_count, index_t term_count)
      : split(line_split::one_by_one(term_count, 2)), count(total_count), terms(term_count) {}

  launch_shape shape() const { return {ceil_div(count, split.teams), split.threads()}; }

  /// This thread's total. Teams beyond the last repeat it, and do not write.
  __device__ index_t number() const { return min(wanted(), count - 1); }
  __device__ bool writes() const { return wanted() < count && split.member() == 0; }

  /// The sum of `term(i)`. Every thread must call it.
  template <class Term>
  __device__ __forceinline__ double sum(const Term& term) const {
    double total[1]{};
#pragma unroll 4
    for (index_t i = split.member(); i < terms; i += split.members) total[0] += term(i);
    split.add_up(total);
    return total[0];
  }

  line_split split;
  index_t count, terms;

 private:
  __device__ index_t wanted() const {
    return index_t{blockIdx.x} * split.teams + split.team();
  }
};

/// A total for each set: its moments.
template <class T>
__global__ __launch_bounds__(max_threads) void join_chunk_moments(
    const __grid_constant__ channel_job<T> job, totals_job sets, moments_table<double> table) {
  const device_grid& grid = job.pass.grid;
  const partial* own = job.partials + sets.number() * sets.terms;
  const auto cells_of = [&](index_t i) {
    return static_cast<double>(
        piece(job.blocks.chunks.peel(i), job.blocks.chunk, grid.positions).size());
  };
  const double per_cell = 1 / static_cast<double>(grid.positions * job.group.value());
  const double origin = own[0].first;
  const double mean = origin + per_cell * sets.sum([&](index_t i) {
    return cells_of(i) * (own[i].first - origin);
  });
  const double squares = sets.sum([&](index_t i) {
    const double gap = own[i].first - mean;
    return own[i].second + cells_of(i) * gap * gap;
  });
  if (!sets.writes()) return;
  const index_t groups = job.group.quotient(grid.channels);
  store_moments(table, table.offset(sets.number() / groups, sets.number() % groups),
                finish_moments<accumulator_t<T>>(mean, squares, per_cell, true));
}

/// A total for each set: what its dx owes to the moments.
template <class T>
__global__ __launch_bounds__(max_threads) void join_chunk_sums(
    const __grid_constant__ channel_job<T> job, totals_job sets,
    moment_terms<accumulator_t<T>>* owed) {
  const norm_inputs<T>& in = job.pass.in;
  const index_t groups = job.group.quotient(job.pass.grid.channels);
  const index_t group = sets.number() % groups;
  const standardisation<accumulator_t<T>> set(
      load_moments(in.moments, in.moments.offset(sets.number() / groups, group)), in.eps);
  const partial* own = job.partials + sets.number() * sets.terms;
  const auto scale_of = [&](index_t i) {
    return read_value(in.scale, group * job.group.value() + job.blocks.chunks.quotient(i), 1);
  };
  const double per_cell = 1 / static_cast<double>(job.pass.grid.positions * job.group.value());
  const double mean_g = per_cell * sets.sum([&](index_t i) { return scale_of(i) * own[i].first; });
  const double mean_gu =
      per_cell * sets.sum([&](index_t i) { return scale_of(i) * own[i].second; });
  if (sets.writes()) owed[sets.number()] = moment_terms_of(set, mean_g, mean_gu);
}

/// A total for each channel, over `samples` x `chunks` terms: its dscale and dshift.
template <class T>
__global__ __launch_bounds__(max_threads) void join_parameter_gradients(const partial* partials,
                                                                        divisor chunks,
                                                                        totals_job channels,
                                                                        channel_values<T> dscale,
                                                                        channel_values<T> dshift) {
  const auto term = [&](index_t i) -> const partial& {
    const index_t chunk = chunks.peel(i);
    return partials[(i * channels.count + channels.number()) * chunks.value() + chunk];
  };
  const double shift = channels.sum([&](index_t i) { return term(i).first; });
  const double scale = channels.sum([&](index_t i) { return term(i).second; });
  if (!channels.writes()) return;
  write_value(dscale, channels.number(), scale);
  write_value(dshift, channels.number(), shift);
}

template <class Table>
__global__ void zero_moments(Table table, index_t samples, index_t groups) {
  for (index_t i = grid_index(); i < samples * groups; i += grid_size()) {
    store_moments(table, table.offset(i / groups, i % groups), {});
  }
}

template <class T>
__global__ void update_running(const __grid_constant__ device_grid grid,
                               moments_table<double> table, running_update<T> running) {
  for (index_t c = grid_index(); c < grid.channels; c += grid_size()) {
    const moments next = updated({read_value(running.mean, c), read_value(running.variance, c)},
                                 table, c, grid.samples, grid.positions, running.momentum);
    write_value(running.mean, c, next.mean);
    write_value(running.variance, c, next.variance);
  }
}

}  // namespace gradkern::detail::gpu::norms
