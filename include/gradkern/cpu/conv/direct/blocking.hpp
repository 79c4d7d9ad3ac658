// The blocking of the direct engine that its passes and its estimate share.
#pragma once

#include <algorithm>

#include "gradkern/cpu/blocks/patch.hpp"
#include "gradkern/cpu/conv/pass.hpp"
#include "gradkern/cpu/ukernels/gemm.hpp"

namespace gradkern::detail {

template <class S, class Arch>
struct direct_blocking {
  static constexpr index_t lanes = simd<S, Arch>::lanes;
  static constexpr index_t max_data_positions = 4096;
  static constexpr index_t max_weight_positions = 2048;
  /// The positions that a tile of the weight gradient sums at a time. So few of dy stay in L1 for
  /// the next tile, and the tiles are short enough to prefetch between them.
  static constexpr index_t weight_terms = 128;

  /// Whether the data pass can read its source without packing it. A few separate planes are only
  /// as many streams, which the processor's prefetcher follows.
  static constexpr bool source_suits_kernel(bool channels_last, index_t channels) {
    return channels_last || channels <= 4;
  }

  /// Whether the weight gradient runs one product for each tap, over only the positions at which
  /// that tap falls inside x. With few channels, all taps must share a product to fill its rows.
  static constexpr bool multiplies_by_tap(index_t x_channels) { return x_channels >= 16; }

  /// Channels that are too few to fill a transposing copy stay in their planes.
  static constexpr lanes_hold patch_order(bool channels_last, index_t channels) {
    return !channels_last && channels <= 8 ? lanes_hold::neither : lanes_hold::channels;
  }

  [[gnu::noinline]] static direct_blocking for_data(const layer_size& size, index_t taps,
                                                    bool reads_in_place) {
    const index_t width = panel_width<S, Arch>(size.out);
    const index_t panel = l2_elements<S, Arch>(&l2_shares::weight_panel) / taps / width;
    // Weights that cannot stay in cache are read again for each box. Then take few channels at a
    // time, so that the boxes can be large and few.
    const bool cached = size.in <= l2_elements<S, Arch>(&l2_shares::resident_weights) / taps /
                                       round_up(size.out, width);
    return {std::min(even_piece(size.in, panel, lanes), std::max<index_t>(size.in, 1)),
            even_piece(size.out,
                       (cached           ? 8
                        : reads_in_place ? 1
                                         : 2) *
                           width,
                       width),
            cached};
  }

  /// x is packed again for each block of dy's channels, and dy for each block of x's. So blocks are
  /// as large as the cache allows.
  [[gnu::noinline]] static direct_blocking for_weights(const layer_size& size, index_t taps) {
    const index_t budget = l2_elements<S, Arch>(&l2_shares::gradient_block) / taps;
    const index_t k_block =
        even_piece(size.out, std::min<index_t>(budget / std::min<index_t>(size.in, 64), 256),
                   panel_width<S, Arch>(size.out));
    return {std::min(even_piece(size.in, std::min<index_t>(budget / k_block, 256), lanes), size.in),
            k_block, true};
  }

  index_t c_block;
  index_t k_block;
  bool weights_stay_cached;
};

}  // namespace gradkern::detail
