// The command line of the GPU benchmark.
#pragma once

#include <string>
#include <vector>

namespace bench::gpu {

struct options {
  std::vector<std::string> families{"conv", "pool", "softmax", "spd"};
  std::vector<std::string> precisions{"f32", "tf32", "bf16"};
  std::string filter = ".";
  // NOLINTNEXTLINE(readability-redundant-member-init)
  std::string rows{};
  int batch_factor = 8;
  int rounds = 7;
  int engines = 12;
  bool ours_only = false;
  bool verbose = false;
};

}  // namespace bench::gpu
