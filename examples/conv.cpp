// Fits a 3D convolution to the outputs of a hidden one, by gradient descent.
#include "gradkern/conv.hpp"

#include <cstdint>
#include <iostream>
#include <random>

namespace gk = gradkern;

int main() {
  const gk::cpu on;
  const gk::conv_params params{.padding = 1};

  gk::tensor<float> x({2, 4, 12, 12, 12}, gk::channels_last);  // N, Cin, D, H, W
  gk::tensor<float> hidden({8, 4, 3, 3, 3});                   // Cout, Cin, kernel
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  for (float& value : x) value = normal(random);
  for (float& value : hidden) value = normal(random);

  gk::tensor<float> target(gk::conv_shape(x.sizes(), hidden.sizes(), params));
  gk::conv3d(on, x, hidden, target, params);

  gk::tensor<float> w(hidden.sizes());  // starts at zero
  gk::tensor<float> dw(w.sizes());
  gk::tensor<float> y(target.sizes());
  const float rate = 2e-4F;
  float loss = 0;
  for (int step = 0; step <= 20; ++step) {
    gk::conv3d(on, x, w, y, params);

    // The loss is half the squared error, so its gradient is the error, which takes y's place.
    loss = 0;
    for (std::int64_t i = 0; i < y.size(); ++i) {
      y.flat(i) -= target.flat(i);
      loss += y.flat(i) * y.flat(i) / 2;
    }
    if (step % 5 == 0) std::cout << "step " << step << ": loss " << loss << '\n';

    gk::conv3d_backward_weight(on, y, x, dw, params);
    for (std::int64_t i = 0; i < w.size(); ++i) w.flat(i) -= rate * dw.flat(i);
  }
  return loss < 1 ? 0 : 1;
}
