// How the tile kernels cut a layer into tiles that fit shared memory.
#pragma once

#include <cmath>
#include <optional>

#include "gradkern/cuda/conv/depthwise/box.cuh"
#include "gradkern/cuda/queue.cuh"

namespace gradkern::detail::gpu::depthwise {

/// The most taps that a thread holds at once. Longer kernels go in runs of this many.
inline constexpr int tile_taps = 8;

/// What a thread sums at once: `Rows` rows of `Members` target channels.
template <int Members, int Rows>
struct strip_shape {
  static constexpr int members = Members;
  static constexpr int rows = Rows;
  static constexpr int threads = Members > 1 ? 128 : 256;  // of a block
};

/// Targets that a block stages or writes together.
struct tile {
  cell columns;
  int rows = 0;  // of one class, in whole strips
};

/// What a tile should not exceed, unless the smallest one does.
struct tile_limits {
  int columns;  // a thread's members count as one
  int rows;
  int shared_bytes;
  int groups = columns;
};

/// The source columns that the targets of `t` meet.
template <class A, class Layer>
box<A> source_box(const Layer& l, const tile& t) {
  const cell& all = l.source.sizes;
  const cell extent{t.columns.group, all.member, t.columns.n, l.a.sources_met(t.columns.a, all.a),
                    l.b.sources_met(t.columns.b, all.b)};
  return {extent, l.rows.sets, t.rows + l.rows.set_taps - 1,
          l.source.channels_last || l.target.channels_last};
}

/// About `room` target columns: along memory first, then along the axes whose taps share sources.
template <class Strip, class Layer>
cell spread_columns(const Layer& l, int room, const tile_limits& limits) {
  const cell& all = l.target.sizes;
  cell c{1, pieces(all.member, Strip::members) * Strip::members, 1, 1, 1};
  const int most_groups = std::min(limits.groups, room * Strip::members / c.member);
  const auto left = [&] { return room * Strip::members / static_cast<int>(c.count()); };
  if (l.target.channels_last || l.source.channels_last) {
    constexpr int side_by_side = sizeof(*l.target.data) > 4 ? 8 : 16;  // channels
    const int wanted = pieces(side_by_side, std::min(all.member, l.source.sizes.member));
    // Channels give way to a window's worth of columns, or the tile would be mostly margin.
    const int affordable =
        room * Strip::members / c.member / l.a.sources_met(1, all.a) / l.b.sources_met(1, all.b);
    c.group = even_piece(all.group, std::min({wanted, most_groups, affordable}));
    if (l.a.taps > 1 && l.b.taps > 1) c.a = even_piece(all.a, static_cast<int>(std::sqrt(left())));
  } else if (l.a.taps > 1) {
    c.a = even_piece(all.a, std::min(l.a.taps + 1, left() / std::min(all.b, warp_size / 2)));
  }
  const auto fill = [&](int& extent, int size, int most) {
    const int before = std::exchange(extent, 1);
    extent = std::max(before, even_piece(size, std::min(most, left())));
  };
  fill(c.b, all.b, room);
  fill(c.a, all.a, room);
  fill(c.n, all.n, room);
  fill(c.group, all.group, most_groups);
  return c;
}

/// Numbers the tiles of a few groups, in an order that keeps their overlap in the cache.
class tile_order {
 public:
  tile_order() = default;
  template <class Layer>
  tile_order(const Layer& l, const tile& t)
      : tile_(t),
        classes_(l.rows.classes),
        b_(pieces(l.target.sizes.b, t.columns.b)),
        rows_(pieces(l.rows.class_rows, t.rows)),
        a_(pieces(l.target.sizes.a, t.columns.a)),
        count_(classes_.value() * b_.value() * rows_.value() * a_.value() *
               pieces(l.target.sizes.n, t.columns.n)) {}

  GRADKERN_HOST_DEVICE index_t count() const { return count_; }
  GRADKERN_HOST_DEVICE const tile& shape() const { return tile_; }

  /// Where a tile starts.
  struct corner {
    cell target, source;
    int target_row;
    reach row;
  };

  __device__ __forceinline__ corner at(const geometry& g, int group_tile, int i) const {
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
  tile tile_;
  divisor classes_, b_, rows_, a_;
  index_t count_ = 0;
};

/// The largest tile within `limits` that leaves enough blocks, if any tile fits the device.
/// `bytes(tile)` is its shared memory.
template <class Strip, class Layer, class Bytes>
std::optional<tile> choose_tile(const Layer& l, const tile_limits& limits,
                                const device_limits& device, const Bytes& bytes) {
  const int strips = pieces(l.rows.class_rows, Strip::rows);
  const index_t columns = l.target.sizes.count() * l.rows.classes;
  const index_t enough = index_t{2} * device.multiprocessors;
  for (int room = limits.columns;; room /= 2) {
    tile t{spread_columns<Strip>(l, room, limits)};
    for (int most = std::max(limits.rows / Strip::rows, 1); most > 0; --most) {
      const int taken = even_piece(strips, most);
      t.rows = taken * Strip::rows;
      const bool is_busy = columns * pieces(strips, taken) >= enough * t.columns.count();
      if ((is_busy || taken == 1) && bytes(t) <= limits.shared_bytes) return t;
    }
    if (room <= 2 * warp_size && bytes(t) <= device.block_shared_bytes) return t;
    if (room < warp_size / 4) return std::nullopt;
  }
}

}  // namespace gradkern::detail::gpu::depthwise
