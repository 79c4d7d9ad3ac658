// The candidate tilings of the data pass, and their estimated times.
#pragma once

#include <array>

#include "gradkern/cuda/conv/wgmma/data_box.cuh"

namespace gradkern::detail::gpu::wgmma {

/// What is fixed when a data kernel is compiled.
struct data_variant {
  GRADKERN_HOST_DEVICE constexpr int channels() const {
    return marches ? columns / stacked_taps : columns;
  }

  int columns;
  bool marches;
};
inline constexpr std::array<data_variant, 7> data_variants{
    {{32, false}, {48, false}, {64, false}, {96, false}, {128, false}, {48, true}, {96, true}}};

inline constexpr int max_data_groups = 4;
// The sizes of the tables in a kernel's arguments.
inline constexpr int max_taps = 128;
inline constexpr int max_loads = 32;
inline constexpr int max_phases = 32;

/// The start of the arena has the barriers of the rings, of the writers and of the warpgroups'
/// turns, and then the bias.
inline constexpr int writers_barrier = 2 * ring_barrier_bytes;
inline constexpr int turn_barriers = writers_barrier + barrier_bytes;
inline constexpr int bias_offset = swizzle_period;
inline constexpr int data_header_bytes = 2 * swizzle_period;

/// How the phases are dealt out.
enum class phase_plan {
  apart,      ///< each has its own blocks
  one_patch,  ///< a block computes them all, from the same patches
};

struct data_tiling {
  const data_variant& variant() const {
    return data_variants[static_cast<std::size_t>(variant_index)];
  }
  int chunk_steps() const { return cell_bytes / step_bytes; }
  static int steps(const layer_outline& o) {
    return static_cast<int>(ceil_div(index_t{o.source_channels} * o.element_bytes, step_bytes));
  }
  int chunks(const layer_outline& o) const {
    return static_cast<int>(ceil_div(steps(o), chunk_steps()));
  }
  int slices(const layer_outline& o) const {
    return static_cast<int>(ceil_div(chunks(o), slice_chunks));
  }
  int column_blocks(const layer_outline& o) const {
    return static_cast<int>(ceil_div(o.target_channels, variant().channels()));
  }
  int phase_sets(const layer_outline& o) const {
    return phases == phase_plan::apart ? o.phases : 1;
  }
  /// Blocks of one *kind* have the same weights, and take turns at the tiles.
  index_t kinds(const layer_outline& o) const {
    return index_t{column_blocks(o)} * slices(o) * phase_sets(o);
  }

  /// The taps, of all phases or the largest, that are not side by side in the columns.
  int all_taps(const layer_outline& o) const {
    return o.all_taps / (variant().marches ? stacked_taps : 1);
  }
  int block_taps(const layer_outline& o) const {
    return phase_sets(o) == 1 ? all_taps(o) : static_cast<int>(o.taps[1] * o.taps[2] * o.taps[3]);
  }
  /// The packed weights of one tap and one step.
  int step_weight_bytes() const { return variant().columns * step_bytes; }

  /// A *tile* is a box, or when marching a `segment` of boxes that lie a dilation apart.
  ndhw<index_t> tile_counts(const layer_outline& o) const {
    ndhw<index_t> counts{};
    for (std::size_t i = 0; i < 4; ++i) counts[i] = ceil_div(o.targets[i], box.positions[i]);
    if (march != no_axis) {
      const index_t dilation = o.strides[march].per_tap;
      counts[march] = ceil_div(o.targets[march], segment * dilation) * dilation;
    }
    return counts;
  }
  index_t tiles(const layer_outline& o) const {
    const ndhw<index_t> counts = tile_counts(o);
    return counts[0] * counts[1] * counts[2] * counts[3];
  }
  /// As few blocks of each kind as end in the same number of turns.
  index_t blocks_of_kind(const layer_outline& o) const {
    return even_piece(tiles(o), std::max<index_t>(o.multiprocessors / kinds(o), 1));
  }
  /// The boxes that a tile multiplies.
  int planes() const { return march == no_axis ? 1 : segment + stacked_taps - 1; }

  /// Two warpgroups can keep the tensor cores busy only with the wider march. The others lag by a
  /// whole box, whose patches and weights must then stay.
  bool takes_turns() const {
    return variant().marches && variant().columns > 48 && box.groups == 4 && resident &&
           slice_chunks * box.patch.patches() < patches.slots;
  }

  int arena_bytes() const {
    return std::max(weights.end(),
                    patches.end() - patches.slot_bytes + box.cells_read() * cell_bytes);
  }

  /// Shares the arena between the rings, and says whether they fit. No choice here changes the
  /// packed weights or the order of a sum.
  bool lay_out(const layer_outline& o) {
    constexpr int most_patches = 8;
    constexpr int wanted_weights = 64 << 10;  // in flight, to hide the latency of L2
    patches = {0, data_header_bytes, box.patch.slot_bytes(cell_bytes)};
    const int least_patches = phases == phase_plan::one_patch ? slice_chunks + 1 : 2;
    const int space = o.arena_bytes - data_header_bytes;
    const index_t all_weights = index_t{block_taps(o)} * steps(o) * step_weight_bytes();
    resident = slices(o) == 1 && (tiles(o) > blocks_of_kind(o) || planes() > 1) &&
               all_weights + index_t{least_patches} * patches.slot_bytes <= space;
    const int slot = resident ? static_cast<int>(all_weights) : chunk_steps() * step_weight_bytes();
    const int kept = resident ? slot : std::min(wanted_weights, max_slots * slot);
    patches.slots =
        std::max(std::min((space - kept) / patches.slot_bytes, most_patches), least_patches);
    if (patches.slots > most_patches || patches.end() > o.arena_bytes) return false;
    weights = {ring_barrier_bytes, patches.end(), slot,
               resident ? 1 : std::min((o.arena_bytes - patches.end()) / slot, max_slots)};
    return (resident || weights.slots >= 3) && arena_bytes() <= o.arena_bytes;
  }

  template <class Visit>
  static void for_each(const layer_outline& o, const Visit& visit) {
    data_tiling t;
    for (t.march = 0; t.march < 4; ++t.march) {
      if (t.march != no_axis && !o.can_stack(t.march)) continue;
      for (const phase_plan plan : {phase_plan::apart, phase_plan::one_patch}) {
        if (plan == phase_plan::one_patch && (o.phases == 1 || o.has_empty_phase)) continue;
        t.phases = plan;
        for (int groups = 1; groups <= max_data_groups; ++groups) {
          const box_search boxes(o, groups, t.march, plan == phase_plan::one_patch);
          for (const data_box& found : boxes.found()) {
            t.box = found;
            if (found.patch.patches() * t.phase_sets(o) <= max_loads) t.for_each_width(o, visit);
          }
        }
      }
    }
  }

  int variant_index = 0;
  data_box box;
  std::size_t march = no_axis;
  int segment = 1;
  phase_plan phases = phase_plan::apart;
  int cell_bytes = 0;     // of a *chunk* of the source's channels
  int slice_chunks = 0;   // a *slice* is the chunks that one block sums
  bool resident = false;  // whether a block's weights fill one slot, once
  ring_layout patches, weights;
  double cycles = 0;

 private:
  template <class Visit>
  void for_each_width(const layer_outline& o, const Visit& visit) {
    for (variant_index = 0; variant_index < std::ssize(data_variants); ++variant_index) {
      if (variant().marches != (march != no_axis)) continue;
      if (variant().channels() > 32 && variant().channels() >= 2 * o.target_channels) continue;
      for (cell_bytes = step_bytes; cell_bytes <= 128 && chunk_steps() < 2 * steps(o);
           cell_bytes *= 2) {
        if (chunk_steps() > 1 || steps(o) < 4) for_each_cut(o, visit);
      }
    }
  }

  /// Where tiles are too few to fill the device, cuts the march into segments, or else the channels
  /// into slices.
  template <class Visit>
  void for_each_cut(const layer_outline& o, const Visit& visit) {
    const int chain = max_chain_steps / (block_taps(o) * chunk_steps());
    slice_chunks = static_cast<int>(even_piece(chunks(o), chain));
    segment = 1;
    if (march != no_axis) {
      segment = static_cast<int>(ceil_div(o.targets[march], o.strides[march].per_tap));
    }
    int& piece = march != no_axis ? segment : slice_chunks;
    for (const int whole = march != no_axis ? segment : chunks(o);;) {
      if (has_bounded_scratch(o) && lay_out(o)) {
        cycles = estimate(o);
        visit(*this);
      }
      const index_t enough = index_t{o.multiprocessors} * (march != no_axis ? 8 : 1);
      if (piece == 1 || tiles(o) * kinds(o) >= enough) return;
      piece = static_cast<int>(even_piece(whole, piece - 1 - piece / 5));
    }
  }

  /// Only a very long sum needs slices in a large target. That is left to the mma engine.
  bool has_bounded_scratch(const layer_outline& o) const {
    constexpr index_t most_partial_sums = 1 << 25;
    const index_t positions = o.targets[0] * o.targets[1] * o.targets[2] * o.targets[3] * o.phases;
    return slices(o) == 1 || positions * o.target_channels <= most_partial_sums / slices(o);
  }

  double estimate(const layer_outline& o) const {
    const index_t blocks = blocks_of_kind(o) * kinds(o);
    const auto boxes = static_cast<double>(ceil_div(tiles(o), blocks_of_kind(o)) * planes());
    const int columns = variant().columns;
    const int passes = o.phases / phase_sets(o);

    // For one box. A warpgroup's `own_time` is what it would take with the tensor cores to itself.
    const double own_steps = block_taps(o) * std::min(slice_chunks * chunk_steps(), steps(o));
    const double loads = slice_chunks * box.patch.patches();
    const double cells = loads * box.patch.cells();
    const double streamed = resident ? 0 : own_steps * step_weight_bytes();
    const double stored = 1.0 * passes * volume_of(box.positions) * variant().channels() *
                          (slices(o) > 1 ? 4 : o.element_bytes);
    const double own_time = own_steps * product_cycles(columns) +
                            passes * (760 + 6.3 * variant().channels() + 380 * loads) +
                            (resident ? 0 : 130 * block_taps(o) * slice_chunks);
    const double traffic = (cells * (cell_bytes + 46) + 0.46 * streamed + 2.2 * stored) *
                           std::max(1 / 63.0, o.busy(blocks) / 44);
    const double each =
        overlapped(tensor_cycles(own_steps * box.groups, columns, cells * cell_bytes + streamed),
                   own_time, traffic);

    const double ends =
        4000 + (patches.slot_bytes + (resident ? weights.slot_bytes : 0)) / 43.0 + stored / 29;
    const double joining = slices(o) > 1 ? 4500 + boxes * stored * o.busy(blocks) / 7 : 0;
    return o.waves(blocks) * (ends + boxes * each + joining);
  }
};

}  // namespace gradkern::detail::gpu::wgmma
