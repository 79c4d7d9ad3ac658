// Pooling without overlap, a tile to a block. x and dx pass through shared memory, so that they
// move in aligned packets whatever the window, the width and the layout.
#pragma once

#include "gradkern/cuda/pool/strays.cuh"
#include "gradkern/cuda/pool/tiling.cuh"

namespace gradkern::detail::gpu::pooling {

/// One of a tile's windows.
struct tile_window {
  int start[5];  // its first tap, from the tile's first cell. It may be in the padding
  int offset;    // the same in shared memory
};

/// This block's tile.
template <class T>
class tile {
 public:
  __device__ __forceinline__ explicit tile(const tiling& plan) : plan_(plan) {
    auto number = static_cast<int>(blockIdx.x);
    index_t out_step = 1;
#pragma unroll
    for (int a = 4; a >= 0; --a) {
      const tile_axis& axis = plan.axes[a];
      const int slot = (a > 0 ? axis.tiles.peel(number) : number) * axis.slots;
      const int start = slot * stride(a) - padding(a);
      corner_[a] = max(start, 0);
      before_[a] = corner_[a] - start;
      cells_[a] = min(start + axis.slots * stride(a), axis.in) - corner_[a];
      windows_ *= max(min(axis.slots, axis.out - slot), 0);
      first_cell_ += corner_[a] * axis.step;
      first_window_ += slot * out_step;
      out_step *= axis.out;
    }
  }

  /// A thread's `k`th window is this far into the tile's part of y, if the tile has that many.
  __device__ __forceinline__ static int place(int k) {
    return thread_index() + k * block_size();
  }
  __device__ __forceinline__ bool has(int k) const {
    return place(k) < windows_;
  }
  template <class U>
  __device__ __forceinline__ U& of_window(U* y, int k) const {
    return (y + first_window_)[place(k)];
  }

  /// One that the tile lacks is replaced by its first.
  __device__ __forceinline__ tile_window window(int k) const {
    int number = has(k) ? place(k) : 0;
    tile_window found{};
#pragma unroll
    for (int a = 4; a >= 0; --a) {
      const int slot = a > 0 ? plan_.axes[a].windows.peel(number) : number;
      found.start[a] = slot * stride(a) - before_[a];
      found.offset += found.start[a] * shared_step(a);
    }
    return found;
  }

  /// The coordinate in x of a window's first tap.
  __device__ __forceinline__ int start_in_x(const tile_window& w, int a) const {
    return corner_[a] + w.start[a];
  }

  /// Where this tile of x or dx lies in shared memory.
  __device__ __forceinline__ T* image_of(const T* tensor) const {
    return dynamic_shared<T>() + misalignment(tensor + first_cell_);
  }
  __device__ __forceinline__ void fetch(const T* x) const {
    for_each_packet([&](index_t global, int shared, int count, int number) {
      stage_packet<toward::shared>(image_of(x) + shared, x + global, count, number);
    });
  }
  __device__ __forceinline__ void flush(T* dx) const {
    for_each_packet([&](index_t global, int shared, int count, int number) {
      stage_packet<toward::global>(dx + global, image_of(dx) + shared, count, number);
    });
  }
  __device__ __forceinline__ void clear() const {
    for (int i = thread_index(); i < plan_.packets; i += block_size()) {
      dynamic_shared<packet<unsigned, 4>>()[i] = {};
    }
  }

  /// The winners in the image of x. A tap's label is its distance from the first, at `label_steps`.
  template <bool Clips>
  __device__ __forceinline__ void scan(const T* image, const tile_window (&own)[windows_per_thread],
                                       const int (&label_steps)[3],
                                       winner<T, int> (&best)[windows_per_thread]) const {
    const auto span = [&](int a) { return plan_.axes[a].kernel * plan_.axes[a].dilation; };
#pragma unroll
    for (int k = 0; k < windows_per_thread; ++k) best[k].label = Clips ? no_index : 0;
#pragma unroll 1
    for (int d = 0; d < span(1); d += plan_.axes[1].dilation) {
#pragma unroll 1
      for (int h = 0; h < span(2); h += plan_.axes[2].dilation) {
#pragma unroll 1
        for (int w = 0; w < span(3); w += plan_.axes[3].dilation) {
          const T* tap = image + (d * shared_step(1) + h * shared_step(2) + w * shared_step(3));
          const int label = d * label_steps[0] + h * label_steps[1] + w * label_steps[2];
#pragma unroll
          for (int k = 0; k < windows_per_thread; ++k) {
            if (Clips && !holds(own[k], d, h, w)) continue;
            if (Clips && best[k].label == no_index) best[k].label = label;
            best[k].challenge(tap[own[k].offset], label);
          }
        }
      }
    }
  }

  __device__ __forceinline__ int shared_step(int a) const {
    return a == 4 ? 1 : plan_.axes[a].shared_step;
  }

 private:
  // The compiler cannot know that the outer and inner axes have no window.
  __device__ __forceinline__ int stride(int a) const {
    return a % 4 == 0 ? 1 : plan_.axes[a].stride;
  }
  __device__ __forceinline__ int padding(int a) const {
    return a % 4 == 0 ? 0 : plan_.axes[a].padding;
  }

  __device__ __forceinline__ bool holds(const tile_window& own, int d, int h, int w) const {
    return is_below(own.start[1] + d, max(cells_[1], 0)) &&
           is_below(own.start[2] + h, max(cells_[2], 0)) &&
           is_below(own.start[3] + w, max(cells_[3], 0));
  }

  /// Calls `visit(run's offset in x, in the image, its length, packet's number in it)`.
  template <class Visit>
  __device__ __forceinline__ void for_each_packet(const Visit& visit) const {
    int length = 0;
    int runs[5];
#pragma unroll
    for (int a = 0; a < 5; ++a) {
      length += (a == plan_.cut ? max(cells_[a], 0) : 0) * shared_step(a);
      runs[a] = a < plan_.cut ? cells_[a] : 1;
    }
#pragma unroll 1
    for (int d = 0; d < runs[1]; ++d) {
#pragma unroll 1
      for (int h = 0; h < runs[2]; ++h) {
#pragma unroll 1
        for (int w = 0; w < runs[3]; ++w) {
          const index_t global = first_cell_ + d * plan_.axes[1].step + h * plan_.axes[2].step +
                                 w * plan_.axes[3].step;
          const int shared = d * shared_step(1) + h * shared_step(2) + w * shared_step(3);
#pragma unroll 1
          for (int i = thread_index(); i < packets_touched<T>(length); i += block_size()) {
            visit(global, shared, length, i);
          }
        }
      }
    }
  }

  const tiling& plan_;
  int corner_[5];  // the first cell
  int before_[5];  // the padding between it and the first slot's start
  int cells_[5];
  int windows_ = 1;
  index_t first_cell_ = 0;
  index_t first_window_ = 0;
};

/// Brings in the tile of x, and finds the winners of this thread's windows.
template <class T>
__device__ __forceinline__ void find_winners(const tiling& plan, const tile<T>& own, const T* x,
                                             const int (&label_steps)[3],
                                             tile_window (&windows)[windows_per_thread],
                                             winner<T, int> (&best)[windows_per_thread]) {
  own.fetch(x);
#pragma unroll
  for (int k = 0; k < windows_per_thread; ++k) windows[k] = own.window(k);
  finish_staging();
  if (!own.has(0)) return;
  if (plan.clips) {
    own.template scan<true>(own.image_of(x), windows, label_steps, best);
  } else {
    own.template scan<false>(own.image_of(x), windows, label_steps, best);
  }
}

/// `indices` may be null.
template <class T>
__global__ void __launch_bounds__(tile_threads)
    pool_tiles(const __grid_constant__ tiling plan, const T* x, T* y, index_t* indices) {
  const tile<T> own(plan);
  const int width = plan.axes[3].in;
  const int plane = plan.axes[2].in * width;
  tile_window windows[windows_per_thread];
  winner<T, int> best[windows_per_thread];
  find_winners(plan, own, x, {plane, width, 1}, windows, best);
#pragma unroll
  for (int k = 0; k < windows_per_thread; ++k) {
    if (!own.has(k)) break;
    own.of_window(y, k) = gpu::narrow<T>(best[k].value);
    if (indices == nullptr) continue;
    const int start = own.start_in_x(windows[k], 1) * plane +
                      own.start_in_x(windows[k], 2) * width + own.start_in_x(windows[k], 3);
    own.of_window(indices, k) = best[k].label == no_index ? no_index : start + best[k].label;
  }
}

template <class T>
__global__ void __launch_bounds__(tile_threads)
    unpool_tiles_by_input(const __grid_constant__ tiling plan, const T* dy, const T* x, T* dx) {
  const tile<T> own(plan);
  T gradients[windows_per_thread]{};
#pragma unroll
  for (int k = 0; k < windows_per_thread; ++k) {
    if (own.has(k)) gradients[k] = own.of_window(dy, k);
  }
  tile_window windows[windows_per_thread];
  winner<T, int> best[windows_per_thread];
  find_winners(plan, own, x, {own.shared_step(1), own.shared_step(2), own.shared_step(3)}, windows,
               best);
  __syncthreads();
  own.clear();
  __syncthreads();
#pragma unroll
  for (int k = 0; k < windows_per_thread; ++k) {
    if (!own.has(k) || best[k].label == no_index) continue;
    own.image_of(dx)[windows[k].offset + best[k].label] = gradients[k];
  }
  __syncthreads();
  own.flush(dx);
}

/// A window owns its whole slot, so an index strays only if it leaves that.
template <class T>
__global__ void __launch_bounds__(tile_threads)
    unpool_tiles_by_indices(const __grid_constant__ tiling plan, const T* dy,
                            const index_t* indices, T* dx, const stray_flags strays) {
  const tile<T> own(plan);
  T gradients[windows_per_thread]{};
  index_t positions[windows_per_thread];
#pragma unroll
  for (int k = 0; k < windows_per_thread; ++k) {
    positions[k] = own.has(k) ? own.of_window(indices, k) : no_index;
    if (own.has(k)) gradients[k] = own.of_window(dy, k);
  }
  own.clear();
  __syncthreads();
  const index_t volume_size = plan.axes[1].in * plan.axes[2].in * plan.axes[3].in;
#pragma unroll
  for (int k = 0; k < windows_per_thread; ++k) {
    if (!is_below(positions[k], volume_size)) continue;
    const tile_window window = own.window(k);
    auto rest = static_cast<int>(positions[k]);
    int offset = window.offset;
    bool in_slot = true;
#pragma unroll
    for (int a = 3; a > 0; --a) {
      const int tap = (a > 1 ? plan.axes[a].cells.peel(rest) : rest) - own.start_in_x(window, a);
      in_slot = in_slot && is_below(tap, plan.axes[a].stride);
      offset += in_slot ? tap * own.shared_step(a) : 0;
    }
    if (in_slot) {
      own.image_of(dx)[offset] = gradients[k];
    } else {
      strays.raise(own.start_in_x(window, 0) * plan.axes[4].in + own.start_in_x(window, 4),
                   positions[k]);
    }
  }
  __syncthreads();
  own.flush(dx);
}

}  // namespace gradkern::detail::gpu::pooling
