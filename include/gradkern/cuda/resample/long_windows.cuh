// The kernels for long windows, such as global pooling's.
//
// A block is a table of threads. Each *column* has one target, and its *lanes* share that window:
//
//   each lane: for its rows of the window, and each run of 8 of its loads: total += the run's sum
//   add the lanes' totals in a tree: through shared memory, and within a warp by shuffles
//
// A run's loads are all in flight at once. Totals are f64, so the error does not grow with the
// window. Neighbouring threads are columns if channels are innermost, and otherwise lanes, so loads
// coalesce either way. If there are too few windows to fill the device, each is cut into chunks, by
// the problem alone, and a second kernel adds those in a fixed order.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "gradkern/cuda/reduce.cuh"
#include "gradkern/cuda/resample/regions.cuh"
#include "gradkern/ops/resample/forms.hpp"

namespace gradkern::detail::gpu::resampling {

/// What one load brings. Only `weighted_cell` allows for unequal weights within a window.
enum class loading { cell, weighted_cell, width_packet, channel_packet };

inline constexpr int run_loads = 8;
inline constexpr index_t enough_blocks = 256;

/// How a block's threads divide into columns and lanes, and the lanes among a window's axes.
struct thread_table {
  /// `channels` and `cells` are those of one load.
  thread_table(const spatial<axis_map>& maps, const std::array<index_t, 5>& sizes, index_t channels,
               index_t cells, bool innermost)
      : channels_innermost(innermost) {
    const auto floor_log2 = [](index_t n) {
      return static_cast<int>(std::bit_width(static_cast<std::uint64_t>(n | 1))) - 1;
    };
    const index_t groups = sizes[1] / channels;
    const spatial<index_t> loads{maps[0].taps(), maps[1].taps(), maps[2].taps() / cells};
    columns = sizes[0] * groups * sizes[2] * sizes[3] * sizes[4];
    // Columns side by side should fill a cache line. A lane should have several loads, and more of
    // them if that leaves enough blocks.
    const index_t neighbours = innermost ? std::min<index_t>(groups, channels > 1 ? 8 : 32) : 1;
    const index_t window = loads[0] * loads[1] * loads[2];
    const index_t lane_loads = std::clamp<index_t>(
        capped_product(columns, window) / (enough_blocks * block_threads), 4, 32);
    int spare = std::min(floor_log2(block_threads / neighbours), floor_log2(window / lane_loads));
    for (const std::size_t a : {2U, 1U, 0U}) {
      axis_bits[a] = std::min(spare, floor_log2(loads[a]));
      spare -= axis_bits[a];
      lane_bits += axis_bits[a];
    }
    column_bits = floor_log2(block_threads) - lane_bits;
    for (std::size_t axis = 1; axis < 5; ++axis) extents[axis] = axis == 1 ? groups : sizes[axis];
  }

  index_t blocks() const { return ceil_div(columns, index_t{1} << column_bits); }

  bool channels_innermost;
  int axis_bits[3]{};
  int lane_bits = 0;
  int column_bits = 0;
  index_t columns = 0;  // in all blocks
  divisor extents[5];   // of the columns
};

template <class T>
struct window_sums {
  strided<const T> source;
  strided<T> target;
  axis_map maps[3];
  double global_weight;  // 0 unless the pooling is global, which spares evaluating the maps
  thread_table table;
  window_chunks chunks;
  divisor chunk_count;
  double* partial;  // [row-major target][chunk], if there are several chunks
};

// A map's code is long, and inlining it for each axis would take most of the compile time.
inline __device__ __noinline__ interval sources_of(const axis_map& map, index_t target) {
  return map.sources_of(target);
}
inline __device__ __noinline__ double weight_of(const axis_map& map, index_t target,
                                                index_t source) {
  return map.weight(target, source);
}

/// Adds one lane's share of a row, `count` loads `step` elements apart, to `totals`.
/// A load has `Loaded` elements, which are either `Kept` channels or all of one.
template <class T, int Loaded, int Kept>
__device__ __forceinline__ void add_row(const T* cell, index_t step, index_t count,
                                        double (&totals)[Kept]) {
#pragma unroll 1
  for (index_t first = 0; first < count; first += run_loads) {
    const auto filled = static_cast<int>(min(count - first, index_t{run_loads}));
    raw_packet<T, Loaded> values[run_loads];
#pragma unroll
    for (int i = 0; i < run_loads; ++i) {
      if (i < filled) values[i].load(cell);
      cell = advanced(cell, step);
    }
    accumulator_t<T> sums[Loaded]{};
#pragma unroll
    for (const auto& value : values) {
#pragma unroll
      for (int j = 0; j < Loaded; ++j) sums[j] += value[j];
    }
#pragma unroll
    for (int j = Kept; j < Loaded; ++j) sums[0] += sums[j];
#pragma unroll
    for (int j = 0; j < Kept; ++j) totals[j] += sums[j];
  }
}

template <class T, loading Load>
__global__ void __launch_bounds__(block_threads)
    sum_windows(const __grid_constant__ window_sums<T> p) {
  constexpr int channels = Load == loading::channel_packet ? packet_size<T> : 1;
  constexpr int cells = Load == loading::width_packet ? packet_size<T> : 1;
  const thread_table& table = p.table;
  const int own = thread_index();
  const int lane_step = table.channels_innermost ? 1 << table.column_bits : 1;
  const int lane =
      table.channels_innermost ? own >> table.column_bits : own & ((1 << table.lane_bits) - 1);
  int block = static_cast<int>(blockIdx.x);
  const int chunk = p.chunk_count.peel(block);
  index_t rest = (index_t{block} << table.column_bits) +
                 (table.channels_innermost ? own & (lane_step - 1) : own >> table.lane_bits);
  const bool has_column = rest < table.columns;
  index_t at[5]{};
  if (table.channels_innermost) at[1] = table.extents[1].peel(rest);
  if (p.global_weight == 0) {
#pragma unroll
    for (int axis = 4; axis >= 2; --axis) at[axis] = table.extents[axis].peel(rest);
  }
  if (!table.channels_innermost) at[1] = table.extents[1].peel(rest);
  at[0] = rest;
  at[1] *= channels;

  admit_next_kernel();
  double totals[channels]{};
  double weight = p.global_weight == 0 ? 1 : p.global_weight;
  if (has_column) {
    interval box[3];  // from this lane's first cell
    int lane_digits = lane;
#pragma unroll
    for (int a = 2; a >= 0; --a) {
      box[a] = {0, p.source.sizes[a + 2]};
      if (p.global_weight == 0) {
        box[a] = sources_of(p.maps[a], at[a + 2]);
        if (Load != loading::weighted_cell && !box[a].empty()) {
          weight *= weight_of(p.maps[a], at[a + 2], box[a].begin);
        }
      }
      box[a] = p.chunks.part(a, box[a], chunk);
      box[a].begin += (lane_digits & ((1 << table.axis_bits[a]) - 1)) * (a == 2 ? cells : 1);
      lane_digits >>= table.axis_bits[a];
    }
    const int lanes = 1 << table.axis_bits[2];
    const index_t loads = (box[2].size() / cells + lanes - 1) >> table.axis_bits[2];
#pragma unroll 1
    for (index_t d = box[0].begin; d < box[0].end; d += 1 << table.axis_bits[0]) {
#pragma unroll 1
      for (index_t h = box[1].begin; h < box[1].end; h += 1 << table.axis_bits[1]) {
        if constexpr (Load == loading::weighted_cell) {
          double sum = 0;
          for (index_t w = box[2].begin; w < box[2].end; w += lanes) {
            sum += weight_of(p.maps[2], at[4], w) * widen(*p.source.at(at[0], at[1], d, h, w));
          }
          totals[0] += weight_of(p.maps[0], at[2], d) * weight_of(p.maps[1], at[3], h) * sum;
        } else {
          add_row<T, channels * cells>(p.source.at(at[0], at[1], d, h, box[2].begin),
                                       p.source.strides[4] * cells * lanes, loads, totals);
        }
      }
    }
  }

  __shared__ double tree[channels][block_threads];
#pragma unroll 1
  for (int distance = (1 << table.lane_bits) / 2; distance > 0; distance /= 2) {
    if (distance * lane_step < warp_size) {
#pragma unroll
      for (double& total : totals)
        total += __shfl_down_sync(whole_warp, total, distance * lane_step);
      continue;
    }
    // Each lane writes once, as it leaves the tree, so one barrier serves each level.
    if (lane >= distance && lane < 2 * distance) {
#pragma unroll
      for (int c = 0; c < channels; ++c) tree[c][own] = totals[c];
    }
    __syncthreads();
    if (lane < distance) {
#pragma unroll
      for (int c = 0; c < channels; ++c) totals[c] += tree[c][own + distance * lane_step];
    }
  }
  if (lane > 0 || !has_column) return;
  const auto& sizes = p.target.sizes;
#pragma unroll
  for (int c = 0; c < channels; ++c) {
    if (p.chunks.count() == 1) {
      *p.target.at(at[0], at[1] + c, at[2], at[3], at[4]) =
          gpu::narrow<T>(static_cast<accumulator_t<T>>(weight * totals[c]));
    } else {
      const index_t plane = at[0] * sizes[1] + at[1] + c;
      const index_t cell = ((plane * sizes[2] + at[2]) * sizes[3] + at[3]) * sizes[4] + at[4];
      p.partial[cell * p.chunks.count() + chunk] = weight * totals[c];
    }
  }
}

/// A team of `lanes`, a power of two within a warp, adds the chunks of one of `count` targets.
template <class T>
__global__ void __launch_bounds__(block_threads)
    add_chunks(const double* partial, int chunks, int lanes, int count, const strided<T> target) {
  const int number = static_cast<int>(grid_index()) / lanes;
  const int lane = thread_index() % lanes;
  await_previous_kernel();
  double total = 0;
#pragma unroll 4
  for (int chunk = lane; chunk < chunks && number < count; chunk += lanes)
    total += partial[number * chunks + chunk];
  total = warp_reduce(total, add{}, lanes);
  if (lane > 0 || number >= count) return;
  T* cell = target.data;
  auto rest = static_cast<unsigned>(number);
#pragma unroll
  for (int axis = 4; axis >= 0; --axis) {
    const auto size = static_cast<unsigned>(target.sizes[axis]);
    cell += rest % size * target.strides[axis];
    rest /= size;
  }
  *cell = gpu::narrow<T>(static_cast<accumulator_t<T>>(total));
}

template <class T>
loading choose_loading(const resample_problem<T>& p) {
  if (!is_uniform(p.maps)) return loading::weighted_cell;
  if (holds_packets(p.source, 1)) return loading::channel_packet;
  const bool whole_rows = p.maps[2].is_global() && !p.maps[2].transposed;
  return whole_rows && holds_packets(p.source, 4) ? loading::width_packet : loading::cell;
}

template <class T>
thread_table table_for(const resample_problem<T>& p, loading load) {
  return {p.maps, p.target.sizes, load == loading::channel_packet ? packet_size<T> : 1,
          load == loading::width_packet ? packet_size<T> : 1, channels_lie_closest(p.source)};
}

/// Chunks give a device enough blocks, as long as each thread keeps a whole run of packets. They
/// must not depend on a pointer's alignment, since a workspace serves for any.
template <class T>
window_chunks choose_chunks(resample_problem<T> p) {
  p.source.data = nullptr;
  const index_t blocks = table_for(p, choose_loading(p)).blocks();
  const index_t taps = p.maps[0].taps() * p.maps[1].taps() * p.maps[2].taps();
  const index_t runs = capped_product(p.target.size(), taps) / (run_loads * packet_size<T>);
  return {p.maps, std::min(enough_blocks, runs / block_threads) / blocks};
}

template <class T>
void run_long_windows(const cuda& on, const resample_problem<T>& p) {
  const window_chunks chunks = choose_chunks(p);
  scratch_layout layout;
  const auto partial =
      layout.reserve<double>(chunks.count() > 1 ? p.target.size() * chunks.count() : 0);
  enqueue(p.operation, on, layout, [&](const queue& work) {
    const loading load = choose_loading(p);
    const auto& [d, h, w] = p.maps;
    const double global_weight =
        is_global(p.maps) ? d.weight(0, 0) * h.weight(0, 0) * w.weight(0, 0) : 0;
    const window_sums<T> sums{p.source,           p.target, {d, h, w},      global_weight,
                              table_for(p, load), chunks,   chunks.count(), work(partial)};
    const std::array kernels{sum_windows<T, loading::cell>, sum_windows<T, loading::weighted_cell>,
                             sum_windows<T, loading::width_packet>,
                             sum_windows<T, loading::channel_packet>};
    work.launch(kernels[static_cast<std::size_t>(load)],
                {sums.table.blocks() * chunks.count(), block_threads}, sums);
    if (chunks.count() == 1) return;
    const auto count = static_cast<int>(chunks.count());
    const auto lanes =
        static_cast<int>(std::bit_floor(static_cast<unsigned>(std::min(count / 2, warp_size))));
    work.launch(add_chunks<T>, strided_launch(p.target.size() * lanes, block_threads).early(),
                work(partial), count, lanes, static_cast<int>(p.target.size()), p.target);
  });
}

}  // namespace gradkern::detail::gpu::resampling
