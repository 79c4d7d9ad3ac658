// The host's side of a pooling launch: the properties of the windows that decide between kernels,
// the grid of threads, and the parts of a batch that 32-bit offsets can reach.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <limits>
#include <utility>

#include "gradkern/cuda/pool/quads.cuh"
#include "gradkern/cuda/pool/windows.cuh"

namespace gradkern::detail::gpu::pooling {

/// A problem's windows, less any stride or dilation that has no effect.
struct window_properties {
  template <class In, class Out>
  window_properties(const spatial<window_axis>& given, const volume<In>& x, const volume<Out>& y)
      : axes(given),
        in(x.extent()),
        out(y.extent()),
        channels_innermost(has_channels_innermost(x)) {
    for (std::size_t a = 0; a < 3; ++a) {
      window_axis& w = axes[a];
      if (w.kernel == 1) w.dilation = 1;
      if (out[a] == 1) w.stride = w.span();
      const index_t padded = in[a] + w.padding + w.padding_end;
      bound = capped_product(bound, padded + (w.stride - 1) + (w.dilation - 1));
      span_cells = capped_product(span_cells, w.span());
      stride_cells = capped_product(stride_cells, w.stride);
      overlaps |= w.span() > w.stride;
    }
  }

  /// The log2 of the lanes that share one window. Several do where its rows are long and do not
  /// overlap the next window's, since the loads of one lane for each window would not coalesce.
  int lane_bits() const {
    const auto taps = static_cast<std::uint64_t>(std::min(axes[2].kernel, axes[2].stride));
    if (channels_innermost) return taps < 64 ? 0 : 3;
    return taps < 7 ? 0 : std::min(static_cast<int>(std::bit_width(taps)) - 1, 5);
  }

  template <class Index>
  sliding_windows<Index> windows(labelled labels) const {
    return {axes, in, out, labels};
  }

  spatial<window_axis> axes;
  spatial<index_t> in, out;
  bool channels_innermost;
  bool overlaps = false;
  index_t bound = 1;  // no coordinate, label, or count of a volume's cells or windows passes it
  index_t span_cells = 1;    // in the box that a window spans
  index_t stride_cells = 1;  // in a box of one stride on each side
};

/// Several quads to a thread, where that leaves enough threads to keep the device busy.
template <class Access>
quad_grid<Access> grid_for(const std::array<index_t, 5>& sizes, const window_properties& g,
                           const device_limits& device, int lane_bits) {
  constexpr index_t most_quads = 2;
  constexpr index_t busy_threads = 8192;  // for each multiprocessor: a few waves
  const index_t groups = ceil_div(sizes[1], quad_size);
  const index_t threads = sizes[0] * groups * sizes[2] * sizes[3] * sizes[4] << lane_bits;
  const index_t spare = threads / (busy_threads * device.multiprocessors);
  const index_t quads_per_thread =
      even_piece(std::max(sizes[0], groups), std::min(spare, most_quads));
  return {sizes, g.channels_innermost, {static_cast<int>(quads_per_thread), lane_bits}};
}

/// Some samples. If they have one channel, they stand in for channels, to fill the quads.
template <class T>
volume<T> part_of(const volume<T>& v, interval samples) {
  volume<T> part = v.cut(0, samples);
  if (v.sizes[1] == 1) {
    std::swap(part.sizes[0], part.sizes[1]);
    std::swap(part.strides[0], part.strides[1]);
  }
  return part;
}

/// How many samples of `v` the `int` kernels can take in one launch.
template <class T>
index_t samples_in_int(const window_properties& g, const volume<T>& v) {
  constexpr index_t limit = std::numeric_limits<int>::max() / 2;
  index_t reach = 1;
  for (std::size_t axis = 1; axis < 5; ++axis)
    reach += (v.sizes[axis] - 1) * std::abs(v.strides[axis]);
  return limit /
         std::max({reach, capped_product(v.sizes[1], g.bound), std::abs(v.strides[0]), index_t{1}});
}

/// Calls `body(access, samples)` for each part of the batch, with the fastest kernels that suit the
/// tensors. Only whether they are packed depends on the pointers.
template <class Body, class T, class... Others>
void for_each_part(const window_properties& g, bool may_be_int, const Body& body,
                   const volume<T>& first, const Others&... others) {
  const index_t batch = first.sizes[0];
  const index_t most = std::min({samples_in_int(g, first), samples_in_int(g, others)...});
  if (!may_be_int || most == 0) return body(access<index_t, false>{}, interval{0, batch});
  const auto is_packed = [](const auto& v) {
    return v.size() == 0 || holds_packets(v, 1, quad_size);
  };
  const bool packed = g.channels_innermost && is_packed(first) && (is_packed(others) && ...);
  // Four doubles are two accesses, each of which would take half of every sector.
  using packed_access = access<int, sizeof(quad<T>) <= sizeof(packet<T>)>;
  const index_t part = even_piece(batch, most);
  for (index_t i = 0; i * part < batch; ++i) {
    const interval samples = piece(i, part, batch);
    packed ? body(packed_access{}, samples) : body(access<int, false>{}, samples);
  }
}

}  // namespace gradkern::detail::gpu::pooling
