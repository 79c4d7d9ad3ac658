// The three problems that every convolution call comes down to.
//
// A transposed layer is a plain one run backwards, so problems are stated in terms of the plain
// layer: its weight is [y channels, x channels / groups, kernel...], and `win` slides over its x.
#pragma once

#include <type_traits>

#include "gradkern/core/call.hpp"
#include "gradkern/core/dtype.hpp"
#include "gradkern/ops/conv/shapes.hpp"

namespace gradkern::detail {

/// `forward` computes the plain layer's y from its x, and `backward` its x from its y.
enum class direction { forward, backward };

/// target = clamp(sum of source * weights + bias + old target). The weights are the plain layer's.
template <class T>
struct conv_data_problem {
  const char* operation = nullptr;
  direction way = direction::forward;
  window win;
  index_t groups = 1;
  volume<const T> source;
  volume<const T> weights;
  volume<T> target;
  const T* bias = nullptr;
  index_t bias_stride = 0;
  conv_algorithm algorithm = conv_algorithm::automatic;
  clamp_range clamp;
  bool accumulate = false;

  // The channels of one group.
  index_t source_channels() const { return source.sizes[1] / groups; }
  index_t target_channels() const { return target.sizes[1] / groups; }

  /// The weights' strides by group, by target channel within it, and by source channel.
  std::array<index_t, 3> weight_strides() const {
    const index_t first = weights.strides[0];
    const index_t second = weights.strides[1];
    if (way == direction::forward) return {target_channels() * first, first, second};
    return {source_channels() * first, second, first};
  }
};

/// dw = sum of dy * x over the batch and all positions, plus the old dw.
template <class T>
struct conv_weight_problem {
  const char* operation = nullptr;
  window win;
  index_t groups = 1;
  volume<const T> x;
  volume<const T> dy;
  volume<T> dw;
  conv_algorithm algorithm = conv_algorithm::automatic;
  bool accumulate = false;
  bool transposed = false;  // then `dy` is the caller's input, and `x` the caller's gradient

  // The channels of one group.
  index_t x_channels() const { return dw.sizes[1]; }
  index_t y_channels() const { return dw.sizes[0] / groups; }
};

/// dbias = sum of dy over the batch and all positions, plus the old dbias.
template <class T>
struct conv_bias_problem {
  const char* operation = nullptr;
  volume<const T> dy;
  T* dbias = nullptr;
  index_t stride = 0;
  bool accumulate = false;
};

/// One of the public calls: its name, its kind of layer, and the rank that it insists on, if any.
struct conv_call {
  const char* name;
  layer_kind kind = layer_kind::plain;
  int rank = 0;

  /// Checks a layer's three shapes against each other and the parameters, and gives its window.
  window check(const named_shape& x, const named_shape& w, const named_shape& y,
               const conv_params& params) const {
    if (rank > 0) expect_spatial_rank(name, x.name, x.sizes, rank);
    if (params.algorithm < conv_algorithm::automatic ||
        params.algorithm > conv_algorithm::winograd) {
      refuse(name, "algorithm is ", static_cast<int>(params.algorithm),
             ", but must be automatic, direct or winograd");
    }
    window win = check_layer(name, {kind, x, w, y}, params);
    // A stride over one window, or a dilation of one tap, has no effect. Setting it to 1 lets the
    // layer take the kernels that need a unit step.
    const shape& windows = kind == layer_kind::plain ? y.sizes : x.sizes;
    for (int axis = -win.rank; axis < 0; ++axis) {
      window_axis& a = *(win.axes.end() + axis);
      if (windows[axis] == 1) a.stride = 1;
      if (a.kernel == 1) a.dilation = 1;
    }
    return win;
  }

  void refuse_clamp(const conv_params& params) const {
    if (params.clamp == clamp_range{}) return;
    refuse(name, "clamp is [", params.clamp.min, ", ", params.clamp.max,
           "], but a backward call takes none: zero dy where the forward result was clamped");
  }
};

/// Checks a bias, or its absence, and puts it in `problem`.
template <class T>
void set_bias(conv_data_problem<T>& problem, const optional_input<T>& bias) {
  if (!bias) return;
  expect_shape(problem.operation, "bias", bias->sizes(), {problem.target.sizes[1]});
  problem.bias = bias->data();
  problem.bias_stride = bias->size() > 1 ? bias->stride(0) : 0;
}

template <class T>
conv_data_problem<T> describe_forward(const conv_call& call, input<T> x, input<T> w, view<T> y,
                                      const conv_params& params) {
  check_clamp(call.name, params.clamp);
  return {.operation = call.name,
          .way = call.kind == layer_kind::plain ? direction::forward : direction::backward,
          .win = call.check({"x", x.sizes()}, {"w", w.sizes()}, {"y", y.sizes()}, params),
          .groups = params.groups,
          .source = lift(x),
          .weights = lift(w),
          .target = lift(y),
          .algorithm = params.algorithm,
          .clamp = params.clamp,
          .accumulate = params.accumulate};
}

template <class T>
conv_data_problem<T> describe_backward_input(const conv_call& call, input<T> dy, input<T> w,
                                             view<T> dx, const conv_params& params) {
  call.refuse_clamp(params);
  return {.operation = call.name,
          .way = call.kind == layer_kind::plain ? direction::backward : direction::forward,
          .win = call.check({"dx", dx.sizes()}, {"w", w.sizes()}, {"dy", dy.sizes()}, params),
          .groups = params.groups,
          .source = lift(dy),
          .weights = lift(w),
          .target = lift(dx),
          .algorithm = params.algorithm,
          .clamp = {},
          .accumulate = params.accumulate};
}

template <class T>
conv_weight_problem<T> describe_backward_weight(const conv_call& call, input<T> dy, input<T> x,
                                                view<T> dw, const conv_params& params) {
  call.refuse_clamp(params);
  const bool plain = call.kind == layer_kind::plain;
  return {.operation = call.name,
          .win = call.check({"x", x.sizes()}, {"dw", dw.sizes()}, {"dy", dy.sizes()}, params),
          .groups = params.groups,
          .x = lift(plain ? x : dy),
          .dy = lift(plain ? dy : x),
          .dw = lift(dw),
          .algorithm = params.algorithm,
          .accumulate = params.accumulate,
          .transposed = !plain};
}

template <class T>
conv_bias_problem<T> describe_backward_bias(const conv_call& call, input<T> dy, view<T> dbias,
                                            const conv_params& params) {
  call.refuse_clamp(params);
  if (call.rank > 0) expect_spatial_rank(call.name, "dy", dy.sizes(), call.rank);
  spatial_rank(call.name, "dy", dy.sizes());
  check_layer_sizes(call.name, {"dy", dy.sizes()});
  expect_shape(call.name, "dbias", dbias.sizes(), {dy.size(1)});
  return {call.name, lift(dy), dbias.data(), dbias.size() > 1 ? dbias.stride(0) : 0,
          params.accumulate};
}

// The four passes, for any back end: check, describe, run.

template <class On, class T>
void conv_forward_pass(const conv_call& call, const On& on, input<T> x, input<T> w,
                       optional_input<T> bias, view<T> y, const conv_params& params) {
  auto problem = describe_forward(call, x, w, y, params);
  set_bias(problem, bias);
  check_memory(call.name, on, {{"x", x}, {"w", w}, {"bias", bias}}, {{"y", y}});
  run(on, problem);
}

template <class On, class T>
void conv_input_pass(const conv_call& call, const On& on, input<T> dy, input<T> w, view<T> dx,
                     const conv_params& params) {
  const auto problem = describe_backward_input(call, dy, w, dx, params);
  check_memory(call.name, on, {{"dy", dy}, {"w", w}}, {{"dx", dx}});
  run(on, problem);
}

template <class On, class T>
void conv_weight_pass(const conv_call& call, const On& on, input<T> dy, input<T> x, view<T> dw,
                      const conv_params& params) {
  const auto problem = describe_backward_weight(call, dy, x, dw, params);
  check_memory(call.name, on, {{"dy", dy}, {"x", x}}, {{"dw", dw}});
  run(on, problem);
}

template <class On, class T>
void conv_bias_pass(const conv_call& call, const On& on, input<T> dy, view<T> dbias,
                    const conv_params& params) {
  const auto problem = describe_backward_bias(call, dy, dbias, params);
  check_memory(call.name, on, {{"dy", dy}}, {{"dbias", dbias}});
  run(on, problem);
}

}  // namespace gradkern::detail
