// Checks a fused convolution, and takes it apart into the passes that a back end runs.
#pragma once

#include "gradkern/ops/conv/plan.hpp"
#include "gradkern/ops/fused/params.hpp"
#include "gradkern/ops/fused/steps.hpp"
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

template <class A, class B>
bool is_same_tensor(const optional_view<A>& a, const view<B>& b) {
  return a && same_elements(operand("", a).memory, operand("", b).memory);
}

template <class On, class T>
void run_activation(const char* operation, const On& on, const input<T>& x,
                    const optional_input<T>& residual, const view<T>& y,
                    const activation& function) {
  run(on, norms::describe_activation<norms::forward_problem<T>, T>(operation, on, {}, x, residual,
                                                                   y, function));
}

template <class On, class T>
void run_slope(const char* operation, const On& on, const input<T>& dy, const input<T>& x,
               const view<T>& dx, const activation& function) {
  run(on, norms::describe_activation<norms::backward_problem<T>, T>(operation, on, dy, x, {}, dx,
                                                                    function));
}

/// The prologue as a pass of its own.
template <class On, class T>
void run_prologue(const char* operation, const On& on, const input<T>& x,
                  const conv_prologue<T>& before, const view<T>& to) {
  if (!before.moments) return run_activation(operation, on, x, {}, to, before.activation);
  const norms::shared_moments shared(operation, x.sizes(), before.moments->sizes());
  run(on, norms::describe_forward<T>(
              {operation, shared.kind}, on, x, {before.scale, before.shift}, to, {}, before.moments,
              {.groups = shared.groups, .eps = before.eps, .activation = before.activation}));
}

/// Turns the gradient of the prologue's result, which `wanted.x` holds, into that of x.
template <class On, class T>
void run_prologue_gradient(const char* operation, const On& on, const input<T>& x,
                           const conv_prologue<T>& before, const conv_gradients<T>& wanted) {
  const view<T>& dx = *wanted.x;
  if (!before.moments) return run_slope(operation, on, dx, x, dx, before.activation);
  const norms::shared_moments shared(operation, x.sizes(), before.moments->sizes());
  auto problem = norms::describe_backward<T>(
      {operation, shared.kind}, on, dx, x, {before.scale, before.shift}, before.moments, dx,
      {wanted.scale, wanted.shift},
      {.groups = shared.groups, .eps = before.eps, .activation = before.activation});
  if (!before.training) problem.in.source = norms::moments_from::table;
  run(on, problem);
}

template <class On, class T>
void run_moments(const char* operation, const On& on, const input<T>& y,
                 const view<double>& moments) {
  const norms::shared_moments shared(operation, y.sizes(), moments.sizes());
  run(on, norms::describe_forward<T>({operation, shared.kind}, on, y, {}, {}, moments, {},
                                     {.groups = shared.groups}));
}

/// `problem` is the plain layer's from x to y. `convolve(back end, problem)` runs such a one.
template <class On, class T, class Convolve>
void forward(const On& on, const conv_data_problem<T>& problem, const input<T>& x,
             const optional_input<T>& w, const optional_input<T>& bias, const view<T>& y,
             const conv_fusion<T>& fusion, const Convolve& convolve) {
  const char* const name = problem.operation;
  const conv_prologue<T>& before = fusion.prologue;
  const conv_epilogue<T>& after = fusion.epilogue;
  check_fusion(name, fusion, y.sizes(), problem.clamp, problem.accumulate);
  const bool in_place = is_same_tensor(after.residual, y);
  check_memory(name, on,
               {{"x", x},
                {"w", w},
                {"bias", bias},
                {"residual", in_place ? std::nullopt : after.residual},
                {"the prologue's moments", before.moments},
                norms::operand_of("scale", before.scale),
                norms::operand_of("shift", before.shift)},
               {{"y", y},
                {"preactivation", after.preactivation},
                {"the epilogue's moments", after.moments}});

  scratch_layout layout;
  const temporary<T> activated(x, before.is_set(), layout);
  run_steps(name, on, layout, [&](const auto& inner, const scratch* memory) {
    conv_data_problem<T> p = problem;
    if (before.is_set()) {
      run_prologue(name, inner, x, before, activated.in(memory));
      p.source = lift(input<T>(activated.in(memory)));
    }
    // Every engine can add what its target holds, and clamp the sum.
    const view<T> z = after.preactivation.value_or(y);
    p.target = lift(z);
    p.accumulate = in_place && !after.preactivation;
    const optional_input<T> residual = p.accumulate ? std::nullopt : after.residual;
    const bool clamps =
        !residual && !after.preactivation && after.activation == activation(after.activation.range);
    if (clamps) p.clamp = after.activation.range;
    convolve(inner, p);
    if (after.preactivation) {
      if (residual) run_activation(name, inner, z, residual, z, {});
      run_activation(name, inner, z, {}, y, after.activation);
    } else if (!clamps) {
      run_activation(name, inner, y, residual, y, after.activation);
    }
    if (after.moments)
      run_moments<std::decay_t<decltype(inner)>, T>(name, inner, y, *after.moments);
  });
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

template <class On, class T>
void backward(const conv_call& call, const On& on, const input<T>& dy, const input<T>& x,
              const input<T>& w, const optional_input<T>& y, const conv_fusion<T>& fusion,
              const conv_gradients<T>& wanted, const conv_params& params) {
  const char* const name = call.name;
  const conv_prologue<T>& before = fusion.prologue;
  const conv_epilogue<T>& after = fusion.epilogue;
  call.check({"x", x.sizes()}, {"w", w.sizes()}, {"dy", dy.sizes()}, params);
  check_fusion(name, fusion, dy.sizes(), params.clamp, params.accumulate);
  if (y) expect_shape(name, "y", y->sizes(), dy.sizes(), ", like dy");
  if (wanted.x) expect_shape(name, "dx", wanted.x->sizes(), x.sizes(), ", like x");
  if (wanted.w) expect_shape(name, "dw", wanted.w->sizes(), w.sizes(), ", like w");
  if (wanted.residual)
    expect_shape(name, "dresidual", wanted.residual->sizes(), dy.sizes(), ", like dy");
  if ((wanted.scale || wanted.shift) && !(wanted.x && before.moments)) {
    refuse(name, "dscale or dshift is wanted, which needs dx too, and moments in the prologue");
  }
  const bool has_slope = after.activation != activation{};
  if (has_slope && !y && !after.preactivation)
    refuse(name, "y is absent, but the epilogue's activation needs it");
  const activation function =
      after.preactivation ? after.activation : seen_from_result<T>(name, after.activation);
  const input<T> z = after.preactivation ? input<T>(*after.preactivation) : y.value_or(dy);
  const bool in_place = is_same_tensor(wanted.residual, dy);
  check_memory(name, on,
               {{"dy", in_place ? optional_input<T>() : dy},
                {"x", x},
                {"w", w},
                {"y", has_slope ? z : optional_input<T>()},
                {"the prologue's moments", before.moments},
                norms::operand_of("scale", before.scale),
                norms::operand_of("shift", before.shift)},
               {{"dx", wanted.x},
                {"dw", wanted.w},
                {"dbias", wanted.bias},
                {"dresidual", wanted.residual},
                norms::operand_of("dscale", wanted.scale),
                norms::operand_of("dshift", wanted.shift)});

  // The gradients of the residual and of x lend their memory, where they are wanted.
  const bool reads_activated = before.is_set() && wanted.w;
  scratch_layout layout;
  const temporary<T> masked(dy, has_slope && !wanted.residual, layout);
  const temporary<T> activated(x, reads_activated && !wanted.x, layout);
  run_steps(name, on, layout, [&](const auto& inner, const scratch* memory) {
    input<T> dz = dy;
    if (has_slope || wanted.residual) {
      const view<T> to = wanted.residual ? *wanted.residual : masked.in(memory);
      run_slope(name, inner, dy, has_slope ? z : dy, to, function);
      dz = to;
    }
    if (wanted.bias) conv_bias_pass(call, inner, dz, *wanted.bias, params);
    if (reads_activated) {
      const view<T> to = wanted.x ? *wanted.x : activated.in(memory);
      run_prologue(name, inner, x, before, to);
      conv_weight_pass(call, inner, dz, to, *wanted.w, params);
    } else if (wanted.w) {
      conv_weight_pass(call, inner, dz, x, *wanted.w, params);
    }
    if (!wanted.x) return;
    conv_input_pass(call, inner, dz, w, *wanted.x, params);
    if (before.is_set()) run_prologue_gradient(name, inner, x, before, wanted);
  });
}

}  // namespace gradkern::detail::fused
