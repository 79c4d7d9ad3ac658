// Tables of results.
#pragma once

#include <functional>
#include <iosfwd>
#include <string>
#include <variant>
#include <vector>

#include "support/result.hpp"

namespace bench {

using line = std::vector<std::string>;

/// With at least `digits` significant digits, and no exponent. NaN is "-".
std::string text_of(double value, int digits = 3);

/// A table whose first line is its header.
void print_markdown(std::ostream& out, std::vector<line> lines);

/// Which way a ratio should go. Only ratios get a mean and a worst row.
enum class goal { none, high, low };

struct column {
  std::string title;
  std::function<std::variant<double, std::string>(const result&)> value;
  goal aim = goal::none;
};

struct summary {
  int count = 0;
  double mean = 0;  ///< geometric
  double worst = 0;
  // NOLINTNEXTLINE(readability-redundant-member-init)
  std::string worst_name{};
};

/// One ratio, over the results that have it.
summary summarise(const std::vector<result>& results, const column& ratio);

/// For a family with one layout: both times, their ratio, and the floor.
std::vector<column> plain_columns(const std::string& peer);

/// Times and ratios in each layout and at best, the floor, and the methods that won.
std::vector<column> layout_columns(const std::string& peer_name);

/// In Markdown: every row, then the geometric mean and the worst row of each ratio.
void print_tables(std::ostream& out, const std::vector<result>& results,
                  const std::vector<column>& columns);

void print_csv(std::ostream& out, const std::vector<result>& results,
               const std::vector<column>& columns);

}  // namespace bench
