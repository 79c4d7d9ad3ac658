// A user of gradkern::compiled: a call of each kind that crosses the boundary.
#include <algorithm>
#include <cmath>
#include <exception>
#include <iostream>

#include <gradkern/gradkern.hpp>

namespace gk = gradkern;

namespace {

bool convolution_is_right() {
  gk::tensor<float> x({1, 32, 6, 6});
  gk::tensor<float> w({32, 32, 3, 3});
  const gk::tensor<float> y({1, 32, 4, 4});
  const gk::tensor<float> planned(y.sizes());
  std::ranges::fill(x, 2.0F);
  std::ranges::fill(w, 1.0F);
  gk::conv(gk::cpu{}, x, w, y);
  gk::plan_conv(gk::cpu{}, x, w, planned)(gk::cpu{}, x, planned);
  return y(0, 31, 3, 3) == 576 && planned(0, 31, 3, 3) == 576;
}

/// An exception from inside a module keeps its type.
template <class On>
bool logarithm_is_right(const On& on) {
  const gk::tensor<double> x({2, 2});
  x(0, 0) = std::exp(-1.0);
  x(1, 1) = 1;
  gk::logm(on, x, x);
  if (std::abs(x(0, 0) + 1) > 1e-12) return false;
  try {
    gk::logm(on, x, x);
  } catch (const gk::numeric_error& error) {
    return error.cause() == gk::spd_status::not_positive_definite;
  }
  return false;
}

}  // namespace

int main() try {
  const bool right = convolution_is_right() && logarithm_is_right(gk::cpu{}) &&
                     logarithm_is_right(gk::reference{});
  std::cout << gk::build_info() << (right ? "\nall is right\n" : "\na result is wrong\n");
  return right ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
