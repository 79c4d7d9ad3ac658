// Pooling for any window and any strides, straight from global memory.
//
// The backward has two steps. The first notes the label of each window's winner. In the second,
// each cell of dx gathers from the windows that note its own label, so overlap needs no atomics.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gradkern/cuda/pool/quads.cuh"
#include "gradkern/cuda/pool/strays.cuh"

namespace gradkern::detail::gpu::pooling {

inline constexpr int direct_threads = 256;

/// How labels are noted. With `int`, they are places in the window's span, and fit a byte.
template <class Index>
using note = std::conditional_t<std::is_same_v<Index, int>, std::uint8_t, index_t>;

template <class Index>
struct sliding_windows {
  sliding_axis<Index> axes[3];
  quad_order outputs;
  /// A label is a row-major position, in the window's span or else in the volume.
  bool labels_in_span;

  /// `label` so far, with one more coordinate.
  __device__ __forceinline__ Index extend(Index label, int a, Index window, Index cell) const {
    return labels_in_span ? label * axes[a].span + (cell - axes[a].start_of(window))
                          : label * axes[a].in + cell;
  }
};

/// What to write about each winner. The null ones are skipped.
template <class T, class Index>
struct winner_outputs {
  quad_tensor<T> y;
  quad_tensor<index_t> indices;
  quad<note<Index>>* notes = nullptr;
};

template <class T, class Index>
__global__ void __launch_bounds__(direct_threads)
    scan_windows(const sliding_windows<Index> g, const quad_tensor<const T> x,
                 const winner_outputs<T, Index> out) {
  if (grid_index() >= g.outputs.count) return;
  const auto own = g.outputs.place(static_cast<Index>(grid_index()));
  index_range<Index> cells[3];
  Index first_label = 0;
  bool empty = false;
#pragma unroll
  for (int a = 0; a < 3; ++a) {
    cells[a] = g.axes[a].cells_of(own.at[a]);
    empty = empty || cells[a].begin >= cells[a].end;
    first_label = empty ? no_index : g.extend(first_label, a, own.at[a], cells[a].begin);
  }
  winner<T, Index> best[quad_size];
#pragma unroll
  for (int i = 0; i < quad_size; ++i) best[i].label = first_label;

#pragma unroll 1
  for (Index d = cells[0].begin; d < cells[0].end && !empty; d += g.axes[0].tap_step()) {
#pragma unroll 1
    for (Index h = cells[1].begin; h < cells[1].end; h += g.axes[1].tap_step()) {
      const T* row = x.at(own.n, own.c, d, h, 0);
      const Index label =
          g.extend(g.extend(g.extend(0, 0, own.at[0], d), 1, own.at[1], h), 2, own.at[2], 0);
#pragma unroll 1
      for (Index w = cells[2].begin; w < cells[2].end; w += g.axes[2].tap_step()) {
        const quad<T> values = x.load(row + w * x.strides[4], own.channels);
#pragma unroll
        for (int i = 0; i < quad_size; ++i) best[i].challenge(values[i], label + w);
      }
    }
  }

  quad<T> values;
  quad<index_t> positions;
  quad<note<Index>> notes;
#pragma unroll
  for (int i = 0; i < quad_size; ++i) {
    values[i] = gpu::narrow<T>(best[i].value);
    positions[i] = best[i].label;
    notes[i] = static_cast<note<Index>>(best[i].label);
  }
  if (out.y.data != nullptr) out.y.store(out.y.at(own), own.channels, values);
  if (out.indices.data != nullptr) out.indices.store(out.indices.at(own), own.channels, positions);
  if (out.notes != nullptr) out.notes[grid_index()] = notes;
}

template <class Index>
__global__ void __launch_bounds__(direct_threads)
    note_indices(const sliding_windows<Index> g, const quad_tensor<const index_t> indices,
                 quad<note<Index>>* notes, const stray_flags strays) {
  if (grid_index() >= g.outputs.count) return;
  const auto own = g.outputs.place(static_cast<Index>(grid_index()));
  const quad<index_t> positions = indices.load(indices.at(own), own.channels);
  const index_t volume_size = g.axes[0].in * g.axes[1].in * g.axes[2].in;
  quad<note<Index>> found;
#pragma unroll
  for (int i = 0; i < quad_size; ++i) {
    found[i] = static_cast<note<Index>>(no_index);
    if (i >= own.channels || !is_below(positions[i], volume_size)) continue;
    Index cell[3]{static_cast<Index>(positions[i])};
    cell[2] = g.axes[2].cells.peel(cell[0]);
    cell[1] = g.axes[1].cells.peel(cell[0]);
    Index label = 0;
    bool spanned = true;
#pragma unroll
    for (int a = 0; a < 3; ++a) {
      spanned = spanned && is_below(cell[a] - g.axes[a].start_of(own.at[a]), g.axes[a].span);
      if (spanned) label = g.extend(label, a, own.at[a], cell[a]);
    }
    if (spanned) {
      found[i] = static_cast<note<Index>>(label);
    } else {
      strays.raise(own.n * g.outputs.channels + own.c + i, positions[i]);
    }
  }
  notes[grid_index()] = found;
}

template <class T, class Index>
__global__ void __launch_bounds__(direct_threads)
    gather_gradients(const sliding_windows<Index> g, const quad_order inputs,
                     const quad<note<Index>>* notes, const quad_tensor<const T> dy,
                     const quad_tensor<T> dx) {
  if (grid_index() >= inputs.count) return;
  const auto own = inputs.place(static_cast<Index>(grid_index()));
  index_range<Index> windows[3];
#pragma unroll
  for (int a = 0; a < 3; ++a) windows[a] = g.axes[a].windows_over(own.at[a]);
  const auto note_step = [&](int axis) { return static_cast<Index>(g.outputs.strides[axis]); };
  notes += own.n * note_step(0) + own.c / quad_size * note_step(1);

  accumulator_t<T> sums[quad_size]{};
#pragma unroll 1
  for (Index d = windows[0].begin; d < windows[0].end; ++d) {
#pragma unroll 1
    for (Index h = windows[1].begin; h < windows[1].end; ++h) {
      const T* row = dy.at(own.n, own.c, d, h, 0);
      const Index row_label = g.extend(g.extend(0, 0, d, own.at[0]), 1, h, own.at[1]);
#pragma unroll 1
      for (Index w = windows[2].begin; w < windows[2].end; ++w) {
        const auto label = static_cast<note<Index>>(g.extend(row_label, 2, w, own.at[2]));
        const quad<note<Index>> noted =
            notes[d * note_step(2) + h * note_step(3) + w * note_step(4)];
        const quad<T> gradients = dy.load(row + w * dy.strides[4], own.channels);
#pragma unroll
        for (int i = 0; i < quad_size; ++i) {
          if (noted[i] == label) sums[i] += gpu::widen(gradients[i]);
        }
      }
    }
  }
  quad<T> values;
#pragma unroll
  for (int i = 0; i < quad_size; ++i) values[i] = gpu::narrow<T>(sums[i]);
  dx.store(dx.at(own), own.channels, values);
}

}  // namespace gradkern::detail::gpu::pooling
