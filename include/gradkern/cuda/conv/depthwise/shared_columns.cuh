// Columns in shared memory, for the tiled kernels. Each column is contiguous there, whatever the
// tensor's layout, stride or alignment. So a thread reads its strip 16 bytes at a time, while the
// lanes of a warp follow the tensor's nearest axis.
#pragma once

#include <utility>

#include "gradkern/cuda/conv/depthwise/strip.cuh"

namespace gradkern::detail::gpu::depthwise {

/// Numbers the columns of a block, so that neighbours in number are neighbours in the tensor.
class column_order {
 public:
  column_order() = default;
  column_order(const column_index& extent, bool channels_last)
      : count_(static_cast<int>(extent.count())),
        inner_channels_(channels_last ? extent.group * extent.member : 1),
        b_(extent.b),
        a_(extent.a),
        n_(extent.n),
        members_(extent.member) {}

  GRADKERN_HOST_DEVICE int count() const { return count_; }

  __device__ __forceinline__ column_index operator[](int i) const {
    column_index c;
    const int inner_channel = inner_channels_.peel(i);
    c.b = b_.peel(i);
    c.a = a_.peel(i);
    c.n = n_.peel(i);
    c.group = inner_channel + i;  // one of the two is zero
    c.member = members_.peel(c.group);
    return c;
  }

 private:
  int count_ = 0;
  divisor inner_channels_, b_, a_, n_, members_;
};

/// Which of a tensor's rows are staged: row `i` of set `s` is `first + s * set_step + i * step`.
struct row_walk {
  int first;
  const divisor& step;
  int set_step = 0;
};

/// The layout of some columns in shared memory, in elements. Each column has `rows` rows for each
/// of its `sets`, which are those of `row_axis`.
template <class A>
struct shared_columns {
  static constexpr int packet_rows = packet_size<A>;

  column_index extent, pitch;
  int sets = 1, rows = 0, set_pitch = 0;
  index_t size = 0;

  shared_columns() = default;
  /// Eight lanes read packets without a bank conflict if they are an odd number of packets apart.
  /// So the axes that neighbouring lanes may follow get such pitches.
  shared_columns(const column_index& columns, int set_count, int row_count, bool lanes_on_channels)
      : extent(columns),
        sets(set_count),
        rows(row_count),
        set_pitch(ceil_div_int(rows, packet_rows) * packet_rows) {
    const auto add_axis = [&](int count, bool odd) {
      size |= odd ? packet_rows : 0;
      return static_cast<int>(std::exchange(size, size * count));
    };
    size = index_t{sets} * set_pitch;
    pitch.b = add_axis(extent.b, true);
    pitch.a = add_axis(extent.a, false);
    pitch.n = add_axis(extent.n, false);
    pitch.group = add_axis(extent.group, lanes_on_channels);
    pitch.member = add_axis(extent.member, lanes_on_channels);
  }

  __device__ __forceinline__ int at(const column_index& c) const {
    return c.group * pitch.group + c.member * pitch.member + c.n * pitch.n + c.a * pitch.a +
           c.b * pitch.b;
  }
};

/// The whole block copies the columns of `from` that start at `origin` to shared memory, and widens
/// them. A thread has `InFlight` loads under way at once. Rows outside the tensor become zeros.
/// Columns outside it are left as they are, and the kernels skip them.
template <int InFlight, class T, class A>
__device__ __forceinline__ void stage_columns(A* to, const shared_columns<A>& layout,
                                              const column_order& order,
                                              const column_view<const T>& from,
                                              const column_index& origin, const row_walk& walk) {
  constexpr int packet_rows = packet_size<A>;
  const int step = as_int(walk.step) * from.strides.row;
  for (int column = thread_index(); column < order.count(); column += block_size()) {
    const column_index c = order[column];
    if (!(origin + c).is_below(from.sizes)) continue;
    const T* top = from.at(origin + c, 0);
#pragma unroll 1
    for (int set = 0; set < layout.sets; ++set) {
      const int first = walk.first + set * walk.set_step;
      valid_rows valid(first, walk.step, from.rows);
      valid.end = min(valid.end, layout.rows);
      const T* in = top + index_t{first} * from.strides.row;
      A* out = to + layout.at(c) + set * layout.set_pitch;
#pragma unroll 1
      for (int row = 0; row < layout.rows; row += InFlight) {
        raw_packet<T, 1> values[InFlight];
        load_masked(values, in + index_t{row} * step, step, valid.mask(row));
#pragma unroll
        for (int i = 0; i < InFlight; i += packet_rows) {
          packet<A> wide;
#pragma unroll
          for (int j = 0; j < packet_rows; ++j) wide[j] = values[i + j][0];
          if (i == 0 || i < layout.rows - row) store_packet(out + row + i, wide);
        }
      }
    }
  }
}

/// Loads `Count` rows of a staged column. `first` must start a packet.
template <int Count, class A>
__device__ __forceinline__ void load_rows(A (&rows)[Count], const A* first) {
  constexpr int packet_rows = packet_size<A>;
#pragma unroll
  for (int i = 0; i < Count; i += packet_rows) {
    const packet<A> values = load_packet<packet_rows>(first + i);
#pragma unroll
    for (int j = 0; j < packet_rows; ++j) {
      if (i + j < Count) rows[i + j] = values[j];
    }
  }
}

}  // namespace gradkern::detail::gpu::depthwise
