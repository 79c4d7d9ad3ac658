// Picks the steps that are faster inside an engine than as passes of their own.
//
// Inside, a step saves a trip of the tensor through memory. Against that, it works on shorter runs
// of cells, a prologue repeats itself on each halo, and the read of a second tensor no longer
// overlaps that of the first. The limits here were measured on a Zen 5.
#pragma once

#include "gradkern/cpu/conv/plan.hpp"
#include "gradkern/ops/fused/problem.hpp"

namespace gradkern::detail::fused {

template <class T, class Arch, class Problem>
bool can_run(const Problem& p, const engine_choice& engine) {
  return admits<accumulator_t<T>, Arch>(pass_outline::of(p.conv), engine);
}

template <class Arch, class T>
engine_choice engine_for(const fused_data_problem<T>& p) {
  if (p.plan != nullptr) return static_cast<const cpu_packed_pass<T, Arch>*>(p.plan)->choice();
  return choose<accumulator_t<T>, Arch>(pass_outline::of(p.conv), p.conv.algorithm);
}

/// Whether tasks find long runs of whole vectors in `v`, whose channels fall into so many `parts`
/// that no task spans.
template <class Arch, class T>
bool has_long_runs(const volume<T>& v, index_t parts) {
  constexpr index_t lanes = simd<accumulator_t<T>, Arch>::lanes;
  const index_t per_task = v.sizes[1] / parts;
  return v.positions() >= 256 && (v.strides[1] == 1 ? 2 * per_task >= lanes : v.strides[4] == 1);
}

/// Whether to apply a prologue to x, which is packed again for every few hundred `outputs`.
template <class Arch, class T>
bool suits_prologue(const volume<const T>& x, index_t parts, index_t outputs, const window& win,
                    const activation& function) {
  using enum activation_kind;
  const bool is_cheap =
      function.kind == identity || function.kind == clamp || function.kind == leaky_relu;
  return has_long_runs<Arch>(x, parts) && x.sizes[1] > 4 && outputs <= 256 &&
         (is_cheap || win.taps() == 1);
}

template <class Arch, class T>
step_set steps_to_take(const fused_data_problem<T>& p) {
  const conv_data_problem<T>& conv = p.conv;
  const bool depthwise = is_depthwise(pass_outline::of(conv));
  const bool channels_last = conv.target.strides[1] == 1;
  // Only the depthwise engines put several groups in one task.
  const index_t parts = depthwise ? 1 : conv.groups;
  const bool revisits = has_long_runs<Arch>(conv.target, parts);
  const bool is_large = conv.target.size() > arch_traits<Arch>::l3_bytes / index_t{sizeof(T)};
  const bool reads_beside = revisits && is_large && channels_last && !depthwise;
  // A 16-bit epilogue is taken whatever it costs, since it saves a rounding.
  constexpr bool rounds = !std::is_same_v<T, accumulator_t<T>>;
  step_set steps =
      p.steps &
      step_set{.prologue = suits_prologue<Arch>(conv.source, parts, conv.target_channels(),
                                                conv.win, p.prologue.activation),
               .epilogue = rounds || (p.epilogue.has_residual ? reads_beside : revisits),
               .moments = revisits,
               .slope = reads_beside};
  if (!steps.any()) return {};

  const engine_kind engine = engine_for<Arch>(p).kind;
  if (engine == engine_kind::depthwise_width) steps.prologue = false;
  if (engine == engine_kind::winograd) {
    // A task has one phase, whose targets may not be side by side. And a small layer has too few
    // tasks to share out its moments evenly.
    const bool scattered =
        !channels_last && conv.way == direction::backward && conv.win.axes[2].stride > 1;
    steps = steps & step_set{.prologue = true,
                             .epilogue = rounds || !scattered,
                             .moments = is_large && !scattered,
                             .slope = true};
  }
  return steps;
}

/// The depthwise engines take no prologue in a weight gradient, and all others do.
template <class Arch, class T>
step_set steps_to_take(const fused_weight_problem<T>& p) {
  const conv_weight_problem<T>& conv = p.conv;
  return {.prologue = !is_depthwise(pass_outline::of(conv)) &&
                      suits_prologue<Arch>(conv.transposed ? conv.dy : conv.x, conv.groups,
                                           conv.transposed ? conv.x_channels() : conv.y_channels(),
                                           conv.win, p.prologue.activation)};
}

}  // namespace gradkern::detail::fused
