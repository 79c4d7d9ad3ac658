// How a thread of the online kernel loads and stores its slice of a row. It goes by fragments: a
// few units in registers, whose loads are all in flight together.
#pragma once

#include <type_traits>

#include "gradkern/cuda/packets.cuh"
#include "gradkern/cuda/softmax/row_threads.cuh"
#include "gradkern/cuda/staging.cuh"

namespace gradkern::detail::gpu::rowwise {

/// What a thread takes of a row at a time. With the last two, a group works on several rows as one.
enum class unit {
  element,
  along,   ///< a packet of one row's elements
  across,  ///< a packet with one element each of neighbouring rows
  spread,  ///< one element each of rows that are spread evenly over a sheet, loaded singly
};

template <class T, unit Unit>
struct unit_traits {
  static constexpr bool is_packet = Unit == unit::along || Unit == unit::across;
  static constexpr int width = is_packet              ? packet_size<T>
                               : Unit == unit::spread ? (sizeof(T) == 8 ? 2 : 4)
                                                      : 1;
  static constexpr int rows = Unit == unit::along ? 1 : width;
  /// The units in a fragment. Those of two inputs fill at most half of a thread's 64 registers.
  static constexpr int depth = Unit == unit::element ? 8 : 4;
  /// Doubles, and several rows' maxima and sums, need more registers than 1024 threads can have.
  static constexpr int max_threads = rows > 1 || sizeof(T) == 8 ? 512 : 1024;
  /// Packets are held as words, so that two 16-bit elements go on sharing a register.
  using bits = std::conditional_t<is_packet, packet<unsigned, 4>, packet<T, width>>;
};

/// A `softmax_axis` for kernels, whose size is ready for fast division.
struct row_axis {
  divisor size;
  index_t strides[3];
};

/// The rows of dy, y and dx, or of x twice and y.
template <class T>
struct row_set {
  const T* in[2];
  T* out;
  index_t count;
  index_t length;
  index_t steps[3];  // between the elements of a row
  int rank;
  row_axis others[max_rank - 1];
  // Only for `unit::spread`.
  index_t sheet_rows;
  index_t spread[3];  // between the rows of a unit
};

/// `Depth` units of each input, in the registers of one thread, still in their storage type.
template <class Formula, unit Unit, int Depth = unit_traits<element_of<Formula>, Unit>::depth>
struct row_fragment {
  using element = element_of<Formula>;
  using traits = unit_traits<element, Unit>;
  using bits = typename traits::bits;
  using elements = packet<element, traits::width>;
  static constexpr int depth = Depth;

  /// Calls `visit(row, first, second)` for each element of unit `k`.
  template <class Visit>
  __device__ __forceinline__ void for_each_in(int k, const Visit& visit) const {
    const auto first = gpu::bit_cast<elements>(inputs[0][k]);
    const auto second = gpu::bit_cast<elements>(inputs[Formula::inputs - 1][k]);
#pragma unroll
    for (int i = 0; i < traits::width; ++i) visit(i, gpu::widen(first[i]), gpu::widen(second[i]));
  }

  template <class Visit>
  __device__ __forceinline__ void for_each(const Visit& visit) const {
#pragma unroll
    for (int k = 0; k < Depth; ++k) {
      for_each_in(k, [&](int i, auto a, auto b) { visit(i % traits::rows, a, b); });
    }
  }

  /// Makes the compiler widen two 16-bit inputs again at their next use. It would otherwise keep
  /// them widened, in twice the registers.
  __device__ __forceinline__ void keep_narrow() {
    if constexpr (Formula::inputs == 2 && traits::width == 8) {
#pragma unroll
      for (int i = 0; i < 2 * Depth * 4; ++i) forget_derived(inputs[i % 2][i / 8][i / 2 % 4]);
    }
  }

  bits inputs[Formula::inputs][Depth];
};

/// A thread's units of a row. Of the `count` from its pointers on, it takes every `group_size`th.
template <class Formula, unit Unit, int Depth = unit_traits<element_of<Formula>, Unit>::depth>
struct walk {
  using values = row_fragment<Formula, Unit, Depth>;
  using element = element_of<Formula>;
  using scalar = typename Formula::scalar;
  using traits = typename values::traits;
  using bits = typename values::bits;

  /// Copies the `shared_units` packets that follow the first fragment to shared memory.
  __device__ __forceinline__ void copy_to_shared(int shared_units) const {
#pragma unroll 1
    for (int nth = Depth; nth < Depth + shared_units && nth * group_size < count; ++nth) {
#pragma unroll
      for (int input = 0; input < Formula::inputs; ++input) {
        copy_async<sizeof(bits)>(shared_cell(nth, input),
                                 in[input] + nth * group_size * steps[input]);
      }
    }
    commit_copies();
    await_copies<0>();
  }

  /// Loads fragment `number`. Units past the row's end get the formula's neutral values.
  __device__ __forceinline__ values load(int number, int shared_units = 0) const {
    values loaded;
#pragma unroll
    for (int k = 0; k < Depth; ++k) {
      const int nth = number * Depth + k;
#pragma unroll
      for (int input = 0; input < Formula::inputs; ++input) {
        bits& unit_bits = loaded.inputs[input][k];
        unit_bits = filled_with(input == 0 ? Formula::neutral_a : Formula::neutral_b);
        if (nth * group_size >= count) continue;
        const element* cell = in[input] + nth * group_size * steps[input];
        if constexpr (traits::is_packet) {
          if (number > 0 && nth < Depth + shared_units) {
            unit_bits = *shared_cell(nth, input);
          } else {
            unit_bits = *reinterpret_cast<const bits*>(cell);
          }
        } else {
#pragma unroll
          for (int r = 0; r < traits::rows; ++r) {
            if (r == 0 || r < rows) unit_bits[r] = cell[r * spread[input]];
          }
        }
      }
    }
    return loaded;
  }

  __device__ __forceinline__ void store(
      const Formula& formula, int number, const values& loaded,
      const typename Formula::row_constants (&constants)[traits::rows]) const {
#pragma unroll
    for (int k = 0; k < Depth; ++k) {
      scalar results[traits::width];
      loaded.for_each_in(k, [&](int i, scalar a, scalar b) {
        results[i] = formula.result(a, b, constants[i % traits::rows]);
      });
      const int place = (number * Depth + k) * group_size;
      if (place >= count) continue;
      element* cell = out + place * steps[2];
      const bits rounded = narrowed(results);
      if constexpr (traits::is_packet) {
        store_words(cell, rounded.values);
      } else {
#pragma unroll
        for (int r = 0; r < traits::rows; ++r) {
          if (r == 0 || r < rows) cell[r * spread[2]] = rounded[r];
        }
      }
    }
  }

  __device__ __forceinline__ static bits* shared_cell(int nth, int input) {
    const int line = (nth - Depth) * Formula::inputs + input;
    return dynamic_shared<bits>() + (line * block_size() + thread_index());
  }

  __device__ __forceinline__ static bits narrowed(const scalar (&wide)[traits::width]) {
    if constexpr (traits::is_packet) {
      return rounded_words<element>(wide);
    } else {
      typename values::elements all;
#pragma unroll
      for (int i = 0; i < traits::width; ++i) all[i] = gpu::narrow<element>(wide[i]);
      return gpu::bit_cast<bits>(all);
    }
  }

  __device__ __forceinline__ static bits filled_with(scalar value) {
    scalar wide[traits::width];
#pragma unroll
    for (scalar& each : wide) each = value;
    return narrowed(wide);
  }

  const element* in[2];
  element* out;
  index_t steps[3];
  int count;
  int group_size;
  index_t spread[3];
  int rows;  // of a spread unit, those that exist
};

/// A thread's slice of one chunk of a row. With `unit::along` the `body` is the aligned packets.
/// The elements before and after those are the `edges`, of which each thread of the first chunk may
/// get one.
template <class Formula, unit Unit>
struct thread_slice {
  walk<Formula, Unit> body;
  walk<Formula, unit::element, 1> edges;
};

/// This thread's slice of the chunk that starts at `first_unit`. It is empty past the last row.
template <class Formula, unit Unit, class T>
__device__ __forceinline__ thread_slice<Formula, Unit> slice_of(const row_set<T>& rows, index_t row,
                                                                index_t first_unit, int most_units,
                                                                const row_threads& group) {
  const index_t length = row < rows.count ? rows.length : 0;
  index_t offsets[3]{};
  const auto move = [&](const index_t(&strides)[3], index_t steps) {
#pragma unroll
    for (int i = 0; i < 3; ++i) offsets[i] += steps * strides[i];
  };
  row = min(row, rows.count - 1);
  const index_t in_sheet = rows.rank > 1 ? rows.others[0].size.peel(row) : row;
  move(rows.others[0].strides, in_sheet);
#pragma unroll 1
  for (int axis = 1; axis < rows.rank; ++axis) {
    move(rows.others[axis].strides, axis + 1 < rows.rank ? rows.others[axis].size.peel(row) : row);
  }
  int present = 1;
#pragma unroll
  for (int r = 1; r < unit_traits<T, Unit>::rows; ++r) {
    present += in_sheet + r * rows.others[0].size.value() < rows.sheet_rows ? 1 : 0;
  }

  thread_slice<Formula, Unit> own{};
  const auto point = [&](auto& part, index_t skipped, const index_t(&steps)[3], index_t count) {
    skipped += group.rank_in_group();
    part = {
        {rows.in[0] + offsets[0] + skipped * steps[0],
         rows.in[1] + offsets[1] + skipped * steps[1]},
        rows.out + offsets[2] + skipped * steps[2],
        {steps[0], steps[1], steps[2]},
        static_cast<int>(max(min(count, index_t{most_units}), index_t{0})) - group.rank_in_group(),
        group.size,
        {rows.spread[0], rows.spread[1], rows.spread[2]},
        present};
  };
  if constexpr (Unit == unit::along) {
    constexpr int width = packet_size<T>;
    const int head = (width - misalignment(rows.out + offsets[2])) % width;
    const index_t packets = (length - head) / width;
    const index_t edge_elements = first_unit == 0 ? length - packets * width : 0;
    point(own.edges, group.rank_in_group() < head ? 0 : packets * width, {1, 1, 1}, edge_elements);
    move({1, 1, 1}, head);
    point(own.body, first_unit, {width, width, width}, packets - first_unit);
  } else {
    point(own.body, first_unit, rows.steps, length - first_unit);
  }
  return own;
}

}  // namespace gradkern::detail::gpu::rowwise
