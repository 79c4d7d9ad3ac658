// The covariance of each trial on a GPU, and its gradient, from products of its samples on the
// tensor cores. A trial's samples are spread over warps, so that a few long trials fill the device
// too.
//
//   weighing_kernel          each trial's total weight, if it has weights
//   centre_kernel            each channel's mean and range
//   scale_kernel             each trial's unit, and its status
//   mean_square_kernel       each channel's variance and fourth moment, if the energy weighs them
//   energy_kernel            each sample's energy, for Ledoit-Wolf's rule
//   moments_kernel           Σ z zᵀ, a warp for each tile and chunk of samples; then add_chunks
//   shrink_kernel            the result, or in a backward call the Jacobian of the samples
//   scatter_kernel           in a backward call, each sample's gradient
//   weight_gradient_kernel   and that of its weight
//
// Samples are z = (x - origin - mean) / unit, as in spd/covariance/moments.hpp. Ledoit-Wolf's rule
// adds a sample's energy as one more channel, so that the same product gives its higher moments.
#pragma once

#include "gradkern/cuda/spd/covariance/kernels.cuh"

namespace gradkern::detail::spd {

template <class T>
void run(const cuda& on, const covariance_problem<T>& p) {
  device::covariance_plan<T> plan = device::plan_for(p);
  const index_t trials = plan.trials;
  scratch_layout layout;
  const auto weighings = layout.reserve<device::weighing>(p.weights ? trials : 0);
  const auto channel_centres = layout.reserve<device::channel_centre>(trials * p.channels);
  const auto scales = layout.reserve<double>(trials);
  const auto energies =
      layout.reserve<double>(plan.rule.uses_energy() ? capped_product(trials, p.samples) : 0);
  const bool weighs = plan.rule.weighs_channels();
  const auto variances = layout.reserve<device::real>(weighs ? trials * p.channels : 0);
  const auto fourths = layout.reserve<device::real>(weighs ? trials * p.channels : 0);
  const auto moments = layout.reserve<device::real>(plan.moments.elements());
  const auto linear = layout.reserve<device::real>(p.dy ? p.result_shape().count() : 0);
  const auto slopes = layout.reserve<sample_slopes>(p.dy ? trials : 0);
  gpu::enqueue(p.operation, on, layout, [&](const gpu::queue& queue) {
    plan.weighings = queue(weighings);
    plan.channel_centres = queue(channel_centres);
    plan.scales = queue(scales);
    plan.energies = queue(energies);
    plan.variances = weighs ? queue(variances) : nullptr;
    plan.channel_fourths = weighs ? queue(fourths) : nullptr;
    plan.moments.data = queue(moments);
    plan.slopes = queue(slopes);
    plan.linear = queue(linear);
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
    if (p.weights) {
      queue.launch(device::weighing_kernel<T>, device::group_launch(trials, threads_per_channel),
                   plan, threads_per_channel);
    }
    queue.launch(device::centre_kernel<T>, by_channel, plan, threads_per_channel);
    queue.launch(device::scale_kernel<T>, gpu::strided_launch(trials), plan);
    if (weighs) mean_squares(nullptr, plan.variances);
    if (plan.rule.uses_energy())
      queue.launch(device::energy_kernel<T>, gpu::strided_launch(trials * p.samples), plan);
    if (weighs && p.dy) mean_squares(plan.energies, plan.channel_fourths);
    if (plan.needs_moments) {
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
    if (p.dweights) {
      queue.launch(device::weight_gradient_kernel<T>, gpu::strided_launch(trials * p.samples),
                   plan);
    }
  });
}

}  // namespace gradkern::detail::spd
