// The host's side of block_totals.cuh: the room that totals take, and the kernel that joins the
// blocks' parts.
#pragma once

#include "gradkern/cuda/conv/fused_steps.cuh"
#include "gradkern/cuda/conv/wgmma/block_totals.cuh"

namespace gradkern::detail::gpu::wgmma {

constexpr int warp_totals_size(bool slope) {
  const auto last = slope ? totals_column::offset : totals_column::origin;
  return 4 + (static_cast<int>(last) + 1) * totals_channels;
}

/// What a block of so many warpgroups needs after its rings.
constexpr int totals_bytes(int groups, bool slope) {
  return 4 * groups * warp_totals_size(slope) * static_cast<int>(sizeof(float));
}

/// It does nothing for a pass that has neither moments nor a slope.
template <class T>
class totals_pass {
 public:
  totals_pass(const fused_data_problem<T>& p, const layer_outline& o, const data_tiling& tiling,
              scratch_layout& layout)
      : has_moments_(p.steps.moments),
        has_sums_(p.steps.slope && p.slope.has_sums),
        arena_bytes_(
            p.steps.moments || p.steps.slope ? totals_bytes(tiling.box.groups, p.steps.slope) : 0),
        output_{{},
                {},
                tiling.arena_bytes(),
                warp_totals_size(p.steps.slope),
                static_cast<int>(tiling.tiles(o) / tiling.tile_counts(o)[0]),
                o.target_channels},
        moments_(counts(has_moments_, o, tiling), p.moments.group, p.moments.spans_batch, layout),
        sums_(counts(has_sums_, o, tiling), layout) {}

  int arena_bytes() const { return arena_bytes_; }

  totals_output output(const queue& q) const {
    totals_output tables = output_;
    if (has_moments_) tables.moments = moments_.parts(q);
    if (has_sums_) tables.sums = sums_.parts(q);
    return tables;
  }

  void join(const queue& q, const fused_data_problem<T>& p) const {
    if (has_moments_) moments_.launch(q, p.moments.table);
    if (has_sums_) sums_.launch(q, p.prologue.norm, p.slope.sums);
  }

 private:
  /// A sample has a part from each block that takes one of its tiles.
  norms::part_counts counts(bool wanted, const layer_outline& o, const data_tiling& tiling) const {
    if (!wanted) return {};
    return {o.targets[0], o.target_channels,
            std::min<index_t>(output_.tiles_per_sample, tiling.blocks_of_kind(o)) *
                tiling.phase_sets(o)};
  }

  bool has_moments_, has_sums_;
  int arena_bytes_;
  totals_output output_;
  norms::moments_join<float> moments_;
  norms::sums_join<T> sums_;
};

}  // namespace gradkern::detail::gpu::wgmma
