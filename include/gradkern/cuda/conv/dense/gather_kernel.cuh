// Forward and backward-input passes. A block computes some target channels over a box of one
// phase. Each stage holds a patch and the weights, for a run of taps and a few steps of source
// channels, and the next stage is copied while this one is multiplied.
#pragma once

#include "gradkern/cuda/conv/dense/gather_writer.cuh"
#include "gradkern/cuda/conv/dense/pack.cuh"
#include "gradkern/cuda/conv/dense/patch_reader.cuh"

namespace gradkern::detail::gpu {

inline constexpr int most_stage_steps = 32;
inline constexpr int phases_per_launch = 4;  // along each axis

/// Byte offsets in a block's shared memory, which starts with its spots.
struct gather_memory {
  int rows, stages, stage_bytes, patch_bytes, sums, bytes;
};

template <class T>
struct gather_job {
  patch_reader<T> source;
  gather_writer<T> target;
  const weight_piece* weights = nullptr;
  gather_memory memory{};
  phase phases[4][phases_per_launch]{};  // the batch is an axis with one phase of one tap
  interval source_cells[4]{};            // outside which a tap meets only padding
  divisor channel_blocks{}, phase_counts[4]{}, boxes[4]{};  // the digits of a block's number
  divisor box[4]{}, run[4]{};
  divisor channel_warps{}, stages_per_run{};
  int kernel[4]{};
  int steps = 0, stage_steps = 0;  // of source channels
  int positions = 0;               // of the warps, which the box may not fill
  int step_pieces = 0;             // of the weights for one step and tap
};

/// The part of a job that one block does.
struct gather_share {
  struct {
    index_t target, target_step, source, source_per_tap;
    int targets, first_tap, tap_step, taps;
  } axes[4];
  index_t group;
  int channel_block;
};

/// Four threads find an axis each. Taps that meet only padding are left out.
template <class T>
__device__ __forceinline__ void find_share(const gather_job<T>& job, gather_share& share) {
  const int own = thread_index();
  int rest = static_cast<int>(blockIdx.x);
  const int channel_block = job.channel_blocks.peel(rest);
  const auto own_digit = [&](const divisor(&radix)[4]) {
    int found = 0;
#pragma unroll
    for (int axis = 3; axis >= 0; --axis) {
      if (const int digit = radix[axis].peel(rest); axis == own) found = digit;
    }
    return found;
  };
  const phase& whole = job.phases[own][own_digit(job.phase_counts)];
  const interval box = piece(own_digit(job.boxes), job.box[own].value(), whole.targets.count);
  const interval cells = job.source_cells[own];
  const index_t reach = (box.size() - 1) * whole.source_per_target;
  const interval taps =
      steps_inside(whole.source_at(box.end - 1, 0) - cells.begin, whole.source_per_tap,
                   box.empty() ? 0 : whole.taps.count, cells.size() + reach);
  share.axes[own] = {whole.targets[box.begin],
                     whole.targets.step,
                     whole.source_at(box.begin, taps.begin),
                     whole.source_per_tap,
                     static_cast<int>(box.size()),
                     static_cast<int>(whole.taps[taps.begin]),
                     static_cast<int>(taps.size() > 1 ? whole.taps.step : 0),
                     static_cast<int>(taps.size())};
  if (own == 0) {
    share.group = rest;
    share.channel_block = channel_block;
  }
}

/// One stage of a block. Its steps are those of channels, by the taps along each axis.
struct gather_stage {
  patch_window window;
  const weight_piece* weights;
  int steps;  // 0 after the last stage

  std::uint8_t taps[3];
  std::uint16_t reciprocals[3];  // 1024 over each count of taps, to divide by
};

/// Steps of channels come first, then runs of taps.
template <class T>
__device__ __forceinline__ gather_stage describe_stage(const gather_job<T>& job,
                                                       const gather_share& share, int number) {
  gather_stage stage{};
  const int step = job.stages_per_run.peel(number) * job.stage_steps;
  stage.steps = max(min(job.stage_steps, job.steps - step), 0);
  index_t origin[4]{share.axes[0].source};
  index_t first = 0;
  index_t inside = 1;
#pragma unroll
  for (int axis = 3; axis > 0; --axis) {
    const auto& along = share.axes[axis];
    const int runs =
        max(job.run[axis].quotient(along.taps - 1 + static_cast<int>(job.run[axis].value())), 1);
    const int tap = number % runs * static_cast<int>(job.run[axis].value());
    number /= runs;
    const int taps = min(static_cast<int>(job.run[axis].value()), along.taps - tap);
    stage.taps[axis - 1] = static_cast<std::uint8_t>(taps);
    stage.reciprocals[axis - 1] = static_cast<std::uint16_t>(1023 / max(taps, 1) + 1);
    stage.steps *= taps;
    origin[axis] = along.source + tap * along.source_per_tap;
    first += (along.first_tap + tap * along.tap_step) * inside;
    inside *= job.kernel[axis];
  }
  if (number > 0) stage.steps = 0;
  first += ((share.group * job.channel_blocks.value() + share.channel_block) * job.steps + step) *
           inside;
  stage.weights = job.weights + first * job.step_pieces;
  stage.window = job.source.window(origin, share.group, step * step_depth<T>);
  return stage;
}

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
                   lane() % 4 * static_cast<int>(sizeof(slice));
    }
  }

  /// Starts to copy this warp's part of a stage, and notes each step's place in the patch.
  __device__ __forceinline__ void fetch(const gather_stage& stage, const gather_share& share,
                                        unsigned char* patch, int* places) const {
    const auto* rows =
        reinterpret_cast<const patch_row*>(dynamic_shared<unsigned char>() + job_.memory.rows);
    job_.source.fetch(patch, rows, stage.window);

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
  __device__ __forceinline__ void multiply(const unsigned char* patch, const int* places,
                                           int count) {
    const weight_piece* weights =
        reinterpret_cast<const weight_piece*>(patch + job_.memory.patch_bytes) +
        first_fragment_ * Math::parts * warp_size + lane();
    int place = places[0];
    const auto read = [&](int step, operands& into) {
#pragma unroll
      for (int i = 0; i < Columns; ++i) {
        into.source[i] = *reinterpret_cast<const slice*>(patch + place + places_[i]);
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
    read(0, even);
    int step = 1;
#pragma unroll 1
    for (; step + 1 < count; step += 2) {
      read(step, odd);
      add(even);
      read(step + 1, even);
      add(odd);
    }
    if (step < count) read(step, odd);
    add(even);
    if (step < count) add(odd);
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
    slice source[Columns];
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
  unsigned char* const shared = dynamic_shared<unsigned char>();
  spot* const spots = dynamic_shared<spot>();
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
  for (int position = thread_index(); position < job.positions; position += block_size()) {
    index_t cell[4];
    const int place = find(position, cell);
    spot found = place < 0 ? spot{} : job.target.locate(cell);
    found.place = max(place, 0);
    spots[position] = found;
  }
  __syncthreads();

  gather_warp<Math, Rows, Columns> warp(job);
  const auto buffer = [&](int stage) {
    return shared + job.memory.stages + (stage & 1) * job.memory.stage_bytes;
  };
  warp.take_places(spots);
  bool finite = true;
  int stage = -1;  // which has no steps, and only fetches the first
  for (bool first = true; first || stages[stage].steps > 0; first = false) {
    for (int chain = 0; stage < 0 || (stages[stage].steps > 0 && chain < longest_chain); ++stage) {
      await_copies<0>();
      __syncthreads();
      const int next = stage + 1;
      if (stages[next].steps > 0) warp.fetch(stages[next], share, buffer(next), places[next & 1]);
      if (stage < 0) continue;
      stages.prepare(stage, describe);
      warp.multiply(buffer(stage), places[stage & 1], stages[stage].steps);
      chain += stages[stage].steps;
    }
    __syncthreads();  // the sums of a single chain take the place of the stages
    finite &= warp.unload(sums, first);
  }
  const int channel =
      share.channel_block * static_cast<int>(job.channel_warps.value()) * Rows * fragment_rows;
  if (!__syncthreads_and(finite)) {
    job.target.repair(sums, spots, job.positions, share.group, channel, find);
    __syncthreads();
  }
  job.target.write(sums, spots, job.positions, share.group, channel);
}

}  // namespace gradkern::detail::gpu
