// Checks contenders and times them in turns, as one Google Benchmark for each row and pass.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "support/contender.hpp"
#include "support/options.hpp"
#include "support/report.hpp"
#include "support/result.hpp"

namespace bench {

struct contest {
  // NOLINTNEXTLINE(readability-redundant-member-init)
  std::vector<contender> contenders{};
  /// The largest relative error that passes.
  double tolerance = 0;
  /// The least work that the pass needs. An f64 operation counts as two.
  double operations = 0;
  index_t read_bytes = 0;
  index_t written_bytes = 0;
};

using referee = std::function<void(const contest&)>;

class suite {
 public:
  explicit suite(const options& given) : options_(given) {}

  /// When its turn comes, `stage` makes its data and hands its contest to the referee.
  void add(const std::string& row, const std::string& pass, const std::string& kind,
           const std::function<void(const referee&)>& stage);

  /// Runs what the filter selects and prints the tables. False if anything failed.
  bool run(const std::string& title, const std::vector<column>& columns);

  const std::vector<result>& results() const { return results_; }

 private:
  options options_;
  double fma_peak_ = 0;
  std::vector<result> results_;
  std::vector<std::string> failures_;
};

}  // namespace bench
