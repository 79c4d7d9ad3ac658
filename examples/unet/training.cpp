#include "unet/training.hpp"

#include <cmath>
#include <cstdio>
#include <numeric>
#include <stdexcept>

namespace unet {
namespace {

constexpr index_t batch = 2;

/// The scored half of a head is close to the mirror image of the other, so one patch is mirrored.
void draw_patches(const scan& data, const view& images, const view& labels, generator& random) {
  const triple patch = extent_of(images);
  const triple room = extent_of(data.training_half(data.image));
  for (index_t n = 0; n < batch; ++n) {
    triple corner{};
    for (std::size_t i = 0; i < 3; ++i) {
      corner[i] = std::uniform_int_distribution<index_t>(0, room[i] - patch[i])(random);
    }
    copy_box(box_of(data.image, corner, patch), images, n, n == 1);
    copy_box(box_of(data.mask, corner, patch), labels, n, n == 1);
  }
}

/// The mean of minus the log-probability of each voxel's label, and its gradient.
double cross_entropy(const view& scores, const view& labels, const view& gradient) {
  const index_t voxels = labels.size();
  const float weight = -1 / static_cast<float>(voxels);
  for_each_index(voxels, [=, label = labels.data(), d = gradient.data()](index_t i) {
    d[2 * i] = weight * (1 - label[i]);
    d[2 * i + 1] = weight * label[i];
  });
  // The loss is linear in the scores, so it is their product with its own gradient.
  return std::transform_reduce(scores.data(), scores.data() + 2 * voxels, gradient.data(), 0.0);
}

void adam_update(const parameter& p, double rate, int step) {
  constexpr float beta1 = 0.9F;
  constexpr float beta2 = 0.999F;
  const auto stride = static_cast<float>(rate / (1 - std::pow(beta1, step)));
  const auto unbias = static_cast<float>(1 / (1 - std::pow(beta2, step)));
  float* value = p.value.data();
  float* mean = p.mean.data();
  float* square = p.square.data();
  const float* gradient = p.gradient.data();
  for_each_index(p.value.size(), [=](index_t i) {
    mean[i] = beta1 * mean[i] + (1 - beta1) * gradient[i];
    square[i] = beta2 * square[i] + (1 - beta2) * gradient[i] * gradient[i];
    value[i] -= stride * mean[i] / (std::sqrt(square[i] * unbias) + 1e-8F);
  });
}

}  // namespace

double train(network& net, const scan& data, const schedule& plan, generator& random) {
  triple patch = extent_of(data.training_half(data.image));
  for (index_t& side : patch) side = std::min(side, plan.patch);
  const activations values(batch, patch);
  const activations gradients(batch, patch);
  const tensor labels(values.input.sizes());
  const int steps_per_line = std::max(plan.steps / 12, 1);
  double losses = 0;
  context run;

  const stopwatch watch;
  for (int step = 1; step <= plan.steps; ++step) {
    draw_patches(data, values.input, labels, random);
    net.forward(run, values);
    losses += cross_entropy(values.scores, labels, gradients.scores);
    if (!std::isfinite(losses)) throw std::runtime_error("training diverged; try a lower --rate");
    net.backward(run, values, gradients);
    const double rate = plan.rate * std::min(1.0, 2.0 * (plan.steps + 1 - step) / plan.steps);
    for (const parameter* p : net.parameters()) adam_update(*p, rate, step);

    if (step % steps_per_line == 0) {
      std::printf("step %4d of %d   loss %.4f   %5.1f s\n", step, plan.steps,
                  losses / steps_per_line, watch.seconds());
      std::fflush(stdout);
      losses = 0;
    }
  }
  const double seconds = watch.seconds();
  run.times.print(plan.steps, seconds);
  return seconds / plan.steps;
}

}  // namespace unet
