// The block sizes of the unfolded engine, which its passes and its estimate share.
//
// Sizes that order a sum follow from the problem alone: the terms of a block going forward, the
// channels of y going backward, and the positions in a weight gradient.
#pragma once

#include <algorithm>

#include "gradkern/cpu/conv/common/copy_work.hpp"
#include "gradkern/cpu/conv/pass.hpp"
#include "gradkern/cpu/conv/unfolded/unfolding.hpp"

namespace gradkern::detail {

/// What a kernel asks of a matrix: any steps, or a step of 1 along its rows or down its columns.
/// A `copy` is aligned and padded, too.
enum class operand_need { any, contiguous_rows, contiguous_columns, copy };

template <class S>
bool satisfies(const std::optional<matrix<S>>& m, operand_need need) {
  if (!m || need == operand_need::copy) return false;
  return need == operand_need::any ||
         (need == operand_need::contiguous_rows ? m->column_step : m->row_step) == 1;
}

/// The taps of an axis from the first to the last that ever meet a cell of x. There is at least
/// one.
[[gnu::noinline]] inline interval live_taps(const pass_outline& pass, std::size_t axis) {
  const window_axis& along = pass.win.axes[axis];
  const bool forward = pass.way == direction::forward;
  const index_t cells = (forward ? pass.source : pass.target)[axis];
  const index_t windows = (forward ? pass.target : pass.source)[axis];
  const index_t first = std::min(along.taps_inside(windows - 1, cells).begin, along.kernel - 1);
  return {first, std::max(along.taps_inside(0, cells).end, first + 1)};
}

/// Whether the weights, or their gradient, lie as a matrix of `S` with the terms in this order.
template <class S>
bool can_use_weights(const pass_outline& pass, bool channels_innermost) {
  return pass.element_bytes == sizeof(S) &&
         (channels_innermost ? pass.filters.channels_last : pass.filters.channels_first);
}

/// Everything here is in the terms of the plain layer, whichever way the pass runs.
template <class S, class Arch>
class unfolded_blocking {
  static constexpr index_t lanes = simd<S, Arch>::lanes;
  /// The elements of each of a product's three matrices.
  static constexpr index_t budget = l2_elements<S, Arch>(&l2_shares::weight_panel);
  static constexpr work_prices piece_prices{
      .copies = 3, .transposes = 4, .elements = 1.3, .copy_calls = 120};
  static constexpr index_t panel = arch_traits<Arch>::panel_vectors * lanes;

 public:
  [[gnu::noinline]] unfolded_blocking(const pass_outline& pass, const unfolded_variant& variant,
                                      index_t threads)
      : weight_gradient(pass.weight_gradient),
        folds(pass.way == direction::backward),
        positions_on_lanes(variant.positions_on_lanes),
        weights_in_place(variant.weights_in_place &&
                         can_use_weights<S>(pass, variant.channels_innermost)),
        groups(pass.size.groups),
        x(stand_in_tensor<S>(pass, folds)),
        y(stand_in_tensor<S>(pass, !folds)),
        x_channels(x.sizes[1] / groups),
        y_channels(y.sizes[1] / groups),
        positions(y.sizes[0] * y.positions()),
        c_block(x_channels) {
    // Weights that are packed can leave out the taps that meet only padding.
    const bool crops = !weight_gradient && !weights_in_place;
    map = {pass.win, {{{0, x_channels}, {}}, variant.channels_innermost}};
    for (std::size_t i = 0; i < 3; ++i) {
      window_axis& axis = map.win.axes[i];
      taps[i] = crops ? live_taps(pass, i) : interval{0, axis.kernel};
      axis.kernel = taps[i].size();
      axis.padding -= taps[i].begin * axis.dilation;
      map.order.all.taps[i] = {0, axis.kernel};
    }
    terms = map.order.all.size();
    if (pass.weight_gradient) {
      block_weight_gradient(threads);
    } else if (folds) {
      block_backward(threads);
    } else {
      block_forward(threads);
    }
    choose_pieces();
  }

  index_t k_blocks() const { return ceil_div(y_channels, k_block); }
  index_t c_blocks() const { return ceil_div(x_channels, c_block); }

  [[gnu::noinline]] position_grid slabs_of(const box& b) const { return {b, max_positions, lanes}; }
  [[gnu::noinline]] position_grid position_slabs() const {
    return slabs_of(box{{0, y.sizes[0]}, all_cells(y.extent())});
  }
  term_grid slabs_of(const term_block& some) const { return {map.order, some, max_terms, lanes}; }
  [[gnu::noinline]] term_grid term_slabs() const {
    return slabs_of(term_block{{0, c_block}, map.order.all.taps});
  }

  /// The fewest slabs of positions in a chunk of a weight gradient.
  index_t slabs_per_chunk() const {
    return ceil_div(chunk_positions, position_slabs().most_cells());
  }

  index_t chunks() const {
    return std::min(ceil_div(position_slabs().count(), slabs_per_chunk()),
                    weight_pass<S>::max_chunks);
  }

  /// Going backward, the most positions whose windows meet a box of x.
  box sources_of_largest_box() const {
    box sources = boxes.largest();
    for (std::size_t i = 0; i < 3; ++i) {
      const window_axis& axis = map.win.axes[i];
      sources.cells[i].end =
          std::min(ceil_div(sources.cells[i].end + axis.span() - 1, axis.stride), y.sizes[i + 2]);
    }
    return sources;
  }

  [[gnu::noinline]] unfolded_block largest_block() const {
    return {term_slabs().at(0),
            (folds ? slabs_of(sources_of_largest_box()) : position_slabs()).at(0)};
  }

  /// Whether each cell of x lies under exactly one tap of one window.
  [[gnu::noinline]] bool windows_tile() const {
    for (std::size_t i = 0; i < 3; ++i) {
      const window_axis& axis = map.win.axes[i];
      const index_t windows = y.sizes[i + 2];
      if (axis.dilation != 1 || (windows > 1 && axis.stride != axis.kernel) ||
          x.sizes[i + 2] + axis.padding > windows * axis.kernel)
        return false;
    }
    return true;
  }

  /// Going backward, the sums of each residue of a stride along the width lie apart, in this many
  /// *phases*, so that a row of positions adds to neighbouring cells.
  index_t phases(bool holds_taps) const {
    const index_t stride = map.win.axes[2].stride;
    return folds && positions_on_lanes && !holds_taps && stride <= 16 ? stride : 1;
  }

  /// Going backward, sums have their channels last if U has its own side by side.
  bool sums_channels_last() const {
    return !positions_on_lanes && x_channels > 1 &&
           (map.order.channels_innermost || map.win.taps() == 1);
  }

  /// Whether a data pass multiplies each cell of its source often enough to hide a prefetch.
  bool prefetches() const { return (folds ? max_terms : k_block) >= 8; }

  /// What it takes for the lanes to run along U, as terms by positions.
  operand_need lanes_need() const {
    return positions_on_lanes ? operand_need::contiguous_rows : operand_need::contiguous_columns;
  }
  /// What a product asks of the U that it reads. Where many rows share it, a copy pays for itself.
  operand_need need_of_unfolded() const {
    const bool by_dots = positions_on_lanes == weight_gradient;
    return !by_dots && k_block >= 64 ? operand_need::copy : lanes_need();
  }
  /// What a product asks of Y, as channels by positions.
  operand_need need_of_flattened() const {
    if (!positions_on_lanes) return operand_need::any;
    return folds && max_terms >= 16 ? operand_need::copy : operand_need::contiguous_rows;
  }

  /// The work of unfolding `block`, or of folding it.
  [[gnu::noinline]] work_counts piece_work(const unfolded_block& block) const {
    const matrix<S> u = scratch_matrix<S>(nullptr, block.terms.size(), block.positions.positions(),
                                          positions_on_lanes);
    const std::array<index_t, 4> term_steps = map.order.steps(block.terms);
    volume<S> piece = as_volume(u, block.positions);
    piece.sizes[1] = block.terms.channels.size();
    piece.strides[1] = term_steps[0] * u.row_step;
    std::array<index_t, 5> in_x = folds ? dense_strides(x.sizes, sums_channels_last()) : x.strides;
    double pieces = 1;
    for (std::size_t i = 0; i < 3; ++i) {
      const window_axis& axis = map.win.axes[i];
      const index_t count = block.terms.taps[i].size();
      pieces *= as_count(map.holds_taps[i] ? piece.sizes[i + 2] : count);
      if (map.holds_taps[i]) {
        piece.sizes[i + 2] = count;
        piece.strides[i + 2] = term_steps[i + 1] * u.row_step;
      }
      // All long steps cost the same, and one that reaches far into the padding could overflow.
      const index_t longest =
          std::max(x.sizes[i + 2] / piece.sizes[i + 2], max_vector_copy_step + 1);
      if (i < 2 || phases(map.holds_taps[i]) == 1)
        in_x[i + 2] *= std::min(map.holds_taps[i] ? axis.dilation : axis.stride, longest);
    }
    work_counts work;
    add_copies(work, pieces, lanes, piece.sizes, folds ? piece.strides : in_x,
               folds ? in_x : piece.strides);
    return work;
  }

  bool weight_gradient;
  bool folds;  ///< whether it is a data pass that goes backward
  bool positions_on_lanes;
  bool weights_in_place;
  index_t groups;
  volume<const S> x, y;  ///< without data, and as if they were dense
  index_t x_channels;
  index_t y_channels;
  index_t positions;
  unfolding map;
  spatial<interval> taps;  ///< those of the layer that `map` has
  index_t terms;

  index_t max_terms = 1;
  index_t max_positions = 1;
  index_t k_block = 1;            ///< channels of y in one product
  index_t c_block;                ///< channels of x in one task
  index_t depth = max_sum_terms;  ///< the terms that a tile sums before it adds to C
  index_t chunk_positions = 1;    ///< the fewest in a chunk of a weight gradient
  box_grid boxes;                 ///< of x, going backward

 private:
  /// Halves the larger of two block sizes, unless both are small.
  static bool halve_larger(index_t& a, index_t& b) {
    index_t& larger = a >= b ? a : b;
    if (larger <= lanes) return false;
    larger = round_up(ceil_div(larger, 2), lanes);
    return true;
  }

  void block_forward(index_t threads) {
    const index_t least = positions_on_lanes ? std::min(round_up(positions, lanes), 16 * lanes)
                                             : std::min(positions, budget / (64 * lanes));
    max_terms = std::min({terms, budget / least, (positions_on_lanes ? 64 : 256) * lanes});
    k_block = even_piece(y_channels, std::min<index_t>(budget / least, 2048));
    max_positions =
        std::min(positions,
                 std::clamp<index_t>(budget / std::max({max_terms, k_block, lanes}), least, 4096));
    while (!balances(groups * k_blocks() * position_slabs().count(), threads) &&
           halve_larger(k_block, max_positions)) {
    }
  }

  void block_backward(index_t threads) {
    const index_t least = positions_on_lanes ? std::min(round_up(positions, lanes), 16 * lanes)
                                             : std::min<index_t>(positions, 64);
    max_terms = std::min({terms, budget / least, index_t{4096}});
    k_block = even_piece(y_channels, 2048);
    const index_t by_y = std::max(2 * budget / k_block, panel);
    max_positions = std::min({positions, budget / std::max(max_terms, lanes), by_y, index_t{2048}});
    // With few positions the weights stream from memory, best along a few of their rows at a time.
    depth = even_piece(k_block, positions_on_lanes ? 256 : positions <= 12 ? 16 : 128);

    // A box's halo is computed twice, so boxes are large, with just enough channels for a product.
    const bool by_tap = map.order.channels_innermost || map.win.taps() == 1;
    const index_t unit = by_tap ? lanes : 1;
    const index_t fewest =
        std::min(x_channels, by_tap ? 2 * panel : ceil_div(2 * panel, map.win.taps()));
    const auto cut_boxes = [&](index_t count) {
      boxes =
          box_grid(x, count, [&](const box& b) { return b.positions() <= 2 * budget / fewest; });
    };
    const auto cut_channels = [&](index_t limit) {
      c_block = std::min(x_channels, even_piece(x_channels, limit, unit));
    };
    cut_boxes(1);
    cut_channels(std::max(budget / boxes.largest().positions(), fewest));
    while (!balances(groups * c_blocks() * boxes.count(), threads)) {
      if (c_block > fewest) {
        cut_channels(round_up(ceil_div(c_block, 2), unit));
      } else if (boxes.largest().positions() > panel) {
        cut_boxes(boxes.count() + 1);
      } else {
        break;
      }
    }
  }

  void block_weight_gradient(index_t threads) {
    const index_t shortest = (positions_on_lanes ? 32 : 16) * lanes;
    max_positions = std::min(positions, std::clamp<index_t>(budget / std::max(terms, y_channels),
                                                            shortest, 4 * shortest));
    max_terms = std::min({terms, budget / max_positions, index_t{2048}});
    k_block = even_piece(y_channels,
                         std::min({budget / max_positions, 8 * budget / max_terms, index_t{2048}}));
    depth = even_piece(max_positions, 128);
    // Many weights make many blocks, which need no chunks to share out.
    chunk_positions = terms > 4 * budget / y_channels ? 8192 : 1024;
    while (!balances(groups * k_blocks() * term_slabs().count() * chunks(), threads) &&
           halve_larger(k_block, max_terms)) {
    }
  }

  /// A piece holds the longer of each pair of axes, except along the width, where it may be cheaper
  /// to hold the one that moves as vectors.
  void choose_pieces() {
    const unfolded_block block = largest_block();
    for (std::size_t i = 0; i < 3; ++i)
      map.holds_taps[i] = block.terms.taps[i].size() > block.positions.cells[i].size();
    if (std::min(block.terms.taps[2].size(), block.positions.cells[2].size()) == 1) return;
    const auto cycles = [&](bool holds_taps) {
      map.holds_taps[2] = holds_taps;
      return cycles_of(piece_work(block), piece_prices);
    };
    const double by_positions = cycles(false);
    map.holds_taps[2] = cycles(true) < by_positions;
  }
};

}  // namespace gradkern::detail
