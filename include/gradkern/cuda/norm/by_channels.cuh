// The kernels of instance, group and batch norm that touch the tensors, and of an activation alone.
//
// Lines are channels. A block takes some channels of one sample, at a *chunk* of the positions:
//
//     start to stream the chunk
//     put the terms of these channels in shared memory, and from there in registers
//     for each step along the chunk: reduce or map a packet of each input
//     if reducing: add up each line, and write its part
//
// Small kernels join the parts, between the reduction and the map. A map goes backwards, since the
// cells that the reduction read last are still in the L2 cache. Every kernel starts early.
#pragma once

#include <algorithm>

#include "gradkern/cuda/norm/stream.cuh"

namespace gradkern::detail::gpu::norms {

// How many blocks a multiprocessor holds, and is given. They all stay from the start to the end.
inline constexpr int reduction_blocks = 2;
GRADKERN_HOST_DEVICE constexpr int map_blocks(reads what) {
  return what == reads::forward ? 3 : 2;
}

/// sum(dz) and sum(dz u) over a part of a channel.
struct gradient_sums {
  double of_dz, of_dzu;
};

/// A thread's place in a launch.
struct channel_walk {
  template <int Lanes>
  __device__ __forceinline__ auto locator() const {
    return [this](index_t position) { return grid.along_line<Lanes>(position, line); };
  }

  const device_grid& grid;
  index_t sample, chunk;
  index_t block_channel, channel;  // the first of its block, and its own first
  cell_offsets line;               // of its first channel
  index_t cells;                   // the positions in the chunk
  line_steps positions;            // its share of those, or none if it is beyond the last channel
};

/// How a launch cuts up the grid. The chunks of a line take its steps in turns, so that all blocks
/// move through the memory together.
class channel_blocks {
 public:
  /// It has up to `wanted` blocks, unless a thread would then take more than `most_steps`.
  channel_blocks(const device_grid& grid, const line_split& lines, index_t wanted,
                 index_t most_steps)
      : split(lines), line_blocks_(ceil_div(grid.channels, split.block_lines())) {
    constexpr index_t least_steps = 4;
    const index_t unchunked = grid.samples * line_blocks_.value();
    const index_t steps = ceil_div(grid.positions, split.step());
    chunks_ =
        std::clamp(wanted / unchunked, ceil_div(steps, most_steps), ceil_div(steps, least_steps));
    stride_ = chunks() * split.step();
    count_ = unchunked * chunks();
  }

  index_t count() const { return count_; }
  GRADKERN_HOST_DEVICE index_t chunks() const { return chunks_.value(); }

  __device__ __forceinline__ channel_walk walk(const device_grid& grid, bool reversed) const {
    auto block = static_cast<int>(reversed ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
    const index_t block_channel = index_t{line_blocks_.peel(block)} * split.block_lines();
    const index_t number = chunks_.peel(block);
    const index_t channel = block_channel + split.team() * split.team_lines;
    const interval cells{number * split.step(), grid.positions};
    index_t whole_steps = cells.size();
    const index_t rest = min(stride_.peel(whole_steps), index_t{split.step()});
    const line_steps share = split.share(cells, stride_, channel < grid.channels);
    return {grid,
            block,
            number,
            block_channel,
            channel,
            grid.at_channel(channel, grid.at_sample(block)),
            whole_steps * split.step() + rest,
            reversed ? share.reversed() : share};
  }

  /// Calls `write(lane, index)` once for each line of the block, with the index of its part in an
  /// array of [samples, channels, chunks].
  template <class Write>
  __device__ __forceinline__ void for_own_parts(const channel_walk& own, const Write& write) const {
    if (own.channel >= own.grid.channels || split.member() >= split.members) return;
#pragma unroll 1
    for (int lane = split.member(); lane < split.team_lines; lane += split.members)
      write(lane, (own.sample * own.grid.channels + own.channel + lane) * chunks() + own.chunk);
  }

  line_split split;

 private:
  divisor line_blocks_, chunks_;
  divisor stride_;  // from one step of a chunk to its next
  index_t count_ = 0;
};

template <class T>
struct channel_job {
  device_pass<T> pass;
  channel_blocks blocks;
  divisor spread;  // how many of the grid's channels make a real one
  divisor group;
};

/// The terms of a block's channels, in shared memory. Every thread must make one.
template <class T>
class block_terms {
  using S = accumulator_t<T>;

 public:
  struct of_channel {
    affine_terms<S> affine;
    moment_terms<S> owed;
    standardisation<S> set;
  };

  /// `owed` has an entry for each set, or is null.
  __device__ __forceinline__ block_terms(const channel_job<T>& job, const channel_walk& own,
                                         const moment_terms<S>* owed = nullptr)
      : lanes_apart_(job.blocks.split.lanes_apart) {
    __shared__ of_channel all[block_threads];
    const norm_inputs<T>& in = job.pass.in;
    const index_t lines = job.pass.grid.channels;
    if (thread_index() < job.blocks.split.block_lines()) {
      const index_t channel =
          job.spread.quotient(min(own.block_channel + thread_index(), lines - 1));
      const index_t group = job.group.quotient(channel);
      const index_t groups = job.group.quotient(job.spread.quotient(lines));
      const auto set =
          in.sets == sets_of::channels ? set_of(in, own.sample, group) : standardisation<S>{};
      all[thread_index()] = {
          channel_affine(in, set, channel),
          owed != nullptr ? owed[own.sample * groups + group] : moment_terms<S>{}, set};
    }
    __syncthreads();
    own_ = all + (own.channel - own.block_channel);
  }

  __device__ __forceinline__ const of_channel& operator[](int lane) const {
    return own_[lanes_apart_ ? lane : 0];
  }

 private:
  bool lanes_apart_;
  const of_channel* own_;
};

template <class T, int Lanes>
__global__ void __launch_bounds__(block_threads, reduction_blocks)
    measure_chunks(const __grid_constant__ channel_job<T> job,
                   part_moments<accumulator_t<T>>* parts) {
  using S = accumulator_t<T>;
  const channel_walk own = job.blocks.walk(job.pass.grid, false);
  take_turn();
  lane_moments<S, Lanes> share;
  stream_line<Lanes, reads::x>(job.pass, own.positions, own.locator<Lanes>())
      .for_each([&](const auto& cells) { share.add(cells); });
  // A team has at least as many members as lines.
  const line_split& split = job.blocks.split;
  const auto line = share.add_up(split, static_cast<double>(own.cells), split.member());
  job.blocks.for_own_parts(own, [&](int /*lane*/, index_t index) {
    const auto origin = static_cast<S>(line.origin);
    parts[index] = {static_cast<S>(line.count), origin,
                    static_cast<S>(line.origin - origin + line.offset),
                    static_cast<S>(line.squares)};
  });
}

/// Can also give layer and RMS norm their sums for dscale and dshift, if a packet lies at one
/// position. Then x is first standardised by that position's moments.
template <class T, int Lanes, sets_of Sets>
__global__ void __launch_bounds__(block_threads, reduction_blocks)
    sum_chunks(const __grid_constant__ channel_job<T> job, gradient_sums* parts) {
  using S = accumulator_t<T>;
  constexpr reads what = Sets == sets_of::channels ? reads::backward : reads::backward_by_position;
  const device_pass<T>& p = job.pass;
  const channel_walk own = job.blocks.walk(p.grid, false);
  take_turn();
  const auto stream = stream_line<Lanes, what>(p, own.positions, own.locator<Lanes>());
  const block_terms<T> terms(job, own);
  affine_terms<S> affine[Lanes];
#pragma unroll
  for (int lane = 0; lane < Lanes; ++lane) affine[lane] = terms[lane].affine;
  S plain[Lanes]{};
  S weighted[Lanes]{};
  stream.for_each([&](const auto& cells) {
    constexpr int size = batch_steps<Lanes> * Lanes;
    S centered[size];
    S dz[size];
#pragma unroll
    for (int i = 0; i < size; ++i) {
      const affine_terms<S>& term = affine[i % Lanes];
      centered[i] = Sets == sets_of::positions ? cells.set_at(i / Lanes, p.in.eps).of(cells.x_at(i))
                                               : cells.x_at(i) - term.center;
      dz[i] = std::fma(centered[i], term.gain, term.offset);
    }
    cells.take_slope(p, dz);
#pragma unroll
    for (int i = 0; i < size; ++i) {
      if (i >= Lanes && !cells.exists[i / Lanes]) break;
      plain[i % Lanes] += dz[i];
      weighted[i % Lanes] += dz[i] * centered[i];
    }
  });
  job.blocks.split.add_up(plain);
  job.blocks.split.add_up(weighted);
  job.blocks.for_own_parts(own, [&](int lane, index_t index) {
    const S sum = pick(plain, lane);
    parts[index] = {sum, terms[lane].set.sum_with_u(sum, pick(weighted, lane))};
  });
}

/// Writes y, or dx and the residual's gradient. If it `follows_reduction`, the tensors are ready
/// when it starts, and only the terms have to be waited for.
template <class T, int Lanes, reads What>
__global__ void __launch_bounds__(block_threads, map_blocks(What))
    map_chunks(const __grid_constant__ channel_job<T> job,
               const moment_terms<accumulator_t<T>>* owed, bool follows_reduction) {
  using S = accumulator_t<T>;
  const device_pass<T>& p = job.pass;
  const channel_walk own = job.blocks.walk(p.grid, true);
  if (!follows_reduction) await_previous_kernel();
  const auto stream = stream_line<Lanes, What>(p, own.positions, own.locator<Lanes>());
  take_turn();
  const block_terms<T> shared(job, own, owed);
  typename block_terms<T>::of_channel terms[Lanes];
#pragma unroll
  for (int lane = 0; lane < Lanes; ++lane) terms[lane] = shared[lane];
  stream.for_each([&](const auto& cells) {
    constexpr int size = batch_steps<Lanes> * Lanes;
    S centered[size];
    S values[size];
#pragma unroll
    for (int i = 0; i < size; ++i) {
      const affine_terms<S>& term = terms[i % Lanes].affine;
      centered[i] = cells.x_at(i) - term.center;
      values[i] = std::fma(centered[i], term.gain, term.offset);
    }
    if constexpr (What == reads::forward) {
      cells.activate(p, values);
    } else {
      cells.take_slope(p, values);
      if (p.dresidual != nullptr) cells.store(p.dresidual, of_dresidual, values);
#pragma unroll
      for (int i = 0; i < size; ++i) {
        const auto& term = terms[i % Lanes];
        values[i] *= term.affine.gain;
        // A slope of zero would make NaN of an infinite x.
        if (owed != nullptr) values[i] += std::fma(term.owed.slope, centered[i], term.owed.offset);
      }
    }
    cells.store(p.out, of_out, values);
  });
}

}  // namespace gradkern::detail::gpu::norms
