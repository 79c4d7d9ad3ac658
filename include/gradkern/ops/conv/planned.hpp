// What a plan remembers of its call, on any back end, and the checks of its later calls.
#pragma once

#include "gradkern/ops/conv/problem.hpp"

namespace gradkern::detail {

template <class T>
class planned_pass {
 public:
  static planned_pass forward(layer_kind kind, input<T> x, input<T> w, view<T> y,
                              const conv_params& params) {
    const conv_call call{kind == layer_kind::plain ? "conv" : "conv_transpose", kind};
    return {describe_forward(call, x, w, y, params), true, x, w, y};
  }

  static planned_pass backward(layer_kind kind, input<T> dy, input<T> w, view<T> dx,
                               const conv_params& params) {
    const conv_call call{
        kind == layer_kind::plain ? "conv_backward_input" : "conv_transpose_backward_input", kind};
    return {describe_backward_input(call, dy, w, dx, params), false, dy, w, dx};
  }

  const conv_data_problem<T>& problem() const { return problem_; }

  /// Checks new weights, and has `pack(problem)` store them. `stored` says that the plan still owns
  /// its memory.
  template <class On, class Pack>
  void set_weights(const On& on, input<T> w, bool stored, const Pack& pack) {
    expect_planned("w", w.sizes(), weights_);
    check_memory(problem_.operation, on, {{"w", w}}, {});
    expect_storage(stored);
    problem_.weights = lift(w);
    pack(problem_);
    has_weights_ = has_weights_ || !is_dry_run(on.workspace);
  }

  /// The problem on these tensors. Its weights may no longer exist.
  template <class On>
  conv_data_problem<T> with(const On& on, input<T> source, optional_input<T> bias, view<T> target,
                            bool stored) const {
    const char* const source_name = is_forward_ ? "x" : "dy";
    const char* const target_name = is_forward_ ? "y" : "dx";
    conv_data_problem<T> problem = problem_;
    expect_planned(source_name, source.sizes(), source_);
    expect_planned(target_name, target.sizes(), target_);
    if (bias && !is_forward_) {
      refuse(problem.operation, "a bias was given, but a backward call takes none");
    }
    expect_storage(stored);
    if (!has_weights_ && !is_dry_run(on.workspace)) {
      refuse(problem.operation,
             "the plan was made inside workspace_size, which packs no weights: call "
             "set_weights first");
    }
    problem.source = lift(source);
    problem.target = lift(target);
    set_bias(problem, bias);
    check_memory(problem.operation, on, {{source_name, source}, {"bias", bias}},
                 {{target_name, target}});
    return problem;
  }

 private:
  planned_pass(const conv_data_problem<T>& problem, bool is_forward, input<T> source, input<T> w,
               input<T> target)
      : problem_(problem),
        is_forward_(is_forward),
        source_(source.sizes()),
        weights_(w.sizes()),
        target_(target.sizes()) {}

  void expect_planned(const char* name, const shape& given, const shape& planned) const {
    expect_shape(problem_.operation, name, given, planned, ", as it was for the plan");
  }

  void expect_storage(bool stored) const {
    if (!stored && target_.count() > 0) refuse(problem_.operation, "the plan was moved from");
  }

  conv_data_problem<T> problem_;
  bool is_forward_;
  shape source_, weights_, target_;
  bool has_weights_ = false;
};

}  // namespace gradkern::detail
