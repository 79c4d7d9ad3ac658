// How the threads of a block share out lines of cells, and reduce each line.
//
// A line is the cells that add to one sum: a channel's positions, or a position's channels. A
// thread walks along it in steps, and at each step takes `Lanes` neighbouring cells in one packet.
// Where lines lie side by side in memory each lane is on a line of its own, and else all are on the
// same. Kernels keep terms and sums for each lane, so their loops cannot tell the two apart.
#pragma once

#include <algorithm>
#include <bit>

#include "gradkern/cuda/norm/parts.cuh"
#include "gradkern/cuda/reduce.cuh"

namespace gradkern::detail::gpu::norms {

inline constexpr int block_threads = 256;

/// The least power of two that is at least `count`, held to [least, most].
inline int power_of_two(index_t count, int least, int most) {
  return static_cast<int>(
      std::bit_ceil(static_cast<unsigned>(std::clamp<index_t>(count, least, most))));
}

/// Replaces each value with its sum over an aligned run of `threads`, a power of two. Every thread
/// must call it.
template <class W, int Count>
__device__ __forceinline__ void add_neighbours(W (&values)[Count], int threads) {
#pragma unroll
  for (int distance = 1; distance < warp_size; distance *= 2) {
    if (distance >= threads) return;
#pragma unroll
    for (W& value : values) value += __shfl_xor_sync(whole_warp, value, distance);
  }
  if (threads == warp_size) return;
  __shared__ W of_warp[block_threads / warp_size][Count];
  const int warp = thread_index() / warp_size;
  const int warps = threads / warp_size;
  __syncthreads();  // the last call's readers are done
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    if (thread_index() % warp_size == 0) of_warp[warp][i] = values[i];
    values[i] = 0;
  }
  __syncthreads();
#pragma unroll 2
  for (int other = 0; other < warps; ++other) {
#pragma unroll
    for (int i = 0; i < Count; ++i) values[i] += of_warp[(warp & -warps) + other][i];
  }
}

/// `values[wanted]`. An index that is not a constant would move the array out of registers.
template <class W, int Count>
__device__ __forceinline__ W pick(const W (&values)[Count], int wanted) {
  W found = values[0];
#pragma unroll
  for (int i = 1; i < Count; ++i) found = i == wanted ? values[i] : found;
  return found;
}

/// The cells of its line that one thread takes: `count` of them, `step` apart.
struct line_steps {
  __device__ __forceinline__ line_steps reversed() const {
    return {first + (count - 1) * step, -step, count};
  }

  index_t first, step;
  int count;
};

/// A block is `teams` teams of `members` threads, and any that are left over idle. A team has one
/// line, or one for each lane.
class line_split {
 public:
  /// For lines that lie side by side. Neighbouring threads are in neighbouring teams.
  static line_split side_by_side(int teams, int lanes) {
    return {true, teams, block_threads / teams, lanes};
  }

  /// For contiguous lines of `cells`. A thread's steps should repay its part in a reduction, and a
  /// team should read whole sectors.
  static line_split one_by_one(index_t cells, int lanes) {
    const index_t packets = cells / lanes;
    const int members = std::max(power_of_two(ceil_div(packets, 16), 1, block_threads),
                                 power_of_two(packets / 2, 1, lanes == 1 ? 16 : 4));
    return {false, block_threads / members, members, lanes};
  }

  GRADKERN_HOST_DEVICE int block_lines() const { return teams * team_lines; }
  /// The cells of a line that a team takes in one step.
  GRADKERN_HOST_DEVICE int step() const { return members * step_cells; }

  __device__ __forceinline__ int team() const {
    const int outer = inner_.quotient(thread_index());
    return lanes_apart ? thread_index() - outer * teams : outer;
  }
  __device__ __forceinline__ int member() const {
    const int outer = inner_.quotient(thread_index());
    return lanes_apart ? outer : thread_index() - outer * members;
  }

  /// This thread's share of some `cells` of its line, of which the team takes a step every
  /// `stride`.
  __device__ __forceinline__ line_steps share(const interval& cells, const divisor& stride,
                                              bool line_exists) const {
    const index_t first = cells.begin + member() * step_cells;
    const bool any = line_exists && member() < members && first < cells.end;
    return {first, stride.value(),
            any ? static_cast<int>(stride.quotient(cells.end - first - 1)) + 1 : 0};
  }

  /// Replaces each lane's value with the sum over its line. Every thread must call it.
  template <class W, int Lanes>
  __device__ __forceinline__ void add_up(W (&values)[Lanes]) const {
    if (lanes_apart) return add_up_apart(values);
    W sum[1]{};
#pragma unroll
    for (const W value : values) sum[0] += value;
    add_neighbours(sum, members);
#pragma unroll
    for (W& value : values) value = sum[0];
  }

  bool lanes_apart;
  int teams, members;
  int team_lines, step_cells;  // the lines of one team, and the cells of a line in one packet

 private:
  line_split(bool apart, int team_count, int member_count, int lanes)
      : lanes_apart(apart),
        teams(team_count),
        members(member_count),
        team_lines(apart ? lanes : 1),
        step_cells(apart ? 1 : lanes),
        helper_bits_(static_cast<int>(std::bit_width(static_cast<unsigned>(
                         std::clamp(block_threads / block_lines(), 1, warp_size)))) -
                     1),
        inner_(apart ? teams : members) {}

  /// The values go through shared memory, where a few neighbouring helpers add up each line.
  template <class W, int Lanes>
  __device__ __forceinline__ void add_up_apart(W (&values)[Lanes]) const {
    __shared__ W cells[Lanes][block_threads];
    const int helpers = 1 << helper_bits_;
    const int helper = thread_index() & (helpers - 1);
    __syncthreads();  // the last call's readers are done
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane) cells[lane][thread_index()] = values[lane];
    __syncthreads();
#pragma unroll 1
    for (int first = 0; first < block_lines(); first += block_threads) {
      int lane = first + (thread_index() >> helper_bits_);
      const int column = inner_.peel(lane);
      W sum[1]{};
#pragma unroll 4
      for (int m = helper; m < members && lane < Lanes; m += helpers)
        sum[0] += cells[lane][m * teams + column];
      sum[0] = warp_reduce(sum[0], add{}, helpers);
      if (helper == 0 && lane < Lanes) cells[lane][column] = sum[0];
    }
    __syncthreads();
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane) values[lane] = cells[lane][team()];
  }

  int helper_bits_;
  divisor inner_;
};

/// A thread's share of the moments of its lines. Each lane sums deviations from its own first cell.
template <class S, int Lanes>
class lane_moments {
 public:
  template <class Batch>
  __device__ __forceinline__ void add(const Batch& cells) {
    if (count_ == 0) {
#pragma unroll
      for (int lane = 0; lane < Lanes; ++lane) lanes_[lane].origin = cells.x_at(lane);
    }
#pragma unroll
    for (int step = 0; step < Batch::steps; ++step) {
      if (step > 0 && !cells.exists[step]) break;
#pragma unroll
      for (int lane = 0; lane < Lanes; ++lane) lanes_[lane].add(cells.x[step][lane]);
      ++count_;
    }
  }

  /// Adds up each line of `cells` in `W`, about its rounded mean. Returns line `wanted` of the
  /// team.
  template <class W>
  __device__ __forceinline__ part_moments<W> add_up(const line_split& split, W cells,
                                                    int wanted) const {
    const auto count = static_cast<W>(count_);
    const W per_cell = 1 / cells;
    W origin[Lanes];
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane)
      origin[lane] = count * per_cell * lanes_[lane].origin + per_cell * lanes_[lane].sum;
    split.add_up(origin);
    W sum[Lanes];
    W squares[Lanes];
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane) {
      const deviation_sums<S>& own = lanes_[lane];
      const W gap = count_ == 0 ? 0 : own.origin - origin[lane];
      sum[lane] = own.sum + count * gap;
      squares[lane] = own.squares + gap * (own.sum + sum[lane]);
    }
    split.add_up(sum);
    split.add_up(squares);
    return deviation_sums<W>{pick(origin, wanted), pick(sum, wanted), pick(squares, wanted)}
        .moments(cells);
  }

 private:
  deviation_sums<S> lanes_[Lanes];
  int count_ = 0;
};

}  // namespace gradkern::detail::gpu::norms
