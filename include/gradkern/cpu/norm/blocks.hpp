// Schedules instance, group and batch norm, whose sets are groups of channels.
//
// A *block* is some whole sets of one sample. It is cut into *parts*, each of one tile's channels
// at one *chunk* of the positions. Parts are numbered along the positions first, so that in either
// layout they run through memory in order, which the hardware's prefetcher needs.
//
//     for each block:
//       prepare its terms
//       for each part: reduce it, and join its totals to the block's
//       conclude: from the totals to the terms of the map
//       for each part: map it
//
// With blocks enough, one task does all that for a block, whose second read may then hit the cache.
// With few, as in a batch of one that is channels-last, each step is shared out by itself. The
// parts depend on the problem alone and are joined in order, so both ways give the same bits.
#pragma once

#include <algorithm>

#include "gradkern/cpu/norm/tiles.hpp"
#include "gradkern/cpu/threads.hpp"

namespace gradkern::detail::norms {

struct block {
  index_t sample;
  interval channels;
};

struct block_part {
  interval channels;  // within the block
  interval positions;
};

/// The sizes of blocks, chunks and tiles.
struct blocking {
  blocking(const cell_grid& grid, index_t group, bool channel_lanes, index_t lanes) {
    constexpr index_t tile_cells = 8192;
    constexpr index_t widest = 512;
    const index_t positions = grid.positions();
    const index_t row = grid.axes[0].size;
    // Channels-first, a block is as small as can be while its rows make long runs in memory.
    const index_t wanted =
        channel_lanes ? widest
                      : std::min(std::max(task_cells / positions, tile_cells / row), widest);
    const index_t unit = channel_lanes && group == 1 ? lanes : group;
    channels = std::min(even_piece(grid.channels.size, wanted, unit), grid.channels.size);
    if (channel_lanes) {
      tile_channels = even_piece(channels, widest, lanes);
      tile_positions = std::clamp<index_t>(tile_cells / tile_channels, 16, 512);
    } else {
      tile_positions = std::min(row, tile_cells);
      tile_channels = std::clamp<index_t>(tile_cells / tile_positions, 1, channels);
    }
    chunk = round_up(std::max(ceil_div(task_cells, tile_channels), ceil_div(positions, max_chunks)),
                     tile_positions);
    chunks = ceil_div(positions, chunk);
    parts = chunks * ceil_div(channels, tile_channels);
  }

  index_t channels, chunk, chunks, parts;
  index_t tile_channels, tile_positions;
};

/// The steps that a pass takes on a block. Its terms and totals are numbered from the block's first
/// channel. `memory` is a worker's own.
template <class S>
class block_pass {
 public:
  virtual ~block_pass() = default;

  virtual void prepare(const block& b, const line_terms<S>& terms) const = 0;
  /// Adds a tile to the totals of its own channels, which cover `known` positions.
  virtual void reduce(const tile& t, const line_terms<S>& terms, index_t known, line_totals totals,
                      scratch memory) const = 0;
  /// Adds the totals of `fresh` positions to those of `known` others.
  virtual void join(line_totals totals, index_t known, line_totals more, index_t fresh,
                    index_t channels) const = 0;
  virtual void conclude(const block& b, line_totals totals, const line_terms<S>& terms) const = 0;
  virtual void map(const tile& t, const line_terms<S>& terms, scratch memory) const = 0;

  bool reduces = true;
  bool maps = true;
  bool through_moments = false;
};

template <class T, class Arch>
class block_schedule {
  using S = accumulator_t<T>;

 public:
  /// The grid must have cells. Reserves its memory in `layout`.
  block_schedule(const char* operation, const cpu& on, const cell_grid& grid, index_t group,
                 bool streams, scratch_layout& layout)
      : grid_(grid),
        sizes_(grid, group, tiling<T, Arch>::suits_channel_lanes(grid), simd<T, Arch>::lanes),
        per_sample_(ceil_div(grid.channels.size, sizes_.channels)),
        blocks_(grid.samples.size * per_sample_),
        workers_(operation, on, std::min(blocks_ * sizes_.parts, grid.cells() / task_cells)),
        by_blocks_(sizes_.parts == 1 || blocks_ >= 4 * workers_.size() ||
                   blocks_ % workers_.size() == 0),
        tiles_(grid, tiling<T, Arch>::suits_channel_lanes(grid), sizes_.tile_channels,
               sizes_.tile_positions, streams, own_layout_),
        of_blocks_(sizes_.channels, by_blocks_ ? 1 : blocks_, by_blocks_ ? own_layout_ : layout),
        of_parts_(sizes_.tile_channels, by_blocks_ ? 1 : blocks_ * sizes_.parts,
                  by_blocks_ ? own_layout_ : layout),
        own_(layout.reserve_for_workers<std::byte>(own_layout_.bytes(), workers_.size())) {}

  const tiling<T, Arch>& tiles() const { return tiles_; }

  void run(const block_pass<S>& pass, scratch memory) const {
    by_blocks_ ? run_by_blocks(pass, memory) : run_by_steps(pass, memory);
  }

 private:
  void run_by_blocks(const block_pass<S>& pass, scratch memory) const {
    for_each_writer(workers_, blocks_, [&](index_t number, int worker) {
      const scratch own(memory(own_, worker));
      const block b = block_at(number);
      const line_terms<S> terms = of_blocks_.zeroed_terms(own, pass.through_moments);
      const line_totals totals = of_blocks_.zeroed_totals(own);
      pass.prepare(b, terms);
      for (index_t i = 0; pass.reduces && i < sizes_.parts; ++i) {
        const block_part part = part_of(b, i);
        reduce(pass, b, part, terms, of_parts_.zeroed_totals(own), own);
        join(pass, part, totals, of_parts_.totals(own));
      }
      pass.conclude(b, totals, terms);
      for (index_t i = 0; pass.maps && i < sizes_.parts; ++i)
        map(pass, b, part_of(b, i), terms, own);
    });
  }

  void run_by_steps(const block_pass<S>& pass, scratch memory) const {
    const index_t parts = sizes_.parts;
    const auto terms_of = [&](index_t number) {
      return of_blocks_.terms(memory, pass.through_moments, number);
    };
    for (index_t number = 0; number < blocks_; ++number) {
      pass.prepare(block_at(number), of_blocks_.zeroed_terms(memory, pass.through_moments, number));
    }
    workers_.for_each(pass.reduces ? blocks_ * parts : 0, [&](index_t task, int worker) {
      const block b = block_at(task / parts);
      reduce(pass, b, part_of(b, task % parts), terms_of(task / parts),
             of_parts_.zeroed_totals(memory, task), scratch(memory(own_, worker)));
    });
    workers_.for_each(blocks_, [&](index_t number, int /*worker*/) {
      const block b = block_at(number);
      const line_totals totals = of_blocks_.zeroed_totals(memory, number);
      for (index_t i = 0; pass.reduces && i < parts; ++i) {
        join(pass, part_of(b, i), totals, of_parts_.totals(memory, number * parts + i));
      }
      pass.conclude(b, totals, terms_of(number));
    });
    for_each_writer(workers_, pass.maps ? blocks_ * parts : 0, [&](index_t task, int worker) {
      const block b = block_at(task / parts);
      map(pass, b, part_of(b, task % parts), terms_of(task / parts), scratch(memory(own_, worker)));
    });
  }

  void reduce(const block_pass<S>& pass, const block& b, const block_part& part,
              const line_terms<S>& terms, line_totals totals, scratch own) const {
    for_each_tile(b, part, [&](const tile& t) {
      pass.reduce(t, terms.from(part.channels.begin), t.positions.begin - part.positions.begin,
                  totals, own);
    });
  }

  static void join(const block_pass<S>& pass, const block_part& part, line_totals totals,
                   line_totals of_part) {
    if (part.channels.empty()) return;
    pass.join(totals.from(part.channels.begin), part.positions.begin, of_part,
              part.positions.size(), part.channels.size());
  }

  void map(const block_pass<S>& pass, const block& b, const block_part& part,
           const line_terms<S>& terms, scratch own) const {
    for_each_tile(b, part,
                  [&](const tile& t) { pass.map(t, terms.from(part.channels.begin), own); });
  }

  void for_each_tile(const block& b, const block_part& part,
                     callback<void(const tile&)> visit) const {
    if (part.channels.empty()) return;  // as in a sample's last block, which may be narrower
    const index_t first = b.channels.begin;
    tiles_.for_each(b.sample, {first + part.channels.begin, first + part.channels.end},
                    part.positions, visit);
  }

  block block_at(index_t number) const {
    return {number / per_sample_,
            piece(number % per_sample_, sizes_.channels, grid_.channels.size)};
  }
  block_part part_of(const block& b, index_t number) const {
    return {piece(number / sizes_.chunks, sizes_.tile_channels, b.channels.size()),
            piece(number % sizes_.chunks, sizes_.chunk, grid_.positions())};
  }

  const cell_grid& grid_;
  blocking sizes_;
  index_t per_sample_, blocks_;
  team workers_;
  bool by_blocks_;
  scratch_layout own_layout_;
  tiling<T, Arch> tiles_;
  line_arrays<S, Arch> of_blocks_, of_parts_;
  slot<std::byte> own_;
};

}  // namespace gradkern::detail::norms
