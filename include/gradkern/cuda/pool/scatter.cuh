// The backward from argmax labels to a dx whose planes are contiguous. A block owns a tile of dx,
// in four channels, and sums it in 16 KiB of shared memory:
//
//   zero the tile
//   for each colour of windows, with a barrier after it:
//     for each window of that colour over the tile, one to a thread: tile[its winner] += dy
//   write the tile, a warp to each channel, in whole sectors however long its rows are
//
// Windows of one colour share no cell, so they add without atomics, in a fixed order. Unlike a
// gather's, the work grows with the number of windows, and not with the cells that each one spans.
#pragma once

#include <algorithm>
#include <optional>

#include "gradkern/cuda/pool/argmax_labels.cuh"

namespace gradkern::detail::gpu::pooling {

/// A warp for each channel.
inline constexpr int scatter_threads = quad_size * warp_size;

/// One axis of a tile, which always has whole rows. A window's colour is its number modulo
/// `colours`, the least distance at which two windows share no cell.
struct scatter_axis {
  int cells;  // of a tile
  divisor tiles;
  int colours;
  divisor in_colour;  // the most windows of one colour over a tile
  divisor span;
};

struct scatter_plan {
  scatter_axis axes[3];
  divisor groups;
  int tile_size;  // for one channel, in whole packets
  launch_shape launch;
};

/// Gives no plan if dx's planes have gaps, if a row overflows a tile, or if a volume is too small
/// to be worth a block.
template <class T>
std::optional<scatter_plan> plan_scatter(const spatial<window_axis>& windows,
                                         const spatial<index_t>& out, const volume<T>& dx) {
  constexpr index_t tile_bytes = 16 << 10;
  constexpr index_t least_cells = 192;
  const index_t most_cells = tile_bytes / index_t{sizeof(quad<accumulator_t<T>>)};
  const auto [depth, height, width] = dx.extent();
  const bool contiguous =
      (width == 1 || dx.strides[4] == 1) && (height == 1 || dx.strides[3] == width);
  if (!contiguous || width > most_cells || dx.positions() < least_cells) return std::nullopt;

  // Tiles are a few strides deep, and cut at strides, so that few windows lie over several.
  const auto piece_of = [&](std::size_t a, index_t most) {
    const index_t stride = windows[a].stride;
    return std::min(even_piece(dx.extent()[a], most, most >= stride ? stride : 1), dx.extent()[a]);
  };
  const index_t planes = std::min(
      {depth, std::max(windows[0].stride, 2 * (windows[0].span() - 1)), most_cells / width});
  const index_t rows = piece_of(1, most_cells / width / planes);
  const spatial<index_t> cells{piece_of(0, most_cells / width / rows), rows, width};

  scatter_plan plan{};
  plan.groups = ceil_div(dx.sizes[1], quad_size);
  plan.tile_size = static_cast<int>(round_up(cells[0] * rows * width, 4));
  plan.launch = {dx.sizes[0] * plan.groups.value(), scatter_threads,
                 plan.tile_size * index_t{sizeof(quad<accumulator_t<T>>)}};
  for (std::size_t a = 0; a < 3; ++a) {
    const window_axis& w = windows[a];
    const index_t tiles = ceil_div(dx.extent()[a], cells[a]);
    const bool cut_at_windows =
        w.padding % w.stride == 0 && cells[a] % w.stride == 0 && w.span() <= w.stride;
    const index_t over =
        std::min(out[a], ceil_div(cells[a] + (cut_at_windows ? 0 : w.span() - 1), w.stride));
    const index_t colours = std::min(ceil_div(w.span(), w.stride), over);
    plan.axes[a] = {static_cast<int>(cells[a]), tiles, static_cast<int>(colours),
                    ceil_div(over, colours), w.span()};
    plan.launch.blocks *= tiles;
  }
  return plan;
}

/// This block's part of dx, and the windows over it.
struct scatter_tile {
  __device__ __forceinline__ scatter_tile(const sliding_windows<int>& g, const scatter_plan& plan) {
    auto number = static_cast<int>(blockIdx.x);
#pragma unroll
    for (int a = 2; a >= 0; --a) {
      const int first = a == 2 ? 0 : plan.axes[a].tiles.peel(number) * plan.axes[a].cells;
      corner.at[a] = first;
      cells[a] = min(plan.axes[a].cells, g.axes[a].in - first);
      windows[a] = {g.axes[a].windows_over(first).begin,
                    g.axes[a].windows_over(first + cells[a] - 1).end};
    }
    corner.group = plan.groups.peel(number);
    corner.sample = number;
  }

  quad_position<int> corner;
  int cells[3];
  index_range<int> windows[3];
};

/// Adds the gradients of the windows of one colour.
template <class T, class Access>
__device__ __forceinline__ void scatter_colour(const sliding_windows<int>& g,
                                               const scatter_plan& plan, const scatter_tile& tile,
                                               const int (&colour)[3],
                                               const label_table<int>& table,
                                               const quad_tensor<const T, Access>& dy) {
  const scatter_axis(&axes)[3] = plan.axes;
  const auto count = static_cast<int>(axes[0].in_colour.value()) *
                     static_cast<int>(axes[1].in_colour.value()) *
                     static_cast<int>(axes[2].in_colour.value());
#pragma unroll 1
  for (int number = thread_index(); number < count; number += scatter_threads) {
    quad_position<int> own = tile.corner;
    int start[3];  // from the corner
    int rest = number;
    bool exists = true;
#pragma unroll
    for (int a = 2; a >= 0; --a) {
      const int nth = a > 0 ? axes[a].in_colour.peel(rest) : rest;
      own.at[a] = tile.windows[a].begin + colour[a] + nth * axes[a].colours;
      start[a] = g.axes[a].start_of(own.at[a]) - tile.corner.at[a];
      exists &= own.at[a] < tile.windows[a].end;
    }
    if (!exists) continue;
    const argmax_labels<int> argmax = table(own, own.at);
    const quad<T> gradients = dy.load(own);
#pragma unroll
    for (int i = 0; i < quad_size; ++i) {
      int label = argmax.label(i);
      const bool wins = label != byte_labels;
      const int w = start[2] + axes[2].span.peel(label);
      const int h = start[1] + axes[1].span.peel(label);
      const int d = start[0] + label;
      if (!wins || !is_below(d, tile.cells[0]) || !is_below(h, tile.cells[1])) continue;
      const int cell = (d * tile.cells[1] + h) * tile.cells[2] + w;
      dynamic_shared<accumulator_t<T>>()[i * plan.tile_size + cell] += gpu::widen(gradients[i]);
    }
  }
}

template <class T, class Access>
__global__ void __launch_bounds__(scatter_threads)
    scatter_gradients(const sliding_windows<int> g, const scatter_plan plan,
                      const label_table<int> table, const quad_tensor<const T, Access> dy,
                      const quad_tensor<T, Access> dx) {
  using scalar = accumulator_t<T>;
  const scatter_tile tile(g, plan);
  for (int i = thread_index(); i < plan.tile_size; i += scatter_threads) {
    dynamic_shared<quad<scalar>>()[i] = {};
  }
  __syncthreads();
#pragma unroll 1
  for (int d = 0; d < plan.axes[0].colours; ++d) {
#pragma unroll 1
    for (int h = 0; h < plan.axes[1].colours; ++h) {
#pragma unroll 1
      for (int w = 0; w < plan.axes[2].colours; ++w) {
        scatter_colour(g, plan, tile, {d, h, w}, table, dy);
        __syncthreads();
      }
    }
  }

  const int channel = thread_index() / warp_size;
  const int run = tile.cells[1] * tile.cells[2];
  const scalar* sums = dynamic_shared<scalar>() + channel * plan.tile_size;
  T* cells = dx.data + (dx.start(tile.corner, channel) + dx.offset(tile.corner.at));
#pragma unroll 1
  for (int d = 0; d < tile.cells[0]; ++d, sums += run, cells += dx.steps[0]) {
    // A warp's stores start at multiples of its width in memory.
    const auto before =
        static_cast<int>(reinterpret_cast<std::uintptr_t>(cells) / sizeof(T) % warp_size);
    int i = thread_index() % warp_size - before;
    if (i >= 0 && i < run) cells[i] = gpu::narrow<T>(sums[i]);
#pragma unroll 4
    for (i += warp_size; i < run; i += warp_size) cells[i] = gpu::narrow<T>(sums[i]);
  }
}

}  // namespace gradkern::detail::gpu::pooling
