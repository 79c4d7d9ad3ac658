// The sliding kernel of the weight gradient. A thread keeps a sum for each tap, and each row of x
// meets the rows of dy that are open. At the end a block adds its threads' sums through shared
// memory, which gives one share.
#pragma once

#include "gradkern/cuda/conv/depthwise/gradient_sink.cuh"
#include "gradkern/cuda/conv/depthwise/register_window.cuh"

namespace gradkern::detail::gpu::depthwise {

template <class T>
struct sliding_weight_job : weight_columns<T> {
  segment_grid grid;
  int rounds;  // how many segments a thread sums
};

/// Adds a segment's products to `sums`, which is [b, row].
template <class Window, class T, class Sums>
__device__ __forceinline__ void add_segment(Sums& sums, const sliding_weight_job<T>& job,
                                            const segment& own) {
  valid_rows targets(own.first_row, job.grid.dilation, job.target.rows);
  targets.end = min(targets.end, job.grid.length);
  source_reader<T, Window> reader(job, job.grid, own, {0, own.column.b * job.b.stride - job.b.lead},
                                  targets.end);
  const int step = as_int(job.grid.dilation) * job.target.strides.row;
  const T* in = job.target.at(own.column, own.first_row);
  raw_packet<T, Window::channels> dy[Window::carried + Window::rows_completed];
#pragma unroll 1
  for (int first = -Window::carried; first < targets.end; first += Window::rows_completed) {
    typename source_reader<T, Window>::source_rows x;
    raw_packet<T, Window::channels> fresh[Window::rows_completed];
    const unsigned open = targets.mask(first);
    load_masked(fresh, in, step, open >> Window::carried);
    reader.read(x);
    in += index_t{Window::rows_completed} * step;
#pragma unroll
    for (int i = 0; i < Window::carried + Window::rows_completed; ++i)
      dy[i] = i < Window::carried ? dy[i + Window::rows_completed] : fresh[i - Window::carried];
#pragma unroll
    for (int target = 0; target < Window::carried + Window::rows_completed; ++target) {
      if (!has_bit(open, target)) continue;  // a zero in its place must not meet a NaN in x
#pragma unroll
      for (int i = 0; i < Window::side * Window::side; ++i) {
        const int source = (target - Window::carried) * Window::stride + i % Window::side;
        if (source >= 0 && source < Window::rows_read)
          add_product(sums[i], dy[target], x[i / Window::side][source]);
      }
    }
  }
}

template <class T, class Window>
__global__ void __launch_bounds__(max_sliding_threads, Window::blocks)
    sliding_weight(const __grid_constant__ sliding_weight_job<T> job,
                   const __grid_constant__ gradient_sink<T> sink) {
  using A = accumulator_t<T>;
  using channel_packet = packet<A, Window::channels>;
  constexpr int taps = Window::side * Window::side;
  const segment_grid& grid = job.grid;
  const int parallel_segments = as_int(grid.parallel_segments);
  int share = static_cast<int>(blockIdx.x);
  const int first_channel = grid.slabs.peel(share) * grid.slab;
  const int slab = min(grid.slab, job.target.sizes.group - first_channel);
  const segment_grid::thread_slot thread = grid.slot_of(thread_index());

  channel_packet sums[taps] = {};
  if (thread.packet * Window::channels < slab) {
    const int end =
        min((share + 1) * job.rounds * parallel_segments, static_cast<int>(grid.segments));
#pragma unroll 1
    for (int i = share * job.rounds * parallel_segments + thread.segment_number; i < end;
         i += parallel_segments)
      add_segment<Window>(sums, job,
                          grid.at(job.rows, first_channel + thread.packet * Window::channels, i));
  }

  auto* const totals = dynamic_shared<channel_packet>();  // [taps, threads + 1]
  const int pitch = block_size() + 1;
#pragma unroll
  for (int tap = 0; tap < taps; ++tap) totals[tap * pitch + thread_index()] = sums[tap];
  __syncthreads();
  const int apart = as_int(grid.inner_threads) * Window::channels;
  sum_sequences(
      slab * taps, parallel_segments, apart,
      [&](int i) {
        const int channel = i / taps;
        return &totals[i % taps * pitch + grid.thread_at({channel / Window::channels, 0})]
                      [channel % Window::channels];
      },
      [&](int i, A total) {
        sink.put(share, {first_channel + i / taps, 0, 0, 0, i % taps / Window::side},
                 i % Window::side, total);
      });
}

/// Launches the kernels, or returns false if the pass does not fit the window or the grid.
template <class Window, class T>
bool try_sliding_weight(const cuda& on, const conv_weight_problem<T>& problem,
                        const weight_columns<T>& pass) {
  if (!Window::fits(pass)) return false;
  const segment_grid grid(pass, Window{}, current_device(problem.operation));
  if (grid.segments > max_blocks / 2) return false;
  const int all_rounds =
      ceil_div_int(static_cast<int>(grid.segments), as_int(grid.parallel_segments));
  // A block ends by adding up its threads. That is cheap only for the narrow slabs of a
  // channels-first tensor, so only there are two waves of blocks worth it.
  const int blocks = grid.resident_blocks * (pass.target.channels_last ? 1 : 2);
  const int rounds = std::min(ceil_div_int(all_rounds, std::max(blocks / as_int(grid.slabs), 1)),
                              max_chain_terms<T> / grid.length);
  const int shares = ceil_div_int(all_rounds, rounds);
  const int used = ceil_div_int(grid.threads, warp_size) * warp_size;
  const launch_shape shape{grid.slabs.value() * shares, used,
                           Window::side * Window::side * (used + 1) * Window::channels *
                               index_t{sizeof(accumulator_t<T>)}};
  sum_in_shares(on, problem, pass.weights, shares,
                [&](const queue& q, const gradient_sink<T>& sink) {
                  q.launch(sliding_weight<T, Window>, shape, {pass, grid, rounds}, sink);
                });
  return true;
}

}  // namespace gradkern::detail::gpu::depthwise
