// Times gradkern's CUDA kernels beside cuDNN and cuSOLVER.
#include <iostream>
#include <map>

#include <cudnn.h>
#include <CLI/CLI.hpp>

#include "cuda/support/ceilings.hpp"
#include "cuda/support/suite.hpp"

namespace bench::gpu {
namespace {

const std::map<std::string, void (*)(suite&)> families{{"conv", run_conv},
                                                       {"pool", run_pool},
                                                       {"softmax", run_softmax},
                                                       {"spd", run_spd},
                                                       {"study", run_study}};

void declare(CLI::App& app, options& given) {
  const CLI::Range count(1, 4096);
  app.option_defaults()->always_capture_default();
  app.add_option("family", given.families, "What to time")->check(CLI::IsMember(families));
  app.add_option("-f,--filter", given.filter, "A regular expression to find in row/pass/");
  app.add_option("--rows", given.rows, "The file of rows, for one family")
      ->check(CLI::ExistingFile);
  app.add_option("-p,--precision", given.precisions, "Of convolution, separated by commas")
      ->check(CLI::IsMember(given.precisions))
      ->delimiter(',')
      ->allow_extra_args(false);
  app.add_option("--batch-factor", given.batch_factor, "Multiplies each row's batch")->check(count);
  app.add_option("--rounds", given.rounds, "Samples behind each median")->check(count);
  app.add_option("--engines", given.engines, "How many to try from each of cuDNN's two lists")
      ->check(count);
  app.add_flag("--ours-only", given.ours_only, "Check against the peers, but do not time them");
  app.add_flag("-v,--verbose", given.verbose, "List cuDNN's trials");
}

void describe_card() {
  constexpr std::size_t bytes = std::size_t{1} << 31;
  double ms = INFINITY;
  for (const task& copy : copies(bytes)) {
    for (int round = 0; round < 5; ++round) ms = std::min(ms, ms_of(copy));
  }
  cudaDeviceProp card{};
  ok(cudaGetDeviceProperties(&card, 0));
  std::cout << card.name << ": a large copy moves " << text_of(bytes / ms / 1e6)
            << " GB/s, and the f32 FMA peak is " << text_of(fma_peak() / 1e12) << " TFLOP/s. CUDA "
            << CUDART_VERSION << ", cuDNN " << cudnnGetVersion()
            << ". Times are in milliseconds.\n\n";
}

int run(const options& given) {
  if (!given.rows.empty() && given.families.size() > 1) {
    throw std::runtime_error("--rows is for one family: name it, as in conv --rows " + given.rows);
  }
  int cards = 0;
  if (cudaGetDeviceCount(&cards) != cudaSuccess || cards == 0) {
    std::cerr << "skipped: there is no GPU\n";
    return 77;
  }
  describe_card();
  suite all(given);
  for (const std::string& family : given.families) families.at(family)(all);
  return all.finish() ? 0 : 1;
}

}  // namespace
}  // namespace bench::gpu

int main(int argc, char** argv) {
  bench::gpu::options given;
  CLI::App app("Times gradkern's CUDA kernels beside cuDNN and cuSOLVER.");
  bench::gpu::declare(app, given);
  CLI11_PARSE(app, argc, argv);
  try {
    return bench::gpu::run(given);
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
