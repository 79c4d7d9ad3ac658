// Softmax on the GPU: chooses a kernel by how the rows lie in memory.
//
// A group of 1 to 1024 threads shares a row, and moves it in aligned 16-byte packets where it can.
//
//   rows                                               a thread takes
//   contiguous, short, with no gap between them        elements from shared memory (packed.cuh)
//   other contiguous ones                              unit::along (this and the rest: online.cuh)
//   along a strided axis, aligned                      unit::across
//   along a strided axis, at least 128 side by side    unit::spread
//   any other, or operands misaligned differently      unit::element
//
// There are no atomics, so results have the same bits on every run. The order of a sum depends on
// the shape, on the operands' alignment, and on the card.
#pragma once

#include <algorithm>

#include "gradkern/cuda/softmax/plan.cuh"

namespace gradkern::detail::gpu::rowwise {

/// Whether the three operands start at a packet, at the same offset into one, or at different ones.
enum class alignment { aligned, alike, unlike };

template <class T>
alignment alignment_of(const softmax_cursor<T>& start) {
  const int shift = misalignment(start.out);
  if (misalignment(start.in[0]) != shift || misalignment(start.in[1]) != shift) {
    return alignment::unlike;
  }
  return shift == 0 ? alignment::aligned : alignment::alike;
}

inline bool has_stride(const softmax_axis& axis, index_t stride) {
  return std::ranges::all_of(axis.strides, [&](index_t each) { return each == stride; });
}

/// Whether rows are contiguous, and operands that start misaligned alike stay so in every row.
inline bool has_packets_along(const softmax_rows& rows, index_t size) {
  const auto agrees = [&](const softmax_axis& axis) {
    return std::ranges::all_of(axis.strides,
                               [&](index_t s) { return (s - axis.strides[2]) % size == 0; });
  };
  return has_stride(rows.along(), 1) && std::ranges::all_of(rows.others(), agrees);
}

/// Whether neighbouring rows are contiguous, and fall into whole packets at every step along them.
inline bool has_packets_across(const softmax_rows& rows, index_t size) {
  const auto keeps_alignment = [&](const softmax_axis& axis) {
    return std::ranges::all_of(axis.strides, [&](index_t s) { return s % size == 0; });
  };
  return has_stride(rows.across(), 1) && rows.across().size % size == 0 &&
         keeps_alignment(rows.along()) &&
         std::ranges::all_of(rows.others().subspan(1), keeps_alignment);
}

template <class T, softmax_op Op>
void run_rows(const cuda& on, const softmax_problem<T, Op>& p, alignment start) {
  using formula_type = formula_for<T, Op>;
  constexpr index_t size = packet_size<T>;
  const formula_type formula{static_cast<accumulator_t<T>>(p.scale), p.zero_masked_rows};
  const device_limits& device = current_device(p.operation);
  const index_t length = p.rows.along().size;
  const bool along = start != alignment::unlike && has_packets_along(p.rows, size);
  const bool gapless = p.rows.sheets() == 1 && has_stride(p.rows.across(), length);
  // The online kernel moves a row's unaligned edges singly, which only a long row repays.
  const bool whole_packets = start == alignment::aligned && length % size == 0;
  const bool is_short = length < (whole_packets ? 4 * size : 6 * size * size);

  if (along && gapless && is_short) {
    const packed_rows<T> rows = plan_packed(p, device);
    const launch_shape shape{ceil_div(rows.count, rows.per_block), packed_threads,
                             formula_type::inputs * rows.tile_size() * index_t{sizeof(T)}};
    enqueue(p.operation, on, {}, [&](const queue& work) {
      work.launch(transform_packed_rows<formula_type, T>, shape, formula, rows);
    });
  } else if (along && length >= size) {
    online_job<formula_type, unit::along>(p, device).run(p.operation, on, formula);
  } else if (start == alignment::aligned && has_packets_across(p.rows, size)) {
    online_job<formula_type, unit::across>(p, device).run(p.operation, on, formula);
  } else if (lie_side_by_side(p.rows) && p.rows.across().size >= 4 * warp_size) {
    online_job<formula_type, unit::spread>(p, device).run(p.operation, on, formula);
  } else {
    online_job<formula_type, unit::element>(p, device).run(p.operation, on, formula);
  }
}

}  // namespace gradkern::detail::gpu::rowwise

namespace gradkern::detail {

template <class T, softmax_op Op>
void run(const cuda& on, const softmax_problem<T, Op>& p) {
  using gpu::rowwise::alignment;
  if (p.rows.across().size == 0) return;
  if (!is_dry_run(on.workspace)) {
    return gpu::rowwise::run_rows(on, p, gpu::rowwise::alignment_of(p.start));
  }
  // The workspace that is being sized must serve for any pointers.
  for (const alignment start : {alignment::aligned, alignment::alike, alignment::unlike}) {
    gpu::rowwise::run_rows(on, p, start);
  }
}

}  // namespace gradkern::detail
