// A consumer warp's products for one stage of the weight gradient. Their depth runs over positions,
// but a cell holds channels, so both operands must be transposed.
#pragma once

#include "gradkern/cuda/conv/wgmma/weight_job.cuh"

namespace gradkern::detail::gpu::wgmma {

/// `wgmma` transposes 16-bit operands itself.
template <class T, int Columns>
class stage_products {
 public:
  __device__ __forceinline__ stage_products(const weight_job& job, const arena& /*memory*/,
                                            int warp)
      : job_(job), fragment_(job.fragments[warp / 4]) {}

  __device__ __forceinline__ void add(float (&sums)[Columns / 2], const ring& stage) const {
    const unsigned start = stage.address() / 16;
    int step = 0;
    const auto operands = [&](int i) {
      const step_entry at = job_.step_starts[step + i];
      return operand_pair{fragment_.after(start + at.x), job_.columns.after(start + at.y)};
    };
#pragma unroll 1
    for (; step + 4 <= job_.steps; step += 4) start_group<T, true, 4>(sums, operands);
#pragma unroll 1
    for (; step < job_.steps; ++step) start_group<T, true, 1>(sums, operands);
    await_products<0>(sums);
  }

  // A thread has two of its warp's 16 channels of x, which lie 8 apart. Lanes swap one for the
  // other, so that they are neighbours.
  __device__ __forceinline__ static int first_channel() {
    return thread_index() % warp_size / 4 + (is_odd() ? 7 : 0);
  }
  __device__ __forceinline__ static packet<float, 2> neighbours(float upper, float lower) {
    const float swapped = __shfl_xor_sync(whole_warp, is_odd() ? upper : lower, 4);
    return {{is_odd() ? swapped : upper, is_odd() ? lower : swapped}};
  }

 private:
  __device__ __forceinline__ static bool is_odd() {
    return thread_index() / 4 % 2 == 1;
  }

  const weight_job& job_;
  descriptor fragment_;
};

/// It does not transpose TF32. So threads load their rows of x into registers, and before that the
/// warps copy dy to one of two buffers, as
///
///   [octet of positions][octet of channels][even or odd][channel][4 positions]
///
/// Along a stacked axis, the next octet of positions then simply gives further columns.
template <int Columns>
class stage_products<float, Columns> {
  static constexpr int cell_bytes = 128;

 public:
  __device__ __forceinline__ stage_products(const weight_job& job, const arena& memory, int warp)
      : job_(job),
        memory_(memory),
        warp_(warp),
        own_cells_(job.atom_starts[min(warp / 2, job.atom_count - 1)] +
                   thread_index() % 4 * 2 * cell_bytes + (warp % 2 * 16 + first_channel()) * 4) {}

  __device__ __forceinline__ void add(float (&sums)[Columns / 2], const ring& stage) {
    const int buffer =
        job_.stages.end() + static_cast<int>(parity_) * job_.y_patches * job_.y_slot_bytes;
    transpose(stage.offset() + job_.y_offset, buffer);
    publish_shared();
    // Whoever comes here is also done with the other buffer.
    arrive_as_warp(memory_.address(buffer_barrier));
    await_phase(memory_.address(buffer_barrier), parity_);
    parity_ ^= 1;

    // Five warpgroups of 96 columns have registers for only one step's rows.
    constexpr int batch = Columns == 96 ? 1 : 2;
    int step = 0;
#pragma unroll 1
    for (; step + batch <= job_.steps; step += batch)
      add_steps<batch>(sums, stage.offset(), buffer, step);
    if (batch > 1 && step < job_.steps) add_steps<1>(sums, stage.offset(), buffer, step);
  }

  /// Rows g and g + 8 of a warp are neighbouring channels.
  __device__ __forceinline__ static int first_channel() {
    return thread_index() % warp_size / 4 * 2;
  }
  __device__ __forceinline__ static packet<float, 2> neighbours(float upper, float lower) {
    return {{upper, lower}};
  }

 private:
  /// A warp takes an octet of cells at a time, and a lane one channel of it.
  __device__ __forceinline__ void transpose(int patches, int buffer) const {
    const int lane = thread_index() % warp_size;
#pragma unroll 2
    for (int number = warp_; number < job_.y_patches * job_.y_slot_bytes / swizzle_period;
         number += 4 * job_.groups) {
      int octet = number;
      const int patch = job_.y_chunks.peel(octet);
      const char* const from =
          memory_.at<char>(patches + patch * job_.y_slot_bytes + octet * swizzle_period);
      packet<float> halves[2];
#pragma unroll
      for (int i = 0; i < 8; ++i)
        halves[i % 2][i / 2] = *reinterpret_cast<const float*>(
            from + swizzled(static_cast<unsigned>(i * cell_bytes + lane * 4), cell_bytes));
      auto* const to =
          memory_.at<packet<float>>(buffer + number * swizzle_period) + lane / 8 * 16 + lane % 8;
      to[0] = halves[0];
      to[8] = halves[1];
    }
  }

  /// A product takes an octet: its even positions, and then its odd ones. That keeps a warp's loads
  /// in different banks.
  template <int Steps>
  __device__ __forceinline__ void add_steps(float (&sums)[Columns / 2], int stage, int buffer,
                                            int first) const {
    constexpr descriptor transposed(0, 128, 256, 0);
    float rows[2 * Steps][4];
#pragma unroll
    for (int i = 0; i < 4 * Steps; ++i) {
      const int cell = stage + own_cells_ + job_.step_starts[first + i / 4].x * 16 +
                       i / 2 % 2 * job_.x_octet_pitch + i % 2 * cell_bytes;
      const auto pair = load_packet<2>(
          memory_.at<float>(static_cast<int>(swizzled(static_cast<unsigned>(cell), cell_bytes))));
      rows[i / 2][i % 2 * 2] = pair[0];
      rows[i / 2][i % 2 * 2 + 1] = pair[1];
    }
#pragma unroll
    for (auto& row : rows) pin(row);
    begin_products(sums);
#pragma unroll
    for (int i = 0; i < 2 * Steps; ++i) {
      const int octet =
          (job_.step_starts[first + i / 2].y + i % 2 * swizzle_period / 16) * job_.y_patches;
      start_product(sums, rows[i],
                    transposed.after(memory_.address(buffer) / 16 + static_cast<unsigned>(octet)));
    }
    commit_products();
    await_products<0>(sums);
  }

  const weight_job& job_;
  arena memory_;
  int warp_;
  int own_cells_;  // in a stage, for the first step
  unsigned parity_ = 0;
};

}  // namespace gradkern::detail::gpu::wgmma
