// The kernels of channels-last layer and RMS norm with no activation or residual, for rows that fit
// a block's registers. A row is reduced and mapped there, and so is read once.
//
// A row takes `teams` neighbouring threads, a power of two, and each holds `Packets` of it. Several
// packets repay a thread's part in the row's reduction, which would otherwise take more
// instructions than the memory leaves time for. Blocks are few and take many rows. A thread keeps
// to the same channels, so their scale and shift, and the gradients of those, stay in registers
// too.
#pragma once

#include "gradkern/cuda/norm/by_channels.cuh"

namespace gradkern::detail::gpu::norms {

inline constexpr int most_row_packets = 4;

template <class T>
struct row_job {
  device_pass<T> pass;
  line_split split;  // whose lines are the channels of a thread's first packet
  int rounds;        // in each of which a thread takes a part of one row
  double per_cell;
};

/// Gives a `cell_stream` a row for each batch. Its value `i` is at `channel(i)`.
template <class T>
class row_walk {
  static constexpr int lanes = packet_size<T>;

 public:
  __device__ __forceinline__ explicit row_walk(const row_job<T>& job)
      : job_(job),
        first_row_(index_t{blockIdx.x} * job.split.members + job.split.member()),
        first_channel_(job.split.team() * lanes) {}

  __device__ index_t row(int round) const {
    return first_row_ + round * (index_t{gridDim.x} * job_.split.members);
  }
  __device__ int channel(int i) const {
    return first_channel_ + i / lanes * job_.split.block_lines() + i % lanes;
  }
  __device__ bool has_channel(int i) const {
    return channel(i - i % lanes) < static_cast<int>(job_.pass.grid.channels);
  }

  __device__ __forceinline__ step_place operator()(int round, int step) const {
    cell_offsets at = job_.pass.grid.template along_line<lanes>(row(round), {});
    for (std::size_t k = 0; k < of_moments; ++k) at.of[k] += channel(step * lanes);
    return {row(round) < job_.pass.grid.positions && has_channel(step * lanes), row(round), at};
  }

  /// Loads a value for each of the thread's channels.
  template <class S, int Count>
  __device__ __forceinline__ void load(const channel_values<const T>& from, S absent,
                                       S (&to)[Count]) const {
    // One loop for each source has no branch between its loads.
    const auto load_from = [&](const auto* first) {
#pragma unroll
      for (int i = 0; i < Count; ++i)
        to[i] = gpu::widen(first[has_channel(i) ? channel(i) * from.stride : 0]);
    };
    if (from.narrow != nullptr) return load_from(from.narrow);
    if (from.wide != nullptr) return load_from(from.wide);
#pragma unroll
    for (S& value : to) value = absent;
  }

 private:
  const row_job<T>& job_;
  index_t first_row_;
  int first_channel_;
};

/// The moments of a batch's row: a rough mean, and then the deviations from that.
template <class T, int Packets>
__device__ __forceinline__ moments
measure_row(const row_job<T>& job, const cell_batch<T, packet_size<T>, Packets>& cells) {
  using S = accumulator_t<T>;
  constexpr int lanes = packet_size<T>;
  const auto weight = static_cast<S>(job.per_cell);
  S shares[Packets]{};
  S origin[1]{};
#pragma unroll
  for (int i = 0; i < Packets * lanes; ++i) shares[i / lanes] += cells.x_at(i) * weight;
#pragma unroll
  for (const S share : shares) origin[0] += share;
  add_neighbours(origin, job.split.teams);
  S sums[2]{};
#pragma unroll
  for (int step = 0; step < Packets; ++step) {
    deviation_sums<S> own{origin[0]};
#pragma unroll
    for (int lane = 0; lane < lanes; ++lane) own.add(cells.x[step][lane]);
    sums[0] += cells.exists[step] ? own.sum : 0;
    sums[1] += cells.exists[step] ? own.squares : 0;
  }
  add_neighbours(sums, job.split.teams);
  // Dividing in two steps is exact where the quotient is, as in a constant row.
  const S rough = sums[0] * weight;
  const S missed = std::fma(-rough, static_cast<S>(job.pass.grid.channels), sums[0]);
  const S offset = std::fma(missed, weight, rough);
  return finish_moments<S>(double{origin[0]} + offset, sums[1] - sums[0] * offset, job.per_cell,
                           job.pass.in.centered);
}

template <class T, int Packets>
__global__ void __launch_bounds__(block_threads, 2)
    normalise_rows(const __grid_constant__ row_job<T> job, moments_table<double> measured) {
  using S = accumulator_t<T>;
  using batch = cell_batch<T, packet_size<T>, Packets>;
  const device_pass<T>& p = job.pass;
  const row_walk<T> own(job);
  take_turn();
  const cell_stream<batch, reads::x, row_walk<T>> stream(p, own, job.rounds);
  S scale[batch::size];
  S shift[batch::size];
  own.load(p.in.scale, S{1}, scale);
  own.load(p.in.shift, no_shift<S>, shift);
  stream.for_each([&](const batch& cells) {
    const moments found = measure_row(job, cells);
    if (measured.data != nullptr && own.channel(0) == 0 && cells.exists[0])
      store_moments(measured, cells.at[0][of_moments], found);
    const standardisation<S> set(found, p.in.eps);
    S y[batch::size];
#pragma unroll
    for (int i = 0; i < batch::size; ++i)
      y[i] = std::fma(set.of(cells.x_at(i)), scale[i], shift[i]);
    cells.store(p.out, of_out, y);
  });
}

/// `parts` is [channels, blocks], or null if the scale and the shift need no gradients.
template <class T, int Packets>
__global__ void __launch_bounds__(block_threads, 1)
    row_gradients(const __grid_constant__ row_job<T> job, gradient_sums* parts) {
  using S = accumulator_t<T>;
  constexpr int lanes = packet_size<T>;
  using batch = cell_batch<T, lanes, Packets>;
  const device_pass<T>& p = job.pass;
  const row_walk<T> own(job);
  const auto moments_in = [&](int round) {
    const step_place place = own(round, 0);
    return place.exists ? load_moments(p.in.moments, place.at[of_moments]) : moments{0, 1};
  };
  take_turn();
  const cell_stream<batch, reads::backward, row_walk<T>> stream(p, own, job.rounds);
  int round = 0;
  moments next = moments_in(round);
  S scale[batch::size];
  own.load(p.in.scale, S{1}, scale);
  S dshift[Packets][lanes]{};
  S dscale[Packets][lanes]{};
  // Where a packet does not exist its dy is zero, and adds nothing to the row's sums.
  stream.for_each([&](const batch& cells) {
    const standardisation<S> set(next, p.in.eps);
    next = moments_in(++round);
    S u[batch::size];
    S g[batch::size];
    S sums[2]{};  // of g, and of g u
#pragma unroll
    for (int i = 0; i < batch::size; ++i) {
      const S dy = cells.dy[i / lanes][i % lanes];
      u[i] = set.of(cells.x_at(i));
      g[i] = scale[i] * dy;
      dshift[i / lanes][i % lanes] += dy;
      dscale[i / lanes][i % lanes] += dy * u[i];
      sums[0] += g[i];
      sums[1] += g[i] * u[i];
    }
    add_neighbours(sums, job.split.teams);
    const S mean_g = p.in.centered ? sums[0] * static_cast<S>(job.per_cell) : 0;
    const S mean_gu = sums[1] * static_cast<S>(job.per_cell);
#pragma unroll
    for (int i = 0; i < batch::size; ++i) g[i] = set.gradient(g[i], u[i], mean_g, mean_gu);
    cells.store(p.out, of_out, g);
  });
  if (parts == nullptr) return;
#pragma unroll
  for (int step = 0; step < Packets; ++step) {
    job.split.add_up(dshift[step]);
    job.split.add_up(dscale[step]);
    if (!own.has_channel(step * lanes)) continue;
#pragma unroll 1
    for (int lane = job.split.member(); lane < lanes; lane += job.split.members) {
      parts[index_t{own.channel(step * lanes) + lane} * gridDim.x + blockIdx.x] = {
          pick(dshift[step], lane), pick(dscale[step], lane)};
    }
  }
}

}  // namespace gradkern::detail::gpu::norms
