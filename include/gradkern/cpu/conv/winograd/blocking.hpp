// How many tiles and channels a task of Winograd's passes takes. The passes and the estimate share
// it.
#pragma once

#include <algorithm>
#include <numeric>
#include <utility>

#include "gradkern/cpu/conv/pass.hpp"
#include "gradkern/cpu/conv/winograd/row_gemm.hpp"
#include "gradkern/cpu/conv/winograd/tiling.hpp"

namespace gradkern::detail {

struct winograd_blocking {
  index_t tiles;
  index_t c_block;
  index_t k_block;

  // Of the data pass:
  index_t late_panels = 0;  // the panels of late weights that are transformed together
  bool overlaid = false;    // each row's results overwrite its strips

  // Of the weight gradient:
  index_t chunk_tiles = 0;        // the tiles that a task sums before it transforms back
  index_t k_blocks_per_task = 1;  // which share one transform of x
};

/// Chooses a `winograd_blocking`. The data pass's `c_block` and the weight gradient's `tiles` and
/// `chunk_tiles` set the order of sums, so only the other sizes may depend on the number of
/// threads.
template <class S, class Arch>
class winograd_blocker {
  using shape = row_gemm_shape<S, Arch>;
  static constexpr index_t lanes = shape::lanes;
  static constexpr index_t element = sizeof(S);
  static constexpr index_t l2 = arch_traits<Arch>::l2_bytes / element;
  /// The most elements of the large arrays. With the small ones, a worker's scratch then stays
  /// under 8 MiB.
  static constexpr index_t budget = (index_t{7} << 20) / element;
  /// With this many tiles, a product hides the fetch of its weights from L3. With twice as many, it
  /// hides their fetch from memory.
  static constexpr index_t usual_tiles = 24;

 public:
  /// `stages_results` makes room for a copy of each data task's results.
  winograd_blocker(const winograd_axes& axes, const layer_size& size, bool stages_results = false)
      : axes_(axes),
        size_(size),
        staged_(stages_results ? tile_targets(axes) : 0),
        rows_(max_tile_rows(axes)),
        points_(axes[2].most(&winograd_part::points)),
        taps_(axes[2].most(&winograd_part::taps)),
        tile_(axes[2].parts()[0].tile),
        phases_(product(per_axis_of(axes, [](const auto& a) { return a.phases(); }))),
        subkernels_(
            product(per_axis_of(axes, [](const auto& a) { return std::ssize(a.parts()); }))),
        tiles_(size.batch * max_tiles(axes)),
        round_(axes[2].most(&winograd_part::round)),
        width_(shape::panel_width(size.out)) {}

  [[gnu::noinline]] winograd_blocking data(const engine_choice& choice, int threads) const {
    winograd_blocking block = choice.late_weights ? with_late_weights() : with_stored_weights();
    if (choice.little_scratch && is_flat()) block = with_little_scratch();
    while (data_footprint(block) + staged_ * block.tiles * block.k_block > budget &&
           block.tiles > round_)
      block.tiles = equal_blocks(block.tiles * 7 / 8);
    if (threads > 1) share_out(block, threads);
    return block;
  }

  [[gnu::noinline]] winograd_blocking weight_gradient(int threads) const {
    const index_t channels = (is_flat() ? 512 : 256) / element;
    // One block of all tiles needs M for one row only.
    winograd_blocking block{std::min(tiles_, 3 * usual_tiles),
                            even_piece(size_.in, channels, lanes),
                            even_piece(size_.out, channels, lanes)};
    if (block.tiles < tiles_ || gradient_footprint(block) > budget)
      block.tiles = equal_blocks((is_flat() ? 2 : 1) * usual_tiles);
    while (gradient_footprint(block) > budget && halve_channels(block)) {
    }
    // A layer with few channels has few blocks of dw, and with wide vectors fewer still. Shorter
    // chunks then give the threads enough tasks.
    const index_t short_chunk =
        lanes > 8 ? std::max<index_t>(tiles_ / 32, 96) : std::max<index_t>(tiles_ / 16, 128);
    block.chunk_tiles = size_.in * size_.out > 64 * 64 ? 256 : std::min<index_t>(short_chunk, 256);
    const index_t chunks = ceil_div(tiles_, round_up(block.chunk_tiles, block.tiles));
    const auto tasks = [&] {
      return size_.groups * subkernels_ * chunks * ceil_div(size_.in, block.c_block) *
             ceil_div(size_.out, block.k_block);
    };
    while (tasks() < threads && halve_channels(block)) {
    }
    if (block.tiles == tiles_) share_x(block, threads);
    return block;
  }

  /// The elements of a data task's strips, results and late weights, and of one row's points.
  index_t data_footprint(const winograd_blocking& block) const {
    const index_t strips = source_columns(block.tiles) * block.c_block;
    const index_t results = block.tiles * tile_ * block.k_block;
    return (rows_ + 1) * (block.overlaid ? std::max(strips, results) : strips + results) +
           (rows_ * taps_ * block.late_panels * width_ + (max_points + 1) * block.tiles) *
               block.c_block;
  }

  /// The elements of a weight gradient's strips, of one row's points, of M, and of the partial
  /// sums. With several blocks of tiles, those include the two totals that the reduction may carry.
  index_t gradient_footprint(const winograd_blocking& block) const {
    const index_t filters = block.c_block * block.k_block;
    const bool is_one_block = block.tiles == tiles_;
    const bool keeps_x = block.k_blocks_per_task > 1;
    const index_t x = (rows_ + 1) * source_columns(block.tiles) * block.c_block;
    const index_t dy_and_sums = (rows_ + 1) * tile_ * block.tiles * block.k_block +
                                (rows_ * (is_one_block ? taps_ : points_) + max_points) * filters;
    const index_t points = block.tiles * ((keeps_x ? rows_ * points_ : max_points) * block.c_block +
                                          max_points * block.k_block);
    return (keeps_x ? std::max(x, dy_and_sums) : x + dy_and_sums) + points +
           ((is_one_block ? 1 : 3) * max_subkernel_taps(axes_) + 1) * filters;
  }

 private:
  /// Whether tiles span two axes at most, and so take little room.
  bool is_flat() const { return rows_ <= max_points; }

  winograd_blocking with_stored_weights() const {
    const index_t channels = 1536 / element;
    winograd_blocking block{equal_blocks(usual_tiles), even_piece(size_.in, channels, lanes),
                            even_piece(size_.out, channels, width_)};
    // If one product finishes each row, its results can take the place of its strips.
    block.overlaid = subkernels_ == phases_ && block.c_block >= size_.in;
    if (data_footprint(block) > budget) {
      block.overlaid = block.overlaid && size_.in <= 1024 / element;
      if (!block.overlaid) block.c_block = even_piece(size_.in, 512 / element, lanes);
      block.k_block = even_piece(size_.out, 1024 / element, width_);
    }
    // Each block reads all of U, so blocks are large, unless that alone drives them out of L2.
    const bool small_fits = data_footprint(block) <= l2;
    const index_t fewer = std::exchange(block.tiles, equal_blocks(2 * usual_tiles));
    if (small_fits && data_footprint(block) > l2 / 2) block.tiles = fewer;
    return block;
  }

  /// Each block of tiles transforms all its weights again, so blocks are large. The
  /// weights that are transformed together stay in L2.
  winograd_blocking with_late_weights() const {
    winograd_blocking block{equal_blocks((is_flat() ? 3 : 2) * usual_tiles),
                            even_piece(size_.in, (is_flat() ? 256 : 128) / element, lanes),
                            even_piece(size_.out, 1024 / element, width_)};
    block.late_panels =
        std::clamp<index_t>(l2 / (is_flat() ? 2 : 1) / (rows_ * taps_ * block.c_block * width_), 1,
                            block.k_block / width_);
    return block;
  }

  /// Late weights in about half a MiB, which takes up to a quarter longer.
  winograd_blocking with_little_scratch() const {
    constexpr index_t most = (index_t{512} << 10) / element;
    winograd_blocking block{0, even_piece(size_.in, 128 / element, lanes),
                            even_piece(size_.out, 512 / element, width_)};
    block.late_panels = std::clamp<index_t>(most / 4 / (rows_ * taps_ * block.c_block * width_), 1,
                                            block.k_block / width_);
    for (index_t tiles = 2 * usual_tiles; tiles >= usual_tiles / 2; tiles -= usual_tiles / 6) {
      block.tiles = equal_blocks(tiles);
      if (data_footprint(block) <= most) break;
    }
    return block;
  }

  /// Cuts a data pass that has too few tasks for the threads. Fewer target channels repeat the
  /// source's transform, and fewer tiles repeat the reading of the weights, which costs more once
  /// they are under `usual_tiles`.
  void share_out(winograd_blocking& block, index_t threads) const {
    const auto others = [&] { return phases_ * size_.groups * ceil_div(size_.out, block.k_block); };
    const index_t blocks = ceil_div(tiles_, block.tiles);
    const auto is_balanced = [&] {
      return others() * blocks % threads == 0 || blocks >= min_boxes(threads, others());
    };
    const auto balanced_tiles = [&] {
      const index_t wanted = round_up(blocks, threads / std::gcd(others(), threads));
      return round_up(std::max<index_t>(ceil_div(tiles_, wanted), 1), round_);
    };
    while (!is_balanced() && balanced_tiles() < usual_tiles &&
           block.k_block > (balanced_tiles() < shape::rows ? width_ : 4 * lanes))
      block.k_block = even_piece(size_.out, round_up(block.k_block / 2, width_), width_);
    if (!is_balanced()) block.tiles = balanced_tiles();
    block.late_panels = std::min(block.late_panels, block.k_block / width_);
  }

  /// Lets several blocks of dy's channels share one transform of x, if there is room and there are
  /// still tasks for the threads. Only dy is then transformed more than once, so in three
  /// dimensions x takes more channels and dy fewer.
  void share_x(winograd_blocking& block, index_t threads) const {
    for (const index_t widening : {is_flat() ? 1 : 2, 1}) {
      winograd_blocking shared = block;
      shared.c_block = even_piece(size_.in, block.c_block * widening, lanes);
      shared.k_block = even_piece(size_.out, block.k_block / widening, lanes);
      const index_t others = size_.groups * subkernels_ * ceil_div(size_.in, shared.c_block);
      const index_t shares =
          std::min(threads / std::gcd(others, threads), min_boxes(threads, others));
      shared.k_blocks_per_task = ceil_div(ceil_div(size_.out, shared.k_block), shares);
      if (shared.k_blocks_per_task > widening && gradient_footprint(shared) <= budget) {
        block = shared;
        return;
      }
    }
  }

  /// The size of equal blocks of at most about `most` tiles, in whole rounds and, if that can be,
  /// in whole units of a product's rows.
  index_t equal_blocks(index_t most) const {
    const index_t unit = std::lcm(round_, index_t{shape::unit});
    return std::min(even_piece(tiles_, most, unit <= most ? unit : round_), tiles_);
  }

  /// Halves the larger block of channels, unless both are down to a vector.
  bool halve_channels(winograd_blocking& block) const {
    const bool sources = block.c_block > block.k_block;
    index_t& larger = sources ? block.c_block : block.k_block;
    if (larger <= lanes) return false;
    larger = even_piece(sources ? size_.in : size_.out, round_up(larger / 2, lanes), lanes);
    return true;
  }

  index_t source_columns(index_t tiles) const {
    return max_columns(axes_[2], &winograd_part::sources, tiles);
  }

  const winograd_axes& axes_;
  layer_size size_;
  index_t staged_;  // targets of each tile
  index_t rows_;
  index_t points_;  // of a row
  index_t taps_;    // along the width
  index_t tile_;    // likewise
  index_t phases_;
  index_t subkernels_;
  index_t tiles_;
  index_t round_;
  index_t width_;  // of a panel
};

}  // namespace gradkern::detail
