// Copies patches to shared memory. The tensor cores wait while a block does this, so all that can
// be is worked out beforehand: a table of rows for the block, and a window for each patch.
#pragma once

#include <cstdint>

#include "gradkern/cuda/conv/dense/patch.cuh"

namespace gradkern::detail::gpu {

// A row's batch, depth and height share one word, each under a spare bit that shows a borrow. Two
// subtractions then compare all three with their bounds.
inline constexpr int coordinate_bits = 10;
inline constexpr unsigned spare_bit = 1U << (coordinate_bits - 1);
inline constexpr unsigned spare_bits =
    spare_bit * (1 + (1U << coordinate_bits) + (1U << 2 * coordinate_bits));

/// How far a patch may reach along an axis of the box.
constexpr index_t longest_reach(std::size_t axis) {
  return axis < 3 ? spare_bit - 1 : 1 << 30;
}

/// A row of a patch, from the patch's first cell.
struct alignas(16) patch_row {
  index_t offset;  // in the tensor, in bytes
  unsigned coordinates;
  int place;  // in shared memory
};

/// Where one patch lies in its tensor.
struct alignas(16) patch_window {
  const unsigned char* corner;  // at width 0 and the group's first channel
  index_t w;
  unsigned below, above;  // the bounds on `patch_row::coordinates`, with their spare bits
  int channel;

  __device__ bool holds(const patch_row& row) const {
    return ((row.coordinates + below) & (above - row.coordinates) & spare_bits) == spare_bits;
  }
};

template <class T>
class patch_reader {
 public:
  patch_reader(const volume<const T>& tensor, const channel_fold& fold, const patch_layout& layout,
               int threads)
      : tensor_(tensor),
        pieces_(layout.pieces),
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
      step_[i] = static_cast<int>(axis.step);
      pitch_[i] = static_cast<int>(layout.pitch[i]);
      per_target_[i] = static_cast<int>(axis.per_target * layout.pitch[i]);
      per_tap_[i] = static_cast<int>(axis.per_tap * layout.pitch[i]);
    }
  }

  // Bytes in shared memory, along an axis of the box.
  __device__ int per_target(int axis) const { return per_target_[axis]; }
  __device__ int per_tap(int axis) const { return per_tap_[axis]; }

  __device__ int per_position() const { return pitch_[3]; }

  /// The block fills the table that `fetch` needs.
  __device__ void list_rows(patch_row* table) const {
    for (int i = thread_index(); i < rows_; i += block_size()) {
      patch_row row{};
      int rest = i;
#pragma unroll
      for (int axis = 2; axis >= 0; --axis) {
        const int cell = cells_[axis].peel(rest);
        row.offset += cell * step_[axis] * tensor_.strides[of_tensor(axis)] * element_bytes;
        row.coordinates |= static_cast<unsigned>(cell * step_[axis]) << axis * coordinate_bits;
        row.place += cell * pitch_[axis];
      }
      table[i] = row;
    }
  }

  __device__ __forceinline__ patch_window window(const index_t (&origin)[4], index_t group,
                                                 int channel) const {
    const T* corner =
        tensor_.at(origin[0], group * real_channels_.value(), origin[1], origin[2], 0);
    patch_window found{reinterpret_cast<const unsigned char*>(corner), origin[3], 0, 0, channel};
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
      const auto limited = [](index_t cell) {
        return static_cast<unsigned>(min(max(cell, index_t{0}), index_t{spare_bit}));
      };
      const unsigned end = limited(tensor_.sizes[of_tensor(axis)] - origin[axis]);
      found.below |= (spare_bit - limited(-origin[axis])) << axis * coordinate_bits;
      found.above |= (spare_bit + end - 1) << axis * coordinate_bits;
    }
    return found;
  }

  /// The block starts to copy a patch. What lies outside the tensor becomes zero. A thread keeps to
  /// one column, so that a row costs it only a look at the table.
  __device__ __forceinline__ void fetch(unsigned char* patch, const patch_row* table,
                                        const patch_window window) const {
    const int items = static_cast<int>(columns_.value()) * rows_at_once_;
#pragma unroll 1
    for (int item = thread_index(); item < items; item += block_size()) {
      int first_row = item;
      int cell = columns_.peel(first_row);
      const int piece = pieces_.peel(cell);
      unsigned char* const column = patch + cell * pitch_[3] + piece * piece_bytes;
      const index_t w = window.w + cell * step_[3];
      const int channel = window.channel + piece * packet_size<T>;
      // Rows come in pairs, whose table entries are both read before either is needed.
      const auto for_each_row = [&](const auto& copy) {
#pragma unroll 1
        for (int i = first_row; i < rows_; i += 2 * rows_at_once_) {
          const bool both = i + rows_at_once_ < rows_;
          const patch_row first = table[i];
          const patch_row second = table[both ? i + rows_at_once_ : i];
          copy(column + first.place, first.offset, window.holds(first));
          if (both) copy(column + second.place, second.offset, window.holds(second));
        }
      };
      if (in_packets_) {
        const unsigned char* const from =
            window.corner + (w * tensor_.strides[4] + channel) * element_bytes;
        const bool exists = holds(channel, w);
        for_each_row([&](unsigned char* to, index_t offset, bool inside) {
          copy_async<piece_bytes>(to, from + offset, exists && inside);
        });
      } else {
        copy_elements(window.corner, channel, w, for_each_row);
      }
    }
  }

 private:
  static constexpr int element_bytes = sizeof(T);

  __device__ static int of_tensor(int axis) {
    return axis == 0 ? 0 : axis + 1;
  }

  __device__ bool holds(int channel, index_t w) const {
    return channel < channels_ &&
           static_cast<std::uint64_t>(w) < static_cast<std::uint64_t>(tensor_.sizes[4]);
  }

  template <class ForEachRow>
  __device__ __forceinline__ void copy_elements(const unsigned char* corner, int channel, index_t w,
                                                const ForEachRow& for_each_row) const {
    const unsigned char* from[packet_size<T>];
    bool exists[packet_size<T>];
#pragma unroll
    for (int i = 0; i < packet_size<T>; ++i) {
      int tap = channel + i;
      const int real = real_channels_.peel(tap);
      const index_t cell = w + tap * fold_step_;
      from[i] = corner + (real * tensor_.strides[1] + cell * tensor_.strides[4]) * element_bytes;
      exists[i] = holds(channel + i, cell);
    }
    for_each_row([&](unsigned char* to, index_t offset, bool inside) {
      if constexpr (element_bytes >= 4) {
#pragma unroll
        for (int i = 0; i < packet_size<T>; ++i) {
          copy_async<element_bytes>(to + i * element_bytes, from[i] + offset, exists[i] && inside);
        }
      } else {  // too narrow for an asynchronous copy
        packet<std::uint16_t> bits{};
#pragma unroll
        for (int i = 0; i < packet_size<T>; ++i) {
          if (exists[i] && inside)
            bits[i] = __ldg(reinterpret_cast<const std::uint16_t*>(from[i] + offset));
        }
        store_packet(reinterpret_cast<std::uint16_t*>(to), bits);
      }
    });
  }

  strided<const T> tensor_;
  divisor pieces_, columns_, real_channels_, cells_[4];
  index_t fold_step_;
  int channels_, rows_, rows_at_once_;
  int step_[4]{}, pitch_[4]{}, per_target_[4]{}, per_tap_[4]{};
  bool in_packets_;
};

/// Notes on the stages to come, which a block's threads work out side by side, a batch ahead.
template <class Note>
class stage_notes {
 public:
  /// Every thread calls this with -1, and then with each stage, between that stage's barriers.
  template <class Describe>
  __device__ __forceinline__ void prepare(int stage, const Describe& describe) {
    if ((stage >= 0 && stage % batch != batch / 2) || thread_index() >= batch) return;
    const int own = (stage + batch) / batch * batch + thread_index();
    notes_[own % (2 * batch)] = describe(own);
  }

  __device__ const Note& operator[](int stage) const { return notes_[stage & (2 * batch - 1)]; }

 private:
  static constexpr int batch = 16;

  Note notes_[2 * batch];
};

}  // namespace gradkern::detail::gpu
