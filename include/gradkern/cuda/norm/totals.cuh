// The small kernels that finish a norm's totals: what dx owes to the moments, the gradients of the
// scale and the shift, and the running statistics.
#pragma once

#include "gradkern/cuda/norm/by_channels.cuh"
#include "gradkern/cuda/norm/joins.cuh"

namespace gradkern::detail::gpu::norms {

/// The `gradient_sums` of some parts of each sample and channel. Strides count doubles.
struct sums_table {
  sums_table() = default;

  /// From a dense [samples, channels, parts].
  sums_table(const gradient_sums* sums, index_t channels, index_t part_count)
      : data(reinterpret_cast<const double*>(sums)),
        parts(part_count),
        sample_stride(2 * channels * part_count),
        channel_stride(2 * part_count) {}

  /// A batch norm's parts are the samples.
  explicit sums_table(const known_sums& sums)
      : data(sums.data),
        parts(sums.spans_batch ? sums.samples : 1),
        sample_stride(2 * sums.channels),
        part_stride(2 * sums.channels) {}

  __device__ __forceinline__ two_sums at(index_t sample, index_t channel, index_t part) const {
    const double* entry =
        data + sample * sample_stride + channel * channel_stride + part * part_stride;
    return {{entry[0], entry[1]}};
  }

  const double* data = nullptr;
  divisor parts = 1;
  index_t sample_stride = 0, channel_stride = 2, part_stride = 2;
};

/// A total for each set of `1 / per_cell` cells: what its dx owes to the moments.
template <class T>
__global__ void __launch_bounds__(max_join_threads)
    join_owed_terms(const __grid_constant__ norm_inputs<T> in, const sums_table sums,
                    join_teams sets, divisor groups, double per_cell,
                    moment_terms<accumulator_t<T>>* owed) {
  admit_next_kernel();
  await_previous_kernel();
  index_t sample = sets.number();
  const index_t group = groups.peel(sample);
  const auto set = set_of(in, sample, group);
  const two_sums total = sets.sum([&](index_t i) {
    const index_t part = sums.parts.peel(i);
    const index_t channel = group * in.group + i;
    const two_sums term = sums.at(sample, channel, part);
    const double scale = read_value(in.scale, channel, 1);
    return two_sums{{scale * term[0], scale * term[1]}};
  });
  if (sets.writes())
    owed[sets.number()] = moment_terms_of(set, total[0] * per_cell, total[1] * per_cell);
}

/// A total for each channel, over samples and parts: its dscale and dshift. If it `follows_map`,
/// the sums are ready when it starts, and it works beside that map.
template <class T>
__global__ void __launch_bounds__(max_join_threads)
    join_parameter_gradients(const sums_table sums, join_teams channels, channel_values<T> dscale,
                             channel_values<T> dshift, bool follows_map) {
  if (!follows_map) await_previous_kernel();
  const two_sums total = channels.sum([&](index_t i) {
    const index_t part = sums.parts.peel(i);
    return sums.at(i, channels.number(), part);
  });
  if (channels.writes()) {
    write_value(dshift, channels.number(), total[0]);
    write_value(dscale, channels.number(), total[1]);
  }
  if (blockIdx.x == 0) await_previous_kernel();  // so as not to end before it
}

/// It follows a map, and works beside it.
template <class T>
__global__ void update_running(moments_table<double> table, index_t samples, index_t channels,
                               index_t cells, running_update<T> running) {
  for (index_t c = grid_index(); c < channels; c += grid_size()) {
    const moments next = updated({read_value(running.mean, c), read_value(running.variance, c)},
                                 table, c, samples, cells, running.momentum);
    write_value(running.mean, c, next.mean);
    write_value(running.variance, c, next.variance);
  }
  if (blockIdx.x == 0) await_previous_kernel();  // so as not to end before it
}

template <class Table>
__global__ void zero_moments(Table table, index_t samples, index_t groups) {
  for (index_t i = grid_index(); i < samples * groups; i += grid_size()) {
    store_moments(table, table.offset(i / groups, i % groups), {});
  }
}

}  // namespace gradkern::detail::gpu::norms
