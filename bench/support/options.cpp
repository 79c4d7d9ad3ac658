#include "support/options.hpp"

#include <iostream>
#include <vector>

#include <benchmark/benchmark.h>
#include <omp.h>
#include <CLI/CLI.hpp>

namespace bench {
namespace {

void declare(CLI::App& app, const std::string& family, options& given) {
  const CLI::Range count(1, 4096);
  app.add_option("-t,--threads", given.threads, "Threads of both sides")->check(count);
  app.add_option("-f,--filter", given.filter, "A regular expression to find in row/pass/");
  app.add_option("--rows", given.rows, "The file of rows")->check(CLI::ExistingFile);
  app.add_option("--rounds", given.rounds, "Samples behind each median")->check(count);
  app.add_flag("-q,--quick", given.quick, "For tuning: 3 short rounds, and fewer contenders");
  app.add_option("--csv", given.csv, "Also write the table to this file");
  if (family == "conv") {
    app.add_option("--algorithm", given.algorithm, "Our algorithm")
        ->check(CLI::IsMember({"automatic", "direct", "winograd"}));
    app.add_flag("--memory", given.memory, "Weigh the rows' forward plans, as one network");
  }
}

bool start_google_benchmark(char** argv, std::vector<std::string> flags) {
  std::vector<char*> arguments{argv[0]};
  for (std::string& flag : flags) arguments.push_back(flag.data());
  auto count = static_cast<int>(arguments.size());
  benchmark::Initialize(&count, arguments.data());
  return !benchmark::ReportUnrecognizedArguments(count, arguments.data());
}

}  // namespace

int run_program(int argc, char** argv, const std::string& family, bool (*body)(const options&)) {
  options given{.threads = omp_get_max_threads()};
  given.rows = GRADKERN_SOURCE_DIR "/bench/rows/" + family + ".csv";
  CLI::App app("Times gradkern's " + family + " kernels beside their peers.");
  app.footer("Flags that begin with --benchmark_ go to Google Benchmark.");
  app.allow_extras()->option_defaults()->always_capture_default();
  declare(app, family, given);
  CLI11_PARSE(app, argc, argv);
  if (given.quick && app.count("--rounds") == 0) given.rounds = 3;
  if (!start_google_benchmark(argv, app.remaining())) return 2;

  // oneDNN, Eigen and gradkern all draw on this one pool.
  omp_set_num_threads(given.threads);
  try {
    return body(given) ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}

}  // namespace bench
