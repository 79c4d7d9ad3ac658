// Forward and backward-input passes. A block computes some target channels over a box of one
// phase. Each stage holds a patch and the weights, for a run of taps and a few steps of source
// channels, and the next stage is copied while this one is multiplied.
#pragma once

#include "gradkern/cuda/conv/dense/gather_writer.cuh"
#include "gradkern/cuda/conv/dense/pack.cuh"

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
  divisor box[4]{};
  divisor channel_warps{};
  int kernel[4]{}, run[4]{};
  int steps = 0, stage_steps = 0;  // of source channels
  int positions = 0;               // of the warps, which the box may not fill
  int step_pieces = 0;             // of the weights for one step and tap
};

/// The part of a job that one block does.
struct gather_share {
  struct {
    progression targets;
    index_t source, source_per_tap;
    int first_tap, tap_step, taps;
  } axes[4];
  index_t group;
  int channel_block;
  int places[2][most_stage_steps + 2];  // of each step in the patch, for both stages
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
  share.axes[own] = {{whole.targets[box.begin], whole.targets.step, box.size()},
                     whole.source_at(box.begin, taps.begin),
                     whole.source_per_tap,
                     static_cast<int>(whole.taps[taps.begin]),
                     static_cast<int>(taps.size() > 1 ? whole.taps.step : 0),
                     static_cast<int>(taps.size())};
  if (own == 0) {
    share.group = rest;
    share.channel_block = channel_block;
  }
}

/// Walks a block's stages: steps of channels first, then runs of taps.
template <class T>
class gather_stages {
 public:
  __device__ gather_stages(const gather_job<T>& job, gather_share& share)
      : job_(job), share_(share) {
    if (share.axes[2].taps == 0 || share.axes[3].taps == 0 || job.steps == 0) {
      tap_[1] = share.axes[1].taps;
    }
  }

  /// Starts to copy the next stage, and returns its number of steps: 0 if there is none.
  __device__ __forceinline__ int fetch(int buffer) {
    if (tap_[1] >= share_.axes[1].taps) return 0;
    unsigned char* const shared = dynamic_shared<unsigned char>();
    unsigned char* const patch = shared + job_.memory.stages + buffer * job_.memory.stage_bytes;
    index_t origin[4]{share_.axes[0].source};
#pragma unroll
    for (int axis = 1; axis < 4; ++axis) {
      origin[axis] = share_.axes[axis].source + tap_[axis] * share_.axes[axis].source_per_tap;
    }
    job_.source.fetch(patch, reinterpret_cast<const patch_row*>(shared + job_.memory.rows), origin,
                      share_.group, step_ * step_depth<T>);
    const int count = fetch_weights(
        reinterpret_cast<weight_piece*>(patch + job_.memory.patch_bytes), share_.places[buffer]);
    commit_copies();
    advance();
    return count;
  }

 private:
  __device__ __forceinline__ int fetch_weights(weight_piece* to, int* places) const {
    int taps[4]{min(job_.stage_steps, job_.steps - step_)};  // led by the steps
    index_t first =
        (share_.group * job_.channel_blocks.value() + share_.channel_block) * job_.steps + step_;
    int move[4]{1};
#pragma unroll
    for (int axis = 1; axis < 4; ++axis) {
      const auto& along = share_.axes[axis];
      taps[axis] = min(job_.run[axis], along.taps - tap_[axis]);
      first = first * job_.kernel[axis] + along.first_tap + tap_[axis] * along.tap_step;
#pragma unroll
      for (int outer = 0; outer < axis; ++outer) move[outer] *= job_.kernel[axis];
      move[axis] = along.tap_step;
    }
    const int count = taps[0] * taps[1] * taps[2] * taps[3];

    // Lane i works out step i, and the warps then take the steps in turn.
    const int lane = thread_index() % warp_size;
    int rest = min(lane, count - 1);
    int place = 0;
    int tap = 0;
#pragma unroll
    for (int axis = 3; axis >= 0; --axis) {
      const int digit = axis > 0 ? peel_small(rest, taps[axis]) : rest;
      place += digit * (axis > 0 ? job_.source.per_tap(axis) : step_bytes);
      tap += digit * move[axis];
    }
    if (thread_index() < warp_size) places[lane] = place;
    const weight_piece* const from = job_.weights + first * job_.step_pieces + lane;
#pragma unroll 1
    for (int step = thread_index() / warp_size; step < count; step += block_size() / warp_size) {
      const weight_piece* const own =
          from + index_t{__shfl_sync(whole_warp, tap, step)} * job_.step_pieces;
      for (int i = 0; i < job_.step_pieces; i += warp_size) {
        copy_async<piece_bytes>(to + step * job_.step_pieces + lane + i, own + i);
      }
    }
    return count;
  }

  /// `divisor::peel`, for numbers up to `most_stage_steps`.
  __device__ static int peel_small(int& n, int radix) {
    const int rest =
        static_cast<int>(__fdividef(static_cast<float>(n) + 0.5F, static_cast<float>(radix)));
    const int digit = n - rest * radix;
    n = rest;
    return digit;
  }

  __device__ __forceinline__ void advance() {
    if ((step_ += job_.stage_steps) < job_.steps) return;
    step_ = 0;
#pragma unroll
    for (int axis = 3; axis > 0; --axis) {
      if ((tap_[axis] += job_.run[axis]) < share_.axes[axis].taps || axis == 1) return;
      tap_[axis] = 0;
    }
  }

  const gather_job<T>& job_;
  gather_share& share_;
  int step_ = 0;
  int tap_[4]{};
};

/// A warp's `Rows` fragments of channels by `Columns` fragments of positions.
template <class Math, int Rows, int Columns>
class gather_warp {
  using T = typename Math::element;
  using sums = warp_sums<Math, Rows, Columns>;

 public:
  __device__ gather_warp(const gather_job<T>& job, const spot* spots) : job_(job) {
    int warp = thread_index() / warp_size;
    first_fragment_ = job.channel_warps.peel(warp) * Rows;
    first_position_ = warp * Columns * fragment_columns;
#pragma unroll
    for (int i = 0; i < Columns; ++i) {
      places_[i] = spots[first_position_ + i * fragment_columns + lane() / 4].place +
                   lane() % 4 * static_cast<int>(sizeof(slice));
    }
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

  /// Moves the sums to where `gather_writer` wants them, or adds them to what is there.
  __device__ __forceinline__ void unload(typename sums::sum* all, bool first) {
    const int pitch = gather_writer<T>::pitch(static_cast<int>(job_.channel_warps.value()) * Rows *
                                              fragment_rows);
    auto* const own = all + (first_position_ + lane() % 4 * 2) * pitch +
                      first_fragment_ * fragment_rows + lane() / 4;
#pragma unroll
    for (int i = 0; i < Rows * Columns * 4; ++i) {
      const int column = i / (4 * Rows);
      const int odd = i / (2 * Rows) % 2;
      const int half = i % (2 * Rows);
      auto& cell = own[(column * fragment_columns + odd) * pitch + half * fragment_rows / 2];
      const auto value = sums_.take(half / 2, column, half % 2, odd);
      cell = first ? value : cell + value;
    }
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
  int first_fragment_, first_position_;
  int places_[Columns];
};

template <class Math, int Rows, int Columns, int Registers, class T = typename Math::element>
__global__ void __launch_bounds__(most_dense_threads, 256 / Registers)
    gather_kernel(const __grid_constant__ gather_job<T> job) {
  __shared__ gather_share share;
  unsigned char* const shared = dynamic_shared<unsigned char>();
  spot* const spots = dynamic_shared<spot>();
  auto* const sums = reinterpret_cast<accumulator_t<T>*>(shared + job.memory.sums);

  if (thread_index() < 4) find_share(job, share);
  job.source.list_rows(reinterpret_cast<patch_row*>(shared + job.memory.rows));
  __syncthreads();
  gather_stages<T> stages(job, share);
  int count = stages.fetch(0);

  // Gives a position's target, and returns its place in the patch, or -1 if it has none.
  const auto find = [&](int position, index_t(&cell)[4]) {
    int place = 0;
    bool exists = true;
#pragma unroll
    for (int axis = 3; axis >= 0; --axis) {
      const int i = job.box[axis].peel(position);
      cell[axis] = share.axes[axis].targets[i];
      exists = exists && i < share.axes[axis].targets.count;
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

  gather_warp<Math, Rows, Columns> warp(job, spots);
  int buffer = 0;
  for (bool first = true; first || count > 0; first = false) {
    for (int chain = 0; count > 0 && chain < longest_chain; buffer ^= 1) {
      await_copies<0>();
      __syncthreads();
      const int next = stages.fetch(buffer ^ 1);
      warp.multiply(shared + job.memory.stages + buffer * job.memory.stage_bytes,
                    share.places[buffer], count);
      chain += count;
      count = next;
    }
    __syncthreads();  // the sums of a single chain take the place of the stages
    warp.unload(sums, first);
  }
  __syncthreads();
  const int block_channels = static_cast<int>(job.channel_warps.value()) * Rows * fragment_rows;
  job.target.write(sums, spots, job.positions, share.group, share.channel_block * block_channels,
                   find);
}

}  // namespace gradkern::detail::gpu
