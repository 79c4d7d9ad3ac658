// The cost model: what each dense engine would have to do for a pass, and what that takes.
//
// It sees the problem and `arch_traits`, and never the number of threads: the choice of engine
// sets the bits of the result.
#pragma once

#include <algorithm>
#include <cmath>

#include "gradkern/core/conv/problem.hpp"
#include "gradkern/cpu/conv/winograd/blocking.hpp"

namespace gradkern::detail {

/// A pass, reduced to what its cost depends on. A weight gradient's source is x, and its target dy.
struct pass_outline {
  window win;
  direction way;
  bool weight_gradient;
  layer_size size;
  spatial<index_t> source;
  spatial<index_t> target;
  bool source_channels_last;
  bool target_channels_last;
  bool packs_weights = false;  // on every call, as there is no plan

  bool empty() const {
    return std::min({size.batch, size.in, size.out, product(source), product(target)}) == 0;
  }

  template <class T>
  static pass_outline of(const gather_problem<T>& p, bool planned = false) {
    const layer_size size{p.target.sizes[0], p.groups, p.source_channels(), p.target_channels()};
    return {p.win,
            p.way,
            false,
            size,
            p.source.extent(),
            p.target.extent(),
            p.source.strides[1] == 1,
            p.target.strides[1] == 1,
            !planned};
  }

  template <class T>
  static pass_outline of(const weight_problem<T>& p) {
    const layer_size size{p.dy.sizes[0], p.groups, p.x_channels(), p.y_channels()};
    return {p.win,
            direction::forward,
            true,
            size,
            p.x.extent(),
            p.dy.extent(),
            p.x.strides[1] == 1,
            p.dy.strides[1] == 1};
  }
};

/// Counts of vectors, but for `calls`.
struct work {
  double multiplies = 0;
  double loads = 0;        // by the multiplying loops
  double sums = 0;         // accumulators that are started and stored
  double lane_sums = 0;    // accumulators whose lanes are added up
  double copies = 0;       // between rows that lie alike
  double transposes = 0;   // between layouts
  double transforms = 0;   // results of one axis of a Winograd transform
  double far_vectors = 0;  // weights and partial sums that come from beyond the L2 cache
  double calls = 0;        // of kernels that are set up anew for a tile or a row

  /// The prices are cycles, fitted to timings of a few hundred layers.
  double cycles() const {
    return 0.5 * multiplies + 0.12 * loads + 2 * sums + 3 * lane_sums + 3 * copies +
           6 * transposes + 2 * transforms + 1.5 * far_vectors + 120 * calls;
  }
};

template <class S, class Arch>
class cost_model {
  using traits = arch_traits<Arch>;
  static constexpr index_t lanes = simd<S, Arch>::lanes;

 public:
  explicit cost_model(const pass_outline& pass)
      : pass_(pass),
        in_(real(pass.size.in)),
        out_(real(pass.size.out)),
        groups_(real(pass.size.groups)),
        sources_(groups_ * real(pass.size.batch) * real(product(pass.source))),
        targets_(groups_ * real(pass.size.batch) * real(product(pass.target))),
        meetings_(real(pass.win.taps()) * (pass.way == direction::forward ? targets_ : sources_)) {}

  /// Target channels on the lanes.
  work direct() const {
    const index_t width = panel_width<S, Arch>(pass_.size.out) / lanes;
    work w = product_of(meetings_ * inside() * in_ * vectors(out_),
                        traits::tile_rows(static_cast<int>(width)), width);
    if (pass_.weight_gradient) {
      w.sums = w.multiplies / 256;
      move(w, sources_ * vectors(in_), !pass_.source_channels_last);
      move(w, targets_ * vectors(out_), !pass_.target_channels_last);
    } else {
      w.sums = targets_ * vectors(out_);
      if (!pass_.source_channels_last && in_ > 4) w.transposes += sources_ * vectors(in_);
      if (!pass_.target_channels_last || pass_.size.out % lanes != 0) {
        move(w, w.sums, !pass_.target_channels_last);
      }
    }
    return w;
  }

  /// Width on the lanes. Padding is multiplied, and so are the lanes between two rows.
  work planar() const {
    const window_axis& across = pass_.win.axes[2];
    const index_t row = pass_.way == direction::forward ? pass_.target[2] : pass_.source[2];
    const double waste = 1 + real((across.span() - 1) / across.stride) / real(row);
    const index_t rows = even_piece(pass_.size.out, traits::tile_rows(traits::panel_vectors));
    work w = product_of(meetings_ * waste * in_ * out_ / lanes, rows,
                        rows <= 2 ? traits::most_tile_vectors : traits::panel_vectors);
    const double results = targets_ * waste * out_ / lanes;
    w.sums = pass_.weight_gradient ? 0 : results * vectors(in_ * lanes / 32);
    w.copies = sources_ * in_ / lanes;  // the zeros around the patch
    const bool strided = across.stride > 1;
    const bool forward = pass_.way == direction::forward;
    move(w, 2 * w.copies,
         (pass_.source_channels_last && in_ * groups_ > 1) || (strided && forward));
    move(w, results, (pass_.target_channels_last && out_ * groups_ > 1) || (strided && !forward));
    return w;
  }

  /// Source channels on the lanes.
  work dot() const {
    const index_t columns = even_piece(pass_.size.out, traits::most_tile_vectors);
    work w = product_of(meetings_ * inside() * vectors(in_) * out_,
                        traits::tile_rows(static_cast<int>(columns)), columns);
    w.lane_sums = targets_ * out_;
    w.copies = targets_ * out_ / 2;
    if (!pass_.source_channels_last) w.transposes = 2 * sources_ * vectors(in_);
    return w;
  }

  work winograd(const winograd_axes& axes) const {
    // Over the whole batch: tiles that are read, their points, and the points that are written.
    double tiles = groups_ * real(pass_.size.batch);
    double read = tiles;
    double written = tiles;
    double weights = groups_ * in_ * vectors(out_);
    double passes = 0;
    for (const winograd_axis& axis : axes) {
      const winograd_axis::totals& each = axis.total();
      tiles *= real(each.tiles);
      read *= real(each.points_read);
      written *= real(pass_.weight_gradient ? each.points_read : each.points_written);
      weights *= real(axis.points());
      passes += axis.most(&winograd_part::points) > 1 ? 1 : 0;
    }
    const index_t width = panel_width<S, Arch>(pass_.size.out) / lanes;
    const winograd_blocking block = pass_.weight_gradient
                                        ? weight_blocking<S, Arch>(axes, pass_.size)
                                        : gather_blocking<S, Arch>(axes, pass_.size, 1);
    const double k_blocks = real(ceil_div(pass_.size.out, block.k_block));
    const double c_blocks = real(ceil_div(pass_.size.in, block.c_block));
    const double out_repeats = pass_.weight_gradient ? c_blocks : 1;
    const index_t rows = even_piece(pass_.weight_gradient ? pass_.size.in : block.tiles,
                                    traits::tile_rows(static_cast<int>(width)));
    work w = product_of(read * in_ * vectors(out_), rows, width);
    w.sums =
        pass_.weight_gradient ? w.multiplies / real(block.tiles) : read * vectors(out_) * c_blocks;
    w.transforms =
        passes * (read * vectors(in_) * k_blocks + written * vectors(out_) * out_repeats);
    w.calls = tiles * (k_blocks + out_repeats) * passes;
    if (!pass_.source_channels_last || pass_.size.in % lanes != 0) {
      move(w, 2 * sources_ * vectors(in_) * k_blocks, !pass_.source_channels_last);
    }
    if (!pass_.target_channels_last || pass_.size.out % lanes != 0) {
      move(w, targets_ * vectors(out_) * out_repeats, !pass_.target_channels_last);
    }
    if (weights / groups_ * traits::vector_bytes > traits::l2_bytes / 2) {
      w.far_vectors = w.multiplies / real(block.tiles);
    }
    if (pass_.weight_gradient) {
      w.transforms += passes * std::max(weights, w.multiplies / winograd_chunk_tiles);
    } else if (pass_.packs_weights) {
      w.transforms += passes * weights;
      w.far_vectors += 4 * weights;
    }
    return w;
  }

 private:
  static double real(index_t count) { return static_cast<double>(count); }
  static double vectors(double channels) { return std::ceil(channels / lanes); }

  static void move(work& w, double count, bool transposing) {
    (transposing ? w.transposes : w.copies) += count;
  }

  /// `multiplies` in register tiles of this shape. It takes 8 accumulators to fill the FMA units.
  static work product_of(double multiplies, index_t rows, index_t columns) {
    const double tile = real(rows * columns);
    return {.multiplies = multiplies * std::max(8 / tile, 1.0),
            .loads = multiplies * real(rows + columns) / tile};
  }

  /// The share of taps that fall inside the input.
  double inside() const {
    const bool forward = pass_.way == direction::forward;
    double share = 1;
    for (std::size_t i = 0; i < 3; ++i) {
      const window_axis& axis = pass_.win.axes[i];
      const index_t windows = forward ? pass_.target[i] : pass_.source[i];
      const index_t cells = forward ? pass_.source[i] : pass_.target[i];
      index_t met = 0;
      for (index_t tap = 0; tap < axis.kernel; ++tap)
        met += axis.outputs_inside(tap, windows, cells).size();
      share *= real(met) / real(axis.kernel) / real(windows);
    }
    return share;
  }

  const pass_outline& pass_;
  double in_;
  double out_;
  double groups_;
  double sources_;  // positions, over the batch and the groups
  double targets_;
  double meetings_;  // of a position and a tap
};

}  // namespace gradkern::detail
