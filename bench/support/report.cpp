#include "support/report.hpp"

#include <iomanip>
#include <ostream>
#include <sstream>

namespace bench {
namespace {

/// A header and a line for each result. A column in which nothing was measured is left out.
std::vector<line> all_rows(const std::vector<result>& results, const std::vector<column>& columns,
                           int digits) {
  std::vector<line> lines{{"row", "pass"}};
  for (const result& r : results) lines.push_back({r.row, r.pass});
  for (const column& c : columns) {
    line cells{c.title};
    for (const result& r : results) {
      const auto value = c.value(r);
      const double* number = std::get_if<double>(&value);
      cells.push_back(number ? text_of(*number, digits) : std::get<std::string>(value));
    }
    if (std::count(cells.begin(), cells.end(), "-") == std::ssize(results)) continue;
    for (std::size_t i = 0; i < lines.size(); ++i) lines[i].push_back(cells[i]);
  }
  return lines;
}

/// "all", then the distinct values of `member` if there are several.
line groups_of(const std::vector<result>& results, std::string result::*member) {
  line groups{"all"};
  for (const result& r : results) {
    if (std::count(groups.begin(), groups.end(), r.*member) == 0) groups.push_back(r.*member);
  }
  if (groups.size() == 2) groups.pop_back();
  return groups;
}

void add_floor(std::vector<column>& columns) {
  columns.push_back({"GB/s", [](const result& r) { return r.bandwidth / 1e9; }});
  columns.push_back({"floor", [](const result& r) { return r.floor_ms; }});
  columns.push_back(
      {"ours / floor", [](const result& r) { return r.ours().ms / r.floor_ms; }, goal::low});
}

}  // namespace

std::string text_of(double value, int digits) {
  if (!std::isfinite(value)) return "-";
  const int whole = value > 0 ? static_cast<int>(std::floor(std::log10(value))) + 1 : 1;
  std::ostringstream text;
  text << std::fixed << std::setprecision(std::max(digits - whole, 0)) << value;
  return text.str();
}

void print_markdown(std::ostream& out, std::vector<line> lines) {
  std::vector<std::size_t> widths(lines[0].size(), 3);
  for (const line& cells : lines) {
    for (std::size_t i = 0; i < cells.size(); ++i) widths[i] = std::max(widths[i], cells[i].size());
  }
  line rule;
  for (const std::size_t width : widths) rule.emplace_back(width, '-');
  lines.insert(lines.begin() + 1, rule);
  for (const line& cells : lines) {
    for (std::size_t i = 0; i < cells.size(); ++i) {
      out << "| " << cells[i] << std::string(widths[i] + 1 - cells[i].size(), ' ');
    }
    out << "|\n";
  }
  out << '\n';
}

summary summarise(const std::vector<result>& results, const column& ratio) {
  summary all;
  double logs = 0;
  for (const result& r : results) {
    const double value = std::get<double>(ratio.value(r));
    if (std::isnan(value)) continue;
    if (all.count++ == 0 || (ratio.aim == goal::high ? value < all.worst : value > all.worst)) {
      all.worst = value;
      all.worst_name = r.row + "/" + r.pass;
    }
    logs += std::log(value);
    all.mean = std::exp(logs / all.count);
  }
  return all;
}

std::vector<column> plain_columns(const std::string& peer) {
  std::vector<column> columns{
      {"ours", [](const result& r) { return r.ours().ms; }},
      {"one-shot", [](const result& r) { return r.best({side::one_shot}).ms; }},
      {peer, [](const result& r) { return r.peer().ms; }},
      {"ratio", [](const result& r) { return r.peer().ms / r.ours().ms; }, goal::high},
  };
  add_floor(columns);
  return columns;
}

std::vector<column> layout_columns(const std::string& peer_name) {
  const auto ours = [](gk::layout in) { return [=](const result& r) { return r.ours(in).ms; }; };
  const auto peer = [](gk::layout in) { return [=](const result& r) { return r.peer(in).ms; }; };
  const auto ratio = [](gk::layout in) {
    return [=](const result& r) { return r.peer(in).ms / r.ours(in).ms; };
  };
  std::vector<column> columns{
      {"kind", [](const result& r) { return r.kind; }},
      {"ours first", ours(gk::channels_first)},
      {"ours last", ours(gk::channels_last)},
      {"one-shot", [](const result& r) { return r.best({side::one_shot}).ms; }},
      {peer_name + " first", peer(gk::channels_first)},
      {peer_name + " last", peer(gk::channels_last)},
      {peer_name + " best", [](const result& r) { return r.peer().ms; }},
      {"ratio best", [](const result& r) { return r.peer().ms / r.ours().ms; }, goal::high},
      {"ratio first", ratio(gk::channels_first), goal::high},
      {"ratio last", ratio(gk::channels_last), goal::high},
  };
  add_floor(columns);
  columns.push_back({"our method", [](const result& r) { return r.ours().method; }});
  columns.push_back({peer_name + "'s method", [](const result& r) { return r.peer().method; }});
  return columns;
}

void print_tables(std::ostream& out, const std::vector<result>& results,
                  const std::vector<column>& columns) {
  print_markdown(out, all_rows(results, columns, 3));
  std::vector<line> means{{"measure", "kind", "pass", "count", "geometric mean", "worst", "at"}};
  for (const column& ratio : columns) {
    if (ratio.aim == goal::none) continue;
    for (const std::string& kind : groups_of(results, &result::kind)) {
      for (const std::string& pass : groups_of(results, &result::pass)) {
        std::vector<result> group = results;
        std::erase_if(group, [&](const result& r) {
          return (kind != "all" && r.kind != kind) || (pass != "all" && r.pass != pass);
        });
        const summary found = summarise(group, ratio);
        if (found.count == 0) continue;
        means.push_back({ratio.title, kind, pass, std::to_string(found.count), text_of(found.mean),
                         text_of(found.worst), found.worst_name});
      }
    }
  }
  if (means.size() > 1) print_markdown(out, means);
}

void print_csv(std::ostream& out, const std::vector<result>& results,
               const std::vector<column>& columns) {
  for (const line& cells : all_rows(results, columns, 5)) {
    for (std::size_t i = 0; i < cells.size(); ++i) {
      out << (cells[i] == "-" ? "" : cells[i]) << (i + 1 < cells.size() ? ',' : '\n');
    }
  }
}

}  // namespace bench
