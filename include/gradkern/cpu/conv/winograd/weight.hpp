// Winograd's weight gradient, which uses the data pass's matrices transposed.
//
//     for each subkernel, block of channels, and chunk of tiles      (one task)
//       for each block of about 32 tiles
//         X[point][tile][c] = B' x,  Y[point][tile][k] = A dy        (tile_reader)
//         for each point:  M[point] += X[point]' * Y[point]          (a GEMM: c x tiles x k)
//       partial = G' M
//       compute the taps that the guard rejects by the direct sum    (weight_fallback)
//     add the chunks' partial sums in a fixed order                  (../driver.hpp)
//
// Registers hold a GEMM tile, or one line of a transform. L1 holds one point's X and Y during its
// product. X, Y and M are a worker's own. They fit L2 only with few channels or points, and may
// take 7 MiB. Where X and Y pass four times L2 (`far_exceeds_l2`), each product prefetches the next
// point's operands.
#pragma once

#include <algorithm>
#include <limits>

#include "gradkern/cpu/conv/common/panels.hpp"
#include "gradkern/cpu/conv/winograd/blocking.hpp"
#include "gradkern/cpu/conv/winograd/gains.hpp"
#include "gradkern/cpu/conv/winograd/tile_reader.hpp"
#include "gradkern/cpu/conv/winograd/weight_fallback.hpp"
#include "gradkern/cpu/ukernels/gemm.hpp"

namespace gradkern::detail {

/// A block of dw is the taps of one subkernel, for some channels of x by some channels of dy. Each
/// chunk is transformed back and checked alone, so partial sums are ordinary weights.
template <class T, class Arch>
class winograd_weight final : public weight_pass<accumulator_t<T>> {
  using S = accumulator_t<T>;
  using io = simd<S, Arch>;
  using batch = typename io::batch;
  using transform = cube_transform<S, Arch>;
  static constexpr index_t lanes = io::lanes;

 public:
  winograd_weight(const conv_weight_problem<T>& p, const pass_setup<T>& setup)
      : p_(p),
        factors_(p, setup.prologue),
        outlier_(static_cast<S>(
            std::min<double>(setup.typical_input * 0x1p10, std::numeric_limits<S>::max()))),
        axes_(cut_axes(p.win, direction::forward, p.dy.extent(), setup.choice.tile)),
        blocking_(
            winograd_blocker<S, Arch>(axes_, layer_size::of(p)).weight_gradient(setup.threads)),
        reader_(axes_, setup.prologue != nullptr, this->run_scratch),
        fallback_(p, axes_, blocking_, this->run_scratch),
        parts_(per_axis_of(axes_, [](const winograd_axis& a) { return std::ssize(a.parts()); })),
        c_blocks_(ceil_div(p.x_channels(), blocking_.c_block)),
        k_blocks_(ceil_div(p.y_channels(), blocking_.k_block)),
        tiles_(p.dy.sizes[0] * max_tiles(axes_)) {
    const index_t points = max_tile_points(axes_);
    dy_start_ = points * pitch(blocking_.tiles * blocking_.c_block);
    this->blocks = p.groups * product(parts_) * c_blocks_ * k_blocks_;
    this->partial_size = max_subkernel_taps(axes_) * blocking_.c_block * blocking_.k_block;
    this->set_chunks(ceil_div(tiles_, blocking_.tiles),
                     ceil_div(blocking_.chunk_tiles, blocking_.tiles));

    scratch_layout& layout = this->run_scratch;
    // The fallback runs when X and Y are dead, and so shares their memory.
    transformed_ = layout.reserve<S>(std::max(
        dy_start_ + points * pitch(blocking_.tiles * blocking_.k_block), fallback_.arena_size()));
    sums_ = layout.reserve<S>(points * pitch(blocking_.c_block * blocking_.k_block));
    x_peaks_ = layout.reserve<S>(blocking_.c_block);
    dy_peaks_ = layout.reserve<S>(blocking_.k_block);
    rejected_ = layout.reserve<bool>(this->partial_size / lanes);
    rows_ = layout.reserve<gemm_row>(blocking_.c_block);
  }

  void sum(index_t index, index_t chunk, S* partial, scratch memory) const override {
    const block_range block = block_of(index);
    const interval steps = this->steps_of(chunk);
    const weight_task<T> task{
        block.sub,
        intersect({steps.begin * blocking_.tiles, steps.end * blocking_.tiles}, {0, tiles_}),
        factors_.x.channels(in_group(block.group, p_.x_channels(), block.cs)),
        factors_.dy.channels(in_group(block.group, p_.y_channels(), block.ks)),
        round_up(block.ks.size(), lanes)};
    const index_t used = task.rows() * task.columns;
    const point_matrices<S> sums{memory(sums_), task.columns,
                                 pitch(block.cs.size() * task.columns)};
    const bool transformed = multiply_tiles(task, steps, sums, memory);
    std::fill_n(memory(rejected_), used / lanes, !transformed);
    if (!transformed || transform_back(task, sums, partial, memory))
      fallback_(task, memory(rejected_), partial, sums.data, memory(transformed_), memory);
    std::fill(partial + used, partial + this->partial_size, S{});
  }

  void store(index_t index, const S* total) const override {
    const block_range block = block_of(index);
    volume<T> dw = p_.dw.cut(0, in_group(block.group, p_.y_channels(), block.ks)).cut(1, block.cs);
    for (std::size_t i = 0; i < 3; ++i) dw = cut(dw, i + 2, block.sub.parts[i].subphase.taps);
    store_gradient<Arch>(tap_major_volume(total, dw, round_up(block.ks.size(), lanes)), dw,
                         p_.accumulate);
  }

 private:
  struct block_range {
    subkernel sub;
    index_t group;
    interval cs;  // channels of x, within the group
    interval ks;  // channels of dy
  };

  /// The peaks of x and dy seldom meet in one term, so their product is a loose bound.
  static constexpr S term_share = S{0x1p-5};

  static index_t pitch(index_t elements) { return spread_pitch<S>(elements); }

  block_range block_of(index_t index) const {
    block_range block{};
    for (std::size_t axis = 3; axis-- > 0; index /= parts_[axis])
      block.sub.parts[axis] = axes_[axis].parts()[static_cast<std::size_t>(index % parts_[axis])];
    block.group = index / c_blocks_ / k_blocks_;
    block.cs = piece(index % c_blocks_, blocking_.c_block, p_.x_channels());
    block.ks = piece(index / c_blocks_ % k_blocks_, blocking_.k_block, p_.y_channels());
    return block;
  }

  /// Leaves the task's M in `sums`. Returns false if it stopped early, because every filter needs
  /// the fallback.
  bool multiply_tiles(const weight_task<T>& task, interval steps, const point_matrices<S>& sums,
                      scratch memory) const {
    const subkernel& sub = task.sub;
    const index_t sources = task.x_channels();
    const auto to_x = transform::template of<winograd_matrix::input>(sub.points(), sub.points(),
                                                                     blocking_.far_exceeds_l2);
    const auto to_dy = transform::template of<winograd_matrix::output_gradient>(
        sub.tile(), sub.points(), blocking_.far_exceeds_l2);
    const point_matrices<S> x{memory(transformed_), blocking_.c_block,
                              pitch(blocking_.tiles * blocking_.c_block)};
    const point_matrices<S> dy{x.data + dy_start_, blocking_.k_block,
                               pitch(blocking_.tiles * blocking_.k_block)};
    std::fill_n(memory(x_peaks_), blocking_.c_block, S{});
    std::fill_n(memory(dy_peaks_), blocking_.k_block, S{});
    const std::span<gemm_row> rows(memory(rows_), static_cast<std::size_t>(sources));
    for (index_t c = 0; c < sources; ++c) rows[static_cast<std::size_t>(c)] = {c, c * task.columns};

    const index_t width = panel_width<S, Arch>(task.columns);
    const wide_gemm<S, Arch> multiply(rows, task.columns, width);

    for (index_t step = steps.begin; step < steps.end; ++step) {
      const interval tiles = piece(step, blocking_.tiles, tiles_);
      reader_.read(task.x, sub, &winograd_part::sources, tiles, to_x, x,
                   {{memory(x_peaks_), lanes}}, memory);
      reader_.read(task.dy, sub, &winograd_part::targets, tiles, to_dy, dy,
                   {{memory(dy_peaks_), lanes}}, memory);
      if (all_fall_back(task, memory)) return false;
      prefetcher ahead;
      const interval next = piece(step + 1, blocking_.tiles, tiles_);
      if (!blocking_.far_exceeds_l2) {
        reader_.queue_prefetch(task.x.raw, sub, &winograd_part::sources, next, ahead);
        reader_.queue_prefetch(task.dy.raw, sub, &winograd_part::targets, next, ahead);
      }
      ahead.spread_over(product(sub.points()) * gemm_tile_count<S, Arch>(sources, task.columns));
      gemm_job<S> job{.a = nullptr,
                      .b = nullptr,
                      .c = nullptr,
                      .runs = single_run,
                      .length = tiles.size(),
                      .a_step = x.tile_pitch,
                      .b_step = dy.tile_pitch,
                      .adds_to_c = step > steps.begin,
                      .ahead = &ahead};
      for (index_t point = 0; point < product(sub.points()); ++point) {
        job.a = x.data + point * x.point_pitch;
        job.b = dy.data + point * dy.point_pitch;
        job.c = sums.data + point * sums.point_pitch;
        if (blocking_.far_exceeds_l2) {
          ahead.clear();
          ahead.add(job.a + x.point_pitch, x.point_pitch);
          ahead.add(job.b + dy.point_pitch, dy.point_pitch);
          ahead.add(job.c + sums.point_pitch, sums.point_pitch);
          ahead.spread_over(gemm_tile_count<S, Arch>(sources, task.columns));
        }
        multiply(job, width);
      }
    }
    return true;
  }

  // All taps of a filter go to the fallback once x or dy has shown a value that is not finite, or
  // once the layer's input has shown an outlier, such as a fill value. That input is `x`, or `dy`
  // for a transposed layer. Outliers in the gradient do not count: they are common, and as long as
  // the input has none, every tap sees them alike.

  bool x_forces_fallback(S peak) const {
    return !(peak <= (p_.transposed ? std::numeric_limits<S>::max() : outlier_));
  }
  bool dy_forces_fallback(batch peaks) const {
    return !xsimd::all(peaks <= batch(p_.transposed ? outlier_ : std::numeric_limits<S>::max()));
  }

  bool all_fall_back(const weight_task<T>& task, scratch memory) const {
    const S* x = memory(x_peaks_);
    if (std::all_of(x, x + task.x_channels(), [&](S peak) { return x_forces_fallback(peak); }))
      return true;
    for (index_t k = 0; k < task.columns; k += lanes) {
      if (!dy_forces_fallback(io::load(memory(dy_peaks_) + k))) return false;
    }
    return true;
  }

  /// Transforms `sums` into `results`, and flags each vector that the guard rejects. Returns
  /// whether it flagged any.
  bool transform_back(const weight_task<T>& task, const point_matrices<S>& sums, S* results,
                      scratch memory) const {
    const subkernel& sub = task.sub;
    const index_t filters = task.x_channels() * task.columns;
    const index_t taps = product(sub.taps());
    const cube<S> by_tap = dense_cube(results, sub.taps(), filters);
    const auto apply = transform::template of<winograd_matrix::weight_gradient>(
        sub.points(), sub.taps(), blocking_.far_exceeds_l2);
    const point_gains<S, Arch> gains(sub.points(), sub.taps());
    typename weight_fallback<T, Arch>::sample sample{memory(transformed_), memory};
    typename transform::prepared passes;
    bool any = false;
    index_t c = 0;
    index_t k = 0;
    for (index_t first = 0; first < filters; first += apply.width()) {
      const index_t count = std::min(apply.width(), filters - first);
      if (first == 0 || count < apply.width())
        passes = apply.prepare(sums.strides(sub.points()), by_tap.strides, count);
      passes(sums.data + first, results + first, reader_.buffer(memory));
      for (index_t i = first; i < first + count; i += lanes) {
        const S x_peak = memory(x_peaks_)[c];
        const batch dy_peaks = io::load(memory(dy_peaks_) + k);
        const bool falls_back = x_forces_fallback(x_peak) || dy_forces_fallback(dy_peaks);
        const winograd_guard<S, Arch> guard(gains.mixed_magnitude(sums.data + i, sums.point_pitch),
                                            x_peak * term_share * dy_peaks);
        for (index_t tap = 0; tap < taps; ++tap) {
          const batch values = io::load(results + tap * filters + i);
          if (!falls_back && guard.accepts(values)) [[likely]]
            continue;
          if (falls_back || !fallback_.accepts_by_terms(task, sample, tap * task.x_channels() + c,
                                                        k, values, guard))
            memory(rejected_)[(tap * filters + i) / lanes] = any = true;
        }
        k = k + lanes < task.columns ? k + lanes : 0;
        if (k == 0) ++c;
      }
    }
    return any;
  }

  const conv_weight_problem<T>& p_;
  weight_factors<T> factors_;
  S outlier_;
  winograd_axes axes_;
  winograd_blocking blocking_;
  tile_reader<T, Arch> reader_;
  weight_fallback<T, Arch> fallback_;
  spatial<index_t> parts_;
  index_t c_blocks_;
  index_t k_blocks_;
  index_t tiles_;
  index_t dy_start_;  // where Y starts in `transformed_`, after X
  slot<S> transformed_, sums_, x_peaks_, dy_peaks_;
  slot<bool> rejected_;
  slot<gemm_row> rows_;
};

}  // namespace gradkern::detail
