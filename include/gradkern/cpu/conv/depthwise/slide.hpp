// The micro-kernels of depthwise convolution. They hold a line of outputs in registers and slide a
// few taps along it, so that each loaded input serves all of those taps.
#pragma once

#include <cstdint>
#include <span>

#include "gradkern/cpu/conv/finish.hpp"
#include "gradkern/cpu/conv/patch.hpp"

namespace gradkern::detail {

/// Taps that are neighbours along the line. Output `i` and tap `j` meet cell `i + j`.
struct slide_run {
  index_t source;         // the offset of cell 0, which need not exist
  index_t tap;            // the number of the first
  std::uint32_t present;  // a bit for each cell that exists and is needed
  int taps;
};

/// A line of outputs, repeated for each vector of `width` channels or columns.
struct slide_line {
  std::span<const slide_run> runs;
  index_t outputs;
  index_t output_step;
  index_t cell_step;
  index_t tap_step;  // in tap numbers
  index_t width;
};

/// Calls `body` with `taps` as a compile-time constant.
template <class Arch, class Body>
GRADKERN_INLINE inline void with_taps(int taps, const Body& body) {
  unroll<arch_traits<Arch>::slide_taps>([&](auto i) GRADKERN_INLINE {
    if (taps == i + 1) body(std::integral_constant<int, i + 1>{});
  });
}

/// Calls `body(i, j, x)` for each output `i`, each tap `j`, and their cell `x`, if it is present.
template <class Arch, int Taps, class Load, class Body>
GRADKERN_INLINE inline void for_each_meeting(const slide_run& run, index_t at, index_t step,
                                             const Load& load, const Body& body) {
  constexpr int outputs = arch_traits<Arch>::slide_outputs;
  const std::uint32_t present = run.present;
  at += run.source;
  unroll<outputs + Taps - 1>([&](auto cell) GRADKERN_INLINE {
    if ((present >> cell & 1U) != 0) [[likely]] {
      const auto x = in_register(load(at));
      unroll<Taps>([&](auto j) GRADKERN_INLINE {
        if constexpr (cell >= j && cell - j < outputs) body(cell - j, j, x);
      });
    }
    at = in_register(at + step);
  });
}

/// With channels on the lanes, weights are [vector][tap][lane] and the bias is one more tap.
/// With width there, they are one channel's, and the source is a patch that may be read past its
/// end.
template <class From, class To, class Arch, lanes_hold Lanes>
class slide_forward {
  using S = accumulator_t<To>;
  using io = simd<S, Arch>;
  using batch = typename io::batch;
  static constexpr int outputs = arch_traits<Arch>::slide_outputs;
  static constexpr bool by_channel = Lanes == lanes_hold::channels;

 public:
  struct weights {
    const S* taps;
    index_t count;
    const S* bias;  // or null
  };

  static void run(const slide_line& line, const From* source, weights w, To* target,
                  const finish<S>& last) {
    const index_t whole = line.width / io::lanes * io::lanes;
    for (index_t i = 0; i < whole; i += io::lanes)
      one(line, source + i, at(w, i), target + i, last);
    if (whole < line.width) {
      one(line, source + whole, at(w, whole), target + whole, last, line.width - whole);
    }
  }

 private:
  static weights at(weights w, index_t lane) {
    if (!by_channel) return w;
    return {w.taps + lane * w.count, w.count, w.bias ? w.bias + lane : nullptr};
  }

  GRADKERN_INLINE static batch weight(const S* values, index_t tap) {
    return by_channel ? io::load(values + tap * io::lanes) : batch(values[tap * io::lanes]);
  }

  template <class... Count>
  GRADKERN_INLINE static void one(const slide_line& line, const From* source, weights w, To* target,
                                  const finish<S>& last, Count... count) {
    const auto load = [&](index_t offset) GRADKERN_INLINE {
      if constexpr (by_channel) return simd<From, Arch>::load(source + offset, count...);
      return simd<From, Arch>::load(source + offset);
    };
    batch sum[outputs];
    const batch start = w.bias ? weight(w.bias, 0) : batch(S{});
    unroll<outputs>([&](auto i) GRADKERN_INLINE { sum[i] = start; });
    for (const slide_run& run : line.runs) {
      with_taps<Arch>(run.taps, [&](auto taps) GRADKERN_INLINE {
        batch factor[taps()];
        unroll<taps>([&](auto j) GRADKERN_INLINE {
          factor[j] = weight(w.taps, run.tap + j * line.tap_step);
        });
        for_each_meeting<Arch, taps>(run, 0, line.cell_step, load,
                                     [&](int i, int j, batch x) GRADKERN_INLINE {
                                       sum[i] = xsimd::fma(x, factor[j], sum[i]);
                                     });
      });
    }
    const index_t used = line.outputs;
    const index_t step = line.output_step;
    const auto store = [&](const finish<S> how) GRADKERN_INLINE {
      index_t offset = 0;
      unroll<outputs>([&](auto i) GRADKERN_INLINE {
        if (i < used) [[likely]]
          how.store(target + offset, sum[i], count...);
        offset = in_register(offset + step);
      });
    };
    last.changes_values() ? store(last) : store({});
  }
};

/// Adds x times dy to `sums`, which are [vector][tap][lane] with channels on the lanes, and
/// [tap][lane] with width there. Outputs past the end of the line count as zeros of dy.
template <class X, class Dy, class Arch, lanes_hold Lanes>
class slide_weight {
  using S = accumulator_t<X>;
  using io = simd<S, Arch>;
  using batch = typename io::batch;
  static constexpr int outputs = arch_traits<Arch>::slide_outputs;
  static constexpr bool by_channel = Lanes == lanes_hold::channels;

 public:
  static void run(const slide_line& line, const X* x, const Dy* dy, S* sums, index_t taps) {
    const index_t whole = line.width / io::lanes * io::lanes;
    const index_t pitch = by_channel ? taps : 0;
    for (index_t i = 0; i < whole; i += io::lanes) one(line, x + i, dy + i, sums + i * pitch);
    if (whole < line.width)
      one(line, x + whole, dy + whole, sums + whole * pitch, line.width - whole);
  }

 private:
  template <class... Count>
  GRADKERN_INLINE static void one(const slide_line& line, const X* x, const Dy* dy, S* sums,
                                  Count... count) {
    const auto load = [&](index_t offset) GRADKERN_INLINE {
      if constexpr (by_channel) return simd<X, Arch>::load(x + offset, count...);
      return simd<X, Arch>::load(x + offset);
    };
    batch factor[outputs];
    index_t offset = 0;
    unroll<outputs>([&](auto i) GRADKERN_INLINE {
      factor[i] = i < line.outputs ? simd<Dy, Arch>::load(dy + offset, count...) : batch(S{});
      offset = in_register(offset + line.output_step);
    });
    // A few taps are too few chains to hide an FMA's latency, so where registers allow each has
    // two.
    constexpr int chains = arch_traits<Arch>::registers / 16;
    const index_t tap_step = line.tap_step;
    const index_t cell_step = line.cell_step;
    for (const slide_run& run : line.runs) {
      with_taps<Arch>(run.taps, [&](auto taps) GRADKERN_INLINE {
        batch sum[taps()][chains];
        unroll<taps * chains>([&](auto i) GRADKERN_INLINE { sum[i / chains][i % chains] = S{}; });
        for_each_meeting<Arch, taps>(
            run, 0, cell_step, load, [&](int i, int j, batch cell) GRADKERN_INLINE {
              sum[j][i % chains] = xsimd::fma(cell, factor[i], sum[j][i % chains]);
            });
        const index_t first = run.tap;
        unroll<taps>([&](auto j) GRADKERN_INLINE {
          S* to = sums + (first + j * tap_step) * io::lanes;
          io::store(to, io::load(to) + (chains == 1 ? sum[j][0] : sum[j][0] + sum[j][chains - 1]));
        });
      });
    }
  }
};

}  // namespace gradkern::detail
