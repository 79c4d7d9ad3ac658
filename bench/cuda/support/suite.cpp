#include "cuda/support/suite.hpp"

#include <cstdlib>
#include <iostream>
#include <numeric>
#include <random>
#include <regex>

#include "cuda/support/ceilings.hpp"

namespace bench::gpu {
namespace {

constexpr double sample_ms = 0.5;
constexpr int most_calls = 50;
/// A call that takes longer gets three samples.
constexpr double slow_ms = 20;

class stopwatch {
 public:
  stopwatch(const task& run, bool from_graph) : run_(run) {
    const double once = ms_of(run);
    slow_ = once > slow_ms;
    calls_ = std::clamp(static_cast<int>(sample_ms / once), 1, most_calls);
    batch_ = repeated(run, calls_);
    if (from_graph) batch_ = captured(batch_);
  }

  /// An untimed call comes first, to fill the cache and to keep the device busy during the launch.
  void sample() {
    if (slow_ && samples_.size() == 3) return;
    if (!slow_) run_();
    samples_.push_back(ms_of(batch_) / calls_);
  }

  double median() {
    std::sort(samples_.begin(), samples_.end());
    return (samples_[samples_.size() / 2] + samples_[(samples_.size() - 1) / 2]) / 2;
  }

 private:
  task run_;
  task batch_;
  int calls_;
  bool slow_;
  std::vector<double> samples_;
};

void judge(contest held, int rounds, result& into) {
  for (const contender& next : held.contenders) {
    const double error = next.error(next.run);
    if (error <= held.tolerance) continue;
    throw std::runtime_error(gk::detail::message(
        next.method, next.layout == gk::channels_last ? ", channels-last," : ", channels-first,",
        " has a relative error of ", error));
  }
  for (const task& copy : copies(held.bytes)) {
    copy();
    held.contenders.push_back({side::yardstick, gk::channels_first, "copy", copy, {}});
  }

  std::vector<stopwatch> watches;
  watches.reserve(held.contenders.size());
  for (const contender& next : held.contenders) {
    watches.emplace_back(next.run, !held.synchronises && next.team != side::one_shot);
  }
  std::vector<std::size_t> turns(watches.size());
  std::iota(turns.begin(), turns.end(), 0);
  std::mt19937 shuffler;
  for (int round = 0; round < rounds; ++round) {
    std::shuffle(turns.begin(), turns.end(), shuffler);
    for (const std::size_t turn : turns) watches[turn].sample();
  }

  for (std::size_t i = 0; i < watches.size(); ++i) {
    const contender& next = held.contenders[i];
    into.timings.push_back({next.team, next.layout, next.method, watches[i].median()});
  }
  const double copy_ms = into.best({side::yardstick}).ms;
  into.operations = held.operations;
  into.bandwidth = 1e3 * static_cast<double>(held.bytes) / copy_ms;
  into.floor_ms = held.in_f32 ? std::max(copy_ms, 1e3 * held.operations / fma_peak()) : NAN;
}

std::string path_of_rows(const std::string& name) {
  const char* moved = std::getenv("GRADKERN_SOURCE_DIR");
  const std::string root = moved != nullptr ? moved : GRADKERN_SOURCE_DIR;
  return root + "/bench/rows/" + name + ".csv";
}

}  // namespace

std::vector<column> against_copy(std::vector<column> columns) {
  std::erase_if(columns, [](const column& c) {
    return c.title.ends_with("floor") || c.title.ends_with("method");
  });
  columns.push_back({"MB", [](const result& r) { return bytes_of(r) / 1e6; }});
  columns.push_back({"copy", [](const result& r) { return r.best({side::yardstick}).ms; }});
  columns.push_back({"share of copy", share_of_copy, goal::high});
  return columns;
}

double ms_of_method(const result& r, const std::string& method) {
  for (const timing& next : r.timings) {
    if (next.method.starts_with(method)) return next.ms;
  }
  return NAN;
}

std::vector<row> suite::rows(const std::string& family, const std::string& batch) const {
  auto all = read_rows(given.rows.empty() ? path_of_rows(family) : given.rows);
  for (row& r : all) r.cells[batch] = std::to_string(given.batch_factor * r.number(batch));
  return all;
}

std::vector<row> suite::further_rows(const std::string& name) const {
  return given.rows.empty() ? read_rows(path_of_rows(name)) : std::vector<row>{};
}

bool suite::selects(const row& r, const std::string& pass) const {
  return std::regex_search(r.text("name") + "/" + pass + "/", std::regex(given.filter));
}

void suite::hold(const row& r, const std::string& pass, const std::string& kind,
                 const std::function<contest()>& stage) {
  if (!selects(r, pass)) return;
  result next{r.text("name"), pass, kind};
  const std::string name = next.row + "/" + pass + "/";
  ++held_;
  try {
    const double seconds = seconds_of([&] { judge(stage(), given.rounds, next); });
    std::cerr << name << " ours " << text_of(next.ours().ms) << " ms, peer "
              << text_of(next.peer().ms) << " ms (" << text_of(seconds, 2) << " s)\n";
    results_.push_back(next);
  } catch (const std::exception& error) {
    ++failed_;
    note("**" + name + " FAILED**: " + error.what());
    std::cerr << notes_.back() << '\n';
  }
}

void suite::print(const std::string& title, const std::vector<column>& columns,
                  const std::vector<target>& targets) {
  if (results_.empty() && notes_.empty()) return;
  std::cout << "## " << title << "\n\n";
  if (!results_.empty()) print_tables(std::cout, results_, columns);
  for (const std::string& text : notes_) std::cout << text << "\n\n";
  std::cout.flush();
  for (const target& aim : targets) measure(aim);
  results_.clear();
  notes_.clear();
}

void suite::measure(const target& aim) {
  std::vector<result> picked;
  std::copy_if(results_.begin(), results_.end(), std::back_inserter(picked), aim.applies);
  const summary found = summarise(picked, {aim.measure, aim.ratio, goal::high});
  if (found.count == 0) return;
  const auto bound = [](double least) { return least > 0 ? text_of(least, 2) : "-"; };
  targets_.push_back({aim.measure, std::to_string(found.count), text_of(found.mean),
                      bound(aim.mean), text_of(found.worst), bound(aim.worst), found.worst_name,
                      found.mean >= aim.mean && found.worst >= aim.worst ? "yes" : "no"});
}

bool suite::finish() const {
  if (targets_.size() > 1) {
    std::cout << "## Targets\n\n";
    print_markdown(std::cout, targets_);
  }
  if (failed_ > 0)
    std::cout << "**" << failed_ << " of " << held_ << " FAILED**, and are in no mean.\n";
  if (held_ == 0) std::cerr << "error: the options select no row\n";
  return held_ > 0 && failed_ == 0;
}

}  // namespace bench::gpu
