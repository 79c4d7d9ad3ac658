// Checks contenders on the device, times them in turns, and prints the tables.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cuda/support/options.hpp"
#include "support/report.hpp"
#include "support/rows.hpp"

namespace bench::gpu {

struct contest {
  // NOLINTNEXTLINE(readability-redundant-member-init)
  std::vector<contender> contenders{};
  /// The largest relative error that passes.
  double tolerance = 0;
  /// Read and written, at the least.
  std::size_t bytes = 0;
  double operations = 0;
  /// Whether the floor counts the operations. The FMA peak does not bound tensor cores.
  bool in_f32 = true;
  /// Some contender waits for the device, so none is replayed from a graph.
  bool synchronises = false;
};

/// A bound on a ratio, over the results of the last table that `applies` picks.
struct target {
  std::string measure;
  std::function<bool(const result&)> applies;
  std::function<double(const result&)> ratio;
  double mean = 0;   ///< the least geometric mean
  double worst = 0;  ///< the least of any row
};

inline double over_peer(const result& r) {
  return r.peer().ms / r.ours().ms;
}

inline double share_of_copy(const result& r) {
  return r.best({side::yardstick}).ms / r.ours().ms;
}

inline double bytes_of(const result& r) {
  return r.bandwidth * r.best({side::yardstick}).ms / 1e3;
}

/// For work that only moves bytes: the columns, with ours as a share of a copy in place of the
/// floor.
std::vector<column> against_copy(std::vector<column> columns);

/// The time of the contender whose method begins so, or NaN.
double ms_of_method(const result& r, const std::string& method);

class suite {
 public:
  explicit suite(const options& chosen) : given(chosen) {}

  /// The family's rows, with their `batch` column multiplied.
  std::vector<row> rows(const std::string& family, const std::string& batch = "batch") const;
  /// Those of another file, each with its own batch. There are none if the options name a file.
  std::vector<row> further_rows(const std::string& name) const;

  bool selects(const row& r, const std::string& pass) const;

  /// If the filter selects it, holds the contest that `stage` makes.
  void hold(const row& r, const std::string& pass, const std::string& kind,
            const std::function<contest()>& stage);

  /// Prints the results since the last table, and measures them against the targets.
  void print(const std::string& title, const std::vector<column>& columns,
             const std::vector<target>& targets = {});

  /// A remark under the next table.
  void note(const std::string& text) { notes_.push_back(text); }

  /// Prints the targets. False if anything failed, or nothing ran.
  bool finish() const;

  const options given;

 private:
  void measure(const target& aim);

  std::vector<result> results_;
  std::vector<std::string> notes_;
  std::vector<line> targets_{
      {"measure", "count", "geometric mean", "target", "worst", "target", "at", "met"}};
  int held_ = 0;
  int failed_ = 0;
};

void run_conv(suite& all);
void run_pool(suite& all);
void run_softmax(suite& all);
void run_spd(suite& all);
void run_study(suite& all);

}  // namespace bench::gpu
