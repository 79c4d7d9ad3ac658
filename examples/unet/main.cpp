// Trains a small 3D U-Net on one half of a scan, and scores it on the other.
#include <cstdint>
#include <cstdio>

#include <CLI/CLI.hpp>

#include "support/output_path.hpp"
#include "unet/picture.hpp"
#include "unet/segment.hpp"
#include "unet/training.hpp"

namespace unet {
namespace {

struct options {
  std::string scan = GRADKERN_DATA_DIR "/head_mri.npy";
  std::string mask = GRADKERN_DATA_DIR "/brain_mask.npy";
  std::string picture = "unet.png";
  schedule plan;
  int threads = 0;
  bool gpu = false;
  std::uint64_t seed = 1;
  double min_dice = 0;
};

void declare(CLI::App& app, options& given) {
  auto* scan = app.add_option("--scan", given.scan, "Your own volume: a 3-D .npy of any size");
  auto* mask = app.add_option("--mask", given.mask, "Its mask: the same shape, 0 for background");
  scan->needs(mask);
  mask->needs(scan);
  app.option_defaults()->always_capture_default();
  app.add_option("--picture", given.picture, "The PNG to write");
  app.add_option("--steps", given.plan.steps, "Adam steps")->check(CLI::Range(1, 100'000'000));
  app.add_option("--rate", given.plan.rate, "The learning rate")->check(CLI::Range(0.0, 1.0));
  app.add_option("--patch", given.plan.patch, "The side of a patch")->check(CLI::Range(1, 1024));
  app.add_option("-t,--threads", given.threads, "0 takes OpenMP's default")
      ->check(CLI::Range(0, 4096));
  app.add_flag("--gpu", given.gpu, "Train on an NVIDIA GPU")->excludes("--threads");
  app.add_option("--seed", given.seed, "For the first weights and the patches");
  app.add_option("--min-dice", given.min_dice, "Exit with status 1 below this score")
      ->check(CLI::Range(0.0, 1.0));
}

bool run(const options& given) {
  example::check_output_path(given.picture, {given.scan, given.mask});
  const std::unique_ptr<device> on = given.gpu ? open_gpu() : open_cpu(given.threads);
  const scan data = load_scan(given.scan, given.mask);
  std::printf("Scan %s: training on the slices before %s of axis 0, and scoring those after it.\n",
              to_string(data.image.sizes()).c_str(), std::to_string(data.middle()).c_str());

  generator random(given.seed);
  const network net(*on, random);
  const double step_seconds = train(*on, net, data, given.plan, random);

  const tensor predicted = segment(*on, net, data.image);
  write_picture(given.picture, data, predicted);
  const double dice = held_out_dice(data, predicted);
  std::printf("Wrote %s: green is found, red is wrongly found, blue is missed.\n",
              given.picture.c_str());
  std::printf("held-out Dice %.4f, %.1f ms a step on %s\n", dice, 1e3 * step_seconds,
              on->name().c_str());
  return dice >= given.min_dice;
}

}  // namespace
}  // namespace unet

int main(int argc, char** argv) {
  unet::options given;
  CLI::App app("Trains a 3D U-Net to find the brain in a head MRI, with gradkern's kernels.");
  unet::declare(app, given);
  CLI11_PARSE(app, argc, argv);
  try {
    if (unet::run(given)) return 0;
    std::fflush(stdout);
    std::fprintf(stderr, "error: the Dice is below --min-dice %g\n", given.min_dice);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
  }
  return 1;
}
