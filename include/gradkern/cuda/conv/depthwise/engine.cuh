// Depthwise and small-group convolution on a GPU: which problems it takes, and with which kernel.
#pragma once

#include "gradkern/cuda/conv/depthwise/arrange.cuh"
#include "gradkern/cuda/conv/depthwise/sliding_data.cuh"
#include "gradkern/cuda/conv/depthwise/sliding_weight.cuh"
#include "gradkern/cuda/conv/depthwise/tiled_data.cuh"
#include "gradkern/cuda/conv/depthwise/tiled_weight.cuh"

namespace gradkern::detail::gpu::depthwise {

/// Larger groups fill the lanes of the dense kernels.
inline bool has_small_groups(index_t groups, index_t source_channels, index_t target_channels) {
  const index_t weights = source_channels * target_channels;  // of one tap
  return (groups > 1 || weights == 1) && std::max(source_channels, target_channels) <= 16 &&
         weights <= 128;
}

// These look at the channels alone, so their answer holds for any strides that a plan later meets.
template <class T>
bool admits(const conv_data_problem<T>& p) {
  return has_small_groups(p.groups, p.source_channels(), p.target_channels());
}
template <class T>
bool admits(const conv_weight_problem<T>& p) {
  return has_small_groups(p.groups, p.x_channels(), p.y_channels());
}

/// Calls `attempt(roller)` for each one that could serve, until one does. A roller's turn is the
/// longest that leaves its blocks their registers. f64 has too few, and gains too little.
template <class T, class Target, class Attempt>
bool try_register_windows(const cuda& on, index_t groups, volume<const T> source,
                          volume<Target> target, const Attempt& attempt) {
  if constexpr (sizeof(T) > 4) {
    return false;
  } else {
    if (source.sizes[1] != groups || target.sizes[1] != groups) return false;
    const auto any_of = [&](auto... windows) { return (attempt(windows) || ...); };
    // A workspace must serve whatever the alignment of the tensors turns out to be.
    const bool tries_both = is_dry_run(on.workspace);
    if (tries_both) source.data = target.data = nullptr;
    // Taps, stride, spread, lanes, sources, blocks.
    if (holds_packets(source, 1, 4) && holds_packets(target, 1, 4)) {
      const bool taken =
          any_of(register_window<3, 1, 1, 4, 3, 2>{}, register_window<3, 2, 1, 4, 4, 2>{},
                 register_window<3, 1, 2, 4, 2, 2>{});
      if (taken && !tries_both) return true;
    }
    return any_of(register_window<3, 1, 1, 1, 6, 4>{}, register_window<3, 2, 1, 1, 8, 4>{},
                  register_window<3, 1, 2, 1, 4, 4>{}, register_window<5, 1, 1, 1, 8, 2>{},
                  register_window<5, 2, 1, 1, 8, 2>{}, register_window<5, 1, 2, 1, 4, 3>{},
                  register_window<7, 1, 1, 1, 6, 2>{});
  }
}

template <class T>
bool try_run(const cuda& on, const conv_data_problem<T>& p) {
  if (!has_small_coordinates(p.win, p.groups, p.source, p.weights, p.target)) return false;
  const data_columns<T> pass = arrange(p);
  const auto slide = [&]<class Window>(Window) {
    if constexpr (Window::taps > 5) {
      return false;  // tiles are faster
    } else {
      return try_sliding_data<Window>(on, p, pass);
    }
  };
  if (try_register_windows(on, p.groups, p.source, p.target, slide)) return true;
  return p.target_channels() > 2 ? try_tiled_data<strip_shape<4, 8>>(on, p, pass)
                                 : try_tiled_data<strip_shape<1, 16>>(on, p, pass);
}

template <class T>
bool try_run(const cuda& on, const conv_weight_problem<T>& p) {
  if (!has_small_coordinates(p.win, p.groups, p.x, p.dw, p.dy)) return false;
  const weight_columns<T> pass = arrange(p);
  const auto slide = [&]<class Window>(Window) {
    if constexpr (Window::source_dilation > 1) {
      return false;  // a weight gradient only runs forward
    } else {
      return try_sliding_weight<Window>(on, p, pass);
    }
  };
  if (try_register_windows(on, p.groups, p.x, p.dy, slide)) return true;
  return p.y_channels() > 2 ? try_tiled_weight<strip_shape<4, 8>>(on, p, pass)
                            : try_tiled_weight<strip_shape<1, 8>>(on, p, pass);
}

}  // namespace gradkern::detail::gpu::depthwise
