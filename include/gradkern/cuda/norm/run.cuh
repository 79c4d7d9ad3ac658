// The GPU's entry points for the norms and the activations.
//
//     lines.cuh, cells.cuh, stream.cuh     how threads share out cells, find them and load them
//     by_channels.cuh, channel_norms.cuh   instance, group and batch norm, and activations
//     joins.cuh, totals.cuh                the joining of their blocks' parts
//     by_rows.cuh, by_positions.cuh,       layer and RMS norm
//     position_norms.cuh
//
// Tensors that share a layout move in aligned 16-byte packets, and others by single elements. There
// are no atomics, so results have the same bits on every run. The order of a sum depends on the
// shape, on the operands' alignment, and on the card.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>

#include "gradkern/cuda/norm/position_norms.cuh"

namespace gradkern::detail::gpu::norms {

/// Whether the grid has plain rows, every operand is contiguous along `along`, and its other
/// strides keep packets aligned.
inline bool holds_packets(const cell_grid& grid, const grid_axis& along, index_t size) {
  if (!has_plain_rows(grid)) return false;
  for (std::size_t k = 0; k < of_moments; ++k) {
    const auto suits = [&](const grid_axis& axis) {
      return &axis == &along ? axis.strides[k] == 1 && axis.size % size == 0
                             : axis.strides[k] % size == 0;
    };
    const bool all_suit = suits(grid.samples) && suits(grid.channels) &&
                          std::all_of(grid.axes.begin(), grid.axes.begin() + grid.rank, suits);
    if (grid.has[k] && !all_suit) return false;
  }
  return true;
}

/// A channels-first batch norm's rows, such as 7 x 7, may not be whole packets although each sample
/// is. Then each cell of a row can count as a channel, and the samples alone as positions. That
/// makes a part of each such cell, so it takes enough samples to outweigh those.
inline std::optional<cell_grid> with_rows_as_channels(const cell_grid& grid, index_t size) {
  const grid_axis& row = grid.axes[0];
  if (grid.rank < 2 || grid.positions() < 16 * row.size) return {};
  for (std::size_t k = 0; k < of_moments; ++k) {
    if (grid.channels.strides[k] != row.size * row.strides[k]) return {};
  }
  cell_grid spread = grid;
  spread.channels = {grid.channels.size * row.size, row.strides};
  std::rotate(spread.axes.begin(), spread.axes.begin() + 1, spread.axes.begin() + spread.rank--);
  return holds_packets(spread, spread.channels, size) ? std::optional(spread) : std::nullopt;
}

template <int Lanes, class T, class Problem>
void run_arranged(const cuda& on, const arranged_pass<T>& a, const Problem& p) {
  if (p.in.sets == sets_of::channels) return run_by_channels<Lanes>(on, a, p);
  if (Lanes > 1 && fits_rows(a, p)) return run_by_rows(on, a, p);
  run_by_positions<Lanes>(on, a, p);
}

template <class T, class Problem>
void run_pass(const cuda& on, const Problem& p, const T* dy, T* out, T* dresidual) {
  constexpr int size = packet_size<T>;
  const auto arranged = [&](const cell_grid& grid, bool channel_lanes, index_t spread) {
    return arranged_pass<T>{p.operation,
                            {device_grid(grid), p.in, p.activation, dy, out, dresidual},
                            channel_lanes,
                            spread};
  };
  const bool channel_lanes = p.grid.favours_channels(2);
  const bool suits = holds_packets(p.grid, channel_lanes ? p.grid.channels : p.grid.axes[0], size);
  const auto spread =
      suits || p.in.sets == sets_of::positions ? std::nullopt : with_rows_as_channels(p.grid, size);
  const bool aligned = is_aligned(p.in.x) && is_aligned(p.in.residual) && is_aligned(dy) &&
                       is_aligned(out) && is_aligned(dresidual);
  // The workspace that is being sized must serve for any pointers.
  const bool dry = is_dry_run(on.workspace);
  if ((suits || spread) && (aligned || dry)) {
    run_arranged<size>(
        on,
        spread ? arranged(*spread, true, p.grid.axes[0].size) : arranged(p.grid, channel_lanes, 1),
        p);
    if (!dry) return;
  }
  run_arranged<1>(on, arranged(p.grid, channel_lanes, 1), p);
}

}  // namespace gradkern::detail::gpu::norms

namespace gradkern::detail::norms {

template <class T>
void run(const cuda& on, const forward_problem<T>& p) {
  if (p.grid.cells() > 0) return gpu::norms::run_pass<T>(on, p, nullptr, p.y, nullptr);
  gpu::enqueue(p.operation, on, {}, [&](const gpu::queue& work) {
    work.launch(gpu::norms::zero_moments<moments_table<double>>,
                gpu::strided_launch(p.empty_samples * p.empty_groups), p.measured, p.empty_samples,
                p.empty_groups);
  });
}

template <class T>
void run(const cuda& on, const backward_problem<T>& p) {
  if (p.grid.cells() > 0) return gpu::norms::run_pass<T>(on, p, p.dy, p.dx, p.dresidual);
  // Sums of no terms are zeros.
  gpu::enqueue(p.operation, on, {}, [&](const gpu::queue& work) {
    gpu::norms::launch_parameter_gradients(work, p, {}, false);
  });
}

}  // namespace gradkern::detail::norms
