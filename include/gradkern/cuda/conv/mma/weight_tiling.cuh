// How a weight gradient is cut into blocks and stages: the candidate tilings, and the estimate of
// each. In its outline, x is the source and dy the target.
#pragma once

#include "gradkern/cuda/conv/mma/estimate.cuh"
#include "gradkern/cuda/conv/mma/search.cuh"
#include "gradkern/cuda/conv/mma/weight_kernel.cuh"

namespace gradkern::detail::gpu::mma {

/// The warp tiles that have a kernel: fragments of taps and x's channels, by pairs of fragments of
/// dy's channels.
template <class Math>
inline constexpr auto weight_warp_tiles = [] {
  if constexpr (sizeof(typename Math::element) == 8) {
    return std::array<warp_tile, 1>{{{3, 2, 256}}};
  } else if constexpr (Math::parts > 1) {
    return std::array<warp_tile, 3>{{{5, 2, 256}, {4, 2, 256}, {3, 3, 256}}};
  } else {
    return std::array<warp_tile, 3>{{{9, 2, 256}, {4, 4, 256}, {3, 2, 128}}};
  }
}();

/// A block owns one `run` of taps for `x_fragments` fragments of x's channels, and `x_warps` warps
/// divide those. `y_warps` divide its channels of dy, and `position_warps` the steps of a `box`.
/// `portions` blocks own the same weights, and divide the boxes.
template <class Math>
struct weight_tiling {
  using T = typename Math::element;

  int tile = 0;  // an index into `weight_warp_tiles`
  int x_warps = 1, y_warps = 1, position_warps = 1;
  ndhw<int> box{}, run{};
  int x_fragments = 1;
  index_t portions = 0;
  double cycles = 0;

  const warp_tile& warp() const { return weight_warp_tiles<Math>[static_cast<std::size_t>(tile)]; }
  int warps() const { return x_warps * y_warps * position_warps; }
  int x_channels() const { return x_fragments * fragment_rows; }
  int y_channels() const { return y_warps * warp().columns * fragment_rows; }
  int steps() const { return static_cast<int>(ceil_div(volume_of(box), step_depth<T>)); }

  /// How many blocks it takes to own every weight once.
  index_t owners(const layer_outline& o) const {
    return o.groups * cover(o.taps, run) * ceil_div(o.source_channels, x_channels()) *
           ceil_div(o.target_channels, y_channels());
  }

  patch_layout x_patch(const layer_outline& o) const {
    return {o.patch_axes(box, run), box, x_channels() * int{sizeof(T)}, transposed_reader<T>::span};
  }
  /// The positions of this patch are evenly spaced, since none of its rows needs padding.
  patch_layout dy_patch() const {
    return {layer_outline{}.patch_axes(box, {1, 1, 1, 1}), box, y_channels() * int{sizeof(T)},
            transposed_reader<T>::span};
  }

  weight_arena arena(const patch_layout& x, const patch_layout& dy) const {
    const int positions = steps() * step_depth<T>;
    weight_arena m{};
    m.x_rows_at = arena_bytes(positions, sizeof(int));
    m.dy_rows_at = m.x_rows_at + arena_bytes(x.rows(), sizeof(patch_row));
    m.stages_at = m.dy_rows_at + arena_bytes(dy.rows(), sizeof(patch_row));
    m.x_bytes = arena_bytes(x.bytes(), 1);
    m.dy_bytes = static_cast<int>(dy.bytes());
    m.stage_bytes = m.x_bytes + arena_bytes(positions * dy.pitch[3], 1);
    m.bytes = m.stages_at + 2 * m.stage_bytes;
    return m;
  }

  /// Sets `portions` so that one wave of blocks fills the GPU, and then `cycles`. Returns false
  /// if the block does not fit a multiprocessor, or a stage is too long for `split_math`.
  bool estimate(const layer_outline& o) {
    const auto warp_steps = static_cast<double>(ceil_div(steps(), position_warps));
    if (Math::parts > 1 && warp_steps > max_split_stage_steps) return false;
    const patch_layout x = x_patch(o);
    const patch_layout dy = dy_patch();
    const int resident = o.resident_blocks(warps(), warp(), arena(x, dy).bytes);
    if (resident == 0) return false;
    const index_t boxes = cover(o.targets, box);
    const index_t capacity = std::max<index_t>(o.multiprocessors * resident / owners(o), 1);
    portions = ceil_div(boxes, ceil_div(boxes, capacity));

    const auto stages = static_cast<double>(ceil_div(boxes, portions));
    const double all_steps = stages * warp_steps * warps();
    const int fragments = warp().rows + warp().columns;
    const int products = 2 * warp().rows * warp().columns * Math::parts;
    const int each_fragment = sizeof(T) == 4 ? (Math::parts > 1 ? 18 : 8) : 2;
    const double sum_bytes = 1024.0 * warp().rows * warp().columns * warps();
    block_work work{.tensor = all_steps * products * 1.5,
                    .shared = all_steps * (4 * fragments + 2),
                    .instructions = all_steps * (products + fragments * each_fragment + 10) +
                                    stages * warps() * (Math::parts > 1 ? 450 : 300) +
                                    warps() * 1000,
                    .waits = 3000 + 200 * stages + 60 * stages * warp_steps};
    work.fetch(x, stages, sizeof(T), o.source_in_packets);
    work.fetch(dy, stages, sizeof(T), o.target_in_packets);
    const auto blocks = static_cast<double>(owners(o) * portions);
    cycles =
        work.cycles(o, blocks, warps(), resident) + blocks * sum_bytes / (12 * o.multiprocessors);
    return true;
  }

  /// Calls `visit` with every tiling that fits. There is always one, with one tap and a small box.
  template <class Visit>
  static void for_each(const layer_outline& o, const Visit& visit) {
    for_each_run(o, 64, [&](const ndhw<int>& taps) {
      for (int size = 32; size <= 512; size *= 2) {
        weight_tiling next{.box = best_box(o, size, taps, step_depth<T>), .run = taps};
        if (next.box[0] == 0) continue;
        for (next.tile = 0; next.tile < std::ssize(weight_warp_tiles<Math>); ++next.tile) {
          next.for_each_warp_grid(o, visit);
        }
      }
    });
  }

 private:
  /// Tries each way to divide a block among three to eight warps.
  template <class Visit>
  void for_each_warp_grid(const layer_outline& o, const Visit& visit) {
    constexpr int max_warps = max_block_threads / warp_size;
    const index_t all_x = ceil_div(o.source_channels, fragment_rows);
    const index_t all_y = ceil_div(o.target_channels, warp().columns * fragment_rows);
    for (x_warps = 1; x_warps <= max_warps; ++x_warps) {
      const int capacity = x_warps * warp().rows / volume_of(run);
      x_fragments = static_cast<int>(even_piece(all_x, capacity));
      if (capacity == 0 || ceil_div(x_fragments * volume_of(run), warp().rows) < x_warps) continue;
      for (y_warps = 1; x_warps * y_warps <= max_warps && y_warps < 2 * all_y; y_warps *= 2) {
        for (position_warps = 1; warps() <= max_warps; position_warps *= 2) {
          if (warps() >= 3 && estimate(o)) visit(*this);
        }
      }
    }
  }
};

}  // namespace gradkern::detail::gpu::mma
