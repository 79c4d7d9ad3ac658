// Chooses a softmax kernel, and divides the rows among its threads.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstdlib>

#include "gradkern/cuda/softmax/batched.cuh"
#include "gradkern/cuda/softmax/packed.cuh"

namespace gradkern::detail::gpu::rowwise {

/// The least `b` for which 2^b is `count` or more.
inline int bits_for(index_t count) {
  return static_cast<int>(std::bit_width(static_cast<std::uint64_t>(count - 1)));
}

inline index_t count_rows(const softmax_rows& rows) {
  return rows.sheets() * rows.across().size;
}

inline bool has_stride(const softmax_axis& axis, index_t stride) {
  return std::ranges::all_of(axis.strides, [&](index_t each) { return each == stride; });
}

// ---- Packed rows

template <class Formula, class T, softmax_op Op>
void run_packed(const queue& work, const Formula& formula, const softmax_problem<T, Op>& p) {
  constexpr index_t element = sizeof(T);
  const index_t tile_bytes = 24 << 10;
  const index_t length = p.rows.along().size;
  const index_t tile = tile_bytes / element / Formula::inputs;
  // Teams as small as the tile allows, unless many of a warp's rows would then start in one bank.
  const int for_banks = std::countr_zero(static_cast<std::uint64_t>(length * element)) - 3;
  const team_shape team{
      std::clamp(std::max(bits_for(ceil_div(length * packed_threads, tile)), for_banks), 0, 5)};
  const index_t teams = packed_threads >> team.size_bits;
  const index_t count = count_rows(p.rows);
  const index_t rounds = std::max<index_t>(
      std::min(tile / (teams * length), count / (teams * 8 * work.device().multiprocessors)), 1);
  const packed_rows<T> rows{
      {p.start.in[0], p.start.in[1]},   p.start.out, count, static_cast<int>(length),
      static_cast<int>(rounds * teams), team};
  work.launch(transform_packed_rows<Formula, T>,
              {ceil_div(count, rows.per_block), packed_threads,
               Formula::inputs * rows.tile_size() * element},
              formula, rows);
}

// ---- Batched rows

template <unit Unit, class T, softmax_op Op>
row_set<T> rows_in_units(const softmax_problem<T, Op>& p) {
  constexpr index_t side_by_side = unit_traits<T, Unit>::rows;
  const auto& steps = p.rows.along().strides;
  row_set<T> rows{{p.start.in[0], p.start.in[1]},
                  p.start.out,
                  count_rows(p.rows) / side_by_side,
                  p.rows.along().size,
                  {steps[0], steps[1], steps[2]},
                  0,
                  {}};
  for (const softmax_axis& axis : p.rows.others()) {
    const index_t merged = rows.rank == 0 ? side_by_side : 1;
    const auto& strides = axis.strides;
    rows.others[rows.rank++] = {axis.size / merged,
                                {strides[0] * merged, strides[1] * merged, strides[2] * merged}};
  }
  return rows;
}

/// A launch, or two, of `transform_rows`.
template <class Formula, unit Unit>
class batched_job {
  using element = typename Formula::element;
  using traits = unit_traits<element, Unit>;
  using values = batch<Formula, Unit>;

 public:
  template <softmax_op Op>
  batched_job(const softmax_problem<element, Op>& p, const device_limits& device)
      : rows_(rows_in_units<Unit>(p)) {
    const index_t units = Unit == unit::along ? rows_.length / traits::width : rows_.length;
    form_teams(units, traits::max_threads);
    const bool too_few = batches(units) > 2 && 2 * tiles() < device.multiprocessors;
    if (too_few || batches(units) > 16) {
      cut_into_chunks(units, device);
    } else {
      plan_.batches = static_cast<int>(batches(units));
      const int resident = traits::max_threads / plan_.threads;
      const index_t room = (device.block_shared_bytes + 1024) / resident - 1024 - shared_bytes();
      plan_.stashed = static_cast<int>(
          std::min<index_t>(plan_.batches - 1, room / (plan_.threads * index_t{sizeof(values)})));
    }
  }

  /// The scalars of scratch memory that `launch` needs.
  index_t scratch() const {
    const index_t chunks = plan_.chunks.value();
    return chunks > 1 ? rows_.count * chunks * 2 * traits::rows : 0;
  }

  void launch(const queue& work, const Formula& formula, accumulator_t<element>* scratch) const {
    const auto run_stage = [&](stage todo) {
      work.launch(transform_rows<Formula, Unit, element>,
                  {tiles() * plan_.chunks.value(), plan_.threads, shared_bytes()}, formula, rows_,
                  plan_, todo, reinterpret_cast<summary_of<element, Unit>*>(scratch));
    };
    if (plan_.chunks.value() == 1) return run_stage(stage::both);
    run_stage(stage::summarise);
    run_stage(stage::write);
  }

 private:
  index_t tiles() const { return ceil_div(rows_.count, plan_.threads >> plan_.team.size_bits); }
  index_t batches(index_t units) const {
    return ceil_div(units, traits::depth << plan_.team.size_bits);
  }
  index_t shared_bytes() const {
    const index_t exchanged = 2 * plan_.team.exchanged(plan_.threads, traits::rows);
    return plan_.stash_bytes<values>() + exchanged * index_t{sizeof(accumulator_t<element>)};
  }

  /// Teams just large enough to hold a row in one batch each, if a block has that many threads.
  void form_teams(index_t units, int most_threads) {
    team_shape& team = plan_.team;
    const row_axis& nearest = rows_.others[0];
    index_t members = ceil_div(units, traits::depth);
    if (Unit == unit::along) {
      plan_.has_ends = !all_aligned();
      // Two packets make a sector, and each of a row's loose elements needs a member.
      members = std::max<index_t>(members, plan_.has_ends ? 2 * traits::width - 2 : 2);
    } else if (Unit == unit::across || std::abs(nearest.strides[2]) < std::abs(rows_.steps[2])) {
      const int most_abreast = Unit == unit::across ? 8 : warp_size;
      team.abreast_bits = bits_for(std::min<index_t>(nearest.size.value(), most_abreast));
    }
    team.size_bits = std::min(bits_for(members), bits_for(most_threads) - team.abreast_bits);
    plan_.threads = std::max(team.reach(), 128);
  }

  bool all_aligned() const {
    return is_aligned(rows_.out) && rows_.length % traits::width == 0 &&
           std::all_of(rows_.others, rows_.others + rows_.rank,
                       [](const row_axis& axis) { return axis.strides[2] % traits::width == 0; });
  }

  void cut_into_chunks(index_t units, const device_limits& device) {
    form_teams(units, 256);
    const index_t all = batches(units);
    // Enough blocks to keep the device evenly busy, and running sums too short to lose accuracy.
    const index_t even = std::min<index_t>(all * tiles() / (32 * device.multiprocessors), 32);
    // Each chunk reads the summaries of all the others, which must stay less work than its own.
    const auto root = static_cast<index_t>(std::sqrt(static_cast<double>(units)));
    plan_.batches = static_cast<int>(even_piece(all, std::max(even, batches(root))));
    plan_.chunks = ceil_div(all, plan_.batches);
  }

  row_set<element> rows_;
  batched_plan plan_;
};

// ---- The choice

/// Whether the three operands are misaligned alike in every row.
template <class T, softmax_op Op>
bool strides_agree(const softmax_problem<T, Op>& p) {
  return std::ranges::all_of(p.rows.others(), [](const softmax_axis& axis) {
    return (axis.strides[0] - axis.strides[2]) % packet_size<T> == 0 &&
           (axis.strides[1] - axis.strides[2]) % packet_size<T> == 0;
  });
}

template <class T, softmax_op Op>
bool has_packets_across(const softmax_problem<T, Op>& p) {
  const auto keeps_alignment = [](const softmax_axis& axis) {
    return std::ranges::all_of(axis.strides, [](index_t s) { return s % packet_size<T> == 0; });
  };
  return has_stride(p.rows.across(), 1) && p.rows.across().size % packet_size<T> == 0 &&
         keeps_alignment(p.rows.along()) &&
         std::ranges::all_of(p.rows.others().subspan(1), keeps_alignment);
}

/// Runs `job` if the pointers are `fit` for it, and else goes element by element. The scratch is
/// enough for both, since `workspace_size` may be asked with other pointers.
template <unit Unit, class Formula, class T, softmax_op Op>
void run_batched(const cuda& on, const Formula& formula, const softmax_problem<T, Op>& p,
                 bool fit) {
  const device_limits& device = current_device(p.operation);
  const batched_job<Formula, Unit> wide(p, device);
  const batched_job<Formula, unit::element> plain(p, device);
  scratch_layout layout;
  const bool asked = workspace_access::tally(on.workspace) != nullptr;
  const auto parts =
      layout.reserve<accumulator_t<T>>(asked ? std::max(wide.scratch(), plain.scratch())
                                       : fit ? wide.scratch()
                                             : plain.scratch());
  enqueue(p.operation, on, layout, [&](const queue& work) {
    fit ? wide.launch(work, formula, work(parts)) : plain.launch(work, formula, work(parts));
  });
}

}  // namespace gradkern::detail::gpu::rowwise

namespace gradkern::detail {

template <class T, softmax_op Op>
void run(const cuda& on, const softmax_problem<T, Op>& p) {
  namespace rowwise = gpu::rowwise;
  using rowwise::unit;
  if (p.rows.across().size == 0) return;
  const rowwise::formula_for<T, Op> formula{static_cast<accumulator_t<T>>(p.scale),
                                            p.zero_masked_rows};
  const index_t length = p.rows.along().size;
  const index_t packets = length / gpu::packet_size<T>;
  const int shift = gpu::misalignment(p.start.out);
  const bool alike =
      gpu::misalignment(p.start.in[0]) == shift && gpu::misalignment(p.start.in[1]) == shift;
  const bool contiguous = rowwise::has_stride(p.rows.along(), 1) && rowwise::strides_agree(p);
  const bool packed =
      contiguous && p.rows.sheets() == 1 && rowwise::has_stride(p.rows.across(), length);
  const bool whole_packets = shift == 0 && length % gpu::packet_size<T> == 0;

  if (packed && alike && packets < (whole_packets ? 4 : 32)) {
    gpu::enqueue(p.operation, on, {},
                 [&](const gpu::queue& work) { rowwise::run_packed(work, formula, p); });
  } else if (contiguous && packets > 0) {
    rowwise::run_batched<unit::along>(on, formula, p, alike);
  } else if (rowwise::has_packets_across(p)) {
    rowwise::run_batched<unit::across>(on, formula, p, alike && shift == 0);
  } else {
    rowwise::run_batched<unit::element>(on, formula, p, true);
  }
}

}  // namespace gradkern::detail
