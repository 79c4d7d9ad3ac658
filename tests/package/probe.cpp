// Instantiates what a library of kernels might share with another: weak functions of Eigen and of
// the standard library, and the table of digits in std::to_string, which g++ makes a unique symbol.
#include <string>
#include <vector>

#include <Eigen/Core>

extern "C" [[gnu::visibility("default")]] std::size_t get_kernels(int n) {
  const std::vector<Eigen::VectorXf> vectors(2, Eigen::VectorXf(n));
  return std::to_string(vectors.back().size()).size();
}
