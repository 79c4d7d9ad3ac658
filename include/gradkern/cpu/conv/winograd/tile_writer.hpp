// Applies Winograd's output transform to a block of tiles, checks the results with the guard, and
// passes the accepted ones to the epilogue.
#pragma once

#include <algorithm>
#include <bit>
#include <memory>
#include <utility>

#include "gradkern/cpu/conv/common/panels.hpp"
#include "gradkern/cpu/conv/winograd/guard.hpp"
#include "gradkern/cpu/conv/winograd/rejections.hpp"
#include "gradkern/cpu/conv/winograd/staged_tiles.hpp"
#include "gradkern/cpu/conv/winograd/target_list.hpp"
#include "gradkern/cpu/conv/winograd/term_check.hpp"
#include "gradkern/cpu/conv/winograd/tile_reader.hpp"

namespace gradkern::detail {

template <class T, class Arch>
class tile_writer {
  using S = accumulator_t<T>;
  using io = simd<S, Arch>;
  using batch = typename io::batch;
  using vector_guard = winograd_guard<S, Arch>;
  using transform = cube_transform<S, Arch>;
  static constexpr index_t lanes = io::lanes;

 public:
  tile_writer(const conv_data_problem<T>& p, const source_volume<T>& source,
              const panel_layout& panels, const winograd_axes& axes, index_t max_channels,
              scratch_layout& layout)
      : p_(p),
        source_(source),
        panels_(panels),
        buffer_(layout.reserve<S>(transform::buffer_size)),
        tile_(layout.reserve<S>(transform::buffer_size)),
        bias_(layout.reserve<S>(round_up(max_channels, lanes))),
        guards_(layout.reserve<vector_guard>(
            std::min(transform::buffer_size, round_up(max_channels, lanes)) / lanes)),
        strip_(layout.reserve<S>(index_t{max_tile} * max_tile * widest_strip(axes[2]) * lanes)) {}

  /// Results go to `whole_task`, if that is set. Otherwise channels-last vectors are written in
  /// place, and anything else is staged, a strip of one vector of channels at a time.
  ///
  /// Rejected results are added to `tables.rejected`, and left for the fallback. Their targets keep
  /// their old values if the call accumulates.
  void write(const point_matrices<S>& from, const winograd_task& task,
             const guard_tables<S>& tables, const staged_tiles<S>& whole_task,
             scratch memory) const {
    const subkernel& sub = task.first;
    const auto apply = transform::template of<winograd_matrix::output>(sub.points(), sub.tile(),
                                                                       from.far_exceeds_l2);
    const interval all = in_group(task.group, p_.target_channels(), task.channels);
    index_t in_place =
        has_channel_vectors(p_.target, lanes, lanes) ? all.size() / lanes * lanes : 0;
    if (whole_task) in_place = round_up(all.size(), lanes);
    const auto all_samples = epilogue_of<Arch>(p_, {0, p_.target.sizes[0]}, all);
    const index_t tile_size = product(sub.tile());
    const winograd_part& across = sub.parts[2];
    all_samples.copy_bias(memory(bias_), round_up(all.size(), lanes));
    target_list<S> targets(sub);

    sub.for_each_strip(task.tiles, [&](const tile_strip& strip) {
      const progression depth = sub.parts[0].targets(strip.d);
      const progression height = sub.parts[1].targets(strip.h);
      const interval span = across.targets_of_tiles(strip.w);
      const auto out = all_samples.for_sample(strip.n);
      const output_op<S> output = out.op();
      const volume<T> target =
          cut(cut(cut(out.target(), 2, depth), 3, height), 4, across.subphase.targets.part(span));
      // Writes `count` channels from channel `k` on, to the first channels of `to`.
      const auto write_strip = [&](const volume<S>& to, index_t k, index_t count) {
        const cube<S> tile = dense_cube(memory(tile_), sub.tile(), count);
        const auto transform_back = apply.prepare(from.strides(sub.points()), tile.strides, count);
        const spatial<index_t> strides{to.strides[2], to.strides[3],
                                       to.strides[4] * across.lattices};
        for (index_t w = strip.w.begin; w < strip.w.end; ++w) {
          const index_t ordinal = strip.ordinal + w - strip.w.begin;
          const progression members = across.members(w);
          target_set* rejected = tables.rejected.of(ordinal) + k / lanes;
          if (members.count == 0 || tables.rejected.all_rejected(ordinal, k / lanes, count / lanes))
            continue;
          transform_back(from.data + ordinal * from.tile_pitch + k, tile.data, memory(buffer_));
          targets.set({depth.count, height.count, members.count}, tile.strides, strides);
          // The peak that the input transform measures is about twice the largest cell.
          const batch source_peak = S{0.5} * io::load(tables.sources.of_all_cells.data +
                                                      ordinal * tables.sources.tile_pitch);
          vector_guard* guards = memory(guards_);
          for (index_t j = 0; j < count; j += lanes) {
            std::construct_at(guards + j / lanes, peak_of(tile.data + j, tile_size, count),
                              source_peak * io::load(tables.weight_peaks + k + j));
          }
          S* first = to.data + (members.first - span.begin) * to.strides[4];
          const tile_results results{tile,   {first, strides}, memory(bias_) + k,
                                     guards, rejected,         count / lanes};
          const bool all_stored = output.changes_values() ? results.store_accepted(targets, output)
                                                          : results.store_accepted(targets, {});
          if (!all_stored) [[unlikely]]
            recheck_rejected(results, targets, task, {strip.n, {strip.d, strip.h, w}},
                             tables.panels, k, output);
        }
      };
      for (index_t k = 0; k < in_place; k += apply.width()) {
        const index_t count = std::min(apply.width(), in_place - k);
        write_strip((whole_task ? whole_task.of(strip) : as_accumulators(target)).cut(1, k, count),
                    k, count);
      }
      for (index_t k = in_place; k < all.size(); k += lanes) {
        const index_t count = std::min(lanes, all.size() - k);
        const box shape{{0, 1}, {{{0, depth.count}, {0, height.count}, span}}};
        const volume<S> staged = channels_last_volume(memory(strip_), shape, count, lanes);
        out.begin_staging(target.cut(1, k, count), staged);
        write_strip(staged, k, lanes);
        out.end_staging(staged, target.cut(1, k, count));
      }
    });
  }

 private:
  /// Some vectors of channels of one tile, fresh from the output transform.
  struct tile_results {
    cube<S> sums;
    cube<S> to;
    const S* bias;
    const vector_guard* guards;
    target_set* rejected;
    index_t vectors;

    /// Stores the results that the guards accept, and records the others as rejected. Returns
    /// whether none is rejected.
    GRADKERN_INLINE bool store_accepted(const target_list<S>& targets,
                                        const output_op<S> output) const {
      target_set any = 0;
      for (index_t v = 0; v < vectors; ++v) {
        const vector_guard guard = guards[v];
        const batch offset = io::load(bias + v * lanes);
        target_set failed = 0;
        for (const auto& target : targets.entries()) {
          const batch results = io::load(sums.data + v * lanes + target.from);
          if (guard.with_gain(target.gain).accepts(results)) [[likely]] {
            output.store(to.data + v * lanes + target.to, results + offset);
          } else {
            failed |= target.bit;
          }
        }
        any |= rejected[v] |= failed;
      }
      return any == 0;
    }
  };

  /// Checks each rejected result again with a few of its terms, and stores those that pass.
  /// `results` start at channel `first` of the task, and `panels` at its channel 0.
  [[gnu::noinline]] void recheck_rejected(const tile_results results, const target_list<S>& targets,
                                          const winograd_task& task, const tile_index& tile,
                                          const S* panels, index_t first,
                                          const output_op<S> output) const {
    const index_t sources = p_.source_channels();
    const source_volume<T> source =
        source_.samples({tile.n, tile.n + 1}).channels(in_group(task.group, sources, {0, sources}));
    for (index_t v = 0; v < results.vectors; ++v) {
      // Many rejections in one tile come from the data and not from chance, and would fail again.
      if (std::popcount(results.rejected[v]) > 2 + product(task.first.tile()) / 8) continue;
      const index_t k = v * lanes;
      const S* weights = panels + panels_.offset(0, first + k) + (first + k) % panels_.width;
      for_each_target(results.rejected[v], [&](index_t d, index_t h, index_t w) {
        const batch sums = io::load(results.sums.at(d, h, w) + k);
        if (!accepts_by_terms(p_.win, source, weights, panels_, task.first, tile.at, {d, h, w},
                              sums, results.guards[v].with_gain(targets.gain(d, h, w))))
          return;
        output.store(results.to.at(d, h, w) + k, sums + io::load(results.bias + k));
        results.rejected[v] &= ~target_bit(d, h, w);
      });
    }
  }

  /// The largest magnitudes among `count` vectors that lie `pitch` apart.
  GRADKERN_INLINE static batch peak_of(const S* values, index_t count, index_t pitch) {
    const auto next = [&]() GRADKERN_INLINE {
      return magnitude(io::load(std::exchange(values, values + pitch)));
    };
    batch peak(S{});
    for (; count >= 4; count -= 4)
      peak = larger(peak, larger(larger(next(), next()), larger(next(), next())));
    for (; count > 0; --count) peak = larger(peak, next());
    return peak;
  }

  const conv_data_problem<T>& p_;
  source_volume<T> source_;
  panel_layout panels_;
  slot<S> buffer_, tile_, bias_;
  slot<vector_guard> guards_;
  slot<S> strip_;
};

}  // namespace gradkern::detail
