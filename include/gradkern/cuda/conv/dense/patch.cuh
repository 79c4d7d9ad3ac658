// A patch is the part of a tensor that a box of positions and a run of taps meet, copied to shared
// memory once, with its channels innermost. Each tap then reads it at an offset of its own, so
// neither an im2col matrix nor its traffic ever exists.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>

#include "gradkern/core/conv/phase.hpp"
#include "gradkern/cuda/index.cuh"

namespace gradkern::detail::gpu {

/// One value for each of batch, depth, height and width.
template <class T>
using boxed = std::array<T, 4>;

inline constexpr int piece_bytes = 16;  // of one asynchronous copy

/// How far the next target and the next tap move along one axis of the source.
struct axis_steps {
  index_t per_target = 1;
  index_t per_tap = 1;

  auto operator<=>(const axis_steps&) const = default;
};

/// One axis of a patch. It holds every `step`th cell, since no others are met.
struct patch_axis {
  /// Rows note their place in 16 bits.
  static constexpr index_t longest_reach = 0xffff;

  patch_axis() = default;
  patch_axis(const axis_steps& source, index_t targets, index_t taps)
      : per_target(targets > 1 ? source.per_target : 0), per_tap(taps > 1 ? source.per_tap : 0) {
    step = std::max<index_t>(std::gcd(per_target, per_tap), 1);
    per_target /= step;
    per_tap /= step;
    cells = capped_product(targets - 1, per_target) + capped_product(taps - 1, per_tap) + 1;
  }

  bool fits() const { return capped_product(cells - 1, step) <= longest_reach; }

  index_t per_target = 0, per_tap = 0;  // in cells of the patch
  index_t step = 1;
  index_t cells = 1;
};

/// Where a patch's cells lie in shared memory.
struct patch_layout {
  /// One access takes `span` bytes from each of several consecutive positions. The pitches put
  /// those in different banks, across the ends of rows too, wherever the stride allows it.
  patch_layout(const boxed<patch_axis>& given, const boxed<int>& box, int cell_bytes, int span)
      : axes(given), pieces(cell_bytes / piece_bytes) {
    constexpr index_t banks = 128;
    const auto padded = [](index_t least, const auto& suits) {
      for (index_t size = least; size < least + banks; size += piece_bytes) {
        if (suits(size)) return size;
      }
      return least | piece_bytes;
    };
    const index_t moves = std::max<index_t>(axes[3].per_target, 1);
    pitch[3] = padded(cell_bytes, [&](index_t size) { return size * moves % (2 * span) == span; });
    index_t inside = 1;  // positions
    for (std::size_t axis = 3; axis-- > 0;) {
      inside *= box[axis + 1];
      const index_t next = inside * moves * pitch[3] % banks;
      pitch[axis] = padded(axes[axis + 1].cells * pitch[axis + 1], [&](index_t size) {
        return box[axis] == 1 || next == 0 || size * axes[axis].per_target % banks == next;
      });
    }
  }

  index_t rows() const { return axes[0].cells * axes[1].cells * axes[2].cells; }
  index_t columns() const { return axes[3].cells * pieces; }
  index_t bytes() const { return axes[0].cells * pitch[0]; }

  boxed<patch_axis> axes;
  int pieces;  // in a cell
  boxed<index_t> pitch{};
};

/// A tensor with few channels would leave most of each step empty. So its taps along the width
/// count as further channels: channel `j * real + c` is channel `c`, `j` taps on.
struct channel_fold {
  /// `depth` channels are taken at a time.
  static channel_fold choose(index_t real, index_t taps, index_t per_tap, int depth) {
    const bool pays = real < depth && 5 * ceil_div(real * taps, depth) <= 3 * taps;
    return {real, pays ? taps : 1, per_tap};
  }

  index_t channels() const { return real * taps; }

  /// Whether a patch of `tensor` can be copied in whole pieces.
  template <class T>
  bool reads_packets(const volume<const T>& tensor) const {
    return taps == 1 && real % packet_size<T> == 0 && holds_packets(tensor, 1);
  }

  index_t real = 0;  // of one group
  index_t taps = 1;
  index_t per_tap = 1;
};

/// A row of a patch: its offset and coordinates in the tensor, from the patch's first cell.
struct alignas(16) patch_row {
  index_t offset;
  std::uint16_t at[3];
  std::uint16_t first_piece;  // in shared memory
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
        in_packets_(fold.reads_packets(tensor)) {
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
      int place = 0;
#pragma unroll
      for (int axis = 2; axis >= 0; --axis) {
        const int cell = cells_[axis].peel(rest);
        row.at[axis] = static_cast<std::uint16_t>(cell * step_[axis]);
        row.offset += row.at[axis] * tensor_.strides[of_tensor(axis)];
        place += cell * pitch_[axis];
      }
      row.first_piece = static_cast<std::uint16_t>(place / piece_bytes);
      table[i] = row;
    }
  }

  /// The block starts to copy the patch at `origin`. What lies outside the tensor becomes zero.
  /// A thread keeps to one column, so that a row costs it only a look at the table.
  __device__ __forceinline__ void fetch(unsigned char* patch, const patch_row* table,
                                        const index_t (&origin)[4], index_t group,
                                        int first_channel) const {
    const row_filter filter = rows_inside(origin);
    const T* const corner =
        tensor_.at(origin[0], group * real_channels_.value(), origin[1], origin[2], 0);
    const int items = static_cast<int>(columns_.value()) * rows_at_once_;
#pragma unroll 1
    for (int item = thread_index(); item < items; item += block_size()) {
      int first_row = item;
      int cell = columns_.peel(first_row);
      const int piece = pieces_.peel(cell);
      unsigned char* const column = patch + cell * pitch_[3] + piece * piece_bytes;
      const index_t w = origin[3] + cell * step_[3];
      const int channel = first_channel + piece * packet_size<T>;
      const auto for_each_row = [&](const auto& copy) {
#pragma unroll 2
        for (int i = first_row; i < rows_; i += rows_at_once_) {
          const patch_row row = table[i];
          copy(reinterpret_cast<T*>(column + row.first_piece * piece_bytes), row.offset,
               filter.passes(row));
        }
      };
      if (in_packets_) {
        const T* const from = corner + w * tensor_.strides[4] + channel;
        const bool exists = holds(channel, w);
        for_each_row([&](T* to, index_t offset, bool inside) {
          copy_async<piece_bytes>(to, from + offset, exists && inside);
        });
      } else {
        copy_elements(corner, channel, w, for_each_row);
      }
    }
  }

 private:
  struct row_filter {
    int first[3];
    unsigned count[3];

    __device__ bool passes(const patch_row& row) const {
      const auto along = [&](int i) {
        return static_cast<unsigned>(row.at[i] - first[i]) < count[i];
      };
      return along(0) && along(1) && along(2);
    }
  };

  __device__ static int of_tensor(int axis) {
    return axis == 0 ? 0 : axis + 1;
  }

  __device__ bool holds(int channel, index_t w) const {
    return channel < channels_ &&
           static_cast<std::uint64_t>(w) < static_cast<std::uint64_t>(tensor_.sizes[4]);
  }

  __device__ __forceinline__ row_filter rows_inside(const index_t (&origin)[4]) const {
    const auto limited = [](index_t cell) {
      return static_cast<int>(min(max(cell, index_t{0}), patch_axis::longest_reach + 1));
    };
    row_filter filter{};
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
      filter.first[axis] = limited(-origin[axis]);
      filter.count[axis] = static_cast<unsigned>(
          limited(tensor_.sizes[of_tensor(axis)] - origin[axis]) - filter.first[axis]);
    }
    return filter;
  }

  template <class ForEachRow>
  __device__ __forceinline__ void copy_elements(const T* corner, int channel, index_t w,
                                                const ForEachRow& for_each_row) const {
    const T* from[packet_size<T>];
    bool exists[packet_size<T>];
#pragma unroll
    for (int i = 0; i < packet_size<T>; ++i) {
      int tap = channel + i;
      const int real = real_channels_.peel(tap);
      const index_t cell = w + tap * fold_step_;
      from[i] = corner + real * tensor_.strides[1] + cell * tensor_.strides[4];
      exists[i] = holds(channel + i, cell);
    }
    for_each_row([&](T* to, index_t offset, bool inside) {
      if constexpr (sizeof(T) >= 4) {
#pragma unroll
        for (int i = 0; i < packet_size<T>; ++i) {
          copy_async<sizeof(T)>(to + i, from[i] + offset, exists[i] && inside);
        }
      } else {  // too narrow for an asynchronous copy
        packet<T> values{};
#pragma unroll
        for (int i = 0; i < packet_size<T>; ++i) {
          if (exists[i] && inside) values[i] = from[i][offset];
        }
        store_packet(to, values);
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

}  // namespace gradkern::detail::gpu
