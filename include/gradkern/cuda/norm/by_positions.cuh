// The kernels of layer and RMS norm, whose sets are all the channels at one position.
//
// Lines are positions, and a team has the whole of each. It reduces a line and then maps it in one
// kernel, so the second read comes from cache. The gradients of the scale and the shift are sums
// along the other axis, which `sum_chunks` takes.
#pragma once

#include "gradkern/cuda/norm/cells.cuh"

namespace gradkern::detail::gpu::norms {

template <class T>
struct position_job {
  using sum = accumulator_t<T>;

  device_pass<T> pass;
  line_split split;
  const sum* scale;  // both dense, aligned, and with their defaults filled in
  const sum* shift;
  moments_table<double> measured;
  double per_cell;
};

template <class T>
__global__ void widen_affine(channel_values<const T> scale, channel_values<const T> shift,
                             index_t channels, accumulator_t<T>* wide_scale,
                             accumulator_t<T>* wide_shift) {
  for (index_t c = grid_index(); c < channels; c += grid_size()) {
    wide_scale[c] = read_value(scale, c, 1);
    wide_shift[c] = read_value(shift, c, no_shift<accumulator_t<T>>);
  }
}

/// A thread's walk along the channels of its position, or of one position for each lane.
template <class T, int Lanes>
class position_walk {
  using S = accumulator_t<T>;

 public:
  __device__ __forceinline__ explicit position_walk(const position_job<T>& job) : job_(job) {
    const line_split& split = job.split;
    const device_grid& grid = job.pass.grid;
    position_ = (index_t{blockIdx.x} * split.teams + split.team()) * split.team_lines(Lanes);
    exists = position_ < grid.positions;
    if (!exists) position_ = 0;
    channels = {index_t{split.member()} * split.step_cells(Lanes), exists ? grid.channels : 0,
                split.members * split.step_cells(Lanes)};
#pragma unroll
    for (std::size_t k = 0; k < of_moments; ++k)
      starts_[k] = grid.at_position(operand_number{k}, position_);
  }

  /// A function from an operand to its offset at `channel`.
  __device__ __forceinline__ auto locate(index_t channel) const {
    return [this, channel](operand_number k) {
      return starts_[k] + job_.pass.grid.at_channel(k, 0, channel);
    };
  }

  /// Sets each lane's `sets` from `moments_of(lane, its offset in the table of moments)`.
  template <class MomentsOf>
  __device__ __forceinline__ void standardise(const MomentsOf& moments_of) {
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane) {
      if (lane < job_.split.team_lines(Lanes)) {
        sets[lane] = {moments_of(lane, job_.pass.grid.at_position(of_moments, position_ + lane)),
                      job_.pass.in.eps};
      } else {
        sets[lane] = sets[0];
      }
    }
  }

  /// From the cells at `channel`, gives u, the scale, and y or dz.
  template <class Cells>
  __device__ __forceinline__ void evaluate(index_t channel, const Cells& step, S (&u)[Lanes],
                                           S (&scale)[Lanes], S (&result)[Lanes]) const {
    const packet<S, Lanes> scales = values_at(job_.scale, channel);
    const packet<S, Lanes> shifts = values_at(job_.shift, channel);
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane) {
      u[lane] = sets[lane].of(step.x[lane]);
      scale[lane] = scales[lane];
      result[lane] = std::fma(u[lane], scale[lane], shifts[lane]);
    }
    step.activate(job_.pass, result);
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
  index_t starts_[of_moments];
};

/// `Sum` is the type of a thread's sums: the accumulator, or f64 on a line too long for that.
template <class T, int Lanes, class Sum>
__global__ __launch_bounds__(max_threads) void normalise_positions(
    const __grid_constant__ position_job<T> job) {
  using S = accumulator_t<T>;
  using cells = step_cells<T, Lanes, false>;
  const device_pass<T>& p = job.pass;
  position_walk<T, Lanes> own(job);
  const auto load_x = [&](index_t channel) {
    raw_packet<T, Lanes> x;
    x.load(p.in.x + own.locate(channel)(of_x));
    return x;
  };
  const auto first = own.exists ? load_x(0) : raw_packet<T, Lanes>{};
  lane_moments<Sum, Lanes> share;
  own.channels.template for_each<4>(load_x, [&](index_t, const auto& x) { share.add(x); });
  Sum origin[Lanes];
#pragma unroll
  for (int lane = 0; lane < Lanes; ++lane)
    origin[lane] = job.split.lanes_apart ? first[lane] : first[0];
  Sum mean[Lanes];
  Sum squares[Lanes];
  share.add_up(job.split, origin, static_cast<Sum>(job.per_cell), mean, squares);
  own.standardise([&](int lane, index_t entry) {
    const moments found = finish_moments<S>(double{origin[lane]} + mean[lane], squares[lane],
                                            job.per_cell, p.in.centered);
    if (job.measured.data != nullptr && own.exists && job.split.member() == 0)
      store_moments(job.measured, entry, found);
    return found;
  });

  own.channels.template for_each<1>(
      [&](index_t channel) { return cells::load(p, own.locate(channel)); },
      [&](index_t channel, const cells& step) {
        S u[Lanes];
        S scale[Lanes];
        S y[Lanes];
        own.evaluate(channel, step, u, scale, y);
        store_rounded(p.out + own.locate(channel)(of_out), y);
      });
}

template <class T, int Lanes, class Sum>
__global__ __launch_bounds__(max_threads) void position_gradients(
    const __grid_constant__ position_job<T> job) {
  using S = accumulator_t<T>;
  using cells = step_cells<T, Lanes, true>;
  const device_pass<T>& p = job.pass;
  position_walk<T, Lanes> own(job);
  own.standardise([&](int /*lane*/, index_t entry) { return load_moments(p.in.moments, entry); });
  const auto load = [&](index_t channel) { return cells::load(p, own.locate(channel)); };
  S u[Lanes];
  S scale[Lanes];
  S dz[Lanes];

  Sum sum_g[Lanes]{};
  Sum sum_gu[Lanes]{};
  own.channels.template for_each<2>(load, [&](index_t channel, const cells& step) {
    own.evaluate(channel, step, u, scale, dz);
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane) {
      if (p.in.centered) sum_g[lane] += scale[lane] * dz[lane];
      sum_gu[lane] += scale[lane] * dz[lane] * u[lane];
    }
  });
  job.split.add_up(sum_g);
  job.split.add_up(sum_gu);
  const auto mean_of = [per_cell = static_cast<Sum>(job.per_cell)](Sum sum) {
    return static_cast<S>(sum * per_cell);
  };

  own.channels.template for_each<1>(load, [&](index_t channel, const cells& step) {
    own.evaluate(channel, step, u, scale, dz);
    if (p.dresidual != nullptr) store_rounded(p.dresidual + own.locate(channel)(of_dresidual), dz);
    S dx[Lanes];
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane) {
      const S owed = mean_of(sum_g[lane]) + u[lane] * mean_of(sum_gu[lane]);
      dx[lane] = own.sets[lane].factor * (scale[lane] * dz[lane] - owed);
    }
    store_rounded(p.out + own.locate(channel)(of_out), dx);
  });
}

}  // namespace gradkern::detail::gpu::norms
