// How the kernels for short windows share out the target, and find their taps.
//
// A thread takes one *item* at a time: some channels of a cell or some cells of a row, in a few
// neighbouring rows, which share the work of finding the item's coordinates. The target is cut into
// *regions*, each small enough that 32 bits count its items, and that shared memory holds the taps
// of its three axes. A usual tensor is one region. A block tabulates its region's taps once, and
// then takes a long run of items, so the grid is a single wave. That keeps the maps' f64 arithmetic
// out of the loops, and costs neither scratch memory nor a second launch.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

#include "gradkern/cuda/index.cuh"
#include "gradkern/cuda/packets.cuh"
#include "gradkern/cuda/queue.cuh"
#include "gradkern/ops/resample/forms.hpp"

namespace gradkern::detail::gpu::resampling {

inline constexpr int block_threads = 256;

/// The blocks on each multiprocessor. Four leave a thread 64 registers, and a kernel that would
/// spill from those takes three.
constexpr int resident_blocks(bool is_large) {
  return is_large ? 3 : 4;
}

inline constexpr index_t max_item_rows = 6;  // a table always has room for these
inline constexpr index_t table_bytes = 24 << 10;

/// The sources of one target along one axis.
struct alignas(16) tap_run {
  index_t offset;  // of the first, in elements
  int count;
  int weights;  // where theirs start in the table
};

/// What a thread takes at a time.
struct item_shape {
  int resident_blocks;  // of the kernel
  int channels = 1;
  int cells = 1;                    // along the width
  bool channels_innermost = false;  // the order of items among threads
  bool keeps_column = false;        // whether all of a thread's items lie at one width
};

template <class T>
struct region_plan {
  region_plan(const resample_problem<T>& p, const item_shape& item, const device_limits& device)
      : source(p.source),
        target(p.target),
        cells(item.cells),
        channels_innermost(item.channels_innermost) {
    for (std::size_t a = 0; a < 3; ++a) {
      maps[a] = p.maps[a];
      pitch = std::max(pitch, static_cast<int>(maps[a].taps()) | 1);
    }
    const auto entry_bytes = index_t{sizeof(tap_run)} + pitch * index_t{sizeof(accumulator_t<T>)};
    const index_t axis_entries = table_bytes / entry_bytes / 3;
    const index_t wave = index_t{item.resident_blocks} * device.multiprocessors;
    const index_t each = p.target.size() / (item.channels * item.cells * block_threads * wave);
    rows = static_cast<int>(even_piece(p.target.sizes[3], std::min(each / 2, max_item_rows)));
    const std::array<index_t, 5> units{1, item.channels, 1, rows, item.cells};
    index_t region_items = 1;
    index_t region_count = 1;
    for (const std::size_t axis : {4U, 3U, 2U, 1U, 0U}) {
      extents[axis] = ceil_div(p.target.sizes[axis], units[axis]);
      index_t most = (index_t{1} << 30) / region_items;
      if (axis >= 2) most = std::min(most, axis_entries / units[axis]);
      if (axis == 4 && item.keeps_column) most = std::min<index_t>(most, block_threads);
      sizes[axis] = even_piece(extents[axis], most);
      regions[axis] = ceil_div(extents[axis], sizes[axis].value());
      region_items *= sizes[axis].value();
      region_count *= regions[axis].value();
    }
    items = static_cast<int>(region_items);
    if (item.keeps_column) step -= block_threads % size(4);
    block_items = static_cast<int>(
        round_up(ceil_div(items, std::max<index_t>(wave / region_count, 1)), step));
    region_blocks = ceil_div(items, block_items);
    launch = {region_count * region_blocks.value(), block_threads, entries() * entry_bytes};
  }

  GRADKERN_HOST_DEVICE int size(int axis) const { return static_cast<int>(sizes[axis].value()); }
  /// The table lists the targets of the depth, then the height, then the width.
  GRADKERN_HOST_DEVICE int first_entry(int axis) const {
    return (axis > 2 ? size(2) : 0) + (axis > 3 ? size(3) * rows : 0);
  }
  GRADKERN_HOST_DEVICE int entries() const { return first_entry(4) + size(4) * cells; }

  strided<const T> source;
  strided<T> target;
  axis_map maps[3];
  int cells;
  int rows = 1;  // in an item
  bool channels_innermost;
  int pitch = 1;         // of a target's weights: odd, so that neighbours fall in different banks
  index_t extents[5]{};  // items in the tensor
  divisor sizes[5];      // items in a region
  divisor regions[5];
  divisor region_blocks;
  int items = 0;  // in a region
  int block_items = 0;
  int step = block_threads;  // between a thread's items
  launch_shape launch;
};

/// A block's region. Every thread of the block must construct it.
template <class T>
class block_region {
  using scalar = accumulator_t<T>;

 public:
  __device__ __forceinline__ explicit block_region(const region_plan<T>& plan)
      : plan_(plan), runs_(dynamic_shared<tap_run>()) {
    int number = static_cast<int>(blockIdx.x);
    first_item_ = plan.region_blocks.peel(number) * plan.block_items;
#pragma unroll
    for (int axis = 4; axis >= 0; --axis) {
      origin_[axis] = index_t{plan.regions[axis].peel(number)} * plan.size(axis);
      sizes_[axis] =
          static_cast<int>(min(plan.extents[axis] - origin_[axis], plan.sizes[axis].value()));
    }
    rows_ = static_cast<int>(
        min(plan.target.sizes[3] - origin_[3] * plan.rows, index_t{sizes_[3]} * plan.rows));
    for (int entry = thread_index(); entry < plan.entries(); entry += block_threads) {
      const int axis = entry < plan.first_entry(3) ? 2 : entry < plan.first_entry(4) ? 3 : 4;
      const index_t first = axis == 2   ? origin_[2]
                            : axis == 3 ? origin_[3] * plan.rows
                                        : origin_[4] * plan.cells;
      const index_t cell = first + entry - plan.first_entry(axis);
      if (cell >= plan.target.sizes[axis]) continue;
      const interval sources = plan.maps[axis - 2].tabulate(cell, weights() + entry * plan.pitch);
      runs_[entry] = {sources.begin * plan.source.strides[axis], static_cast<int>(sources.size()),
                      entry * plan.pitch};
    }
    __syncthreads();
  }

  /// The region's first item along `axis`, and how many it has there.
  __device__ __forceinline__ index_t origin(int axis) const {
    return origin_[axis];
  }
  __device__ __forceinline__ int size(int axis) const {
    return sizes_[axis];
  }

  /// The rows of the items that are number `item` along the height: fewer at the tensor's end.
  __device__ __forceinline__ int rows_of(int item) const {
    return min(plan_.rows, rows_ - item * plan_.rows);
  }

  /// The taps of the region's target number `cell` along `axis`, which is 2, 3 or 4.
  __device__ __forceinline__ tap_run taps(int axis, int cell) const {
    return runs_[plan_.first_entry(axis) + cell];
  }
  __device__ __forceinline__ scalar weight(const tap_run& run, int tap) const {
    return weights()[run.weights + tap];
  }

  /// Calls `body(at)` for each of this thread's items, with its five coordinates in the region.
  template <class Body>
  __device__ __forceinline__ void for_each_item(const Body& body) const {
    const int end = first_item_ + min(plan_.block_items, plan_.items - first_item_);
#pragma unroll 1
    for (int item = first_item_ + thread_index(); item < end; item += plan_.step) {
      int at[5];
      int rest = item;
      if (plan_.channels_innermost) at[1] = plan_.sizes[1].peel(rest);
#pragma unroll
      for (int axis = 4; axis >= 2; --axis) at[axis] = plan_.sizes[axis].peel(rest);
      if (!plan_.channels_innermost) at[1] = plan_.sizes[1].peel(rest);
      at[0] = rest;
      bool inside = true;
#pragma unroll
      for (int axis = 0; axis < 5; ++axis) inside &= at[axis] < sizes_[axis];
      if (inside) body(at);
    }
  }

 private:
  __device__ __forceinline__ scalar* weights() const {
    return reinterpret_cast<scalar*>(runs_ + plan_.entries());
  }

  const region_plan<T>& plan_;
  tap_run* runs_;
  index_t origin_[5];
  int sizes_[5];
  int rows_;
  int first_item_;
};

/// `count * stride`. A count that is known not to be negative takes two instructions, and not four.
__device__ __forceinline__ index_t times(int count, index_t stride) {
  return index_t{static_cast<unsigned>(count)} * stride;
}

}  // namespace gradkern::detail::gpu::resampling
