// The micro-kernels of depthwise convolution. They hold a line of output vectors in registers and
// slide a few taps along it, so that each load of the input serves all of those taps.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "gradkern/cpu/conv/finish.hpp"
#include "gradkern/cpu/conv/lookahead.hpp"
#include "gradkern/cpu/conv/patch.hpp"

namespace gradkern::detail {

/// Where a tap lies in the source and in the weights.
struct slide_offset {
  index_t source;
  index_t weight;
};

/// Taps that are neighbours along the line. Output `i` and tap `j` meet cell `i + j`.
struct slide_run {
  slide_offset first;
  int taps;
  std::uint32_t skipped;  // a bit for each cell that is padding, or that no output needs
};

/// Up to `slide_outputs` outputs of a line, by `columns` elements along the lanes.
struct slide_band {
  std::span<const slide_run> runs;
  index_t first;  // the offset of the first output
  index_t outputs;
  index_t output_step;
  index_t cell_step;
  index_t tap_step;
};

/// The bands of a line, and the taps of the other two axes, each of which repeats every run.
struct slide_line {
  std::span<const slide_band> bands;
  std::span<const slide_offset> across;
  index_t columns;
  lookahead* ahead = nullptr;  // takes a step at each vector of a band
};

/// With channels on the lanes, the source is read in place, and there is at least a vector of
/// columns. With width there, it is a patch that has room for whole bands of whole vectors.
template <class T, class Arch, lanes_hold Lanes>
class slide {
  using S = accumulator_t<T>;
  using io = simd<S, Arch>;
  using batch = typename io::batch;
  static constexpr bool in_place = Lanes == lanes_hold::channels;
  using Source = std::conditional_t<in_place, T, S>;
  static constexpr int outputs = arch_traits<Arch>::slide_outputs;
  static constexpr index_t lanes = io::lanes;

 public:
  template <class To>
  __attribute__((noinline)) static void forward(const slide_line& line, const Source* source,
                                                const S* weights, const S* bias, To* target,
                                                const finish<S>& last) {
    const index_t columns = line.columns;
    const bool whole_vectors = !last.add && columns >= lanes;
    for (const slide_band& band : line.bands) {
      for (index_t next = 0; next < columns; next += lanes) {
        if (in_place && line.ahead != nullptr) line.ahead->step();
        const index_t column = overlapping(next, columns);
        batch sum[outputs];
        const batch start = of_channel(bias + (in_place ? column : 0));
        unroll<outputs>([&](auto i) GRADKERN_INLINE { sum[i] = start; });
        run_all(sum, line, band, source + column, weights + (in_place ? column : 0));
        if (whole_vectors) {
          store_vectors(sum, band, target + band.first + column, last);
        } else {
          S spilled[outputs * lanes];
          unroll<outputs>([&](auto i) GRADKERN_INLINE { io::store(spilled + i * lanes, sum[i]); });
          store_lanes(spilled + next - column, std::min(lanes, columns - next), band,
                      target + band.first + next, last);
        }
      }
    }
  }

  /// Adds x times dy to `sums`, which hold vectors where the weights hold numbers. With channels on
  /// the lanes, a partial last vector of `sums` holds the last `lanes` channels.
  template <class Dy>
  __attribute__((noinline)) static void weight_gradient(const slide_line& line, const Source* x,
                                                        const Dy* dy, S* sums) {
    const index_t columns = line.columns;
    for (const slide_band& band : line.bands) {
      for (index_t next = 0; next < columns; next += lanes) {
        if (in_place && line.ahead != nullptr) line.ahead->step();
        const index_t column = in_place ? overlapping(next, columns) : next;
        batch factor[outputs];
        const auto load_factors = [&](auto... count) GRADKERN_INLINE {
          const Dy* from = dy + band.first + column;
          unroll<outputs>([&](auto i) GRADKERN_INLINE {
            factor[i] = i < band.outputs ? simd<Dy, Arch>::load(from, count...) : batch(S{});
            from = in_register(from + band.output_step);
          });
        };
        in_place || column + lanes <= columns ? load_factors() : load_factors(columns - column);
        run_all(factor, line, band, x + column, sums + (in_place ? next : 0));
      }
    }
  }

 private:
  /// The last vector overlaps the one before, which is cheaper than a partial one.
  static index_t overlapping(index_t column, index_t columns) {
    return std::min(column, std::max<index_t>(columns - lanes, 0));
  }

  /// A weight or a bias, for each lane.
  GRADKERN_INLINE static batch of_channel(const S* value) {
    return in_place ? io::load(value) : batch(*value);
  }

  // `held` has a vector for each output: its sum if the weights are const, and otherwise its dy. It
  // goes down as an argument, because GCC leaves what nested lambdas capture in memory.

  template <class Weight>
  GRADKERN_INLINE static void run_all(batch (&held)[outputs], const slide_line& line,
                                      const slide_band& band, const Source* cells,
                                      Weight* weights) {
    for (const slide_run& run : band.runs) {
      run_across<1>(held, line.across, band, run, cells + run.first.source,
                    weights + run.first.weight);
    }
  }

  template <int Taps, class Weight>
  GRADKERN_INLINE static void run_across(batch (&held)[outputs],
                                         std::span<const slide_offset> across,
                                         const slide_band& band, const slide_run& run,
                                         const Source* cells, Weight* weights) {
    if constexpr (Taps < arch_traits<Arch>::slide_taps) {
      if (run.taps > Taps) return run_across<Taps + 1>(held, across, band, run, cells, weights);
    }
    const index_t cell_step = band.cell_step;
    const index_t tap_step = band.tap_step;
    const std::uint32_t skipped = in_place ? run.skipped : 0;
    cells = in_register(cells);
    weights = in_register(weights);
    if (skipped == 0) {
      for (const slide_offset& at : across)
        meet<Taps>(held, cells + at.source, cell_step, 0, weights + at.weight, tap_step);
    } else {
      for (const slide_offset& at : across)
        meet<Taps>(held, cells + at.source, cell_step, skipped, weights + at.weight, tap_step);
    }
  }

  template <int Taps, class Weight>
  GRADKERN_INLINE static void meet(batch (&held)[outputs], const Source* cells, index_t cell_step,
                                   std::uint32_t skipped, Weight* weights, index_t tap_step) {
    constexpr bool gathers = std::is_const_v<Weight>;
    batch tap[Taps];
    unroll<Taps>([&](auto j) GRADKERN_INLINE {
      tap[j] = gathers ? of_channel(weights) : batch(S{});
      if (gathers) weights = in_register(weights + tap_step);
    });
    unroll<outputs + Taps - 1>([&](auto cell) GRADKERN_INLINE {
      // One pointer and three multiples of the step reach four cells.
      if (cell > 0 && cell % 4 == 0) cells = in_register(cells + 4 * cell_step);
      if ((skipped & (1U << cell)) != 0) [[unlikely]]
        return;
      const batch x = in_register(simd<Source, Arch>::load(cells + cell % 4 * cell_step));
      multiply<gathers, cell>(held, tap, x);
    });
    if constexpr (!gathers) {
      unroll<Taps>([&](auto j) GRADKERN_INLINE {
        io::store(weights, io::load(weights) + tap[j]);
        weights = in_register(weights + tap_step);
      });
    }
  }

  template <bool Gathers, int Cell, int Taps>
  GRADKERN_INLINE static void multiply(batch (&held)[outputs], batch (&tap)[Taps], batch x) {
    unroll<Taps>([&](auto j) GRADKERN_INLINE {
      if constexpr (constexpr int i = Cell - j; i >= 0 && i < outputs) {
        if constexpr (Gathers) {
          held[i] = xsimd::fma(x, tap[j], held[i]);
        } else {
          tap[j] = xsimd::fma(x, held[i], tap[j]);
        }
      }
    });
  }

  template <class To>
  GRADKERN_INLINE static void store_vectors(batch (&sum)[outputs], const slide_band& band, To* to,
                                            const finish<S>& last) {
    const index_t count = band.outputs;
    const index_t step = band.output_step;
    if (last.clamps) unroll<outputs>([&](auto i) GRADKERN_INLINE { sum[i] = last.clamp(sum[i]); });
    unroll<outputs>([&](auto i) GRADKERN_INLINE {
      if (i < count) [[likely]]
        simd<To, Arch>::store(to, sum[i]);
      to = in_register(to + step);
    });
  }

  template <class To>
  static void store_lanes(const S* sums, index_t count, const slide_band& band, To* to,
                          const finish<S>& last) {
    for (index_t i = 0; i < band.outputs; ++i, sums += lanes, to += band.output_step) {
      count == lanes ? last.store(to, io::load(sums))
                     : last.store(to, io::load(sums, count), count);
    }
  }
};

}  // namespace gradkern::detail
