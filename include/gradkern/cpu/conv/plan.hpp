// Convolutions whose weights are packed once, for many calls.
#pragma once

#include <cstddef>

#include "gradkern/core/aligned_buffer.hpp"
#include "gradkern/cpu/conv/run.hpp"
#include "gradkern/ops/conv/planned.hpp"

namespace gradkern {
inline namespace GRADKERN_ISA {

/// One pass of one layer, with its algorithm chosen and a packed copy of its weights. It is made
/// by `plan_conv` and its siblings, and may then run on any threads, and from many at once.
template <dtype T>
class conv_plan {
  using S = accumulator_t<T>;
  using arch = detail::native_arch;

 public:
  /// For `plan_conv` and its siblings only.
  conv_plan(const cpu& on, const detail::planned_pass<T>& pass, input<T> w)
      : pass_(pass),
        choice_(detail::choose<S, arch>(detail::pass_outline::of(pass.problem(), true),
                                        pass.problem().algorithm)) {
    detail::with_engine<arch>(
        on, pass.problem(), choice_, [&](const detail::gather_engine<S>& engine) {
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
    pass_.set_weights(on, w, packed_ != nullptr, [&](const detail::conv_data_problem<T>& problem) {
      detail::run_with<arch>(on, problem, choice_, {.pack_into = packed_.get()});
    });
  }

  /// Runs on tensors of the planned sizes. Any strides work, and the planned ones are fastest.
  void operator()(const cpu& on, input<T> source, optional_input<T> bias, view<T> target) const {
    const auto problem = pass_.with(on, source, bias, target, packed_ != nullptr);
    detail::run_with<arch>(on, problem, choice_, {.packed = packed_.get()});
  }

  void operator()(const cpu& on, input<T> source, view<T> target) const {
    (*this)(on, source, std::nullopt, target);
  }

 private:
  detail::planned_pass<T> pass_;
  detail::engine_choice choice_;
  detail::aligned_buffer<S> packed_;
};

}  // namespace GRADKERN_ISA

// Each of these takes the arguments of the call that it plans. Only the elements of w are read:
// the other two tensors give their sizes and strides, and may hold null pointers.

template <dtype T>
conv_plan<T> plan_conv(const cpu& on, input<T> x, input<T> w, view<T> y,
                       const conv_params& params = {}) {
  return {on, detail::planned_pass<T>::forward(detail::layer_kind::plain, x, w, y, params), w};
}

template <dtype T>
conv_plan<T> plan_conv_backward_input(const cpu& on, input<T> dy, input<T> w, view<T> dx,
                                      const conv_params& params = {}) {
  return {on, detail::planned_pass<T>::backward(detail::layer_kind::plain, dy, w, dx, params), w};
}

template <dtype T>
conv_plan<T> plan_conv_transpose(const cpu& on, input<T> x, input<T> w, view<T> y,
                                 const conv_params& params = {}) {
  return {on, detail::planned_pass<T>::forward(detail::layer_kind::transposed, x, w, y, params), w};
}

template <dtype T>
conv_plan<T> plan_conv_transpose_backward_input(const cpu& on, input<T> dy, input<T> w, view<T> dx,
                                                const conv_params& params = {}) {
  return {on, detail::planned_pass<T>::backward(detail::layer_kind::transposed, dy, w, dx, params),
          w};
}

}  // namespace gradkern
