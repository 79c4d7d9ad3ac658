// Reads a file of benchmark rows: comma-separated, with the column names on its first line.
#pragma once

#include <functional>
#include <iosfwd>
#include <map>
#include <string>
#include <vector>

#include "gradkern/core/shape.hpp"

namespace bench {

struct row {
  std::string place;  ///< "file:line"
  std::map<std::string, std::string> cells;

  const std::string& text(const std::string& column) const;
  /// A positive number.
  gradkern::index_t number(const std::string& column) const;
  /// A list such as "3x7x7".
  gradkern::shape list(const std::string& column) const;
  /// A list of `rank` numbers. One number stands for all.
  gradkern::shape list(const std::string& column, int rank) const;
  [[noreturn]] void reject(const std::string& reason) const;
};

/// Visits each row as soon as it is read. `path` names the file in errors.
void for_each_row(std::istream& file, const std::string& path,
                  const std::function<void(const row&)>& visit);

std::vector<row> read_rows(const std::string& path);

/// The shape [first, second, rest...].
gradkern::shape joined(gradkern::index_t first, gradkern::index_t second,
                       const gradkern::shape& rest);

}  // namespace bench
