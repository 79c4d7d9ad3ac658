// How many tiles and channels Winograd's engines take at a time.
#pragma once

#include <algorithm>

#include "gradkern/cpu/conv/gemm.hpp"
#include "gradkern/cpu/conv/winograd/tiling.hpp"

namespace gradkern::detail {

/// Channels count one group.
struct layer_size {
  index_t batch;
  index_t groups;
  index_t in;
  index_t out;
};

struct winograd_blocking {
  index_t tiles;
  index_t c_block;
  index_t k_block;
  bool overlaid = false;  // each point's sums take the place of the point before's source
};

/// A chunk of the weight gradient sums about this many tiles before it transforms back.
inline constexpr index_t winograd_chunk_tiles = 256;

/// The most points in one tile of any piece.
inline index_t most_tile_points(const winograd_axes& axes) {
  return product(per_axis_of(axes, [](const auto& a) { return a.most(&winograd_part::points); }));
}

/// The most tiles in one sample of any phase.
inline index_t most_tiles(const winograd_axes& axes) {
  return product(per_axis_of(axes, [](const auto& a) { return a.most(&winograd_part::tiles); }));
}

inline index_t width_round(const winograd_axes& axes) {
  return axes[2].most(&winograd_part::round);
}

template <class S, class Arch>
winograd_blocking gather_blocking(const winograd_axes& axes, const layer_size& size, int threads) {
  constexpr index_t lanes = simd<S, Arch>::lanes;
  constexpr index_t l2 = arch_traits<Arch>::l2_bytes / index_t{sizeof(S)};
  constexpr index_t budget = (index_t{6} << 20) / index_t{sizeof(S)};
  const index_t points = most_tile_points(axes);
  const index_t phases = product(per_axis_of(axes, [](const auto& a) { return a.phases(); }));
  const index_t pieces =
      product(per_axis_of(axes, [](const auto& a) { return std::ssize(a.parts()); }));
  const index_t all_points = product(per_axis_of(axes, [](const auto& a) { return a.points(); }));
  const index_t tiles = size.batch * most_tiles(axes);

  winograd_blocking result{0, even_piece(size.in, 256, lanes),
                           even_piece(size.out, 256, panel_width<S, Arch>(size.out))};
  result.overlaid = pieces == phases && result.c_block >= size.in;
  const index_t per_tile = points * (result.overlaid ? std::max(result.c_block, result.k_block)
                                                     : result.c_block + result.k_block);
  const index_t weights = all_points / phases * size.in * result.k_block;
  const index_t cached = (l2 * 3 / 4 - weights) / per_tile;
  index_t most = cached >= 8 ? std::min<index_t>(cached, 32) : 32;
  most = std::min(most, budget / per_tile);
  const index_t others = phases * size.groups * ceil_div(size.out, result.k_block);
  const index_t blocks = ceil_div(tiles, std::max<index_t>(most, 1));
  if (others * blocks < 4 * threads && others % threads != 0)
    most = ceil_div(tiles, round_up(blocks, threads));
  result.tiles = even_piece(tiles, most, width_round(axes));
  return result;
}

template <class S, class Arch>
winograd_blocking weight_blocking(const winograd_axes& axes, const layer_size& size) {
  constexpr index_t lanes = simd<S, Arch>::lanes;
  const index_t tiles = size.batch * most_tiles(axes);
  return {even_piece(tiles, 32, width_round(axes)), even_piece(size.in, 64, lanes),
          even_piece(size.out, 64, lanes)};
}

}  // namespace gradkern::detail
