// The work of the unfolded engine: that of its largest block, times as many as make up the pass.
#pragma once

#include <algorithm>
#include <cmath>

#include "gradkern/cpu/conv/unfolded/blocking.hpp"

namespace gradkern::detail {

template <class S, class Arch>
class unfolded_estimate {
  using counts = pass_counts<S, Arch>;
  using traits = arch_traits<Arch>;
  using kernels = matrix_product<S, Arch>;
  static constexpr index_t lanes = counts::lanes;

 public:
  [[gnu::noinline]] unfolded_estimate(const counts& n, const unfolded_variant& variant)
      : n_(n),
        sizes_(n.pass, variant, 1),
        block_(sizes_.largest_block()),
        terms_(block_.terms.size()),
        positions_(block_.positions.positions()),
        slabs_((sizes_.folds ? folded_positions() : as_count(sizes_.positions)) /
               as_count(positions_)),
        term_slabs_(as_count(sizes_.terms) / as_count(terms_)),
        k_blocks_(as_count(sizes_.y_channels) / as_count(sizes_.k_block)),
        blocks_(n.groups * slabs_ * term_slabs_ * k_blocks_) {
    const bool u_in_scratch = sizes_.folds ? add_folding() : add_unfolding();
    const bool y_in_scratch = add_flattening();
    const bool w_in_scratch = sizes_.weight_gradient ? add_gradient() : add_weights();
    add_products(u_in_scratch && (sizes_.positions_on_lanes ? y_in_scratch : w_in_scratch));
  }

  const work_counts& work() const { return work_; }

 private:
  /// The positions that a backward pass multiplies. Those between two boxes count for both.
  double folded_positions() const {
    const box largest = sizes_.boxes.largest();
    double all = as_count(sizes_.y.sizes[0]);
    for (std::size_t i = 0; i < 3; ++i) {
      const window_axis& axis = sizes_.map.win.axes[i];
      const index_t cells = sizes_.x.sizes[i + 2];
      const double cuts = as_count(ceil_div(cells, largest.cells[i].size()) - 1);
      const double windows = as_count(sizes_.y.sizes[i + 2]);
      const double shared = std::min(as_count(axis.span() - 1) / as_count(axis.stride), windows);
      // A block that is too short to reach across a cut is multiplied on one side only.
      const double crossing = as_count(sizes_.map.reach(block_, i).size() - 1) / as_count(cells);
      all *= windows + cuts * std::min(shared, windows * crossing);
    }
    return all;
  }

  bool widens() const { return n_.converted(1) > 0; }

  /// Whether the block of U lies in `x` as a product needs it.
  bool lies_in(const volume<const S>& x, operand_need need) const {
    return satisfies(
        sizes_.map.in_place(block_, x.cut(0, block_.positions.batch).cut(1, block_.terms.channels),
                            all_cells(x.extent())),
        need);
  }

  // Each of the next five counts the moves of one matrix, and tells whether it is in scratch
  // memory.

  bool add_unfolding() {
    if (!widens() && lies_in(sizes_.x, sizes_.need_of_unfolded())) return false;
    const double vectors = as_count(terms_) * as_count(positions_) / lanes * blocks_;
    work_.add(sizes_.piece_work(block_), blocks_);
    if (!sizes_.map.lies_inside(block_, all_cells(sizes_.x.extent()))) work_.sums += vectors;
    work_.conversions += n_.converted(vectors);
    return true;
  }

  bool add_folding() {
    const double cells = n_.targets * n_.out;
    const index_t phases = sizes_.phases(sizes_.map.holds_taps[2]);
    const bool channels_last = n_.pass.target_channels_last;
    work_.conversions += n_.converted(cells / lanes);
    if (phases > 1 && (phases > max_vector_copy_step || channels_last)) {
      work_.elements += cells;
    } else if (phases > 1) {
      work_.transposes += cells / lanes;
    } else if (sizes_.sums_channels_last() != channels_last) {
      work_.transposes += n_.targets * counts::vectors(n_.out);
    }
    volume<const S> sums = sizes_.x;
    sums.strides = dense_strides(sums.sizes, sizes_.sums_channels_last());
    if (!sizes_.windows_tile()) {
      work_.sums += cells / lanes;
    } else if (lies_in(sums, sizes_.lanes_need())) {
      return false;
    }
    work_.add(sizes_.piece_work(block_), blocks_ / k_blocks_);
    return true;
  }

  bool add_flattening() {
    const volume<const S> y = cut(sizes_.y, block_.positions).cut(1, 0, sizes_.k_block);
    if (!widens() && satisfies(as_matrix(y), sizes_.need_of_flattened())) return false;
    const double times = blocks_ / term_slabs_ *
                         (sizes_.weight_gradient ? term_slabs_ : as_count(sizes_.c_blocks()));
    const bool by_rows = sizes_.positions_on_lanes || y.strides[1] != 1;
    const matrix<S> flat = scratch_matrix<S>(nullptr, sizes_.k_block, positions_, by_rows);
    add_copies(work_, times, lanes, y.sizes, y.strides, as_volume(flat, block_.positions).strides);
    work_.conversions += n_.converted(times * as_count(y.size()) / lanes);
    return true;
  }

  bool add_weights() {
    const bool packed = !sizes_.weights_in_place;
    if (counts::weights_miss_l2(weight_vectors()))
      work_.l2_misses += n_.groups * weight_vectors() * std::max(slabs_ - (packed ? 0 : 1), 0.0);
    if (packed && n_.pass.packs_weights) {
      add_weight_copies();
      work_.first_touches += n_.groups * weight_vectors();
    }
    return packed;
  }

  bool add_gradient() {
    const double chunks = as_count(sizes_.chunks());
    const bool partial = chunks > 1 || !sizes_.weights_in_place;
    if (partial) work_.copies += n_.groups * weight_vectors() * chunks;
    if (!sizes_.weights_in_place) add_weight_copies();
    // Each block reads its channels of dy, and its terms of x.
    const double x = n_.sources * n_.in / lanes;
    const double dy = n_.targets * n_.out / lanes;
    if (counts::weights_miss_l2((x + dy) / n_.groups))
      work_.l2_misses += dy * std::max(term_slabs_ - 1, 0.0) + x * (k_blocks_ - 1);
    return partial;
  }

  /// Those of one group.
  double weight_vectors() const {
    return as_count(sizes_.y_channels) * counts::vectors(as_count(sizes_.terms));
  }

  [[gnu::noinline]] void add_weight_copies() {
    const volume<const S> own =
        cut(stand_in_weights<S>(n_.pass), box{{0, sizes_.y_channels}, sizes_.taps});
    const auto packed = dense_strides(own.sizes, sizes_.map.order.channels_innermost);
    add_copies(work_, n_.groups, lanes, own.sizes, sizes_.weight_gradient ? packed : own.strides,
               sizes_.weight_gradient ? own.strides : packed);
  }

  /// If B and C are `padded`, a last vector that is partial costs no more than the others.
  void add_products(bool padded) {
    const index_t filters = sizes_.k_block;
    work_.setups += 3 * blocks_;
    if (sizes_.positions_on_lanes == sizes_.weight_gradient && !sizes_.folds) {
      add_dots(filters, sizes_.weight_gradient ? terms_ : positions_,
               sizes_.weight_gradient ? positions_ : terms_);
      return;
    }
    const index_t columns = sizes_.positions_on_lanes ? positions_ : terms_;
    const index_t other = sizes_.positions_on_lanes ? terms_ : positions_;
    const index_t rows = sizes_.folds ? other : filters;
    const index_t length = sizes_.folds ? filters : other;
    const index_t vectors = padded ? ceil_div(columns, lanes) : columns / lanes;
    if (vectors > 0) {
      const index_t width = kernels::tile_width(rows, columns);
      add_tiles(rows, vectors, length, even_piece(rows, traits::tile_rows(static_cast<int>(width))),
                width);
    }
    if (vectors * lanes < columns) {
      constexpr index_t height = traits::tile_rows(1);
      add_tiles(round_up(rows, height), 1, length, height, 1);
      work_.copies += blocks_ * as_count(rows * ceil_div(length, sizes_.depth));
    }
  }

  [[gnu::noinline]] void add_tiles(index_t rows, index_t vectors, index_t length, index_t height,
                                   index_t width) {
    const double cells = as_count(rows * vectors);
    work_counts w = counts::tiled_product(cells * as_count(length), height, width);
    w.sums = cells * as_count(ceil_div(length, sizes_.depth));
    w.short_loops = w.sums / as_count(height * width);
    work_.add(w, blocks_);
  }

  void add_dots(index_t rows, index_t columns, index_t length) {
    if (kernels::dots_transpose(rows, columns)) std::swap(rows, columns);
    const index_t width = dot_tile_width<Arch>(columns);
    const double cells = as_count(kernels::dot_tile_cells(rows, columns));
    work_counts w = counts::tiled_product(cells * counts::vectors(as_count(length)),
                                          traits::dot_rows(static_cast<int>(width)), width);
    w.lane_sums = cells;
    work_.add(w, blocks_);
  }

  const counts& n_;
  unfolded_blocking<S, Arch> sizes_;
  unfolded_block block_;
  index_t terms_;      // of the block
  index_t positions_;  // likewise
  double slabs_;
  double term_slabs_;
  double k_blocks_;
  double blocks_;
  work_counts work_;
};

}  // namespace gradkern::detail
