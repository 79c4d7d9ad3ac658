// Checks the arguments of a fused convolution, and describes its steps.
#pragma once

#include "gradkern/ops/fused/params.hpp"
#include "gradkern/ops/fused/problem.hpp"
#include "gradkern/ops/norm/checks.hpp"

namespace gradkern::detail::fused {

template <class T>
void check_fusion(const char* operation, const conv_fusion<T>& fusion, const shape& y,
                  const clamp_range& clamp, bool accumulate) {
  const auto& [before, after] = fusion;
  if (clamp != clamp_range{} || accumulate) {
    refuse(operation,
           "clamp or accumulate is set, but no fused call takes them: the forward pass has an "
           "activation and a residual in its epilogue, and gradients are overwritten");
  }
  if (!before.moments && (before.scale || before.shift)) {
    refuse(operation, "the prologue has a scale or a shift, but no moments");
  }
  check_activation(operation, before.activation);
  check_activation(operation, after.activation);
  if (after.residual) expect_shape(operation, "residual", after.residual->sizes(), y, ", like y");
  if (after.preactivation)
    expect_shape(operation, "preactivation", after.preactivation->sizes(), y, ", like y");
}

template <class T>
void check_gradients(const char* operation, const conv_gradients<T>& wanted,
                     const conv_prologue<T>& before, const shape& x, const shape& w,
                     const shape& dy) {
  if (wanted.x) expect_shape(operation, "dx", wanted.x->sizes(), x, ", like x");
  if (wanted.w) expect_shape(operation, "dw", wanted.w->sizes(), w, ", like w");
  if (wanted.bias) expect_shape(operation, "dbias", wanted.bias->sizes(), {dy[1]});
  if (wanted.residual)
    expect_shape(operation, "dresidual", wanted.residual->sizes(), dy, ", like dy");
  if ((wanted.scale || wanted.shift) && !(wanted.x && before.moments)) {
    refuse(operation,
           "dscale or dshift is wanted, which needs dx too, and moments in the prologue");
  }
  norms::expect_channels(operation, "dscale", wanted.scale, x);
  norms::expect_channels(operation, "dshift", wanted.shift, x);
}

template <class A, class B>
bool is_same_tensor(const optional_view<A>& a, const view<B>& b) {
  return a && same_elements(operand("", a).memory, operand("", b).memory);
}

/// Whether `a` would be the tensor `b` if it started at the same address.
template <class T>
bool has_same_strides(const input<T>& a, const view<T>& b) {
  return is_same_tensor<const T>(input<T>(b.data(), a.sizes(), a.strides()), b);
}

/// The activation whose slope at y is that of `function` at its argument.
template <class T>
activation seen_from_result(const char* operation, activation function) {
  using enum activation_kind;
  if (function.kind == identity || (function.kind == leaky_relu && function.alpha >= 0))
    return function;
  if (function.kind != clamp) {
    refuse(operation,
           "y does not tell the slope of the epilogue's activation: give its preactivation to both "
           "passes");
  }
  // A clamped result is its bound as `T` holds it.
  for (double* bound : {&function.range.min, &function.range.max}) {
    *bound = widen(narrow<T>(static_cast<accumulator_t<T>>(*bound)));
  }
  return function;
}

template <class T>
prologue_step<T> describe_prologue(const char* operation, const input<T>& x,
                                   const conv_prologue<T>& before) {
  prologue_step<T> step{{}, before.activation};
  if (!before.moments) return step;
  const norms::shared_moments shared(operation, x.sizes(), before.moments->sizes());
  step.norm =
      norms::describe_inputs<T>({operation, shared.kind}, x, {before.scale, before.shift},
                                before.moments, {.groups = shared.groups, .eps = before.eps});
  step.norm.source = norms::moments_from::table;
  step.norm.x = nullptr;
  return step;
}

template <class T>
epilogue_step<T> describe_epilogue(const conv_epilogue<T>& after) {
  return {after.residual.has_value(), after.preactivation.has_value(),
          after.residual ? lift(*after.residual) : volume<const T>{},
          after.preactivation ? lift(*after.preactivation) : volume<T>{}, after.activation};
}

inline moments_step describe_moments(const char* operation, const shape& y,
                                     const view<double>& moments) {
  const norms::shared_moments shared(operation, y, moments.sizes());
  const bool spans_batch = shared.kind == norm_kind::batch;
  return {norms::table_of(moments), spans_batch ? 1 : y[1] / shared.groups, spans_batch};
}

}  // namespace gradkern::detail::fused
