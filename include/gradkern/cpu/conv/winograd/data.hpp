// Winograd's data pass.
//
//     for each block of about 32 tiles of one phase, and each block of target channels (one task)
//       for each subkernel, and each block of source channels
//         V[point][tile][c] = B' source                              (tile_reader)
//         for each point:  M[point] += V[point] * U[point]           (a GEMM: tiles x c x k)
//       for each tile
//         results = A' M                                             (tile_writer)
//         apply the epilogue to the results that the guard accepts
//       compute the rejected results by the direct sum               (data_fallback)
//
// A *subkernel* is a box of the kernel's taps that is one plain Winograd problem (tiling.hpp). U =
// G w are the transformed weights.
//
// Registers hold a GEMM tile, or one line of a transform. L1 holds one tile between the axes of a
// transform, and one point's V during its product. U streams past once for each task. V and M are a
// worker's own. They fit L2 only with few channels or points, and may take 7 MiB. Beyond four times
// L2 (`far_exceeds_l2`), each product prefetches the next point's operands.
#pragma once

#include <algorithm>

#include "gradkern/cpu/conv/winograd/blocking.hpp"
#include "gradkern/cpu/conv/winograd/data_fallback.hpp"
#include "gradkern/cpu/conv/winograd/tile_writer.hpp"
#include "gradkern/cpu/conv/winograd/weight_peaks.hpp"
#include "gradkern/cpu/ukernels/gemm.hpp"

namespace gradkern::detail {

/// The packed weights have three sections: the direct engine's panels, for the guard and the
/// fallback; each target channel's largest weight, for the guard; and U, in the order
/// [group][panel][point][source channel][panel width].
///
/// U is several times larger than the weights, and a layer with few tiles would spend its time
/// reading it. With `late_weights` U is not stored, and each task transforms a panel when it needs
/// it.
template <class T, class Arch>
class winograd_data final : public data_pass<accumulator_t<T>> {
  using S = accumulator_t<T>;
  using io = simd<S, Arch>;
  using transform = cube_transform<S, Arch>;
  static constexpr index_t lanes = io::lanes;

 public:
  winograd_data(const conv_data_problem<T>& p, const pass_setup<T>& setup)
      : p_(p),
        source_{p.source, setup.prologue},
        hook_(setup.epilogue),
        axes_(cut_axes(p.win, p.way, p.target.extent(), setup.choice.tile)),
        panels_(p, panel_width<S, Arch>(p.target_channels())),
        blocking_(winograd_blocker<S, Arch>(axes_, layer_size::of(p))
                      .data(setup.choice.late_weights, setup.threads)),
        reader_(axes_, setup.prologue != nullptr, this->run_scratch),
        writer_(p, source_, panels_, axes_, blocking_.k_block, this->run_scratch),
        fallback_(p, source_, panels_, axes_, blocking_, this->run_scratch),
        late_weights_(setup.choice.late_weights),
        points_(per_axis_of(axes_, [](const winograd_axis& a) { return a.points(); })),
        phases_(per_axis_of(axes_, [](const winograd_axis& a) { return a.phases(); })),
        k_blocks_(ceil_div(p.target_channels(), blocking_.k_block)),
        tile_blocks_(ceil_div(p.target.sizes[0] * max_tiles(axes_), blocking_.tiles)) {
    const index_t points = max_tile_points(axes_);
    const index_t widest = std::max(blocking_.c_block, blocking_.k_block);
    source_pitch_ =
        spread_pitch<S>(blocking_.tiles * (blocking_.overlaid ? widest : blocking_.c_block));
    sums_pitch_ =
        blocking_.overlaid ? source_pitch_ : spread_pitch<S>(blocking_.tiles * blocking_.k_block);
    source_start_ = sums_pitch_ * (blocking_.overlaid ? 1 : points);

    scratch_layout& layout = this->run_scratch;
    // The fallback runs when V and M are dead, and so shares their memory.
    matrices_ =
        layout.reserve<S>(std::max(source_start_ + source_pitch_ * points, fallback_.arena_size()));
    source_peaks_ = layout.reserve<S>(blocking_.tiles * 2 * lanes);
    rejected_ = layout.reserve<target_set>(blocking_.tiles * blocking_.k_block / lanes);
    weights_ = layout.reserve<S>(late_weights_ ? points * late_pitch() : 0);
    staged_ = layout.reserve<S>(
        hook_ != nullptr ? blocking_.tiles * tile_targets(axes_) * blocking_.k_block : 0);
    rows_ = layout.reserve<gemm_row>(blocking_.tiles);
    pack_buffer_ =
        this->pack_scratch.template reserve<S>(late_weights_ ? 0 : transform::buffer_size);
    this->packed_size = transformed_offset(late_weights_ ? 0 : panels_.count);
    this->pack_tasks = panels_.count;
    this->tasks = product(phases_) * p.groups * k_blocks_ * tile_blocks_;
  }

  void pack(index_t task, S* packed, scratch memory) const override {
    panels_.pack<Arch>(p_, task, packed);
    find_weight_peaks<Arch>(packed + task * panels_.panel_pitch, panels_, p_.win.taps(),
                            p_.source_channels(), packed + peaks_offset(task));
    if (late_weights_) return;
    for_each_subkernel(
        {axes_[0].parts(), axes_[1].parts(), axes_[2].parts()}, [&](const subkernel& sub) {
          transform_weights(sub, packed + task * panels_.panel_pitch, p_.source_channels(),
                            weights_of(sub, packed + transformed_offset(task)),
                            memory(pack_buffer_));
        });
  }

  void run(index_t task, const S* packed, scratch memory) const override {
    const winograd_task here = decode(task);
    if (here.tiles.empty()) return;
    const guard_tables<S> tables{
        {{memory(source_peaks_), 0}, memory(source_peaks_) + lanes, 2 * lanes},
        packed + peaks_offset(first_panel(here)),
        packed + first_panel(here) * panels_.panel_pitch,
        {memory(rejected_), ceil_div(here.channels.size(), lanes)}};
    const winograd_task next = decode(std::min(task + 1, this->tasks - 1));
    const point_matrices<S> sums{memory(matrices_), blocking_.k_block, sums_pitch_,
                                 blocking_.far_exceeds_l2};
    const staged_tiles<S> staged(hook_ != nullptr ? memory(staged_) : nullptr, here,
                                 blocking_.k_block);
    prefetcher ahead;
    if (reject_special_weights(tables, here.tiles.size()) &&
        multiply_tiles(here, next, packed, sums, tables, memory)) {
      writer_.write(sums, here, tables, staged, memory);
    } else {
      queue_prefetch(here, next, ahead);
    }
    fallback_(here, tables, staged, ahead, memory(matrices_), memory);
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
  /// The operands of the GEMMs of one subkernel, one GEMM for each point.
  struct products {
    spatial<index_t> points;
    cube<const S> source;
    cube<S> sums;
    std::span<const gemm_row> rows;
  };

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

  /// Reduces each tile's vector of peaks to its largest lane, and broadcasts that.
  static void fold_peaks(const tile_peaks<S>& peaks, index_t tiles) {
    for (index_t ordinal = 0; ordinal < tiles; ++ordinal) {
      S* peak = peaks.of_all_cells.data + ordinal * peaks.tile_pitch;
      io::store(peak, largest_lane(io::load(peak)));
    }
  }

  /// Lists a GEMM row for each tile that the guard does not bypass, and rejects all targets of the
  /// other tiles.
  static std::span<const gemm_row> tiles_to_multiply(const guard_tables<S>& tables, index_t tiles,
                                                     gemm_row pitch, gemm_row* rows) {
    gemm_row* end = rows;
    for (index_t ordinal = 0; ordinal < tiles; ++ordinal) {
      const index_t at = ordinal * tables.sources.tile_pitch;
      if (winograd_guard<S, Arch>::should_bypass(io::load(tables.sources.of_all_cells.data + at),
                                                 io::load(tables.sources.of_centre + at))) {
        std::fill_n(tables.rejected.of(ordinal), tables.rejected.vectors, every_target);
      } else {
        *end++ = {ordinal * pitch.a, ordinal * pitch.c};
      }
    }
    return {rows, end};
  }

  /// Transforms the source, and leaves M in `sums`. Returns false if every tile was bypassed. The
  /// tiles to bypass are chosen once, from the first subkernel and block of channels.
  bool multiply_tiles(const winograd_task& here, const winograd_task& next, const S* packed,
                      const point_matrices<S>& sums, const guard_tables<S>& tables,
                      scratch memory) const {
    const point_matrices<S> source{sums.data + source_start_, blocking_.c_block, source_pitch_};
    tile_peaks<S> peaks = tables.sources;
    std::fill_n(peaks.of_all_cells.data, here.tiles.size() * peaks.tile_pitch, S{});
    std::span<const gemm_row> rows;

    prefetcher ahead;
    if (!blocking_.far_exceeds_l2) queue_prefetch(here, next, ahead);
    gemm_job<S> job{.a = nullptr,
                    .b = nullptr,
                    .c = nullptr,
                    .runs = single_run,
                    .length = 0,
                    .a_step = 1,
                    .b_step = panels_.width,
                    .ahead = &ahead};
    for_each_subkernel(here.parts, [&](const subkernel& sub) {
      const auto apply = transform::template of<winograd_matrix::input>(sub.points(), sub.points(),
                                                                        blocking_.far_exceeds_l2);
      for (index_t c = 0; c < p_.source_channels(); c += blocking_.c_block) {
        const bool first = !job.adds_to_c;
        if (!first && rows.empty()) return;
        job.length = std::min(blocking_.c_block, p_.source_channels() - c);
        reader_.read(source_of(here).channels({c, c + job.length}), sub, &winograd_part::sources,
                     here.tiles, apply, source, peaks, memory);
        fold_peaks(peaks, here.tiles.size());
        if (first) {
          rows = tiles_to_multiply(tables, here.tiles.size(), {source.tile_pitch, sums.tile_pitch},
                                   memory(rows_));
          peaks.of_centre = nullptr;
        }
        const products at{sub.points(),
                          {source.data, source.strides(sub.points())},
                          {sums.data, sums.strides(here.first.points())},
                          rows};
        if (!rows.empty()) multiply_block(job, at, sub, c, here, packed, memory);
        job.adds_to_c = true;
      }
    });
    return !rows.empty();
  }

  /// The products of one subkernel, for the block of source channels that starts at `c`.
  void multiply_block(const gemm_job<S>& job, const products& at, const subkernel& sub, index_t c,
                      const winograd_task& here, const S* packed, scratch memory) const {
    const index_t panel = first_panel(here);
    if (late_weights_) {
      multiply_late(job, at, sub, packed + panel * panels_.panel_pitch + c * panels_.width,
                    here.channels.size(), memory);
    } else {
      multiply(job, at, weights_of(sub, packed + transformed_offset(panel) + c * panels_.width),
               here.channels.size());
    }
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
    at.first.for_each_strip(at.tiles, visit_row, at.tiles.size());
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
    ahead.spread_over(product(here.first.points()) *
                      gemm_tile_count<S, Arch>(here.tiles.size(), here.channels.size()));
  }

  index_t first_panel(const winograd_task& at) const {
    return at.group * panels_.per_group + at.channels.begin / panels_.width;
  }
  index_t peaks_offset(index_t panel) const { return panels_.size() + panel * panels_.width; }
  index_t transformed_offset(index_t panel) const {
    return round_up(peaks_offset(panels_.count), cache_line / sizeof(S)) +
           panel * product(points_) * panels_.tap_pitch;
  }
  index_t late_pitch() const { return spread_pitch<S>(blocking_.c_block * panels_.width); }

  /// The points of one subkernel, within the transformed weights of one panel.
  template <class U>
  cube<U> weights_of(const subkernel& sub, U* panel) const {
    const index_t pitch = panels_.tap_pitch;
    cube<U> weights{panel, {points_[1] * points_[2] * pitch, points_[2] * pitch, pitch}};
    for (std::size_t i = 0; i < 3; ++i)
      weights.data += sub.parts[i].first_point * weights.strides[i];
    return weights;
  }

  void transform_weights(const subkernel& sub, const S* panel, index_t channels, const cube<S>& to,
                         S* buffer) const {
    const spatial<index_t> tap{tap_number(p_.win, 1, 0, 0), tap_number(p_.win, 0, 1, 0), 1};
    cube<const S> from{panel, {}};
    for (std::size_t i = 0; i < 3; ++i) {
      from.data += sub.parts[i].subphase.taps.first * tap[i] * panels_.tap_pitch;
      from.strides[i] = sub.parts[i].subphase.taps.step * tap[i] * panels_.tap_pitch;
    }
    transform::template of<winograd_matrix::weight>(
        sub.taps(), sub.points(), blocking_.far_exceeds_l2)(from, to, channels * panels_.width,
                                                            buffer);
  }

  /// Runs the GEMM of each point, for `columns` target channels.
  void multiply(gemm_job<S> job, const products& at, const cube<const S>& weights,
                index_t columns) const {
    const wide_gemm<S, Arch> product_at_point(at.rows, columns, panels_.width);
    const index_t panel_pitch = product(points_) * panels_.tap_pitch;
    const index_t panels = ceil_div(columns, panels_.width);
    const index_t tiles = gemm_tile_count<S, Arch>(std::ssize(at.rows), columns);
    for_each_index(at.points, [&](index_t d, index_t h, index_t w) {
      job.a = at.source.at(d, h, w);
      job.b = weights.at(d, h, w);
      job.c = at.sums.at(d, h, w);
      if (blocking_.far_exceeds_l2) {
        job.ahead->clear();
        job.ahead->add(job.b + weights.strides[2], job.length * panels_.width, panels, panel_pitch);
        job.ahead->add(job.a + source_pitch_, source_pitch_);
        if (!blocking_.overlaid && !late_weights_) job.ahead->add(job.c + sums_pitch_, sums_pitch_);
        job.ahead->spread_over(tiles);
      }
      product_at_point(job, panel_pitch);
    });
  }

  /// The same, transforming each panel of weights just before its products.
  void multiply_late(const gemm_job<S>& job, products at, const subkernel& sub, const S* panels,
                     index_t columns, scratch memory) const {
    const point_matrices<S> weights{memory(weights_), 0, late_pitch()};
    const spatial<index_t> strides = weights.strides(at.points);
    S* sums = at.sums.data;
    for (index_t k = 0; k < columns; k += panels_.width) {
      transform_weights(sub, panels + panels_.offset(0, k), job.length, {weights.data, strides},
                        reader_.buffer(memory));
      at.sums.data = sums + k;
      multiply(job, at, {weights.data, strides}, std::min(panels_.width, columns - k));
    }
  }

  const conv_data_problem<T>& p_;
  source_volume<T> source_;
  const epilogue_hook<S>* hook_;
  winograd_axes axes_;
  panel_layout panels_;
  winograd_blocking blocking_;
  tile_reader<T, Arch> reader_;
  tile_writer<T, Arch> writer_;
  data_fallback<T, Arch> fallback_;
  bool late_weights_;
  spatial<index_t> points_;  // along each axis, summed over its parts
  spatial<index_t> phases_;
  index_t k_blocks_;
  index_t tile_blocks_;
  index_t source_pitch_;
  index_t sums_pitch_;
  index_t source_start_;
  slot<S> matrices_, weights_, source_peaks_, staged_, pack_buffer_;
  slot<target_set> rejected_;
  slot<gemm_row> rows_;
};

}  // namespace gradkern::detail
