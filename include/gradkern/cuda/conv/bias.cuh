// The bias gradient, which is the sum of dy over the batch and all positions. Each block sums a
// fixed chunk of positions, and `add_shares` adds the chunks. Only runs of eight terms are added in
// the accumulator type. Everything above them is added in f64.
#pragma once

#include <algorithm>
#include <bit>
#include <utility>

#include "gradkern/cuda/conv/epilogue.cuh"
#include "gradkern/cuda/conv/shares.cuh"
#include "gradkern/ops/conv/problem.hpp"

namespace gradkern::detail::gpu {

inline constexpr int bias_run = 8;  // the loads that a thread has in flight

template <class T>
struct bias_job {
  strided<const T> dy;
  divisor extent[3];
  index_t positions = 0;
  divisor chunks;
  index_t chunk_size = 0;
  int channel_lanes = 1;  // neighbouring threads that take neighbouring channels: a power of two
};

/// Merges axes into the last one as far as the strides allow, which keeps the order of the
/// positions. A run inside one row needs only one computation of an address.
template <class T>
volume<const T> with_long_rows(volume<const T> dy) {
  for (const std::size_t axis : {3U, 2U, 0U}) {
    if (dy.sizes[4] == 1) dy.strides[4] = dy.strides[axis];
    if (dy.sizes[axis] != 1 && dy.strides[axis] != dy.sizes[4] * dy.strides[4]) break;
    dy.sizes[4] *= std::exchange(dy.sizes[axis], 1);
  }
  return dy;
}

/// Sums dy at the positions `first`, `first + step`, ...: `bias_run` of them, or those before
/// `end`.
template <class T>
__device__ __forceinline__ accumulator_t<T> sum_run(const bias_job<T>& job, index_t channel,
                                                    index_t first, int step, index_t end) {
  const auto cell = [&](index_t n) {
    const index_t w = job.extent[2].peel(n);
    const index_t h = job.extent[1].peel(n);
    const index_t d = job.extent[0].peel(n);
    return job.dy.at(n, channel, d, h, w);
  };
  const index_t row_end = (job.extent[2].quotient(first) + 1) * job.extent[2].value();
  const index_t last = first + (bias_run - 1) * step;
  accumulator_t<T> sum = 0;
  if (last < row_end && last < end) {
    const T* start = cell(first);
    const index_t stride = step * job.dy.strides[4];
#pragma unroll
    for (int i = 0; i < bias_run; ++i) sum += widen(start[i * stride]);
  } else {
    for (index_t n = first; n <= last && n < end; n += step) sum += widen(*cell(n));
  }
  return sum;
}

/// A block sums one chunk of positions for `channel_lanes` channels. `sums` is [chunks, channels].
template <class T>
__global__ void __launch_bounds__(share_threads)
    sum_bias_chunks(const __grid_constant__ bias_job<T> job, double* sums) {
  const int rows = share_threads / job.channel_lanes;
  index_t channel = blockIdx.x;
  const index_t chunk = job.chunks.peel(channel);
  channel = channel * job.channel_lanes + thread_index() % job.channel_lanes;
  const interval own = piece(chunk, job.chunk_size, channel < job.dy.sizes[1] ? job.positions : 0);

  double sum = 0;
  for (index_t first = own.begin + thread_index() / job.channel_lanes; first < own.end;
       first += bias_run * rows) {
    sum += sum_run(job, channel, first, rows, own.end);
  }
  sum = combine_threads<combine_order::pairwise>(sum, job.channel_lanes);
  if (thread_index() < job.channel_lanes && channel < job.dy.sizes[1]) {
    sums[chunk * job.dy.sizes[1] + channel] = sum;
  }
}

/// The sink of `add_shares`, whose shares are the chunks.
template <class T>
struct bias_sink {
  using sum = double;
  static constexpr int lanes = 1, ways = 32;
  static constexpr combine_order order = combine_order::pairwise;

  __device__ __forceinline__ void write(const packet<sum, lanes>& total, index_t channel,
                                        bool owns) const {
    if (owns) epilogue.write_gradient(dbias + channel * stride, channel, total[0]);
  }

  T* dbias;
  index_t stride;
  device_epilogue<T> epilogue;
};

template <class T>
void run_bias(const cuda& on, const conv_bias_problem<T>& p) {
  const index_t channels = p.dy.sizes[1];
  if (channels == 0) return;
  bias_job<T> job{.dy = with_long_rows(p.dy),
                  .extent = {},
                  .positions = p.dy.sizes[0] * p.dy.positions(),
                  .chunks = {}};
  for (std::size_t i = 0; i < 3; ++i) job.extent[i] = std::max<index_t>(job.dy.sizes[i + 2], 1);
  if (p.dy.strides[1] == 1) {
    job.channel_lanes = static_cast<int>(
        std::bit_ceil(static_cast<unsigned>(std::min<index_t>(channels, warp_size))));
  }
  const index_t channel_blocks = ceil_div(channels, job.channel_lanes);
  // All blocks should be resident at once, since a single further one would run alone after them.
  const index_t resident = 6 * current_device(p.operation).multiprocessors;
  const index_t enough = std::max<index_t>(resident / channel_blocks, 1);
  job.chunk_size =
      round_up(ceil_div(job.positions + 1, enough), bias_run * share_threads / job.channel_lanes);
  const index_t chunks = std::max<index_t>(ceil_div(job.positions, job.chunk_size), 1);
  job.chunks = chunks;

  scratch_layout layout;
  const auto sums = layout.reserve<double>(channels * chunks);
  enqueue(p.operation, on, layout, [&](const queue& q) {
    q.launch(sum_bias_chunks<T>, {channel_blocks * chunks, share_threads}, job, q(sums));
    launch_add_shares(q, {q(sums), chunks, channels},
                      bias_sink<T>{p.dbias, p.stride, device_epilogue<T>(p)});
  });
}

}  // namespace gradkern::detail::gpu
