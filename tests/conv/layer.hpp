// A layer's geometry, and the public calls of its three passes.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "gradkern/conv.hpp"
#include "gradkern/ops/conv/trial.hpp"
#include "support/tensors.hpp"
#include "support/tested.hpp"

namespace test {

struct layer {
  bool transposed = false;
  gk::shape x, w, y;
  gk::conv_params params;
};

std::string describe(const layer& l);

/// A plain layer, with the size of y filled in.
layer plain_layer(const gk::shape& x, const gk::shape& w, const gk::conv_params& params = {});

/// A transposed layer, likewise.
layer transposed_layer(const gk::shape& x, const gk::shape& w, const gk::conv_params& params = {},
                       const gk::per_axis& output_padding = {});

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

/// Of a layer's x, w and y, the one that a pass writes.
template <class Tensors>
auto& written_by(pass which, Tensors& all) {
  return which == pass::forward ? all.y : which == pass::backward_input ? all.x : all.w;
}

/// The values of a layer's tensors, or of their gradients. A pass reads two, and overwrites or adds
/// to the third.
struct layer_values {
  gk::tensor<double> x, w, y, bias;
};
layer_values integer_values(const layer& l, generator& random);
layer_values normal_values(const layer& l, generator& random);

// NOLINTBEGIN(readability-redundant-member-init)

/// How to run a pass.
struct method {
  enum { reference, tested, plan } backend = tested;
  int threads = 2;
  bool bias = false;
  arrangement inputs = arrangement::channels_first;
  arrangement output = arrangement::channels_first;
  /// Forces an engine of the CPU. The test fails if that engine does not admit the pass.
  std::optional<gk::detail::engine_choice> engine{};
  gk::workspace workspace{};
  gk::executor executor{};
  /// Forces the GPU's mma engine, or else its `wgmma` one, with the candidate tiling that this seed
  /// draws.
  std::optional<unsigned> tiling{};
  bool tf32 = false;
  bool wgmma = false;
};
// NOLINTEND(readability-redundant-member-init)

std::string describe(const method& how);

/// A layer's tensors, or their gradients, wherever they lie.
template <class T>
struct operands {
  gk::view<T> x, w, y;
  gk::optional_input<T> bias{};
};

/// Only the forward pass takes a clamp.
inline gk::conv_params params_of(const layer& l, pass which) {
  gk::conv_params params = l.params;
  if (which != pass::forward) params.clamp = {};
  return params;
}

/// Makes the public call of a pass.
template <class On, class T>
void call(const On& on, const layer& l, pass which, const operands<T>& tensors) {
  const auto& [x, w, y, bias] = tensors;
  const gk::conv_params params = params_of(l, which);
  if (which == pass::forward) {
    l.transposed ? gk::conv_transpose(on, x, w, bias, y, params)
                 : gk::conv(on, x, w, bias, y, params);
  } else if (which == pass::backward_input) {
    l.transposed ? gk::conv_transpose_backward_input(on, y, w, x, params)
                 : gk::conv_backward_input(on, y, w, x, params);
  } else {
    l.transposed ? gk::conv_transpose_backward_weight(on, y, x, w, params)
                 : gk::conv_backward_weight(on, y, x, w, params);
  }
}

}  // namespace test
