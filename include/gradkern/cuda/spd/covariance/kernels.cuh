// The kernels of covariance and its gradient, in the order in which run.cuh describes them.
#pragma once

#include "gradkern/cuda/spd/batching/transfer.cuh"
#include "gradkern/cuda/spd/covariance/plan.cuh"

namespace gradkern::detail::spd::device {

template <class T>
__global__ void weighing_kernel(const __grid_constant__ covariance_plan<T> p, int group_size) {
  const thread_group group = thread_group::partition(group_size);
  for (index_t trial = group.index(); trial < p.trials; trial += group.count()) {
    const T* weights = p.weights_of(trial);
    double largest = 0;
    bool valid = true;
    for (index_t i = group.rank; i < p.samples; i += group.size) {
      const double weight = weights[i * p.weights.row_stride];
      valid = valid && weight >= 0 && weight <= f64_max;
      largest = max(largest, weight);
    }
    largest = group.largest(largest);
    valid = !group.any(!valid);
    const double scale = scale_for(largest);
    double sum = 0;
    double compensation = 0;
    auto heaviest = static_cast<double>(p.samples - 1);
    for (index_t i = group.rank; i < p.samples; i += group.size) {
      const double weight = weights[i * p.weights.row_stride];
      add_compensated(sum, compensation, weight * scale);
      if (weight == largest) heaviest = min(heaviest, static_cast<double>(i));
    }
    sum = group.sum(sum);
    heaviest = -group.largest(-heaviest);
    if (group.rank == 0) p.weighings[trial] = {{sum, scale}, static_cast<index_t>(heaviest), valid};
  }
}

template <class T>
__global__ void centre_kernel(const __grid_constant__ covariance_plan<T> p, int group_size) {
  const thread_group group = thread_group::partition(group_size);
  for (index_t k = group.index(); k < p.trials * p.channels; k += group.count()) {
    const T* x = p.first_of(k / p.channels) + k % p.channels * p.x.row_stride;
    const weighing weighed = p.weighing_of(k / p.channels);
    const auto counts = p.counts_of(k / p.channels, 0);
    const double origin = p.centres ? x[weighed.heaviest * p.x.col_stride] : 0;
    double sum = 0;
    double compensation = 0;
    double largest = 0;
#pragma unroll 8
    for (index_t i = group.rank; i < p.samples; i += group.size) {
      const double offset = counts.masked(i, x[i * p.x.col_stride] - origin);
      add_compensated(sum, compensation, counts[i] * offset);
      largest = max(largest, abs(offset));
    }
    const double mean = group.sum(sum) / weighed.count.sum;
    largest = group.largest(largest);
    if (group.rank > 0) continue;
    p.channel_centres[k] = {origin, p.centres ? mean : 0,
                            abs(mean) <= f64_max ? largest : infinity};
  }
}

template <class T>
__global__ void scale_kernel(const __grid_constant__ covariance_plan<T> p) {
  for (index_t trial = gpu::grid_index(); trial < p.trials; trial += gpu::grid_size()) {
    double largest = 0;
    for (int c = 0; c < p.channels; ++c)
      largest = max(largest, p.channel_centres[trial * p.channels + c].largest);
    const weighing weighed = p.weighing_of(trial);
    spd_status status = largest <= f64_max ? spd_status::ok : spd_status::non_finite;
    if (p.weights.present && !weighed.count.suffices(p.rule.counts_samples()))
      status = spd_status::too_few_samples;
    if (!weighed.valid) status = spd_status::invalid_weights;
    p.scales[trial] = status == spd_status::ok ? scale_for(largest) : not_a_number;
    p.status.note(trial, status);
  }
}

/// A group takes one channel's mean of z², or of `factors` times z².
template <class T>
__global__ void mean_square_kernel(const __grid_constant__ covariance_plan<T> p,
                                   const double* factors, real* means, int group_size) {
  const thread_group group = thread_group::partition(group_size);
  for (index_t k = group.index(); k < p.trials * p.channels; k += group.count()) {
    const index_t trial = k / p.channels;
    const auto channel = static_cast<int>(k % p.channels);
    const auto z = p.samples_of(trial, 0);
    const auto counts = p.counts_of(trial, 0);
    double sum = 0;
    double compensation = 0;
    for (index_t i = group.rank; i < p.samples; i += group.size) {
      const double factor = factors != nullptr ? factors[trial * p.samples + i] : 1;
      add_compensated(sum, compensation,
                      counted(counts[i], factor * z(channel, i) * z(channel, i)));
    }
    sum = group.sum(sum);
    if (group.rank == 0) means[k] = sum / p.weighing_of(trial).count.sum;
  }
}

template <class T>
__global__ void energy_kernel(const __grid_constant__ covariance_plan<T> p) {
  for (index_t k = gpu::grid_index(); k < p.trials * p.samples; k += gpu::grid_size()) {
    const index_t trial = k / p.samples;
    const auto z = p.samples_of(trial, k % p.samples);
    double energy = 0;
    for (int c = 0; c < p.channels; ++c) energy += p.weight(trial, c) * z(c, 0) * z(c, 0);
    p.energies[k] = energy;
  }
}

/// A warp sums one tile of the lower triangle, over one chunk of a trial's samples.
template <class T>
__global__ void moments_kernel(const __grid_constant__ covariance_plan<T> p) {
  const int side = p.side();
  const index_t tasks = p.trials * p.moments.chunks * p.lower_tiles();
  for (index_t k = gpu::grid_index() / warp_size; k < tasks; k += gpu::grid_size() / warp_size) {
    const index_t chunk = k / p.lower_tiles() % p.moments.chunks;
    const index_t trial = k / p.lower_tiles() / p.moments.chunks;
    int top = 0;
    int left = static_cast<int>(k % p.lower_tiles());
    while (left > top) left -= ++top;
    const product_tile zero(top * product_tile::side, left * product_tile::side);
    product_tile total = zero;
    product_tile compensation = zero;
    const auto z = p.samples_of(trial, 0);
    const auto counts = p.counts_of(trial, 0);
    for (index_t first = chunk * sample_run; first < p.samples;
         first += p.moments.chunks * sample_run) {
      const auto element = [&](int channel, int t) {
        return counts.masked(first + t, channel < p.channels
                                            ? z(channel, first + t)
                                            : p.energies[trial * p.samples + first + t]);
      };
      product_tile run = zero;
      run.add(side, side,
              static_cast<int>(intersect({first, first + sample_run}, {0, p.samples}).size()),
              element, [&](int t, int channel) { return counts[first + t] * element(channel, t); });
      total.add(run, compensation);
    }
    const group_matrix sums{p.moments.chunk(trial, chunk), side, side};
    total.store(side, side, [&](int i, int j, double sum) {
      if (i >= j) sums(i, j) = sums(j, i) = sum;
    });
  }
}

/// A group turns a trial's moments into its result, or into the slopes of its samples.
template <class T>
__global__ void __launch_bounds__(max_group_size, 1)
    shrink_kernel(const __grid_constant__ covariance_plan<T> p, int group_size) {
  const thread_group group = thread_group::partition(group_size);
  for (index_t trial = group.index(); trial < p.trials; trial += group.count()) {
    const group_matrix all = p.moments_of(trial);
    const sample_count count = p.weighing_of(trial).count;
    fill(all, [&](int i, int j) { return p.needs_moments ? all(i, j) / count.sum : 0; });
    const group_matrix second{all.data, p.channels, p.channels, 1, all.col_stride};
    const double fourth = p.rule.uses_energy() ? all(p.channels, p.channels).value : 0;
    const shrinker<real> shrunk(p.rule, second, fourth, count);
    const double unit = 1 / p.scales[trial];
    if (p.y.present) {
      const bool finite = unit > 0;
      store(p.y, trial, fill_symmetric(second, [&](int i, int j) {
              return finite ? shrunk(i, j) * unit * unit : not_a_number;
            }));
      real amount = finite ? shrunk.amount() : not_a_number;
      if (p.amounts.present) store(p.amounts, trial, {&amount, 1, 1});
      continue;
    }
    const group_matrix linear = p.linear_of(trial);
    load(linear, p.dy, trial, triangle::both);
    const sample_slopes slopes = shrunk.pull_back(linear, p.channel_fourths_of(trial));
    if (group.rank == 0) p.slopes[trial] = slopes;
  }
}

/// A warp writes the gradient of one tile, whose rows are samples and whose columns are channels.
template <class T>
__global__ void scatter_kernel(const __grid_constant__ covariance_plan<T> p) {
  constexpr int side = product_tile::side;
  const index_t across = ceil_div(p.channels, side);
  const index_t down = ceil_div(p.samples, side);
  for (index_t k = gpu::grid_index() / warp_size; k < p.trials * down * across;
       k += gpu::grid_size() / warp_size) {
    const index_t trial = k / across / down;
    const interval own = piece(k / across % down, side, p.samples);
    const auto rows = static_cast<int>(own.size());
    const auto z = p.samples_of(trial, own.begin);
    product_tile tile(0, static_cast<int>(k % across) * side);
    tile.add(
        rows, p.channels, p.channels, [&](int t, int channel) { return z(channel, t); },
        p.linear_of(trial));
    T* dx = static_cast<T*>(p.dx.data) + p.dx.offsets(trial) + own.begin * p.dx.col_stride;
    const double unit = 1 / z.scale;
    const auto counts = p.counts_of(trial, own.begin);
    tile.store(rows, p.channels, [&](int t, int channel, double sum) {
      if (p.rule.uses_energy())
        sum += p.cubic_term(trial, channel, own.begin + t, z(channel, t), 1);
      dx[channel * p.dx.row_stride + t * p.dx.col_stride] =
          static_cast<T>(unit * counted(counts[t], sum));
    });
  }
}

/// A thread writes the gradient of one weight.
template <class T>
__global__ void weight_gradient_kernel(const __grid_constant__ covariance_plan<T> p) {
  for (index_t k = gpu::grid_index(); k < p.trials * p.samples; k += gpu::grid_size()) {
    const index_t trial = k / p.samples;
    const index_t t = k % p.samples;
    const auto z = p.samples_of(trial, t);
    const group_matrix linear = p.linear_of(trial);
    double sum = p.slopes[trial].offset;
    for (int c = 0; c < p.channels; ++c) {
      double slope = 0.5 * linear(c, c) * z(c, 0);
      for (int other = 0; other < c; ++other) slope += linear(other, c) * z(other, 0);
      if (p.rule.uses_energy()) slope += p.cubic_term(trial, c, t, z(c, 0), 0.25);
      sum += z(c, 0) * slope;
    }
    const double unit = 1 / z.scale;
    // A bad trial's unit is NaN, and no mask may hide that.
    const double count = unit > 0 ? p.counts_of(trial, t)[0] : 1;
    T* row = static_cast<T*>(p.dweights.data) + p.dweights.offsets(trial);
    row[t * p.dweights.row_stride] =
        p.weighing_of(trial).count.template weight_gradient<T>(sum, unit, count);
  }
}

}  // namespace gradkern::detail::spd::device
