// How many tiles and channels a task of Winograd's passes takes. The passes and the estimate share
// it.
#pragma once

#include <algorithm>

#include "gradkern/cpu/conv/pass.hpp"
#include "gradkern/cpu/conv/winograd/tiling.hpp"
#include "gradkern/cpu/ukernels/gemm.hpp"

namespace gradkern::detail {

struct winograd_blocking {
  index_t tiles;
  index_t c_block;
  index_t k_block;
  index_t chunk_tiles = 0;      // the tiles that a weight gradient sums before it transforms back
  bool overlaid = false;        // products overwrite inputs: see `with_packed_weights`
  bool far_exceeds_l2 = false;  // the transformed tiles lie well beyond the L2 cache
};

/// Chooses a `winograd_blocking`. The data pass's `c_block` and the weight gradient's `tiles` and
/// `chunk_tiles` set the order of sums, so only the other sizes may depend on the number of
/// threads.
template <class S, class Arch>
class winograd_blocker {
  static constexpr index_t lanes = simd<S, Arch>::lanes;
  static constexpr index_t l2_limit = l2_elements<S, Arch>(&l2_shares::winograd_tiles);
  /// The most elements of transformed tiles. With strips and tables, a worker's scratch then stays
  /// under 8 MiB.
  static constexpr index_t budget = (index_t{7} << 20) / index_t{sizeof(S)};
  /// Tiles are the rows of each product. This many hide the fetch of its weights from any cache.
  static constexpr index_t usual_tiles = 32;

 public:
  winograd_blocker(const winograd_axes& axes, const layer_size& size)
      : axes_(axes),
        size_(size),
        points_(max_tile_points(axes)),
        phases_(product(per_axis_of(axes, [](const auto& a) { return a.phases(); }))),
        tiles_(size.batch * max_tiles(axes)),
        round_(axes[2].most(&winograd_part::round)),
        width_(panel_width<S, Arch>(size.out)) {}

  winograd_blocking data(bool late_weights, int threads) const {
    return late_weights ? with_late_weights(threads) : with_packed_weights(threads);
  }

  winograd_blocking weight_gradient(int threads) const {
    const index_t channels = (points_ <= 36 ? 512 : 256) / index_t{sizeof(S)};
    winograd_blocking block{0, even_piece(size_.in, channels, lanes),
                            even_piece(size_.out, channels, lanes)};
    // The budget also holds the sums at each point, one partial sum of dw, and the two totals that
    // the reduction carries.
    const index_t taps = max_subkernel_taps(axes_);
    const auto tiles_that_fit = [&] {
      return (budget - (points_ + 3 * taps) * block.c_block * block.k_block) / per_tile(block);
    };
    while (tiles_that_fit() < usual_tiles / 2 && halve_channels(block)) {
    }
    block.tiles = even_piece(tiles_, std::min(usual_tiles, tiles_that_fit()), round_);
    // A layer with few channels has few blocks of dw, and with wide vectors fewer still. Shorter
    // chunks then give the threads enough tasks.
    const index_t short_chunk =
        lanes > 8 ? std::max<index_t>(tiles_ / 32, 96) : std::max<index_t>(tiles_ / 16, 128);
    block.chunk_tiles = size_.in * size_.out > 64 * 64 ? 256 : std::min<index_t>(short_chunk, 256);
    const index_t chunks = ceil_div(tiles_, round_up(block.chunk_tiles, block.tiles));
    const auto tasks = [&] {
      return size_.groups * subkernels() * chunks * ceil_div(size_.in, block.c_block) *
             ceil_div(size_.out, block.k_block);
    };
    while (tasks() < threads && halve_channels(block)) {
    }
    return with_footprint(block);
  }

 private:
  winograd_blocking with_packed_weights(int threads) const {
    const index_t channels = 1024 / sizeof(S);
    winograd_blocking block{0, even_piece(size_.in, channels, lanes),
                            even_piece(size_.out, channels, width_)};
    // If one product finishes each point, write point p's products over point p-1's inputs, which
    // are dead by then. That halves the scratch.
    block.overlaid = subkernels() == phases_ && block.c_block >= size_.in;
    index_t most = std::min(usual_tiles, budget / per_tile(block));
    const index_t others = phases_ * size_.groups * ceil_div(size_.out, block.k_block);
    const index_t blocks = ceil_div(tiles_, most);
    if (blocks < min_boxes(threads, others)) most = ceil_div(tiles_, round_up(blocks, threads));
    block.tiles = even_piece(tiles_, most, round_);
    return with_footprint(block);
  }

  /// With late weights, each block of tiles transforms all its weights again. So blocks of tiles
  /// are large, and the threads divide the channels before they divide the tiles.
  winograd_blocking with_late_weights(int threads) const {
    const index_t channels = 256 / sizeof(S);
    winograd_blocking block{even_piece(tiles_, (points_ <= 36 ? 4 : 1) * usual_tiles, round_),
                            even_piece(size_.in, channels, lanes), 0};
    const index_t k_limit =
        (budget / points_ - block.c_block * (block.tiles + width_)) / block.tiles;
    const index_t others = phases_ * size_.groups * ceil_div(tiles_, block.tiles);
    const index_t shares = std::min<index_t>(min_boxes(threads, others), threads);
    block.k_block = even_piece(size_.out, std::min(k_limit, ceil_div(size_.out, shares)), width_);
    const index_t tasks = others * ceil_div(size_.out, block.k_block);
    if (tasks < threads)
      block.tiles = even_piece(tiles_, block.tiles / ceil_div(threads, tasks), round_);

    return with_footprint(block);
  }

  index_t subkernels() const {
    return product(per_axis_of(axes_, [](const auto& a) { return std::ssize(a.parts()); }));
  }

  /// Halves the larger block of channels, unless both are down to a vector.
  bool halve_channels(winograd_blocking& block) const {
    const bool sources = block.c_block > block.k_block;
    index_t& larger = sources ? block.c_block : block.k_block;
    if (larger <= lanes) return false;
    larger = even_piece(sources ? size_.in : size_.out, round_up(larger / 2, lanes), lanes);
    return true;
  }

  /// The elements of scratch that one tile's inputs and products take.
  index_t per_tile(const winograd_blocking& block) const {
    return points_ * (block.overlaid ? std::max(block.c_block, block.k_block)
                                     : block.c_block + block.k_block);
  }

  winograd_blocking with_footprint(winograd_blocking block) const {
    block.far_exceeds_l2 = block.tiles * per_tile(block) > l2_limit;
    return block;
  }

  const winograd_axes& axes_;
  layer_size size_;
  index_t points_;
  index_t phases_;
  index_t tiles_;
  index_t round_;
  index_t width_;
};

}  // namespace gradkern::detail
