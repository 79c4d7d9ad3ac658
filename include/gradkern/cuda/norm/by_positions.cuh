// The general kernels of layer and RMS norm, whose sets are all the channels at one position.
//
// Lines are positions, and a team has the whole of each. It reduces a line and then maps it
// backwards in one kernel, so the second read comes from cache. The gradients of the scale and the
// shift are sums along the other axis. Where packets lie along that axis the map takes them, and
// elsewhere `sum_chunks` does.
#pragma once

#include "gradkern/cuda/norm/by_channels.cuh"

namespace gradkern::detail::gpu::norms {

/// Each lane has its own set here, which leaves no registers for a second packet.
template <int Lanes>
inline constexpr int position_steps = Lanes == 1 ? batch_steps<1> : 1;

template <class T>
struct position_job {
  using sum = accumulator_t<T>;

  device_pass<T> pass;
  line_split split;
  divisor step;      // of `split`
  const sum* scale;  // both dense, aligned, and with their defaults filled in
  const sum* shift;
  moments_table<double> measured;
  gradient_sums* parts;  // [channels, blocks], or null
  double per_cell;
};

template <class T>
__global__ void widen_affine(channel_values<const T> scale, channel_values<const T> shift,
                             index_t channels, accumulator_t<T>* wide_scale,
                             accumulator_t<T>* wide_shift) {
  take_turn();
  for (index_t c = grid_index(); c < channels; c += grid_size()) {
    wide_scale[c] = read_value(scale, c, 1);
    wide_shift[c] = read_value(shift, c, no_shift<accumulator_t<T>>);
  }
}

/// A thread's walk along the channels of its position, or of one position for each lane. A team
/// beyond the last position repeats the first, and writes nothing.
template <class T, int Lanes>
class position_walk {
  using S = accumulator_t<T>;

 public:
  using batch = cell_batch<T, Lanes, position_steps<Lanes>>;

  __device__ __forceinline__ explicit position_walk(const position_job<T>& job) : job_(job) {
    const line_split& split = job.split;
    const device_grid& grid = job.pass.grid;
    position_ = (index_t{blockIdx.x} * split.teams + split.team()) * split.team_lines;
    exists = position_ < grid.positions;
    if (!exists) position_ = 0;
    channels = split.share({0, grid.channels}, job.step, true);
    start_ = grid.at_position(position_);
  }

  template <reads What>
  __device__ __forceinline__ auto stream(const line_steps& steps) const {
    return stream_line<Lanes, What, batch::steps>(job_.pass, steps, [this](index_t channel) {
      return job_.pass.grid.at_channel(channel, start_);
    });
  }

  /// Sets each lane's `sets`. Member i of the team works out line i, from `moments_of(its offset in
  /// the table of moments)`. Every thread must call it.
  template <class MomentsOf>
  __device__ __forceinline__ void standardise(const MomentsOf& moments_of) {
    __shared__ S shared[3][block_threads];
    const line_split& split = job_.split;
    const int first = split.team() * split.team_lines;
    if (const int line = split.member(); line < split.team_lines) {
      const standardisation<S> set(
          moments_of(job_.pass.grid.at_position(position_ + line)[of_moments]), job_.pass.in.eps);
      shared[0][first + line] = set.center;
      shared[1][first + line] = set.remainder;
      shared[2][first + line] = set.factor;
    }
    __syncthreads();
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane) {
      const int line = split.lanes_apart ? first + lane : first;
      sets[lane].center = shared[0][line];
      sets[lane].remainder = shared[1][line];
      sets[lane].factor = shared[2][line];
    }
  }

  /// Gives a batch's u, its scale, and z without the residual.
  __device__ __forceinline__ void evaluate(const batch& cells, S (&u)[batch::size],
                                           S (&scale)[batch::size], S (&z)[batch::size]) const {
#pragma unroll
    for (int step = 0; step < batch::steps; ++step) {
      const index_t channel = cells.exists[step] ? cells.cell[step] : 0;
      const packet<S, Lanes> scales = values_at(job_.scale, channel);
      const packet<S, Lanes> shifts = values_at(job_.shift, channel);
#pragma unroll
      for (int lane = 0, i = step * Lanes; lane < Lanes; ++lane, ++i) {
        u[i] = sets[lane].of(cells.x_at(i));
        scale[i] = scales[lane];
        z[i] = std::fma(u[i], scale[i], shifts[lane]);
      }
    }
  }

  bool exists;
  line_steps channels;
  standardisation<S> sets[Lanes];

 private:
  __device__ __forceinline__ packet<S, Lanes> values_at(const S* values, index_t channel) const {
    if (!job_.split.lanes_apart) return load_packet<Lanes>(values + channel);
    packet<S, Lanes> same;
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane) same[lane] = values[channel];
    return same;
  }

  const position_job<T>& job_;
  index_t position_;
  cell_offsets start_;
};

/// `Sum` is the type of a thread's sums: the accumulator, or f64 on a line too long for that.
template <class T, int Lanes, class Sum>
__global__ void __launch_bounds__(block_threads, sizeof(Sum) == 4 ? 3 : 1)
    normalise_positions(const __grid_constant__ position_job<T> job) {
  using S = accumulator_t<T>;
  const device_pass<T>& p = job.pass;
  position_walk<T, Lanes> own(job);
  using batch = typename position_walk<T, Lanes>::batch;
  lane_moments<Sum, Lanes> share;
  own.template stream<reads::x>(own.channels).for_each([&](const batch& cells) {
    share.add(cells);
  });
  const auto stream = own.template stream<reads::forward>(own.channels.reversed());
  const auto line = share.add_up(job.split, static_cast<Sum>(p.grid.channels), job.split.member());
  take_turn();  // `widen_affine` is the kernel ahead, and changes no tensor
  own.standardise([&](index_t entry) {
    const moments found = finish_moments<S>(line.mean(), line.squares, job.per_cell, p.in.centered);
    if (job.measured.data != nullptr && own.exists) store_moments(job.measured, entry, found);
    return found;
  });

  stream.for_each([&](const batch& cells) {
    S u[batch::size];
    S scale[batch::size];
    S y[batch::size];
    own.evaluate(cells, u, scale, y);
    cells.activate(p, y);
    if (own.exists) cells.store(p.out, of_out, y);
  });
}

template <class T, int Lanes, class Sum>
__global__ void __launch_bounds__(block_threads, sizeof(Sum) == 4 ? 2 : 1)
    position_gradients(const __grid_constant__ position_job<T> job) {
  using S = accumulator_t<T>;
  using batch = typename position_walk<T, Lanes>::batch;
  const device_pass<T>& p = job.pass;
  position_walk<T, Lanes> own(job);
  const auto first_pass = own.template stream<reads::backward>(own.channels);
  own.standardise([&](index_t entry) { return load_moments(p.in.moments, entry); });
  take_turn();  // `widen_affine` is the kernel ahead, and changes no tensor
  S u[batch::size];
  S scale[batch::size];
  S dz[batch::size];

  Sum sum_g[Lanes]{};
  Sum sum_gu[Lanes]{};
  first_pass.for_each([&](const batch& cells) {
    own.evaluate(cells, u, scale, dz);
    cells.take_slope(p, dz);
    S parameters[2]{};
#pragma unroll
    for (int i = 0; i < batch::size; ++i) {
      if (i >= Lanes && !cells.exists[i / Lanes]) break;
      sum_g[i % Lanes] += scale[i] * dz[i];
      sum_gu[i % Lanes] += scale[i] * dz[i] * u[i];
      parameters[0] += dz[i];
      parameters[1] += dz[i] * u[i];
    }
    if (Lanes == 1 || job.parts == nullptr) return;
    // The threads at this channel are a run within a warp, whose other runs may have ended.
    const int teams = job.split.teams;
    const unsigned run = (whole_warp >> (warp_size - teams))
                         << (thread_index() % warp_size & -teams);
    if (!own.exists) parameters[0] = parameters[1] = 0;
    for (int distance = 1; distance < teams; distance *= 2) {
      for (S& sum : parameters) sum += __shfl_xor_sync(run, sum, distance);
    }
    if (job.split.team() == 0)
      job.parts[cells.cell[0] * gridDim.x + blockIdx.x] = {parameters[0], parameters[1]};
  });
  const auto second_pass = own.template stream<reads::backward>(own.channels.reversed());
  job.split.add_up(sum_g);
  job.split.add_up(sum_gu);
  S mean_g[Lanes];
  S mean_gu[Lanes];
#pragma unroll
  for (int lane = 0; lane < Lanes; ++lane) {
    mean_g[lane] = p.in.centered ? static_cast<S>(sum_g[lane] * static_cast<Sum>(job.per_cell)) : 0;
    mean_gu[lane] = static_cast<S>(sum_gu[lane] * static_cast<Sum>(job.per_cell));
  }

  second_pass.for_each([&](const batch& cells) {
    if (!own.exists) return;
    own.evaluate(cells, u, scale, dz);
    cells.take_slope(p, dz);
    if (p.dresidual != nullptr) cells.store(p.dresidual, of_dresidual, dz);
    S dx[batch::size];
#pragma unroll
    for (int i = 0; i < batch::size; ++i) {
      const int lane = i % Lanes;
      dx[i] = own.sets[lane].gradient(scale[i] * dz[i], u[i], mean_g[lane], mean_gu[lane]);
    }
    cells.store(p.out, of_out, dx);
  });
}

}  // namespace gradkern::detail::gpu::norms
