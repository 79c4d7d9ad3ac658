// Which passes the banded kernels take, and with which shape.
#pragma once

#include "gradkern/cuda/conv/depthwise/arrange.cuh"
#include "gradkern/cuda/conv/depthwise/banded/data.cuh"
#include "gradkern/cuda/conv/depthwise/banded/weight.cuh"

namespace gradkern::detail::gpu::depthwise::banded {

/// Calls `use(shape)` with the first `band_shape` that fits the window. Returns whether one does.
template <class Use>
bool with_shape(const sheet_window& win, const Use& use) {
  const auto first_of = [&](auto... shapes) {
    return ((shapes.fits(win) && (use(shapes), true)) || ...);
  };
  // The arguments are the taps along the planes and the rows, the products and the blocks.
  return first_of(band_shape<1, 3, 1, 2>{}, band_shape<1, 5, 1, 2>{}, band_shape<1, 7, 1, 2>{},
                  band_shape<1, 7, 2, 2>{}, band_shape<3, 3, 1, 2>{}, band_shape<5, 5, 1, 1>{});
}

/// A tile takes as long however few of its cells exist. This is the share of them above which the
/// banded kernels beat the others, whose time grows with the taps.
inline double least_fill(const sheet_window& win, bool has_whole_words) {
  const int taps = win.plane_taps * win.row_taps * win.column_taps;
  if (taps <= 9 && win.interleaved) return 2;  // a sliding kernel with packets is always faster
  const double fill = taps <= 9 ? 2.0 / 3 : taps <= 27 ? 1.0 / 3 : 1.0 / 4;
  return has_whole_words ? fill : 2.5 * fill;
}

/// The pass as sheets, if the banded kernels should take it.
template <class Source, class Weight, class Target>
std::optional<sheet_pass<Source, Target>> admitted(const window& win, direction way, index_t groups,
                                                   const volume<Source>& source,
                                                   const volume<Weight>& weights,
                                                   const volume<Target>& target) {
  if (sizeof(Source) != 2 || !has_small_coordinates(win, groups, source, weights, target))
    return std::nullopt;
  const auto pass = as_sheets(win, way, groups, source, target);
  if (!pass || !with_shape(pass->win, [](auto /*shape*/) {})) return std::nullopt;
  const double tiles = step_grid(*pass).tiles();
  const double fill = static_cast<double>(target.size()) / (tiles * tile_rows * tile_cells);
  const bool has_whole_words = pass->source.has_whole_words && pass->target.has_whole_words;
  if (tiles > max_blocks || fill < least_fill(pass->win, has_whole_words)) return std::nullopt;
  return pass;
}

template <class T>
auto admitted(const fused_data_problem<T>& fused) {
  const conv_data_problem<T>& p = fused.conv;
  return admitted(p.win, p.way, p.groups, p.source, p.weights, p.target);
}

template <class T>
auto admitted(const conv_weight_problem<T>& p) {
  return admitted(p.win, direction::forward, p.groups, p.x, p.dw, p.dy);
}

/// The steps that the banded kernels take of a problem that is `admitted`. Joining a warp's moments
/// takes about as long as a step, so a pass of their own is faster for samples of few steps.
template <class T>
step_set steps_taken(const fused_data_problem<T>& p, const sheet_pass<const T, T>& pass) {
  return {false, true, moment_parts::steps_of_sample(step_grid(pass), p.moments.spans_batch) >= 4,
          false};
}

/// Runs a fused data problem or a weight problem, or returns false if it is not `admitted`.
template <template <class> class Problem, class T>
bool try_run(const cuda& on, const Problem<T>& p) {
  if constexpr (sizeof(T) == 2) {
    const auto pass = admitted(p);
    return pass && with_shape(pass->win, [&]<class Shape>(Shape) { launch<Shape>(on, p, *pass); });
  } else {
    return false;
  }
}

}  // namespace gradkern::detail::gpu::depthwise::banded
