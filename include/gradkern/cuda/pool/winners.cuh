// The two sources of the winners of a quad of windows: a scan of x, and recorded indices. Each has
// `labels`, which is all that the backward kernels ask of it.
#pragma once

#include <cmath>

#include "gradkern/cuda/pool/out_of_window.cuh"
#include "gradkern/cuda/pool/quads.cuh"
#include "gradkern/cuda/pool/windows.cuh"

namespace gradkern::detail::gpu::pooling {

/// The last NaN so far, or else the first maximum.
template <class S, class Index>
struct winner {
  S value;
  Index label;

  __device__ __forceinline__ void update(S later, Index its_label) {
    if (later > value || isnan(later)) *this = {later, its_label};
  }

  /// Combines this with the winner of other cells of the window. The two are first put in row-major
  /// order, on which the rules for ties and NaN depend.
  __device__ __forceinline__ void merge(const winner& other) {
    if (other.label == no_index) return;
    const bool is_later = label != no_index && other.label > label;
    winner first = is_later ? *this : other;
    const winner second = is_later ? other : *this;
    if (second.label != no_index) first.update(second.value, second.label);
    *this = first;
  }
};

template <class T, class Access>
struct winners_in_input {
  using index = typename Access::index;
  using found = winner<accumulator_t<T>, index>;

  /// Scans a quad's windows together with the other lanes that share it. They all get the result.
  __device__ __forceinline__ void scan(const sliding_windows<index>& g,
                                       const quad_grid<Access>& grid,
                                       const quad_position<index>& own,
                                       found (&best)[quad_size]) const {
    scan_part(g, own, grid.lane(), grid.lanes(), best);
#pragma unroll 1
    for (int distance = 1; distance < grid.lanes(); distance *= 2) {
#pragma unroll
      for (found& each : best) {
        each.merge({__shfl_xor_sync(whole_warp, each.value, distance),
                    __shfl_xor_sync(whole_warp, each.label, distance)});
      }
    }
  }

  /// Takes every `parts`th tap of each row of the window.
  __device__ __forceinline__ void scan_part(const sliding_windows<index>& g,
                                            const quad_position<index>& own, int part, int parts,
                                            found (&best)[quad_size]) const {
    const sliding_axis<index>(&axes)[3] = g.axes;
    index_range<index> cells[3];
#pragma unroll
    for (int a = 0; a < 3; ++a) cells[a] = axes[a].cells_of(own.at[a]);
    cells[2].begin += part * axes[2].dilation;
    const bool empty = cells[0].begin >= cells[0].end || cells[1].begin >= cells[1].end ||
                       cells[2].begin >= cells[2].end;
    const index first =
        empty ? no_index : g.number({cells[0].begin, cells[1].begin, cells[2].begin});
#pragma unroll
    for (found& each : best) each = {-static_cast<accumulator_t<T>>(INFINITY), first};
    if (empty) return;

    const auto channels = x.of(own);
    const index tap_step = parts * axes[2].dilation;
#pragma unroll 1
    for (index d = cells[0].begin; d < cells[0].end; d += axes[0].dilation) {
#pragma unroll 1
      for (index h = cells[1].begin; h < cells[1].end; h += axes[1].dilation) {
        const index row = g.number({d, h, 0});
#pragma unroll 1
        for (index w = cells[2].begin; w < cells[2].end; w += tap_step) {
          const quad<T> values = channels.load(x.offset({d, h, w}));
#pragma unroll
          for (int i = 0; i < quad_size; ++i) best[i].update(gpu::widen(values[i]), row + w);
        }
      }
    }
#pragma unroll
    for (found& each : best) each.label -= g.base(own.at);
  }

  __device__ __forceinline__ quad<index> labels(const sliding_windows<index>& g,
                                                const quad_grid<Access>& grid,
                                                const quad_position<index>& own) const {
    found best[quad_size];
    scan(g, grid, own, best);
    return {best[0].label, best[1].label, best[2].label, best[3].label};
  }

  quad_tensor<const T, Access> x;
};

template <class Access>
struct winners_in_indices {
  using index = typename Access::index;

  /// An index inside the volume, but outside its window's frame, has no label. It is flagged for
  /// out_of_window.cuh.
  __device__ __forceinline__ quad<index> labels(const sliding_windows<index>& g,
                                                const quad_grid<Access>& grid,
                                                const quad_position<index>& own) const {
    const quad<index_t> positions = indices.load(own);
    const index_t volume_size = g.axes[0].in * g.axes[1].in * g.axes[2].in;
    quad<index> found;
    bool any_outside = false;
#pragma unroll
    for (int i = 0; i < quad_size; ++i) {
      const bool valid = is_below(positions[i], volume_size);
      index cell[3];
      g.locate(valid ? static_cast<index>(positions[i]) : 0, cell);
      bool framed = valid;
#pragma unroll
      for (int a = 0; a < 3; ++a) {
        framed &= is_below(cell[a] - g.axes[a].start_of(own.at[a]), g.axes[a].frame);
      }
      found[i] = framed ? g.number(cell) - g.base(own.at) : no_index;
      any_outside |= valid && !framed;
    }
    if (!any_outside) return found;
#pragma unroll
    for (int i = 0; i < quad_size; ++i) {
      if (found[i] == no_index && is_below(positions[i], volume_size)) {
        out_of_window.raise(grid.volume_of(own, i), positions[i]);
      }
    }
    return found;
  }

  quad_tensor<const index_t, Access> indices;
  out_of_window_indices out_of_window;
};

}  // namespace gradkern::detail::gpu::pooling
