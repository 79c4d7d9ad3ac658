// Offers the steps of a fused convolution to a back end, and runs those that it declines as passes
// of their own.
#pragma once

#include "gradkern/ops/fused/checks.hpp"
#include "gradkern/ops/fused/steps.hpp"
#include "gradkern/ops/norm/passes.hpp"

namespace gradkern::detail::fused {

template <class T>
bool has_cells(const conv_data_problem<T>& p) {
  return p.source.size() > 0 && p.target.size() > 0;
}

template <class T>
bool has_cells(const conv_weight_problem<T>& p) {
  return p.x.size() > 0 && p.dy.size() > 0;
}

template <class On, class Problem>
step_set taken_steps(const On& on, const Problem& p) {
  if (!p.steps.any() || !has_cells(p.conv)) return {};
  return run(on, fusion_query<Problem>{p}) & p.steps;
}

template <class On, class T>
void convolve(const On& on, const fused_data_problem<T>& p) {
  if (p.steps.any()) return run(on, p);
  if constexpr (packing_backend<On>) {
    if (p.plan != nullptr)
      return static_cast<const packed_pass<On, T>*>(p.plan)->compute(on, p.conv);
  }
  run(on, p.conv);
}

template <class On, class T>
void prologue_pass(const char* operation, const On& on, const input<T>& x,
                   const conv_prologue<T>& before, const view<T>& to) {
  if (!before.moments)
    return norms::activation_pass<T>(operation, on, x, {}, to, before.activation);
  norms::normalize_pass<T>(operation, on, x, {before.scale, before.shift}, *before.moments, to,
                           {.eps = before.eps, .activation = before.activation});
}

/// Finishes y from what the convolution left there, or in the preactivation. `added` says whether
/// that includes the residual.
template <class On, class T>
void epilogue_pass(const char* operation, const On& on, const conv_epilogue<T>& after, bool added,
                   const view<T>& y) {
  const optional_input<T> residual = added ? std::nullopt : after.residual;
  if (!after.preactivation)
    return norms::activation_pass<T>(operation, on, y, residual, y, after.activation);
  const view<T>& z = *after.preactivation;
  if (residual) norms::activation_pass<T>(operation, on, z, residual, z, {});
  norms::activation_pass<T>(operation, on, z, {}, y, after.activation);
}

/// Leaves in `p` the steps that the back end takes, and the tensors that the convolution then has.
/// `in_place` says whether the residual is the target.
template <class On, class T>
void negotiate(const On& on, fused_data_problem<T>& p, const input<T>& x, bool in_place) {
  for (step_set taken = taken_steps(on, p); taken != p.steps; taken = taken_steps(on, p)) {
    if (p.steps.prologue && !taken.prologue) {
      p.steps.prologue = false;
      p.conv.source = lift(temporary<T>::outline(x));
    } else if (p.steps.epilogue && !taken.epilogue) {
      p.steps.epilogue = p.steps.moments = false;
      if (p.epilogue.has_preactivation) p.conv.target = p.epilogue.preactivation;
      p.conv.accumulate = in_place && !p.epilogue.has_preactivation;
    } else {
      p.steps.moments = false;
    }
  }
}

/// The steps of a forward pass whose arguments have been checked.
template <class On, class T>
void forward_steps(const On& on, const conv_data_problem<T>& layer, const packed_weights* plan,
                   const input<T>& x, const view<T>& y, const conv_fusion<T>& fusion,
                   bool in_place) {
  const char* const name = layer.operation;
  const conv_prologue<T>& before = fusion.prologue;
  const conv_epilogue<T>& after = fusion.epilogue;
  // Every plain pass can add what its target holds, and clamp the sum.
  const bool is_plain = (in_place || !after.residual) && !after.preactivation &&
                        after.activation == activation(after.activation.range);
  const step_set all{before.is_set(), !is_plain, after.moments.has_value()};
  fused_data_problem<T> p{
      layer,
      plan,
      all,
      describe_prologue<T>(name, x, before),
      describe_epilogue(after),
      all.moments ? describe_moments(name, y.sizes(), *after.moments) : moments_step{},
      {}};
  if (is_plain) {
    p.conv.accumulate = in_place;
    p.conv.clamp = after.activation.range;
  }
  negotiate(on, p, x, in_place);
  if (p.steps == all) return convolve(on, p);

  scratch_layout layout;
  const temporary<T> activated(x, all.prologue && !p.steps.prologue, layout);
  run_steps(name, on, layout, [&](const auto& inner, const scratch* memory) {
    if (all.prologue && !p.steps.prologue) {
      prologue_pass(name, inner, x, before, activated.in(memory));
      p.conv.source.data = activated.in(memory).data();
    }
    convolve(inner, p);
    if (all.epilogue && !p.steps.epilogue) epilogue_pass(name, inner, after, p.conv.accumulate, y);
    if (all.moments && !p.steps.moments) norms::moments_pass<T>(name, inner, y, *after.moments);
  });
}

/// `layer` is the plain pass from x to y. It has either `w` or a `plan`.
template <class On, class T>
void forward(const On& on, const conv_data_problem<T>& layer, const packed_weights* plan,
             const input<T>& x, const optional_input<T>& w, const optional_input<T>& bias,
             const view<T>& y, const conv_fusion<T>& fusion) {
  const char* const name = layer.operation;
  const conv_prologue<T>& before = fusion.prologue;
  const conv_epilogue<T>& after = fusion.epilogue;
  check_fusion(name, fusion, y.sizes(), layer.clamp, layer.accumulate);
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
  forward_steps(on, layer, plan, x, y, fusion, in_place);
  if constexpr (requires { on.workspace; }) {
    // The pointers of a dry run do not tell whether the residual will be y, so it sizes both ways.
    if (is_dry_run(on.workspace) && after.residual && has_same_strides(*after.residual, y))
      forward_steps(on, layer, plan, x, y, fusion, !in_place);
  }
}

/// Turns what the input gradient `p` left in `wanted.x` into the gradient of x.
template <class On, class T>
void prologue_gradient_pass(const On& on, const fused_data_problem<T>& p, const input<T>& x,
                            const conv_prologue<T>& before, const conv_gradients<T>& wanted) {
  const char* const name = p.conv.operation;
  const view<T>& dx = *wanted.x;
  if (!before.moments) {
    if (!p.steps.slope) norms::slope_pass<T>(name, on, dx, x, {}, dx, before.activation);
    return;
  }
  const norms::shared_moments shared(name, x.sizes(), before.moments->sizes());
  const activation function = p.steps.slope ? activation{} : before.activation;
  auto problem = norms::describe_backward<T>(
      {name, shared.kind}, on, dx, x, {before.scale, before.shift}, before.moments, dx,
      {wanted.scale, wanted.shift},
      {.groups = shared.groups, .eps = before.eps, .activation = function});
  if (!before.training) problem.in.source = norms::moments_from::table;
  if (p.steps.slope && p.slope.has_sums)
    problem.sums = {p.slope.sums, x.size(0), x.size(1), shared.kind == norm_kind::batch};
  run(on, problem);
}

/// The gradients of w and x, from dz: that of the convolution's result. In the constructor, dz
/// gives only its layout.
template <class T>
class gradient_passes {
 public:
  template <class On>
  gradient_passes(const conv_call& call, const On& on, const input<T>& dz, const input<T>& x,
                  const input<T>& w, const conv_prologue<T>& before,
                  const conv_gradients<T>& wanted, const conv_params& params,
                  scratch_layout& layout)
      : x_(x), before_(before), wanted_(wanted) {
    of_w_.prologue = of_x_.prologue = describe_prologue<T>(call.name, x, before);
    if (wanted.w) {
      of_w_.conv = describe_backward_weight(call, dz, x, *wanted.w, params);
      of_w_.steps.prologue = before.is_set();
      of_w_.steps = taken_steps(on, of_w_);
      // The gradient of x lends its memory, if it is wanted.
      if (before.is_set() && !of_w_.steps.prologue) activated_.emplace(x, !wanted.x, layout);
    }
    if (wanted.x) {
      of_x_.conv = describe_backward_input(call, dz, w, *wanted.x, params);
      of_x_.slope.x = lift(x);
      of_x_.slope.has_sums = before.moments && (before.training || wanted.scale || wanted.shift);
      of_x_.steps.slope = of_x_.slope.has_sums || before.activation != activation{};
      of_x_.steps = taken_steps(on, of_x_);
      if (of_x_.steps.slope && of_x_.slope.has_sums)
        sums_ = layout.reserve<double>(2 * x.size(0) * x.size(1));
    }
  }

  template <class On>
  void of_weights(const On& on, const input<T>& dz, const scratch* memory) const {
    fused_weight_problem<T> p = of_w_;
    (p.conv.transposed ? p.conv.x : p.conv.dy) = lift(dz);
    if (p.steps.prologue) return run(on, p);
    if (activated_) {
      const view<T> to = wanted_.x ? *wanted_.x : activated_->in(memory);
      prologue_pass(p.conv.operation, on, x_, before_, to);
      (p.conv.transposed ? p.conv.dy : p.conv.x) = lift(to);
    }
    run(on, p.conv);
  }

  template <class On>
  void of_input(const On& on, const input<T>& dz, const scratch* memory) const {
    fused_data_problem<T> p = of_x_;
    p.conv.source = lift(dz);
    if (sums_ && memory != nullptr) p.slope.sums = (*memory)(*sums_);
    convolve(on, p);
    if (before_.is_set()) prologue_gradient_pass(on, p, x_, before_, wanted_);
  }

 private:
  const input<T>& x_;
  const conv_prologue<T>& before_;
  const conv_gradients<T>& wanted_;
  fused_weight_problem<T> of_w_;
  fused_data_problem<T> of_x_;
  std::optional<temporary<T>> activated_;
  std::optional<slot<double>> sums_;
};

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
  check_gradients(name, wanted, before, x.sizes(), w.sizes(), dy.sizes());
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

  // dz is dy itself, or else goes to the gradient of the residual, or else to scratch memory.
  scratch_layout layout;
  const temporary<T> masked(dy, has_slope && !wanted.residual, layout);
  const auto own_dz = [&](const scratch* memory) {
    return wanted.residual || !has_slope ? wanted.residual : masked.in(memory);
  };
  const auto dz_in = [&](const scratch* memory) {
    return optional_input<T>(own_dz(memory)).value_or(dy);
  };
  const gradient_passes<T> gradients(call, on, dz_in(nullptr), x, w, before, wanted, params,
                                     layout);
  run_steps(name, on, layout, [&](const auto& inner, const scratch* memory) {
    if (const optional_view<T> to = own_dz(memory))
      norms::slope_pass<T>(name, inner, dy, has_slope ? z : dy, {}, *to, function);
    const input<T> dz = dz_in(memory);
    if (wanted.bias) conv_bias_pass(call, inner, dz, *wanted.bias, params);
    if (wanted.w) gradients.of_weights(inner, dz, memory);
    if (wanted.x) gradients.of_input(inner, dz, memory);
  });
}

}  // namespace gradkern::detail::fused
