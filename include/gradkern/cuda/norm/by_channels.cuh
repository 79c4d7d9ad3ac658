// The kernels of instance, group and batch norm that touch the tensors, and of an activation alone.
//
// Lines are channels. A block takes some channels of one sample, at one chunk of the positions:
//
//     put the terms of these channels in shared memory, and from there in registers
//     for each step along the chunk: load a packet of each input, and reduce or map it
//     if reducing: add up each line, and write its partial totals in f64
//
// totals.cuh joins the chunks, between the reduction and the map. A map takes the blocks in
// reverse, since the last that the reduction read are still in the L2 cache.
#pragma once

#include <algorithm>

#include "gradkern/cuda/norm/cells.cuh"

namespace gradkern::detail::gpu::norms {

/// One channel's totals over one chunk, in an array of [samples, channels, chunks]. Forwards they
/// are the mean and the sum of squared deviations. Backwards they are the sums of dz and of dz u.
struct partial {
  double first, second;
};

/// A thread's place in a launch.
struct channel_walk {
  index_t sample, chunk;
  index_t block_channel, channel;  // the first of its block, and its own first
  line_steps positions;            // none, if it is beyond the last channel
};

/// How a launch cuts up the grid.
class channel_blocks {
 public:
  /// A thread takes at most `most_steps` packets, and fewer if that is needed to fill the card.
  channel_blocks(const cell_grid& grid, bool channel_lanes, int lanes, index_t most_steps,
                 const device_limits& device)
      : split(channel_lanes ? line_split::side_by_side(grid.channels.size / lanes)
                            : line_split::one_by_one(grid.positions() / lanes)),
        block_lines_(split.teams * split.team_lines(lanes)),
        line_blocks_(ceil_div(grid.channels.size, block_lines_)),
        step_(split.members * split.step_cells(lanes)) {
    const index_t threads_wanted = index_t{8} * max_threads * device.multiprocessors;
    const index_t steps = std::clamp<index_t>(grid.cells() / lanes / threads_wanted, 8, most_steps);
    chunk = even_piece(grid.positions(), steps * step_, step_);
    chunks = ceil_div(grid.positions(), chunk);
    shape_ =
        launch_shape{grid.samples.size * line_blocks_.value() * chunks.value(), split.threads()};
  }

  const launch_shape& shape() const { return shape_; }
  __device__ int block_lines() const { return block_lines_; }

  template <int Lanes>
  __device__ __forceinline__ channel_walk walk(const device_grid& grid, bool reversed) const {
    auto block = static_cast<int>(reversed ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
    const index_t block_channel = index_t{line_blocks_.peel(block)} * block_lines_;
    const index_t number = chunks.peel(block);
    const index_t channel = block_channel + split.team() * split.team_lines(Lanes);
    const interval own = piece(number, chunk, grid.positions);
    return {block,
            number,
            block_channel,
            channel,
            {own.begin + split.member() * split.step_cells(Lanes),
             channel < grid.channels ? own.end : 0, step_}};
  }

  /// Has one thread of each team write `totals_of(lane)` for each of its lines.
  template <int Lanes, class TotalsOf>
  __device__ __forceinline__ void write_partials(const device_grid& grid, const channel_walk& own,
                                                 partial* partials,
                                                 const TotalsOf& totals_of) const {
    if (split.member() != 0 || own.channel >= grid.channels) return;
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane) {
      const index_t line = own.sample * grid.channels + own.channel + lane;
      if (lane < split.team_lines(Lanes))
        partials[line * chunks.value() + own.chunk] = totals_of(lane);
    }
  }

  line_split split;
  index_t chunk = 0;  // its positions
  divisor chunks;

 private:
  int block_lines_;
  divisor line_blocks_;
  int step_;
  launch_shape shape_;
};

template <class T>
struct channel_job {
  device_pass<T> pass;
  channel_blocks blocks;
  divisor group;
  partial* partials;
  const moment_terms<accumulator_t<T>>* owed;  // for each set, or null

  /// A function from an operand to its offset at `position`.
  __device__ __forceinline__ auto locate(const channel_walk& own, index_t position) const {
    return [this, &own, position](operand_number k) {
      return pass.grid.at_channel(k, own.sample, own.channel) + pass.grid.at_position(k, position);
    };
  }
};

/// The terms of a block's channels, in shared memory. Every thread must make one.
template <class T>
class block_terms {
  using S = accumulator_t<T>;

 public:
  struct of_channel {
    affine_terms<S> affine;
    moment_terms<S> owed;
    S remainder, factor;
  };

  __device__ __forceinline__ block_terms(const channel_job<T>& job, const channel_walk& own)
      : lanes_apart_(job.blocks.split.lanes_apart) {
    __shared__ of_channel all[max_threads];
    const norm_inputs<T>& in = job.pass.in;
    const index_t channels = job.pass.grid.channels;
    for (int i = thread_index(); i < job.blocks.block_lines(); i += block_size()) {
      const index_t channel = min(own.block_channel + i, channels - 1);
      const index_t group = job.group.quotient(channel);
      const standardisation<S> set =
          in.sets == sets_of::positions ? standardisation<S>{} : set_of(in, own.sample, group);
      const index_t number = own.sample * job.group.quotient(channels) + group;
      all[i] = {affine_terms_of(set, read_value(in.scale, channel, 1),
                                read_value(in.shift, channel, no_shift<S>)),
                job.owed != nullptr ? job.owed[number] : moment_terms<S>{}, set.remainder,
                set.factor};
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

/// How many steps' loads a thread keeps in flight, when each has `inputs` packets.
template <int Lanes>
GRADKERN_HOST_DEVICE constexpr int depth_for(int inputs) {
  return Lanes == 1 || inputs == 1 ? 4 : 2;
}

template <class T, int Lanes>
__global__ __launch_bounds__(max_threads) void measure_chunks(
    const __grid_constant__ channel_job<T> job) {
  using S = accumulator_t<T>;
  const device_pass<T>& p = job.pass;
  const channel_walk own = job.blocks.template walk<Lanes>(p.grid, false);
  const auto load = [&](index_t position) {
    raw_packet<T, Lanes> x;
    x.load(p.in.x + job.locate(own, position)(of_x));
    return x;
  };
  lane_moments<S, Lanes> share;
  own.positions.for_each<depth_for<Lanes>(1)>(load, [&](index_t, const auto& x) { share.add(x); });

  const interval chunk = piece(own.chunk, job.blocks.chunk, p.grid.positions);
  const auto first = own.channel < p.grid.channels ? load(chunk.begin) : raw_packet<T, Lanes>{};
  S origin[Lanes];
#pragma unroll
  for (int lane = 0; lane < Lanes; ++lane)
    origin[lane] = job.blocks.split.lanes_apart ? first[lane] : first[0];
  double mean[Lanes];
  double squares[Lanes];
  share.add_up(job.blocks.split, origin, 1 / static_cast<double>(chunk.size()), mean, squares);
  job.blocks.template write_partials<Lanes>(p.grid, own, job.partials, [&](int lane) {
    return partial{origin[lane] + mean[lane], squares[lane]};
  });
}

/// Also gives layer and RMS norm their sums for dscale and dshift. Then x is first standardised by
/// its position's moments.
template <class T, int Lanes, sets_of Sets>
__global__ __launch_bounds__(max_threads) void sum_chunks(
    const __grid_constant__ channel_job<T> job) {
  using S = accumulator_t<T>;
  using cells = step_cells<T, Lanes, true>;
  const device_pass<T>& p = job.pass;
  const channel_walk own = job.blocks.template walk<Lanes>(p.grid, false);
  const block_terms<T> terms(job, own);
  affine_terms<S> affine[Lanes];
#pragma unroll
  for (int lane = 0; lane < Lanes; ++lane) affine[lane] = terms[lane].affine;
  S sums[2][Lanes]{};
  const auto moments_at = [&](index_t position) {
    if (Sets == sets_of::channels) return moments{};
    return load_moments(p.in.moments, p.grid.at_position(of_moments, position));
  };
  struct loaded {
    cells step;
    moments of_first_lane;
  };
  own.positions.for_each<depth_for<Lanes>(2)>(
      [&](index_t position) {
        return loaded{cells::load(p, job.locate(own, position)), moments_at(position)};
      },
      [&](index_t position, const loaded& held) {
        const cells& step = held.step;
        S centered[Lanes];
        S dz[Lanes];
        [[maybe_unused]] standardisation<S> set;
#pragma unroll
        for (int lane = 0; lane < Lanes; ++lane) {
          if constexpr (Sets == sets_of::positions) {
            if (lane < job.blocks.split.step_cells(Lanes)) {
              set = {lane == 0 ? held.of_first_lane : moments_at(position + lane), p.in.eps};
            }
            centered[lane] = set.of(step.x[lane]);
          } else {
            centered[lane] = step.x[lane] - affine[lane].center;
          }
          dz[lane] = std::fma(centered[lane], affine[lane].gain, affine[lane].offset);
        }
        step.activate(p, dz);
#pragma unroll
        for (int lane = 0; lane < Lanes; ++lane) {
          sums[0][lane] += dz[lane];
          sums[1][lane] += dz[lane] * centered[lane];
        }
      });
  job.blocks.split.add_up(sums[0]);
  job.blocks.split.add_up(sums[1]);
  job.blocks.template write_partials<Lanes>(p.grid, own, job.partials, [&](int lane) {
    standardisation<S> set;
    set.remainder = terms[lane].remainder;
    set.factor = terms[lane].factor;
    return partial{sums[0][lane], set.sum_with_u(sums[0][lane], sums[1][lane])};
  });
}

/// Writes y, or dx and the residual's gradient.
template <class T, int Lanes, bool Backward>
__global__ __launch_bounds__(max_threads) void map_chunks(
    const __grid_constant__ channel_job<T> job) {
  using S = accumulator_t<T>;
  using cells = step_cells<T, Lanes, Backward>;
  const device_pass<T>& p = job.pass;
  const channel_walk own = job.blocks.template walk<Lanes>(p.grid, true);
  const block_terms<T> shared(job, own);
  typename block_terms<T>::of_channel terms[Lanes];
#pragma unroll
  for (int lane = 0; lane < Lanes; ++lane) terms[lane] = shared[lane];
  own.positions.for_each<depth_for<Lanes>(2)>(
      [&](index_t position) { return cells::load(p, job.locate(own, position)); },
      [&](index_t position, const cells& step) {
        const auto offset_of = job.locate(own, position);
        S centered[Lanes];
        S values[Lanes];
#pragma unroll
        for (int lane = 0; lane < Lanes; ++lane) {
          centered[lane] = step.x[lane] - terms[lane].affine.center;
          values[lane] =
              std::fma(centered[lane], terms[lane].affine.gain, terms[lane].affine.offset);
        }
        step.activate(p, values);
        if constexpr (Backward) {
          if (p.dresidual != nullptr) store_rounded(p.dresidual + offset_of(of_dresidual), values);
#pragma unroll
          for (int lane = 0; lane < Lanes; ++lane) {
            values[lane] *= terms[lane].affine.gain;
            // A slope of zero would make NaN of an infinite x.
            if (job.owed == nullptr) continue;
            values[lane] +=
                std::fma(terms[lane].owed.slope, centered[lane], terms[lane].owed.offset);
          }
        }
        store_rounded(p.out + offset_of(of_out), values);
      });
}

}  // namespace gradkern::detail::gpu::norms
