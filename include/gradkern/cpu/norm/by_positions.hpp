// Layer and RMS norm, whose sets are all the channels at one position.
//
// A tile holds whole sets and stays in cache, so memory sees each tensor once:
//
//     forwards:   measure each position's moments; normalise
//     backwards:  sum along the channels for dx, and along the positions for dscale and dshift; map
//
// A residual and an activation are rare here. They take a further step on the tile, by kernels.hpp.
#pragma once

#include <algorithm>

#include "gradkern/cpu/norm/position_kernels.hpp"
#include "gradkern/cpu/norm/tiles.hpp"
#include "gradkern/cpu/threads.hpp"

namespace gradkern::detail::norms {

template <class T, class Arch>
class by_positions {
  using S = accumulator_t<T>;
  using kernels = position_kernels<S, Arch>;
  static constexpr index_t lanes = simd<T, Arch>::lanes;
  static constexpr index_t most_cells = 1 << 17;  // in a tile, unless one position has more
  // Each chunk has its own sums for dscale and dshift, which must be small beside its cells.
  static constexpr index_t least_chunk = 16;

 public:
  /// The grid must have cells. Reserves its memory in `layout`.
  by_positions(const char* operation, const cpu& on, const cell_grid& grid,
               const norm_inputs<T>& in, const activation& function, bool streams,
               scratch_layout& layout)
      : grid_(grid),
        in_(in),
        function_(function),
        activates_(function != activation{} || grid.has[of_residual] || grid.has[of_dresidual]),
        channels_(grid.channels.size),
        copies_(has_channel_lanes(grid) ? 1 : lanes),
        steps_size_(round_up(channels_ * copies_, lanes)),
        tiles_(grid, has_channel_lanes(grid), channels_, tile_positions(grid), streams,
               own_layout_),
        chunk_(round_up(
            std::max({ceil_div(task_cells, channels_), ceil_div(grid.positions(), max_chunks),
                      grid.has[of_dy] ? least_chunk : 1}),
            tiles_.positions())),
        chunks_(ceil_div(grid.positions(), chunk_)),
        workers_(operation, on, chunks_),
        z_(activates_ ? tiles_.reserve_sheet(own_layout_) : slot<S>{}),
        gradients_(own_layout_.reserve<S>(grid.has[of_dy] ? steps_size_ : 0, 2)),
        affine_(layout.reserve<S>(steps_size_, 2)),
        of_positions_(tiles_.positions(), 1, own_layout_),
        unchanged_(tiles_.positions(), 1, layout),
        own_(layout.reserve_for_workers<std::byte>(own_layout_.bytes(), workers_.size())) {}

  index_t chunks() const { return chunks_; }

  void run(const forward_problem<T>& p, scratch memory) const {
    const double per_cell = 1 / static_cast<double>(channels_);
    for_each_chunk(memory, [&](index_t /*chunk*/, interval positions, scratch own) {
      tiles_.for_each(0, {0, channels_}, positions, [&](const tile& t) {
        const position_inputs<S> in = inputs_of(t, memory, own);
        const line_totals totals = of_positions_.zeroed_totals(own);
        sheet_kernels<S, Arch>::add_moments(for_sums(in).shape, in.x, 0, totals);
        for (index_t i = 0; i < t.positions.size(); ++i) {
          const moments found =
              finish_moments<S>(totals.first[i], totals.second[i], per_cell, in_.centered);
          if (p.measured.data != nullptr) store_moments(p.measured, entry_of(t, i), found);
          in.terms.set(i, standardising(found));
        }
        const sheet<S> y = tiles_.target(of_out, p.y, t, own);
        if (activates_) {
          sheet_kernels<S, Arch>::forward(before_activation(t, in, {}, memory, own), y);
        } else {
          kernels::forward(in, y);
        }
        tiles_.commit(of_out, p.y, t, own);
      });
    });
  }

  /// `shares` must be zeros. It receives each chunk's share of dshift and dscale, as [chunks,
  /// channels].
  void run(const backward_problem<T>& p, line_totals shares, scratch memory) const {
    for_each_chunk(memory, [&](index_t chunk, interval positions, scratch own) {
      const step_vectors<S> gradients{own(gradients_, 0), own(gradients_, 1)};
      const index_t most = max_vectors * copies_;  // positions in a sum in `S`
      for (index_t i = 0; i * most < positions.size(); ++i) {
        std::fill_n(gradients.scale, steps_size_, S{});
        std::fill_n(gradients.shift, steps_size_, S{});
        const interval some =
            intersect(positions, {positions.begin + i * most, positions.begin + (i + 1) * most});
        tiles_.for_each(0, {0, channels_}, some,
                        [&](const tile& t) { backward(p, t, gradients, memory, own); });
        if (p.wants_parameters) add_to(shares.from(chunk * channels_), gradients);
      }
    });
  }

 private:
  /// With so many channels that a tile has too few positions for a vector, it goes through a copy.
  static bool has_channel_lanes(const cell_grid& grid) {
    return tiling<T, Arch>::suits_channel_lanes(grid) || grid.channels.size > most_cells / lanes;
  }

  static index_t tile_positions(const cell_grid& grid) {
    constexpr index_t in_l1 = 2048;
    const index_t channels = grid.channels.size;
    const index_t least = has_channel_lanes(grid) ? 16 : 64;
    const index_t wanted = std::clamp<index_t>(round_up(in_l1 / channels, lanes), least, 128);
    return std::clamp<index_t>(most_cells / channels, 1, wanted);
  }

  /// Prepares the terms that all tiles share, and then calls `visit(chunk, positions, own memory)`.
  template <class Visit>
  void for_each_chunk(scratch memory, const Visit& visit) const {
    std::fill_n(memory(affine_, 0), steps_size_, S{});
    std::fill_n(memory(affine_, 1), steps_size_, S{});
    for (index_t c = 0; c < channels_; ++c) {
      std::fill_n(memory(affine_, 0) + c * copies_, copies_, value_at(in_.scale, c, 1));
      std::fill_n(memory(affine_, 1) + c * copies_, copies_, value_at(in_.shift, c, no_shift<S>));
    }
    std::fill_n(unchanged_.zeroed_terms(memory, false).affine.gain, tiles_.positions(), S{1});
    for_each_writer(workers_, chunks_, [&](index_t chunk, int worker) {
      const scratch own(memory(own_, worker));
      of_positions_.zeroed_terms(own, true);
      visit(chunk, piece(chunk, chunk_, grid_.positions()), own);
    });
  }

  void backward(const backward_problem<T>& p, const tile& t, step_vectors<S> gradients,
                scratch memory, scratch own) const {
    const position_inputs<S> in = inputs_of(t, memory, own);
    for (index_t i = 0; i < t.positions.size(); ++i) {
      in.terms.set(i, standardising(load_moments(in_.moments, entry_of(t, i))));
    }
    sheet<const S> dz = tiles_.read(of_dy, p.dy, t, own);
    if (activates_) {
      const sheet<S> over_z = tiles_.scratch_sheet(z_, own);
      sheet_kernels<S, Arch>::backward(before_activation(t, in, dz, memory, own), over_z, {});
      dz = over_z;
    }
    const line_totals totals = of_positions_.zeroed_totals(own);
    kernels::add_sums(for_sums(in), dz, totals, gradients);
    const double per_cell = 1 / static_cast<double>(channels_);
    for (index_t i = 0; i < t.positions.size(); ++i) {
      const double weight = -in.terms.affine.gain[i] * per_cell;
      in.terms.set(i, moment_terms<S>{static_cast<S>(weight * totals.second[i]),
                                      static_cast<S>(in_.centered ? weight * totals.first[i] : 0)});
    }
    kernels::backward(in, dz, tiles_.target(of_out, p.dx, t, own));
    tiles_.commit(of_out, p.dx, t, own);
    // This comes last, since it may overwrite x.
    if (grid_.has[of_dresidual]) tiles_.write(of_dresidual, p.dresidual, t, dz);
  }

  position_inputs<S> inputs_of(const tile& t, scratch memory, scratch own) const {
    return {tiles_.map_shape_of(t, sets_of::positions),
            of_positions_.terms(own, true),
            {memory(affine_, 0), memory(affine_, 1)},
            tiles_.read(of_x, in_.x, t, own)};
  }

  /// Sums take long walks. They leave prefetching to the map, whose writes it then overlaps.
  static position_inputs<S> for_sums(position_inputs<S> in) {
    in.shape.walk_rows = max_vectors;
    in.shape.ahead = 0;
    return in;
  }

  /// Normalises a tile into scratch memory, and describes the step that adds the residual to that
  /// and activates it.
  sheet_inputs<S> before_activation(const tile& t, const position_inputs<S>& in, sheet<const S> dy,
                                    scratch memory, scratch own) const {
    const sheet<S> z = tiles_.scratch_sheet(z_, own);
    kernels::forward(in, z);
    return {in.shape,
            unchanged_.terms(memory, false),
            function_,
            z,
            tiles_.read(of_residual, in_.residual, t, own),
            dy};
  }

  affine_terms<S> standardising(const moments& of_position) const {
    return affine_terms_of<S>({of_position, in_.eps}, 1, no_shift<S>);
  }

  index_t entry_of(const tile& t, index_t position) const {
    return t.at[of_moments] + position * grid_.axes[0].strides[of_moments];
  }

  void add_to(line_totals shares, step_vectors<S> gradients) const {
    const auto of_channel = [&](const S* sums, index_t c) {
      return copies_ == 1 ? sums[c] : sum_lanes(simd<S, Arch>::load(sums + c * lanes));
    };
    for (index_t c = 0; c < channels_; ++c) {
      shares.first[c] += of_channel(gradients.shift, c);
      shares.second[c] += of_channel(gradients.scale, c);
    }
  }

  const cell_grid& grid_;
  const norm_inputs<T>& in_;
  activation function_;
  bool activates_;
  index_t channels_;
  index_t copies_;  // of each channel's value, in `step_vectors`
  index_t steps_size_;
  scratch_layout own_layout_;
  tiling<T, Arch> tiles_;
  index_t chunk_, chunks_;
  team workers_;
  slot<S> z_, gradients_, affine_;
  line_arrays<S, Arch> of_positions_, unchanged_;
  slot<std::byte> own_;
};

}  // namespace gradkern::detail::norms
