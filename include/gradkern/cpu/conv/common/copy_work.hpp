// Counts the work of `copy_block`, for the engines' estimates.
#pragma once

#include <array>

#include "gradkern/cpu/blocks/box.hpp"
#include "gradkern/cpu/blocks/copy.hpp"
#include "gradkern/cpu/conv/estimate.hpp"

namespace gradkern::detail {

/// A dense tensor with no data, in the place of a pass's target, or else of its source.
template <class S>
[[gnu::noinline]] volume<const S> stand_in_tensor(const pass_outline& pass, bool target) {
  const auto [d, h, w] = target ? pass.target : pass.source;
  const index_t channels = pass.size.groups * (target ? pass.size.out : pass.size.in);
  const std::array sizes{pass.size.batch, channels, d, h, w};
  return {nullptr, sizes,
          dense_strides(sizes, target ? pass.target_channels_last : pass.source_channels_last)};
}

/// The same for the plain layer's weights of one group.
template <class S>
volume<const S> stand_in_weights(const pass_outline& pass) {
  const auto& [d, h, w] = pass.win.axes;
  std::array sizes{pass.size.out, pass.size.in, d.kernel, h.kernel, w.kernel};
  if (pass.way == direction::backward) std::swap(sizes[0], sizes[1]);
  return {nullptr, sizes, dense_strides(sizes, pass.filters.channels_last)};
}

/// Adds the work of so many `times` copying a block of `sizes` between two sets of strides.
[[gnu::noinline]] inline void add_copies(work_counts& w, double times, index_t lanes,
                                         const std::array<index_t, 5>& sizes,
                                         const std::array<index_t, 5>& from,
                                         const std::array<index_t, 5>& to) {
  const copy_plan plan(copy_loops(sizes, from, to), lanes, false, true);
  const double planes =
      times * as_count(plan.around[0].count * plan.around[1].count * plan.around[2].count);
  const index_t inner = plan.inner.count * plan.more_inner.count;
  const index_t outer = plan.outer.count * plan.more_outer.count;
  const double vectors = planes * as_count(ceil_div(inner, lanes));
  w.copy_calls += times + planes / 8;
  if (plan.routine == copy_routine::elements) {
    w.elements += planes * as_count(inner * outer);
  } else if (plan.routine == copy_routine::squares || plan.routine == copy_routine::transposed) {
    w.transposes += vectors * as_count(round_up(outer, lanes));
  } else {
    w.copies += vectors * as_count(outer);
  }
}

}  // namespace gradkern::detail
