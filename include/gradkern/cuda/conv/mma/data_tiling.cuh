// How a data pass is cut into blocks and stages: the candidate tilings, and the estimate of each.
#pragma once

#include "gradkern/cuda/conv/mma/data_kernel.cuh"
#include "gradkern/cuda/conv/mma/estimate.cuh"
#include "gradkern/cuda/conv/mma/search.cuh"

namespace gradkern::detail::gpu::mma {

/// The warp tiles that have a kernel: fragments of target channels by fragments of positions. Split
/// sums and f64 take twice the registers, and so have smaller tiles.
template <class Math>
inline constexpr auto data_warp_tiles = [] {
  if constexpr (sizeof(typename Math::element) == 8) {
    return std::array<warp_tile, 1>{{{2, 4, 256}}};
  } else if constexpr (Math::parts > 1) {
    return std::array<warp_tile, 3>{{{2, 8, 256}, {4, 4, 256}, {1, 4, 128}}};
  } else {
    return std::array<warp_tile, 4>{{{4, 8, 256}, {2, 8, 256}, {2, 4, 128}, {1, 8, 128}}};
  }
}();

/// A block has `channel_warps` by `position_warps` warps, and computes one `box`. Each of its
/// stages covers one `run` of taps for `stage_channel_steps` steps of source channels.
template <class Math>
struct data_tiling {
  using T = typename Math::element;

  int tile = 0;  // an index into `data_warp_tiles`
  int channel_warps = 1, position_warps = 1;
  ndhw<int> box{}, run{};
  int stage_channel_steps = 1;
  int slices = 1;  // of `split_k`, each with equally many stages
  double cycles = 0;

  const warp_tile& warp() const { return data_warp_tiles<Math>[static_cast<std::size_t>(tile)]; }
  int warps() const { return channel_warps * position_warps; }
  int channels() const { return channel_warps * warp().rows * fragment_rows; }
  int positions() const { return position_warps * warp().columns * fragment_columns; }
  int step_packets() const { return channel_warps * warp().rows * Math::parts * warp_size; }

  static index_t channel_steps(const layer_outline& o) {
    return ceil_div(o.source_channels, step_depth<T>);
  }
  index_t stages_per_run(const layer_outline& o) const {
    return ceil_div(channel_steps(o), stage_channel_steps * slices);
  }
  index_t stages(const layer_outline& o) const { return cover(o.taps, run) * stages_per_run(o); }
  /// How many blocks it takes to own every target once: one for each box, phase, group and block of
  /// channels.
  index_t owners(const layer_outline& o) const {
    return capped_product(o.groups * o.phases * ceil_div(o.target_channels, channels()),
                          cover(o.targets, box));
  }
  /// The size of a block's sums in shared memory, with their padding.
  int sums() const { return positions() * data_writer<T>::pitch(channels()); }

  patch_layout patch(const layer_outline& o) const {
    return {o.patch_axes(box, run), box, stage_channel_steps * step_bytes, step_bytes};
  }

  data_arena arena(const layer_outline& o, const patch_layout& layout) const {
    data_arena m{};
    m.rows_at = arena_bytes(positions(), sizeof(output_position));
    m.stages_at = m.rows_at + arena_bytes(layout.rows(), sizeof(patch_row));
    m.patch_bytes = arena_bytes(layout.bytes(), 1);
    m.stage_bytes =
        m.patch_bytes +
        arena_bytes(volume_of(run) * stage_channel_steps * step_packets(), packet_bytes);
    const int end = m.stages_at + (stages(o) > 1 ? 2 : 1) * m.stage_bytes;
    // The sums of a single chain are flushed after the last stage, so they may overwrite the
    // stages.
    const bool one_chain = std::min(channel_steps(o), stages_per_run(o) * stage_channel_steps) *
                               o.taps[1] * o.taps[2] * o.taps[3] <=
                           max_chain_steps;
    m.sums_at = one_chain ? m.stages_at : end;
    m.bytes = std::max(end, m.sums_at + arena_bytes(sums(), sizeof(accumulator_t<T>)));
    return m;
  }

  /// Sets `cycles`, or returns false if the block does not fit a multiprocessor.
  bool estimate(const layer_outline& o) {
    const patch_layout layout = patch(o);
    const int resident = o.resident_blocks(warps(), warp(), arena(o, layout).bytes);
    if (resident == 0) return false;
    const double phase_taps = static_cast<double>(o.all_taps) / static_cast<double>(o.phases);
    const double block_steps =
        phase_taps *
        static_cast<double>(std::min(channel_steps(o), stages_per_run(o) * stage_channel_steps));
    const auto block_stages = static_cast<double>(stages(o));
    const double warp_steps = block_steps * warps();
    const int products = warp().rows * warp().columns * Math::parts;
    const int conversions = sizeof(T) == 4 ? (Math::parts > 1 ? 6 : 2) * warp().columns : 0;
    const double quads = positions() * channels() / 4.0;
    block_work work{
        .tensor = warp_steps * products * 1.5,
        .shared = warp_steps * (4 * Math::parts * warp().rows + 2 * warp().columns) +
                  block_steps * step_packets() / 8 + quads / 4,
        .instructions = warp_steps * (products + conversions + 2 * warp().columns + 8) +
                        block_stages * warps() * (Math::parts > 1 ? 380 : 250) +
                        block_steps * step_packets() / 8 + warps() * 500 + quads * 1.5,
        .l2_bytes = block_steps * step_packets() * packet_bytes + quads * 4 * sizeof(T),
        .waits = 3000 + 200 * block_stages + (slices > 1 ? 8000 + (1 + slices) * quads / 2 : 0)};
    work.fetch(layout, block_stages, sizeof(T), o.source_in_packets);
    cycles = work.cycles(o, static_cast<double>(owners(o) * slices), warps(), resident);
    return true;
  }

  /// Calls `visit` with every tiling that fits. There is always one, with stages of one tap and
  /// step.
  template <class Visit>
  static void for_each(const layer_outline& o, const Visit& visit) {
    constexpr int max_steps = Math::parts > 1 ? max_split_stage_steps : max_stage_steps;
    for_each_run(o, max_steps, [&](const ndhw<int>& taps) {
      for (int size = 32; size <= 512; size *= 2) {
        data_tiling next{.box = best_box(o, size, taps, size), .run = taps};
        if (next.box[0] == 0) continue;
        for (next.tile = 0; next.tile < std::ssize(data_warp_tiles<Math>); ++next.tile) {
          next.position_warps = size / (next.warp().columns * fragment_columns);
          for (const int block_warps : {4, 8}) {
            if (next.position_warps == 0 || next.position_warps > block_warps) continue;
            next.channel_warps = block_warps / next.position_warps;
            next.stage_channel_steps = 0;
            for (const int limit : {1, 2, 4, 8}) {
              const auto more = static_cast<int>(even_piece(channel_steps(o), limit));
              if (more == next.stage_channel_steps || more * volume_of(taps) > max_steps) continue;
              next.stage_channel_steps = more;
              next.for_each_slicing(o, visit);
            }
          }
        }
      }
    });
  }

 private:
  /// Tries the counts of slices that divide the stages, up to two blocks for each multiprocessor.
  template <class Visit>
  void for_each_slicing(const layer_outline& o, const Visit& visit) {
    const index_t most = std::min<index_t>(2 * o.multiprocessors / owners(o), 16);
    const index_t all = ceil_div(channel_steps(o), stage_channel_steps);
    for (slices = 1; slices == 1 || slices <= std::min(most, all); ++slices) {
      if (all % slices != 0) continue;
      if (!estimate(o)) return;
      visit(*this);
    }
  }
};

}  // namespace gradkern::detail::gpu::mma
