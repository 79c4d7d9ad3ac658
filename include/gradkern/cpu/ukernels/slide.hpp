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
// Short runs also have kernels for a *pair* of neighbouring vectors. Cells that lie a large power
// of two apart all fall in one set and one bank of the caches, and a pair then doubles the
// bandwidth.
//
// The weight gradient is the same loop with dy in place of the sums: dw[r][j] += x * dy[j]. At the
// ends of a line it multiplies x by zeros in place of the outputs that do not exist, so its caller
// must repair the sums that are not finite (conv/common/repair.hpp).
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <utility>

#include "gradkern/core/aligned_buffer.hpp"
#include "gradkern/cpu/blocks/output_op.hpp"

namespace gradkern::detail {

/// The shape of a kernel. Output `i` and tap `j` of its run meet cell `i * stride + j`.
struct slide_shape {
  int taps = 1;
  int stride = 1;
  int across = 1;

  constexpr int open_sums() const { return (taps + stride - 1) / stride; }
  constexpr bool operator==(const slide_shape&) const = default;
};

/// The kernels of an architecture, and the limits of their use.
template <class Arch>
struct slide_limits {
  using traits = arch_traits<Arch>;
  static constexpr int max_across = 3;
  /// The most outputs of one sweep, which bounds the error of a weight gradient's running sums.
  static constexpr index_t most_outputs = 1024;
  /// The partial sums between two sweeps, unless one line has more.
  static constexpr index_t partial_vectors = traits::l1_bytes / 2 / traits::vector_bytes;
  /// Kernels widen a 16-bit cell at each load. With more taps along a line, a copy costs less.
  static constexpr int longest_converting = 7;
  /// The runs that have kernels, the longest of each stride first.
  static constexpr std::array<slide_shape, 8> runs{
      {{7, 1}, {5, 1}, {4, 1}, {3, 1}, {2, 1}, {1, 1}, {5, 2}, {3, 2}}};

  /// The run that takes the first of so many taps. What is left over at a stride of 2 goes a tap at
  /// a time, for which the stride means nothing.
  static constexpr slide_shape first_run(index_t taps, int stride) {
    // Two runs of 3 or 4 are faster than a longer one and a single tap.
    const index_t most = stride == 1 && (taps == 6 || taps == 8) ? taps / 2 : taps;
    for (const slide_shape& run : runs) {
      if (run.stride == stride && run.taps <= most) return run;
    }
    return {};
  }

  /// The taps across the line whose weights fit in the registers, beside the sums and one cell.
  /// NEON has no operands in memory, and so needs four more to clamp.
  static constexpr int most_across(slide_shape run, int vectors = 1) {
    const int spare = traits::registers - (traits::multiplies_by_lane ? 5 : 1);
    return std::min((spare / vectors - run.open_sums()) / run.taps, max_across);
  }

  /// Pairs are for three taps, and for the phases of their input gradient at a stride of 2.
  static constexpr bool has_pairs(slide_shape shape, bool is_gradient) {
    return shape.across <= most_across(shape, 2) &&
           (shape.taps == 3 || (shape.taps < 3 && shape.across < 3 && !is_gradient));
  }

  /// Kernels are numbered by their run, and then by their taps across.
  static constexpr std::size_t kernels = runs.size() * max_across;
  static constexpr slide_shape shape_of(std::size_t kernel) {
    const slide_shape run = runs[kernel / max_across];
    return {run.taps, run.stride, static_cast<int>(kernel % max_across) + 1};
  }
  static constexpr std::size_t kernel_for(slide_shape shape) {
    std::size_t run = 0;
    while (runs[run] != slide_shape{shape.taps, shape.stride}) ++run;
    return run * max_across + static_cast<std::size_t>(shape.across - 1);
  }
};

/// A run of taps along a line.
struct slide_run {
  slide_shape shape;
  index_t source = 0, weight = 0;  // the offsets of cell 0 and of tap 0
  interval cells;                  // those that are not padding
  index_t cell_step = 0;           // from a cell to the one a stride further
  index_t odd_cell = 0;            // with a stride of 2, from an even cell to the next
  index_t tap_step = 0;

  bool is_shift_of(const slide_run& other) const {
    return shape == other.shape && cells == other.cells && cell_step == other.cell_step &&
           odd_cell == other.odd_cell && tap_step == other.tap_step;
  }
};

/// One call of a kernel, as offsets from its operands.
struct slide_sweep {
  std::size_t kernel = 0;
  slide_run run;
  /// For each tap across the line, what it adds to the offsets of the run. The first adds nothing.
  std::array<index_t, 3> beside{}, weight_beside{};
  index_t outputs = 0, lines = 0;
  index_t source_line_step = 0;
  index_t first_output = 0, output_step = 0, output_line_step = 0;
  /// The first sweep of its outputs starts from the bias, and the last writes the target. Between
  /// sweeps the sums wait in the array of partial sums.
  bool is_first = true, is_last = true;
};

/// A cursor in the next rows of the source, and the distance from there to those of the outputs. A
/// kernel with a long run has time to prefetch both into L2, in the order of memory. It moves on by
/// `step` bytes with each output.
struct slide_stream {
  static constexpr int shortest_run = 5;

  std::uintptr_t source = 0, to_output = 0, step = 0;

  GRADKERN_INLINE void fetch() {
    if (step == 0) return;
    prefetch<2>(source);
    prefetch<2>(source + to_output);
    source += step;
  }
};

/// What a kernel prefetches. The default fetches nothing new.
struct slide_prefetch {
  /// Into L1, from each cell of the last tap across the line, or with `earlier` of the tap before.
  index_t source = 0;
  bool earlier = false;
  /// Into L1, from each dy, or from each target of a run so short that its stores set the pace.
  index_t output = 0;
  slide_stream* stream = nullptr;
};

/// The arrays of the data pass, for one vector of columns. A weight and the bias are vectors.
template <class T>
struct slide_data_operands {
  using stored = T;
  using S = accumulator_t<T>;
  static constexpr bool is_gradient = false;

  const T* source;
  const S* weights;
  const S* bias;
  T* target;
  S* partial;
  const output_op<S>* op;  // only its clamp counts
};

/// Those of the weight gradient, whose `weights` are a vector of sums for each tap.
template <class T>
struct slide_gradient_operands {
  using stored = T;
  static constexpr bool is_gradient = true;

  const T* source;
  const T* dy;
  accumulator_t<T>* weights;
};

template <class Arch, class Operands>
class slide {
  using T = typename Operands::stored;
  using S = accumulator_t<T>;
  using io = simd<S, Arch>;
  using batch = typename io::batch;
  using limits = slide_limits<Arch>;
  using kernel = void (*)(const slide_sweep&, const Operands&, const slide_prefetch&);
  static constexpr index_t lanes = io::lanes;
  static constexpr bool is_gradient = Operands::is_gradient;
  static constexpr bool converts = !std::is_same_v<T, S>;
  /// What starts an output's sum, or is its dy.
  using In = std::conditional_t<is_gradient, T, S>;

 public:
  /// Runs sweeps on one vector of columns, or on a pair if all their kernels have room for that.
  static void run(std::span<const slide_sweep> sweeps, const Operands& on, bool pair = false,
                  const slide_prefetch& next = {}) {
    static constexpr auto table = []<std::size_t... I>(std::index_sequence<I...> /*kernels*/) {
      return std::array<std::array<kernel, limits::kernels>, 2>{
          {{kernel_for<I, 1>()...}, {kernel_for<I, 2>()...}}};
    }
    (std::make_index_sequence<limits::kernels>{});
    const auto& kernels = table[pair ? 1 : 0];
    for (const slide_sweep& s : sweeps) kernels[s.kernel](s, on, next);
  }

 private:
  template <std::size_t Number, int Vectors>
  static constexpr kernel kernel_for() {
    constexpr slide_shape shape = limits::shape_of(Number);
    if constexpr (shape.across > limits::most_across(shape) ||
                  (Vectors > 1 && !limits::has_pairs(shape, is_gradient))) {
      return nullptr;
    } else {
      return &sweep<shape.across, shape.taps, shape.stride, Vectors>;
    }
  }

  /// The registers of a sweep.
  template <int Across, int Taps, int Stride, int Vectors>
  struct registers {
    static constexpr int open = slide_shape{Taps, Stride}.open_sums();
    static constexpr bool streams = Taps >= slide_stream::shortest_run && Stride == 1;
    static constexpr int cache_lines = ceil_div(Vectors * lanes * sizeof(T), cache_line);

    GRADKERN_INLINE static void fetch(const T* vectors) {
      GRADKERN_UNROLL (i, cache_lines)
        prefetch<1>(reinterpret_cast<std::uintptr_t>(vectors + i * lanes));
    }

    /// Moves on by an output. Its sum, or its dy, is `held[v][0]`.
    GRADKERN_INLINE void begin_output(bool exists) {
      GRADKERN_UNROLL (v, Vectors) {
        GRADKERN_UNROLL (i, open - 1) held[v][open - 1 - i] = held[v][open - 2 - i];
        held[v][0] = exists ? simd<In, Arch>::load(in + v * lanes) : batch(S{});
      }
      if constexpr (is_gradient) {
        fetch(in + output_ahead);
      } else if constexpr (Taps < 3 && !converts) {
        fetch(out + output_ahead);
      }
      in = in_register(in + in_step);
      if (streams && exists) stream.fetch();
    }

    GRADKERN_INLINE void multiply(int parity) {
      const T* cell = parity == 0 ? cells : in_register(cells + odd_cell);
      fetch(cell + ahead);
      GRADKERN_UNROLL (both, Across * Vectors) {
        const int r = both / Vectors;
        const int v = both % Vectors;
        const batch x =
            in_register(simd<T, Arch>::load((r == 0 ? cell : cell + beside[r]) + v * lanes));
        GRADKERN_UNROLL (i, open) {
          const int j = i * Stride + parity;
          if (j >= Taps) continue;
          if constexpr (is_gradient) {
            taps[v][r][j] = xsimd::fma(x, held[v][i], taps[v][r][j]);
          } else {
            held[v][i] = xsimd::fma(x, taps[v][r][j], held[v][i]);
          }
        }
        end_step();
      }
    }

    GRADKERN_INLINE void end_output(bool exists) {
      cells = in_register(cells + cell_step);
      if (is_gradient || !exists) return;
      if (clamp != nullptr) [[unlikely]] {
        GRADKERN_UNROLL (v, Vectors) held[v][open - 1] = clamp->clamp(held[v][open - 1]);
      }
      if (converts && narrowed != nullptr) {
        GRADKERN_UNROLL (v, Vectors) simd<T, Arch>::store(narrowed + v * lanes, held[v][open - 1]);
        narrowed += out_step;
        return;
      }
      GRADKERN_UNROLL (v, Vectors) io::store(out + v * lanes, held[v][open - 1]);
      out = in_register(out + out_step);
    }

    /// A step near an end of the line.
    GRADKERN_INLINE void edge_step(index_t step, index_t outputs, interval inside) {
      begin_output(step < outputs);
      GRADKERN_UNROLL (parity, Stride)
        if (inside.contains(step * Stride + parity)) multiply(parity);
      end_output(step >= open - 1);
    }

    /// A step that begins an output and ends one, and meets no padding.
    GRADKERN_INLINE void middle_step() {
      begin_output(true);
      GRADKERN_UNROLL (parity, Stride) multiply(parity);
      end_output(true);
    }

    /// Calls `visit(register, address)` for each weight of a sweep.
    template <class Weight, class Visit>
    GRADKERN_INLINE void for_each_tap(const slide_sweep& s, Weight* weights, Visit visit) {
      const index_t step = s.run.tap_step;
      GRADKERN_UNROLL (r, Across) {
        Weight* at = weights + (s.run.weight + s.weight_beside[static_cast<std::size_t>(r)]);
        GRADKERN_UNROLL (j, Taps) {
          GRADKERN_UNROLL (v, Vectors) visit(taps[v][r][j], at + j * step + v * lanes);
        }
      }
    }

    batch taps[std::size_t{Vectors}][std::size_t{Across}][std::size_t{Taps}];
    batch held[std::size_t{Vectors}][std::size_t{open}];
    const T* cells;
    const In* in;
    S* out;
    T* narrowed;  // in place of `out`, in the last sweep of a 16-bit dtype
    index_t beside[std::size_t{Across}];
    index_t cell_step, odd_cell, ahead, output_ahead, in_step, out_step;
    slide_stream stream;
    const output_op<S>* clamp;
  };

  template <int Across, int Taps, int Stride, int Vectors>
  static void sweep(const slide_sweep& s, const Operands& on, const slide_prefetch& next) {
    registers<Across, Taps, Stride, Vectors> k;
    constexpr int open = k.open;
    // Two steps at a time halve the moves that shift the sums.
    constexpr int together = Taps >= 3 && Vectors == 1 && !converts ? 2 : 1;
    k.for_each_tap(s, on.weights, [](batch& tap, const S* at) GRADKERN_INLINE {
      tap = is_gradient ? batch(S{}) : io::load(at);
    });
    GRADKERN_UNROLL (r, Across) k.beside[r] = s.beside[static_cast<std::size_t>(r)];
    k.cell_step = s.run.cell_step;
    k.odd_cell = s.run.odd_cell;
    constexpr int earlier = std::max(Across - 2, 0);
    k.ahead = next.source + (next.earlier ? k.beside[earlier] : k.beside[Across - 1]);
    k.output_ahead = is_gradient || s.is_last ? next.output : 0;
    if (k.streams && next.stream != nullptr) k.stream = *next.stream;

    const index_t outputs = s.outputs;
    const T* source = on.source + s.run.source;
    const In* in = nullptr;
    S* out = nullptr;
    T* narrowed = nullptr;
    index_t in_line_step = 0;
    index_t out_line_step = 0;
    if constexpr (is_gradient) {
      in = on.dy + s.first_output;
      k.in_step = s.output_step;
      in_line_step = s.output_line_step;
    } else {
      constexpr index_t partial_step = Vectors * lanes;
      in = s.is_first ? on.bias : on.partial;
      k.in_step = s.is_first ? 0 : partial_step;
      in_line_step = k.in_step * outputs;
      out = on.partial;
      if constexpr (converts) {
        if (s.is_last) narrowed = on.target + s.first_output;
      } else {
        if (s.is_last) out = on.target + s.first_output;
      }
      k.out_step = s.is_last ? s.output_step : partial_step;
      out_line_step = s.is_last ? s.output_line_step : partial_step * outputs;
      k.clamp = s.is_last && on.op->clamps ? on.op : nullptr;
    }

    const interval inside = s.run.cells;
    const index_t steps = is_gradient ? (inside.end + Stride - 1) / Stride : outputs + open - 1;
    const index_t middle_begin =
        std::max<index_t>(is_gradient ? 0 : open - 1, (inside.begin + Stride - 1) / Stride);
    const index_t middle_end = std::min(outputs, inside.end / Stride);
    for (index_t lines = s.lines; lines > 0; --lines) {
      k.cells = source;
      k.in = in;
      k.out = out;
      k.narrowed = narrowed;
      GRADKERN_UNROLL (i, Vectors * open) k.held[i / open][i % open] = S{};
      for (index_t step = 0, edge_end = middle_begin;; edge_end = steps) {
        for (; step < edge_end; ++step) k.edge_step(step, outputs, inside);
        if (step == steps) break;
        for (; step + together <= middle_end; step += together) {
          GRADKERN_UNROLL (i, together) k.middle_step();
        }
      }
      source += s.source_line_step;
      in += in_line_step;
      if (converts && narrowed != nullptr) {
        narrowed += out_line_step;
      } else {
        out += out_line_step;
      }
    }
    if (k.streams && next.stream != nullptr) next.stream->source = k.stream.source;
    if constexpr (is_gradient) {
      k.for_each_tap(s, on.weights,
                     [](batch& sum, S* at) GRADKERN_INLINE { io::store(at, io::load(at) + sum); });
    }
  }
};

}  // namespace gradkern::detail
