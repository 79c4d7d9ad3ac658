// Segments a scan with a trained nnU-Net.
#include <cstdio>
#include <new>
#include <vector>

#include <CLI/CLI.hpp>

#include "nnunet/segment.hpp"

namespace nnunet {
namespace {

void declare(CLI::App& app, options& given) {
  const auto set_window = [&](const std::vector<int>& sides) {
    if (sides.size() != 1 && sides.size() != 3) {
      throw CLI::ValidationError("--window", "give one side, or depth, height and width");
    }
    for (std::size_t i = 0; i < 3; ++i) given.window[i] = sides[i % sides.size()];
  };
  app.add_option("--weights", given.weights, "The folder that export_weights.py wrote")->required();
  app.add_option("--scan", given.scan, "Your own volume: a 3-D .npy of any size");
  app.add_option("--labels", given.labels, "The .npy to write")->capture_default_str();
  app.add_option("--logits", given.logits, "Also write the logits, as [classes, D, H, W]");
  app.add_option_function<std::vector<int>>("--window", set_window,
                                            "One side, or three; 96 by default")
      ->check(CLI::Range(1, 1024));
  app.add_option("-t,--threads", given.threads, "0 takes OpenMP's default")
      ->check(CLI::Range(0, 4096));
  app.add_flag("--gpu", given.gpu, "Run on an NVIDIA GPU")->excludes("--threads");
  app.add_flag("--bf16", given.bf16, "Store weights and activations in 16 bits")->needs("--gpu");
}

}  // namespace
}  // namespace nnunet

int main(int argc, char** argv) {
  nnunet::options given;
  CLI::App app("Segments a scan with a trained nnU-Net, by sliding windows.");
  nnunet::declare(app, given);
  CLI11_PARSE(app, argc, argv);
  try {
    nnunet::segment(given);
    return 0;
  } catch (const std::bad_alloc&) {
    std::fprintf(stderr, "error: out of memory; try a smaller --window or --scan\n");
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
  }
  return 1;
}
