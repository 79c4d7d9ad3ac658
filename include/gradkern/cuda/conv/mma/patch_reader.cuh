// Copies patches to shared memory. The tensor cores wait while a warp issues its copies, so the
// index arithmetic is done beforehand: a table of rows once for the block, and the bounds once for
// each patch.
//
// An aligned channels-last tensor arrives 16 bytes at a time. Any other is transposed on the way,
// element by element.
#pragma once

#include <cstdint>

#include "gradkern/cuda/conv/mma/channel_fold.cuh"
#include "gradkern/cuda/conv/mma/patch.cuh"
#include "gradkern/cuda/queue.cuh"

namespace gradkern::detail::gpu::mma {

// A row's batch, depth and height are three fields of one word, and the top bit of each field is a
// guard. One addition and one subtraction then compare all three with their bounds: a guard bit is
// set afterwards only if its field is within the bound.
inline constexpr int coordinate_bits = 10;
inline constexpr unsigned guard_bit = 1U << (coordinate_bits - 1);
inline constexpr unsigned guard_bits =
    guard_bit * (1 + (1U << coordinate_bits) + (1U << 2 * coordinate_bits));

/// How far a patch may reach along an axis of the box, so that its coordinates fit their fields.
constexpr index_t max_reach(std::size_t axis) {
  return axis < 3 ? guard_bit - 1 : 1 << 30;
}

/// A row of a patch, relative to the patch's first cell.
struct alignas(16) patch_row {
  index_t offset;  // in the tensor, in bytes
  unsigned coordinates;
  int patch_offset;  // in shared memory, in bytes
};

/// Where one patch lies in its tensor, and which of its rows are inside.
struct alignas(16) patch_bounds {
  const unsigned char* corner;  // at width 0 and the group's first channel
  index_t w;
  unsigned below, above;  // the bounds on `patch_row::coordinates`, with their guard bits
  int channel;

  __device__ bool holds(const patch_row& row) const {
    return ((row.coordinates + below) & (above - row.coordinates) & guard_bits) == guard_bits;
  }
};

template <class T>
class patch_reader {
 public:
  patch_reader(const volume<const T>& tensor, const channel_fold& fold, const patch_layout& layout,
               int threads)
      : tensor_(tensor),
        across_(tensor.strides[1] == 1 ? layout.packets : 2),
        columns_(layout.columns()),
        real_channels_(std::max<index_t>(fold.real, 1)),
        fold_step_(fold.per_tap),
        channels_(static_cast<int>(fold.channels())),
        rows_(static_cast<int>(layout.rows())),
        rows_at_once_(static_cast<int>(std::max<index_t>(threads / layout.columns(), 1))),
        in_packets_(fold.reads_packets(tensor) && is_aligned(tensor.data)) {
    for (std::size_t i = 0; i < 4; ++i) {
      const patch_axis& axis = layout.axes[i];
      cells_[i] = axis.cells;
      spacing_[i] = static_cast<int>(axis.spacing);
      pitch_[i] = static_cast<int>(layout.pitch[i]);
      per_target_[i] = static_cast<int>(axis.per_target * layout.pitch[i]);
      per_tap_[i] = static_cast<int>(axis.per_tap * layout.pitch[i]);
    }
  }

  // These give the bytes in shared memory from one target, or one tap, to the next along an axis.
  __device__ int per_target(int axis) const { return per_target_[axis]; }
  __device__ int per_tap(int axis) const { return per_tap_[axis]; }

  __device__ int per_position() const { return pitch_[3]; }

  /// The whole block calls this once, to fill the table that `fetch` needs.
  __device__ void list_rows(patch_row* table) const {
    for (int i = thread_index(); i < rows_; i += block_size()) {
      patch_row row{};
      int rest = i;
#pragma unroll
      for (int axis = 2; axis >= 0; --axis) {
        const int cell = cells_[axis].peel(rest);
        row.offset += cell * spacing_[axis] * tensor_.strides[of_tensor(axis)] * element_bytes;
        row.coordinates |= static_cast<unsigned>(cell * spacing_[axis]) << axis * coordinate_bits;
        row.patch_offset += cell * pitch_[axis];
      }
      table[i] = row;
    }
  }

  /// The bounds of the patch whose first cell is at `origin` and `channel` of a group.
  __device__ __forceinline__ patch_bounds bounds_at(const index_t (&origin)[4], index_t group,
                                                    int channel) const {
    const T* corner =
        tensor_.at(origin[0], group * real_channels_.value(), origin[1], origin[2], 0);
    patch_bounds found{reinterpret_cast<const unsigned char*>(corner), origin[3], 0, 0, channel};
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
      const auto limited = [](index_t cell) {
        return static_cast<unsigned>(min(max(cell, index_t{0}), index_t{guard_bit}));
      };
      const unsigned end = limited(tensor_.sizes[of_tensor(axis)] - origin[axis]);
      found.below |= (guard_bit - limited(-origin[axis])) << axis * coordinate_bits;
      found.above |= (guard_bit + end - 1) << axis * coordinate_bits;
    }
    return found;
  }

  /// The whole block calls this to start the copy of a patch. What lies outside the tensor becomes
  /// zero, which is the padding. A thread keeps to one column of packets, so that each row costs it
  /// only a look at the table. 16-bit elements that are not in packets pass through registers,
  /// `Held` rows at a time.
  template <int Held>
  __device__ __forceinline__ void fetch(unsigned char* patch, const patch_row* table,
                                        const patch_bounds bounds) const {
    const int items = static_cast<int>(columns_.value()) * rows_at_once_;
#pragma unroll 1
    for (int item = thread_index(); item < items; item += block_size()) {
      int first_row = item;
      int part = columns_.peel(first_row);
      // Neighbouring threads take `across_` packets of a cell, and then those of the next cell, so
      // that they follow whichever axis is contiguous in the tensor.
      const int low = across_.peel(part);
      const int cell = cells_[3].peel(part);
      part = part * static_cast<int>(across_.value()) + low;
      const column own{patch + cell * pitch_[3] + part * packet_bytes,
                       bounds.w + cell * spacing_[3], bounds.channel + part * packet_size<T>,
                       first_row};
      in_packets_ ? copy_packets(own, table, bounds) : copy_elements<Held>(own, table, bounds);
    }
  }

 private:
  static constexpr int element_bytes = sizeof(T);

  /// The packets that one thread copies: one in every `rows_at_once_` rows.
  struct column {
    unsigned char* to;
    index_t w;
    int channel, first_row;
  };

  /// The tensor's axis for an axis of the box, which has no channels.
  __device__ static int of_tensor(int axis) {
    return axis == 0 ? 0 : axis + 1;
  }

  __device__ bool holds(int channel, index_t w) const {
    return channel < channels_ &&
           static_cast<std::uint64_t>(w) < static_cast<std::uint64_t>(tensor_.sizes[4]);
  }

  /// Calls `start(offset, inside)` for `Batch` rows, and only then `finish(to, started)` for each,
  /// so that the latencies of their loads overlap.
  template <int Batch, class Start, class Finish>
  __device__ __forceinline__ void for_each_row(const column& own, const patch_row* table,
                                               const patch_bounds& bounds, const Start& start,
                                               const Finish& finish) const {
#pragma unroll 1
    for (int first = own.first_row; first < rows_; first += Batch * rows_at_once_) {
      patch_row rows[Batch];
      decltype(start(0, true)) started[Batch];
#pragma unroll
      for (int i = 0; i < Batch; ++i) rows[i] = table[min(first + i * rows_at_once_, rows_ - 1)];
#pragma unroll
      for (int i = 0; i < Batch; ++i) started[i] = start(rows[i].offset, bounds.holds(rows[i]));
#pragma unroll
      for (int i = 0; i < Batch; ++i) {
        if (i == 0 || first + i * rows_at_once_ < rows_)
          finish(own.to + rows[i].patch_offset, started[i]);
      }
    }
  }

  struct row_source {
    index_t offset;
    bool inside;
  };

  /// The same for an asynchronous `copy(to, row_source)`, where only the loads from the table have
  /// to be waited for.
  template <int Batch, class Copy>
  __device__ __forceinline__ void for_each_row(const column& own, const patch_row* table,
                                               const patch_bounds& bounds, const Copy& copy) const {
    for_each_row<Batch>(
        own, table, bounds,
        [](index_t offset, bool inside) {
          return row_source{offset, inside};
        },
        copy);
  }

  __device__ __forceinline__ void copy_packets(const column& own, const patch_row* table,
                                               const patch_bounds& bounds) const {
    const unsigned char* const from =
        bounds.corner + (own.w * tensor_.strides[4] + own.channel) * element_bytes;
    const bool exists = holds(own.channel, own.w);
    for_each_row<3>(own, table, bounds, [&](unsigned char* to, const row_source& row) {
      copy_async<packet_bytes>(to, from + row.offset, exists && row.inside);
    });
  }

  template <int Held>
  __device__ __forceinline__ void copy_elements(const column& own, const patch_row* table,
                                                const patch_bounds& bounds) const {
    const unsigned char* from[packet_size<T>];
    bool exists[packet_size<T>];
#pragma unroll
    for (int i = 0; i < packet_size<T>; ++i) {
      int tap = own.channel + i;
      const int real = real_channels_.peel(tap);
      const index_t cell = own.w + tap * fold_step_;
      from[i] =
          bounds.corner + (real * tensor_.strides[1] + cell * tensor_.strides[4]) * element_bytes;
      exists[i] = holds(own.channel + i, cell);
    }
    if constexpr (element_bytes >= 4) {
      for_each_row<2>(own, table, bounds, [&](unsigned char* to, const row_source& row) {
#pragma unroll
        for (int i = 0; i < packet_size<T>; ++i) {
          copy_async<element_bytes>(to + i * element_bytes, from[i] + row.offset,
                                    exists[i] && row.inside);
        }
      });
    } else {  // an asynchronous copy moves at least 4 bytes
      using bits = packet<std::uint16_t>;
      const auto load = [&](index_t offset, bool inside) {
        bits loaded{};
#pragma unroll
        for (int i = 0; i < packet_size<T>; ++i) {
          if (exists[i] && inside)
            loaded[i] = __ldg(reinterpret_cast<const std::uint16_t*>(from[i] + offset));
        }
        return loaded;
      };
      for_each_row<Held>(own, table, bounds, load, [](unsigned char* to, const bits& loaded) {
        store_packet(reinterpret_cast<std::uint16_t*>(to), loaded);
      });
    }
  }

  strided<const T> tensor_;
  divisor across_, columns_, real_channels_, cells_[4];
  index_t fold_step_;
  int channels_, rows_, rows_at_once_;
  int spacing_[4]{}, pitch_[4]{}, per_target_[4]{}, per_tap_[4]{};
  bool in_packets_;
};

}  // namespace gradkern::detail::gpu::mma
