// Tiles in shared memory, and their ways to and from global memory and the tensor cores.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gradkern/cuda/conv/depthwise/banded/steps.cuh"

namespace gradkern::detail::gpu::depthwise::banded {

/// `fragment_cells` cells of `tile_rows` rows, as two 8 x 8 matrices in a warp's registers.
struct matrix_pair {
  unsigned upper, lower;
};

template <class T>
__device__ __forceinline__ void multiply(float (&c)[4], const unsigned (&a)[4],
                                         const unsigned (&b)[2]) {
  if constexpr (std::is_same_v<T, bfloat16>) {
    mma_bf16(c, a, b);
  } else {
    mma_f16(c, a, b);
  }
}

/// The bits of a cell, or zeros if it does not exist.
template <class T>
__device__ __forceinline__ unsigned cell_bits(const T* cell, bool exists) {
  return exists ? *reinterpret_cast<const std::uint16_t*>(cell) : 0U;
}

/// Two tiles for each sheet of a slab, which the even and the odd steps use.
template <int Rows, int Pitch>
struct alignas(16) tile_buffers {
  static_assert(Pitch % 8 == 4, "an odd number of packets keeps eight rows in different banks");
  static constexpr int pitch = Pitch;
  static constexpr int words_per_thread = ceil_div_int(Rows * Pitch, warp_size);

  /// The padding spreads the words of interleaved sheets over the banks.
  unsigned words[2][slab_sheets][words_per_thread * warp_size + 4];

  __device__ __forceinline__ unsigned* tile(int step, int sheet) {
    return words[step & 1][sheet & (slab_sheets - 1)];
  }

  /// The warp loads its own sheet's tile, from `row` on.
  template <bool Transposed, int Count>
  __device__ __forceinline__ void load(matrix_pair (&pairs)[Count], int step, int row) {
    const unsigned* own = corner(step, row, lane_index() / 8 % 2, lane_index() / 16);
#pragma unroll
    for (int i = 0; i + 1 < Count; i += 2) {
      unsigned four[4];
      load_from<Transposed>(four, own + i * fragment_words);
      pairs[i] = {four[0], four[1]};
      pairs[i + 1] = {four[2], four[3]};
    }
    if constexpr (Count % 2 == 1) {
      unsigned two[2];
      load_from<Transposed>(two, own + (Count - 1) * fragment_words);
      pairs[Count - 1] = {two[0], two[1]};
    }
  }

  /// The same as the left operands of products. Operand `i` has 16 cells from fragment `i` on, so
  /// neighbours overlap. Sharing those registers costs moves for each of the operand's `Uses`.
  template <bool Transposed, int Uses, int Count>
  __device__ __forceinline__ void load_operands(unsigned (&operands)[Count][4], int step, int row) {
    if constexpr (Uses > 1) {
      const int first = lane_index() / 8 % 2;
      const int second = lane_index() / 16;
      const unsigned* own =
          Transposed ? corner(step, row, second, first) : corner(step, row, first, second);
#pragma unroll
      for (int i = 0; i < Count; ++i) load_from<Transposed>(operands[i], own + i * fragment_words);
    } else {
      matrix_pair pairs[Count + 1];
      load<Transposed>(pairs, step, row);
#pragma unroll
      for (int i = 0; i < Count; ++i) {
        operands[i][0] = pairs[i].upper;
        operands[i][Transposed ? 2 : 1] = pairs[i].lower;
        operands[i][Transposed ? 1 : 2] = pairs[i + 1].upper;
        operands[i][3] = pairs[i + 1].lower;
      }
    }
  }

 private:
  /// The row that this lane names, of the matrix that lies `down` and `across` matrices from `row`.
  __device__ __forceinline__ const unsigned* corner(int step, int row, int down, int across) {
    return tile(step, warp_index()) + (8 * down + lane_index() % 8) * Pitch +
           across * fragment_words + row * Pitch;
  }

  template <bool Transposed, int Count>
  static __device__ __forceinline__ void load_from(unsigned (&matrices)[Count],
                                                   const unsigned* row) {
    if constexpr (Transposed) {
      load_transposed(matrices, row);
    } else {
      load_matrices(matrices, row);
    }
  }
};

template <class Shape>
using source_buffers = tile_buffers<Shape::source_rows, Shape::source_words>;
using target_buffers = tile_buffers<tile_rows, tile_words + 4>;

/// A thread's part in bringing tiles of sources, with their halo. It takes every 32nd word of one.
/// `IsAligned` promises aligned words, and leaves out the slower way, cell by cell.
template <class T, class Shape, bool IsAligned = false>
class source_mover {
  static constexpr int pitch = Shape::source_words;
  static constexpr int count = source_buffers<Shape>::words_per_thread;

 public:
  template <class Pass>
  __device__ __forceinline__ source_mover(const Pass& pass, const block_work& work)
      : tensor_(pass.source),
        work_(work),
        first_word_(work.tile_column * tile_words - pass.win.lead.words),
        top_(tensor_.data + tensor_.word_offset(work.moved_sheet, first_word_)) {
    const int used_words =
        work.moved_sheet < pass.sheets ? tile_words + (pass.win.reach() + 1) / 2 : 0;
#pragma unroll
    for (int i = 0; i < count; ++i) {
      const int row = (work.slot + i * warp_size) / pitch;
      const int word = word_of(i);
      offsets_[i] = row * tensor_.strides.row + word * tensor_.strides.word;
      if (word < used_words && is_within(2 * (first_word_ + word), tensor_.cells))
        columns_ |= 1U << i;
    }
  }

  /// Starts to copy a tile, with zeros for what the tensor lacks, unless it lacks all its rows.
  __device__ __forceinline__ void fetch(source_buffers<Shape>& buffers, int step,
                                        const tile_place place) const {
    if (!place.exists()) return;
    const unsigned inside = columns_ & words_above(place.end) & ~words_above(place.begin);
    const T* from = advanced(top_, place.offset);
    unsigned* to = buffers.tile(step, work_.moved_sheet) + work_.slot;
    if (IsAligned || tensor_.has_aligned_words) [[likely]] {
#pragma unroll
      for (int i = 0; i < count; ++i)
        copy_async<4>(to + i * warp_size, advanced(from, offsets_[i]), inside & 1U << i);
      return;
    }
    unsigned last = 0;  // has a bit for a word at the end of a row of odd length
#pragma unroll 1
    for (int i = 0; i < count; ++i)
      last |= unsigned{2 * (first_word_ + word_of(i)) + 1 == tensor_.cells} << i;
#pragma unroll
    for (int i = 0; i < count; ++i) {
      const T* word = advanced(from, offsets_[i]);
      to[i * warp_size] = cell_bits(word, (inside & 1U << i) != 0) |
                          cell_bits(word + 1, (inside & ~last & 1U << i) != 0) << 16;
    }
  }

 private:
  __device__ __forceinline__ int word_of(int i) const {
    return (work_.slot + i * warp_size) % pitch;
  }
  /// A bit for each of this thread's words that lies above `row` of the tile.
  __device__ __forceinline__ unsigned words_above(int row) const {
    return (1U << ((row * pitch - work_.slot + warp_size - 1) >> 5)) - 1;
  }

  const sheet_view<const T>& tensor_;
  const block_work& work_;
  int first_word_;
  const T* top_;
  int offsets_[count];
  unsigned columns_ = 0;  // has a bit for each word whose column exists
};

/// A thread's part in moving tiles of the target, or of a tensor with the target's strides. It
/// takes one word in every other row.
template <class Target, bool IsAligned = false>
class target_mover {
  using T = std::remove_const_t<Target>;
  static constexpr int row_step = warp_size / tile_words, count = tile_rows / row_step;
  static constexpr int shared_step = row_step * target_buffers::pitch;

 public:
  template <class Pass>
  __device__ __forceinline__ target_mover(const Pass& pass, const block_work& work)
      : tensor_(pass.target), work_(work) {
    const int word = work.tile_column * tile_words + work.slot % tile_words;
    top_ = tensor_.word_offset(work.moved_sheet, word) + tensor_.row_offset(0, 0, first_row());
    cells_ = work.moved_sheet < pass.sheets ? tensor_.cells - 2 * word : 0;
  }

  /// Starts to copy a tile, with zeros for what the tensor lacks, unless it lacks all its rows.
  __device__ __forceinline__ void fetch(target_buffers& buffers, int step, const T* tensor,
                                        const tile_place place) const {
    if (!place.exists()) return;
    unsigned* to = own_word(buffers, step);
    if (IsAligned || tensor_.has_aligned_words) [[likely]] {
      for_rows(tensor, place, [&](int i, const T* word, unsigned inside) {
        copy_async<4>(to + i * shared_step, word, inside);
      });
    } else {
      for_rows(tensor, place, [&](int i, const T* word, unsigned inside) {
        to[i * shared_step] =
            cell_bits(word, inside != 0) | cell_bits(word + 1, inside != 0 && cells_ > 1) << 16;
      });
    }
  }

  __device__ __forceinline__ void store(target_buffers& buffers, int step, T* tensor,
                                        const tile_place place) const {
    if (!place.exists()) return;
    packet<T, 2> words[count];
#pragma unroll
    for (int i = 0; i < count; ++i)
      words[i] = gpu::bit_cast<packet<T, 2>>(own_word(buffers, step)[i * shared_step]);
    if (IsAligned || tensor_.has_aligned_words) [[likely]] {
      for_rows(tensor, place, [&](int i, T* word, unsigned inside) {
        if (inside != 0) *reinterpret_cast<unsigned*>(word) = gpu::bit_cast<unsigned>(words[i]);
      });
    } else {
      for_rows(tensor, place, [&](int i, T* word, unsigned inside) {
        if (inside != 0) word[0] = words[i][0];
        if (inside != 0 && cells_ > 1) word[1] = words[i][1];
      });
    }
  }

 private:
  __device__ __forceinline__ int first_row() const {
    return work_.slot / tile_words;
  }
  __device__ __forceinline__ unsigned* own_word(target_buffers& buffers, int step) const {
    return buffers.tile(step, work_.moved_sheet) + first_row() * target_buffers::pitch +
           work_.slot % tile_words;
  }

  template <class U, class Move>
  __device__ __forceinline__ void for_rows(U* tensor, const tile_place& place,
                                           const Move& move) const {
    const unsigned inside = cells_ > 0 ? (1U << ((place.end - first_row() + 1) >> 1)) - 1 : 0;
    U* word = advanced(tensor, top_ + place.offset);
#pragma unroll
    for (int i = 0; i < count; ++i, word = advanced(word, row_step * tensor_.strides.row))
      move(i, word, inside & 1U << i);
  }

  const sheet_view<Target>& tensor_;
  const block_work& work_;
  index_t top_;
  int cells_;  // that a row has from this thread's word on
};

}  // namespace gradkern::detail::gpu::depthwise::banded
