// Where the time of a step goes.
#pragma once

#include <array>
#include <string>
#include <vector>

namespace unet {

enum class pass { forward, input_gradient, weight_gradient, bias_gradient };

struct kernel_call {
  std::string kernel;
  pass which;
  double operations;
};

class profile {
 public:
  void record(const kernel_call& call, double seconds);

  /// A table of the mean over `steps` steps, which took `seconds` in all.
  void print(int steps, double seconds) const;

 private:
  struct cost {
    double operations = 0;
    double seconds = 0;
  };
  struct line {
    std::string kernel;
    std::array<cost, 4> passes{};
  };

  std::vector<line> lines_;
};

}  // namespace unet
