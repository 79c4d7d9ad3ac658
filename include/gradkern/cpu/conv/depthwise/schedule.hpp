// Cuts a box of depthwise outputs into the lines that the sliding kernels take.
#pragma once

#include <algorithm>
#include <span>

#include "gradkern/cpu/conv/depthwise/slide.hpp"
#include "gradkern/cpu/scratch.hpp"

namespace gradkern::detail {

/// A line, and where its first output lies among those of its phase.
struct placed_line {
  slide_line line;
  index_t first;
};

/// With channels on the lanes, lines run along the width. With width there, along the height.
template <class Arch, lanes_hold Lanes>
class slide_schedule {
  using traits = arch_traits<Arch>;
  static constexpr bool by_channel = Lanes == lanes_hold::channels;
  static constexpr std::size_t along = by_channel ? 2 : 1;

 public:
  slide_schedule() = default;

  slide_schedule(const window& win, direction way, const spatial<index_t>& source,
                 const box& largest, scratch_layout& room)
      : win_(win), way_(way), source_(source) {
    const index_t outputs = largest.cells[along].size();
    const index_t lines =
        std::min(outputs, outputs / traits::slide_outputs + 2 * win.axes[along].dilation);
    lines_ = room.reserve<placed_line>(lines);
    runs_ = room.reserve<slide_run>(capped_product(lines, win.taps()));
  }

  /// Calls `visit(part)` for the pieces of `b` in which every line has the same taps.
  template <class Visit>
  void for_each_part(const box& b, const Visit& visit) const {
    for_each_phase(win_, way_, b.cells, [&](const spatial<phase>& whole) {
      for_each_unpadded(whole[0], source_[0], [&](const phase& d) {
        if constexpr (by_channel) {
          for_each_unpadded(whole[1], source_[1], [&](const phase& h) {
            visit(spatial<phase>{d, h, whole[2]});
          });
        } else {
          visit(spatial<phase>{d, whole[1], whole[2]});
        }
      });
    });
  }

  /// The lines through the first output of `part` on the other axes. `output_step` is the offset
  /// between the part's neighbouring outputs along them.
  template <class T>
  std::span<const placed_line> lines(const spatial<phase>& part, const patch<T>& source,
                                     index_t output_step, index_t width, scratch memory) const {
    const phase& whole = part[along];
    const index_t lattices = whole.target_period();
    const index_t period = whole.tap_period();
    const index_t longest = source.axes[along].shares_cells()
                                ? even_piece(ceil_div(whole.taps.count, period), traits::slide_taps)
                                : 1;
    const index_t tap_pitch = by_channel ? 1 : win_.axes[2].kernel;
    const index_t round =
        lattices * even_piece(ceil_div(whole.targets.count, lattices), traits::slide_outputs);
    placed_line* line = memory(lines_);
    slide_run* run = memory(runs_);
    for (index_t start = 0; start < whole.targets.count; start += round) {
      const index_t end = std::min(start + round, whole.targets.count);
      for (index_t first = start; first < std::min(start + lattices, end); ++first) {
        const phase outputs = whole.with_targets({first, end}, lattices);
        const slide_run* first_run = run;
        for (index_t residue = 0; residue < std::min(period, whole.taps.count); ++residue) {
          const phase plain = outputs.with_taps({residue, whole.taps.count}, period);
          for (index_t i = 0; i * longest < plain.taps.count; ++i) {
            run = add_runs(part, plain.with_taps(piece(i, longest, plain.taps.count)), source, run);
          }
        }
        *line++ = {{{first_run, run},
                    outputs.targets.count,
                    output_step * lattices,
                    source.target_step(part, along) * lattices,
                    whole.taps.step * period * tap_pitch,
                    width},
                   first * output_step};
      }
    }
    return {memory(lines_), line};
  }

 private:
  /// One run of the taps `sliding` for each tap of the other two axes.
  template <class T>
  slide_run* add_runs(spatial<phase> part, const phase& sliding, const patch<T>& source,
                      slide_run* run) const {
    const interval cells =
        steps_inside(sliding.source, sliding.source_per_target,
                     sliding.targets.count + sliding.taps.count - 1, source_[along]);
    if (cells.empty()) return run;
    const std::uint32_t present = (1U << cells.end) - (1U << cells.begin);
    part[along] = sliding.with_taps({0, 1});
    for_each_index(tap_counts(part), [&](index_t d, index_t h, index_t w) {
      *run++ = {source.tap_offset(part, d, h, w),
                tap_number(win_, part[0].taps[d], part[1].taps[h], part[2].taps[w]), present,
                static_cast<int>(sliding.taps.count)};
    });
    return run;
  }

  window win_;
  direction way_ = direction::forward;
  spatial<index_t> source_{};
  slot<placed_line> lines_;
  slot<slide_run> runs_;
};

/// The outputs of `part`, in a volume that holds those of `b`.
template <class T>
volume<T> outputs_of(volume<T> v, const box& b, const spatial<phase>& part) {
  for (std::size_t i = 0; i < 3; ++i) {
    const progression& targets = part[i].targets;
    v = v.cut(i + 2, targets.first - b.cells[i].begin, targets.count, targets.step);
  }
  return v;
}

}  // namespace gradkern::detail
