// Cuts a dense tensor whose windows do not overlap into tiles for shared memory.
//
// The axes are taken in memory order: [outer, D, H, W, inner], where channels are part of outer or
// are inner. Along an axis, each stride's worth of cells is a slot, which holds at most one window.
// A tile has one slot of the first axes, several of the cut axis, and all of the rest. So its
// windows are neighbours in y, and its cells are a few long runs of x.
#pragma once

#include <algorithm>
#include <array>
#include <optional>

#include "gradkern/cuda/pool/winner.cuh"
#include "gradkern/cuda/queue.cuh"
#include "gradkern/cuda/staging.cuh"

namespace gradkern::detail::gpu::pooling {

inline constexpr int tile_threads = 256;
inline constexpr int windows_per_thread = 4;

struct tile_axis {
  int in = 1, out = 1;
  int kernel = 1, stride = 1, dilation = 1, padding = 0;
  int slots = 1;    // in a tile
  divisor windows;  // in a whole tile
  divisor tiles;
  divisor cells;  // `in` again
  index_t step = 1;
  /// Equal to `step` modulo a packet, so that each run is misaligned alike in both memories.
  int shared_step = 1;
};

struct tiling {
  tile_axis axes[5];
  int cut = 0;
  int packets = 0;     // of shared memory
  bool clips = false;  // whether any window has a tap outside x
  launch_shape launch;
};

template <class T>
bool is_dense(const volume<T>& v, layout order) {
  index_t stride = 1;
  for (const std::size_t axis : order == channels_last
                                    ? std::array<std::size_t, 5>{1, 4, 3, 2, 0}
                                    : std::array<std::size_t, 5>{4, 3, 2, 1, 0}) {
    if (v.sizes[axis] > 1 && v.strides[axis] != stride) return false;
    stride *= v.sizes[axis];
  }
  return true;
}

/// Fills in everything that follows from the cut axis and its slots. Returns a tile's windows.
template <class T>
index_t shape_tile(tiling& plan, int cut, index_t slots) {
  constexpr index_t size = packet_size<T>;
  index_t windows = 1;
  index_t reach = 1;
  plan.cut = cut;
  plan.launch.blocks = 1;
  for (int a = 4; a >= 0; --a) {
    tile_axis& axis = plan.axes[a];
    const index_t all = std::max<index_t>(axis.out, ceil_div(axis.in + axis.padding, axis.stride));
    axis.slots = static_cast<int>(a > cut ? all : a == cut ? even_piece(all, slots) : 1);
    axis.windows = std::min(axis.slots, axis.out);
    axis.tiles = ceil_div(all, axis.slots);
    const index_t shared_step = reach + (axis.step - reach) % size;
    const index_t cells = std::min<index_t>(index_t{axis.slots} * axis.stride, axis.in);
    axis.shared_step = static_cast<int>(shared_step);
    reach += (cells - 1) * shared_step;
    windows *= axis.windows.value();
    plan.launch.blocks *= axis.tiles.value();
  }
  plan.packets = packets_touched<T>(static_cast<int>(reach));
  plan.launch.shared_bytes = plan.packets * index_t{sizeof(packet<T>)};
  plan.launch.threads =
      static_cast<int>(round_up(ceil_div(windows, windows_per_thread), warp_size));
  return windows;
}

/// The largest tiles that fit, if they have enough windows to keep a block busy.
template <class T>
std::optional<tiling> largest_tiles(tiling plan) {
  const index_t most_cells = (32 << 10) / index_t{sizeof(T)};
  const index_t most_windows = tile_threads * windows_per_thread;
  constexpr index_t least_windows = 64;
  index_t windows_inside = 1;
  for (int cut = 4;; --cut) {
    const tile_axis& axis = plan.axes[cut];
    index_t runs = 1;
    for (int a = 0; a < cut; ++a) runs *= std::min(plan.axes[a].stride, plan.axes[a].in);
    const index_t cells = most_cells / runs / axis.step;
    const index_t windows = most_windows / windows_inside;
    if (cut > 0 && axis.in <= cells && axis.out <= windows) {
      windows_inside *= axis.out;
      continue;
    }
    const index_t slots = std::min(cells / axis.stride, windows);
    if (slots == 0 || slots * windows_inside < least_windows) return std::nullopt;
    shape_tile<T>(plan, cut, slots);
    return plan;
  }
}

/// `in` is x or dx, and `out` is y or dy. The `others` only have to be laid out as they are.
template <class T, class... Others>
std::optional<tiling> plan_tiles(const spatial<window_axis>& windows, const volume<const T>& in,
                                 const volume<const T>& out, const Others&... others) {
  constexpr index_t limit = 1 << 30;   // on what kernels count in an int
  constexpr index_t longest = 1 << 8;  // slot
  const auto all_in = [&](layout order) {
    return is_dense(in, order) && is_dense(out, order) && (is_dense(others, order) && ...);
  };
  const bool first = all_in(channels_first);
  const index_t volumes = in.sizes[0] * in.sizes[1];
  if (!(first || all_in(channels_last)) || in.size() == 0) return std::nullopt;
  if (volumes > limit || in.positions() > limit) return std::nullopt;

  tiling plan;
  plan.axes[0].in = plan.axes[0].out = static_cast<int>(first ? volumes : in.sizes[0]);
  plan.axes[4].in = plan.axes[4].out = static_cast<int>(first ? 1 : in.sizes[1]);
  for (std::size_t a = 0; a < 3; ++a) {
    const window_axis& w = windows[a];
    const index_t count = out.extent()[a];
    const index_t stride = count == 1 ? w.span() : w.stride;
    if (w.span() > stride || stride > longest || std::max(w.padding, w.padding_end) > stride) {
      return std::nullopt;
    }
    const auto small = [](index_t value) { return static_cast<int>(value); };
    plan.axes[a + 1] = {small(in.extent()[a]),
                        small(count),
                        small(w.kernel),
                        small(stride),
                        small(w.kernel > 1 ? w.dilation : 1),
                        small(w.padding),
                        1,
                        {},
                        {},
                        in.extent()[a]};
    plan.clips |= w.padding > 0 || w.input_at(count - 1, w.kernel - 1) >= in.extent()[a];
  }
  for (int a = 3; a >= 0; --a) plan.axes[a].step = plan.axes[a + 1].step * plan.axes[a + 1].in;
  return largest_tiles<T>(plan);
}

}  // namespace gradkern::detail::gpu::pooling
