// How the tiled kernels cut a pass into tiles that fit shared memory.
#pragma once

#include <cmath>
#include <optional>

#include "gradkern/cuda/conv/depthwise/shared_columns.cuh"
#include "gradkern/cuda/queue.cuh"

namespace gradkern::detail::gpu::depthwise {

/// The most taps that a thread holds at once. Longer kernels go in runs of this many.
inline constexpr int max_run_taps = 8;

/// What a thread sums at once: `Rows` rows of `Members` target channels.
template <int Members, int Rows>
struct strip_shape {
  static constexpr int members = Members;
  static constexpr int rows = Rows;
  static constexpr int threads = Members > 1 ? 128 : 256;  // of a block
};

/// The extents of the targets that a block takes at a time.
struct column_tile {
  column_index columns;
  int rows = 0;  // of one class, in whole strips
};

/// What a tile should not exceed, unless the smallest one does.
struct tile_limits {
  int columns;  // a thread's members count as one
  int rows;
  int shared_bytes;
  int groups = columns;
};

/// The layout of the sources that the targets of `t` meet, halo included.
template <class A, class Pass>
shared_columns<A> source_columns(const Pass& pass, const column_tile& t) {
  const column_index& all = pass.source.sizes;
  const column_index extent{t.columns.group, all.member, t.columns.n,
                            pass.a.sources_met(t.columns.a, all.a),
                            pass.b.sources_met(t.columns.b, all.b)};
  return {extent, pass.rows.sets, t.rows + pass.rows.set_taps - 1,
          pass.source.channels_last || pass.target.channels_last};
}

/// The extents of a tile of about `capacity` target columns. It grows along memory first, and then
/// along the axes whose taps share sources.
template <class Strip, class Pass>
column_index choose_columns(const Pass& pass, int capacity, const tile_limits& limits) {
  const column_index& all = pass.target.sizes;
  column_index c{1, ceil_div_int(all.member, Strip::members) * Strip::members, 1, 1, 1};
  const int max_groups = std::min(limits.groups, capacity * Strip::members / c.member);
  const auto left = [&] { return capacity * Strip::members / static_cast<int>(c.count()); };
  if (pass.target.channels_last || pass.source.channels_last) {
    constexpr int adjacent = sizeof(*pass.target.data) > 4 ? 8 : 16;  // channels
    const int wanted = ceil_div_int(adjacent, std::min(all.member, pass.source.sizes.member));
    // Take fewer channels rather than less than a window of columns, or the tile would be mostly
    // halo.
    const int affordable = capacity * Strip::members / c.member / pass.a.sources_met(1, all.a) /
                           pass.b.sources_met(1, all.b);
    c.group = even_piece(all.group, std::min({wanted, max_groups, affordable}));
    if (pass.a.taps > 1 && pass.b.taps > 1)
      c.a = even_piece(all.a, static_cast<int>(std::sqrt(left())));
  } else if (pass.a.taps > 1) {
    c.a = even_piece(all.a, std::min(pass.a.taps + 1, left() / std::min(all.b, warp_size / 2)));
  }
  const auto fill = [&](int& extent, int size, int most) {
    const int before = std::exchange(extent, 1);
    extent = std::max(before, even_piece(size, std::min(most, left())));
  };
  fill(c.b, all.b, capacity);
  fill(c.a, all.a, capacity);
  fill(c.n, all.n, capacity);
  fill(c.group, all.group, max_groups);
  return c;
}

/// Numbers the tiles of a few groups, in an order that keeps their overlap in the cache.
class tile_order {
 public:
  tile_order() = default;
  template <class Pass>
  tile_order(const Pass& pass, const column_tile& t)
      : tile_(t),
        classes_(pass.rows.classes),
        b_(ceil_div_int(pass.target.sizes.b, t.columns.b)),
        rows_(ceil_div_int(pass.rows.class_rows, t.rows)),
        a_(ceil_div_int(pass.target.sizes.a, t.columns.a)),
        count_(classes_.value() * b_.value() * rows_.value() * a_.value() *
               ceil_div_int(pass.target.sizes.n, t.columns.n)) {}

  GRADKERN_HOST_DEVICE index_t count() const { return count_; }
  GRADKERN_HOST_DEVICE const column_tile& shape() const { return tile_; }

  /// A tile's first target and source columns, its first target row, and that row's first tap.
  struct corner {
    column_index target, source;
    int target_row;
    tap_source row;
  };

  __device__ __forceinline__ corner at(const column_window& g, int group_tile, int i) const {
    const int target_class = classes_.peel(i);
    const int b = b_.peel(i) * tile_.columns.b;
    const int row = g.rows.target(target_class, rows_.peel(i) * tile_.rows);
    const int a = a_.peel(i) * tile_.columns.a;
    const int n = i * tile_.columns.n;
    const int group = group_tile * tile_.columns.group;
    return {{group, 0, n, a, b},
            {group, 0, n, g.a.lowest_source(a), g.b.lowest_source(b)},
            row,
            g.rows.first(row)};
  }

 private:
  column_tile tile_;
  divisor classes_, b_, rows_, a_;
  index_t count_ = 0;
};

/// Chooses the largest tile within `limits`, but shortens it, down to one strip, until there are
/// two tiles for each multiprocessor. If not even a narrow tile of one strip fits
/// `limits.shared_bytes`, the result exceeds that, up to what the device has. It is empty if no
/// tile fits the device. `bytes(t)` gives the shared memory of a tile.
template <class Strip, class Pass, class Bytes>
std::optional<column_tile> choose_tile(const Pass& pass, const tile_limits& limits,
                                       const device_limits& device, const Bytes& bytes) {
  const int strips = ceil_div_int(pass.rows.class_rows, Strip::rows);
  const index_t columns = pass.target.sizes.count() * pass.rows.classes;
  const index_t enough = index_t{2} * device.multiprocessors;
  for (int capacity = limits.columns;; capacity /= 2) {
    column_tile t{choose_columns<Strip>(pass, capacity, limits)};
    for (int most = std::max(limits.rows / Strip::rows, 1); most > 0; --most) {
      const int taken = even_piece(strips, most);
      t.rows = taken * Strip::rows;
      const bool is_busy = columns * ceil_div_int(strips, taken) >= enough * t.columns.count();
      if ((is_busy || taken == 1) && bytes(t) <= limits.shared_bytes) return t;
    }
    if (capacity <= 2 * warp_size && bytes(t) <= device.block_shared_bytes) return t;
    if (capacity < warp_size / 4) return std::nullopt;
  }
}

}  // namespace gradkern::detail::gpu::depthwise
