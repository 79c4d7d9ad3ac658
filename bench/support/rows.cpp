#include "support/rows.hpp"

#include <charconv>
#include <fstream>
#include <sstream>
#include <stdexcept>

namespace bench {
namespace {

std::string trimmed(const std::string& text) {
  const std::size_t first = text.find_first_not_of(" \t\r\"");
  if (first == std::string::npos) return "";
  return text.substr(first, text.find_last_not_of(" \t\r\"") + 1 - first);
}

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text + separator);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(trimmed(part));
  return parts;
}

}  // namespace

void row::reject(const std::string& reason) const {
  throw std::runtime_error(place + ": " + reason);
}

const std::string& row::text(const std::string& column) const {
  const auto found = cells.find(column);
  if (found == cells.end()) reject("the first line names no column \"" + column + "\"");
  return found->second;
}

gradkern::shape row::list(const std::string& column) const {
  gradkern::shape values;
  for (const std::string& part : split(text(column), 'x')) {
    gradkern::index_t value = 0;
    const char* end = part.data() + part.size();
    const auto read = std::from_chars(part.data(), end, value);
    if (read.ec != std::errc{} || read.ptr != end || value < 0) {
      reject(column + " is \"" + text(column) + "\", but must be like 3 or 3x7x7");
    }
    values.push_back(value);
  }
  return values;
}

gradkern::shape row::list(const std::string& column, int rank) const {
  gradkern::shape values = list(column);
  if (values.rank() != 1 && values.rank() != rank) {
    reject(column + " is " + text(column) + ", but needs 1 or " + std::to_string(rank) +
           " numbers");
  }
  while (values.rank() < rank) values.push_back(values[0]);
  return values;
}

gradkern::index_t row::number(const std::string& column) const {
  const gradkern::shape values = list(column);
  if (values.rank() != 1 || values[0] == 0) {
    reject(column + " is \"" + text(column) + "\", but must be one positive number");
  }
  return values[0];
}

void for_each_row(std::istream& file, const std::string& path,
                  const std::function<void(const row&)>& visit) {
  std::vector<std::string> columns;
  std::string line;
  for (int number = 1; std::getline(file, line); ++number) {
    if (line.starts_with("\xEF\xBB\xBF")) line.erase(0, 3);  // a spreadsheet's byte-order mark
    if (line.find_first_not_of(", \t\r") == std::string::npos || line.starts_with('#')) continue;
    const std::vector<std::string> cells = split(line, ',');
    if (columns.empty()) {
      columns = cells;
      continue;
    }
    row next{path + ":" + std::to_string(number), {}};
    if (cells.size() != columns.size()) {
      next.reject(gradkern::detail::message(
          cells.size(), " comma-separated cells, but the header has ", columns.size()));
    }
    for (std::size_t i = 0; i < cells.size(); ++i) next.cells[columns[i]] = cells[i];
    visit(next);
  }
}

std::vector<row> read_rows(const std::string& path) {
  std::ifstream file(path);
  std::vector<row> rows;
  for_each_row(file, path, [&](const row& next) { rows.push_back(next); });
  if (rows.empty()) throw std::runtime_error(path + " has no rows");
  return rows;
}

gradkern::shape joined(gradkern::index_t first, gradkern::index_t second,
                       const gradkern::shape& rest) {
  gradkern::shape sizes{first, second};
  for (const gradkern::index_t size : rest) sizes.push_back(size);
  return sizes;
}

}  // namespace bench
