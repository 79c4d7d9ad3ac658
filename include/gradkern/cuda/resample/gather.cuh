// The kernel for any short windows. A thread computes one target in 16 bytes' worth of channels:
//
//   for each row of the window:  total += the row's weight * (sum over taps: weight * source)
//
// The channels share the index arithmetic and the weights, which come from the block's table. The
// sums stay in registers, and overlapping windows share their loads through the caches. If
// `Packed`, the channels are neighbours and move as one packet. Otherwise they are spread evenly
// over all the channels, so that a warp's loads coalesce along whichever axis is innermost.
#pragma once

#include "gradkern/cuda/resample/regions.cuh"

namespace gradkern::detail::gpu::resampling {

/// A thread's channels: `count` of them, `step` elements apart.
template <class T, bool Packed>
struct channel_group {
  using scalar = accumulator_t<T>;
  static constexpr int size = packet_size<T>;
  static constexpr int blocks = resident_blocks(sizeof(T) == 2 && !Packed);

  static item_shape item(bool channels_innermost) {
    return {blocks, size, 1, channels_innermost, false};
  }

  __device__ __forceinline__ void add(const T* cell, scalar weight, scalar (&sums)[size]) const {
    if constexpr (Packed) {
      raw_packet<T, size> values;
      values.load(cell);
#pragma unroll
      for (int i = 0; i < size; ++i) sums[i] = fma(weight, values[i], sums[i]);
    } else {
      raw_packet<T, 1> values[size];
#pragma unroll
      for (int i = 0; i < size; ++i) {
        if (i < count) values[i].load(cell);
        cell = advanced(cell, step);
      }
#pragma unroll
      for (int i = 0; i < size; ++i) sums[i] = fma(weight, values[i][0], sums[i]);
    }
  }

  __device__ __forceinline__ void store(T* cell, const scalar (&sums)[size]) const {
    if constexpr (Packed) {
      store_rounded(cell, sums);
    } else {
#pragma unroll
      for (int i = 0; i < size; ++i) {
        if (i < count) *cell = gpu::narrow<T>(sums[i]);
        cell = advanced(cell, step);
      }
    }
  }

  index_t step;
  int count;
};

template <class T, bool Packed>
__global__ void __launch_bounds__(block_threads, (channel_group<T, Packed>::blocks))
    gather_windows(const __grid_constant__ region_plan<T> plan) {
  using scalar = accumulator_t<T>;
  using channels = channel_group<T, Packed>;
  constexpr int size = channels::size;
  constexpr int spacing = Packed ? size : 1;  // between the first channels of two groups
  const block_region<T> region(plan);
  const auto& from = plan.source.strides;
  const auto& to = plan.target.strides;
  const index_t groups = plan.extents[1];
  const T* source = plan.source.at(region.origin(0), region.origin(1) * spacing, 0, 0, 0);
  T* target = plan.target.at(region.origin(0), region.origin(1) * spacing, region.origin(2),
                             region.origin(3) * plan.rows, region.origin(4));
  // Group g has the channels g, g + groups, and so on. Those before `fuller` have one more.
  const auto least = static_cast<int>(plan.target.sizes[1] / groups);
  const index_t fuller = plan.target.sizes[1] - least * groups - region.origin(1);

  region.for_each_item([&](const int(&at)[5]) {
    const int count = least + (at[1] < fuller ? 1 : 0);
    const channels in{groups * from[1], count};
    const channels out{groups * to[1], count};
    const tap_run depth = region.taps(2, at[2]);
    const tap_run width = region.taps(4, at[4]);
    const int first_row = at[3] * plan.rows;
    const T* corner = source + (times(at[0], from[0]) + times(at[1], Packed ? size : from[1]) +
                                depth.offset + width.offset);
    T* result = target + (times(at[0], to[0]) + times(at[1], Packed ? size : to[1]) +
                          times(at[2], to[2]) + times(first_row, to[3]) + times(at[4], to[4]));
#pragma unroll 1
    for (int r = first_row, end = r + region.rows_of(at[3]); r < end; ++r, result += to[3]) {
      const tap_run height = region.taps(3, r);
      scalar totals[size]{};
      const T* plane = corner + height.offset;
#pragma unroll 1
      for (int d = 0; d < depth.count; ++d, plane += from[2]) {
        const T* row = plane;
#pragma unroll 1
        for (int h = 0; h < height.count; ++h, row += from[3]) {
          scalar sums[size]{};
          const T* cell = row;
          int w = 0;
#pragma unroll 1
          for (; w + 1 < width.count; w += 2, cell += 2 * from[4]) {  // two loads in flight
            in.add(cell, region.weight(width, w), sums);
            in.add(cell + from[4], region.weight(width, w + 1), sums);
          }
          if (w < width.count) in.add(cell, region.weight(width, w), sums);
          const scalar weight = region.weight(depth, d) * region.weight(height, h);
#pragma unroll
          for (int i = 0; i < size; ++i) totals[i] = fma(weight, sums[i], totals[i]);
        }
      }
      out.store(result, totals);
    }
  });
}

}  // namespace gradkern::detail::gpu::resampling
