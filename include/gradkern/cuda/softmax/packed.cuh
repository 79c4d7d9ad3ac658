// The kernel for short rows that follow each other without a gap.
//
//   copy a block's rows to shared memory, as one run of packets
//   for each row, with a group of threads inside one warp:
//     reduce the maximum, reduce the sum, and write the results over the input
//   copy the run back
//
// So global accesses are wide and aligned whatever the length of a row. The tile takes up to 24 KiB
// of shared memory, and the reductions are warp shuffles.
#pragma once

#include "gradkern/cuda/softmax/row_threads.cuh"
#include "gradkern/cuda/staging.cuh"

namespace gradkern::detail::gpu::rowwise {

inline constexpr int packed_threads = 256;

/// The kernel's argument. All three operands start at the same offset into a packet.
template <class T>
struct packed_rows {
  const T* in[2];
  T* out;
  index_t count;
  int length;
  int per_block;
  row_threads group;

  /// The shared memory for one input, in elements.
  GRADKERN_HOST_DEVICE int tile_size() const {
    return packets_touched<T>(per_block * length) * packet_size<T>;
  }
};

/// The results replace `first`. A group without a row passes a `length` of 0.
template <class Formula, class T>
__device__ __forceinline__ void transform_row(const Formula& formula, const row_threads& group,
                                              T* first, const T* second, int length) {
  using scalar = accumulator_t<T>;
  const auto for_each_own = [&](const auto& visit) {
#pragma unroll 2
    for (int i = group.rank_in_group(); i < length; i += group.size) {
      visit(first[i], gpu::widen(first[i]), gpu::widen(second[i]));
    }
  };
  scalar row_max[]{minus_infinity<scalar>};
  if (formula.needs_max()) {
    for_each_own([&](T&, scalar a, scalar b) { row_max[0] = fmax(row_max[0], formula.key(a, b)); });
    group.reduce_in_warp(row_max, maximum{});
  }
  const scalar shift = formula.shift_for(row_max[0]);
  scalar sum[]{0};
  for_each_own([&](T&, scalar a, scalar b) { sum[0] += formula.term(a, b, shift); });
  group.reduce_in_warp(sum, add{});
  const auto row = formula.prepare(row_max[0], sum[0]);
  for_each_own(
      [&](T& out, scalar a, scalar b) { out = gpu::narrow<T>(formula.result(a, b, row)); });
}

template <class Formula, class T>
__global__ void __launch_bounds__(packed_threads)
    transform_packed_rows(const Formula formula, const packed_rows<T> rows) {
  const index_t first_row = index_t{blockIdx.x} * rows.per_block;
  const index_t start = first_row * rows.length;
  const auto count = static_cast<int>(min(rows.count - first_row, index_t{rows.per_block}));
  const int elements = count * rows.length;
  T* const first = dynamic_shared<T>() + misalignment(rows.out + start);
  T* const second = first + (Formula::inputs - 1) * rows.tile_size();

  for (int i = thread_index(); i < packets_touched<T>(elements); i += packed_threads) {
    stage_packet<toward::shared>(first, rows.in[0] + start, elements, i);
    if (Formula::inputs == 2) stage_packet<toward::shared>(second, rows.in[1] + start, elements, i);
  }
  finish_staging();
  const row_threads group{1 << rows.group.size_bits, rows.group.size_bits};
  for (int done = 0; done < count; done += packed_threads >> group.size_bits) {
    const int row = min(done + group.number(), count);
    transform_row(formula, group, first + row * rows.length, second + row * rows.length,
                  row < count ? rows.length : 0);
  }
  __syncthreads();
  for (int i = thread_index(); i < packets_touched<T>(elements); i += packed_threads) {
    stage_packet<toward::global>(rows.out + start, first, elements, i);
  }
}

}  // namespace gradkern::detail::gpu::rowwise
