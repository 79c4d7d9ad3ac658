#include "support/suite.hpp"

#include <fstream>
#include <iostream>
#include <numeric>
#include <random>
#include <stdexcept>

#include <benchmark/benchmark.h>

#include "support/machine.hpp"

namespace bench {
namespace {

using gk::detail::message;

/// A call shorter than this is timed with its own data in the cache, whichever contender ran before
/// it. A longer one sits out some rounds.
constexpr double long_call = 0.02;

/// The samples of one task.
class stopwatch {
 public:
  /// `first` is the time of one call, and `least` that of the shortest sample to trust. If `once`,
  /// `first` stands for every sample.
  stopwatch(const task& run, double first, double least, int rounds, bool once = false)
      : run_(run),
        first_(first),
        least_(least),
        share_of_rounds_(once ? 0 : std::max(long_call / first, 3.0 / rounds)) {
    if (once) samples_.push_back(first);
  }

  /// A new sample, or the last one in a round that it sits out.
  double sample() {
    if (static_cast<double>(samples_.size()) >= ++rounds_ * share_of_rounds_)
      return samples_.back();
    // A last-level cache takes several passes to give up what it held.
    double estimate = first_;
    for (double spent = 0; first_ < long_call && spent < least_; spent += estimate) {
      estimate = seconds_of(run_);
    }
    const auto calls = static_cast<int>(std::clamp(least_ / estimate, 1.0, 1e5));
    return samples_.emplace_back(seconds_of(run_, calls));
  }

  double median() {
    std::sort(samples_.begin(), samples_.end());
    return (samples_[samples_.size() / 2] + samples_[(samples_.size() - 1) / 2]) / 2;
  }

 private:
  task run_;
  double first_;
  double least_;
  double share_of_rounds_;
  int rounds_ = 0;
  std::vector<double> samples_;
};

/// The time of one call, which must give the right result.
double checked_seconds(const contender& entry, double tolerance) {
  double seconds = 0;
  const double error = entry.error([&] { seconds = seconds_of(entry.run); });
  if (error <= tolerance) return seconds;
  const bool is_ours = entry.team == side::ours || entry.team == side::one_shot;
  throw std::runtime_error(message(is_ours ? "our " : "the peer's ", entry.method, ", channels ",
                                   entry.layout == gk::channels_first ? "first" : "last",
                                   ", has a relative error of ", error, ", over ", tolerance));
}

/// One iteration of the Google Benchmark is one round, and its time is our fastest.
void hold(const contest& held, benchmark::State& state, const options& given, result& measured) {
  const double least = given.quick ? 2e-3 : 3e-3;
  std::vector<double> firsts;
  firsts.reserve(held.contenders.size());
  for (const contender& entry : held.contenders)
    firsts.push_back(checked_seconds(entry, held.tolerance));
  const double quickest = *std::min_element(firsts.begin(), firsts.end());
  std::vector<stopwatch> watches;
  for (std::size_t i = 0; i < firsts.size(); ++i) {
    const bool hopeless = firsts[i] > long_call && (given.quick || firsts[i] > 10 * quickest);
    watches.emplace_back(held.contenders[i].run, firsts[i], least, given.rounds,
                         hopeless && held.contenders[i].team != side::ours);
  }
  const task traffic = streaming(held.read_bytes, held.written_bytes);
  stopwatch memory(traffic, seconds_of(traffic), least, given.rounds);

  // A new order each round, so that no contender always follows the same one.
  std::vector<std::size_t> order(watches.size());
  std::iota(order.begin(), order.end(), 0);
  std::minstd_rand random;
  while (state.KeepRunning()) {
    std::shuffle(order.begin(), order.end(), random);
    double ours = std::numeric_limits<double>::infinity();
    for (const std::size_t i : order) {
      const double seconds = watches[i].sample();
      if (held.contenders[i].team == side::ours) ours = std::min(ours, seconds);
    }
    memory.sample();
    state.SetIterationTime(ours);
  }

  for (std::size_t i = 0; i < watches.size(); ++i) {
    const contender& entry = held.contenders[i];
    measured.timings.push_back({entry.team, entry.layout, entry.method, 1e3 * watches[i].median()});
  }
  measured.operations = held.operations;
  measured.bandwidth = static_cast<double>(held.read_bytes + held.written_bytes) / memory.median();
  measured.floor_ms = 1e3 * memory.median();
  const double ratio = measured.peer().ms / measured.ours().ms;
  if (!std::isnan(ratio)) state.counters["ratio"] = ratio;
}

}  // namespace

void suite::add(const std::string& row, const std::string& pass, const std::string& kind,
                const std::function<void(const referee&)>& stage) {
  const std::string name = row + "/" + pass;
  const auto body = [=, this](benchmark::State& state) {
    try {
      result measured{row, pass, kind};
      stage([&](const contest& held) { hold(held, state, options_, measured); });
      results_.push_back(measured);
      fma_peak_ = std::max(fma_peak_, measure_fma_peak());
    } catch (const std::exception& error) {
      failures_.push_back(name + ": " + error.what());
      state.SkipWithError(error.what());
    }
  };
  benchmark::RegisterBenchmark(name.c_str(), body)
      ->Iterations(options_.rounds)
      ->UseManualTime()
      ->Unit(benchmark::kMillisecond);
}

bool suite::run(const std::string& title, const std::vector<column>& columns) {
  std::ofstream csv;
  if (!options_.csv.empty()) {
    csv.open(options_.csv);
    if (!csv) throw std::runtime_error("cannot write " + options_.csv);
  }

  // Progress goes to standard error, so that standard output is a Markdown document.
  benchmark::ConsoleReporter progress(benchmark::ConsoleReporter::OO_None);
  progress.SetOutputStream(&std::cerr);
  if (benchmark::RunSpecifiedBenchmarks(&progress, options_.filter) == 0) return false;

  // The clock wanders, so the peak is the highest that was seen after any row.
  for (result& r : results_) r.floor_ms = std::max(r.floor_ms, 1e3 * r.operations / fma_peak_);

  std::cout << message("\n## ", title, "\n\n", instruction_set(), ", ", options_.threads,
                       options_.threads == 1 ? " thread" : " threads", ", f32 FMA peak ",
                       std::lround(fma_peak_ / 1e9), " GFLOP/s. Medians of ", options_.rounds,
                       options_.quick ? " quick" : "", " rounds, in ms.\n\n");
  print_tables(std::cout, results_, columns);
  if (csv.is_open()) print_csv(csv, results_, columns);
  for (const std::string& failure : failures_) std::cout << "FAILED " << failure << '\n';
  return failures_.empty();
}

}  // namespace bench
