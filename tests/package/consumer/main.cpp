// The least that shows a route to work: the headers and their dependencies are found, and a call
// runs. The reference back end compiles in half the time of the CPU's.
#include <cmath>
#include <cstdio>

#include <gradkern/softmax.hpp>

namespace gk = gradkern;

int main() {
  const gk::tensor<float> row({2});
  row(1) = std::log(3.0F);
  gk::softmax(gk::reference{}, row, row);
  std::printf("%s\nsoftmax %.2f\n", to_string(gk::build_info()).c_str(), row(1));
#if __has_include(<Eigen/Core>)
  std::puts("with Eigen");
#else
  std::puts("without Eigen");
#endif
}
