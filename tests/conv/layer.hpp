// A layer's geometry, and its three passes on any back end or engine.
#pragma once

#include <functional>
#include <string>

#include "gradkern/conv.hpp"
#include "support/tensors.hpp"

namespace test {

struct layer {
  bool transposed = false;
  gk::shape x, w, y;
  gk::conv_params params;
};

std::string describe(const layer& l);

/// A plain layer, with the size of y filled in.
layer plain_layer(const gk::shape& x, const gk::shape& w, const gk::conv_params& params = {});

/// Inclusive limits for `random_layer`. Channels count one group.
struct layer_limits {
  std::array<index_t, 2> x_channels{1, 5};
  std::array<index_t, 2> y_channels{1, 5};
  std::array<index_t, 2> groups{1, 2};
  index_t kernel = 4;
  index_t stride = 3;
  index_t dilation = 3;
  index_t positions = 300;
};

/// Plain or transposed, of rank 1 to 3, with uneven padding and output padding.
layer random_layer(generator& random, const layer_limits& limits = {});

enum class pass { forward, backward_input, backward_weight };
inline constexpr std::array passes{pass::forward, pass::backward_input, pass::backward_weight};

/// The values of a layer's tensors, or of their gradients. A pass reads two, and overwrites or adds
/// to the third.
struct layer_values {
  gk::tensor<double> x, w, y, bias;
};
layer_values integer_values(const layer& l, generator& random);
layer_values normal_values(const layer& l, generator& random);

/// How to run a pass.
struct method {
  enum { reference, cpu, plan } backend = cpu;
  int threads = 2;
  bool bias = false;
  arrangement inputs = arrangement::channels_first;
  arrangement output = arrangement::channels_first;
  /// Forces an engine, where the problem admits it.
  std::optional<gk::detail::engine_choice> engine{};
};

/// The output of one pass in dtype `T`. It starts as NaN unless the layer accumulates, and a write
/// outside it fails the test.
template <class T>
gk::tensor<double> compute(const layer& l, pass which, const layer_values& values,
                           const method& how = {});

inline gk::tensor<double> expected(const layer& l, pass which, const layer_values& values,
                                   bool bias = false) {
  return compute<double>(l, which, values, {.backend = method::reference, .bias = bias});
}

}  // namespace test
