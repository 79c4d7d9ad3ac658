// The command line that all benchmark programs share.
#pragma once

#include <string>

namespace bench {

// NOLINTBEGIN(readability-redundant-member-init)

struct options {
  int threads = 0;
  int rounds = 7;
  bool quick = false;
  bool memory = false;
  std::string filter = ".";
  std::string rows{};
  std::string csv{};
  std::string algorithm = "automatic";
};
// NOLINTEND(readability-redundant-member-init)

/// Runs `body` with the options of the program for `family`, and returns an exit status.
int run_program(int argc, char** argv, const std::string& family, bool (*body)(const options&));

}  // namespace bench
