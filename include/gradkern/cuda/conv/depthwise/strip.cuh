// What the kernels share about a strip of rows in registers.
#pragma once

#include "gradkern/cuda/conv/depthwise/axes.cuh"

namespace gradkern::detail::gpu::depthwise {

/// Calls `use` with `count`, from 1 to `Most`, as a constant. Registers are named at
/// compile time, and padding a kernel with zeros would spread a NaN too far.
template <int Max, int Count = 1, class Use>
__device__ __forceinline__ void with_taps(int count, const Use& use) {
  if constexpr (Count == Max) {
    use(std::integral_constant<int, Count>{});
  } else if (count == Count) {
    use(std::integral_constant<int, Count>{});
  } else {
    with_taps<Max, Count + 1>(count, use);
  }
}

__device__ __forceinline__ bool has_bit(unsigned mask, int i) {
  return (mask >> i & 1) != 0;
}

/// The numbers `i` for which row `first + i * step` exists.
struct valid_rows {
  int begin, end;

  __device__ __forceinline__ valid_rows(int first, const divisor& step, int rows)
      : begin(steps_below(-first, step)), end(steps_below(rows - first, step)) {}

  /// A bit for each of the 31 numbers from `from` on.
  __device__ __forceinline__ unsigned mask(int from = 0) const {
    const auto below = [&](int i) { return (1U << min(max(i - from, 0), 31)) - 1; };
    return below(end) & ~below(begin);
  }
};

/// `Lanes` neighbouring elements in registers, zeros at first. 16-bit ones stay in their words
/// until they are used, since a thread that took them apart would wait for each load in turn.
template <class T, int Lanes>
class raw_packet {
 public:
  __device__ __forceinline__ void load(const T* from) {
    if constexpr (sizeof(T) * Lanes == 2) {
      words_[0] = *reinterpret_cast<const std::uint16_t*>(from);
    } else {
      words_ = load_packet<count>(reinterpret_cast<const word*>(from));
    }
  }

  __device__ __forceinline__ accumulator_t<T> operator[](int lane) const {
    if constexpr (sizeof(T) == 2) {
      return widen(bit_cast<T>(static_cast<std::uint16_t>(words_[lane / 2] >> lane % 2 * 16)));
    } else {
      return words_[lane];
    }
  }

 private:
  using word = std::conditional_t<sizeof(T) == 2, unsigned, T>;
  static constexpr int count = sizeof(T) == 2 ? (Lanes + 1) / 2 : Lanes;

  packet<word, count> words_{};
};

/// Rows that are `step` elements apart, and zeros for those whose bit in `mask` is clear.
template <class T, int Lanes, int Count>
__device__ __forceinline__ void load_masked(raw_packet<T, Lanes> (&rows)[Count], const T* first,
                                            int step, unsigned mask) {
#pragma unroll
  for (int i = 0; i < Count; ++i, first = advanced(first, step)) {
    rows[i] = {};
    if (has_bit(mask, i)) rows[i].load(first);
  }
}

/// sum += a * b, lane by lane.
template <class A, int Lanes, class First, class Second>
__device__ __forceinline__ void add_product(packet<A, Lanes>& sum, const First& a,
                                            const Second& b) {
#pragma unroll
  for (int lane = 0; lane < Lanes; ++lane) sum[lane] += a[lane] * b[lane];
}

/// What a gather adds to its sums, and does to them.
template <class T>
struct finish {
  using A = accumulator_t<T>;

  const T* bias;
  index_t bias_stride;
  A low, high;
  bool clamps, accumulates;

  explicit finish(const conv_data_problem<T>& p)
      : bias(p.bias),
        bias_stride(p.bias_stride),
        low(static_cast<A>(p.clamp.min)),
        high(static_cast<A>(p.clamp.max)),
        clamps(p.clamp != clamp_range{}),
        accumulates(p.accumulate) {}

  /// The bias of `count` channels, and zeros after them.
  template <int Lanes>
  __device__ __forceinline__ packet<A, Lanes> bias_from(int channel, int count) const {
    packet<A, Lanes> values{};
    if (bias == nullptr) return values;
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane) {
      if (lane < count) values[lane] = widen(bias[(channel + lane) * bias_stride]);
    }
    return values;
  }

  /// Writes the rows in `mask`, `step` elements apart, of `Lanes` neighbouring channels.
  /// `sum(row, lane)` is a register.
  template <int Rows, int Lanes, class Sum>
  __device__ __forceinline__ void write(T* first, int step, unsigned mask, const Sum& sum) const {
    if (accumulates) {
      raw_packet<T, Lanes> old[Rows];
      load_masked<T>(old, first, step, mask);
#pragma unroll
      for (int i = 0; i < Rows * Lanes; ++i) sum(i / Lanes, i % Lanes) += old[i / Lanes][i % Lanes];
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
      if (has_bit(mask, row)) store_packet(first, values);
    }
  }
};

}  // namespace gradkern::detail::gpu::depthwise
