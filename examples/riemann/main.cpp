// Real work with SPD matrices: two classifiers of covariances, and a smoother of tensor fields.
#include <cstdio>
#include <exception>

#include <CLI/CLI.hpp>

#include "riemann/classifiers.hpp"
#include "riemann/smooth.hpp"
#include "support/output_path.hpp"

namespace riemann {
namespace {

struct options {
  trial_files files;
  std::string expected;
  int max_iterations = 100;
  spdnet_plan network;
  smoothing_plan smoothing{GRADKERN_DATA_DIR "/head_mri.npy"};
};

void declare_files(CLI::App& command, trial_files& files) {
  command.add_option("--covariances", files.covariances, "A .npy of [trials, n, n]")->required();
  command.add_option("--labels", files.labels, "A .npy of each trial's class")->required();
  command.add_option("--split", files.split, "A .npy of 0 to train and 1 to test")->required();
  command.add_option("--subjects", files.subjects, "A .npy; each subject gets its own classifier");
  command.add_option("--scale", files.scale, "Multiplies the data")->check(CLI::PositiveNumber);
}

void declare_mdm(CLI::App& command, options& given) {
  declare_files(command, given.files);
  command.add_option("--max-iterations", given.max_iterations, "Fail if a mean takes more");
  command.add_option("--expect", given.expected, "Fail unless the predictions are this .npy");
  command.callback([&] {
    const std::vector<double> predictions = evaluate(
        given.files, [&](const task& job) { return classify_by_mean(job, given.max_iterations); });
    if (!given.expected.empty()) expect_predictions(predictions, given.expected);
  });
}

void declare_spdnet(CLI::App& command, options& given) {
  spdnet_plan& plan = given.network;
  declare_files(command, given.files);
  command.add_option("--size", plan.size, "Of a matrix after BiMap")->check(CLI::Range(1, 4096));
  command.add_option("--steps", plan.steps, "Gradient steps")->check(CLI::Range(2, 100'000'000));
  command.add_option("--rate", plan.rate, "The learning rate")->check(CLI::PositiveNumber);
  command.add_option("--seed", plan.seed, "For the first weights");
  command.callback([&] {
    evaluate(given.files, [&](const task& job) { return classify_by_spdnet(job, plan); });
  });
}

void declare_smooth(CLI::App& command, smoothing_plan& plan) {
  command.add_option("--scan", plan.scan, "A 3-D .npy of any size");
  command.add_option("--picture", plan.picture, "The PNG to write");
  command.add_option("--rounds", plan.rounds, "Of the filter")->check(CLI::Range(1, 1000));
  command.callback([&] {
    example::check_output_path(plan.picture, {plan.scan});
    smooth_scan(plan);
  });
}

}  // namespace
}  // namespace riemann

int main(int argc, char** argv) try {
  riemann::options given;
  CLI::App app("Classifies covariances and smooths tensor fields, with gradkern's SPD calls.");
  app.require_subcommand(1);
  app.option_defaults()->always_capture_default();
  riemann::declare_mdm(*app.add_subcommand("mdm", "Classify by the nearest class mean"), given);
  riemann::declare_spdnet(*app.add_subcommand("spdnet", "Train and test an SPDNet"), given);
  riemann::declare_smooth(*app.add_subcommand("smooth", "Smooth a scan's structure tensors"),
                          given.smoothing);
  CLI11_PARSE(app, argc, argv);
} catch (const std::exception& error) {
  std::fflush(stdout);
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
