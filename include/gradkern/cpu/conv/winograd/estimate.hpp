// Counts the work of Winograd's passes, for the choice of engine.
#pragma once

#include <algorithm>

#include "gradkern/cpu/conv/estimate.hpp"
#include "gradkern/cpu/conv/winograd/blocking.hpp"

namespace gradkern::detail {

/// Sizes are of the whole pass, and in cells: each has all the channels of a group.
template <class S, class Arch>
class winograd_estimate {
  using counts = pass_counts<S, Arch>;
  using shape = row_gemm_shape<S, Arch>;
  using traits = arch_traits<Arch>;
  static constexpr index_t lanes = counts::lanes;

 public:
  winograd_estimate(const counts& n, const winograd_axes& axes)
      : n_(n),
        blocker_(axes, n.pass.size),
        in_(counts::vectors(n.in)),
        out_(counts::vectors(n.out)) {
    const winograd_axis& wide = axes[2];
    double read_rows = n.groups * as_count(n.pass.size.batch);
    double written_rows = read_rows;
    strips_ = read_rows;
    tiles_ = as_count(n.pass.size.batch * max_tiles(axes));
    for (std::size_t i = 0; i < 2; ++i) {
      const winograd_axis::totals& total = axes[i].total();
      read_rows *= as_count(total.points_read);
      written_rows *= as_count(total.points_written);
      strips_ *= as_count(total.tiles);
      weight_rows_ *= as_count(axes[i].points());
    }
    plane_passes_ = max_tile_rows(axes) > max_points ? 2 : 1;
    const auto parts = as_count(std::ssize(wide.parts()));
    const auto tile = as_count(wide.parts()[0].tile);
    const auto halo = as_count(wide.parts()[0].halo(&winograd_part::sources));
    const auto tiles_across = as_count(wide.total().tiles);
    strips_ *= parts;
    points_ = read_rows * as_count(wide.total().points_read);
    source_strips_ = read_rows * (tiles_across * tile + parts * halo);
    target_strips_ = read_rows * tiles_across * tile;
    finished_strips_ = written_rows * tiles_across * tile * as_count(wide.phases()) / parts;
    weight_points_ = weight_rows_ * as_count(wide.points());
    weight_rows_ *= as_count(n.pass.win.axes[2].kernel);
  }

  /// Whether a call with no plan should store U. The allocator maps anything much larger afresh on
  /// each call, and its page faults then take longer than the products.
  bool can_store_weights() const {
    return !n_.pass.packs_weights ||
           weight_points_ * n_.groups * n_.in * out_ * traits::vector_bytes <= 16 << 20;
  }

  work_counts data(const engine_choice& choice) const {
    const bool late_weights = choice.late_weights;
    const pass_outline& pass = n_.pass;
    const winograd_blocking block = blocker_.data(choice, 1);
    const double c_blocks = as_count(ceil_div(pass.size.in, block.c_block));
    const double k_blocks = as_count(ceil_div(pass.size.out, block.k_block));
    const double panels = std::ceil(out_ / 2);
    const double row_reads =
        late_weights ? std::ceil(panels / as_count(block.late_panels)) : k_blocks;
    const double blocks = std::ceil(tiles_ / as_count(block.tiles));
    const double filters = n_.groups * n_.in * out_;
    const double sources = source_strips_ * in_;

    work_counts w =
        products(points_ / tiles_ * blocks * n_.in * out_, block.tiles, tiles_ / blocks);
    w.sums = points_ * out_ * c_blocks;
    w.transforms = plane_passes_ * (sources * k_blocks + finished_strips_ * out_) +
                   points_ * in_ * row_reads + w.sums;
    w.checks = n_.targets * out_;
    w.setups = strips_ * c_blocks * k_blocks + strips_ * panels;
    w.sweeps = points_ / tiles_ * blocks * c_blocks * panels;
    if (blocker_.data_footprint(block) > l2)
      w.l2_misses = sources * (k_blocks + row_reads) + 2 * target_strips_ * out_ * c_blocks;
    add_reading(w, sources * k_blocks, pass.source_channels_last, pass.size.in);
    add_writing(w);

    const double transformed = weight_points_ * filters;
    const double transforming = plane_passes_ * weight_rows_ * filters + transformed;
    const double read = late_weights ? as_count(pass.win.taps()) * filters : transformed;
    if (counts::weights_miss_l2(read)) w.l2_misses += read * blocks;
    if (read * traits::vector_bytes > as_count(traits::l3_bytes)) w.l3_misses = read * blocks;
    if (late_weights) {
      w.weight_transforms = transforming * blocks;
    } else if (pass.packs_weights) {
      w.weight_transforms = transforming;
      if (counts::weights_miss_l2(transformed)) w.first_touches = transformed;
    }
    return w;
  }

  work_counts weight_gradient() const {
    const pass_outline& pass = n_.pass;
    const winograd_blocking block = blocker_.weight_gradient(1);
    const double c_blocks = as_count(ceil_div(pass.size.in, block.c_block));
    const double k_blocks = as_count(ceil_div(pass.size.out, block.k_block));
    const double x_reads = std::ceil(k_blocks / as_count(block.k_blocks_per_task));
    const double blocks = std::ceil(tiles_ / as_count(block.tiles));
    const double chunks =
        std::min(std::ceil(tiles_ / as_count(round_up(block.chunk_tiles, block.tiles))),
                 as_count(weight_pass<S>::max_chunks));
    const double filters = n_.groups * n_.in * out_;
    const double x = source_strips_ * in_ * x_reads;
    const double dy = target_strips_ * out_ * c_blocks;

    const index_t rows = std::min(block.c_block, pass.size.in);
    work_counts w = products(points_ * c_blocks * out_, rows, as_count(rows));
    w.sums = weight_points_ * filters * blocks;
    w.transforms = plane_passes_ * (x + dy) + points_ * (in_ * x_reads + out_ * c_blocks);
    w.weight_transforms = (weight_points_ + plane_passes_ * weight_rows_) * filters * chunks;
    w.checks = as_count(pass.win.taps()) * filters * chunks;
    w.setups = strips_ * c_blocks * (x_reads + k_blocks);
    w.sweeps = weight_points_ * n_.groups * blocks * c_blocks * std::ceil(out_ / 2);
    if (blocker_.gradient_footprint(block) > l2) w.l2_misses = 2 * (x + dy) + w.sums;
    add_reading(w, x, pass.source_channels_last, pass.size.in);
    add_reading(w, dy / 2, pass.target_channels_last, pass.size.out);
    if (!pass.source_channels_last && pass.win.axes[2].stride > 1)
      w.elements += n_.groups * n_.in * n_.out * as_count(pass.win.taps());
    return w;
  }

 private:
  static constexpr index_t l2 = traits::l2_bytes / index_t{sizeof(S)};

  /// The work of products with so many `steps` for each row. They have at `most` so many rows, and
  /// `usual` on average.
  work_counts products(double steps, index_t most, double usual) const {
    const double padding = as_count(round_up(most, shape::unit)) / as_count(most);
    const index_t vectors = shape::panel_width(n_.pass.size.out) / lanes;
    return counts::tiled_product(
        steps * usual * padding,
        even_piece(most, shape::max_units(vectors) * shape::unit, shape::unit), vectors);
  }

  /// Adds the packing of so many `vectors` of a tensor that cannot be read in place.
  void add_reading(work_counts& w, double vectors, bool channels_last, index_t channels) const {
    w.conversions += n_.converted(vectors);
    if (!channels_last) {
      w.transposes += vectors * (n_.forward() ? as_count(n_.pass.win.axes[2].stride) : 1);
    } else if (n_.converted(vectors) > 0) {
      w.copies += vectors;
    } else if (channels % lanes != 0) {
      w.copies += vectors / counts::vectors(as_count(channels));
    }
  }

  void add_writing(work_counts& w) const {
    const pass_outline& pass = n_.pass;
    const double vectors = n_.targets * out_;
    w.conversions += n_.converted(vectors);
    if (!pass.target_channels_last && !n_.forward() && pass.win.axes[2].stride > 1) {
      w.elements = n_.targets * n_.out;
    } else if (!pass.target_channels_last || n_.converted(vectors) > 0) {
      w.add_moves(vectors, pass.target_channels_last);
    } else if (!n_.writes_vectors()) {
      w.copies += n_.targets * std::min(out_, 2.0);
    }
  }

  const counts& n_;
  winograd_blocker<S, Arch> blocker_;
  double in_;  // vectors of channels
  double out_;
  double tiles_;   // of one phase and one group
  double strips_;  // over all subkernels, as are the next three
  double points_;
  double source_strips_;    // the cells of X
  double target_strips_;    // the cells that are added to Y
  double finished_strips_;  // the cells of Y
  double weight_points_;    // of one filter
  double weight_rows_ = 1;  // of one filter, transformed along the depth and the height only
  double plane_passes_;
};

}  // namespace gradkern::detail
