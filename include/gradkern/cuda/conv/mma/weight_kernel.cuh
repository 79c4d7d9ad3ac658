// The kernel of the weight gradient.
//
//   for each run of taps, block of x's and of dy's channels, and portion:   a thread block
//     for each box of the portion:                                          a stage
//       start to copy the next box of dy, and the patch of x that it meets
//       for each step of positions in this box:
//         sums[tap, x channel, dy channel] += x[step + tap] * dy[step]      mma.sync
//     store the sums in scratch
//
// A *portion* is the boxes that one block sums: every `portions`th. A *share* is a partial sum of
// dw. A portion gives one share, or one for each of the warps that split a box's steps.
// `add_shares` then adds all the shares in a fixed order.
#pragma once

#include "gradkern/cuda/conv/mma/pipeline.cuh"
#include "gradkern/cuda/conv/mma/transposed_reader.cuh"
#include "gradkern/cuda/conv/mma/weight_job.cuh"

namespace gradkern::detail::gpu::mma {

/// One warp's part of a block: `Rows` fragments, each of one tap and 16 channels of x, by `Columns`
/// times 16 channels of dy.
template <class Math, int Rows, int Columns>
class weight_warp {
  using T = typename Math::element;
  using sums = warp_sums<Math, Rows, 2 * Columns>;
  using reader = transposed_reader<T>;

 public:
  __device__ weight_warp(const weight_job<T>& job, const weight_block& block)
      : job_(job), block_(block) {
    first_step_ = thread_index() / warp_size;
    first_row_ = job.x_warps.peel(first_step_) * Rows;
    y_channel_ = job.y_warps.peel(first_step_) * Columns * fragment_rows;
#pragma unroll
    for (int i = 0; i < Rows; ++i)
      row_offsets_[i] = row_at(i).patch_offset + reader::channel(lane()) * element_bytes;
  }

  /// Multiplies this warp's steps of a stage, from its `begin`th to its `end`th.
  __device__ __forceinline__ void multiply(const unsigned char* x, const int* position_offsets,
                                           int begin, int end) {
    const unsigned char* const dy =
        x + job_.arena.x_bytes + (y_channel_ + reader::channel(lane())) * element_bytes;
#pragma unroll 1
    for (int step = first_step_ + begin * job_.position_warps;
         step < min(end * job_.position_warps, job_.steps); step += job_.position_warps) {
      int in_x[reader::reads];
      int in_dy[reader::reads];
#pragma unroll
      for (int i = 0; i < reader::reads; ++i) {
        const int position = step * step_depth<T> + reader::position(lane(), i);
        in_x[i] = position_offsets[position];
        in_dy[i] = position * job_.dy.per_position();
      }
      typename sums::b_type columns[2 * Columns];
#pragma unroll
      for (int i = 0; i < Columns; ++i) {
        const auto halves = reader::read(dy + i * fragment_rows * element_bytes, in_dy);
        columns[2 * i] = Math::make_b(halves[0]);
        columns[2 * i + 1] = Math::make_b(halves[1]);
      }
      packet<word_pair, 2> rows[Rows];
#pragma unroll
      for (int i = 0; i < Rows; ++i) rows[i] = reader::read(x + row_offsets_[i], in_x);
#pragma unroll
      for (int i = 0; i < Rows; ++i) sums_.add(i, Math::make_a(rows[i][0], rows[i][1]), columns);
    }
  }

  __device__ __forceinline__ void end_stage() {
    sums_.add_to_totals();
  }

  /// Ends a chain: stores its sums in this warp's share if it is the `first`, and adds them there
  /// otherwise.
  __device__ __forceinline__ void flush(bool first) {
    const auto& all = job_.sums;
    const index_t y_pitch = index_t{all.taps} * all.x_slots;
    const int y = block_.y_channel + y_channel_;
#pragma unroll
    for (int i = 0; i < Rows; ++i) {
      const row own = row_at(i);
      if (!own.exists) continue;
      auto* const corner =
          all.at(index_t{block_.portion} * job_.position_warps + first_step_, block_.group,
                 y + lane() % 4 * 4, own.tap, own.x_channel + lane() / 4 * 2);
#pragma unroll
      for (int j = 0; j < Columns; ++j) {
        if (y + j * fragment_rows >= all.y_slots) break;
#pragma unroll
        for (int slot = 0; slot < 4; ++slot) {
          const int column = 2 * j + slot % 2;
          auto* const cell = corner + (j * fragment_rows + slot) * y_pitch;
          auto pair = first ? packet<typename sums::sum, 2>{} : load_packet<2>(cell);
          pair[0] = sums_.flush(pair[0], i, column, 0, slot / 2);
          pair[1] = sums_.flush(pair[1], i, column, 1, slot / 2);
          store_packet(cell, pair);
        }
      }
    }
  }

 private:
  static constexpr int element_bytes = sizeof(T);

  struct row {
    int x_channel, tap, patch_offset;
    bool exists;
  };

  __device__ static int lane() {
    return thread_index() % warp_size;
  }

  /// The tap and the channels of this warp's `i`th fragment of x. It may overhang the weights.
  __device__ __forceinline__ row row_at(int i) const {
    int rest = first_row_ + i;
    const int channel = job_.x_fragments.peel(rest) * fragment_rows;
    row found{block_.x_channel + channel, 0, channel * element_bytes, true};
    int taps_inside = 1;
#pragma unroll
    for (int axis = 3; axis > 0; --axis) {
      const int tap = job_.run[axis].peel(rest);
      const auto kernel = static_cast<int>(job_.axes[axis].kernel);
      found.patch_offset += tap * job_.x.per_tap(axis);
      found.tap += (block_.tap[axis] + tap) * taps_inside;
      found.exists = found.exists && block_.tap[axis] + tap < kernel;
      taps_inside *= kernel;
    }
    found.exists = found.exists && rest == 0 && found.x_channel < job_.sums.x_slots;
    return found;
  }

  const weight_job<T>& job_;
  const weight_block& block_;
  sums sums_;
  int first_row_, y_channel_, first_step_;
  int row_offsets_[Rows];
};

struct weight_stage {
  patch_bounds x, dy;
};

/// Fills the arena's tables. It also zeroes dy from the end of the box to the end of the last step,
/// in both stages, since no fetch writes there.
template <class T>
__device__ __forceinline__ void prepare_tables(const weight_job<T>& job) {
  auto* const shared = dynamic_shared<unsigned char>();
  job.x.list_rows(reinterpret_cast<patch_row*>(shared + job.arena.x_rows_at));
  job.dy.list_rows(reinterpret_cast<patch_row*>(shared + job.arena.dy_rows_at));
  for (int position = thread_index(); position < job.steps * step_depth<T>;
       position += block_size()) {
    int rest = position;
    int patch_offset = 0;
#pragma unroll
    for (int axis = 3; axis >= 0; --axis)
      patch_offset += job.box[axis].peel(rest) * job.x.per_target(axis);
    dynamic_shared<int>()[position] = patch_offset;
  }
  const int tail = job.arena.stage_bytes - job.arena.x_bytes - job.arena.dy_bytes;
  for (int i = packet_bytes * (thread_index() + 1); i <= tail; i += packet_bytes * block_size()) {
    for (const int buffers : {1, 2}) {
      store_packet(shared + job.arena.stages_at + buffers * job.arena.stage_bytes - i,
                   packet<unsigned char>{});
    }
  }
}

template <class Math, int Rows, int Columns, int Registers, class T = typename Math::element>
__global__ void __launch_bounds__(max_block_threads, 256 / Registers)
    weight_kernel(const __grid_constant__ weight_job<T> job) {
  __shared__ stage_ring<weight_stage> stages;
  auto* const shared = dynamic_shared<unsigned char>();
  const auto buffer = [&](int stage) {
    return shared + job.arena.stages_at + (stage & 1) * job.arena.stage_bytes;
  };
  const auto rows = [&](int offset) { return reinterpret_cast<const patch_row*>(shared + offset); };
  const weight_block block(job, static_cast<int>(job.y_warps.value()) * Columns * fragment_rows);
  // Blocks that run together take neighbouring boxes, whose patches overlap in the cache.
  const auto describe = [&](int stage) {
    index_t box = block.portion + stage * job.portions;
    index_t in_dy[4];
    index_t in_x[4];
#pragma unroll
    for (int axis = 3; axis >= 0; --axis) {
      in_dy[axis] = (axis > 0 ? job.boxes[axis].peel(box) : box) * job.box[axis].value();
      in_x[axis] = job.axes[axis].input_at(in_dy[axis], block.tap[axis]);
    }
    return weight_stage{job.x.bounds_at(in_x, block.group, block.x_channel),
                        job.dy.bounds_at(in_dy, block.group, block.y_channel)};
  };
  prepare_tables(job);
  stages.prepare(-1, describe);

  weight_warp<Math, Rows, Columns> warp(job, block);
  const int count = job.stages + (block.portion < job.longer_portions ? 1 : 0);
  int stage = -1;  // a stage with no steps, which only fetches stage 0
  // Each round of this loop is one chain of tensor-core sums.
  for (bool first = true; stage < count; first = false) {
    for (int chain = 0; stage < count && chain < max_chain_steps; ++stage) {
      await_copies<0>();
      __syncthreads();
      const int steps = stage < 0 ? 0 : job.warp_steps;
      const int early = steps_before_fetch(steps);
#pragma unroll 1
      for (int half = 0; half < 2; ++half) {
        if (const int next = stage + 1; half == 1 && next < count) {
          job.x.template fetch<2>(buffer(next), rows(job.arena.x_rows_at), stages[next].x);
          job.dy.template fetch<2>(buffer(next) + job.arena.x_bytes, rows(job.arena.dy_rows_at),
                                   stages[next].dy);
          commit_copies();
        }
        warp.multiply(buffer(stage), dynamic_shared<int>(), half * early,
                      half == 0 ? early : steps);
      }
      if (stage >= 0) stages.prepare(stage, describe);
      warp.end_stage();
      chain += steps;
    }
    warp.flush(first);
  }
}

}  // namespace gradkern::detail::gpu::mma
