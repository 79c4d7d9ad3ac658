// The geometry of the direct kernels, in which a thread takes a quad: four channels of one
// position. The four share all their index arithmetic, and in channels-last each access as well.
#pragma once

#include <algorithm>
#include <cstdlib>

#include "gradkern/cuda/pool/winner.cuh"

namespace gradkern::detail::gpu::pooling {

inline constexpr int quad_size = 4;

template <class T>
using quad = packet<std::remove_const_t<T>, quad_size>;

template <class Index>
struct quad_place {
  Index n, c;  // the first channel
  Index at[3];
  int channels;  // fewer than four only at the end
};

/// Numbers the quads of a tensor, so that neighbouring threads take neighbours in memory.
struct quad_order {
  quad_order(const std::array<index_t, 5>& sizes, bool channels_inside)
      : channels(sizes[1]),
        groups(ceil_div(channels, quad_size)),
        extent{sizes[2], sizes[3], sizes[4]},
        channels_first(!channels_inside) {
    index_t stride = channels_inside ? groups.value() : 1;
    for (std::size_t axis = 4; axis >= 2; --axis) {
      strides[axis] = stride;
      stride *= sizes[axis];
    }
    strides[1] = channels_inside ? 1 : stride;
    strides[0] = channels_inside ? stride : stride * groups.value();
    count = sizes[0] * strides[0];
  }

  template <class Index>
  __device__ __forceinline__ quad_place<Index> place(Index number) const {
    quad_place<Index> found{};
    if (!channels_first) found.c = quad_size * groups.peel(number);
#pragma unroll
    for (int a = 2; a >= 0; --a) found.at[a] = extent[a].peel(number);
    if (channels_first) found.c = quad_size * groups.peel(number);
    found.n = number;
    found.channels =
        static_cast<int>(min(static_cast<Index>(channels) - found.c, Index{quad_size}));
    return found;
  }

  index_t channels;
  divisor groups;
  divisor extent[3];
  bool channels_first;
  index_t strides[5]{};  // of the numbers, by n, group, d, h and w
  index_t count = 0;
};

template <class T>
bool has_channels_inside(const volume<T>& v) {
  index_t nearest = 0;
  for (std::size_t axis = 2; axis < 5; ++axis) {
    if (v.sizes[axis] > 1) nearest = std::abs(v.strides[axis]);
  }
  return v.sizes[1] > 1 && (nearest == 0 || std::abs(v.strides[1]) < nearest);
}

/// A tensor that is read or written a quad at a time.
template <class T>
struct quad_tensor : strided<T> {
  quad_tensor() = default;
  quad_tensor(const volume<T>& v) : strided<T>(v), packed(holds_packets(v, 1, quad_size)) {}

  using strided<T>::at;

  template <class Index>
  __device__ __forceinline__ T* at(const quad_place<Index>& p) const {
    return strided<T>::at(p.n, p.c, p.at[0], p.at[1], p.at[2]);
  }

  /// Missing channels repeat the first.
  __device__ __forceinline__ quad<T> load(const T* cell, int channels) const {
    if (packed) return load_packet<quad_size>(cell);
    quad<T> values;
#pragma unroll
    for (int i = 0; i < quad_size; ++i) values[i] = cell[i < channels ? i * this->strides[1] : 0];
    return values;
  }

  __device__ __forceinline__ void store(T* cell, int channels, const quad<T>& values) const {
    if (packed) return store_packet(cell, values);
#pragma unroll
    for (int i = 0; i < quad_size; ++i) {
      if (i < channels) cell[i * this->strides[1]] = values[i];
    }
  }

  bool packed = false;
};

template <class Index>
struct index_range {
  Index begin, end;
};

/// A `window_axis` with the sizes that it joins, in numbers that fit `Index`.
template <class Index>
struct sliding_axis {
  sliding_axis() = default;
  sliding_axis(const window_axis& w, index_t in_size, index_t out_size)
      : in(static_cast<Index>(in_size)),
        out(static_cast<Index>(out_size)),
        span(static_cast<Index>(w.span())),
        padding(static_cast<Index>(w.padding)),
        stride(w.stride),
        dilation(w.dilation),
        cells(std::max<index_t>(in_size, 1)) {}

  __device__ __forceinline__ Index start_of(Index window) const {
    return window * static_cast<Index>(stride.value()) - padding;
  }
  __device__ __forceinline__ Index tap_step() const { return static_cast<Index>(dilation.value()); }

  /// From the first cell that a window reads, to beyond its last.
  __device__ __forceinline__ index_range<Index> cells_of(Index window) const {
    const Index start = start_of(window);
    const Index skipped = dilation.quotient(max(-start, Index{0}) + tap_step() - 1);
    return {start + skipped * tap_step(), min(start + span, in)};
  }

  /// The windows that span a cell.
  __device__ __forceinline__ index_range<Index> windows_over(Index cell) const {
    const Index padded = cell + padding;
    return {padded < span ? 0 : stride.quotient(padded - span) + 1,
            min(stride.quotient(padded) + 1, out)};
  }

  Index in, out, span, padding;
  divisor stride, dilation;
  divisor cells;  // `in` again
};

}  // namespace gradkern::detail::gpu::pooling
