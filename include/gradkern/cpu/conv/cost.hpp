// The cost model: what each engine would have to do for a pass, and what that takes.
//
// It sees the problem and `arch_traits`, and never the number of threads: the choice of engine
// sets the bits of the result.
#pragma once

#include <algorithm>
#include <cmath>

#include "gradkern/cpu/conv/winograd/blocking.hpp"
#include "gradkern/ops/conv/problem.hpp"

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
  static pass_outline of(const conv_data_problem<T>& p, bool planned = false) {
    return {p.win,
            p.way,
            false,
            layer_size::of(p),
            p.source.extent(),
            p.target.extent(),
            p.source.strides[1] == 1,
            p.target.strides[1] == 1,
            !planned};
  }

  template <class T>
  static pass_outline of(const conv_weight_problem<T>& p) {
    return {p.win,
            direction::forward,
            true,
            layer_size::of(p),
            p.x.extent(),
            p.dy.extent(),
            p.x.strides[1] == 1,
            p.dy.strides[1] == 1};
  }
};

/// What an engine has to do, in vectors unless it says otherwise.
struct work {
  double multiplies = 0;
  double loads = 0;       // by the loops that multiply
  double sums = 0;        // accumulators that are started and stored
  double lane_sums = 0;   // accumulators whose lanes are added up
  double copies = 0;      // between rows that lie alike
  double transposes = 0;  // between layouts
  double elements = 0;    // single ones, moved to or from strided rows
  double transforms = 0;  // results of one axis of a Winograd transform
  double far = 0;         // fetched from beyond the L2 cache, the tensors' own aside
  double fresh = 0;       // written to memory that the call has just allocated
  double setups = 0;      // of a kernel, for one tile or one product

  /// The prices are cycles, fitted to timings of a few hundred random layers.
  double cycles() const {
    return 0.3 * multiplies + 0.44 * loads + 0.7 * sums + 8 * lane_sums + 5.6 * copies +
           8 * transposes + 5 * elements + 2.8 * transforms + 2.8 * far + 7 * fresh + 140 * setups;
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
        meetings_(real(pass.win.taps()) * (forward() ? targets_ : sources_)),
        inside_(share_inside()) {}

  /// Target channels on the lanes.
  work direct() const {
    const double weights = real(pass_.win.taps()) * in_ * vectors(out_);
    const index_t rows =
        pass_.weight_gradient ? pass_.size.in * (in_ < 16 ? pass_.win.taps() : 1) : max_extent;
    work w = panel_product(meetings_ * inside_ * in_ * vectors(out_), rows);
    if (pass_.weight_gradient) {
      w.sums = w.multiplies / real(std::min<index_t>(pass_.target[2], 64));
      move(w, sources_ * vectors(in_), pass_.source_channels_last);
      move(w, targets_ * vectors(out_), pass_.target_channels_last);
      return w;
    }
    w.sums = targets_ * vectors(out_);
    w.setups = border_setups();
    w.far =
        is_far(weights) ? w.multiplies / std::min(meetings_ / real(pass_.win.taps()), 128.0) : 0;
    if (!pass_.source_channels_last && in_ > 4) w.transposes += 1.5 * sources_ * vectors(in_);
    if (!writes_vectors()) move(w, w.sums, pass_.target_channels_last);
    return w;
  }

  /// Width on the lanes. Padding is multiplied, and so are the lanes between two rows.
  work planar() const {
    const window_axis& across = pass_.win.axes[2];
    const index_t row = forward() ? pass_.target[2] : pass_.source[2];
    const double waste = 1 + real(floor_div(across.span() - 1, across.stride)) / real(row);
    const double multiplies = meetings_ * waste * in_ * out_ / lanes;
    work w = pass_.weight_gradient ? dot_product(multiplies) : plane_product(multiplies);
    w.sums = targets_ * waste * out_ / lanes * std::ceil(in_ / 32);
    if (pass_.weight_gradient)
      w.loads += multiplies / 3;        // the rows are unaligned, and leave the L1 cache
    w.copies = sources_ * in_ / lanes;  // the zeros around the patch
    w.setups = targets_ / real(pass_.target[1] * pass_.target[2]);
    const auto move_planes = [&](double cells, double channels, bool channels_last, bool strided) {
      const bool transposes = channels_last && channels * groups_ >= 3;
      if (!transposes && (channels_last || (strided && across.stride > 2))) {
        w.elements += cells * channels;
      } else {
        move(w, cells * (transposes && groups_ == 1 ? vectors(channels) : channels / lanes),
             !transposes && !strided);
      }
    };
    move_planes(1.5 * sources_, in_, pass_.source_channels_last, across.stride > 1 && forward());
    move_planes(targets_, out_, pass_.target_channels_last, across.stride > 1 && !forward());
    return w;
  }

  /// Source channels on the lanes.
  work dot() const {
    work w = dot_product(meetings_ * inside_ * vectors(in_) * out_);
    // Each tap is a short loop, and a partial vector needs a mask.
    w.loads += meetings_ * inside_ * std::ceil(out_ / traits::most_tile_vectors) *
               (pass_.size.in % lanes == 0 ? 0.5 : 2);
    w.setups = border_setups();
    w.lane_sums = targets_ * out_;
    w.elements = targets_ * std::min(out_, 3.0);
    if (!pass_.source_channels_last) w.transposes = 1.5 * sources_ * vectors(in_);
    return w;
  }

  work winograd(const winograd_axes& axes, bool late_weights) const {
    // Over the whole batch: tiles, the points that are read for them, and those that are written.
    double tiles = groups_ * real(pass_.size.batch);
    double read = tiles;
    double written = tiles;
    double weights = in_ * vectors(out_);  // of one group
    double passes = 0;
    for (const winograd_axis& axis : axes) {
      tiles *= real(axis.total().tiles);
      read *= real(axis.total().points_read);
      written *=
          real(pass_.weight_gradient ? axis.total().points_read : axis.total().points_written);
      weights *= real(axis.points());
      passes += axis.most(&winograd_part::points) > 1 ? 1 : 0;
    }
    const winograd_blocker<S, Arch> blocker(axes, pass_.size);
    const winograd_blocking block =
        pass_.weight_gradient ? blocker.weight_gradient(1) : blocker.gather(late_weights, 1);
    const double k_blocks = real(ceil_div(pass_.size.out, block.k_block));
    const double c_blocks = real(ceil_div(pass_.size.in, block.c_block));
    const double target_visits = pass_.weight_gradient ? c_blocks : 1;
    const double source_points = read * vectors(in_) * k_blocks;
    const double target_points = written * vectors(out_) * target_visits;

    work w = panel_product(read * in_ * vectors(out_),
                           pass_.weight_gradient ? pass_.size.in : block.tiles);
    const double weights_visited = w.multiplies / real(block.tiles);
    w.sums = pass_.weight_gradient ? weights_visited : read * vectors(out_) * c_blocks;
    w.transforms = passes * (source_points + target_points);
    w.setups = tiles * passes * (c_blocks * k_blocks + target_visits * k_blocks) +
               read / real(block.tiles) * c_blocks * k_blocks;
    if (block.streams) w.far = source_points + target_points + w.sums;
    if (is_far(weights) && !late_weights && !pass_.weight_gradient) w.far += weights_visited;

    if (!pass_.source_channels_last || pass_.size.in % lanes != 0) {
      const double spread = forward() ? real(pass_.win.axes[2].stride) : 1;
      move(w, spread * source_points / (pass_.source_channels_last ? vectors(in_) : 1),
           pass_.source_channels_last);
    }
    if (!pass_.target_channels_last && !forward() && pass_.win.axes[2].stride > 1) {
      w.elements = targets_ * out_;
    } else if (!writes_vectors()) {
      const double cells = pass_.weight_gradient ? target_points / 2 : targets_ * vectors(out_);
      move(w, cells / (pass_.target_channels_last ? vectors(out_) : 1), pass_.target_channels_last);
    }

    // A weight transform has few inputs, and most of its work is in its last pass.
    if (pass_.weight_gradient) {
      w.transforms += 2 * std::max(groups_ * weights, w.multiplies / real(block.chunk_tiles));
      if (!pass_.source_channels_last && pass_.win.axes[2].stride > 1)
        w.elements += groups_ * in_ * out_ * real(pass_.win.taps());
    } else if (late_weights) {
      w.transforms += 2 * weights_visited;
      if (block.streams)
        w.far += weights_visited + w.multiplies / real(panel_width<S, Arch>(pass_.size.out));
    } else if (pass_.packs_weights) {
      w.transforms += 2 * groups_ * weights;
      if (is_far(weights)) w.fresh = groups_ * weights;
    }
    return w;
  }

  /// Channels on the lanes, and taps that slide along the width.
  work depthwise_channels() const {
    work w = slides(2, vectors(groups_) / groups_);
    // The cells under a band of so large a kernel, read in place, crowd the caches.
    if (pass_.source_channels_last && pass_.win.taps() > 200) w.far = w.multiplies / 4;
    const double moved =
        (pass_.source_channels_last ? 0 : sources_) + (pass_.target_channels_last ? 0 : targets_);
    w.copies = moved * vectors(groups_) / groups_;
    return w;
  }

  /// Width on the lanes, and taps that slide down the height.
  work depthwise_width() const {
    const index_t stride = pass_.win.axes[2].stride;
    const double row = real(ceil_div(pass_.target[2], forward() ? 1 : stride));
    work w = slides(1, vectors(row) / row);
    const double rows = sources_ / real(pass_.source[2]);
    move(w, rows * vectors(real(pass_.source[2])),
         !pass_.source_channels_last && (stride == 1 || !forward()));
    if (pass_.target_channels_last || (stride > 1 && !forward())) w.transposes += w.sums;
    if (row < lanes || stride > 2) w.elements = sources_ / 2;
    w.setups = targets_ / real(pass_.target[1] * pass_.target[2]) / 3;
    return w;
  }

 private:
  /// The sliding kernels along `axis`, with so many vectors for each target.
  work slides(std::size_t axis, double per_target) const {
    const window_axis& along = pass_.win.axes[axis];
    const index_t line =
        ceil_div(pass_.target[axis], along.dilation * (forward() ? 1 : along.stride));
    const double filled = per_target * real(round_up(line, traits::slide_outputs)) / real(line);
    const index_t run = even_piece(ceil_div(along.kernel, along.stride), traits::slide_taps);
    const double multiplies = meetings_ * filled;
    return {
        .multiplies = multiplies, .loads = multiplies * 2.5 / real(run), .sums = targets_ * filled};
  }

  static double real(index_t count) { return static_cast<double>(count); }
  static double vectors(double channels) { return std::ceil(channels / lanes); }

  static bool is_far(double count) { return 2 * count * traits::vector_bytes > traits::l2_bytes; }

  bool forward() const { return pass_.way == direction::forward; }
  bool writes_vectors() const { return pass_.target_channels_last && pass_.size.out % lanes == 0; }

  static void move(work& w, double count, bool same_layout) {
    (same_layout ? w.copies : w.transposes) += count;
  }

  /// `multiplies` in register tiles of this shape. It takes 8 accumulators to fill the FMA units.
  static work product_of(double multiplies, index_t rows, index_t columns) {
    const double tile = real(rows * columns);
    return {.multiplies = multiplies * std::max(8 / tile, 1.0),
            .loads = multiplies * real(rows + columns) / tile};
  }

  /// The same, in panels of target channels, with `rows` rows at a time.
  work panel_product(double multiplies, index_t rows) const {
    const index_t width = panel_width<S, Arch>(pass_.size.out) / lanes;
    return product_of(multiplies, even_piece(rows, traits::tile_rows(static_cast<int>(width))),
                      width);
  }

  /// The same, with target channels as the rows.
  work plane_product(double multiplies) const {
    const int columns = traits::widest_tile(pass_.size.out);
    return product_of(multiplies, even_piece(pass_.size.out, traits::tile_rows(columns)), columns);
  }

  /// The same, with the sum on the lanes.
  work dot_product(double multiplies) const {
    const index_t columns = even_piece(pass_.size.out, traits::most_tile_vectors);
    return product_of(multiplies, traits::dot_rows(static_cast<int>(columns)), columns);
  }

  /// Targets that meet the padding alike are a product of their own, with its own table of taps.
  double border_setups() const {
    double products = groups_;
    for (std::size_t i = 0; i < 3; ++i) {
      const window_axis& axis = pass_.win.axes[i];
      products *=
          real(std::min({pass_.target[i], axis.kernel, axis.padding + axis.padding_end + 1}));
    }
    return products * (4 + real(pass_.win.taps()) / 16);
  }

  /// The share of taps that fall inside the input.
  double share_inside() const {
    double share = 1;
    for (std::size_t i = 0; i < 3; ++i) {
      const window_axis& axis = pass_.win.axes[i];
      const index_t windows = forward() ? pass_.target[i] : pass_.source[i];
      const index_t cells = forward() ? pass_.source[i] : pass_.target[i];
      // A sample of a long kernel's taps will do, and keeps a workspace query quick.
      const index_t every = ceil_div(axis.kernel, 64);
      index_t met = 0;
      for (index_t tap = 0; tap < axis.kernel; tap += every)
        met += axis.outputs_inside(tap, windows, cells).size();
      share *= real(met) / real(ceil_div(axis.kernel, every)) / real(windows);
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
  double inside_;
};

}  // namespace gradkern::detail
