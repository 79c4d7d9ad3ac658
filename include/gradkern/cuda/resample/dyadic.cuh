// The kernel for contiguous rows that double or halve, with any short windows in depth and height.
//
// gather.cuh would move such rows one element at a time. Here a thread takes a packet of the fine
// side, and the half packet of the coarse side that lies over it:
//
//   line = sum over the window's rows: the row's weight * (its run, and a cell on either side)
//   each target = a fixed band of the line, times that target's weights
//
// A thread keeps to one column, so those weights stay in registers. A band is wider than most
// windows: its other cells have weight 0, and are passed over so that a NaN does not spread.
#pragma once

#include "gradkern/cuda/resample/regions.cuh"

namespace gradkern::detail::gpu::resampling {

template <class T, bool Doubles>
struct dyadic_run {
  static constexpr int sources = Doubles ? packet_size<T> / 2 : packet_size<T>;
  static constexpr int targets = Doubles ? packet_size<T> : packet_size<T> / 2;
  static constexpr int band = Doubles ? 2 : 4;
  static constexpr int blocks = resident_blocks(sizeof(T) == 2 && !Doubles);
  static constexpr item_shape item{blocks, 1, targets, false, true};

  /// Where the band of target `i` starts in the line, whose cell 1 is the run's first source.
  GRADKERN_HOST_DEVICE static constexpr int band_start(int i) {
    return Doubles ? (i + 1) / 2 : 2 * i;
  }

  static bool admits(const resample_problem<T>& p) {
    constexpr index_t max_taps = 16;  // so that the table has room for a run
    return p.maps[2].is_dyadic() && std::max(p.maps[0].taps(), p.maps[1].taps()) <= max_taps &&
           (p.target.sizes[4] > p.source.sizes[4]) == Doubles &&
           holds_packets(p.source, 4, sources) && holds_packets(p.target, 4, targets);
  }
};

template <class T, bool Doubles>
__global__ void __launch_bounds__(block_threads, (dyadic_run<T, Doubles>::blocks))
    gather_dyadic_rows(const __grid_constant__ region_plan<T> plan) {
  using scalar = accumulator_t<T>;
  using run = dyadic_run<T, Doubles>;
  const block_region<T> region(plan);
  int rest = thread_index();
  const int column = plan.sizes[4].peel(rest);
  if (thread_index() >= plan.step || column >= region.size(4)) return;

  const index_t first_source = (region.origin(4) + column) * run::sources;
  scalar weights[run::targets][run::band];
#pragma unroll
  for (int i = 0; i < run::targets; ++i) {
    const tap_run taps = region.taps(4, column * run::targets + i);
#pragma unroll
    for (int k = 0; k < run::band; ++k) {
      const int tap = static_cast<int>(first_source - taps.offset) - 1 + run::band_start(i) + k;
      weights[i][k] = tap >= 0 && tap < taps.count ? region.weight(taps, tap) : 0;
    }
  }
  const bool reads_before = weights[0][0] != 0;
  const bool reads_after = weights[run::targets - 1][run::band - 1] != 0;
  const auto& from = plan.source.strides;
  const auto& to = plan.target.strides;
  const T* source = plan.source.at(region.origin(0), region.origin(1), 0, 0, first_source);
  T* target =
      plan.target.at(region.origin(0), region.origin(1), region.origin(2),
                     region.origin(3) * plan.rows, (region.origin(4) + column) * run::targets);

  struct source_row {
    raw_packet<T, 1> before, after;
    raw_packet<T, run::sources> middle;
  };
  const auto load = [&](const T* cell) {
    source_row row;
    row.middle.load(cell);
    if (reads_before) row.before.load(cell - 1);
    if (reads_after) row.after.load(cell + run::sources);
    return row;
  };

  const auto compute_run = [&](const T* plane, const tap_run& depth, const tap_run& height,
                               T* result) {
    scalar line[run::sources + 2]{};
    const auto add = [&](const source_row& row, scalar weight) {
      line[0] = fma(weight, row.before[0], line[0]);
#pragma unroll
      for (int i = 0; i < run::sources; ++i) line[i + 1] = fma(weight, row.middle[i], line[i + 1]);
      line[run::sources + 1] = fma(weight, row.after[0], line[run::sources + 1]);
    };

#pragma unroll 1
    for (int d = 0; d < depth.count; ++d, plane += from[2]) {
      const scalar weight = region.weight(depth, d);
      const T* row = plane;
      int h = 0;
#pragma unroll 1
      for (; h + 1 < height.count; h += 2, row += 2 * from[3]) {  // two rows in flight
        const source_row upper = load(row);
        const source_row lower = load(row + from[3]);
        add(upper, weight * region.weight(height, h));
        add(lower, weight * region.weight(height, h + 1));
      }
      if (h < height.count) add(load(row), weight * region.weight(height, h));
    }
    scalar totals[run::targets]{};
#pragma unroll
    for (int i = 0; i < run::targets; ++i) {
#pragma unroll
      for (int k = 0; k < run::band; ++k) {
        const scalar weight = weights[i][k];
        if (weight != 0) totals[i] = fma(weight, line[run::band_start(i) + k], totals[i]);
      }
    }
    store_rounded(result, totals);
  };

  region.for_each_item([&](const int(&at)[5]) {
    const tap_run depth = region.taps(2, at[2]);
    const int first_row = at[3] * plan.rows;
    const T* plane = source + (times(at[0], from[0]) + times(at[1], from[1]) + depth.offset);
    T* result = target + (times(at[0], to[0]) + times(at[1], to[1]) + times(at[2], to[2]) +
                          times(first_row, to[3]));
#pragma unroll 1
    for (int r = first_row, end = r + region.rows_of(at[3]); r < end; ++r, result += to[3]) {
      const tap_run height = region.taps(3, r);
      compute_run(plane + height.offset, depth, height, result);
    }
  });
}

}  // namespace gradkern::detail::gpu::resampling
