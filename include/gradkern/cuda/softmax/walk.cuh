// How a thread reaches its share of a row: in batches of loads that are all in flight together.
#pragma once

#include <type_traits>

#include "gradkern/cuda/softmax/team.cuh"
#include "gradkern/cuda/staging.cuh"

namespace gradkern::detail::gpu::rowwise {

/// What one load brings. Threads divide a row into such units.
enum class unit {
  element,
  along,   ///< a packet of one row's elements
  across,  ///< a packet with one element each of neighbouring rows, which a team takes as one row
};

template <class T, unit Unit>
struct unit_traits {
  static constexpr int width = Unit == unit::element ? 1 : packet_size<T>;
  static constexpr int rows = Unit == unit::across ? width : 1;
  /// The units in a batch. Those of two inputs fill at most half of a thread's 64 registers.
  static constexpr int depth = Unit == unit::element ? 8 : 4;
  /// Doubles, and several rows' peaks and sums, need more registers than 1024 threads can have.
  static constexpr int max_threads = Unit == unit::across || sizeof(T) == 8 ? 512 : 1024;
  /// Words, so that two 16-bit elements go on sharing a register.
  using bits = std::conditional_t<Unit == unit::element, T, packet<unsigned, 4>>;
};

/// A `softmax_axis` that kernels can read.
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
};

template <class Formula, unit Unit, int Depth = unit_traits<typename Formula::element, Unit>::depth>
struct batch {
  using element = typename Formula::element;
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

  /// Two 16-bit inputs are better widened twice than kept widened, in twice the registers.
  __device__ __forceinline__ void keep_narrow() {
    if constexpr (Formula::inputs == 2 && traits::width == 8) {
#pragma unroll
      for (int i = 0; i < 2 * Depth * 4; ++i) forget_derived(inputs[i % 2][i / 8][i / 2 % 4]);
    }
  }

  bits inputs[Formula::inputs][Depth];
};

/// A thread takes the first of these `count` units, and from there one in each 2^`team_bits`.
template <class Formula, unit Unit, int Depth = unit_traits<typename Formula::element, Unit>::depth>
struct walk {
  using values = batch<Formula, Unit, Depth>;
  using element = typename Formula::element;
  using scalar = typename Formula::scalar;
  using traits = typename values::traits;
  using bits = typename values::bits;

  /// Units past the end are blank.
  __device__ __forceinline__ values load(int number) const {
    values loaded;
#pragma unroll
    for (int k = 0; k < Depth; ++k) {
      const int i = place(number, k);
#pragma unroll
      for (int input = 0; input < Formula::inputs; ++input) {
        loaded.inputs[input][k] = blank(input == 0 ? Formula::blank_first : Formula::blank_second);
        if (i >= count) continue;
        loaded.inputs[input][k] = *reinterpret_cast<const bits*>(in[input] + i * steps[input]);
      }
    }
    return loaded;
  }

  __device__ __forceinline__ void store(
      const Formula& formula, int number, const values& loaded,
      const typename Formula::prepared (&rows)[traits::rows]) const {
#pragma unroll
    for (int k = 0; k < Depth; ++k) {
      scalar results[traits::width];
      loaded.for_each_in(k, [&](int i, scalar a, scalar b) {
        results[i] = formula.result(a, b, rows[i % traits::rows]);
      });
      const int i = place(number, k);
      if (i >= count) continue;
      if constexpr (Unit == unit::element) {
        out[i * steps[2]] = narrowed(results);
      } else {
        store_words(out + i * steps[2], narrowed(results).values);
      }
    }
  }

  __device__ __forceinline__ int place(int number, int k) const {
    return (number * Depth + k) << team_bits;
  }

  __device__ __forceinline__ static bits narrowed(const scalar (&wide)[traits::width]) {
    if constexpr (traits::width == 8) {
      bits pairs;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        pairs[i] = std::is_same_v<element, bfloat16> ? pack_bf16(wide[2 * i], wide[2 * i + 1])
                                                     : pack_f16(wide[2 * i], wide[2 * i + 1]);
      }
      return pairs;
    } else {
      typename values::elements all;
#pragma unroll
      for (int i = 0; i < traits::width; ++i) all[i] = gpu::narrow<element>(wide[i]);
      return gpu::bit_cast<bits>(all);
    }
  }

  __device__ __forceinline__ static bits blank(scalar value) {
    scalar wide[traits::width];
#pragma unroll
    for (scalar& each : wide) each = value;
    return narrowed(wide);
  }

  const element* in[2];
  element* out;
  index_t steps[3];
  int count;
  int team_bits;
};

/// A team's chunk of its row. Where units lie along the row, those are the aligned packets, and the
/// first chunk also has the `ends`: the elements before and after them, one for a member.
template <class Formula, unit Unit>
struct share {
  walk<Formula, Unit> body;
  walk<Formula, unit::element, 1> ends;
};

template <class Formula, unit Unit, class T>
__device__ __forceinline__ share<Formula, Unit> share_of(const row_set<T>& rows, index_t row,
                                                         index_t first_unit, int most_units,
                                                         const team_shape& team) {
  const index_t length = row < rows.count ? rows.length : 0;
  index_t offsets[3]{};
  const auto move = [&](const index_t(&strides)[3], index_t steps) {
#pragma unroll
    for (int i = 0; i < 3; ++i) offsets[i] += steps * strides[i];
  };
  row = min(row, rows.count - 1);
#pragma unroll 1
  for (int axis = 0; axis + 1 < rows.rank; ++axis) {
    move(rows.others[axis].strides, rows.others[axis].size.peel(row));
  }
  move(rows.others[rows.rank - 1].strides, row);

  share<Formula, Unit> own{};
  const auto aim = [&](auto& part, index_t skipped, const index_t(&steps)[3], index_t count) {
    skipped += team.member();
    part = {{rows.in[0] + offsets[0] + skipped * steps[0],
             rows.in[1] + offsets[1] + skipped * steps[1]},
            rows.out + offsets[2] + skipped * steps[2],
            {steps[0], steps[1], steps[2]},
            static_cast<int>(max(min(count, index_t{most_units}), index_t{0})) - team.member(),
            team.size_bits};
  };
  if constexpr (Unit == unit::along) {
    constexpr int width = packet_size<T>;
    const int head = (width - misalignment(rows.out + offsets[2])) % width;
    const index_t packets = (length - head) / width;
    const index_t loose = first_unit == 0 ? length - packets * width : 0;
    aim(own.ends, team.member() < head ? 0 : packets * width, {1, 1, 1}, loose);
    move({1, 1, 1}, head);
    aim(own.body, first_unit, {width, width, width}, packets - first_unit);
  } else {
    aim(own.body, first_unit, rows.steps, length - first_unit);
  }
  return own;
}

}  // namespace gradkern::detail::gpu::rowwise
