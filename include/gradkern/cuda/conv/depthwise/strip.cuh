// What the kernels share about a strip of rows in registers.
#pragma once

#include "gradkern/cuda/conv/depthwise/geometry.cuh"

namespace gradkern::detail::gpu::depthwise {

/// Calls `use` with `count`, from 1 to `Most`, as a constant. Registers are named at
/// compile time, and padding a kernel with zeros would spread a NaN too far.
template <int Most, int Count = 1, class Use>
__device__ __forceinline__ void with_taps(int count, const Use& use) {
  if constexpr (Count == Most) {
    use(std::integral_constant<int, Count>{});
  } else if (count == Count) {
    use(std::integral_constant<int, Count>{});
  } else {
    with_taps<Most, Count + 1>(count, use);
  }
}

/// The numbers `i` for which row `first + i * step` exists.
struct existing_rows {
  int begin, end;

  __device__ __forceinline__ existing_rows(int first, const divisor& step, int rows)
      : begin(steps_below(-first, step)), end(steps_below(rows - first, step)) {}

  /// A bit for each of the 31 numbers from `from` on.
  __device__ __forceinline__ unsigned mask(int from = 0) const {
    const auto below = [&](int i) { return (1U << min(max(i - from, 0), 31)) - 1; };
    return below(end) & ~below(begin);
  }
};

/// Rows that are `step` elements apart, and zeros for those whose bit in `mask` is clear.
template <class T, int Lanes, int Count>
__device__ __forceinline__ void load_masked(packet<T, Lanes> (&rows)[Count], const T* first,
                                            int step, unsigned mask) {
#pragma unroll
  for (int i = 0; i < Count; ++i, first = advanced(first, step)) {
    rows[i] = {};
    if ((mask >> i & 1) != 0) rows[i] = load_packet<Lanes>(first);
  }
}

/// What a gather adds to its sums, and does to them.
template <class T>
struct finish {
  using A = accumulator_t<T>;

  const T* bias;
  index_t bias_stride;
  A low, high;
  bool clamps, accumulates;

  explicit finish(const gather_problem<T>& p)
      : bias(p.bias),
        bias_stride(p.bias_stride),
        low(static_cast<A>(p.clamp.min)),
        high(static_cast<A>(p.clamp.max)),
        clamps(p.clamp != clamp_range{}),
        accumulates(p.accumulate) {}

  __device__ __forceinline__ A bias_of(int channel) const {
    return bias != nullptr ? widen(bias[channel * bias_stride]) : A{0};
  }

  /// Writes the first `count` rows of `Lanes` neighbouring channels, `step` elements apart.
  /// `sum(row, lane)` is a register.
  template <int Rows, int Lanes, class Sum>
  __device__ __forceinline__ void write(T* first, int step, int count, const Sum& sum) const {
    if (accumulates) {
      packet<T, Lanes> old[Rows];
      load_masked<T>(old, first, step, (1U << min(count, Rows)) - 1);
#pragma unroll
      for (int i = 0; i < Rows * Lanes; ++i)
        sum(i / Lanes, i % Lanes) += widen(old[i / Lanes][i % Lanes]);
    }
    if (clamps) {
#pragma unroll
      for (int i = 0; i < Rows * Lanes; ++i) {
        A& value = sum(i / Lanes, i % Lanes);
        value = value < low ? low : value;
        value = value > high ? high : value;
      }
    }
#pragma unroll
    for (int row = 0; row < Rows; ++row, first = advanced(first, step)) {
      packet<T, Lanes> values;
#pragma unroll
      for (int lane = 0; lane < Lanes; ++lane) values[lane] = narrow<T>(sum(row, lane));
      if (row < count) store_packet(first, values);
    }
  }
};

}  // namespace gradkern::detail::gpu::depthwise
