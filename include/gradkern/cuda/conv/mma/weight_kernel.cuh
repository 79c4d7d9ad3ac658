// Weight gradients. A block owns some channels of x under a run of taps, by some channels of dy,
// and sums over its share of the boxes. Each stage holds one box of dy and the patch of x that it
// meets. The shares are added up afterwards, in a fixed order.
#pragma once

#include "gradkern/cuda/conv/mma/patch_reader.cuh"
#include "gradkern/cuda/conv/mma/transposed_reader.cuh"

namespace gradkern::detail::gpu {

/// Byte offsets in a block's shared memory, which starts with each position's place in x's patch.
struct weight_memory {
  int x_rows, dy_rows, stages, stage_bytes, x_bytes, dy_bytes, bytes;
};

/// The shares of the sums, by share, group, dy's slot, tap and x's slot, in whole fragments.
template <class S>
struct partial_sums {
  __device__ S* at(index_t share, index_t group, int y, int tap, int x) const {
    return data + (((share * groups + group) * y_slots + y) * taps + tap) * x_slots + x;
  }
  GRADKERN_HOST_DEVICE index_t share_size() const { return groups * y_slots * taps * x_slots; }

  S* data = nullptr;
  index_t groups = 0;
  int y_slots = 0, taps = 0, x_slots = 0;
};

template <class T>
struct weight_job {
  patch_reader<T> x, dy;
  partial_sums<accumulator_t<T>> sums;
  weight_memory memory{};
  window_axis axes[4]{};
  divisor x_blocks{}, runs[4]{}, y_blocks{}, groups{};  // a block's digits; the rest is its share
  divisor boxes[4]{}, box[4]{}, run[4]{};
  divisor x_fragments{};  // for each tap of a block
  divisor x_warps{}, y_warps{};
  int position_warps = 0;
  int steps = 0;  // of a box, which need not fill the last
  int warp_steps = 0;
  index_t block_shares = 0;
  int stages = 0, longer_shares = 0;  // the first shares have one stage more
};

/// The part of the weights that one block owns.
struct weight_share {
  template <class T>
  __device__ weight_share(const weight_job<T>& job, int block_y_channels) {
    int rest = static_cast<int>(blockIdx.x);
    x_channel = job.x_blocks.peel(rest) * static_cast<int>(job.x_fragments.value()) * fragment_rows;
#pragma unroll
    for (int axis = 3; axis > 0; --axis) {
      tap[axis] = job.runs[axis].peel(rest) * static_cast<int>(job.run[axis].value());
    }
    y_channel = job.y_blocks.peel(rest) * block_y_channels;
    group = job.groups.peel(rest);
    number = rest;
  }

  int x_channel, tap[4]{}, y_channel, group, number;
};

/// A warp's `Rows` fragments of taps and x's channels, by `Columns` of 16 of dy's channels.
template <class Math, int Rows, int Columns>
class weight_warp {
  using T = typename Math::element;
  using sums = warp_sums<Math, Rows, 2 * Columns>;
  using reader = transposed_reader<T>;

 public:
  __device__ weight_warp(const weight_job<T>& job, const weight_share& share)
      : job_(job), share_(share) {
    first_step_ = thread_index() / warp_size;
    first_row_ = job.x_warps.peel(first_step_) * Rows;
    y_channel_ = job.y_warps.peel(first_step_) * Columns * fragment_rows;
#pragma unroll
    for (int i = 0; i < Rows; ++i)
      places_[i] = row_at(i).place + reader::channel(lane()) * element_bytes;
  }

  /// Takes this warp's steps from its `begin`th to its `end`th.
  __device__ __forceinline__ void multiply(const unsigned char* x, const int* position_places,
                                           int begin, int end) {
    const unsigned char* const dy =
        x + job_.memory.x_bytes + (y_channel_ + reader::channel(lane())) * element_bytes;
#pragma unroll 1
    for (int step = first_step_ + begin * job_.position_warps;
         step < min(end * job_.position_warps, job_.steps); step += job_.position_warps) {
      int in_x[reader::reads];
      int in_dy[reader::reads];
#pragma unroll
      for (int i = 0; i < reader::reads; ++i) {
        const int position = step * step_depth<T> + reader::position(lane(), i);
        in_x[i] = position_places[position];
        in_dy[i] = position * job_.dy.per_position();
      }
      typename sums::right columns[2 * Columns];
#pragma unroll
      for (int i = 0; i < Columns; ++i) {
        const auto halves = reader::read(dy + i * fragment_rows * element_bytes, in_dy);
        columns[2 * i] = Math::right(halves[0]);
        columns[2 * i + 1] = Math::right(halves[1]);
      }
      packet<word_pair, 2> rows[Rows];
#pragma unroll
      for (int i = 0; i < Rows; ++i) rows[i] = reader::read(x + places_[i], in_x);
#pragma unroll
      for (int i = 0; i < Rows; ++i) sums_.add(i, Math::left(rows[i][0], rows[i][1]), columns);
    }
  }

  __device__ __forceinline__ void end_stage() {
    sums_.end_chain();
  }

  /// Moves the sums to this warp's share, or adds them to what is there.
  __device__ __forceinline__ void unload(bool first) {
    const auto& all = job_.sums;
    const index_t y_pitch = index_t{all.taps} * all.x_slots;
    const int y = share_.y_channel + y_channel_;
#pragma unroll
    for (int i = 0; i < Rows; ++i) {
      const row own = row_at(i);
      if (!own.exists) continue;
      auto* const corner =
          all.at(index_t{share_.number} * job_.position_warps + first_step_, share_.group,
                 y + lane() % 4 * 4, own.tap, own.x_channel + lane() / 4 * 2);
#pragma unroll
      for (int j = 0; j < Columns; ++j) {
        if (y + j * fragment_rows >= all.y_slots) break;
#pragma unroll
        for (int slot = 0; slot < 4; ++slot) {
          const int column = 2 * j + slot % 2;
          auto* const cell = corner + (j * fragment_rows + slot) * y_pitch;
          auto pair = first ? packet<typename sums::sum, 2>{} : load_packet<2>(cell);
          pair[0] += sums_.at(i, column, 0, slot / 2);
          pair[1] += sums_.at(i, column, 1, slot / 2);
          store_packet(cell, pair);
        }
      }
    }
    sums_ = {};
  }

 private:
  static constexpr int element_bytes = sizeof(T);

  struct row {
    int x_channel, tap, place;
    bool exists;
  };

  __device__ static int lane() {
    return thread_index() % warp_size;
  }

  __device__ __forceinline__ row row_at(int i) const {
    int rest = first_row_ + i;
    const int channel = job_.x_fragments.peel(rest) * fragment_rows;
    row found{share_.x_channel + channel, 0, channel * element_bytes, true};
    int taps_inside = 1;
#pragma unroll
    for (int axis = 3; axis > 0; --axis) {
      const int tap = job_.run[axis].peel(rest);
      const auto kernel = static_cast<int>(job_.axes[axis].kernel);
      found.place += tap * job_.x.per_tap(axis);
      found.tap += (share_.tap[axis] + tap) * taps_inside;
      found.exists = found.exists && share_.tap[axis] + tap < kernel;
      taps_inside *= kernel;
    }
    found.exists = found.exists && rest == 0 && found.x_channel < job_.sums.x_slots;
    return found;
  }

  const weight_job<T>& job_;
  const weight_share& share_;
  sums sums_;
  int first_row_, y_channel_, first_step_;
  int places_[Rows];
};

struct weight_stage {
  patch_window x, dy;
};

/// Fills the tables, and zeroes the positions of dy that follow the box.
template <class T>
__device__ __forceinline__ void prepare_tables(const weight_job<T>& job) {
  auto* const shared = dynamic_shared<unsigned char>();
  job.x.list_rows(reinterpret_cast<patch_row*>(shared + job.memory.x_rows));
  job.dy.list_rows(reinterpret_cast<patch_row*>(shared + job.memory.dy_rows));
  for (int position = thread_index(); position < job.steps * step_depth<T>;
       position += block_size()) {
    int rest = position;
    int place = 0;
#pragma unroll
    for (int axis = 3; axis >= 0; --axis)
      place += job.box[axis].peel(rest) * job.x.per_target(axis);
    dynamic_shared<int>()[position] = place;
  }
  const int tail = job.memory.stage_bytes - job.memory.x_bytes - job.memory.dy_bytes;
  for (int i = piece_bytes * (thread_index() + 1); i <= tail; i += piece_bytes * block_size()) {
    for (const int buffers : {1, 2}) {
      store_packet(shared + job.memory.stages + buffers * job.memory.stage_bytes - i,
                   packet<unsigned char>{});
    }
  }
}

template <class Math, int Rows, int Columns, int Registers, class T = typename Math::element>
__global__ void __launch_bounds__(most_dense_threads, 256 / Registers)
    weight_kernel(const __grid_constant__ weight_job<T> job) {
  __shared__ stage_notes<weight_stage> stages;
  auto* const shared = dynamic_shared<unsigned char>();
  const auto buffer = [&](int stage) {
    return shared + job.memory.stages + (stage & 1) * job.memory.stage_bytes;
  };
  const auto rows = [&](int offset) { return reinterpret_cast<const patch_row*>(shared + offset); };
  const weight_share share(job, static_cast<int>(job.y_warps.value()) * Columns * fragment_rows);
  // Blocks that run together take neighbouring boxes, whose patches overlap in the cache.
  const auto describe = [&](int stage) {
    index_t box = share.number + stage * job.block_shares;
    index_t in_dy[4];
    index_t in_x[4];
#pragma unroll
    for (int axis = 3; axis >= 0; --axis) {
      in_dy[axis] = (axis > 0 ? job.boxes[axis].peel(box) : box) * job.box[axis].value();
      in_x[axis] = job.axes[axis].input_at(in_dy[axis], share.tap[axis]);
    }
    return weight_stage{job.x.window(in_x, share.group, share.x_channel),
                        job.dy.window(in_dy, share.group, share.y_channel)};
  };
  prepare_tables(job);
  stages.prepare(-1, describe);

  weight_warp<Math, Rows, Columns> warp(job, share);
  const int count = job.stages + (share.number < job.longer_shares ? 1 : 0);
  int stage = -1;  // which only fetches the first
  for (bool first = true; stage < count; first = false) {
    for (int chain = 0; stage < count && chain < longest_chain; ++stage) {
      await_copies<0>();
      __syncthreads();
      const int steps = stage < 0 ? 0 : job.warp_steps;
      const int early = steps_before_fetch(steps);
#pragma unroll 1
      for (int half = 0; half < 2; ++half) {
        if (const int next = stage + 1; half == 1 && next < count) {
          job.x.template fetch<2>(buffer(next), rows(job.memory.x_rows), stages[next].x);
          job.dy.template fetch<2>(buffer(next) + job.memory.x_bytes, rows(job.memory.dy_rows),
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
    warp.unload(first);
  }
}

}  // namespace gradkern::detail::gpu
