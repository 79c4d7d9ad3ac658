// A thread group's memory: a stack in shared memory as far as that goes, which then spills to
// scratch memory.
//
// The eigensolver's part comes first, since it is passed over most often, and always fits. A large
// matrix is the exception: its stack lies wholly in scratch memory, where all its blocks can read
// it, and each of them has its shared memory to itself.
#pragma once

#include <cassert>

#include "gradkern/cuda/ptx.cuh"
#include "gradkern/cuda/spd/linalg/matrix.cuh"

namespace gradkern::detail::spd::device {

/// How far a group has filled its two kinds of memory, in numbers.
struct arena_usage {
  int shared;
  index_t spilled;
};

/// The solver of a large matrix has this many squares, whose columns begin on a sector of memory.
inline constexpr int large_squares = 4;

GRADKERN_HOST_DEVICE inline int large_pitch(int n) {
  return (n + 3) & ~3;
}

/// The layout of the memory, which is the same for every group of a kernel.
struct shared_arena {
  /// Makes this the `current` arena, and cuts the grid into groups. All its threads call this
  /// first.
  __device__ thread_group enter() const {
    if (gpu::thread_index() == 0) current() = *this;
    return thread_group::partition(group_size, meeting_places);
  }

  /// The layout lives in shared memory. In registers, it would crowd the eigensolver's loops.
  __device__ static shared_arena& current() {
    __shared__ shared_arena memory;
    return memory;
  }

  /// Takes `count` numbers from shared memory if they fit, and otherwise from scratch memory.
  __device__ real* take(arena_usage& used, int count) const {
    if (count <= capacity.shared - used.shared) return shared() + (used.shared += count) - count;
#ifndef __CUDACC__
    assert(count <= capacity.spilled - used.spilled);  // on a GPU, it would weigh on every kernel
#endif
    return spilled() + (used.spilled += count) - count;
  }

  __device__ bool is_large() const {
    return block_capacity > 0;
  }

  int group_size;
  arena_usage capacity;
  real* scratch;

  // The eigensolver's part.
  int vectors_size;
  int square_size;

  // For large matrices alone.
  int block_capacity;  ///< the numbers that each block has in shared memory
  meeting_place* meeting_places;

 private:
  // Where the calling group's parts of the two kinds of memory begin.
  __device__ real* shared() const {
    return gpu::dynamic_shared<real>() + thread_group().local.index_in_block() * capacity.shared;
  }
  static GRADKERN_OUT_OF_LINE real* spilled() {
    return current().scratch + thread_group().index() * current().capacity.spilled;
  }
};

/// Where the eigensolver's part of the current arena lies.
struct solver_memory {
  __device__ solver_memory() {
    const shared_arena& memory = shared_arena::current();
    vectors = memory.take(used, memory.vectors_size);
    square = memory.take(used, memory.square_size);
  }

  __device__ group_matrix square_of(int n) const { return {square, n, n, 1, n | 1}; }
  __device__ group_matrix large_square(int k, int n) const {
    return {square + index_t{k} * n * large_pitch(n), n, n, 1, large_pitch(n)};
  }

  arena_usage used{};
  real* vectors;
  real* square;
};

}  // namespace gradkern::detail::spd::device
