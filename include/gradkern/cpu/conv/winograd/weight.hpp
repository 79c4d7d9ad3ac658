// Winograd's weight gradient, which uses the data pass's matrices transposed, and the same strips.
//
//     for each subkernel, block of channels, and chunk of tiles            (one task)
//       for each block of tiles
//         X[row] = B' x,  Y[row] = A dy, along depth and height            (strip_reader)
//         for each row of points
//           V[point][tile][c] = B' X[row],  Z[point][tile][k] = A Y[row], along the width
//           M[row][point] += V[point]' * Z[point]                          (a GEMM: c x tiles x k)
//           after the last block:  M[row] = G' M[row], along the width
//       partial = G' M, along depth and height
//       compute the taps that the guard rejects by the direct sum          (weight_fallback)
//     add the chunks' partial sums in a fixed order                        (../driver.hpp)
//
// Registers hold a GEMM tile, or one line of a transform, and L1 or L2 hold V and Z. X, Y and M are
// a worker's own. They fit L2 only with few channels or points, and may take 7 MiB. The products
// prefetch the next row of M, and the next block's tensors.
#pragma once

#include <algorithm>
#include <limits>

#include "gradkern/cpu/conv/common/panels.hpp"
#include "gradkern/cpu/conv/winograd/blocking.hpp"
#include "gradkern/cpu/conv/winograd/gains.hpp"
#include "gradkern/cpu/conv/winograd/gradient_factor.hpp"
#include "gradkern/cpu/conv/winograd/weight_fallback.hpp"

namespace gradkern::detail {

/// A block of dw is the taps of one subkernel, for some channels of x by some channels of dy. Each
/// chunk is transformed back and checked alone, so partial sums are ordinary weights.
///
/// A layer with few tiles has a single chunk. Its tasks store dw themselves, while it is in cache,
/// and may each take several blocks of dy's channels, which share the transform of x.
template <class T, class Arch>
class winograd_weight final : public weight_pass<accumulator_t<T>> {
  using S = accumulator_t<T>;
  using io = simd<S, Arch>;
  using batch = typename io::batch;
  using transform = plane_transform<S, Arch>;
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
        reader_(axes_, this->run_scratch),
        x_(axes_, blocking_.tiles, blocking_.c_block, keeps_x(), this->run_scratch),
        dy_(axes_, blocking_.tiles, blocking_.k_block, false, this->run_scratch),
        fallback_(p, axes_, blocking_, this->run_scratch),
        parts_(per_axis_of(axes_, [](const winograd_axis& a) { return std::ssize(a.parts()); })),
        c_blocks_(ceil_div(p.x_channels(), blocking_.c_block)),
        k_blocks_(ceil_div(p.y_channels(), blocking_.k_block * blocking_.k_blocks_per_task)),
        tiles_(p.dy.sizes[0] * max_tiles(axes_)) {
    const index_t filters = blocking_.c_block * blocking_.k_block;
    const index_t results = max_subkernel_taps(axes_) * filters;
    this->blocks = p.groups * product(parts_) * c_blocks_ * k_blocks_;
    this->set_chunks(ceil_div(tiles_, blocking_.tiles),
                     ceil_div(blocking_.chunk_tiles, blocking_.tiles));
    this->partial_size = this->chunks > 1 ? results : 1;

    scratch_layout& layout = this->run_scratch;
    const index_t spacing =
        row_spacing(axes_[2].most(&winograd_part::points), axes_[2].most(&winograd_part::taps));
    // The arena holds X, Y and M. The fallback runs when X and Y are dead, and takes their place.
    // If V is kept, X is dead before the others begin.
    dy_start_ = keeps_x() ? 0 : x_.strips_size();
    sums_start_ = std::max(dy_start_ + dy_.strips_size(),
                           round_up(fallback_.arena_size(), cache_line / sizeof(S)));
    const index_t sums = (max_tile_rows(axes_) * spacing + max_points) * spread_pitch<S>(filters);
    arena_ = layout.reserve<S>(std::max(x_.strips_size(), sums_start_ + sums));
    mixed_ = layout.reserve<S>(filters);
    results_ = layout.reserve<S>(this->chunks > 1 ? 0 : results);
    rejected_ = layout.reserve<bool>(results / lanes);
  }

  void sum(index_t index, index_t chunk, S* partial, scratch memory) const override {
    block_range block = block_of(index);
    const interval steps = this->steps_of(chunk);
    const interval all = block.ks;
    for (index_t k = all.begin; k < all.end; k += blocking_.k_block) {
      block.ks = intersect({k, k + blocking_.k_block}, all);
      const weight_task<T> task{
          block.sub,
          intersect({steps.begin * blocking_.tiles, steps.end * blocking_.tiles}, {0, tiles_}),
          factors_.x.channels(in_group(block.group, p_.x_channels(), block.cs)),
          factors_.dy.channels(in_group(block.group, p_.y_channels(), block.ks)),
          round_up(block.ks.size(), lanes)};
      S* results = this->chunks > 1 ? partial : memory(results_);
      prefetcher ahead;
      if (blocking_.tiles == tiles_) queue_prefetch(index, block, all, ahead);
      if (keeps_x() && k == all.begin) transform_x(task, memory);
      sum_block(task, steps, ahead, results, memory);
      if (this->chunks > 1) {
        std::fill(partial + task.rows() * task.columns, partial + this->partial_size, S{});
      } else {
        store_block(block, results);
      }
    }
  }

  void store(index_t index, const S* total) const override {
    if (this->chunks > 1) store_block(block_of(index), total);
  }

 private:
  struct block_range {
    subkernel sub;
    index_t group;
    interval cs;  // channels of x, within the group
    interval ks;  // channels of dy
  };

  /// The peaks of x and dy seldom meet in one term, so their product is a loose bound.
  static constexpr S term_share = S{0x1p-4};

  /// The matrices between one row of M and the next. If a chunk is one block of tiles, each row is
  /// transformed back at once, and the next can overwrite the points that this frees.
  index_t row_spacing(index_t points, index_t taps) const {
    return this->steps_of(0).size() > 1 ? points : taps;
  }

  block_range block_of(index_t index) const {
    block_range block{};
    for (std::size_t axis = 3; axis-- > 0; index /= parts_[axis])
      block.sub.parts[axis] = axes_[axis].parts()[static_cast<std::size_t>(index % parts_[axis])];
    block.group = index / c_blocks_ / k_blocks_;
    block.cs = piece(index % c_blocks_, blocking_.c_block, p_.x_channels());
    block.ks = piece(index / c_blocks_ % k_blocks_, blocking_.k_block * blocking_.k_blocks_per_task,
                     p_.y_channels());
    return block;
  }

  volume<T> dw_of(const block_range& block) const {
    volume<T> dw = p_.dw.cut(0, in_group(block.group, p_.y_channels(), block.ks)).cut(1, block.cs);
    for (std::size_t i = 0; i < 3; ++i) dw = cut(dw, i + 2, block.sub.parts[i].subphase.taps);
    return dw;
  }

  void store_block(const block_range& block, const S* total) const {
    const volume<T> dw = dw_of(block);
    store_gradient<Arch>(tap_major_volume(total, dw, round_up(block.ks.size(), lanes)), dw,
                         p_.accumulate);
  }

  /// Where one block has all tiles, queues what follows the products of `block`: its part of dw,
  /// and the channels that are read next. `all` are the channels of dy in task number `index`.
  void queue_prefetch(index_t index, const block_range& block, interval all,
                      prefetcher& ahead) const {
    ahead.add_any(dw_of(block));
    block_range next = block;
    next.ks = {block.ks.end, all.end};
    if (next.ks.empty()) {
      next = block_of(std::min(index + 1, this->blocks - 1));
      ahead.add_any(p_.x.cut(1, in_group(next.group, p_.x_channels(), next.cs)));
    }
    next.ks.end = std::min(next.ks.end, next.ks.begin + blocking_.k_block);
    ahead.add_any(p_.dy.cut(1, in_group(next.group, p_.y_channels(), next.ks)));
  }

  bool keeps_x() const { return blocking_.k_blocks_per_task > 1; }

  /// Computes every row of V, for all blocks of dy's channels.
  void transform_x(const weight_task<T>& task, scratch memory) const {
    x_.clear_peaks(memory);
    x_.read(reader_, task.x, task.sub, task.tiles, memory(arena_), memory);
    for (index_t row = 0; row < task.sub.rows(); ++row)
      x_.transform_row(task.sub.parts[2], task.tiles.size(), task.x_channels(), memory(arena_), row,
                       memory);
  }

  /// Writes one block of a partial sum.
  void sum_block(const weight_task<T>& task, interval steps, prefetcher& ahead, S* partial,
                 scratch memory) const {
    const winograd_part& wide = task.sub.parts[2];
    const cube<S> sums =
        dense_cube(memory(arena_) + sums_start_,
                   {1, task.sub.parts[1].points(), row_spacing(wide.points(), wide.taps())},
                   spread_pitch<S>(round_up(task.x_channels(), lanes) * task.columns));
    const bool transformed = multiply_tiles(task, steps, ahead, sums, memory);
    std::fill_n(memory(rejected_), task.rows() * task.columns / lanes, !transformed);
    if (!transformed || transform_back(task, sums, partial, memory))
      fallback_(task, memory(rejected_), partial, sums.data, memory(arena_), memory);
  }

  /// Leaves the task's M in `sums`, transformed back along the width. Returns false if it stopped
  /// early, because every filter needs the fallback.
  bool multiply_tiles(const weight_task<T>& task, interval steps, prefetcher& ahead,
                      const cube<S>& sums, scratch memory) const {
    const subkernel& sub = task.sub;
    const winograd_part& wide = sub.parts[2];
    const index_t pitch = sums.strides[2];
    const index_t filters = task.x_channels() * task.columns;
    const index_t width = row_gemm_shape<S, Arch>::panel_width(task.columns);
    const index_t panels = ceil_div(task.columns, width);
    const row_gemm<S, Arch, a_layout::transposed> gemm(task.x_channels(), task.columns);
    S* x_strips = memory(arena_);
    S* dy_strips = x_strips + dy_start_;
    const bool has_x = keeps_x();
    if (!has_x) x_.clear_peaks(memory);
    dy_.clear_peaks(memory);

    for (index_t step = steps.begin; step < steps.end; ++step) {
      const interval tiles = piece(step, blocking_.tiles, tiles_);
      if (!has_x) x_.read(reader_, task.x, sub, tiles, x_strips, memory);
      dy_.read(reader_, task.dy, sub, tiles, dy_strips, memory);
      if (all_fall_back(task, memory)) return false;
      if (step > steps.begin) ahead.clear();
      const interval next = piece(step + 1, blocking_.tiles, tiles_);
      reader_.queue_prefetch(task.x.raw, sub, x_.side, next, ahead);
      reader_.queue_prefetch(task.dy.raw, sub, dy_.side, next, ahead);
      ahead.spread_over(product(sub.points()) * gemm.tiles());
      for (index_t row = 0; row < sub.rows(); ++row) {
        if (!has_x) x_.transform_row(wide, tiles.size(), task.x_channels(), x_strips, row, memory);
        dy_.transform_row(wide, tiles.size(), task.columns, dy_strips, row, memory);
        S* points = sums.at(0, row, 0);
        // Each panel prefetches its share of the next row, of V if that was kept, or else of M.
        const point_matrices<const S> kept = x_.points(row + 1, 0, memory);
        const S* next_row = has_x ? kept.data : points + wide.points() * pitch;
        const index_t share = (has_x ? wide.points() * kept.point_pitch : sums.strides[1]) / panels;
        for (index_t panel = 0; panel < panels; ++panel) {
          gemm({.a = x_.points(row, 0, memory),
                .b = dy_.points(row, panel * width, memory),
                .c{points + panel * width, task.columns, pitch},
                .points = wide.points(),
                .terms = tiles.size(),
                .adds_to_c = step > steps.begin,
                .next = next_row + panel * share,
                .next_size = share,
                .ahead = &ahead},
               panel);
        }
        if (step + 1 == steps.end) finish_row(sub, row, points, pitch, filters, memory);
      }
    }
    return true;
  }

  /// Measures one row of M for the guard, and transforms it back along the width, in place.
  void finish_row(const subkernel& sub, index_t row, S* points, index_t pitch, index_t filters,
                  scratch memory) const {
    // The points of so many filters stay in L1 between the two steps.
    constexpr index_t at_once = 2048 / sizeof(S);
    const auto to_taps = line_kernels<S, Arch, winograd_matrix::weight_gradient>::of(
        sub.parts[2].points(), sub.parts[2].taps());
    for (index_t first = 0; first < filters; first += at_once) {
      const index_t count = std::min(at_once, filters - first);
      point_gains<S, Arch>::add_row(sub, row, points + first, pitch, count, memory(mixed_) + first);
      to_taps(points + first, points + first,
              {single_start, {count / lanes, lanes, lanes}, pitch, pitch});
    }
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
    const S* x = x_.peaks(memory);
    if (std::all_of(x, x + task.x_channels(), [&](S peak) { return x_forces_fallback(peak); }))
      return true;
    for (index_t k = 0; k < task.columns; k += lanes) {
      if (!dy_forces_fallback(io::load(dy_.peaks(memory) + k))) return false;
    }
    return true;
  }

  /// Transforms `sums` into `results`, and flags each vector that the guard rejects. Returns
  /// whether it flagged any.
  bool transform_back(const weight_task<T>& task, const cube<S>& sums, S* results,
                      scratch memory) const {
    constexpr index_t at_once = 1024 / sizeof(S);  // filters, whose taps then stay in cache
    const subkernel& sub = task.sub;
    const index_t filters = task.x_channels() * task.columns;
    const index_t taps = product(sub.taps());
    const cube<S> by_tap = dense_cube(results, sub.taps(), filters);
    const auto apply =
        transform::template of<winograd_matrix::weight_gradient>(sub.points(), sub.taps());
    typename weight_fallback<T, Arch>::sample sample{memory(arena_), memory};
    bool any = false;
    index_t c = 0;
    index_t k = 0;
    for (index_t first = 0; first < filters; first += at_once) {
      const index_t count = std::min(at_once, filters - first);
      for (index_t w = 0; w < sub.parts[2].taps(); ++w) {
        apply({sums.at(0, 0, w) + first, {sums.strides[0], sums.strides[1], lanes}},
              {by_tap.at(0, 0, w) + first, {by_tap.strides[0], by_tap.strides[1], lanes}},
              count / lanes, reader_.buffer(memory));
      }
      for (index_t i = first; i < first + count; i += lanes) {
        const S x_peak = x_.peaks(memory)[c];
        const batch dy_peaks = io::load(dy_.peaks(memory) + k);
        const bool falls_back = x_forces_fallback(x_peak) || dy_forces_fallback(dy_peaks);
        // One tap that fails its second check shows that the data is the cause, and not chance.
        bool rechecks = !falls_back;
        const winograd_guard<S, Arch> guard(magnitude(io::load(memory(mixed_) + i)),
                                            x_peak * term_share * dy_peaks);
        for (index_t tap = 0; tap < taps; ++tap) {
          const batch values = io::load(results + tap * filters + i);
          if (!falls_back && guard.accepts(values)) [[likely]]
            continue;
          rechecks = rechecks && fallback_.accepts_by_terms(
                                     task, sample, tap * task.x_channels() + c, k, values, guard);
          if (!rechecks) memory(rejected_)[(tap * filters + i) / lanes] = any = true;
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
  strip_reader<T, Arch> reader_;
  gradient_factor<T, Arch, winograd_matrix::input> x_;
  gradient_factor<T, Arch, winograd_matrix::output_gradient> dy_;
  weight_fallback<T, Arch> fallback_;
  spatial<index_t> parts_;
  index_t c_blocks_;
  index_t k_blocks_;
  index_t tiles_;
  index_t dy_start_;    // in the arena, of Y
  index_t sums_start_;  // and of M
  slot<S> arena_, mixed_, results_;
  slot<bool> rejected_;
};

}  // namespace gradkern::detail
