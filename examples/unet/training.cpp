#include "unet/training.hpp"

#include <cmath>
#include <cstdio>
#include <numeric>
#include <stdexcept>

#include "support/stopwatch.hpp"

namespace unet {
namespace {

constexpr index_t batch = 2;
/// The loss is read this often, since a GPU has to stop for it.
constexpr int steps_per_reading = 25;

view mirrored(const view& box) {
  return {box.data() + (box.size(0) - 1) * box.stride(0),
          box.sizes(),
          {-box.stride(0), box.stride(1), box.stride(2)}};
}

/// The half of the scan that trains, on the device.
class patch_source {
 public:
  patch_source(device& on, const scan& data)
      : image_(upload(on, data.training_half(data.image))),
        mask_(upload(on, data.training_half(data.mask))) {}

  triple extent() const { return extent_of(image_); }

  /// The scored half of a head is close to the mirror image of the other, so one patch is mirrored.
  void draw(device& on, const view& images, const view& labels, generator& random) const {
    const triple patch = extent_of(images);
    for (index_t n = 0; n < batch; ++n) {
      triple corner{};
      for (std::size_t i = 0; i < 3; ++i) {
        corner[i] = std::uniform_int_distribution<index_t>(0, extent()[i] - patch[i])(random);
      }
      const auto cut = [&](const view& volume) {
        const view box = box_of(volume, corner, patch);
        return n == 1 ? mirrored(box) : box;
      };
      on.copy_box(cut(image_), images, n);
      on.copy_box(cut(mask_), labels, n);
    }
  }

 private:
  device_tensor image_, mask_;
};

/// The sum of the voxels' losses, which then start again from zero.
double take_loss(device& on, const view& losses) {
  const tensor shares = download(on, losses);
  on.transfer(tensor(losses.sizes()), losses);
  const double sum = std::accumulate(shares.begin(), shares.end(), 0.0);
  if (!std::isfinite(sum)) throw std::runtime_error("training diverged; try a lower --rate");
  return sum;
}

}  // namespace

double train(device& on, const network& net, const scan& data, const schedule& plan,
             generator& random) {
  const patch_source patches(on, data);
  triple patch = patches.extent();
  for (index_t& side : patch) side = std::min(side, plan.patch);
  const activations values(on, batch, patch);
  const activations gradients(on, batch, patch);
  const device_tensor labels(on, values.input.sizes());
  const device_tensor losses(on, labels.sizes());
  const int steps_per_line = std::max(plan.steps / 12, 1);
  double loss = 0;

  const example::stopwatch watch;
  for (int step = 1; step <= plan.steps; ++step) {
    patches.draw(on, values.input, labels, random);
    net.forward(on, values);
    on.cross_entropy(values.scores, labels, gradients.scores, losses);
    net.backward(on, values, gradients);
    const double rate = plan.rate * std::min(1.0, 2.0 * (plan.steps + 1 - step) / plan.steps);
    for (const parameter* p : net.parameters()) on.adam_update(*p, rate, step);

    const bool prints = step % steps_per_line == 0;
    if (prints || step % steps_per_reading == 0 || step == plan.steps) {
      loss += take_loss(on, losses);
    }
    if (prints) {
      std::printf("step %4d of %d   loss %.4f   %5.1f s\n", step, plan.steps, loss / steps_per_line,
                  watch.seconds());
      std::fflush(stdout);
      loss = 0;
    }
  }
  const double seconds = watch.seconds();
  on.times().print(plan.steps, seconds);
  return seconds / plan.steps;
}

}  // namespace unet
