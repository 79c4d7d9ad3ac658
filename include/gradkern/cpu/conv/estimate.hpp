// The terms in which engines estimate their cost.
//
// An engine's `estimate` counts the work that it would do for a pass, in the kinds that
// tuning/work.hpp lists, and the engine's prices turn those counts into cycles. An estimate never
// sees the number of threads or a timing, because the choice of engine sets the bits of the result.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "gradkern/core/callback.hpp"
#include "gradkern/cpu/conv/outline.hpp"
#include "gradkern/cpu/tuning/prices.hpp"
#include "gradkern/cpu/ukernels/dot.hpp"
#include "gradkern/cpu/ukernels/gemm.hpp"
#include "gradkern/ops/conv/trial.hpp"

namespace gradkern::detail {

/// Estimates count in doubles, which cannot overflow.
constexpr double as_count(index_t count) {
  return static_cast<double>(count);
}

/// The counts of a pass that is not empty, and the pieces of estimates that engines share.
template <class S, class Arch>
struct pass_counts {
  using traits = arch_traits<Arch>;
  static constexpr index_t lanes = simd<S, Arch>::lanes;

  explicit pass_counts(const pass_outline& outline)
      : pass(outline),
        in(as_count(pass.size.in)),
        out(as_count(pass.size.out)),
        groups(as_count(pass.size.groups)),
        sources(groups * as_count(pass.size.batch) * as_count(product(pass.source))),
        targets(groups * as_count(pass.size.batch) * as_count(product(pass.target))),
        tap_visits(as_count(pass.win.taps()) * (forward() ? targets : sources)),
        share_inside(share_inside_along(0) * share_inside_along(1) * share_inside_along(2)) {}

  bool forward() const { return pass.way == direction::forward; }
  bool writes_vectors() const {
    return fills_vectors(pass.target_channels_last, pass.size.out, lanes);
  }

  /// The share of the pairs of a position and a tap along one axis that fall inside.
  [[gnu::noinline]] double share_inside_along(std::size_t i) const {
    const window_axis& axis = pass.win.axes[i];
    const index_t windows = forward() ? pass.target[i] : pass.source[i];
    const index_t cells = forward() ? pass.source[i] : pass.target[i];
    // A sample of a long kernel's taps will do, and keeps a workspace query quick.
    const index_t every = ceil_div(axis.kernel, 64);
    index_t met = 0;
    for (index_t tap = 0; tap < axis.kernel; tap += every)
      met += axis.outputs_inside(tap, windows, cells).size();
    return as_count(met) / as_count(ceil_div(axis.kernel, every)) / as_count(windows);
  }

  static double vectors(double elements) { return std::ceil(elements / lanes); }

  /// Whether so many vectors of weights are too many to stay in the L2 cache.
  static bool weights_miss_l2(double count) {
    return count * traits::vector_bytes >
           as_count(traits::tuning.shares.resident_weights.of(traits::l2_bytes));
  }

  /// The conversions that it takes to read or write `count` vectors of a tensor.
  double converted(double count) const {
    return pass.element_bytes < index_t{sizeof(S)} ? count : 0;
  }
  /// The same for one visit to each tensor, with channels on the lanes.
  double converted_once() const {
    return converted(sources * vectors(in) + targets * vectors(out));
  }

  /// The work of `multiplies` in register tiles of this shape. A small tile waits on its sums.
  [[gnu::noinline]] static work_counts tiled_product(double multiplies, index_t rows,
                                                     index_t columns) {
    const double tile = as_count(rows * columns);
    return {.multiplies = multiplies * std::max(traits::tuning.registers.fma_chains / tile, 1.0),
            .loads = multiplies * as_count(rows + columns) / tile};
  }

  /// The same for `gemm`, on `rows` rows and panels of target channels.
  [[gnu::noinline]] work_counts panel_product(double multiplies, index_t rows) const {
    const index_t width = panel_width<S, Arch>(pass.size.out) / lanes;
    return tiled_product(multiplies, even_piece(rows, traits::tile_rows(static_cast<int>(width))),
                         width);
  }

  /// The same for `dot_products`, with target channels as the columns.
  [[gnu::noinline]] work_counts dot_product(double multiplies) const {
    const index_t columns = dot_tile_width<Arch>(pass.size.out);
    return tiled_product(multiplies, traits::dot_rows(static_cast<int>(columns)), columns);
  }

  /// The work that is the same in every engine.
  work_counts common_work() const {
    const auto traffic = [&](double cells, index_t cache) {
      const double bytes = cells * as_count(pass.element_bytes);
      return bytes > as_count(cache) ? bytes / traits::vector_bytes : 0;
    };
    const double weights = groups * in * out * as_count(pass.win.taps());
    const double tensors = sources * in + targets * out;
    return {.calls = 1,
            .tensor_traffic = traffic(tensors, traits::l2_bytes),
            .memory_traffic = traffic(tensors, traits::l3_bytes),
            .weight_traffic = traffic(weights, traits::l2_bytes),
            .weight_moves = pass.packs_weights || pass.weight_gradient ? weights / lanes : 0};
  }

  const pass_outline& pass;
  double in;   ///< source channels of one group
  double out;  ///< target channels of one group
  double groups;
  double sources;       ///< source positions, over the batch and the groups
  double targets;       ///< target positions, likewise
  double tap_visits;    ///< pairs of a position and a tap, with those that fall in the padding
  double share_inside;  ///< the share of those pairs that do not
};

/// Is shown each choice that is weighed, with all its work and its cycles.
using choice_observer = callback<void(const engine_choice&, const work_counts&, double)>;

/// Keeps the cheapest of the choices that engines propose. Of equal ones it keeps the first.
template <class Arch>
struct cheapest_choice {
  [[gnu::noinline]] void consider(const engine_choice& candidate, work_counts work) {
    work.add(common, 1);
    const double needs = cycles_of(
        work, prices_of<arch_traits<Arch>::tuning.prices>(candidate.kind, weight_gradient));
    if (observer != nullptr) (*observer)(candidate, work, needs);
    if (needs >= cycles) return;
    choice = candidate;
    cycles = needs;
  }

  bool found() const { return cycles < std::numeric_limits<double>::infinity(); }

  work_counts common;
  bool weight_gradient = false;
  bool saves_memory = false;  ///< then no proposal may keep transformed weights
  const choice_observer* observer = nullptr;
  engine_choice choice{};  // NOLINT(readability-redundant-member-init)
  double cycles = std::numeric_limits<double>::infinity();
};

/// Engines compete on their estimates within a class, and `choose` decides between the classes.
enum class engine_class { depthwise, dense, winograd };

}  // namespace gradkern::detail
