// The micro-kernels of depthwise convolution.
//
// A *line* of outputs is cut into *bands* of `slide_outputs` vectors, which stay in registers. The
// taps along the line are cut into *runs* of up to `slide_taps`, which are also held in registers,
// so that one load of the source serves every tap of the run:
//
//     for each band, and each vector of columns along the lanes
//       for each run, and each tap of the other two axes
//         for each cell under the band
//           x = load(cell)
//           for each tap j of the run:  sum[cell - j] += x * weight[j]
//
// *Columns* are what the lanes hold: channels, or positions along the width.
//
// The weight gradient is the same loop with dy in place of the sums: dw[j] += x * dy[cell - j]. A
// run's dw[j] start at zero in registers, and are added to memory once for each vector of a band
// and each tap of the other axes.
//
// A short band is computed whole. A weight gradient then multiplies x by zeros in place of the
// missing dy, so its caller must repair the sums that are not finite (conv/common/repair.hpp).
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "gradkern/cpu/blocks/output_op.hpp"
#include "gradkern/cpu/blocks/patch.hpp"
#include "gradkern/cpu/blocks/prefetcher.hpp"

namespace gradkern::detail {

/// Where a tap lies in the source and in the weights.
struct slide_offset {
  index_t source;
  index_t weight;
};

/// Taps that slide together: output `i` and tap `j` meet cell `i + j`. With a forward stride they
/// are every stride-th tap of the kernel, so three taps at stride 2 are runs of 2 and 1.
struct slide_run {
  slide_offset first;
  int taps;
  std::uint32_t skipped;  // a bit for each cell that is padding, or that no output needs
};

/// With three taps or fewer, dispatching on the runs at run time costs as much as multiplying. So
/// each of these patterns has a kernel of its own. An entry gives the taps of the first and of the
/// second run, and the last entry stands for every other pattern.
inline constexpr std::array<std::array<int, 2>, 5> slide_patterns{
    {{3, 0}, {2, 1}, {2, 0}, {1, 0}, {0, 0}}};

inline std::size_t slide_pattern_of(std::span<const slide_run> runs) {
  std::array<int, 2> taps{};
  for (std::size_t i = 0; i < runs.size() && runs.size() <= 2; ++i) taps[i] = runs[i].taps;
  std::size_t pattern = 0;
  while (pattern + 1 < slide_patterns.size() && slide_patterns[pattern] != taps) ++pattern;
  return pattern;
}

/// Up to `slide_outputs` outputs of a line, each with all of the line's columns.
struct slide_band {
  std::span<const slide_run> runs;
  std::size_t pattern;
  index_t first;  // the offset of the first output
  index_t outputs;
  index_t output_step;
  index_t cell_step;
  index_t tap_step;
};

/// The bands of a line. `across` lists the taps of the other two axes, and every run is applied
/// once for each of them.
struct slide_line {
  std::span<const slide_band> bands;
  std::span<const slide_offset> across;
  index_t columns;              // channels, or positions along the width
  prefetcher* ahead = nullptr;  // steps once for each vector of a band
};

/// Addresses strided elements from one pointer and three multiples of the step, so that only every
/// fourth element needs arithmetic on the pointer.
struct four_steps {
  GRADKERN_INLINE explicit four_steps(index_t step)
      : one(step), two(in_register(2 * step)), three(in_register(3 * step)) {}

  /// The address of element `i`. Calls must come in the order of `i`, with `four` at first pointing
  /// to element 0.
  template <class T>
  GRADKERN_INLINE T* reach(T*& four, int i) const {
    if (i > 0 && i % 4 == 0) four = in_register(four + 2 * two);
    return four + (i % 4 == 0 ? 0 : i % 4 == 1 ? one : i % 4 == 2 ? two : three);
  }

  index_t one, two, three;
};

/// With channels on the lanes, the source is read in its storage dtype, padding is skipped, and
/// there must be at least a vector of columns. With width on the lanes, the source is a patch of
/// accumulators that is large enough to read whole bands of whole vectors.
template <class T, class Arch, lanes_hold Lanes>
class slide {
  using S = accumulator_t<T>;
  using io = simd<S, Arch>;
  using batch = typename io::batch;
  static constexpr bool channel_lanes = Lanes == lanes_hold::channels;
  using Source = std::conditional_t<channel_lanes, T, S>;
  static constexpr int outputs = arch_traits<Arch>::slide_outputs;
  static constexpr index_t lanes = io::lanes;

 public:
  /// The data pass: writes `op(bias + sum of source * weights)` for each output of `line`.
  template <class To>
  static void data(const slide_line& line, const Source* source, const S* weights, const S* bias,
                   To* target, const output_op<S>& op) {
    for_each_pattern(line, [&](const slide_line& alike, auto pattern) {
      data_bands<pattern>(alike, source, weights, bias, target, op);
    });
  }

  /// Adds x * dy to `sums`. With width on the lanes, they are one vector for each tap. With
  /// channels on the lanes, they are [tap][channel] in whole vectors. If the channels do not fill
  /// the last vector, it holds the last `lanes` channels, and the caller shifts it into place.
  template <class Dy>
  static void weight_gradient(const slide_line& line, const Source* x, const Dy* dy, S* sums) {
    for_each_pattern(line, [&](const slide_line& alike, auto pattern) {
      gradient_bands<pattern>(alike, x, dy, sums);
    });
  }

 private:
  /// Calls `visit(line, pattern)` for each stretch of bands that have one pattern.
  template <class Visit>
  static void for_each_pattern(slide_line line, const Visit& visit) {
    for (std::span<const slide_band> rest = line.bands; !rest.empty();
         rest = rest.subspan(line.bands.size())) {
      const std::size_t pattern = rest[0].pattern;
      std::size_t alike = 1;
      while (alike < rest.size() && rest[alike].pattern == pattern) ++alike;
      line.bands = rest.first(alike);
      unroll<slide_patterns.size()>([&](auto i) {
        if (pattern == std::size_t{i}) visit(line, i);
      });
    }
  }

  template <int Pattern, class To>
  [[gnu::noinline]] static void data_bands(const slide_line& given, const Source* source,
                                           const S* weights, const S* bias, To* target,
                                           const output_op<S>& given_op) {
    // Work on local copies, which the compiler need not reload after each store.
    const slide_line line = given;
    const output_op<S> op = given_op;
    const bool whole_vectors = !op.accumulate && line.columns >= lanes;
    for (const slide_band band : line.bands) {
      for (index_t next = 0; next < line.columns; next += lanes) {
        fetch_ahead(line);
        const index_t column = overlapping(next, line.columns);
        batch sum[outputs];
        const batch start = of_channel(bias + (channel_lanes ? column : 0));
        GRADKERN_UNROLL (i, outputs) sum[i] = start;
        run_all<Pattern>(sum, line, band, source + column, weights + (channel_lanes ? column : 0));
        if (whole_vectors) [[likely]] {
          store_vectors(sum, band, target + band.first + column, op);
        } else {
          S spilled[outputs * lanes];
          GRADKERN_UNROLL (i, outputs) io::store(spilled + i * lanes, sum[i]);
          store_lanes(spilled + (next - column), std::min(lanes, line.columns - next), band,
                      target + band.first + next, given_op);
        }
      }
    }
  }

  template <int Pattern, class Dy>
  [[gnu::noinline]] static void gradient_bands(const slide_line& given, const Source* x,
                                               const Dy* dy, S* sums) {
    const slide_line line = given;
    for (const slide_band band : line.bands) {
      for (index_t next = 0; next < line.columns; next += lanes) {
        fetch_ahead(line);
        const index_t column = channel_lanes ? overlapping(next, line.columns) : next;
        batch factor[outputs];
        if (channel_lanes || column + lanes <= line.columns) {
          load_vectors(factor, band, dy + band.first + column);
        } else {
          load_vectors(factor, band, dy + band.first + column, line.columns - column);
        }
        run_all<Pattern>(factor, line, band, x + column, sums + (channel_lanes ? next : 0));
      }
    }
  }

  GRADKERN_INLINE static void fetch_ahead(const slide_line& line) {
    if (channel_lanes && line.ahead != nullptr) [[unlikely]]
      line.ahead->step();
  }

  /// The last vector overlaps the one before, which is cheaper than a partial one.
  static index_t overlapping(index_t column, index_t columns) {
    return std::min(column, std::max<index_t>(columns - lanes, 0));
  }

  /// Loads a weight or a bias: one for each lane's channel, or one for all lanes.
  GRADKERN_INLINE static batch of_channel(const S* value) {
    return channel_lanes ? io::load(value) : batch(*value);
  }

  // In the functions below, `held` has one vector for each output of the band. It is that output's
  // sum if `Weight` is const (the data pass), and otherwise its dy. It is passed as an argument,
  // because GCC keeps what nested lambdas capture in memory.

  template <int Pattern, class Weight>
  GRADKERN_INLINE static void run_all(batch (&held)[outputs], const slide_line& line,
                                      const slide_band& band, const Source* cells,
                                      Weight* weights) {
    constexpr int first = slide_patterns[Pattern][0];
    constexpr int second = slide_patterns[Pattern][1];
    if constexpr (first > 0) {
      run_across<first, first>(held, line.across, band, band.runs[0], cells, weights);
      if constexpr (second > 0)
        run_across<second, second>(held, line.across, band, band.runs[1], cells, weights);
    } else {
      for (const slide_run& run : band.runs) {
        run_across<1, arch_traits<Arch>::slide_taps>(held, line.across, band, run, cells, weights);
      }
    }
  }

  /// Applies one run for each tap in `across`. The run has from `Taps` to `Most` taps, and the
  /// recursion finds the instance for its exact number.
  template <int Taps, int Most, class Weight>
  GRADKERN_INLINE static void run_across(batch (&held)[outputs],
                                         std::span<const slide_offset> across,
                                         const slide_band& band, const slide_run& run,
                                         const Source* cells, Weight* weights) {
    if constexpr (Taps < Most) {
      if (run.taps > Taps)
        return run_across<Taps + 1, Most>(held, across, band, run, cells, weights);
    }
    const four_steps cell_steps(band.cell_step);
    const index_t tap_step = band.tap_step;
    std::uint32_t skipped = channel_lanes ? run.skipped : 0;
    cells = in_register(cells + run.first.source);
    weights = in_register(weights + run.first.weight);
    // Only the short patterns gain from a second copy of the loop that tests no cell.
    if (!channel_lanes || (Most <= 3 && skipped == 0)) {
      for (const slide_offset& at : across)
        multiply_run<Taps>(held, cells + at.source, cell_steps, 0, weights + at.weight, tap_step);
    } else {
      for (const slide_offset& at : across) {
        // Hide the mask from GCC, which would hoist the test of each bit and spill them all.
        skipped = in_register(skipped);
        multiply_run<Taps>(held, cells + at.source, cell_steps, skipped, weights + at.weight,
                           tap_step);
      }
    }
  }

  template <int Taps, class Weight>
  GRADKERN_INLINE static void multiply_run(batch (&held)[outputs], const Source* cells,
                                           four_steps cell_steps, std::uint32_t skipped,
                                           Weight* weights, index_t tap_step) {
    constexpr bool is_data_pass = std::is_const_v<Weight>;
    batch tap[Taps];
    GRADKERN_UNROLL (j, Taps) {
      tap[j] = is_data_pass ? of_channel(weights) : batch(S{});
      if (is_data_pass) weights = in_register(weights + tap_step);
    }
    GRADKERN_UNROLL (cell, outputs + Taps - 1) {
      const Source* from = cell_steps.reach(cells, cell);
      if ((skipped & (1U << cell)) != 0) [[unlikely]]
        continue;
      const batch x = in_register(simd<Source, Arch>::load(from));
      GRADKERN_UNROLL (j, Taps) {
        const int i = cell - j;
        if (i < 0 || i >= outputs) continue;
        if constexpr (is_data_pass) {
          held[i] = xsimd::fma(x, tap[j], held[i]);
        } else {
          tap[j] = xsimd::fma(x, held[i], tap[j]);
        }
      }
      end_step();
    }
    if constexpr (!is_data_pass) {
      GRADKERN_UNROLL (j, Taps) {
        io::store(weights, io::load(weights) + tap[j]);
        weights = in_register(weights + tap_step);
      }
    }
  }

  /// Loads a band of dy, with zeros for the outputs that a short band lacks.
  template <class Dy, class... Count>
  GRADKERN_INLINE static void load_vectors(batch (&held)[outputs], const slide_band& band,
                                           const Dy* from, Count... count) {
    for_each_output(band, from, [&](int i, const Dy* at, bool present) GRADKERN_INLINE {
      held[i] = present ? simd<Dy, Arch>::load(at, count...) : batch(S{});
    });
  }

  template <class To>
  GRADKERN_INLINE static void store_vectors(batch (&held)[outputs], const slide_band& band, To* to,
                                            const output_op<S>& op) {
    op.activate(held);
    for_each_output(band, to, [&](int i, To* at, bool present) GRADKERN_INLINE {
      if (present) simd<To, Arch>::store(at, held[i]);
    });
  }

  /// Calls `body(i, address, present)` for each output. Nearly every band lacks at most its last
  /// output, so that case gets a copy of the loop that tests only that one.
  template <class Element, class Body>
  GRADKERN_INLINE static void for_each_output(const slide_band& band, Element* at, Body body) {
    const index_t count = band.outputs;
    const four_steps steps(band.output_step);
    const auto walk = [=](int certain) GRADKERN_INLINE {
      Element* four = at;
      GRADKERN_UNROLL (i, outputs) body(i, steps.reach(four, i), i < certain || i < count);
    };
    count >= outputs - 1 ? walk(outputs - 1) : walk(1);
  }

  /// The slow way out, for results that accumulate or that do not fill a vector.
  template <class To>
  [[gnu::noinline]] static void store_lanes(const S* sums, index_t count, slide_band band, To* to,
                                            const output_op<S>& op) {
    for (index_t i = 0; i < band.outputs; ++i, sums += lanes, to += band.output_step) {
      count == lanes ? op.store(to, io::load(sums)) : op.store(to, io::load(sums, count), count);
    }
  }
};

}  // namespace gradkern::detail
