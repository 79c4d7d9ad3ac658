// Convolution with the choice of kernel overruled, so that tests can reach every one.
#pragma once

#include "gradkern/core/window.hpp"

namespace gradkern::detail {

/// The CPU's engines, each in a folder of `cpu/conv`.
enum class engine_kind {
  direct,
  width_lanes,
  input_channel_lanes,
  unfolded,
  winograd,
  depthwise_channels,
  depthwise_width,
};

/// How the unfolded engine lays out its matrices.
struct unfolded_variant {
  bool positions_on_lanes = false;  ///< or else terms, which are pairs of a channel and a tap
  bool channels_innermost = false;  ///< among the terms
  bool weights_in_place = false;    ///< if they lie in that order; never those of a plan
};

struct engine_choice {
  engine_kind kind = engine_kind::direct;
  spatial<index_t> tile{1, 1, 1};  ///< of Winograd's outputs
  bool late_weights = false;       ///< whether Winograd transforms the weights as it runs
  bool little_scratch = false;     ///< whether it then takes small blocks, to save memory
  bool pads_rows = false;  ///< whether a direct data pass multiplies the padding along the width
  unfolded_variant unfolded{};  // NOLINT(readability-redundant-member-init)
};

/// Runs a data or weight problem on this engine of the CPU, and on no other. The outcome is false,
/// and nothing is written, if the engine does not admit the problem, or cannot take all its steps.
template <class Problem>
struct engine_trial {
  using outcome = bool;

  const Problem& problem;
  engine_choice engine;
};

/// Runs a data or weight problem on the GPU's mma engine, with the candidate tiling that has
/// this `number`, modulo how many there are.
template <class Problem>
struct tiling_trial {
  const Problem& problem;
  unsigned number;
};

}  // namespace gradkern::detail
