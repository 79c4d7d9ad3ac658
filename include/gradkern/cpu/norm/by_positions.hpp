// Layer and RMS norm, whose sets are all the channels at one position.
//
// A tile holds whole sets and stays in cache, so memory sees each tensor once. The norm is two of
// the other norms' steps in a row: x is standardised to u with terms for each position, and u is
// then scaled, shifted and activated with terms for each channel. The gradient goes back through
// both.
#pragma once

#include <algorithm>

#include "gradkern/cpu/norm/by_channels.hpp"

namespace gradkern::detail::norms {

template <class T, class Arch>
class by_positions {
  using S = accumulator_t<T>;
  using kernels = sheet_kernels<S, Arch>;
  static constexpr index_t lanes = simd<T, Arch>::lanes;

 public:
  /// The grid must have cells. Reserves its memory in `layout`.
  by_positions(const char* operation, const cpu& on, const cell_grid& grid,
               const norm_inputs<T>& in, scratch_layout& layout)
      : grid_(grid),
        in_(in),
        channels_(grid.channels.size),
        tiles_(grid, channels_, tile_positions(grid), own_layout_),
        chunk_(round_up(
            std::max(ceil_div(task_cells, channels_), ceil_div(grid.positions(), max_chunks)),
            tiles_.positions())),
        chunks_(ceil_div(grid.positions(), chunk_)),
        workers_(operation, on, chunks_),
        u_(tiles_.reserve_sheet(own_layout_)),
        g_(grid.has[of_dy] ? tiles_.reserve_sheet(own_layout_) : slot<S>{}),
        of_positions_(tiles_.positions(), 1, own_layout_),
        of_channels_(channels_, 1, layout),
        own_(layout.reserve_for_workers<std::byte>(own_layout_.bytes(), workers_.size())) {}

  index_t chunks() const { return chunks_; }

  void run(const forward_problem<T>& p, scratch memory) const {
    const line_terms<S> affine = make_channel_terms(memory);
    for_each_tile(memory, [&](index_t /*chunk*/, const tile& t, scratch own) {
      const sheet<const S> x = tiles_.read(of_x, in_.x, t, own);
      const line_totals totals = of_positions_.zeroed_totals(own);
      kernels::add_moments(tiles_.shape_of(t, sets_of::positions), x, 0, totals);
      const double per_cell = 1 / static_cast<double>(channels_);
      const sheet<const S> u = standardise(t, x, own, [&](index_t i) {
        const moments found =
            finish_moments<S>(totals.first[i], totals.second[i], per_cell, in_.centered);
        if (p.measured.data != nullptr) store_moments(p.measured, entry_of(t, i), found);
        return found;
      });
      kernels::forward({tiles_.shape_of(t, sets_of::channels),
                        affine,
                        p.activation,
                        u,
                        tiles_.read(of_residual, in_.residual, t, own),
                        {}},
                       tiles_.target(of_out, p.y, t, own));
      tiles_.commit(of_out, p.y, t, own);
    });
  }

  /// `shares` must be zeros. It receives each chunk's share of dshift and dscale, `pitch` apart.
  void run(const backward_problem<T>& p, line_totals shares, index_t pitch, scratch memory) const {
    const line_terms<S> affine = make_channel_terms(memory);
    for_each_tile(memory, [&](index_t chunk, const tile& t, scratch own) {
      const sheet<const S> u =
          standardise(t, tiles_.read(of_x, in_.x, t, own), own,
                      [&](index_t i) { return load_moments(in_.moments, entry_of(t, i)); });
      const sheet_inputs<S> outer{tiles_.shape_of(t, sets_of::channels),
                                  affine,
                                  p.activation,
                                  u,
                                  tiles_.read(of_residual, in_.residual, t, own),
                                  tiles_.read(of_dy, p.dy, t, own)};
      const sheet<S> g = tiles_.scratch_sheet(g_, own);
      if (p.has_parameter_gradients()) kernels::add_sums(outer, shares.from(chunk * pitch));
      kernels::backward(outer, g, tiles_.target(of_dresidual, p.dresidual, t, own));
      tiles_.commit(of_dresidual, p.dresidual, t, own);
      write_dx(t, u, g, tiles_.target(of_out, p.dx, t, own), own);
      tiles_.commit(of_out, p.dx, t, own);
    });
  }

 private:
  static index_t tile_positions(const cell_grid& grid) {
    constexpr index_t in_l1 = 2048;
    constexpr index_t most_cells = 1 << 17;
    const index_t channels = grid.channels.size;
    const index_t least = tiling<T, Arch>::has_channel_lanes(grid) ? 16 : 64;
    const index_t wanted = std::clamp<index_t>(round_up(in_l1 / channels, lanes), least, 512);
    return std::clamp<index_t>(most_cells / channels, 1, wanted);
  }

  template <class Visit>
  void for_each_tile(scratch memory, const Visit& visit) const {
    workers_.for_each(chunks_, [&](index_t chunk, int worker) {
      const scratch own(memory(own_, worker));
      of_positions_.zeroed_terms(own, true);
      tiles_.for_each(0, {0, channels_}, piece(chunk, chunk_, grid_.positions()),
                      [&](const tile& t) { visit(chunk, t, own); });
    });
  }

  index_t entry_of(const tile& t, index_t position) const {
    return t.at[of_moments] + position * grid_.axes[0].strides[of_moments];
  }

  line_terms<S> make_channel_terms(scratch memory) const {
    const line_terms<S> terms = of_channels_.zeroed_terms(memory, false);
    for (index_t c = 0; c < channels_; ++c) terms.set(c, channel_terms(in_, {}, c));
    return terms;
  }

  /// Gives u, and leaves each position's factor as the gain of its terms.
  template <class MomentsAt>
  sheet<const S> standardise(const tile& t, sheet<const S> x, scratch own,
                             const MomentsAt& moments_at) const {
    const line_terms<S> terms = of_positions_.terms(own, false);
    for (index_t i = 0; i < t.positions.size(); ++i) {
      terms.set(i, affine_terms_of<S>({moments_at(i), in_.eps}, 1, no_shift<S>));
    }
    const sheet<S> u = tiles_.scratch_sheet(u_, own);
    kernels::forward({tiles_.shape_of(t, sets_of::positions), terms, {}, x, {}, {}}, u);
    return u;
  }

  /// dx = factor (g - mean(g) - u mean(g u))
  void write_dx(const tile& t, sheet<const S> u, sheet<const S> g, sheet<S> dx, scratch own) const {
    const line_terms<S> terms = of_positions_.terms(own, true);
    const line_totals totals = of_positions_.zeroed_totals(own);
    std::fill_n(terms.affine.center, t.positions.size(), S{});
    const sheet_inputs<S> inner{tiles_.shape_of(t, sets_of::positions), terms, {}, u, {}, g};
    kernels::add_sums(inner, totals);
    const double per_cell = 1 / static_cast<double>(channels_);
    for (index_t i = 0; i < t.positions.size(); ++i) {
      const double weight = -terms.affine.gain[i] * per_cell;
      terms.set(i, moment_terms<S>{static_cast<S>(weight * totals.second[i]),
                                   static_cast<S>(in_.centered ? weight * totals.first[i] : 0)});
    }
    kernels::backward(inner, dx, {});
  }

  const cell_grid& grid_;
  const norm_inputs<T>& in_;
  index_t channels_;
  scratch_layout own_layout_;
  tiling<T, Arch> tiles_;
  index_t chunk_, chunks_;
  team workers_;
  slot<S> u_, g_;
  line_arrays<S, Arch> of_positions_, of_channels_;
  slot<std::byte> own_;
};

}  // namespace gradkern::detail::norms
