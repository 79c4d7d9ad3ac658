// Schedules instance, group and batch norm, whose sets are groups of channels.
//
// A *block* is some whole sets of one sample, and a *chunk* is some of its positions:
//
//     for each block:
//       prepare its terms
//       for each chunk: reduce it, and join its totals to the block's
//       conclude: from the totals to the terms of the map
//       for each chunk: map it
//
// With blocks enough, one task does all that for a block, whose second read may then hit the cache.
// With few, as in a batch of one that is channels-last, each step is shared out by itself. The
// chunks depend on the problem alone and are joined in order, so both ways give the same bits.
#pragma once

#include <algorithm>

#include "gradkern/cpu/norm/tiles.hpp"
#include "gradkern/cpu/threads.hpp"

namespace gradkern::detail::norms {

struct block {
  index_t sample;
  interval channels;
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
        channel_lanes ? widest : std::min(std::max(task_cells / positions, 2048 / row), widest);
    const index_t unit = channel_lanes && group == 1 ? lanes : group;
    channels = std::min(even_piece(grid.channels.size, wanted, unit), grid.channels.size);
    if (channel_lanes) {
      tile_channels = even_piece(channels, widest, lanes);
      tile_positions = std::clamp<index_t>(tile_cells / tile_channels, 16, 64);
    } else {
      tile_positions = std::min(row, 128 * lanes);
      tile_channels = std::clamp<index_t>(tile_cells / tile_positions, 1, channels);
    }
    chunk = round_up(std::max(ceil_div(task_cells, channels), ceil_div(positions, max_chunks)),
                     tile_positions);
    chunks = ceil_div(positions, chunk);
  }

  index_t channels, chunk, chunks;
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
                 scratch_layout& layout)
      : grid_(grid),
        sizes_(grid, group, tiling<T, Arch>::has_channel_lanes(grid), simd<T, Arch>::lanes),
        per_sample_(ceil_div(grid.channels.size, sizes_.channels)),
        blocks_(grid.samples.size * per_sample_),
        workers_(operation, on, std::min(blocks_ * sizes_.chunks, grid.cells() / task_cells)),
        by_blocks_(sizes_.chunks == 1 || blocks_ >= 4 * workers_.size() ||
                   blocks_ % workers_.size() == 0),
        tiles_(grid, sizes_.tile_channels, sizes_.tile_positions, own_layout_),
        of_blocks_(sizes_.channels, by_blocks_ ? 1 : blocks_, by_blocks_ ? own_layout_ : layout),
        of_chunks_(sizes_.channels, by_blocks_ ? 1 : blocks_ * sizes_.chunks,
                   by_blocks_ ? own_layout_ : layout),
        own_(layout.reserve_for_workers<std::byte>(own_layout_.bytes(), workers_.size())) {}

  const tiling<T, Arch>& tiles() const { return tiles_; }

  void run(const block_pass<S>& pass, scratch memory) const {
    by_blocks_ ? run_by_blocks(pass, memory) : run_by_steps(pass, memory);
  }

 private:
  void run_by_blocks(const block_pass<S>& pass, scratch memory) const {
    workers_.for_each(blocks_, [&](index_t number, int worker) {
      const scratch own(memory(own_, worker));
      const block b = block_at(number);
      const line_terms<S> terms = of_blocks_.zeroed_terms(own, pass.through_moments);
      const line_totals totals = of_blocks_.zeroed_totals(own);
      pass.prepare(b, terms);
      for (index_t chunk = 0; pass.reduces && chunk < sizes_.chunks; ++chunk) {
        reduce(pass, b, chunk, terms, of_chunks_.zeroed_totals(own), own);
        join(pass, b, chunk, totals, of_chunks_.totals(own));
      }
      pass.conclude(b, totals, terms);
      // The last chunks are the likeliest to be still in cache.
      for (index_t chunk = sizes_.chunks; pass.maps && chunk-- > 0;)
        map(pass, b, chunk, terms, own);
    });
  }

  void run_by_steps(const block_pass<S>& pass, scratch memory) const {
    const index_t chunks = sizes_.chunks;
    const auto terms_of = [&](index_t number) {
      return of_blocks_.terms(memory, pass.through_moments, number);
    };
    for (index_t number = 0; number < blocks_; ++number) {
      pass.prepare(block_at(number), of_blocks_.zeroed_terms(memory, pass.through_moments, number));
    }
    workers_.for_each(pass.reduces ? blocks_ * chunks : 0, [&](index_t task, int worker) {
      reduce(pass, block_at(task / chunks), task % chunks, terms_of(task / chunks),
             of_chunks_.zeroed_totals(memory, task), scratch(memory(own_, worker)));
    });
    workers_.for_each(blocks_, [&](index_t number, int /*worker*/) {
      const line_totals totals = of_blocks_.zeroed_totals(memory, number);
      for (index_t chunk = 0; pass.reduces && chunk < chunks; ++chunk) {
        join(pass, block_at(number), chunk, totals,
             of_chunks_.totals(memory, number * chunks + chunk));
      }
      pass.conclude(block_at(number), totals, terms_of(number));
    });
    workers_.for_each(pass.maps ? blocks_ * chunks : 0, [&](index_t task, int worker) {
      map(pass, block_at(task / chunks), task % chunks, terms_of(task / chunks),
          scratch(memory(own_, worker)));
    });
  }

  void reduce(const block_pass<S>& pass, const block& b, index_t chunk, const line_terms<S>& terms,
              line_totals totals, scratch own) const {
    const interval positions = positions_of(chunk);
    tiles_.for_each(b.sample, b.channels, positions, [&](const tile& t) {
      const index_t line = t.channels.begin - b.channels.begin;
      pass.reduce(t, terms.from(line), t.positions.begin - positions.begin, totals.from(line), own);
    });
  }

  void join(const block_pass<S>& pass, const block& b, index_t chunk, line_totals totals,
            line_totals more) const {
    const interval positions = positions_of(chunk);
    pass.join(totals, positions.begin, more, positions.size(), b.channels.size());
  }

  void map(const block_pass<S>& pass, const block& b, index_t chunk, const line_terms<S>& terms,
           scratch own) const {
    tiles_.for_each(b.sample, b.channels, positions_of(chunk), [&](const tile& t) {
      pass.map(t, terms.from(t.channels.begin - b.channels.begin), own);
    });
  }

  block block_at(index_t number) const {
    return {number / per_sample_,
            piece(number % per_sample_, sizes_.channels, grid_.channels.size)};
  }
  interval positions_of(index_t chunk) const {
    return piece(chunk, sizes_.chunk, grid_.positions());
  }

  const cell_grid& grid_;
  blocking sizes_;
  index_t per_sample_, blocks_;
  team workers_;
  bool by_blocks_;
  scratch_layout own_layout_;
  tiling<T, Arch> tiles_;
  line_arrays<S, Arch> of_blocks_, of_chunks_;
  slot<std::byte> own_;
};

}  // namespace gradkern::detail::norms
