// Winograd's data pass, nested by strips.
//
//     for each block of tiles of one phase, and each block of target channels     (one task)
//       for each subkernel, and each block of source channels
//         X[row][column][c] = B' source, along depth and height                   (strip_reader)
//         for each row of points                                                  (row_products)
//           V[point][tile][c] = B' X[row], along the width
//           for each panel of target channels
//             M[point] = V[point] * U[row][point]                 (a GEMM: tiles x c x panel)
//             Y[row][panel] += A' M, along the width
//       for each panel and tile
//         results = A' Y, along depth and height                                  (tile_writer)
//         apply the epilogue to the results that the guard accepts
//       compute the rejected results by the direct sum                            (data_fallback)
//
// A *subkernel* is a box of the kernel's taps that is one plain Winograd problem (tiling.hpp). U =
// G w are the transformed weights (packed_weights.hpp).
//
// Registers hold a GEMM tile, or one line of a transform. V and M, the only arrays that have every
// point of a line, are one row's, and stay in L1 or L2. X and Y are two thirds of a whole tile's
// points, and Y takes X's place where one product finishes it. They fit L2 up to about 32 channels
// in three dimensions, and may take 7 MiB. U streams past once for each task. The products prefetch
// the next row of U, this task's targets and the next task's source; or with late weights, the next
// row of Y and the next panels.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "gradkern/cpu/conv/winograd/data_fallback.hpp"
#include "gradkern/cpu/conv/winograd/row_products.hpp"
#include "gradkern/cpu/conv/winograd/tile_writer.hpp"

namespace gradkern::detail {

template <class T, class Arch>
class winograd_data final : public data_pass<accumulator_t<T>> {
  using S = accumulator_t<T>;
  using io = simd<S, Arch>;
  static constexpr index_t lanes = io::lanes;

 public:
  winograd_data(const conv_data_problem<T>& p, const pass_setup<T>& setup)
      : p_(p),
        source_{p.source, setup.prologue},
        hook_(setup.epilogue),
        axes_(cut_axes(p.win, p.way, p.target.extent(), setup.choice.tile)),
        blocking_(winograd_blocker<S, Arch>(axes_, layer_size::of(p), hook_ != nullptr)
                      .data(setup.choice, setup.threads)),
        weights_(p, axes_, blocking_.c_block, setup.choice.late_weights),
        reader_(axes_, this->run_scratch),
        products_(weights_, axes_, blocking_, this->run_scratch),
        writer_(p, source_, weights_.panels, axes_, this->run_scratch),
        fallback_(p, source_, weights_.panels, axes_, blocking_, this->run_scratch),
        phases_(per_axis_of(axes_, [](const winograd_axis& a) { return a.phases(); })),
        k_blocks_(ceil_div(p.target_channels(), blocking_.k_block)),
        tile_blocks_(ceil_div(p.target.sizes[0] * max_tiles(axes_), blocking_.tiles)) {
    const index_t rows = max_tile_rows(axes_);
    const index_t columns = max_columns(axes_[2], &winograd_part::sources, blocking_.tiles);
    strips_pitch_ = spread_pitch<S>(columns * blocking_.c_block);
    results_pitch_ =
        spread_pitch<S>(blocking_.tiles * axes_[2].parts()[0].tile * blocking_.k_block);
    if (blocking_.overlaid)
      strips_pitch_ = results_pitch_ = std::max(strips_pitch_, results_pitch_);
    strips_start_ = blocking_.overlaid ? 0 : rows * results_pitch_;

    scratch_layout& layout = this->run_scratch;
    // The fallback runs when X and Y are dead, and so shares their memory.
    arena_ = layout.reserve<S>(
        std::max(strips_start_ + (rows + 1) * strips_pitch_, fallback_.arena_size()));
    source_peaks_ = layout.reserve<S>(blocking_.tiles);
    column_peaks_ = layout.reserve<S>(columns);
    first_columns_ = layout.reserve<index_t>(blocking_.tiles);
    live_tiles_ = layout.reserve<index_t>(blocking_.tiles);
    rejected_ = layout.reserve<target_set>(blocking_.tiles * blocking_.k_block / lanes);
    staged_ = layout.reserve<S>(
        hook_ != nullptr ? blocking_.tiles * tile_targets(axes_) * blocking_.k_block : 0);
    pack_buffer_ = this->pack_scratch.template reserve<S>(weights_.pack_scratch());
    this->packed_size = weights_.size();
    this->pack_tasks = weights_.panels.count;
    this->tasks = product(phases_) * p.groups * k_blocks_ * tile_blocks_;
  }
  /// Its members refer to each other.
  winograd_data(const winograd_data&) = delete;

  void pack(index_t task, S* packed, scratch memory) const override {
    weights_.pack(task, packed, memory(pack_buffer_));
  }

  void run(index_t task, const S* packed, scratch memory) const override {
    const winograd_task here = decode(task);
    if (here.tiles.empty()) return;
    const guard_tables<S> tables{memory(source_peaks_),
                                 packed + weights_.peaks_offset(first_panel(here)),
                                 packed + first_panel(here) * weights_.panels.panel_pitch,
                                 {memory(rejected_), ceil_div(here.channels.size(), lanes)}};
    const winograd_task next = decode(std::min(task + 1, this->tasks - 1));
    const index_t tile_pitch = here.first.parts[2].tile * weights_.panels.width;
    const result_rows<S> results{memory(arena_), tile_pitch, blocking_.tiles * tile_pitch,
                                 results_pitch_};
    const staged_tiles<S> staged(hook_ != nullptr ? memory(staged_) : nullptr, here,
                                 blocking_.k_block);
    prefetcher ahead;
    if (reject_special_weights(tables, here.tiles.size()) &&
        multiply_tiles(here, next, packed, results, tables, memory)) {
      writer_.write(results, here, tables, staged, reader_.buffer(memory), memory);
    } else {
      queue_prefetch(here, next, ahead);
      ahead.spread_over(here.tiles.size() * tile_targets(axes_) / max_points);
    }
    fallback_(here, tables, staged, ahead, memory(arena_), memory);
    if (!staged) return;
    for_each_row(here, [&](const tile_strip& row, const region& targets) {
      epilogue_of<Arch>(p_, targets.batch, targets.channels, hook_)
          .store(staged.of(row), targets.cells);
    });
  }

  void for_each_region(index_t task, region_visitor visit) const override {
    for_each_row(decode(task), [&](const tile_strip&, const region& targets) { visit(targets); });
  }

 private:
  /// Initialises the table of rejections. A vector of channels is rejected outright if
  /// `find_weight_peaks` marked its weights. Returns whether any vector is left for Winograd.
  static bool reject_special_weights(const guard_tables<S>& tables, index_t tiles) {
    bool any_left = false;
    for (index_t v = 0; v < tables.rejected.vectors; ++v) {
      const bool usual = xsimd::all(xsimd::isfinite(io::load(tables.weight_peaks + v * lanes)));
      for (index_t ordinal = 0; ordinal < tiles; ++ordinal)
        tables.rejected.of(ordinal)[v] = usual ? 0 : every_target;
      any_left = any_left || usual;
    }
    return any_left;
  }

  /// Raises each tile's peak to that of its columns in `strips`, which have `channels`. A peak that
  /// is not finite becomes infinity.
  void measure_tiles(const strip_rows<S>& strips, const subkernel& sub, index_t channels,
                     index_t tiles, scratch memory) const {
    S* of_column = memory(column_peaks_);
    for (index_t column = 0; column < strips.columns; ++column) {
      const S* peaks = strips.peaks(sub) + column * strips.column_pitch;
      const S peak = largest_lane(peak_of<Arch>(peaks, ceil_div(channels, lanes), lanes)).get(0);
      of_column[column] = std::isnan(peak) ? std::numeric_limits<S>::infinity() : peak;
    }
    const winograd_part& wide = sub.parts[2];
    for (index_t tile = 0; tile < tiles; ++tile) {
      S& peak = memory(source_peaks_)[tile];
      for (index_t i = 0; i < wide.points(); ++i)
        peak = std::max(peak, of_column[strips.first_columns[tile] + i * wide.lattices]);
    }
  }

  /// Lists the tiles that the guard does not bypass, and rejects all targets of the others.
  std::span<const index_t> tiles_to_multiply(const guard_tables<S>& tables,
                                             const winograd_part& wide, index_t tiles,
                                             scratch memory) const {
    index_t* end = memory(live_tiles_);
    for (index_t tile = 0; tile < tiles; ++tile) {
      const auto peak_at = [&](index_t i) {
        return memory(column_peaks_)[memory(first_columns_)[tile] + i * wide.lattices];
      };
      const S centre = std::min(peak_at((wide.points() - 1) / 2), peak_at(wide.points() / 2));
      if (winograd_guard<S, Arch>::should_bypass(tables.source_peaks[tile], centre)) {
        std::fill_n(tables.rejected.of(tile), tables.rejected.vectors, every_target);
      } else {
        *end++ = tile;
      }
    }
    return {memory(live_tiles_), end};
  }

  /// Leaves Y in `results`. Returns false if every tile was bypassed. The tiles to bypass are
  /// chosen once, from the first subkernel and block of channels.
  bool multiply_tiles(const winograd_task& here, const winograd_task& next, const S* packed,
                      const result_rows<S>& results, const guard_tables<S>& tables,
                      scratch memory) const {
    strip_rows<S> strips{results.data + strips_start_, blocking_.c_block, strips_pitch_,
                         memory(first_columns_)};
    std::fill_n(tables.source_peaks, here.tiles.size(), S{});
    std::span<const index_t> tiles;
    bool first = true;
    prefetcher ahead;
    for_each_subkernel(here.parts, [&](const subkernel& sub) {
      const auto apply =
          plane_transform<S, Arch>::template of<winograd_matrix::input>(sub.points(), sub.points());
      for (index_t c = 0; c < p_.source_channels() && (first || !tiles.empty());
           c += blocking_.c_block) {
        const interval channels = intersect({c, c + blocking_.c_block}, {0, p_.source_channels()});
        reader_.read(source_of(here).channels(channels), sub, &winograd_part::sources, here.tiles,
                     apply, strips, memory);
        measure_tiles(strips, sub, channels.size(), here.tiles.size(), memory);
        if (first) tiles = tiles_to_multiply(tables, sub.parts[2], here.tiles.size(), memory);
        const typename row_products<T, Arch>::block block{here,
                                                          sub,
                                                          channels,
                                                          strips,
                                                          tiles,
                                                          results,
                                                          !first,
                                                          packed,
                                                          first_panel(here),
                                                          ahead,
                                                          reader_.buffer(memory)};
        if (first && blocking_.late_panels == 0) {
          queue_prefetch(here, next, ahead);
          ahead.spread_over(products_.steps(block, here.channels.size()));
        }
        if (!tiles.empty()) products_(block, memory);
        first = false;
      }
    });
    return !tiles.empty();
  }

  winograd_task decode(index_t task) const {
    // Phases come innermost, because those of one block read the same source and write the same
    // cache lines.
    const index_t phase_index = task % product(phases_);
    const index_t rest = task / product(phases_);
    const spatial<std::span<const winograd_part>> parts{
        axes_[0].parts(phase_index / phases_[2] / phases_[1]),
        axes_[1].parts(phase_index / phases_[2] % phases_[1]),
        axes_[2].parts(phase_index % phases_[2])};
    const subkernel first{{parts[0][0], parts[1][0], parts[2][0]}};
    return {
        parts, first,
        piece(rest % tile_blocks_, blocking_.tiles, p_.target.sizes[0] * product(first.tiles())),
        rest / tile_blocks_ / k_blocks_,
        piece(rest / tile_blocks_ % k_blocks_, blocking_.k_block, p_.target_channels())};
  }

  /// Visits each row of a task's tiles that has targets.
  void for_each_row(const winograd_task& at,
                    callback<void(const tile_strip&, const region&)> visit) const {
    const interval channels = in_group(at.group, p_.target_channels(), at.channels);
    const auto visit_row = [&](const tile_strip& row) {
      const region targets({row.n, row.n + 1}, channels, at.first.targets(row));
      if (targets.positions_per_sample() > 0) visit(row, targets);
    };
    at.first.for_each_strip(at.tiles, visit_row);
  }

  source_volume<T> source_of(const winograd_task& at) const {
    return source_.channels(in_group(at.group, p_.source_channels(), {0, p_.source_channels()}));
  }

  /// Queues this task's targets and the next task's source, to be fetched during the products.
  void queue_prefetch(const winograd_task& here, const winograd_task& next,
                      prefetcher& ahead) const {
    const volume<T> target =
        p_.target.cut(1, in_group(here.group, p_.target_channels(), here.channels));
    reader_.queue_prefetch(target, here.first, &winograd_part::targets, here.tiles, ahead);
    reader_.queue_prefetch(source_of(next).raw, next.first, &winograd_part::sources, next.tiles,
                           ahead);
  }

  index_t first_panel(const winograd_task& at) const {
    return at.group * weights_.panels.per_group + at.channels.begin / weights_.panels.width;
  }

  const conv_data_problem<T>& p_;
  source_volume<T> source_;
  const epilogue_hook<S>* hook_;
  winograd_axes axes_;
  winograd_blocking blocking_;
  winograd_weights<T, Arch> weights_;
  strip_reader<T, Arch> reader_;
  row_products<T, Arch> products_;
  tile_writer<T, Arch> writer_;
  data_fallback<T, Arch> fallback_;
  spatial<index_t> phases_;
  index_t k_blocks_;
  index_t tile_blocks_;
  index_t strips_pitch_;   // between the rows of X
  index_t results_pitch_;  // and of Y
  index_t strips_start_;   // of X, in the arena
  slot<S> arena_, source_peaks_, column_peaks_, staged_, pack_buffer_;
  slot<index_t> first_columns_, live_tiles_;
  slot<target_set> rejected_;
};

}  // namespace gradkern::detail
