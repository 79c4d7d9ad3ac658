// Divides rows among blocks and threads, for each of the two kernels.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstdlib>

#include "gradkern/cuda/softmax/online.cuh"
#include "gradkern/cuda/softmax/packed.cuh"

namespace gradkern::detail::gpu::rowwise {

/// The least `b` for which 2^b is `count` or more.
inline int bits_for(index_t count) {
  return static_cast<int>(std::bit_width(static_cast<std::uint64_t>(count - 1)));
}

/// Whether neighbouring rows lie closer together than the neighbours in a row.
inline bool lie_side_by_side(const softmax_rows& rows) {
  return rows.across().size > 1 &&
         std::abs(rows.across().strides[2]) < std::abs(rows.along().strides[2]);
}

template <class T, softmax_op Op>
packed_rows<T> plan_packed(const softmax_problem<T, Op>& p, const device_limits& device) {
  constexpr index_t tile_bytes = 24 << 10;
  constexpr index_t element = sizeof(T);
  const index_t tile = tile_bytes / element / formula_for<T, Op>::inputs;
  const index_t length = p.rows.along().size;
  const index_t count = p.rows.across().size;
  // Groups as small as the tile allows, unless many of a warp's rows would then start in one bank.
  const int for_banks = std::countr_zero(static_cast<std::uint64_t>(length * element)) - 3;
  const int bits =
      std::max(bits_for(ceil_div(length * packed_threads, tile)), std::min(for_banks, 5));
  const index_t groups = packed_threads >> bits;
  const index_t to_fill_device = count / (groups * 8 * device.multiprocessors);
  const index_t rounds = std::clamp<index_t>(to_fill_device, 1, tile / (groups * length));
  return {{p.start.in[0], p.start.in[1]},    p.start.out,      count, static_cast<int>(length),
          static_cast<int>(rounds * groups), {1 << bits, bits}};
}

/// The rows, with those that share a unit counted as one.
template <unit Unit, class T, softmax_op Op>
row_set<T> rows_in_units(const softmax_problem<T, Op>& p) {
  const softmax_axis& across = p.rows.across();
  const index_t in_sheet = ceil_div(across.size, unit_traits<T, Unit>::rows);
  row_set<T> rows{};
  rows.in[0] = p.start.in[0];
  rows.in[1] = p.start.in[1];
  rows.out = p.start.out;
  rows.count = p.rows.sheets() * in_sheet;
  rows.length = p.rows.along().size;
  rows.sheet_rows = across.size;
  for (const softmax_axis& axis : p.rows.others()) {
    rows.others[rows.rank++] = {axis.size, {axis.strides[0], axis.strides[1], axis.strides[2]}};
  }
  rows.others[0].size = in_sheet;
  for (std::size_t i = 0; i < 3; ++i) {
    rows.steps[i] = p.rows.along().strides[i];
    rows.spread[i] = across.strides[i] * in_sheet;
    if (Unit == unit::across) rows.others[0].strides[i] = packet_size<T>;
  }
  return rows;
}

/// Plans and launches `transform_rows`: once for whole rows, or twice for chunks.
template <class Formula, unit Unit>
class online_job {
  using element = element_of<Formula>;
  using traits = unit_traits<element, Unit>;

 public:
  template <softmax_op Op>
  online_job(const softmax_problem<element, Op>& p, const device_limits& device)
      : rows_(rows_in_units<Unit>(p)),
        units_(Unit == unit::along ? rows_.length / traits::width : rows_.length) {
    if (Unit == unit::along) {
      plan_.has_edges = !all_aligned();
    } else if (Unit == unit::across || lie_side_by_side(p.rows)) {
      constexpr index_t packets_in_line = 8;  // of 128 bytes
      const index_t most = traits::is_packet ? packets_in_line : warp_size;
      plan_.group.interleave_bits = bits_for(std::min(rows_.others[0].size.value(), most));
    }
    form_groups(traits::max_threads);
    // The fewer the rows, the sooner whole ones would leave multiprocessors idle.
    if (fragments() > std::clamp<index_t>(6 * tiles() / device.multiprocessors, 2, 16)) {
      cut_into_chunks(device);
    } else {
      keep_whole(device);
    }
  }

  void run(const char* operation, const cuda& on, const Formula& formula) const {
    const index_t chunks = plan_.chunks.value();
    scratch_layout layout;
    const auto parts =
        layout.reserve<summary_of<element, Unit>>(chunks > 1 ? rows_.count * chunks : 0);
    enqueue(operation, on, layout, [&](const queue& work) {
      const auto launch = [&](softmax_stage todo) {
        work.launch(transform_rows<Formula, Unit, element>,
                    {tiles() * chunks, plan_.threads, plan_.shared_unit_bytes + exchange_bytes()},
                    formula, rows_, plan_, todo, work(parts));
      };
      if (chunks > 1) launch(softmax_stage::summarise);
      launch(chunks > 1 ? softmax_stage::write : softmax_stage::both);
    });
  }

 private:
  index_t tiles() const { return ceil_div(rows_.count, plan_.groups); }
  index_t fragments() const { return ceil_div(units_, traits::depth * plan_.group.size); }
  index_t exchange_bytes() const {
    return 2 * plan_.group.exchanged(traits::rows) * index_t{sizeof(accumulator_t<element>)};
  }

  bool all_aligned() const {
    return is_aligned(rows_.out) && rows_.length % traits::width == 0 &&
           std::all_of(rows_.others, rows_.others + rows_.rank,
                       [](const row_axis& axis) { return axis.strides[2] % traits::width == 0; });
  }

  /// Groups just large enough to hold a row in one fragment, if a block can have that many threads.
  void form_groups(index_t most_threads) {
    constexpr int small_block = 128;
    row_threads& group = plan_.group;
    index_t threads = ceil_div(units_, traits::depth);
    if (Unit == unit::along) {
      // Each element of a row's edges needs a thread, and a group's packets should fill a sector or
      // two.
      threads = std::max<index_t>(threads, plan_.has_edges ? 2 * traits::width - 2
                                           : units_ < 8    ? 2
                                                           : 4);
    }
    threads = std::min(threads, most_threads >> group.interleave_bits);
    const int in_warp = warp_size >> group.interleave_bits;
    group.size_bits = bits_for(threads);
    group.size =
        threads > in_warp ? static_cast<int>(round_up(threads, in_warp)) : 1 << group.size_bits;
    plan_.threads = threads > in_warp ? group.reach() : small_block;
    plan_.groups = plan_.threads / group.size;
  }

  /// Gives a group a whole row, and keeps as much of it in shared memory as will fit.
  void keep_whole(const device_limits& device) {
    plan_.fragments = static_cast<int>(fragments());
    if (!traits::is_packet || plan_.fragments == 1) return;
    const index_t line = plan_.threads * index_t{Formula::inputs * sizeof(typename traits::bits)};
    // L1 is what shared memory leaves, and loads in flight need room there.
    constexpr index_t left_to_cache = 32 << 10;
    const index_t spare_bytes = device.block_shared_bytes - left_to_cache - exchange_bytes();
    const index_t past_registers = ceil_div(units_, plan_.group.size) - traits::depth;
    plan_.shared_units = static_cast<int>(std::min(past_registers, spare_bytes / line));
    plan_.shared_unit_bytes = static_cast<int>(plan_.shared_units * line);
  }

  void cut_into_chunks(const device_limits& device) {
    constexpr index_t chunk_threads = 256;
    constexpr index_t chunk_waves = 16;
    form_groups(chunk_threads);
    // Enough blocks to keep the device evenly busy, and running sums too short to lose accuracy.
    const index_t even =
        std::min<index_t>(fragments() * tiles() / (chunk_waves * device.multiprocessors), 32);
    // Each chunk reads the summaries of all the others, which must stay less work than its own.
    const auto root = static_cast<index_t>(std::sqrt(static_cast<double>(units_)));
    const index_t least = ceil_div(3 * root, traits::depth * plan_.group.size);
    plan_.fragments = static_cast<int>(even_piece(fragments(), std::max(even, least)));
    plan_.chunks = ceil_div(fragments(), plan_.fragments);
  }

  row_set<element> rows_;
  index_t units_;  // in a row
  online_plan plan_;
};

}  // namespace gradkern::detail::gpu::rowwise
