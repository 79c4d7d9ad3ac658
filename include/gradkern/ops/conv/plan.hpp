// Convolutions whose weights are packed once, for many calls, on any back end that packs them.
#pragma once

#include <memory>
#include <utility>

#include "gradkern/ops/conv/problem.hpp"

namespace gradkern {
namespace detail {

/// A `packed_pass` of any back end, as a fused problem refers to it.
class packed_weights {
 public:
  virtual ~packed_weights() = default;
};

/// A back end's part of a plan: the kernels that it chose for one pass, and their packed weights.
template <class On, class T>
class packed_pass : public packed_weights {
 public:
  virtual conv_algorithm algorithm() const = 0;
  /// Stores `problem.weights`, and touches no other tensor.
  virtual void pack(const On& on, const conv_data_problem<T>& problem) = 0;
  /// Runs on the stored weights, and takes only the sizes of `problem.weights`.
  virtual void compute(const On& on, const conv_data_problem<T>& problem) const = 0;
};

/// Asks a back end to choose the kernels for `pass`, and to pack its weights.
template <class On, class T>
struct conv_plan_problem {
  using outcome = std::unique_ptr<packed_pass<On, T>>;

  conv_data_problem<T> pass;
};

/// One of the calls that make a plan.
struct plan_call {
  const char* name;
  conv_call planned;
  bool is_forward;
};

/// A back end that has plans: `cpu` or `cuda`.
template <class On>
concept packing_backend = backend<On> && requires(On on) {
  on.workspace;
};

struct plan_access;

}  // namespace detail

/// One pass of one layer, with its kernels chosen and a packed copy of its weights. For `cpu` and
/// `cuda` it is also named `conv_plan` and `cuda_conv_plan`.
template <class On, dtype T>
class basic_conv_plan {
 public:
  /// An empty plan, which refuses every call until one is assigned to it.
  basic_conv_plan() = default;

  /// For `plan_conv` and its siblings only.
  basic_conv_plan(const detail::plan_call& call, On on, input<T> source, input<T> w, view<T> target,
                  const conv_params& params)
      : is_forward_(call.is_forward),
        has_weights_(!detail::is_dry_run(on.workspace)),
        source_(source.sizes()),
        weights_(w.sizes()),
        target_(target.sizes()) {
    const detail::conv_call making{call.name, call.planned.kind};
    problem_ = is_forward_ ? detail::describe_forward(making, source, w, target, params)
                           : detail::describe_backward_input(making, source, w, target, params);
    // Making a plan allocates in any case, so it asks nothing of the caller's workspace.
    std::size_t ignored_need = 0;
    on.workspace = has_weights_ ? workspace{} : detail::workspace_access::dry_run(ignored_need);
    detail::check_memory(call.name, on, {{"w", w}}, {});
    packed_ = run(on, detail::conv_plan_problem<On, T>{problem_});
    problem_.operation = call.planned.name;
  }

  /// Whether it holds a plan: false if none was assigned yet, or if it was moved from.
  explicit operator bool() const { return packed_ != nullptr; }

  /// `direct` or `winograd`.
  conv_algorithm algorithm() const {
    expect_plan("algorithm");
    return packed_->algorithm();
  }

  /// Packs new weights of the same sizes, as after a step of training. No call may be running.
  void set_weights(const On& on, input<T> w) {
    detail::conv_data_problem<T> problem = problem_;
    problem.operation = "set_weights";
    expect_plan(problem.operation);
    expect_planned(problem, "w", w.sizes(), weights_);
    detail::check_memory(problem.operation, on, {{"w", w}}, {});
    problem.weights = detail::lift(w);
    packed_->pack(on, problem);
    has_weights_ = has_weights_ || !detail::is_dry_run(on.workspace);
  }

  /// Runs on tensors of the planned sizes. Any strides work, and the planned ones are fastest.
  void operator()(const On& on, input<T> source, optional_input<T> bias, view<T> target) const {
    expect_plan("conv_plan");
    const auto problem = describe(problem_.operation, on, source, bias, target);
    detail::check_memory(problem.operation, on, {{source_name(), source}, {"bias", bias}},
                         {{target_name(), target}});
    packed_->compute(on, problem);
  }

  void operator()(const On& on, input<T> source, view<T> target) const {
    (*this)(on, source, std::nullopt, target);
  }

 private:
  friend detail::plan_access;

  const char* source_name() const { return is_forward_ ? "x" : "dy"; }
  const char* target_name() const { return is_forward_ ? "y" : "dx"; }

  /// The planned pass on a call's own tensors.
  detail::conv_data_problem<T> describe(const char* operation, const On& on, const input<T>& source,
                                        const optional_input<T>& bias,
                                        const view<T>& target) const {
    detail::conv_data_problem<T> problem = problem_;
    problem.operation = operation;
    expect_planned(problem, source_name(), source.sizes(), source_);
    expect_planned(problem, target_name(), target.sizes(), target_);
    if (bias && !is_forward_)
      detail::refuse(operation, "a bias was given, but a backward call takes none");
    if (!has_weights_ && !detail::is_dry_run(on.workspace)) {
      detail::refuse(operation,
                     "the plan was made inside workspace_size, which packs no weights: call "
                     "set_weights first");
    }
    problem.source = detail::lift(source);
    problem.target = detail::lift(target);
    detail::set_bias(problem, bias);
    return problem;
  }

  void expect_plan(const char* operation) const {
    if (packed_) return;
    detail::refuse(operation,
                   "the plan is empty, since none was assigned to it or it was moved from");
  }

  static void expect_planned(const detail::conv_data_problem<T>& problem, const char* name,
                             const shape& given, const shape& planned) {
    detail::expect_shape(problem.operation, name, given, planned, ", as it was for the plan");
  }

  detail::conv_data_problem<T> problem_;
  bool is_forward_ = true;
  bool has_weights_ = false;
  shape source_, weights_, target_;
  std::unique_ptr<detail::packed_pass<On, T>> packed_;
};

namespace detail {
/// Lets a fused call run a plan as one of its steps.
struct plan_access {
  template <class On, class T>
  static conv_data_problem<T> describe_forward(const char* operation,
                                               const basic_conv_plan<On, T>& plan, const On& on,
                                               const input<T>& x, const optional_input<T>& bias,
                                               const view<T>& y) {
    plan.expect_plan(operation);
    if (!plan.is_forward_)
      refuse(operation, "the plan is of a gradient, but must be of a forward pass");
    return plan.describe(operation, on, x, bias, y);
  }

  template <class On, class T>
  static const packed_weights* packed(const basic_conv_plan<On, T>& plan) {
    return plan.packed_.get();
  }
};
}  // namespace detail

// Each of these takes the arguments of the call that it plans. Only the elements of w are read:
// the other two tensors give their sizes and strides, and may hold null pointers.

template <dtype T, detail::packing_backend On>
basic_conv_plan<On, T> plan_conv(const On& on, input<T> x, input<T> w, view<T> y,
                                 const conv_params& params = {}) {
  constexpr detail::plan_call call{"plan_conv", {"conv"}, true};
  return {call, on, x, w, y, params};
}

template <dtype T, detail::packing_backend On>
basic_conv_plan<On, T> plan_conv_backward_input(const On& on, input<T> dy, input<T> w, view<T> dx,
                                                const conv_params& params = {}) {
  constexpr detail::plan_call call{"plan_conv_backward_input", {"conv_backward_input"}, false};
  return {call, on, dy, w, dx, params};
}

template <dtype T, detail::packing_backend On>
basic_conv_plan<On, T> plan_conv_transpose(const On& on, input<T> x, input<T> w, view<T> y,
                                           const conv_params& params = {}) {
  constexpr detail::plan_call call{
      "plan_conv_transpose", {"conv_transpose", detail::layer_kind::transposed}, true};
  return {call, on, x, w, y, params};
}

template <dtype T, detail::packing_backend On>
basic_conv_plan<On, T> plan_conv_transpose_backward_input(const On& on, input<T> dy, input<T> w,
                                                          view<T> dx,
                                                          const conv_params& params = {}) {
  constexpr detail::plan_call call{
      "plan_conv_transpose_backward_input",
      {"conv_transpose_backward_input", detail::layer_kind::transposed},
      false};
  return {call, on, dy, w, dx, params};
}

}  // namespace gradkern
