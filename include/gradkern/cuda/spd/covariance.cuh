// The covariance of each trial, and its gradient, from products of its samples on the tensor cores.
//
// Samples are z = (x - origin - mean) / unit, as in spd/formulas/covariance.hpp. Ledoit-Wolf's rule
// adds a sample's energy as one more channel, so that the same product gives its higher moments.
#pragma once

#include <algorithm>

#include "gradkern/cuda/spd/array.cuh"
#include "gradkern/cuda/spd/sums.cuh"
#include "gradkern/ops/spd/covariance_problem.hpp"
#include "gradkern/spd/formulas/shrinkage.hpp"

namespace gradkern::detail::spd::device {

struct channel_centre {
  double origin;
  double mean;     ///< of x - origin
  double largest;  ///< of |x - origin|
};

template <class T>
struct covariance_plan {
  /// One trial's samples, from some sample on.
  struct samples_view {
    __device__ double operator()(int channel, index_t t) const {
      const channel_centre& centre = channel_centres[channel];
      return (x[channel * channel_stride + t * sample_stride] - centre.origin - centre.mean) *
             scale;
    }

    const T* x;
    index_t channel_stride;
    index_t sample_stride;
    const channel_centre* channel_centres;
    double scale;
  };

  __device__ const T* first_of(index_t trial) const {
    return static_cast<const T*>(x.data) + x.offsets(trial);
  }
  __device__ samples_view samples_of(index_t trial, index_t first) const {
    return {first_of(trial) + first * x.col_stride, x.row_stride, x.col_stride,
            channel_centres + trial * channels, scales[trial]};
  }

  /// The side of the matrix of moments.
  GRADKERN_HOST_DEVICE int side() const { return channels + (rule.uses_energy() ? 1 : 0); }
  GRADKERN_HOST_DEVICE index_t tiles_across() const { return ceil_div(side(), product_tile::side); }
  GRADKERN_HOST_DEVICE index_t lower_tiles() const {
    return tiles_across() * (tiles_across() + 1) / 2;
  }

  __device__ group_matrix moments_of(index_t trial) const {
    return {moments.total(trial), side(), side()};
  }
  __device__ group_matrix channel_fourths_of(index_t trial) const {
    if (channel_fourths == nullptr) return {};
    return {channel_fourths + trial * channels, channels, 1};
  }
  __device__ group_matrix slopes_of(index_t trial) const {
    return {slopes + trial * channels * channels, channels, channels};
  }

  __device__ double weight(index_t trial, int channel) const {
    return variances != nullptr ? rule.weight(variances[trial * channels + channel]) : 1;
  }

  index_t trials;
  int channels;
  index_t samples;
  shrinkage_rule rule;
  bool centres;
  double correction;  ///< for an unbiased estimate
  batch_array x, y, amounts, dy, dx;
  status_view status;

  channel_centre* channel_centres = nullptr;
  double* scales = nullptr;  ///< 1 / unit, or NaN for a trial that is not finite
  double* energies = nullptr;
  // Of each channel, only where an energy's weights depend on its variance.
  real* variances = nullptr;
  real* channel_fourths = nullptr;
  chunked_sums moments{};
  // A sample's gradient is unit * (slopes z + cubic * weight * (energy z - third moment)).
  real* slopes = nullptr;
  double* cubics = nullptr;
};

template <class T>
__global__ void centre_kernel(const __grid_constant__ covariance_plan<T> p, int group_size) {
  const thread_group group = thread_group::partition(group_size);
  for (index_t k = group.index(); k < p.trials * p.channels; k += group.count()) {
    const T* x = p.first_of(k / p.channels) + k % p.channels * p.x.row_stride;
    const double origin = p.centres ? x[0] : 0;
    double sum = 0;
    double compensation = 0;
    double largest = 0;
#pragma unroll 8
    for (index_t i = group.rank; i < p.samples; i += group.size) {
      const double offset = x[i * p.x.col_stride] - origin;
      add_compensated(sum, compensation, offset);
      largest = max(largest, abs(offset));
    }
    const double mean = group.sum(sum) / static_cast<double>(p.samples);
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
    p.scales[trial] = largest <= f64_max ? scale_for(largest) : not_a_number;
    p.status.note(trial, largest <= f64_max ? spd_status::ok : spd_status::non_finite);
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
    double sum = 0;
    double compensation = 0;
    for (index_t i = group.rank; i < p.samples; i += group.size) {
      const double factor = factors != nullptr ? factors[trial * p.samples + i] : 1;
      add_compensated(sum, compensation, factor * z(channel, i) * z(channel, i));
    }
    sum = group.sum(sum);
    if (group.rank == 0) means[k] = sum / static_cast<double>(p.samples);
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

/// The samples in one plain sum. Their rounding must not pass for a faint signal.
inline constexpr int sample_run = 64;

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
    for (index_t first = chunk * sample_run; first < p.samples;
         first += p.moments.chunks * sample_run) {
      const auto element = [&](int channel, int t) {
        return channel < p.channels ? z(channel, first + t)
                                    : p.energies[trial * p.samples + first + t];
      };
      product_tile run = zero;
      run.add(side, side,
              static_cast<int>(intersect({first, first + sample_run}, {0, p.samples}).size()),
              element, [&](int t, int channel) { return element(channel, t); });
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
  const auto samples = static_cast<double>(p.samples);
  for (index_t trial = group.index(); trial < p.trials; trial += group.count()) {
    const group_matrix all = p.moments_of(trial);
    // A fixed amount's gradient does not depend on the moments.
    fill(all,
         [&](int i, int j) { return p.y.present || p.rule.estimated ? all(i, j) / samples : 0; });
    const group_matrix second{all.data, p.channels, p.channels, 1, all.col_stride};
    const double fourth = p.rule.uses_energy() ? all(p.channels, p.channels).value : 0;
    const shrinker<real> shrunk(p.rule, second, fourth, p.samples);
    const double unit = 1 / p.scales[trial];
    if (p.y.present) {
      const bool finite = unit > 0;
      store(p.y, trial, fill_symmetric(second, [&](int i, int j) {
              return finite ? p.correction * shrunk(i, j) * unit * unit : not_a_number;
            }));
      real amount = finite ? shrunk.amount() : not_a_number;
      if (p.amounts.present) store(p.amounts, trial, {&amount, 1, 1});
      continue;
    }
    // 2 / samples times the gradient, as z zᵀ needs. energy² needs 4 / samples.
    const group_matrix slopes = p.slopes_of(trial);
    const double factor = p.correction / samples;
    load(slopes, p.dy, trial, triangle::both);
    fill_symmetric(slopes,
                   [&](int i, int j) { return factor * slopes(i, j) + factor * slopes(j, i); });
    const double dfourth = shrunk.pull_back(slopes, p.channel_fourths_of(trial));
    if (group.rank == 0) p.cubics[trial] = 2 * dfourth;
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
        p.slopes_of(trial));
    T* dx = static_cast<T*>(p.dx.data) + p.dx.offsets(trial) + own.begin * p.dx.col_stride;
    const double unit = 1 / z.scale;
    tile.store(rows, p.channels, [&](int t, int channel, double sum) {
      if (p.rule.uses_energy()) {
        // The third moment is what centring takes off the cubic term.
        const double third = p.centres ? p.moments_of(trial)(channel, p.channels).value : 0;
        sum += p.cubics[trial] * p.weight(trial, channel) *
               (p.energies[trial * p.samples + own.begin + t] * z(channel, t) - third);
      }
      dx[channel * p.dx.row_stride + t * p.dx.col_stride] = static_cast<T>(unit * sum);
    });
  }
}

template <class T>
covariance_plan<T> plan_for(const covariance_problem<T>& p) {
  if (capped_product(p.channels, p.channels) > max_matrix_elements) throw std::bad_alloc();
  const auto on_device = [&](const optional_view<const T>& given, entry_kind kind) {
    return given ? batch_array(array(p.operation, "", *given, kind), p.batch) : batch_array();
  };
  covariance_plan<T> plan{p.batch.count(),
                          static_cast<int>(p.channels),
                          p.samples,
                          p.params,
                          !p.params.assume_centered,
                          p.correction(),
                          on_device(p.x, entry_kind::matrix),
                          on_device(p.y, entry_kind::matrix),
                          on_device(p.amounts, entry_kind::number),
                          on_device(p.dy, entry_kind::matrix),
                          on_device(p.dx, entry_kind::matrix),
                          p.params.status};
  plan.moments = {plan.trials, 1, index_t{plan.side()} * plan.side()};
  if (p.y || plan.rule.estimated) {
    plan.moments.chunks =
        chunks_for(plan.trials, p.samples / sample_run, plan.lower_tiles() * warp_size);
  }
  return plan;
}

}  // namespace gradkern::detail::spd::device

namespace gradkern::detail::spd {

template <class T>
void run(const cuda& on, const covariance_problem<T>& p) {
  device::covariance_plan<T> plan = device::plan_for(p);
  const index_t trials = plan.trials;
  scratch_layout layout;
  const auto channel_centres = layout.reserve<device::channel_centre>(trials * p.channels);
  const auto scales = layout.reserve<double>(trials);
  const auto energies =
      layout.reserve<double>(plan.rule.uses_energy() ? capped_product(trials, p.samples) : 0);
  const bool weighs = plan.rule.uses_energy() && plan.rule.to_diagonal;
  const auto variances = layout.reserve<device::real>(weighs ? trials * p.channels : 0);
  const auto fourths = layout.reserve<device::real>(weighs ? trials * p.channels : 0);
  const auto moments = layout.reserve<device::real>(plan.moments.elements());
  const auto slopes = layout.reserve<device::real>(p.dx ? p.result_shape().count() : 0);
  const auto cubics = layout.reserve<double>(p.dx ? trials : 0);
  gpu::enqueue(p.operation, on, layout, [&](const gpu::queue& queue) {
    plan.channel_centres = queue(channel_centres);
    plan.scales = queue(scales);
    plan.energies = queue(energies);
    plan.variances = weighs ? queue(variances) : nullptr;
    plan.channel_fourths = weighs ? queue(fourths) : nullptr;
    plan.moments.data = queue(moments);
    plan.slopes = queue(slopes);
    plan.cubics = queue(cubics);
    const auto warps = [](index_t count) {
      return gpu::strided_launch(count * gpu::warp_size, 128);
    };

    const int threads_per_channel = device::group_size_for(ceil_div(p.samples, 16));
    const gpu::launch_shape by_channel =
        device::group_launch(trials * p.channels, threads_per_channel);
    const auto mean_squares = [&](const double* factors, device::real* means) {
      queue.launch(device::mean_square_kernel<T>, by_channel, plan, factors, means,
                   threads_per_channel);
    };
    queue.launch(device::centre_kernel<T>, by_channel, plan, threads_per_channel);
    queue.launch(device::scale_kernel<T>, gpu::strided_launch(trials), plan);
    if (weighs) mean_squares(nullptr, plan.variances);
    if (plan.rule.uses_energy())
      queue.launch(device::energy_kernel<T>, gpu::strided_launch(trials * p.samples), plan);
    if (weighs && p.dx) mean_squares(plan.energies, plan.channel_fourths);
    if (p.y || plan.rule.estimated) {
      queue.launch(device::moments_kernel<T>,
                   warps(trials * plan.moments.chunks * plan.lower_tiles()), plan);
      device::add_chunks(queue, plan.moments);
    }
    const int threads_per_trial = device::group_size_for(p.channels);
    queue.launch(device::shrink_kernel<T>, device::group_launch(trials, threads_per_trial), plan,
                 threads_per_trial);
    constexpr index_t side = device::product_tile::side;
    if (p.dx)
      queue.launch(device::scatter_kernel<T>,
                   warps(trials * ceil_div(p.channels, side) * ceil_div(p.samples, side)), plan);
  });
}

}  // namespace gradkern::detail::spd
