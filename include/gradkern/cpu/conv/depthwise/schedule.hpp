// Builds the tables that the sliding kernels read: the bands of a line, the runs of taps of each
// band, and the taps of the other two axes. ukernels/slide.hpp defines these terms.
#pragma once

#include <algorithm>
#include <span>

#include "gradkern/cpu/scratch.hpp"
#include "gradkern/cpu/ukernels/slide.hpp"

namespace gradkern::detail {

/// Lines run along the width when the lanes hold channels, and down the height when they hold
/// width.
template <class Arch, lanes_hold Lanes>
class slide_schedule {
  using traits = arch_traits<Arch>;
  static constexpr std::size_t along = Lanes == lanes_hold::channels ? 2 : 1;
  static constexpr std::size_t beside = 3 - along;

 public:
  slide_schedule() = default;

  /// The weights hold a tap every `tap_pitch`.
  slide_schedule(const window& win, const spatial<index_t>& source, const box& largest,
                 index_t tap_pitch, scratch_layout& layout)
      : cells_(source[along]),
        weight_steps_{tap_number(win, 1, 0, 0) * tap_pitch, tap_number(win, 0, 1, 0) * tap_pitch,
                      tap_pitch} {
    const window_axis& axis = win.axes[along];
    const index_t outputs = largest.cells[along].size();
    const index_t bands =
        std::min(outputs, outputs / traits::slide_outputs + 2 * std::min(axis.stride, outputs) *
                                                                std::min(axis.dilation, outputs));
    bands_ = layout.reserve<slide_band>(bands);
    runs_ = layout.reserve<slide_run>(capped_product(bands, axis.kernel));
    across_ = layout.reserve<slide_offset>(win.taps() / axis.kernel);
  }

  /// Where the next band and the next run go.
  struct band_list {
    slide_band* begin;
    slide_band* end;
    slide_run* run;

    operator std::span<const slide_band>() const { return {begin, end}; }
  };
  band_list no_bands(scratch memory) const {
    return {memory(bands_), memory(bands_), memory(runs_)};
  }

  /// Adds the bands of one phase of the line, whose outputs start at offset `first` and lie `step`
  /// apart. With a dilation, the outputs fall into interleaved lattices on which neighbouring
  /// outputs share cells, and each band takes its outputs from one lattice.
  template <class S>
  void add_bands(band_list& list, const phase& whole, const patch<S>& source, index_t first,
                 index_t step) const {
    const index_t lattices = whole.target_period();
    const index_t round =
        lattices * even_piece(ceil_div(whole.targets.count, lattices), traits::slide_outputs);
    for (index_t start = 0; start < whole.targets.count; start += round) {
      const index_t end = std::min(start + round, whole.targets.count);
      for (index_t i = start; i < std::min(start + lattices, end); ++i) {
        const phase outputs = whole.with_targets({i, end}, lattices);
        slide_run* first_run = list.run;
        list.run = add_runs(outputs, whole.tap_period(), source, list.run);
        // The step to a second cell that does not exist could lead far out of the patch.
        const bool one_cell = outputs.targets.count == 1 &&
                              std::ranges::all_of(first_run, list.run, [](const slide_run& run) {
                                return run.taps == 1;
                              });
        *list.end++ = {.runs = {first_run, list.run},
                       .pattern = slide_pattern_of({first_run, list.run}),
                       .first = first + i * step,
                       .outputs = outputs.targets.count,
                       .output_step = step * lattices,
                       .cell_step = one_cell ? 0 : source.target_step(outputs, along),
                       .tap_step = whole.taps.step * whole.tap_period() * weight_steps_[along]};
      }
    }
  }

  /// The taps of the other two axes, for the first target of each.
  template <class S>
  std::span<const slide_offset> across(const phase& depth, const phase& other,
                                       const patch<S>& source, scratch memory) const {
    slide_offset* next = memory(across_);
    for (index_t i = 0; i < depth.taps.count; ++i) {
      const slide_offset plane = offset_of(depth, 0, i, source);
      for (index_t j = 0; j < other.taps.count; ++j) {
        const slide_offset line = offset_of(other, beside, j, source);
        *next++ = {plane.source + line.source, plane.weight + line.weight};
      }
    }
    return {memory(across_), next};
  }

 private:
  template <class S>
  slide_offset offset_of(const phase& p, std::size_t axis, index_t tap,
                         const patch<S>& source) const {
    return {source.tap_offset(p, axis, tap), p.taps[tap] * weight_steps_[axis]};
  }

  /// Writes the runs of a band from `run` on, and returns their end. With a stride, only taps that
  /// are `period` apart read neighbouring cells, so each residue has runs of its own. Taps that
  /// meet nothing but padding are left out.
  template <class S>
  slide_run* add_runs(const phase& outputs, index_t period, const patch<S>& source,
                      slide_run* run) const {
    const index_t last = outputs.targets.count - 1;
    const index_t longest = source.axes[along].shares_cells() ? traits::slide_taps : 1;
    for (index_t residue = 0; residue < std::min(period, outputs.taps.count); ++residue) {
      const phase plain = outputs.with_taps({residue, outputs.taps.count}, period);
      const interval inside =
          steps_inside(plain.source, plain.source_per_tap, last + plain.taps.count, cells_);
      if (inside.empty()) continue;
      const interval met = intersect({inside.begin - last, inside.end}, {0, plain.taps.count});
      const index_t length = even_piece(met.size(), longest);
      for (index_t tap = met.begin; tap < met.end; tap += length) {
        const index_t taps = std::min(length, met.end - tap);
        const interval read = intersect({inside.begin - tap, inside.end - tap}, {0, last + taps});
        const interval all{0, traits::slide_outputs + taps - 1};
        *run++ = {offset_of(plain, along, tap, source), static_cast<int>(taps),
                  bits_of(all) & ~bits_of(read)};
      }
    }
    return run;
  }

  static std::uint32_t bits_of(interval cells) { return (1U << cells.end) - (1U << cells.begin); }

  index_t cells_ = 0;  // of the source, along the line
  spatial<index_t> weight_steps_{};
  slot<slide_band> bands_;
  slot<slide_run> runs_;
  slot<slide_offset> across_;
};

}  // namespace gradkern::detail
