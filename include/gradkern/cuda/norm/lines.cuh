// How the threads of a block share out lines of cells, and reduce each line.
//
// A line is the cells that add to one sum: a channel's positions, or a position's channels. A
// thread walks along it in steps, and at each step takes `Lanes` neighbouring cells in one packet.
// Where lines lie side by side in memory each lane is on a line of its own, and else all are on the
// same. Kernels keep terms and sums for each lane, so their loops cannot tell the two apart.
#pragma once

#include <algorithm>
#include <bit>

#include "gradkern/cuda/reduce.cuh"

namespace gradkern::detail::gpu::norms {

inline constexpr int max_threads = 256;

/// A block is `teams` teams of `members` threads. A team has one line, or one for each lane.
class line_split {
 public:
  /// For lines that lie side by side, `across` packets in all. Neighbouring threads are in
  /// neighbouring teams, so that a warp reads up to 32 packets in a row.
  static line_split side_by_side(index_t across) {
    const auto teams = static_cast<int>(even_piece(across, warp_size));
    return {true, teams, max_threads / teams};
  }

  /// For contiguous lines of `along` packets, of which each thread should have about `each`.
  static line_split one_by_one(index_t along, index_t each = 4) {
    const auto wanted =
        static_cast<unsigned>(std::clamp<index_t>(ceil_div(along, each), 1, max_threads));
    const auto members = static_cast<int>(std::bit_ceil(wanted));
    return {false, max_threads / members, members};
  }

  int threads() const { return teams * members; }
  /// The lines of one team, and the cells of a line that a thread takes in one step.
  GRADKERN_HOST_DEVICE int team_lines(int lanes) const { return lanes_apart ? lanes : 1; }
  GRADKERN_HOST_DEVICE int step_cells(int lanes) const { return lanes_apart ? 1 : lanes; }

  __device__ __forceinline__ int team() const {
    const int outer = inner_.quotient(thread_index());
    return lanes_apart ? thread_index() - outer * teams : outer;
  }
  __device__ __forceinline__ int member() const {
    const int outer = inner_.quotient(thread_index());
    return lanes_apart ? outer : thread_index() - outer * members;
  }

  /// Replaces each lane's value with the sum over its line. Every thread must call it.
  template <class W, int Lanes>
  __device__ __forceinline__ void add_up(W (&values)[Lanes]) const {
    __shared__ W cells[Lanes][max_threads];
    if (lanes_apart) return add_up_by_tree(values, cells);
    W sum = values[0];
#pragma unroll
    for (int lane = 1; lane < Lanes; ++lane) sum += values[lane];
    sum = warp_reduce(sum, add{}, members);
    if (members > warp_size) {
      __syncthreads();  // the last call's readers are done
      cells[0][thread_index()] = sum;
      __syncthreads();
      sum = 0;
      for (int i = 0; i < members; i += warp_size) sum += cells[0][team() * members + i];
    }
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane) values[lane] = sum;
  }

  bool lanes_apart;
  int teams, members;

 private:
  line_split(bool apart, int team_count, int member_count)
      : lanes_apart(apart),
        teams(team_count),
        members(member_count),
        widest_(static_cast<int>(std::bit_ceil(static_cast<unsigned>(members))) / 2),
        inner_(apart ? teams : members) {}

  template <class W, int Lanes>
  __device__ __forceinline__ void add_up_by_tree(W (&values)[Lanes],
                                                 W (&cells)[Lanes][max_threads]) const {
    const int own = thread_index();
    const int rank = member();
    __syncthreads();
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane) cells[lane][own] = values[lane];
    for (int distance = widest_; distance > 0; distance /= 2) {
      __syncthreads();
      if (rank >= distance || rank + distance >= members) continue;
#pragma unroll
      for (int lane = 0; lane < Lanes; ++lane)
        cells[lane][own] += cells[lane][own + distance * teams];
    }
    __syncthreads();
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane) values[lane] = cells[lane][team()];
  }

  int widest_;  // the first distance of the tree
  divisor inner_;
};

/// The cells of its line that one thread takes: `first`, `first + step`, ... up to `end`.
struct line_steps {
  index_t first, end;
  int step;

  /// Calls `use(cell, load(cell))` for each. `Depth` loads are in flight before the first use.
  template <int Depth, class Load, class Use>
  __device__ __forceinline__ void for_each(const Load& load, const Use& use) const {
#pragma unroll 1
    for (index_t cell = first; cell < end; cell += Depth * step) {
      decltype(load(cell)) held[Depth];
#pragma unroll
      for (int i = 0; i < Depth; ++i) {
        if (i == 0 || cell + i * step < end) held[i] = load(cell + i * step);
      }
#pragma unroll
      for (int i = 0; i < Depth; ++i) {
        if (i == 0 || cell + i * step < end) use(cell + i * step, held[i]);
      }
    }
  }
};

/// A thread's share of the moments of its lines. Each lane sums deviations from its own first cell.
template <class S, int Lanes>
class lane_moments {
 public:
  template <class Packet>
  __device__ __forceinline__ void add(const Packet& x) {
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane) {
      if (count_ == 0) shift_[lane] = x[lane];
      const S deviation = x[lane] - shift_[lane];
      sum_[lane] += deviation;
      squares_[lane] += deviation * deviation;
    }
    ++count_;
  }

  /// Gives each line's mean, less its `origin`, and its sum of squared deviations from that mean.
  /// The origin is any one of its cells, and `per_cell` is 1 over their number.
  template <class W>
  __device__ __forceinline__ void add_up(const line_split& split, const S (&origin)[Lanes],
                                         W per_cell, W (&mean)[Lanes], W (&squares)[Lanes]) const {
    const auto count = static_cast<W>(count_);
    const auto gap = [&](int lane) { return count_ == 0 ? W{0} : W{shift_[lane]} - origin[lane]; };
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane) mean[lane] = count * gap(lane) + sum_[lane];
    split.add_up(mean);
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane) {
      mean[lane] *= per_cell;
      const W from_mean = gap(lane) - mean[lane];
      squares[lane] = squares_[lane] + from_mean * (2 * sum_[lane] + count * from_mean);
    }
    split.add_up(squares);
  }

 private:
  S shift_[Lanes]{}, sum_[Lanes]{}, squares_[Lanes]{};
  int count_ = 0;
};

}  // namespace gradkern::detail::gpu::norms
