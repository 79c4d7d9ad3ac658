// A layer's geometry, and its three passes on any back end or engine.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "gradkern/conv.hpp"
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

/// How to run a pass.
struct method {
  enum { reference, tested, plan } backend = tested;
  int threads = 2;
  bool bias = false;
  arrangement inputs = arrangement::channels_first;
  arrangement output = arrangement::channels_first;
  /// Forces an engine of the CPU, where the problem admits it.
  std::optional<gk::detail::engine_choice> engine{};
  gk::workspace workspace{};
  gk::executor executor{};
  /// Forces the GPU's dense kernels, with the candidate tiling that this seed draws.
  std::optional<unsigned> tiling{};
  bool tf32 = false;
};

std::string describe(const method& how);

/// Whether `how.engine` would run, and not fall back. The arrangements must be dense.
bool admits(const layer& l, pass which, const method& how);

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

/// Runs one pass on `on`, whatever the arrangements and the bias of `how` say.
template <class T>
void run_pass(const layer& l, pass which, const operands<T>& on, const method& how);

/// The output of one pass in dtype `T`. It starts as NaN unless the layer accumulates, and a write
/// outside it fails the test.
template <class T>
gk::tensor<double> compute(const layer& l, pass which, const layer_values& values,
                           const method& how = {});

/// The type of `gk::plan_conv` and its siblings.
template <class T>
using planner = gk::conv_plan<T>(const gk::cpu&, gk::input<T>, gk::input<T>, gk::view<T>,
                                 const gk::conv_params&);

/// Plans the forward or the backward-input pass.
template <class T>
gk::conv_plan<T> plan_pass(const layer& l, pass which, const operands<T>& on);

/// The same output from the reference, in f64.
inline gk::tensor<double> expected(const layer& l, pass which, const layer_values& values,
                                   bool bias = false) {
  return compute<double>(l, which, values, {.backend = method::reference, .bias = bias});
}

}  // namespace test

// The CPU kernels are slow to compile. So methods_cpu.cpp alone instantiates the functions that
// lead to them, and every test that includes this file links to those.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are keywords and types
#define GRADKERN_TEST_KERNELS(INSTANTIATE, T)                                                    \
  INSTANTIATE void gk::detail::run(const gk::cpu&, const gk::detail::conv_data_problem<T>&);     \
  INSTANTIATE void gk::detail::run(const gk::cpu&, const gk::detail::conv_weight_problem<T>&);   \
  INSTANTIATE void gk::detail::run(const gk::cpu&, const gk::detail::conv_bias_problem<T>&);     \
  INSTANTIATE void gk::detail::run_with<gk::detail::native_arch>(                                \
      const gk::cpu&, const gk::detail::conv_data_problem<T>&, const gk::detail::engine_choice&, \
      const gk::detail::gather_steps<gk::accumulator_t<T>>&);                                    \
  INSTANTIATE test::planner<T> gk::plan_conv<T>;                                                 \
  INSTANTIATE test::planner<T> gk::plan_conv_backward_input<T>;                                  \
  INSTANTIATE test::planner<T> gk::plan_conv_transpose<T>;                                       \
  INSTANTIATE test::planner<T> gk::plan_conv_transpose_backward_input<T>
// NOLINTEND(bugprone-macro-parentheses)

GRADKERN_TEST_KERNELS(extern template, float);
GRADKERN_TEST_KERNELS(extern template, double);
GRADKERN_TEST_KERNELS(extern template, gk::bfloat16);
GRADKERN_TEST_KERNELS(extern template, gk::float16);
