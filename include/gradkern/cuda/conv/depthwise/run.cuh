// Depthwise and small-group convolution on a GPU: which problems it takes, and with which kernel.
#pragma once

#include "gradkern/cuda/conv/depthwise/arrange.cuh"
#include "gradkern/cuda/conv/depthwise/roll_data.cuh"
#include "gradkern/cuda/conv/depthwise/roll_weight.cuh"
#include "gradkern/cuda/conv/depthwise/tile_data.cuh"
#include "gradkern/cuda/conv/depthwise/tile_weight.cuh"

namespace gradkern::detail::gpu {
namespace depthwise {

/// Larger groups fill the lanes of the dense kernels.
inline bool has_small_groups(index_t groups, index_t source_channels, index_t target_channels) {
  const index_t weights = source_channels * target_channels;  // of one tap
  return (groups > 1 || weights == 1) && std::max(source_channels, target_channels) <= 16 &&
         weights <= 128;
}

/// Calls `attempt(roller)` for each one that could serve, until one does. A roller's turn is the
/// longest that leaves its blocks their registers. f64 has too few, and gains too little.
template <class T, class Target, class Attempt>
bool try_rollers(const cuda& on, index_t groups, volume<const T> source, volume<Target> target,
                 const Attempt& attempt) {
  if constexpr (sizeof(T) > 4) {
    return false;
  } else {
    if (source.sizes[1] != groups || target.sizes[1] != groups) return false;
    const auto any_of = [&](auto... rollers) { return (attempt(rollers) || ...); };
    // A workspace must serve whatever the alignment of the tensors turns out to be.
    const bool tries_both = is_dry_run(on.workspace);
    if (tries_both) source.data = target.data = nullptr;
    // Taps, stride, spread, lanes, sources, blocks.
    if (holds_packets(source, 1, 4) && holds_packets(target, 1, 4)) {
      const bool taken = any_of(roller<3, 1, 1, 4, 3, 2>{}, roller<3, 2, 1, 4, 4, 2>{},
                                roller<3, 1, 2, 4, 2, 2>{});
      if (taken && !tries_both) return true;
    }
    return any_of(roller<3, 1, 1, 1, 6, 4>{}, roller<3, 2, 1, 1, 8, 4>{},
                  roller<3, 1, 2, 1, 4, 4>{}, roller<5, 1, 1, 1, 8, 2>{},
                  roller<5, 2, 1, 1, 8, 2>{}, roller<5, 1, 2, 1, 4, 3>{},
                  roller<7, 1, 1, 1, 6, 2>{});
  }
}

template <class T>
bool try_run(const cuda& on, const conv_data_problem<T>& p) {
  if (!has_small_groups(p.groups, p.source_channels(), p.target_channels()) ||
      !has_small_coordinates(p.win, p.groups, p.source, p.weights, p.target)) {
    return false;
  }
  const gather_layer<T> l = arrange(p);
  const auto roll = [&]<class Roller>(Roller) {
    if constexpr (Roller::taps > 5) {
      return false;  // tiles are faster
    } else {
      return try_roll_gather<Roller>(on, p, l);
    }
  };
  if (try_rollers(on, p.groups, p.source, p.target, roll)) return true;
  return p.target_channels() > 2 ? try_tile_gather<strip_shape<4, 8>>(on, p, l)
                                 : try_tile_gather<strip_shape<1, 16>>(on, p, l);
}

template <class T>
bool try_run(const cuda& on, const conv_weight_problem<T>& p) {
  if (!has_small_groups(p.groups, p.x_channels(), p.y_channels()) ||
      !has_small_coordinates(p.win, p.groups, p.x, p.dw, p.dy)) {
    return false;
  }
  const weight_layer<T> l = arrange(p);
  const auto roll = [&]<class Roller>(Roller) {
    if constexpr (Roller::spread > 1) {
      return false;  // a weight gradient only runs forward
    } else {
      return try_roll_weight<Roller>(on, p, l);
    }
  };
  if (try_rollers(on, p.groups, p.x, p.dy, roll)) return true;
  return p.y_channels() > 2 ? try_tile_weight<strip_shape<4, 8>>(on, p, l)
                            : try_tile_weight<strip_shape<1, 8>>(on, p, l);
}

}  // namespace depthwise

/// Runs a gather or a weight problem and returns true, or leaves it to the dense kernels.
template <class Problem>
bool try_depthwise(const cuda& on, const Problem& p) {
  return depthwise::try_run(on, p);
}

}  // namespace gradkern::detail::gpu
