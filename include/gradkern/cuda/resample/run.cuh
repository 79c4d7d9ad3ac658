// Average pooling and resampling on the GPU: chooses the first of these kernels that fits.
//
//   problem                                             kernel
//   global pooling, or other long windows               long_windows.cuh
//   global pooling's gradient, dense and channels-first fill_planes, below
//   aligned rows that double or halve                   dyadic.cuh
//   any other                                           gather.cuh
//
// Gradients gather as the forward passes do. No kernel uses atomics, so results have the same bits
// on every run. Only long windows take scratch memory, and under 1 MiB of it.
#pragma once

#include "gradkern/cuda/resample/dyadic.cuh"
#include "gradkern/cuda/resample/gather.cuh"
#include "gradkern/cuda/resample/long_windows.cuh"

namespace gradkern::detail::gpu::resampling {

/// dx is `count` elements in a row, and each plane of `cells` is its dy times `weight`. A thread
/// writes a packet, which may cross planes.
template <class T>
__global__ void __launch_bounds__(block_threads)
    fill_planes(const T* dy, index_t dy_step, accumulator_t<T> weight, const divisor cells, T* dx,
                index_t count) {
  constexpr int size = packet_size<T>;
  for (index_t first = grid_index() * size; first < count; first += grid_size() * size) {
    index_t plane = first;
    const index_t cell = cells.peel(plane);
    const T* from = dy + plane * dy_step;
    const auto filled = static_cast<int>(min(count - first, index_t{size}));
    // Planes are at least a packet long, so a packet lies in at most two.
    const auto in_first = static_cast<int>(min(cells.value() - cell, index_t{size}));
    const auto value = weight * widen(*from);
    const auto next = in_first < filled ? weight * widen(from[dy_step]) : value;
    accumulator_t<T> values[size];
#pragma unroll
    for (int i = 0; i < size; ++i) values[i] = i < in_first ? value : next;
    if (filled == size) {
      store_rounded(dx + first, values);
    } else {
      // The last packet lies in the last plane alone.
      for (int i = 0; i < filled; ++i) dx[first + i] = gpu::narrow<T>(value);
    }
  }
}

/// Takes a flattened problem.
template <class T>
bool fills_planes(const resample_problem<T>& p) {
  const volume<T>& dx = p.target;
  return is_global(p.maps) && dx.size() == dx.sizes[1] * dx.sizes[4] && dx.strides[4] == 1 &&
         (dx.sizes[1] == 1 || dx.strides[1] == dx.sizes[4]) && dx.sizes[4] >= packet_size<T> &&
         is_aligned(dx.data);
}

template <class T>
void launch_short_windows(const queue& work, const resample_problem<T>& p) {
  const auto launch = [&](void (*kernel)(region_plan<T>), const item_shape& item) {
    const region_plan<T> plan(p, item, work.device());
    work.launch(kernel, plan.launch, plan);
  };
  using doubling = dyadic_run<T, true>;
  using halving = dyadic_run<T, false>;
  if (doubling::admits(p)) return launch(gather_dyadic_rows<T, true>, doubling::item);
  if (halving::admits(p)) return launch(gather_dyadic_rows<T, false>, halving::item);
  const bool packed = holds_packets(p.source, 1) && holds_packets(p.target, 1);
  const bool innermost = p.source.size() > p.target.size() ? channels_lie_closest(p.source)
                                                           : channels_lie_closest(p.target);
  if (packed) return launch(gather_windows<T, true>, channel_group<T, true>::item(innermost));
  launch(gather_windows<T, false>, channel_group<T, false>::item(innermost));
}

template <class T>
void choose_and_run(const cuda& on, const resample_problem<T>& given) {
  if (given.target.size() == 0) return;
  const resample_problem<T> p = simplified(given);
  const resample_problem<T> flat = flattened(p);
  if (has_long_windows(p.maps)) return run_long_windows(on, flat);
  enqueue(p.operation, on, {}, [&](const queue& work) {
    if (!fills_planes(flat)) return launch_short_windows(work, p);
    const index_t count = flat.target.size();
    work.launch(fill_planes<T>, strided_launch(ceil_div(count, packet_size<T>), block_threads),
                flat.source.data, flat.source.strides[1],
                static_cast<accumulator_t<T>>(flat.maps[2].weight(0, 0)), flat.target.sizes[4],
                flat.target.data, count);
  });
}

}  // namespace gradkern::detail::gpu::resampling

namespace gradkern::detail {

template <class T>
void run(const cuda& on, const resample_problem<T>& p) {
  gpu::resampling::choose_and_run(on, p);
}

}  // namespace gradkern::detail
