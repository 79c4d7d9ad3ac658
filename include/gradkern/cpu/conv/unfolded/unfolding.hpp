// Maps a block of the unfolded matrix, U[term][position] = x[channel][position + tap], to x.
//
// The block has eight axes: the sample, the channel, and a tap and a position along each of three
// spatial axes. Fixing one of each such pair leaves a *piece*, which is a strided volume in both U
// and x. So one `copy_block` unfolds a piece, or folds it back, and padding only shortens it.
#pragma once

#include <array>
#include <optional>

#include "gradkern/cpu/blocks/loops.hpp"
#include "gradkern/cpu/conv/unfolded/slabs.hpp"
#include "gradkern/cpu/scratch.hpp"
#include "gradkern/cpu/ukernels/matrix.hpp"

namespace gradkern::detail {

constexpr spatial<interval> all_cells(const spatial<index_t>& extent) {
  return {{{0, extent[0]}, {0, extent[1]}, {0, extent[2]}}};
}

/// The one step that visits the cells of nested `loops`, innermost first, if there is one.
[[gnu::noinline]] inline std::optional<index_t> single_step(const std::array<loop, 4>& loops) {
  loop merged{1, 1};
  for (const loop& outer : loops) {
    if (outer.count > 1 && !merged.absorb(outer)) return std::nullopt;
  }
  return merged.from;
}

/// `v` as a matrix of channels by positions, if its positions lie one step apart.
template <class S>
[[gnu::noinline]] std::optional<matrix<S>> as_matrix(const volume<S>& v) {
  const auto axis = [&](std::size_t i) { return loop{v.sizes[i], v.strides[i]}; };
  const auto step = single_step({axis(4), axis(3), axis(2), axis(0)});
  if (!step) return std::nullopt;
  return matrix<S>{v.data, v.sizes[1], v.sizes[0] * v.positions(),
                   v.sizes[1] > 1 ? v.strides[1] : 1, *step};
}

/// The inverse: a matrix of channels by positions as the volume of the box `b`.
template <class S>
volume<S> as_volume(const matrix<S>& m, const box& b) {
  volume<S> v = channels_last_volume(m.data, b, m.rows, m.column_step);
  v.strides[1] = m.row_step;
  return v;
}

/// Scratch memory as a matrix whose rows are contiguous, or else whose columns are.
template <class S>
matrix<S> scratch_matrix(S* data, index_t rows, index_t columns, bool by_rows) {
  if (by_rows) return {data, rows, columns, spread_pitch<S>(columns), 1, true};
  return {data, rows, columns, 1, spread_pitch<S>(rows), true};
}

/// The elements under such a matrix.
template <class S>
index_t scratch_matrix_size(index_t rows, index_t columns, bool by_rows) {
  return by_rows ? rows * spread_pitch<S>(columns) : columns * spread_pitch<S>(rows);
}

struct unfolded_block {
  term_block terms;
  box positions;
};

struct unfolding {
  window win;
  term_order order;
  /// Along each axis, whether a piece holds the taps of one position, or the positions of one tap.
  spatial<bool> holds_taps{};

  /// The cells of x from the first to the last that `block` meets along `axis`, with the padding.
  interval reach(const unfolded_block& block, std::size_t axis) const {
    const interval positions = block.positions.cells[axis];
    const interval taps = block.terms.taps[axis];
    return {win.axes[axis].input_at(positions.begin, taps.begin),
            win.axes[axis].input_at(positions.end - 1, taps.end - 1) + 1};
  }

  [[gnu::noinline]] bool meets(const unfolded_block& block, const spatial<interval>& cells) const {
    for (std::size_t i = 0; i < 3; ++i) {
      if (intersect(reach(block, i), cells[i]).empty()) return false;
    }
    return true;
  }

  [[gnu::noinline]] bool lies_inside(const unfolded_block& block,
                                     const spatial<interval>& cells) const {
    for (std::size_t i = 0; i < 3; ++i) {
      if (intersect(reach(block, i), cells[i]) != reach(block, i)) return false;
    }
    return true;
  }

  /// The block as it lies in `x`, if that is a matrix. `x` has the block's samples and channels,
  /// and these `cells`.
  template <class S>
  [[gnu::noinline]] std::optional<matrix<S>> in_place(const unfolded_block& block, volume<S> x,
                                                      const spatial<interval>& cells) const {
    if (!lies_inside(block, cells)) return std::nullopt;
    volume<S> windows = x;
    for (std::size_t i = 0; i < 3; ++i) {
      const index_t first = reach(block, i).begin - cells[i].begin;
      windows = windows.cut(i + 2, first, block.positions.cells[i].size(), win.axes[i].stride);
      x = x.cut(i + 2, first, block.terms.taps[i].size(), win.axes[i].dilation);
    }
    const auto axis = [&](std::size_t i) { return loop{x.sizes[i], x.strides[i]}; };
    const auto term_step = order.channels_innermost
                               ? single_step({axis(1), axis(4), axis(3), axis(2)})
                               : single_step({axis(4), axis(3), axis(2), axis(1)});
    const auto found = as_matrix(windows);
    if (!term_step || !found) return std::nullopt;
    return matrix<S>{found->data, block.terms.size(), found->columns, *term_step,
                     found->column_step};
  }

  template <class S>
  using piece_visitor = callback<void(const spatial<progression>&, const volume<S>&)>;

  /// Calls `visit(cells of x, volume of u)` for the part of each piece that lies in `cells`. The
  /// cells are counted from the first of those. Any one cell comes in the order of its positions.
  template <class S>
  [[gnu::noinline]] void for_each_piece(const unfolded_block& block, const matrix<S>& u,
                                        const spatial<interval>& cells,
                                        std::type_identity_t<piece_visitor<S>> visit) const {
    const std::array<index_t, 4> term_steps = order.steps(block.terms);
    volume<S> piece = as_volume(u, block.positions);
    piece.sizes[1] = block.terms.channels.size();
    piece.strides[1] = term_steps[0] * u.row_step;
    spatial<axis_walk> walks;
    for (std::size_t i = 0; i < 3; ++i) {
      const axis_run positions{block.positions.cells[i].size(), win.axes[i].stride,
                               piece.strides[i + 2]};
      const axis_run taps{block.terms.taps[i].size(), win.axes[i].dilation,
                          term_steps[i + 1] * u.row_step};
      walks[i] = {holds_taps[i] ? taps : positions, holds_taps[i] ? positions : taps,
                  !holds_taps[i], reach(block, i).begin - cells[i].begin, cells[i].size()};
      piece.strides[i + 2] = walks[i].held.in_u;
    }
    spatial<progression> met;
    spatial<index_t> offsets{};
    for (index_t d = 0; d < walks[0].fixed.count; ++d) {
      if (!walks[0].find(d, met[0], offsets[0])) continue;
      for (index_t h = 0; h < walks[1].fixed.count; ++h) {
        if (!walks[1].find(h, met[1], offsets[1])) continue;
        for (index_t w = 0; w < walks[2].fixed.count; ++w) {
          if (!walks[2].find(w, met[2], offsets[2])) continue;
          piece.data = u.data + offsets[0] + offsets[1] + offsets[2];
          for (std::size_t i = 0; i < 3; ++i) piece.sizes[i + 2] = met[i].count;
          visit(met, piece);
        }
      }
    }
  }

 private:
  /// The taps or the positions of a block along one axis, with their steps in x and in U.
  struct axis_run {
    index_t count;
    index_t in_x;
    index_t in_u;
  };

  struct axis_walk {
    axis_run held, fixed;
    bool backwards;  // a later tap meets a cell at an earlier position
    index_t first_cell;
    index_t cells;

    /// Finds the cells of piece number `i`, if it has any, and the offset of the first in U.
    bool find(index_t i, progression& met, index_t& offset) const {
      if (backwards) i = fixed.count - 1 - i;
      const progression all{first_cell + i * fixed.in_x, held.in_x, held.count};
      const interval inside = steps_inside(all.first, all.step, all.count, cells);
      if (inside.empty()) return false;
      met = {all[inside.begin], all.step, inside.size()};
      offset = i * fixed.in_u + inside.begin * held.in_u;
      return true;
    }
  };
};

}  // namespace gradkern::detail
