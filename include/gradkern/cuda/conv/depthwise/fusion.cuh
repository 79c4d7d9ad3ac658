// The steps of a fused call that the depthwise engine takes. The banded kernels take the epilogue
// and the moments, and the sliding ones the epilogue. These kernels have few instructions to spare,
// so a slope costs more in them than a pass of its own does.
#pragma once

#include "gradkern/cuda/conv/depthwise/engine.cuh"

namespace gradkern::detail::gpu::depthwise {

/// Whether the sliding kernel of this window is also compiled with a fused epilogue.
template <class Window>
inline constexpr bool fuses = Window::side <= 5 && Window::source_dilation == 1;

template <class T>
step_set takes(const cuda& on, const fused_data_problem<T>& fused) {
  if (!shares_target_strides(fused)) return {};
  if (const auto sheets = banded::admitted(fused)) return banded::steps_taken(fused, *sheets);
  const conv_data_problem<T>& p = fused.conv;
  // There are no more segments than positions, so this leaves the kernel no reason to decline.
  if (!has_small_coordinates(p.win, p.groups, p.source, p.weights, p.target) ||
      p.target.size() / p.groups > max_blocks / 2) {
    return {};
  }
  const data_columns<T> pass = arrange(p);
  const auto fits = [&]<class Window>(Window) { return fuses<Window> && Window::fits(pass); };
  return {false, try_register_windows(on, p.groups, p.source, p.target, fits), false, false};
}

/// Runs a problem whose steps the engine `takes`.
template <class T>
void run(const cuda& on, const fused_data_problem<T>& fused) {
  if (banded::try_run(on, fused)) return;
  const conv_data_problem<T>& p = fused.conv;
  const data_columns<T> pass = arrange(p);
  const fused_epilogue<T> epilogue(fused.epilogue);
  const auto slide = [&]<class Window>(Window) {
    if constexpr (fuses<Window>) {
      return is_aligned(epilogue.residual, Window::channels) &&
             is_aligned(epilogue.preactivation, Window::channels) &&
             try_sliding_data<Window, true>(on, p, pass, epilogue);
    } else {
      return false;
    }
  };
  if (!try_register_windows(on, p.groups, p.source, p.target, slide))
    refuse(p.operation, "the GPU was given steps that it did not take");
}

}  // namespace gradkern::detail::gpu::depthwise
