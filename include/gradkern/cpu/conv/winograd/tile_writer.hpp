// Completes Winograd's output transform on a block of tiles, checks the results with the guard, and
// passes the accepted ones to the epilogue.
#pragma once

#include <algorithm>
#include <bit>

#include "gradkern/cpu/conv/common/panels.hpp"
#include "gradkern/cpu/conv/winograd/guard.hpp"
#include "gradkern/cpu/conv/winograd/rejections.hpp"
#include "gradkern/cpu/conv/winograd/row_products.hpp"
#include "gradkern/cpu/conv/winograd/staged_tiles.hpp"
#include "gradkern/cpu/conv/winograd/target_list.hpp"
#include "gradkern/cpu/conv/winograd/term_check.hpp"

namespace gradkern::detail {

template <class T, class Arch>
class tile_writer {
  using S = accumulator_t<T>;
  using io = simd<S, Arch>;
  using batch = typename io::batch;
  using vector_guard = winograd_guard<S, Arch>;
  using transform = plane_transform<S, Arch>;
  static constexpr index_t lanes = io::lanes;
  static constexpr index_t max_targets = index_t{max_tile} * max_tile * max_tile;
  /// A target that cannot be written in place is staged in pieces of so many tiles.
  static constexpr index_t staged_strip = winograd_axis::max_lattices;

 public:
  tile_writer(const conv_data_problem<T>& p, const source_volume<T>& source,
              const panel_layout& panels, const winograd_axes& axes, scratch_layout& layout)
      : p_(p),
        source_(source),
        panels_(panels),
        at_once_(max_targets / tile_targets(axes)),
        tiles_(layout.reserve<S>(max_targets * panels.width)),
        bias_(layout.reserve<S>(panels.width)),
        strip_(layout.reserve<S>(staged_strip * tile_targets(axes) * panels.width)) {}

  /// Results go to `whole_task`, if that is set. Otherwise channels-last vectors are written in
  /// place, and anything else is staged, a strip of one panel of channels at a time.
  ///
  /// Rejected results are added to `tables.rejected`, and left for the fallback. Their targets keep
  /// their old values if the call accumulates.
  void write(const result_rows<S>& from, const winograd_task& task, const guard_tables<S>& tables,
             const staged_tiles<S>& whole_task, S* buffer, scratch memory) const {
    const subkernel& sub = task.first;
    const interval all = in_group(task.group, p_.target_channels(), task.channels);
    writer out{*this,
               from,
               task,
               tables,
               transform::template of<winograd_matrix::output>(sub.points(), sub.tile()),
               target_list<S>(sub),
               buffer,
               memory};
    const auto write_strip = [&](const tile_strip& strip) {
      const spatial<progression> cells = sub.targets(strip);
      for (index_t k = 0; k < all.size(); k += panels_.width) {
        const index_t count = std::min(panels_.width, all.size() - k);
        const region where({strip.n, strip.n + 1}, {all.begin + k, all.begin + k + count}, cells);
        const auto steps = epilogue_of<Arch>(p_, where.batch, where.channels);
        const volume<T> target = cut(p_.target, where);
        steps.copy_bias(memory(bias_), panels_.width);
        const bool stages = !whole_task && !has_channel_vectors(target, count, lanes);
        volume<S> to = whole_task ? whole_task.of(strip).cut(1, k, count) : as_accumulators(target);
        if (stages) {
          const box shape{{0, 1},
                          {{{0, cells[0].count}, {0, cells[1].count}, {0, cells[2].count}}}};
          to = channels_last_volume(memory(strip_), shape, count, round_up(count, lanes));
          steps.begin_staging(target, to);
        }
        out.write(strip, k, to, steps.op());
        if (stages) steps.end_staging(to, target);
      }
    };
    sub.for_each_strip(task.tiles, write_strip, staged_strip);
  }

 private:
  /// One vector of channels of one tile, fresh from the output transform.
  struct tile_results {
    cube<S> sums;
    cube<S> to;
    batch bias;
    vector_guard guard;

    /// Stores the results that the guard accepts, and returns the others.
    GRADKERN_INLINE target_set store_accepted(const target_list<S>& targets,
                                              const output_op<S> output) const {
      target_set failed = 0;
      for (const auto& target : targets.entries()) {
        const batch results = io::load(sums.data + target.from);
        if (guard.accepts(results * target.discount)) [[likely]] {
          output.store(to.data + target.to, results + bias);
        } else {
          failed |= target.bit;
        }
      }
      return failed;
    }
  };

  /// The largest magnitudes in `rows` rows of `count` vectors each.
  GRADKERN_INLINE static batch peak_of_tile(const S* values, index_t rows, index_t row_pitch,
                                            index_t count, index_t pitch) {
    // A short row reads its last vector again.
    index_t offsets[max_tile];
    GRADKERN_UNROLL (i, max_tile) offsets[i] = std::min<index_t>(i, count - 1) * pitch;
    batch peak(S{});
    for (; rows > 0; --rows, values += row_pitch) {
      const auto at = [&](int i)
                          GRADKERN_INLINE { return magnitude(io::load(values + offsets[i])); };
      peak = larger(peak, larger(larger(at(0), at(1)), larger(at(2), at(3))));
    }
    return peak;
  }

  /// What the strips of one task share.
  struct writer {
    const tile_writer& pass;
    const result_rows<S>& from;
    const winograd_task& task;
    const guard_tables<S>& tables;
    transform apply;
    target_list<S> targets;
    S* buffer;
    scratch memory;

    /// Writes the panel that starts at channel `k` of the task.
    void write(const tile_strip& strip, index_t k, const volume<S>& to, const output_op<S> output) {
      const subkernel& sub = task.first;
      const winograd_part& across = sub.parts[2];
      const index_t width = pass.panels_.width;
      const index_t vectors = ceil_div(to.sizes[1], lanes);
      const index_t pitch = vectors * lanes;
      const index_t length = across.tile;
      const index_t depth = sub.parts[0].tile;
      const index_t height = sub.parts[1].tile;
      const spatial<index_t> row_strides{sub.parts[1].points() * from.row_pitch, from.row_pitch,
                                         vectors > 1 ? lanes : width};
      const spatial<index_t> strides{to.strides[2], to.strides[3], to.strides[4] * across.lattices};
      const S* rows = from.data + k / width * from.panel_pitch;
      // The tiles that are transformed together lie one after the other in each row of `tiles`.
      const cube<S> tiles =
          dense_cube(memory(pass.tiles_), {depth, height, pass.at_once_ * length}, pitch);
      for (index_t i = 0, place = 0; i < strip.w.size();
           ++i, place = place + 1 < pass.at_once_ ? place + 1 : 0) {
        const index_t ordinal = strip.ordinal + i;
        const index_t w = strip.w.begin + i;
        if (place == 0) {  // a bypassed tile among these gives results that nothing reads
          apply({rows + ordinal * from.tile_pitch, row_strides},
                {tiles.data, {tiles.strides[0], tiles.strides[1], lanes}},
                std::min(pass.at_once_, strip.w.size() - i) * length * vectors, buffer);
        }
        const index_t members = across.members(w).count;
        if (members == 0 || tables.rejected.all_rejected(ordinal, k / lanes, vectors)) continue;
        const cube<S> tile{tiles.at(0, 0, place * length), tiles.strides};
        targets.set({to.sizes[2], to.sizes[3], members}, tile.strides, strides);
        S* first = to.data + across.first_column(i) * to.strides[4];
        for (index_t j = 0; j < to.sizes[1]; j += lanes) {
          const tile_results results{
              {tile.data + j, tile.strides},
              {first + j, strides},
              io::load(memory(pass.bias_) + j),
              {peak_of_tile(tile.data + j, depth * height, tile.strides[1], length, pitch),
               tables.source_peaks[ordinal] * io::load(tables.weight_peaks + k + j)}};
          target_set& rejected = tables.rejected.of(ordinal)[(k + j) / lanes];
          rejected |= output.changes_values() ? results.store_accepted(targets, output)
                                              : results.store_accepted(targets, {});
          if (rejected != 0) [[unlikely]]
            rejected = recheck(rejected, results, {strip.n, {strip.d, strip.h, w}}, k + j, output);
        }
      }
    }

    /// Checks each rejected result again with a few of its terms, and stores those that pass.
    /// Returns the others. `results` are those of the task's channels from `k` on.
    [[gnu::noinline]] target_set recheck(target_set rejected, const tile_results results,
                                         const tile_index& tile, index_t k,
                                         const output_op<S> output) const {
      // Many rejections in one tile come from the data and not from chance, and would fail again.
      if (std::popcount(rejected) > 2 + product(task.first.tile()) / 8) return rejected;
      const panel_layout& panels = pass.panels_;
      const index_t sources = pass.p_.source_channels();
      const source_volume<T> source = pass.source_.samples({tile.n, tile.n + 1})
                                          .channels(in_group(task.group, sources, {0, sources}));
      const S* weights = tables.panels + panels.offset(0, k) + k % panels.width;
      bool passes = true;  // for the same reason, the first that fails is the last to be tried
      for_each_target(rejected, [&](index_t d, index_t h, index_t w) {
        const batch sums = io::load(results.sums.at(d, h, w));
        passes = passes &&
                 accepts_by_terms(pass.p_.win, source, weights, panels, task.first, tile.at,
                                  {d, h, w}, sums, results.guard.with_gain(targets.gain(d, h, w)));
        if (!passes) return;
        output.store(results.to.at(d, h, w), sums + results.bias);
        rejected &= ~target_bit(d, h, w);
      });
      return rejected;
    }
  };

  const conv_data_problem<T>& p_;
  source_volume<T> source_;
  panel_layout panels_;
  index_t at_once_;  // the tiles that are transformed together
  slot<S> tiles_, bias_, strip_;
};

}  // namespace gradkern::detail
