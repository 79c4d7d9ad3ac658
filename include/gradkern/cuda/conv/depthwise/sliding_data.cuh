// The sliding kernel of the data pass. Each source row adds its products to the target rows that
// are open, and the oldest of those are then complete and go to the epilogue.
#pragma once

#include "gradkern/cuda/conv/depthwise/register_window.cuh"
#include "gradkern/cuda/conv/fused_steps.cuh"

namespace gradkern::detail::gpu::depthwise {

template <class T>
struct sliding_data_job : data_columns<T> {
  device_epilogue<T> epilogue;
  segment_grid grid;
  fused_epilogue<T> fused;
};

/// A slab's weights lie in shared memory as [b, row, channel], with this pitch between taps. It is
/// an odd number of packets, which avoids bank conflicts.
GRADKERN_HOST_DEVICE constexpr int slab_pitch(int slab, int channels) {
  return slab | channels;
}

/// The whole block copies the weights of `slab` channels, from `first` on, to shared memory.
template <int Taps, class T, class A>
__device__ __forceinline__ void stage_slab(A* to, int pitch, const column_view<const T>& weights,
                                           int first, int slab) {
  const int count = min(slab, weights.sizes.group - first) * Taps * Taps;
#pragma unroll 2
  for (int i = thread_index(); i < count; i += block_size()) {
    const int channel = i / (Taps * Taps);
    const int row = i / Taps % Taps;
    const int b = i % Taps;
    to[(b * Taps + row) * pitch + channel] = widen(*weights.at({first + channel, 0, 0, 0, b}, row));
  }
}

/// Runs a fused call's epilogue on the first `Rows` rows of `sums`, and stores them.
template <int Rows, class T, int Lanes>
__device__ __forceinline__ void write_fused(const sliding_data_job<T>& job,
                                            const output_rows<T>& out,
                                            const packet<accumulator_t<T>, Lanes>* sums) {
  using A = accumulator_t<T>;
  const index_t offset = out.first - job.target.data;
  const auto load = [&](const T* tensor, A(&values)[Rows * Lanes]) {
    raw_packet<T, Lanes> rows[Rows];
    load_masked(rows, tensor + offset, out.step, out.mask);
#pragma unroll
    for (int i = 0; i < Rows * Lanes; ++i) values[i] = rows[i / Lanes][i % Lanes];
  };
  const auto store = [&](T* tensor, const A(&values)[Rows * Lanes]) {
    store_masked<Rows, Lanes>(tensor + offset, out.step, out.mask,
                              [&](int row, int lane) { return values[row * Lanes + lane]; });
  };
  A z[Rows * Lanes];
#pragma unroll
  for (int i = 0; i < Rows * Lanes; ++i) z[i] = sums[i / Lanes][i % Lanes];
  job.fused.apply(z, load, store);
  store(job.target.data, z);
}

template <class T, class Window, bool IsFused>
__global__ void __launch_bounds__(max_sliding_threads, Window::blocks)
    sliding_data(const __grid_constant__ sliding_data_job<T> job) {
  using A = accumulator_t<T>;
  using channel_packet = packet<A, Window::channels>;
  const segment_grid& grid = job.grid;
  int block = static_cast<int>(blockIdx.x);
  const int first_channel = grid.slabs.peel(block) * grid.slab;
  const segment_grid::thread_slot thread = grid.slot_of(thread_index());
  const int channel = thread.packet * Window::channels;
  const int number = block * as_int(grid.parallel_segments) + thread.segment_number;
  const segment own = grid.at(job.rows, first_channel + channel, number);
  valid_rows targets(own.first_row, grid.dilation, job.target.rows);
  targets.end = own.column.is_below(job.target.sizes) ? min(targets.end, grid.length) : 0;

  // Start to load the first sources now, so that their latency overlaps the staging of the weights.
  const tap_source first_b = job.b.first(own.column.b);
  source_reader<T, Window> reader(job, grid, own, first_b, targets.end);
  typename source_reader<T, Window>::source_rows x;
  const auto read = [&] {
    const unsigned row_mask = reader.read(x);
    if constexpr (Window::stride == 1) reader.prefetch_next(row_mask);
    return row_mask;
  };
  unsigned row_mask = read();
  const int pitch = slab_pitch(grid.slab, Window::channels);
  stage_slab<Window::side>(dynamic_shared<A>(), pitch, job.weights, first_channel, grid.slab);
  __syncthreads();
  if (targets.end == 0) return;

  // Over a dilated source, a column of targets meets only every `source_dilation`th tap along b.
  channel_packet w[Window::source_columns][Window::side] = {};
#pragma unroll
  for (int i = 0; i < Window::source_columns * Window::side; ++i) {
    const int b = (Window::source_dilation > 1 ? first_b.tap : 0) +
                  i / Window::side * Window::source_dilation;
    if (b >= Window::side) continue;
    w[i / Window::side][i % Window::side] = load_packet<Window::channels>(
        dynamic_shared<A>() + (b * Window::side + i % Window::side) * pitch + channel);
  }
  const auto terms = job.epilogue.template load_terms<Window::channels>(own.column.group);

  const int dilation = as_int(grid.dilation);
  output_rows<T> out =
      job.outputs(own.column, own.first_row - Window::carried * dilation, dilation);
  // `sums[i]` is row `first + i` of the segment. The rows before the segment are masked out.
  channel_packet sums[Window::carried + Window::rows_completed];
#pragma unroll
  for (channel_packet& sum : sums) sum = terms.bias;
#pragma unroll 1
  for (int first = -Window::carried; first < targets.end; first += Window::rows_completed) {
#pragma unroll
    for (int source = 0; source < Window::rows_read; ++source) {
      if (Window::side > 3 && !has_bit(row_mask, source)) continue;
#pragma unroll
      for (int i = 0; i < Window::source_columns * Window::side; ++i) {
        const int column = i / Window::side;
        const int target = Window::target_of(source, i % Window::side);
        if (target >= 0) add_product(sums[target], w[column][i % Window::side], x[column][source]);
      }
    }
    if (first + Window::rows_completed < targets.end) row_mask = read();
    out.mask = targets.mask(first);
    if constexpr (IsFused) {
      write_fused<Window::rows_completed>(job, out, sums);
    } else {
      job.epilogue.template write<epilogue_steps::after_bias, Window::rows_completed>(
          out, terms, [&](int row, int lane) -> A& { return sums[row][lane]; });
    }
    out.advance(Window::rows_completed);
#pragma unroll
    for (int i = 0; i < Window::carried + Window::rows_completed; ++i)
      sums[i] = i < Window::carried ? sums[i + Window::rows_completed] : terms.bias;
  }
}

/// Launches the kernel, or returns false if the pass does not fit the window or the grid.
template <class Window, bool IsFused = false, class T>
bool try_sliding_data(const cuda& on, const conv_data_problem<T>& problem,
                      const data_columns<T>& pass, const fused_epilogue<T>& fused = {}) {
  if (!Window::fits(pass)) return false;
  const segment_grid grid(pass, Window{}, current_device(problem.operation));
  if (grid.segments > max_blocks / 2) return false;
  const launch_shape shape{
      grid.slabs.value() * ceil_div(grid.segments, grid.parallel_segments.value()), grid.threads,
      Window::side * Window::side * slab_pitch(grid.slab, Window::channels) *
          index_t{sizeof(accumulator_t<T>)}};
  enqueue(problem.operation, on, {}, [&](const queue& q) {
    q.launch(sliding_data<T, Window, IsFused>, shape,
             {pass, device_epilogue<T>(problem), grid, fused});
  });
  return true;
}

}  // namespace gradkern::detail::gpu::depthwise
