// The GPU's entry points for the norms and the activations.
//
//     lines.cuh, cells.cuh     how threads share out cells, load them and reduce them
//     by_channels.cuh          instance, group and batch norm, and activations
//     totals.cuh               the joining of their partial totals
//     by_positions.cuh         layer and RMS norm
//
// Tensors that share a layout move in aligned 16-byte packets, and others by single elements. There
// are no atomics, so results have the same bits on every run. The order of a sum depends on the
// shape, on the operands' alignment, and on the card.
#pragma once

#include <algorithm>
#include <cstddef>

#include "gradkern/cuda/norm/by_positions.cuh"
#include "gradkern/cuda/norm/totals.cuh"

namespace gradkern::detail::gpu::norms {

/// Whether every operand is contiguous along `along`, and its other strides keep packets aligned.
inline bool holds_packets(const cell_grid& grid, const grid_axis& along, index_t size) {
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

/// The launches of one call, whose threads take `Lanes` cells at a time.
template <class T, int Lanes>
class launches {
  using S = accumulator_t<T>;
  // A reduction's blocks end in a tree and so are long. Short ones balance a map's load.
  static constexpr index_t reduction_steps = 64;
  static constexpr index_t map_steps = Lanes == 1 ? 64 : 16;

 public:
  launches(const char* operation, const cuda& on, const cell_grid& grid, bool channel_lanes,
           const device_pass<T>& pass)
      : operation_(operation),
        on_(on),
        channel_lanes_(channel_lanes),
        pass_(pass),
        reduction_(grid, channel_lanes, Lanes, reduction_steps, current_device(operation)),
        map_(grid, channel_lanes, Lanes, map_steps, current_device(operation)),
        sets_(grid.samples.size * grid.channels.size / pass.in.group,
              pass.in.group * reduction_.chunks.value()) {}

  void run(const forward_problem<T>& p) {
    if (p.in.sets == sets_of::positions) {
      const slot<S> affine = layout_.reserve<S>(pass_.grid.channels, 2);
      return enqueue(operation_, on_, layout_, [&](const queue& work) {
        launch_by_positions(
            work, {normalise_positions<T, Lanes, S>, normalise_positions<T, Lanes, double>}, affine,
            p.measured);
      });
    }
    const bool measures = p.in.source == moments_from::input;
    const slot<partial> partials = reserve_partials(measures);
    const slot<double> own_table = layout_.reserve<double>(measures ? 2 * sets_.count : 0);
    enqueue(operation_, on_, layout_, [&](const queue& work) {
      const moments_table<double> table =
          p.measured.data != nullptr
              ? p.measured
              : moments_table<double>{work(own_table), 2 * pass_.grid.channels / p.in.group, 2};
      if (measures) {
        const channel_job<T> job = job_for(reduction_, work(partials));
        work.launch(measure_chunks<T, Lanes>, reduction_.shape(), job);
        work.launch(join_chunk_moments<T>, sets_.shape(), job, sets_, table);
        pass_.in.moments = table.read_only();
      }
      if (p.grid.has[of_out]) work.launch(map_chunks<T, Lanes, false>, map_.shape(), job_for(map_));
      if (!p.running.wanted) return;
      work.launch(update_running<T>, strided_launch(pass_.grid.channels), pass_.grid, table,
                  p.running);
    });
  }

  void run(const backward_problem<T>& p) {
    const bool by_position = p.in.sets == sets_of::positions;
    const bool owes = !by_position && p.in.source == moments_from::input;
    const slot<partial> partials = reserve_partials(owes || p.wants_parameters);
    const auto owed = layout_.reserve<moment_terms<S>>(owes ? sets_.count : 0);
    const slot<S> affine = layout_.reserve<S>(by_position ? pass_.grid.channels : 0, 2);
    enqueue(operation_, on_, layout_, [&](const queue& work) {
      // The sums come first, since dx may overwrite dy.
      const channel_job<T> job = job_for(reduction_, work(partials));
      if (owes || p.wants_parameters) {
        work.launch(by_position ? sum_chunks<T, Lanes, sets_of::positions>
                                : sum_chunks<T, Lanes, sets_of::channels>,
                    reduction_.shape(), job);
      }
      if (by_position) {
        launch_by_positions(work,
                            {position_gradients<T, Lanes, S>, position_gradients<T, Lanes, double>},
                            affine, {});
      } else {
        if (owes) work.launch(join_chunk_sums<T>, sets_.shape(), job, sets_, work(owed));
        work.launch(map_chunks<T, Lanes, true>, map_.shape(),
                    job_for(map_, nullptr, owes ? work(owed) : nullptr));
      }
      if (!p.wants_parameters) return;
      const totals_job channels(pass_.grid.channels,
                                pass_.grid.samples * reduction_.chunks.value());
      work.launch(join_parameter_gradients<T>, channels.shape(), job.partials, reduction_.chunks,
                  channels, p.dscale, p.dshift);
    });
  }

 private:
  slot<partial> reserve_partials(bool needed) {
    return layout_.reserve<partial>(needed ? sets_.count * sets_.terms : 0);
  }

  channel_job<T> job_for(const channel_blocks& blocks, partial* partials = nullptr,
                         const moment_terms<S>* owed = nullptr) const {
    return {pass_, blocks, pass_.in.group, partials, owed};
  }

  struct position_kernel {
    void (*usual)(position_job<T>);
    void (*for_long_lines)(position_job<T>);
  };

  void launch_by_positions(const queue& work, position_kernel kernel, slot<S> affine,
                           const moments_table<double>& measured) const {
    const device_grid& grid = pass_.grid;
    work.launch(widen_affine<T>, strided_launch(grid.channels), pass_.in.scale, pass_.in.shift,
                grid.channels, work(affine, 0), work(affine, 1));
    const line_split split = channel_lanes_ ? line_split::one_by_one(grid.channels / Lanes)
                                            : line_split::side_by_side(grid.positions / Lanes);
    const launch_shape shape{ceil_div(grid.positions, split.teams * split.team_lines(Lanes)),
                             split.threads()};
    const bool is_long =
        grid.channels > 2 * reduction_steps * split.members * split.step_cells(Lanes);
    work.launch(is_long ? kernel.for_long_lines : kernel.usual, shape,
                {pass_, split, work(affine, 0), work(affine, 1), measured,
                 1 / static_cast<double>(grid.channels)});
  }

  const char* operation_;
  const cuda& on_;
  bool channel_lanes_;
  device_pass<T> pass_;
  channel_blocks reduction_, map_;
  totals_job sets_;
  scratch_layout layout_;
};

template <class T, class Problem>
void run_pass(const cuda& on, const Problem& p, const T* dy, T* out, T* dresidual) {
  const device_pass<T> pass{device_grid(p.grid), p.in, p.activation, dy, out, dresidual};
  constexpr int size = packet_size<T>;
  const bool channel_lanes = p.grid.favours_channels(2);
  const bool suits = holds_packets(p.grid, channel_lanes ? p.grid.channels : p.grid.axes[0], size);
  const bool aligned = is_aligned(p.in.x) && is_aligned(p.in.residual) && is_aligned(dy) &&
                       is_aligned(out) && is_aligned(dresidual);
  // The workspace that is being sized must serve for any pointers.
  const bool dry = is_dry_run(on.workspace);
  if (suits && (aligned || dry))
    launches<T, size>(p.operation, on, p.grid, channel_lanes, pass).run(p);
  if (!(suits && aligned) || dry)
    launches<T, 1>(p.operation, on, p.grid, channel_lanes, pass).run(p);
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
  const gpu::norms::totals_job channels(p.grid.channels.size, 0);
  gpu::enqueue(p.operation, on, {}, [&](const gpu::queue& work) {
    work.launch(gpu::norms::join_parameter_gradients<T>, channels.shape(), nullptr, {}, channels,
                p.dscale, p.dshift);
  });
}

}  // namespace gradkern::detail::norms
