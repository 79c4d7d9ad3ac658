// The micro-kernels of depthwise convolution.
//
// A *line* is a row or a column of outputs, each a vector. A kernel keeps a few taps' weights in
// registers: a *run* of neighbouring taps along the line, for each of up to three taps *across* it.
// It walks down the source once, with the sums of the outputs whose windows cover the current cell:
//
//     for each line, and each cell of the source along it
//       start the sum of the output whose window begins here
//       for each tap r across the line
//         x = load(cell of r)
//         for each tap j of the run:  sum[j] += x * weight[r][j]
//       store the sum whose window ends here, and shift the others along
//
// So a load serves a whole run, a line may have any length, and padding is only a cell that is
// passed over. A kernel that does not fit the registers takes several such *sweeps*, whose partial
// sums wait in L1.
//
// The weight gradient is the same loop with dy in place of the sums: dw[r][j] += x * dy[j]. At the
// ends of a line it multiplies x by zeros in place of the outputs that do not exist, so its caller
// must repair the sums that are not finite (conv/common/repair.hpp).
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "gradkern/core/aligned_buffer.hpp"
#include "gradkern/cpu/blocks/output_op.hpp"

namespace gradkern::detail {

/// The sizes of the sliding kernels of an architecture.
template <class Arch>
struct slide_limits {
  using traits = arch_traits<Arch>;
  static constexpr int most_across = 3;
  /// The most outputs of one sweep, which bounds the error of a weight gradient's running sums.
  static constexpr index_t most_outputs = 1024;
  /// The partial sums between two sweeps, unless one line has more.
  static constexpr index_t partial_vectors = traits::l1_bytes / 4 / traits::vector_bytes;

  static constexpr int longest_run(int stride) { return stride == 1 ? traits::slide_taps : 5; }
  static constexpr int open_sums(int taps, int stride) { return (taps + stride - 1) / stride; }
  /// The taps across the line whose weights fit in the registers, beside the sums and one cell.
  /// NEON has no operands in memory, and so needs four more to clamp.
  static constexpr int across(int taps, int stride) {
    const int others = open_sums(taps, stride) + (traits::multiplies_by_lane ? 5 : 1);
    return std::min((traits::registers - others) / taps, most_across);
  }
};

/// A run of taps along a line. Output `i` and tap `j` meet cell `i * stride + j`.
struct slide_run {
  index_t source = 0, weight = 0;  // the offsets of cell 0 and of tap 0
  int taps = 1;
  int stride = 1;         // 1 or 2
  interval cells;         // those that are not padding
  index_t cell_step = 0;  // from a cell to the one `stride` further
  index_t odd_cell = 0;   // with a stride of 2, from an even cell to the next
  index_t tap_step = 0;
};

/// The offsets of a vector for each output of some lines.
struct slide_vectors {
  index_t first = 0, step = 0, line_step = 0;
};

/// One call of a kernel, as offsets from its `slide_operands`.
struct slide_sweep {
  slide_run run;
  /// For each tap across the line, what it adds to the offsets of the run. The first adds nothing.
  std::array<index_t, 3> beside, weight_beside;
  index_t outputs, lines, source_step;
  slide_vectors output;
  /// The first sweep of its outputs starts from the bias, and the last writes the target. Between
  /// sweeps the sums wait in the array of partial sums.
  bool is_first, is_last;
  int across;
};

/// The arrays of the data pass, for one vector of columns. A weight and the bias are vectors.
template <class S>
struct slide_data_operands {
  const S* source;
  const S* weights;
  const S* bias;
  S* target;
  S* partial;
  const output_op<S>* op;  // only its clamp counts
};

/// Those of the weight gradient, whose `weights` are a vector of sums for each tap.
template <class S>
struct slide_gradient_operands {
  const S* source;
  const S* dy;
  S* weights;
};

/// With a stride, narrow vectors would wait on memory for the first vector of each cache line, and
/// leave the memory idle during the others. So those kernels prefetch: at `offset` from each cell
/// of the last tap across the line, or in `odd` turns from those of the tap before.
struct slide_prefetch {
  index_t offset = 0;
  bool odd = false;
};

/// `S` is an accumulator type, which the source, the weights and the outputs all have.
template <class S, class Arch, bool WeightGradient>
class slide {
  using io = simd<S, Arch>;
  using batch = typename io::batch;
  using limits = slide_limits<Arch>;
  static constexpr index_t lanes = io::lanes;

 public:
  using operands =
      std::conditional_t<WeightGradient, slide_gradient_operands<S>, slide_data_operands<S>>;
  using kernel = void (*)(const slide_sweep&, const operands&, slide_prefetch);

  static constexpr bool prefetches(int stride) { return stride == 2 && sizeof(batch) < cache_line; }

  static kernel kernel_for(const slide_sweep& s) {
    constexpr int unit_runs = limits::longest_run(1);
    static constexpr auto table = []<int... I>(std::integer_sequence<int, I...> /*runs*/) {
      return std::array{kernels_of<I % unit_runs + 1, I / unit_runs + 1>()...};
    }
    (std::make_integer_sequence<int, unit_runs + limits::longest_run(2)>{});
    const int run = (s.run.stride - 1) * unit_runs + s.run.taps - 1;
    return table[static_cast<std::size_t>(run)][static_cast<std::size_t>(s.across - 1)];
  }

 private:
  template <int Taps, int Stride>
  static constexpr std::array<kernel, limits::most_across> kernels_of() {
    constexpr int most = limits::across(Taps, Stride);
    return {&sweep<1, Taps, Stride>, &sweep<std::min(most, 2), Taps, Stride>,
            &sweep<most, Taps, Stride>};
  }

  /// The registers of a sweep.
  template <int Across, int Taps, int Stride>
  struct registers {
    static constexpr int open = limits::open_sums(Taps, Stride);
    static constexpr int cells_in_step = std::min(Stride, Taps);

    /// Moves on by an output. Its sum, or its dy, is `held[0]`.
    GRADKERN_INLINE void begin_output(bool exists) {
      GRADKERN_UNROLL (i, open - 1) held[open - 1 - i] = held[open - 2 - i];
      held[0] = exists ? io::load(in) : batch(S{});
      in = in_register(in + in_step);
    }

    GRADKERN_INLINE void multiply(int parity) {
      const S* cell = parity == 0 ? cells : in_register(cells + odd_cell);
      if constexpr (prefetches(Stride)) prefetch<1>(reinterpret_cast<std::uintptr_t>(cell + ahead));
      GRADKERN_UNROLL (r, Across) {
        const batch x = in_register(io::load(r == 0 ? cell : cell + beside[r]));
        GRADKERN_UNROLL (i, open) {
          const int j = i * Stride + parity;
          if (j >= Taps) continue;
          if constexpr (WeightGradient) {
            taps[r][j] = xsimd::fma(x, held[i], taps[r][j]);
          } else {
            held[i] = xsimd::fma(x, taps[r][j], held[i]);
          }
        }
        end_step();
      }
    }

    GRADKERN_INLINE void end_output(bool exists) {
      cells = in_register(cells + cell_step);
      if (WeightGradient || !exists) return;
      batch sum = held[open - 1];
      if (clamp != nullptr) [[unlikely]]
        sum = clamp->clamp(sum);
      io::store(out, sum);
      out = in_register(out + out_step);
    }

    /// A step near an end of the line.
    GRADKERN_INLINE void edge_step(index_t step, index_t outputs, interval inside) {
      begin_output(step < outputs);
      GRADKERN_UNROLL (parity, cells_in_step)
        if (inside.contains(step * Stride + parity)) multiply(parity);
      end_output(step >= open - 1);
    }

    /// A step that begins an output and ends one, and meets no padding.
    GRADKERN_INLINE void middle_step() {
      begin_output(true);
      GRADKERN_UNROLL (parity, cells_in_step) multiply(parity);
      end_output(true);
    }

    batch taps[std::size_t{Across}][std::size_t{Taps}];
    batch held[std::size_t{open}];
    const S* cells;
    const S* in;
    S* out;
    index_t beside[std::size_t{Across}];
    index_t cell_step, odd_cell, ahead, in_step, out_step;
    const output_op<S>* clamp;
  };

  /// Calls `visit(r, j, address of that weight)` for each tap of a sweep.
  template <int Across, int Taps, class Weight, class Visit>
  GRADKERN_INLINE static void for_each_tap(const slide_sweep& s, Weight* weights, Visit visit) {
    const index_t step = s.run.tap_step;
    GRADKERN_UNROLL (r, Across) {
      Weight* at = weights + (s.run.weight + s.weight_beside[static_cast<std::size_t>(r)]);
      GRADKERN_UNROLL (j, Taps) visit(r, j, at + j * step);
    }
  }

  template <int Across, int Taps, int Stride>
  static void sweep(const slide_sweep& s, const operands& on, slide_prefetch next) {
    using state = registers<Across, Taps, Stride>;
    constexpr int open = state::open;
    state k;
    for_each_tap<Across, Taps>(s, on.weights, [&](int r, int j, const S* at) GRADKERN_INLINE {
      k.taps[r][j] = WeightGradient ? batch(S{}) : io::load(at);
    });
    GRADKERN_UNROLL (r, Across) k.beside[r] = s.beside[static_cast<std::size_t>(r)];
    k.cell_step = s.run.cell_step;
    k.odd_cell = s.run.odd_cell;
    k.ahead = next.offset + (next.odd ? k.beside[std::max(Across - 2, 0)] : k.beside[Across - 1]);

    const index_t outputs = s.outputs;
    const S* source = on.source + s.run.source;
    const S* in = nullptr;
    S* out = nullptr;
    index_t in_line = 0;
    index_t out_line = 0;
    if constexpr (WeightGradient) {
      in = on.dy + s.output.first;
      k.in_step = s.output.step;
      in_line = s.output.line_step;
    } else {
      in = s.is_first ? on.bias : on.partial;
      k.in_step = s.is_first ? 0 : lanes;
      in_line = k.in_step * outputs;
      out = s.is_last ? on.target + s.output.first : on.partial;
      k.out_step = s.is_last ? s.output.step : lanes;
      out_line = s.is_last ? s.output.line_step : lanes * outputs;
      k.clamp = s.is_last && on.op->clamps ? on.op : nullptr;
    }

    const interval inside = s.run.cells;
    const index_t steps = WeightGradient ? (inside.end + Stride - 1) / Stride : outputs + open - 1;
    const index_t head =
        std::max<index_t>(WeightGradient ? 0 : open - 1, (inside.begin + Stride - 1) / Stride);
    const index_t middle_end = std::min(outputs, inside.end / Stride);
    for (index_t lines = s.lines; lines > 0; --lines) {
      k.cells = source;
      k.in = in;
      k.out = out;
      GRADKERN_UNROLL (i, open) k.held[i] = S{};
      index_t step = 0;
      for (; step < head; ++step) k.edge_step(step, outputs, inside);
      // Two steps at a time halve the moves that shift the sums.
      for (; step + 1 < middle_end; step += 2) {
        k.middle_step();
        k.middle_step();
      }
      for (; step < steps; ++step) k.edge_step(step, outputs, inside);
      source += s.source_step;
      in += in_line;
      out += out_line;
    }
    if constexpr (WeightGradient) {
      for_each_tap<Across, Taps>(s, on.weights, [&](int r, int j, S* at) GRADKERN_INLINE {
        io::store(at, io::load(at) + k.taps[r][j]);
      });
    }
  }
};

}  // namespace gradkern::detail
