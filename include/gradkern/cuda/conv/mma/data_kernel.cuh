// Forward and backward-input passes. A block computes some target channels over a box of one
// phase. Each stage holds a patch and the weights, for a run of taps and a few steps of source
// channels, and the next stage is copied while this one is multiplied.
#pragma once

#include "gradkern/cuda/conv/mma/data_job.cuh"

namespace gradkern::detail::gpu {

/// A warp's `Rows` fragments of channels by `Columns` fragments of positions.
template <class Math, int Rows, int Columns>
class gather_warp {
  using T = typename Math::element;
  using sums = warp_sums<Math, Rows, Columns>;

 public:
  __device__ explicit gather_warp(const gather_job<T>& job)
      : job_(job), team_(thread_index() / warp_size) {
    first_fragment_ = job.channel_warps.peel(team_) * Rows;
  }

  /// Once the block's spots are known.
  __device__ __forceinline__ void take_places(const spot* spots) {
#pragma unroll
    for (int i = 0; i < Columns; ++i) {
      places_[i] = spots[(team_ * Columns + i) * fragment_columns + lane() / 4].place +
                   lane() % 4 * static_cast<int>(sizeof(word_pair));
    }
  }

  /// Starts to copy this warp's part of a stage, and notes each step's place in the patch.
  __device__ __forceinline__ void fetch(const gather_stage& stage, const gather_share& share,
                                        unsigned char* patch, int* places) const {
    const auto* rows =
        reinterpret_cast<const patch_row*>(dynamic_shared<unsigned char>() + job_.memory.rows);
    job_.source.template fetch<Rows * Columns <= 8 ? 2 : 4>(patch, rows, stage.window);

    // Lane i works out step i.
    int rest = lane();
    int place = 0;
    int tap = 0;
    int inside = 1;
#pragma unroll
    for (int axis = 3; axis > 0; --axis) {
      const int outer = rest * stage.reciprocals[axis - 1] >> 10;
      const int digit = rest - outer * stage.taps[axis - 1];
      place += digit * job_.source.per_tap(axis);
      tap += digit * share.axes[axis].tap_step * inside;
      inside *= job_.kernel[axis];
      rest = outer;
    }
    if (thread_index() < warp_size) places[lane()] = place + rest * step_bytes;
    tap += lane() < stage.steps ? rest * inside : 0;

    const int own = first_fragment_ * Math::parts * warp_size + lane();
    weight_piece* const to = reinterpret_cast<weight_piece*>(patch + job_.memory.patch_bytes) + own;
    const weight_piece* const from = stage.weights + own;
    const int teams = job_.positions / (Columns * fragment_columns);
#pragma unroll 1
    for (int step = team_, steps = stage.steps; step < steps; step += teams) {
      const index_t first = index_t{__shfl_sync(whole_warp, tap, step)} * job_.step_pieces;
#pragma unroll
      for (int i = 0; i < Rows * Math::parts * warp_size; i += warp_size) {
        copy_async<piece_bytes>(to + step * job_.step_pieces + i, from + first + i);
      }
    }
    commit_copies();
  }

  /// One step is read while the one before it is multiplied.
  __device__ __forceinline__ void multiply(const unsigned char* patch, const int* places, int begin,
                                           int end) {
    if (begin == end) return;
    const weight_piece* weights =
        reinterpret_cast<const weight_piece*>(patch + job_.memory.patch_bytes) +
        begin * job_.step_pieces + first_fragment_ * Math::parts * warp_size + lane();
    int place = places[begin];
    const auto read = [&](int step, operands& into) {
#pragma unroll
      for (int i = 0; i < Columns; ++i) {
        into.source[i] = *reinterpret_cast<const word_pair*>(patch + place + places_[i]);
      }
#pragma unroll
      for (int i = 0; i < Rows * Math::parts; ++i) {
        into.weights[i / Math::parts].parts[i % Math::parts] = weights[i * warp_size];
      }
      weights += job_.step_pieces;
      place = places[step + 1];
    };
    operands even;
    operands odd;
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
    sums_.end_chain();
  }

  /// Moves the sums to where `gather_writer` wants them, or adds them to what is there. False if
  /// one may not be finite.
  __device__ __forceinline__ bool unload(typename sums::sum* all, bool first) {
    typename sums::sum probes[4]{};
    const int pitch = gather_writer<T>::pitch(static_cast<int>(job_.channel_warps.value()) * Rows *
                                              fragment_rows);
    auto* const own = all + (team_ * Columns * fragment_columns + lane() % 4 * 2) * pitch +
                      first_fragment_ * fragment_rows + lane() / 4;
#pragma unroll
    for (int i = 0; i < Rows * Columns * 4; ++i) {
      const int column = i / (4 * Rows);
      const int odd = i / (2 * Rows) % 2;
      const int half = i % (2 * Rows);
      auto& cell = own[(column * fragment_columns + odd) * pitch + half * fragment_rows / 2];
      const auto value = sums_.at(half / 2, column, half % 2, odd);
      cell = first ? value : cell + value;
      probes[i % 4] += value;
    }
    sums_ = {};
    return isfinite(probes[0] + probes[1] + probes[2] + probes[3]);
  }

 private:
  struct operands {
    typename sums::left weights[Rows];
    word_pair source[Columns];
  };

  __device__ static int lane() {
    return thread_index() % warp_size;
  }

  __device__ __forceinline__ void add(const operands& read) {
    typename sums::right source[Columns];
#pragma unroll
    for (int i = 0; i < Columns; ++i) source[i] = Math::right(read.source[i]);
#pragma unroll
    for (int i = 0; i < Rows; ++i) sums_.add(i, read.weights[i], source);
  }

  const gather_job<T>& job_;
  sums sums_;
  int team_;  // of the warps with the same positions
  int first_fragment_ = 0;
  int places_[Columns]{};
};

template <class Math, int Rows, int Columns, int Registers, class T = typename Math::element>
__global__ void __launch_bounds__(most_dense_threads, 256 / Registers)
    gather_kernel(const __grid_constant__ gather_job<T> job) {
  __shared__ gather_share share;
  __shared__ stage_notes<gather_stage> stages;
  __shared__ int places[2][most_stage_steps + 1];
  auto* const shared = dynamic_shared<unsigned char>();
  auto* const spots = dynamic_shared<spot>();
  auto* const sums = reinterpret_cast<accumulator_t<T>*>(shared + job.memory.sums);

  if (thread_index() < 4) find_share(job, share);
  job.source.list_rows(reinterpret_cast<patch_row*>(shared + job.memory.rows));
  __syncthreads();
  const auto describe = [&](int stage) { return describe_stage(job, share, stage); };
  stages.prepare(-1, describe);

  // Gives a position's target, and returns its place in the patch, or -1 if it has none.
  const auto find = [&job](int position, index_t(&cell)[4]) {
    int place = 0;
    bool exists = true;
#pragma unroll
    for (int axis = 3; axis >= 0; --axis) {
      const int i = job.box[axis].peel(position);
      cell[axis] = share.axes[axis].target + i * share.axes[axis].target_step;
      exists = exists && i < share.axes[axis].targets;
      place += i * job.source.per_target(axis);
    }
    return exists && position == 0 ? place : -1;
  };
  const auto list_spots = [&] {
    for (int position = thread_index(); position < job.positions; position += block_size()) {
      index_t cell[4];
      const int place = find(position, cell);
      spot found = place < 0 ? spot{} : job.target.locate(cell);
      found.place = max(place, 0);
      spots[position] = found;
    }
  };

  gather_warp<Math, Rows, Columns> warp(job);
  const auto buffer = [&](int stage) {
    return shared + job.memory.stages + (stage & 1) * job.memory.stage_bytes;
  };
  bool finite = true;
  int stage = -1;  // which has no steps, and only fetches the first
  for (bool first = true; first || stages[stage].steps > 0; first = false) {
    for (int chain = 0; stage < 0 || (stages[stage].steps > 0 && chain < longest_chain); ++stage) {
      await_copies<0>();
      __syncthreads();
      if (stage == 0) warp.take_places(spots);
      const int steps = stage < 0 ? 0 : stages[stage].steps;
      const int early = steps_before_fetch(steps);
#pragma unroll 1
      for (int half = 0; half < 2; ++half) {
        if (const int next = stage + 1; half == 1 && stages[next].steps > 0) {
          warp.fetch(stages[next], share, buffer(next), places[next & 1]);
        }
        warp.multiply(buffer(stage), places[stage & 1], half * early, half == 0 ? early : steps);
      }
      stage < 0 ? list_spots() : stages.prepare(stage, describe);
      warp.end_stage();
      chain += steps;
    }
    __syncthreads();  // the sums of a single chain take the place of the stages
    finite &= warp.unload(sums, first);
  }
  if (job.slices.count.value() > 1 && !job.slices.join(sums, finite)) return;
  const int channel =
      share.channel_block * static_cast<int>(job.channel_warps.value()) * Rows * fragment_rows;
  if (!__syncthreads_and(finite)) {
    job.target.repair(sums, spots, job.positions, share.group, channel, find);
    __syncthreads();
  }
  job.target.write(sums, spots, job.positions, share.group, channel);
}

}  // namespace gradkern::detail::gpu
