// Attention weights under a mask, then a cross-entropy loss with its gradient.
#include <array>
#include <iostream>
#include <limits>

#include "gradkern/softmax.hpp"

namespace gk = gradkern;

namespace {

void print(const char* name, const gk::view<float>& values) {
  std::cout << name << ':';
  for (gk::index_t i = 0; i < values.size(); ++i) std::cout << ' ' << values.flat(i);
  std::cout << '\n';
}

}  // namespace

int main() {
  const gk::cpu on;

  // In place. The second query may attend to nothing, and gets zeros.
  constexpr float masked = -std::numeric_limits<float>::infinity();
  std::array<float, 6> scores{8, 16, masked, masked, masked, masked};
  const gk::view weights(scores.data(), {2, 3});
  gk::softmax(on, weights, weights, {.scale = 0.125, .zero_masked_rows = true});
  print("weights", weights);

  // The loss is -y[label], so its gradient is -1 there.
  const int label = 2;
  std::array<float, 3> logits{1, 2, 3};
  const gk::tensor<float> y({3});
  const gk::tensor<float> dy({3});
  const gk::tensor<float> dx({3});
  gk::log_softmax(on, gk::view(logits.data(), {3}), y);
  dy(label) = -1;
  gk::log_softmax_backward(on, dy, y, dx);
  std::cout << "loss: " << -y(label) << '\n';
  print("dx", dx);
}
