// Convolutions whose weights are packed once, for many calls.
#pragma once

#include <cstddef>

#include "gradkern/core/aligned_buffer.hpp"
#include "gradkern/cpu/conv/run.hpp"

namespace gradkern {
namespace detail {

/// What a plan's two tensors are called, and whether its call takes a bias.
struct plan_roles {
  const char* source;
  const char* target;
  bool takes_bias;
};
inline constexpr plan_roles forward_roles{"x", "y", true};
inline constexpr plan_roles backward_roles{"dy", "dx", false};

}  // namespace detail

inline namespace GRADKERN_ISA {

/// One pass of one layer, with its algorithm chosen and a packed copy of its weights. It is made
/// by `plan_conv` and its siblings, and may then run on any threads, and from many at once.
template <dtype T>
class conv_plan {
  using S = accumulator_t<T>;
  using arch = detail::native_arch;

 public:
  /// For `plan_conv` and its siblings only.
  conv_plan(const cpu& on, const detail::gather_problem<T>& problem,
            const detail::plan_roles& roles, input<T> source, input<T> w, input<T> target)
      : problem_(problem),
        choice_(
            detail::choose<S, arch>(detail::pass_outline::of(problem, true), problem.algorithm)),
        roles_(roles),
        source_(source.sizes()),
        weights_(w.sizes()),
        target_(target.sizes()) {
    detail::with_engine<arch>(on, problem_, choice_, [&](const detail::gather_engine<S>& engine) {
      packed_ = detail::allocate_scratch<S>(static_cast<std::size_t>(engine.packed_size));
    });
    set_weights(on, w);
  }

  /// `direct` or `winograd`.
  conv_algorithm algorithm() const {
    return choice_.kind == detail::engine_kind::winograd ? conv_algorithm::winograd
                                                         : conv_algorithm::direct;
  }

  /// Packs new weights of the same sizes, as after a step of training. No call may be running.
  void set_weights(const cpu& on, input<T> w) {
    detail::expect_shape(problem_.operation, "w", w.sizes(), weights_, ", as it was for the plan");
    detail::check_memory(problem_.operation, on, {{"w", w}}, {});
    expect_storage();
    problem_.weights = detail::lift(w);
    detail::run_with<arch>(on, problem_, choice_, {.pack_into = packed_.get()});
    has_weights_ = has_weights_ || !detail::is_dry_run(on);
  }

  /// Runs on tensors of the planned sizes. Any strides work, and the planned ones are fastest.
  void operator()(const cpu& on, input<T> source, optional_input<T> bias, view<T> target) const {
    detail::gather_problem<T> problem = problem_;
    detail::expect_shape(problem.operation, roles_.source, source.sizes(), source_,
                         ", as it was for the plan");
    detail::expect_shape(problem.operation, roles_.target, target.sizes(), target_,
                         ", as it was for the plan");
    if (bias && !roles_.takes_bias) {
      detail::refuse(problem.operation, "a bias was given, but a backward call takes none");
    }
    expect_storage();
    if (!has_weights_ && !detail::is_dry_run(on)) {
      detail::refuse(problem.operation,
                     "the plan was made inside workspace_size, which packs no weights: call "
                     "set_weights first");
    }
    problem.source = detail::lift(source);
    problem.target = detail::lift(target);
    detail::set_bias(problem, bias);
    detail::check_memory(problem.operation, on, {{roles_.source, source}, {"bias", bias}},
                         {{roles_.target, target}});
    detail::run_with<arch>(on, problem, choice_, {.packed = packed_.get()});
  }

  void operator()(const cpu& on, input<T> source, view<T> target) const {
    (*this)(on, source, std::nullopt, target);
  }

 private:
  void expect_storage() const {
    if (!packed_ && target_.count() > 0)
      detail::refuse(problem_.operation, "the plan was moved from");
  }

  detail::gather_problem<T> problem_;
  detail::engine_choice choice_;
  detail::plan_roles roles_;
  shape source_, weights_, target_;
  detail::aligned_buffer<S> packed_;
  bool has_weights_ = false;
};

}  // namespace GRADKERN_ISA

// Each of these takes the arguments of the call that it plans. Only the elements of w are read:
// the other two tensors give their sizes and strides, and may hold null pointers.

template <dtype T>
conv_plan<T> plan_conv(const cpu& on, input<T> x, input<T> w, view<T> y,
                       const conv_params& params = {}) {
  return {on, detail::describe_forward({"conv"}, x, w, y, params), detail::forward_roles, x, w, y};
}

template <dtype T>
conv_plan<T> plan_conv_backward_input(const cpu& on, input<T> dy, input<T> w, view<T> dx,
                                      const conv_params& params = {}) {
  return {on,
          detail::describe_backward_input({"conv_backward_input"}, dy, w, dx, params),
          detail::backward_roles,
          dy,
          w,
          dx};
}

template <dtype T>
conv_plan<T> plan_conv_transpose(const cpu& on, input<T> x, input<T> w, view<T> y,
                                 const conv_params& params = {}) {
  const detail::conv_call call{"conv_transpose", detail::layer_kind::transposed};
  return {on, detail::describe_forward(call, x, w, y, params), detail::forward_roles, x, w, y};
}

template <dtype T>
conv_plan<T> plan_conv_transpose_backward_input(const cpu& on, input<T> dy, input<T> w, view<T> dx,
                                                const conv_params& params = {}) {
  const detail::conv_call call{"conv_transpose_backward_input", detail::layer_kind::transposed};
  return {
      on, detail::describe_backward_input(call, dy, w, dx, params), detail::backward_roles, dy, w,
      dx};
}

}  // namespace gradkern
