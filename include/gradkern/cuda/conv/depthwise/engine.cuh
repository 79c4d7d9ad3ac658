// The depthwise engine: direct convolution by plain multiply-adds in the accumulator type, for
// groups that are too small to fill the tensor cores. Such layers do little arithmetic for each
// byte, so the kernels aim to load a source once and to reuse it from registers.
//
// One axis of the tensors is the *rows*, along which a thread slides. The channel, the batch and
// the other two axes name a *column*. The lanes of a warp take columns that are neighbours in
// memory, so the same kernels serve both layouts and any memory strides. The engine does not use
// the phases of ops/conv/phase.hpp. A backward pass (an input gradient, or a transposed layer) is a
// forward one with a flipped kernel, over a source that is dilated by the stride. No zeros are
// inserted: the taps between two sources are skipped.
//
// There are two families of kernels, each with a data pass and a weight gradient. The *sliding*
// kernels take 3x3 and 5x5 windows at stride 1 or 2, and the weight gradient of 7x7 at stride 1.
// They need one channel a group and a dtype other than f64, and take a dilation along the rows only
// at stride 1:
//
//   for each segment of a target column:                  a thread
//     for every few source rows, loaded from global memory:
//       add their products to the target rows that are still open
//       give the rows that are complete to the epilogue
//
// Registers hold all the taps of a channel and the open rows. With a 3x3 window a thread takes four
// channels, if both tensors hold them in aligned packets. Shared memory only passes the weights to
// the registers, and L1 and L2 serve the overlap between neighbouring columns.
//
// The *tiled* kernels take any window, and small groups:
//
//   for each tile of target columns and rows:             a thread block
//     copy its sources and weights to shared memory
//     for each column, and each strip of its rows:        a thread
//       for each set of taps along the rows, and each run of up to 8 of them:
//         for each tap along a, each source channel, and each tap along b:
//           load a strip of sources, and apply the run along it
//       give the strip to the epilogue
//
// Registers hold a strip of sums, a strip of sources and a run of taps. Shared memory holds the
// tile with its halo, widened to the accumulator type.
//
// These are the two usual ways to compute a stencil on a GPU: a window that slides through
// registers, and a tile with a halo in shared memory. In a weight gradient, a sliding thread keeps
// a sum for each tap in registers. A tiled thread keeps the sums of one run for one tile, and then
// adds them to totals in shared memory. gradient_sink.cuh adds across threads and blocks.
//
// No source is multiplied by a tap that the kernel lacks, or by a row past the end of dy. So a NaN
// or an infinity in the source reaches only the results that the definition gives it to.
//
// Read columns.cuh and axes.cuh first, and then sliding_data.cuh or tiled_data.cuh.
//
// In 16 bits those kernels wait on arithmetic, unless the window is small. So the *banded* kernels
// take the usual windows of stride 1 to the tensor cores, as products with banded matrices. Read
// banded/pass.cuh first, and then banded/data.cuh. fusion.cuh says which steps of a fused call each
// family takes.
#pragma once

#include <numeric>

#include "gradkern/cuda/conv/depthwise/arrange.cuh"
#include "gradkern/cuda/conv/depthwise/banded/choose.cuh"
#include "gradkern/cuda/conv/depthwise/sliding_data.cuh"
#include "gradkern/cuda/conv/depthwise/sliding_weight.cuh"
#include "gradkern/cuda/conv/depthwise/tiled_data.cuh"
#include "gradkern/cuda/conv/depthwise/tiled_weight.cuh"

namespace gradkern::detail::gpu::depthwise {

/// Whether a group is small enough for this engine. Larger ones fill the tensor cores' fragments,
/// and the mma engine can restate a single group that has more than one channel.
inline bool has_small_groups(index_t groups, index_t source_channels, index_t target_channels) {
  const index_t weights = source_channels * target_channels;  // of one tap
  return (groups > 1 || weights == 1) && std::max(source_channels, target_channels) <= 16 &&
         weights <= 128;
}

template <class T>
bool has_small_groups(const conv_data_problem<T>& p) {
  return has_small_groups(p.groups, p.source_channels(), p.target_channels());
}
template <class T>
bool has_small_groups(const conv_weight_problem<T>& p) {
  return has_small_groups(p.groups, p.x_channels(), p.y_channels());
}

/// Whether the engine is accurate enough for a problem with small groups. A thread adds all terms
/// of a target in one chain, and going backward a target meets only the taps of its phase. The
/// answer holds for any strides that a plan later meets.
template <class T>
bool admits(const conv_data_problem<T>& p) {
  index_t terms = p.source_channels();
  for (const window_axis& axis : p.win.axes) {
    const index_t period = axis.stride / std::gcd(axis.stride, axis.dilation);
    terms = capped_product(terms, ceil_div(axis.kernel, p.way == direction::forward ? 1 : period));
  }
  return terms <= max_chain_terms<T>;
}
/// A weight gradient cuts its chains by itself.
template <class T>
bool admits(const conv_weight_problem<T>& /*p*/) {
  return true;
}

/// Calls `attempt(window)` for each `register_window` that could serve, until one returns true.
/// Each window is the longest whose registers still let its `blocks` fit a multiprocessor. f64
/// would have too few registers, and gains too little.
template <class T, class Target, class Attempt>
bool try_register_windows(const cuda& on, index_t groups, volume<const T> source,
                          volume<Target> target, const Attempt& attempt) {
  if constexpr (sizeof(T) > 4) {
    return false;
  } else {
    if (source.sizes[1] != groups || target.sizes[1] != groups) return false;
    const auto any_of = [&](auto... windows) { return (attempt(windows) || ...); };
    // A workspace must serve whatever the alignment of the tensors turns out to be, so a dry run
    // asks both the kernel for packets and the one for single channels.
    const bool tries_both = is_dry_run(on.workspace);
    if (tries_both) source.data = target.data = nullptr;
    // The arguments are side, stride, source dilation, channels, rows read and blocks.
    if (holds_packets(source, 1, 4) && holds_packets(target, 1, 4)) {
      constexpr int rows = sizeof(T) == 2 ? 4 : 3;  // 16-bit sources wait packed in their registers
      constexpr int strided_rows = sizeof(T) == 2 ? 6 : 4;
      const bool taken = any_of(register_window<3, 1, 1, 4, rows, 2>{},
                                register_window<3, 2, 1, 4, strided_rows, 2>{},
                                register_window<3, 1, 2, 4, 2, 2>{});
      if (taken && !tries_both) return true;
    }
    return any_of(register_window<3, 1, 1, 1, 6, 4>{}, register_window<3, 2, 1, 1, 8, 4>{},
                  register_window<3, 1, 2, 1, 4, 4>{}, register_window<5, 1, 1, 1, 8, 2>{},
                  register_window<5, 2, 1, 1, 8, 2>{}, register_window<5, 1, 2, 1, 4, 3>{},
                  register_window<7, 1, 1, 1, 6, 2>{});
  }
}

/// Runs a problem that the engine `admits`, on the first that fits of the banded, the sliding and
/// the tiled kernels. Returns false, with nothing launched, if none can take it.
template <class T>
bool try_run(const cuda& on, const conv_data_problem<T>& p) {
  if (banded::try_run(on, without_steps(p))) return true;
  if (!has_small_coordinates(p.win, p.groups, p.source, p.weights, p.target)) return false;
  const data_columns<T> pass = arrange(p);
  const auto slide = [&]<class Window>(Window) {
    if constexpr (Window::side > 5) {
      return false;  // the tiled kernel is faster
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
  if (banded::try_run(on, p)) return true;
  if (!has_small_coordinates(p.win, p.groups, p.x, p.dw, p.dy)) return false;
  const weight_columns<T> pass = arrange(p);
  const auto slide = [&]<class Window>(Window) {
    if constexpr (Window::source_dilation > 1) {
      return false;  // a weight gradient's source is never dilated
    } else {
      return try_sliding_weight<Window>(on, p, pass);
    }
  };
  if (try_register_windows(on, p.groups, p.x, p.dy, slide)) return true;
  return p.y_channels() > 2 ? try_tiled_weight<strip_shape<4, 8>>(on, p, pass)
                            : try_tiled_weight<strip_shape<1, 8>>(on, p, pass);
}

}  // namespace gradkern::detail::gpu::depthwise
