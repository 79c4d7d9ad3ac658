// How the sliding kernels divide their work. A thread takes a *segment* of a column, and a block
// takes segments of a *slab* of neighbouring channels.
#pragma once

#include <algorithm>

#include "gradkern/cuda/conv/depthwise/axes.cuh"
#include "gradkern/cuda/queue.cuh"

namespace gradkern::detail::gpu::depthwise {

inline constexpr int max_sliding_threads = 256;  // at most

/// A piece of a column of targets, which one thread slides down. Under a dilation it has every
/// `dilation`th row, a *lattice*, which makes its own convolution a plain one.
struct segment {
  column_index column;
  int first_row;
};

inline constexpr int max_segment_rows = 512;

/// The rows in a segment. Each segment loads its weights and its carried rows anew, so the columns
/// are cut only as far as it takes to give the device's `resident` threads work. Strided layers are
/// bound by memory alone, and do better in several waves of shorter segments. The length is rounded
/// up to whole iterations.
template <class Window>
int segment_length(int rows, index_t columns, index_t resident) {
  constexpr index_t waves = Window::stride * Window::source_dilation > 1 ? 4 : 1;
  constexpr int shortest = Window::side + 2;
  const index_t wanted =
      waves > 1 ? (waves * resident + columns / 2) / columns : resident / columns;
  const auto cuts = static_cast<int>(std::clamp<index_t>(wanted, 1, ceil_div_int(rows, shortest)));
  const int length = std::min(ceil_div_int(rows, cuts), max_segment_rows);
  return ceil_div_int(length + Window::carried, Window::rows_completed) * Window::rows_completed -
         Window::carried;
}

/// Assigns segments to threads. A block takes a slab of channels, and `parallel_segments` segments
/// of each at a time. Neighbouring threads take neighbouring channels of a channels-last tensor,
/// and neighbouring columns of any other.
struct segment_grid {
  int length = 0;  // of a segment, in rows of one lattice
  index_t segments = 0;
  divisor dilation, b, lattices, column_segments, a;
  int threads, resident_blocks, slab = 0;
  divisor slabs, inner_threads, parallel_segments;

  template <class Window, class Pass>
  segment_grid(const Pass& pass, Window /*shape*/, const device_limits& device)
      : dilation(pass.rows.dilation),
        b(pass.target.sizes.b),
        lattices(std::min(pass.rows.dilation, pass.target.rows)),
        a(pass.target.sizes.a),
        threads(pass.target.channels_last ? max_sliding_threads : max_sliding_threads / 2),
        resident_blocks(device.multiprocessors * Window::blocks * max_sliding_threads / threads) {
    const int packets = pass.target.sizes.group / Window::channels;
    const index_t columns = b.value() * lattices.value() * a.value() * pass.target.sizes.n;
    // Over a dilated source a segment starts on a source row, which may lie before the first
    // target.
    const int rows = ceil_div_int(pass.target.rows + pass.rows.shift, pass.rows.dilation);
    length = segment_length<Window>(rows, columns * packets, index_t{resident_blocks} * threads);
    column_segments = ceil_div_int(rows, length);
    segments = columns * column_segments.value();

    int adjacent = 1;
    if (pass.target.channels_last) {
      constexpr int sector = 32 / sizeof(*pass.target.data) / Window::channels;  // in packets
      constexpr int most = Window::channels > 1 ? warp_size / 2 : warp_size;
      adjacent =
          std::min(packets, even_piece(ceil_div_int(packets, sector), most / sector) * sector);
    }
    inner_threads = adjacent;
    parallel_segments = std::min<index_t>(segments, threads / adjacent);
    if (!pass.target.channels_last)
      adjacent = even_piece(packets, threads / as_int(parallel_segments));
    slab = adjacent * Window::channels;
    slabs = ceil_div_int(packets, adjacent);
    threads = adjacent * as_int(parallel_segments);
  }

  /// A thread's packet of channels within the slab, and which of the parallel segments it takes.
  struct thread_slot {
    int packet, segment_number;
  };
  __device__ __forceinline__ thread_slot slot_of(int thread) const {
    const int inner = inner_threads.peel(thread);
    const int segment_number = parallel_segments.peel(thread);
    return {inner + thread * as_int(inner_threads), segment_number};
  }
  /// The inverse of `slot_of`.
  __device__ __forceinline__ int thread_at(thread_slot s) const {
    const int inner = inner_threads.peel(s.packet);
    return (s.packet * as_int(parallel_segments) + s.segment_number) * as_int(inner_threads) +
           inner;
  }

  /// Segment number `i` of a channel.
  __device__ __forceinline__ segment at(const row_axis& rows, int channel, int i) const {
    segment s{{channel}, -rows.shift};
    s.column.b = b.peel(i);
    s.first_row += lattices.peel(i);
    s.first_row += column_segments.peel(i) * length * as_int(dilation);
    s.column.a = a.peel(i);
    s.column.n = i;
    return s;
  }
};

}  // namespace gradkern::detail::gpu::depthwise
