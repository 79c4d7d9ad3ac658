// Pools a small volume, then sends a gradient back to the winners.
#include <algorithm>
#include <cstdint>
#include <iostream>
#include <numeric>

#include "gradkern/pool.hpp"

namespace gk = gradkern;

int main() {
  const gk::cpu on;
  const gk::pool_params params{.kernel = 2, .ceil_mode = true};

  gk::tensor<float> x({1, 1, 2, 2, 5});  // N, C, D, H, W
  std::iota(x.begin(), x.end(), 0.5F);

  gk::tensor<float> y(gk::max_pool_shape(x.sizes(), params));
  gk::tensor<std::int64_t> indices(y.sizes());
  gk::maxpool3d(on, x, y, indices, params);
  for (std::int64_t i = 0; i < y.size(); ++i) {
    std::cout << "maximum " << y.flat(i) << " at position " << indices.flat(i) << '\n';
  }

  gk::tensor<float> dy(y.sizes());
  gk::tensor<float> dx(x.sizes());
  std::fill(dy.begin(), dy.end(), 1.0F);
  gk::maxpool3d_backward(on, dy, x, dx, params);  // `indices` may stand in place of `x`
  std::cout << "dx:";
  for (const float value : dx) std::cout << ' ' << value;
  std::cout << '\n';
}
