// A team's memory: shared memory as far as that goes, and then scratch memory.
#pragma once

#include <cassert>

#include "gradkern/cuda/ptx.cuh"
#include "gradkern/cuda/spd/matrix.cuh"

namespace gradkern::detail::spd::device {

/// How far a team has filled its two kinds of memory, in numbers.
struct usage {
  int shared;
  index_t spilled;
};

/// The same for every team of a kernel. It begins with the eigensolver's part.
struct team_room {
  /// Makes this the `current` room, and cuts the block into teams. All its threads call this first.
  __device__ team enter() const {
    if (gpu::thread_index() == 0) current() = *this;
    return team::form(team_size);
  }

  /// In registers, it would crowd the eigensolver's loops.
  __device__ static team_room& current() {
    __shared__ team_room room;
    return room;
  }

  __device__ real* shared() const {
    return gpu::dynamic_shared<real>() + team().index_in_block() * capacity.shared;
  }

  __device__ real* take(usage& used, int count) const {
    if (count <= capacity.shared - used.shared) return shared() + (used.shared += count) - count;
#ifndef __CUDACC__
    assert(count <= capacity.spilled - used.spilled);  // on a GPU, it would weigh on every kernel
#endif
    return scratch + team().index() * capacity.spilled + (used.spilled += count) - count;
  }

  int team_size;
  usage capacity;
  real* scratch;

  // The eigensolver's part, in order. Where its square is too large for shared memory, some of the
  // rows lie there all the same.
  int near_rows;
  int near_size;
  int vectors_size;
  int square_size;
};

/// Where the eigensolver's part of the current room lies.
struct solver_memory {
  __device__ solver_memory() {
    const team_room& room = team_room::current();
    used.shared = room.near_size;
    vectors = room.take(used, room.vectors_size);
    square = room.take(used, room.square_size);
  }

  __device__ bool is_shared() const { return used.spilled == 0; }
  __device__ team_matrix square_of(int n) const { return {square, n, n, 1, n | 1}; }

  usage used{};
  real* vectors;
  real* square;
};

}  // namespace gradkern::detail::spd::device
