// The kernel of the data pass, whose loop nest engine.cuh gives. A block computes some target
// channels over a box of one phase. Each stage holds a patch and the weights, for a run of taps and
// a few steps of source channels, and the next stage is copied while this one is multiplied.
#pragma once

#include "gradkern/cuda/conv/mma/data_job.cuh"
#include "gradkern/cuda/conv/mma/pipeline.cuh"

namespace gradkern::detail::gpu::mma {

/// One warp's part of a block: `Rows` fragments of target channels by `Columns` fragments of
/// positions.
template <class Math, int Rows, int Columns>
class data_warp {
  using T = typename Math::element;
  using sums = warp_sums<Math, Rows, Columns>;

 public:
  __device__ explicit data_warp(const data_job<T>& job)
      : job_(job), position_warp_(thread_index() / warp_size) {
    first_fragment_ = job.channel_warps.peel(position_warp_) * Rows;
  }

  /// Loads where this lane's positions lie in the patch. The block must have listed `outputs`.
  __device__ __forceinline__ void load_position_offsets(const output_position* outputs) {
#pragma unroll
    for (int i = 0; i < Columns; ++i) {
      position_offsets_[i] =
          outputs[(position_warp_ * Columns + i) * fragment_columns + lane() / 4].patch_offset +
          lane() % 4 * static_cast<int>(sizeof(word_pair));
    }
  }

  /// Starts to copy this warp's part of a stage, and lists in `step_offsets` where each of the
  /// stage's steps starts in the patch.
  __device__ __forceinline__ void fetch(const data_stage& stage, const data_block& block,
                                        unsigned char* patch, int* step_offsets) const {
    const auto* rows =
        reinterpret_cast<const patch_row*>(dynamic_shared<unsigned char>() + job_.arena.rows_at);
    job_.source.template fetch<Rows * Columns <= 8 ? 2 : 4>(patch, rows, stage.bounds);

    // Lane i splits step i into its tap and its channels, to find it in the patch and the weights.
    int rest = lane();
    int patch_offset = 0;
    int tap = 0;
    int inside = 1;
#pragma unroll
    for (int axis = 3; axis > 0; --axis) {
      const int outer = rest * stage.reciprocals[axis - 1] >> 10;
      const int digit = rest - outer * stage.taps[axis - 1];
      patch_offset += digit * job_.source.per_tap(axis);
      tap += digit * block.axes[axis].tap_step * inside;
      inside *= job_.kernel[axis];
      rest = outer;
    }
    if (thread_index() < warp_size) step_offsets[lane()] = patch_offset + rest * step_bytes;
    tap += lane() < stage.steps ? rest * inside : 0;

    // The warps that need the same weights take turns to copy their steps.
    const int own = first_fragment_ * Math::parts * warp_size + lane();
    weight_packet* const to =
        reinterpret_cast<weight_packet*>(patch + job_.arena.patch_bytes) + own;
    const weight_packet* const from = stage.weights + own;
    const int position_warps = job_.positions / (Columns * fragment_columns);
#pragma unroll 1
    for (int step = position_warp_, steps = stage.steps; step < steps; step += position_warps) {
      const index_t first = index_t{__shfl_sync(whole_warp, tap, step)} * job_.step_packets;
#pragma unroll
      for (int i = 0; i < Rows * Math::parts * warp_size; i += warp_size) {
        copy_async<packet_bytes>(to + step * job_.step_packets + i, from + first + i);
      }
    }
    commit_copies();
  }

  /// Multiplies a stage's steps from `begin` to `end`. Two sets of fragments take turns, so that
  /// one step is loaded while the one before it is multiplied.
  __device__ __forceinline__ void multiply(const unsigned char* patch, const int* step_offsets,
                                           int begin, int end) {
    if (begin == end) return;
    const weight_packet* weights =
        reinterpret_cast<const weight_packet*>(patch + job_.arena.patch_bytes) +
        begin * job_.step_packets + first_fragment_ * Math::parts * warp_size + lane();
    int patch_offset = step_offsets[begin];
    const auto read = [&](int step, step_fragments& into) {
#pragma unroll
      for (int i = 0; i < Columns; ++i) {
        into.source[i] =
            *reinterpret_cast<const word_pair*>(patch + patch_offset + position_offsets_[i]);
      }
#pragma unroll
      for (int i = 0; i < Rows * Math::parts; ++i) {
        into.weights[i / Math::parts].parts[i % Math::parts] = weights[i * warp_size];
      }
      weights += job_.step_packets;
      patch_offset = step_offsets[step + 1];
    };
    step_fragments even;
    step_fragments odd;
    read(begin, even);
    int step = begin + 1;
#pragma unroll 1
    for (; step + 1 < end; step += 2) {
      read(step, odd);
      add(even);
      read(step + 1, even);
      add(odd);
    }
    if (step < end) read(step, odd);
    add(even);
    if (step < end) add(odd);
  }

  __device__ __forceinline__ void end_stage() {
    sums_.add_to_totals();
  }

  /// Ends a chain: stores its sums in shared memory if it is the `first`, and adds them there
  /// otherwise. Returns false if one may not be finite, which it tests by adding them all up.
  __device__ __forceinline__ bool flush(typename sums::sum* all, bool first) {
    typename sums::sum probes[4]{};
    const int pitch =
        data_writer<T>::pitch(static_cast<int>(job_.channel_warps.value()) * Rows * fragment_rows);
    auto* const own = all + (position_warp_ * Columns * fragment_columns + lane() % 4 * 2) * pitch +
                      first_fragment_ * fragment_rows + lane() / 4;
#pragma unroll
    for (int i = 0; i < Rows * Columns * 4; ++i) {
      const int column = i / (4 * Rows);
      const int odd = i / (2 * Rows) % 2;
      const int half = i % (2 * Rows);
      auto& cell = own[(column * fragment_columns + odd) * pitch + half * fragment_rows / 2];
      const auto value = sums_.flush(first ? 0 : cell, half / 2, column, half % 2, odd);
      cell = value;
      probes[i % 4] += value;
    }
    return isfinite(probes[0] + probes[1] + probes[2] + probes[3]);
  }

 private:
  struct step_fragments {
    typename sums::a_type weights[Rows];
    word_pair source[Columns];
  };

  __device__ static int lane() {
    return thread_index() % warp_size;
  }

  __device__ __forceinline__ void add(const step_fragments& read) {
    typename sums::b_type source[Columns];
#pragma unroll
    for (int i = 0; i < Columns; ++i) source[i] = Math::make_b(read.source[i]);
#pragma unroll
    for (int i = 0; i < Rows; ++i) sums_.add(i, read.weights[i], source);
  }

  const data_job<T>& job_;
  sums sums_;
  int position_warp_;  // which of the block's `position_warps` this is
  int first_fragment_ = 0;
  int position_offsets_[Columns]{};
};

template <class Math, int Rows, int Columns, int Registers, class T = typename Math::element>
__global__ void __launch_bounds__(max_block_threads, 256 / Registers)
    data_kernel(const __grid_constant__ data_job<T> job) {
  __shared__ data_block block;
  __shared__ stage_ring<data_stage> stages;
  __shared__ int step_offsets[2][max_stage_steps + 1];
  auto* const shared = dynamic_shared<unsigned char>();
  auto* const outputs = dynamic_shared<output_position>();
  auto* const sums = reinterpret_cast<accumulator_t<T>*>(shared + job.arena.sums_at);

  if (thread_index() < 4) locate_block(job, block);
  job.source.list_rows(reinterpret_cast<patch_row*>(shared + job.arena.rows_at));
  __syncthreads();
  const auto describe = [&](int stage) { return describe_stage(job, block, stage); };
  stages.prepare(-1, describe);

  // Sets `cell` to the target of a position of the box, and returns the position's offset in the
  // patch. It returns -1 for a position that has no target.
  const auto find_target = [&job](int position, index_t(&cell)[4]) {
    int patch_offset = 0;
    bool exists = true;
#pragma unroll
    for (int axis = 3; axis >= 0; --axis) {
      const int i = job.box[axis].peel(position);
      cell[axis] = block.axes[axis].target + i * block.axes[axis].target_step;
      exists = exists && i < block.axes[axis].targets;
      patch_offset += i * job.source.per_target(axis);
    }
    return exists && position == 0 ? patch_offset : -1;
  };
  const auto list_outputs = [&] {
    for (int position = thread_index(); position < job.positions; position += block_size()) {
      index_t cell[4];
      const int patch_offset = find_target(position, cell);
      output_position found = patch_offset < 0 ? output_position{} : job.target.locate(cell);
      found.patch_offset = max(patch_offset, 0);
      outputs[position] = found;
    }
  };

  data_warp<Math, Rows, Columns> warp(job);
  const auto buffer = [&](int stage) {
    return shared + job.arena.stages_at + (stage & 1) * job.arena.stage_bytes;
  };
  bool finite = true;
  int stage = -1;  // a stage with no steps, which only fetches stage 0
  // Each round of this loop is one chain of tensor-core sums. Most layers need only one.
  for (bool first = true; first || stages[stage].steps > 0; first = false) {
    for (int chain = 0; stage < 0 || (stages[stage].steps > 0 && chain < max_chain_steps);
         ++stage) {
      await_copies<0>();
      __syncthreads();
      if (stage == 0) warp.load_position_offsets(outputs);
      const int steps = stage < 0 ? 0 : stages[stage].steps;
      // The fetch comes between two parts of the steps. A loop inlines `multiply` only once.
      const int early = steps_before_fetch(steps);
#pragma unroll 1
      for (int half = 0; half < 2; ++half) {
        if (const int next = stage + 1; half == 1 && stages[next].steps > 0) {
          warp.fetch(stages[next], block, buffer(next), step_offsets[next & 1]);
        }
        warp.multiply(buffer(stage), step_offsets[stage & 1], half * early,
                      half == 0 ? early : steps);
      }
      stage < 0 ? list_outputs() : stages.prepare(stage, describe);
      warp.end_stage();
      chain += steps;
    }
    __syncthreads();  // the sums of a single chain overwrite the stages
    finite &= warp.flush(sums, first);
  }
  if (job.slices.count.value() > 1 && !job.slices.join(sums, finite)) return;
  const int channel =
      block.channel_block * static_cast<int>(job.channel_warps.value()) * Rows * fragment_rows;
  if (!__syncthreads_and(finite)) {
    job.target.repair(sums, outputs, job.positions, block.group, channel, find_target);
    __syncthreads();
  }
  if (job.fusion.has_steps())
    return job.fusion.write(job.arena.sums_at, job.positions, block.group, channel);
  job.target.write(sums, outputs, job.positions, block.group, channel, find_target);
}

}  // namespace gradkern::detail::gpu::mma
