// Turns the geometry of some outputs into a list of sweeps, which an engine then runs on one vector
// of columns after another. So borders, strides and dilations cost nothing in those loops.
// ukernels/slide.hpp defines lines, runs and sweeps.
#pragma once

#include <algorithm>
#include <span>

#include "gradkern/cpu/blocks/patch.hpp"
#include "gradkern/cpu/scratch.hpp"
#include "gradkern/cpu/ukernels/slide.hpp"

namespace gradkern::detail {

/// Evenly spaced lines, as offsets in the source and among the outputs.
struct slide_sheet {
  index_t lines;
  index_t first_source, source_step;
  index_t first_output, output_step;
};

/// Sweeps that are ready to run.
struct sweep_list {
  std::span<const slide_sweep> sweeps;
  bool has_pairs;  // whether each has a kernel for a pair of vectors
};

/// What sets the sweeps of a pass, beside its geometry.
struct slide_terms {
  lanes_hold lanes;
  bool is_gradient;
  index_t tap_pitch;         // of the weights
  bool needs_pairs = false;  // then a sweep takes no more taps across than a pair's kernel can
};

/// Lines run along the width when the lanes hold channels, and down the height when they hold
/// width.
template <class S, class Arch>
class slide_schedule {
  using limits = slide_limits<Arch>;
  /// A list that has so many sweeps is run before it grows, so that it stays in L1.
  static constexpr index_t long_list = 48;

  /// The outputs of a line, and the runs that they need.
  struct line {
    std::span<const slide_run> runs;
    index_t first, outputs, step;
  };
  /// Where a tap across the line lies in the source and in the weights.
  struct tap {
    index_t source, weight;
  };

 public:
  slide_schedule() = default;

  slide_schedule(const slide_terms& terms, const window& win, const spatial<index_t>& source,
                 const box& largest, scratch_layout& layout)
      : terms_(terms),
        along_(terms.lanes == lanes_hold::channels ? 2 : 1),
        cells_(source[along_]),
        tap_steps_{tap_number(win, 1, 0, 0), tap_number(win, 0, 1, 0), 1} {
    const window_axis& axis = win.axes[along_];
    const index_t outputs = largest.cells[along_].size();
    const index_t lines = std::min(outputs, capped_product(axis.stride, axis.dilation));
    lines_ = layout.reserve<line>(lines);
    runs_ = layout.reserve<slide_run>(capped_product(lines, axis.kernel));
    across_ = layout.reserve<tap>(win.taps() / axis.kernel);
    // A data pass cannot stop a list while partial sums wait.
    sweeps_ = layout.reserve<slide_sweep>(long_list + (terms.is_gradient ? 0 : win.taps()));
    const index_t pairs = terms.is_gradient ? 0 : std::max(outputs, limits::partial_vectors);
    partial_ = layout.reserve<S>(pairs * 2 * simd<S, Arch>::lanes);
  }

  S* partial(scratch memory) const { return memory(partial_); }

  /// Collects the sweeps of one box. It takes the lines first, and then for each set of taps across
  /// them the sheets that have those taps. It hands them to `run` when it has many, or is flushed.
  class builder {
   public:
    builder(const slide_schedule& schedule, const patch<S>& source, scratch memory,
            callback<void(sweep_list)> run)
        : schedule_(schedule),
          source_(source),
          run_(run),
          lines_(memory(schedule.lines_)),
          lines_end_(lines_),
          next_run_(memory(schedule.runs_)),
          across_(memory(schedule.across_)),
          sweeps_(memory(schedule.sweeps_)) {}

    /// Adds the lines of one phase, whose outputs start at offset `first` and lie `step` apart.
    /// With a dilation, the outputs fall into interleaved lattices on which neighbouring outputs
    /// share cells, and each lattice is a line.
    [[gnu::noinline]] void add_lines(const phase& whole, index_t first, index_t step) {
      const index_t period = whole.target_period();
      const index_t lattices = std::min(period, whole.targets.count);
      for (index_t i = 0; i < lattices; ++i) {
        const phase outputs = whole.with_targets({i, whole.targets.count}, period);
        slide_run* first_run = next_run_;
        add_runs(outputs, whole.tap_period());
        *lines_end_++ = {
            {first_run, next_run_}, first + i * step, outputs.targets.count, step * lattices};
      }
    }

    /// Sets the taps of the other two axes, for the first target of each.
    [[gnu::noinline]] void set_across(const phase& depth, const phase& other) {
      across_count_ = 0;
      for (index_t i = 0; i < depth.taps.count; ++i) {
        const tap plane = tap_of(depth, 0, i);
        for (index_t j = 0; j < other.taps.count; ++j) {
          const tap within = tap_of(other, 3 - schedule_.along_, j);
          across_[across_count_++] = {plane.source + within.source, plane.weight + within.weight};
        }
      }
    }

    [[gnu::noinline]] void add_sheet(const slide_sheet& sheet) {
      for (const line& l : std::span(lines_, lines_end_)) {
        const bool has_terms = !l.runs.empty() && across_count_ > 0;
        if (schedule_.terms_.is_gradient && !has_terms) continue;
        const bool several = has_terms && (l.runs.size() > 1 || across_count_ > most(l.runs[0]));
        const index_t together =
            (several ? limits::partial_vectors : limits::most_outputs) / l.outputs;
        const index_t lines = even_piece(sheet.lines, together);
        for (index_t first = 0; first < sheet.lines; first += lines) {
          slide_sweep all;
          all.run.source = sheet.first_source + first * sheet.source_step;
          all.outputs = l.outputs;
          all.lines = std::min(lines, sheet.lines - first);
          all.source_line_step = sheet.source_step;
          all.first_output = l.first + sheet.first_output + first * sheet.output_step;
          all.output_step = l.step;
          all.output_line_step = sheet.output_step;
          // As it stands, it passes over every cell, and so stores the bias.
          has_terms ? add_sweeps(all, l.runs) : add(all);
        }
      }
    }

    [[gnu::noinline]] void flush() {
      if (count_ > 0) run_({{sweeps_, sweeps_ + count_}, has_pairs_});
      count_ = 0;
      has_pairs_ = true;
    }

   private:
    index_t most(const slide_run& run) const {
      const bool pair = schedule_.terms_.needs_pairs && run.shape.taps <= 3;
      return limits::most_across(run.shape, pair ? 2 : 1);
    }

    [[gnu::noinline]] void add(const slide_sweep& sweep) {
      const bool is_gradient = schedule_.terms_.is_gradient;
      sweeps_[count_] = sweep;
      sweeps_[count_++].kernel = limits::kernel_for(sweep.run.shape);
      has_pairs_ = has_pairs_ && limits::has_pairs(sweep.run.shape, is_gradient);
      if (count_ >= long_list && (is_gradient || sweep.is_last)) flush();
    }

    /// Adds sweeps like `all` for the runs of a line, each with a few taps across it. Runs that
    /// differ only by a shift count as further taps across, so a 1-D kernel too fills the
    /// registers.
    void add_sweeps(const slide_sweep& all, std::span<const slide_run> runs) {
      for (auto run = runs.begin(); run != runs.end();) {
        const auto end = std::find_if_not(
            run + 1, runs.end(), [&](const slide_run& other) { return other.is_shift_of(*run); });
        index_t left = (end - run) * across_count_;
        const index_t each = even_piece(left, most(*run));
        for (index_t across = 0; left > 0; left -= each) {
          slide_sweep sweep = all;
          sweep.is_first = run == runs.begin() && across == 0;
          sweep.run = *run;
          sweep.run.source += across_[across].source;
          sweep.run.weight += across_[across].weight;
          sweep.run.shape.across = static_cast<int>(std::min(each, left));
          for (std::size_t r = 0; std::cmp_less(r, sweep.run.shape.across); ++r) {
            sweep.beside[r] = run->source + across_[across].source - sweep.run.source;
            sweep.weight_beside[r] = run->weight + across_[across].weight - sweep.run.weight;
            if (++across < across_count_) continue;
            across = 0;
            ++run;
          }
          sweep.run.source += all.run.source;
          sweep.is_last = run == runs.end();
          add(sweep);
        }
      }
    }

    tap tap_of(const phase& p, std::size_t axis, index_t j) const {
      return {source_.tap_offset(p, axis, j),
              p.taps[j] * schedule_.tap_steps_[axis] * schedule_.terms_.tap_pitch};
    }

    /// Adds the runs of a line, on which an output's window lies `period` taps after the one
    /// before. Kernels take a period of 1 or 2 as it is. With a larger one, each residue of the
    /// taps has runs of its own. Taps that meet nothing but padding are left out.
    void add_runs(const phase& outputs, index_t period) {
      const std::size_t along = schedule_.along_;
      const bool slides = source_.axes[along].shares_cells();
      const int stride = slides && period == 2 ? 2 : 1;
      const index_t residues = period / stride;
      const index_t last = (outputs.targets.count - 1) * stride;
      for (index_t residue = 0; residue < std::min(residues, outputs.taps.count); ++residue) {
        const phase plain = outputs.with_taps({residue, outputs.taps.count}, residues);
        const interval inside = steps_inside(plain.source, plain.source_per_tap,
                                             last + plain.taps.count, schedule_.cells_);
        if (inside.empty()) continue;
        const interval met = intersect({inside.begin - last, inside.end}, {0, plain.taps.count});
        for (index_t j = met.begin; j < met.end;) {
          const slide_shape shape = limits::first_run(slides ? met.end - j : 1, stride);
          const tap first = tap_of(plain, along, j);
          const tap second = shape.taps > 1 ? tap_of(plain, along, j + 1) : first;
          const index_t apart = stride / shape.stride;  // of the cells that the kernel counts
          const interval cells =
              intersect({ceil_div(inside.begin - j, apart), ceil_div(inside.end - j, apart)},
                        {0, last / apart + shape.taps});
          *next_run_++ = {.shape = shape,
                          .source = first.source,
                          .weight = first.weight,
                          .cells = cells,
                          // The step to a second cell that does not exist could overflow.
                          .cell_step = cells.end > 1 ? source_.target_step(plain, along) : 0,
                          .odd_cell = second.source - first.source,
                          .tap_step = second.weight - first.weight};
          j += shape.taps;
        }
      }
    }

    const slide_schedule& schedule_;
    const patch<S>& source_;
    callback<void(sweep_list)> run_;
    line* lines_;
    line* lines_end_;
    slide_run* next_run_;
    tap* across_;
    index_t across_count_ = 0;
    slide_sweep* sweeps_;
    index_t count_ = 0;
    bool has_pairs_ = true;
  };

 private:
  slide_terms terms_{};
  std::size_t along_ = 0;
  index_t cells_ = 0;  // of the source, along the line
  spatial<index_t> tap_steps_{};
  slot<line> lines_;
  slot<slide_run> runs_;
  slot<tap> across_;
  slot<slide_sweep> sweeps_;
  slot<S> partial_;
};

}  // namespace gradkern::detail
