// The unfolded engine: each pass is a plain product of matrices. W is the weights as filters by
// terms, Y is y as channels by positions, and U is x unfolded as terms by positions, where a term
// is a pair of a channel and a tap. This is im2col, as in Chellapilla, Puri and Simard, "High
// Performance Convolutional Neural Networks for Document Processing" (2006), but on one block of U
// at a time, so that scratch memory is bounded for any kernel.
//
// Taps count as channels here, and a matrix that already lies in memory is not copied. So it suits
// long kernels, large strides, few channels of x, few positions with many weights, and pointwise
// layers in channels-first. The lanes hold either positions or terms. data.hpp and weight.hpp give
// the loop nests.
#pragma once

#include <algorithm>
#include <cmath>

#include "gradkern/cpu/conv/unfolded/data.hpp"
#include "gradkern/cpu/conv/unfolded/weight.hpp"

namespace gradkern::detail {

template <class S, class Arch>
struct unfolded_engine {
  using counts = pass_counts<S, Arch>;
  using traits = arch_traits<Arch>;
  using blocking = unfolded_blocking<S, Arch>;
  using kernels = matrix_product<S, Arch>;
  static constexpr index_t lanes = counts::lanes;
  static constexpr engine_kind kind = engine_kind::unfolded;
  static constexpr engine_class competes_in = engine_class::dense;

  static bool admits(const pass_outline& pass, const engine_choice& /*choice*/) {
    return !pass.empty();
  }

  /// Weights in place set the order of the terms. Packed ones take that of x.
  static void propose(const counts& n, cheapest_choice<Arch>& best) {
    const pass_outline& pass = n.pass;
    const bool x_channels_last =
        n.forward() ? pass.source_channels_last : pass.target_channels_last;
    const bool one_order = pass.win.taps() == 1 || (n.forward() ? n.in : n.out) == 1;
    index_t live = 1;
    for (std::size_t i = 0; i < 3; ++i) live *= live_taps(pass, i).size();
    const auto offer = [&](bool channels_innermost, bool in_place) {
      for (const bool positions_on_lanes : {false, true}) {
        const unfolded_variant variant{positions_on_lanes, channels_innermost, in_place};
        best.consider({.kind = kind, .unfolded = variant}, estimate(n, variant));
      }
    };
    const bool x_order = x_channels_last && !one_order;
    const bool own_order = !pass.filters.channels_first;
    const bool in_place =
        (pass.packs_weights || pass.weight_gradient) && can_use_weights<S>(pass, own_order);
    if (in_place) offer(own_order, true);
    const bool crops = !pass.weight_gradient && live < pass.win.taps();
    if (!in_place || x_order != own_order || crops) offer(x_order, false);
  }

  [[gnu::noinline]] static work_counts estimate(const counts& n, const unfolded_variant& variant) {
    const blocking sizes(n.pass, variant, 1);
    const unfolded_block block = sizes.largest_block();
    const bool weight_gradient = n.pass.weight_gradient;
    const bool by_positions = sizes.positions_on_lanes;
    const index_t terms = block.terms.size();
    const index_t positions = block.positions.positions();
    const index_t filters = sizes.k_block;

    // Count one largest block, and then as many of those as make up the pass.
    const double all_positions =
        sizes.folds ? folded_positions(sizes, block) : as_count(sizes.positions);
    const double slabs = all_positions / as_count(positions);
    const double term_slabs = as_count(sizes.terms) / as_count(terms);
    const double k_blocks = as_count(sizes.y_channels) / as_count(filters);
    const double blocks = n.groups * slabs * term_slabs * k_blocks;
    work_counts w;
    if (weight_gradient) {
      w.add(by_positions ? dots(filters, terms, positions)
                         : product(filters, terms, positions, sizes),
            blocks);
    } else if (sizes.folds) {
      w.add(by_positions ? product(terms, positions, filters, sizes)
                         : product(positions, terms, filters, sizes),
            blocks);
    } else {
      w.add(by_positions ? product(filters, positions, terms, sizes)
                         : dots(filters, positions, terms),
            blocks);
    }
    w.setups += 3 * blocks;

    const bool widens = n.converted(1) > 0;
    const double u_vectors = as_count(terms) * as_count(positions) / lanes;
    const spatial<interval> cells = all_cells(sizes.x.extent());
    volume<const S> x = sizes.x;
    if (sizes.folds) x.strides = dense_strides(x.sizes, sizes.sums_channels_last());
    x = x.cut(0, block.positions.batch).cut(1, block.terms.channels);
    const auto u = sizes.map.in_place(block, x, cells);
    if (sizes.folds) {
      if (!sizes.windows_tile() || !satisfies(u, sizes.lanes_need()))
        w.add(sizes.piece_work(block), blocks / k_blocks);
      add_stored_sums(w, n, sizes);
    } else if (widens || !satisfies(u, sizes.need_of_unfolded())) {
      w.add(sizes.piece_work(block), blocks);
      if (!sizes.map.lies_inside(block, cells)) w.sums += u_vectors * blocks;
      w.conversions += n.converted(u_vectors * blocks);
    }

    const volume<const S> y = cut(sizes.y, block.positions).cut(1, 0, filters);
    if (widens || !satisfies(as_matrix(y), sizes.need_of_flattened())) {
      const double times =
          n.groups * slabs * k_blocks * (weight_gradient ? term_slabs : as_count(sizes.c_blocks()));
      const bool by_rows = by_positions || y.strides[1] != 1;
      const volume<S> flat =
          as_volume(scratch_matrix<S>(nullptr, filters, positions, by_rows), block.positions);
      add_copies(w, times, lanes, y.sizes, y.strides, flat.strides);
      w.conversions += n.converted(times * as_count(y.size()) / lanes);
    }

    const double weights = as_count(sizes.y_channels) * counts::vectors(as_count(sizes.terms));
    if (weight_gradient) {
      const double chunks =
          std::min(std::ceil(all_positions / as_count(sizes.chunk_positions)), 512.0);
      if (chunks > 1 || !variant.weights_in_place) w.copies += n.groups * weights * chunks;
      // Each block reads its channels of dy, and its terms of x.
      const double tensors = n.sources * n.in / lanes + n.targets * n.out / lanes;
      if (counts::weights_miss_l2(tensors / n.groups)) {
        w.l2_misses += n.targets * n.out / lanes * std::max(term_slabs - 1, 0.0) +
                       n.sources * n.in / lanes * (k_blocks - 1);
      }
    } else if (counts::weights_miss_l2(weights)) {
      w.l2_misses += n.groups * weights * std::max(slabs - (variant.weights_in_place ? 1 : 0), 0.0);
    }
    if (!variant.weights_in_place && (n.pass.packs_weights || weight_gradient)) {
      const volume<const S> own =
          cut(stand_in_weights<S>(n.pass), box{{0, sizes.y_channels}, sizes.taps});
      const auto packed = dense_strides(own.sizes, variant.channels_innermost);
      add_copies(w, n.groups, lanes, own.sizes, weight_gradient ? packed : own.strides,
                 weight_gradient ? own.strides : packed);
      if (!weight_gradient) w.first_touches += n.groups * weights;
    }
    return w;
  }

  template <class T>
  static auto make(const conv_data_problem<T>& p, const pass_setup<T>& setup) {
    return unfolded_data<T, Arch>(p, setup);
  }

  template <class T>
  static auto make(const conv_weight_problem<T>& p, const pass_setup<T>& setup) {
    return unfolded_weight<T, Arch>(p, setup);
  }

 private:
  /// The positions that a backward pass multiplies. Those between two boxes count for both.
  static double folded_positions(const blocking& sizes, const unfolded_block& block) {
    const box largest = sizes.boxes.largest();
    double all = as_count(sizes.y.sizes[0]);
    for (std::size_t i = 0; i < 3; ++i) {
      const window_axis& axis = sizes.map.win.axes[i];
      const double cuts = as_count(ceil_div(sizes.x.sizes[i + 2], largest.cells[i].size()) - 1);
      const double windows = as_count(sizes.y.sizes[i + 2]);
      const double shared = std::min(as_count(axis.span() - 1) / as_count(axis.stride), windows);
      // A block that is too short to reach across a cut is multiplied on one side only.
      const double crossing =
          as_count(sizes.map.reach(block, i).size() - 1) / as_count(sizes.x.sizes[i + 2]);
      all *= windows + cuts * std::min(shared, windows * crossing);
    }
    return all;
  }

  /// The work of starting a backward pass's sums, and of moving them to the target.
  static void add_stored_sums(work_counts& w, const counts& n, const blocking& sizes) {
    const double cells = n.targets * n.out;
    if (!sizes.windows_tile()) w.sums += cells / lanes;
    w.conversions += n.converted(cells / lanes);
    const index_t phases = sizes.phases(sizes.map.holds_taps[2]);
    if (phases > 1 && (phases > max_vector_copy_step || n.pass.target_channels_last)) {
      w.elements += cells;
    } else if (phases > 1) {
      w.transposes += cells / lanes;
    } else if (sizes.sums_channels_last() != n.pass.target_channels_last) {
      w.transposes += n.targets * counts::vectors(n.out);
    }
  }

  /// The work of `matrix_product::multiply`.
  [[gnu::noinline]] static work_counts product(index_t rows, index_t columns, index_t length,
                                               const blocking& sizes) {
    const index_t width = kernels::tile_width(rows, columns);
    const double sums = as_count(rows * ceil_div(columns, lanes));
    work_counts w =
        counts::tiled_product(sums * as_count(length),
                              even_piece(rows, traits::tile_rows(static_cast<int>(width))), width);
    w.sums = sums * as_count(ceil_div(length, sizes.depth));
    return w;
  }

  /// The work of `matrix_product::multiply_by_dots`.
  [[gnu::noinline]] static work_counts dots(index_t rows, index_t columns, index_t length) {
    if (kernels::dots_transpose(rows, columns)) std::swap(rows, columns);
    const index_t width = dot_tile_width<Arch>(columns);
    const double cells = as_count(kernels::dot_tile_cells(rows, columns));
    work_counts w = counts::tiled_product(cells * counts::vectors(as_count(length)),
                                          traits::dot_rows(static_cast<int>(width)), width);
    w.lane_sums = cells;
    return w;
  }
};

}  // namespace gradkern::detail
