// A thread group's memory: a stack in shared memory as far as that goes, which then spills to
// scratch memory.
//
// The eigensolver's part comes first, since it is passed over most often. That part fits up to
// about n = 164 on an H100, and n = 105 in 99 KB. Of a larger matrix, the first rows spill.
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

/// The layout of the memory, which is the same for every group of a kernel.
struct shared_arena {
  /// Makes this the `current` arena, and cuts the block into groups. All its threads call this
  /// first.
  __device__ thread_group enter() const {
    if (gpu::thread_index() == 0) current() = *this;
    return thread_group::partition(group_size);
  }

  /// The layout lives in shared memory. In registers, it would crowd the eigensolver's loops.
  __device__ static shared_arena& current() {
    __shared__ shared_arena memory;
    return memory;
  }

  __device__ real* shared() const {
    return gpu::dynamic_shared<real>() + thread_group().index_in_block() * capacity.shared;
  }

  /// Takes `count` numbers from shared memory if they fit, and otherwise from scratch memory.
  __device__ real* take(arena_usage& used, int count) const {
    if (count <= capacity.shared - used.shared) return shared() + (used.shared += count) - count;
#ifndef __CUDACC__
    assert(count <= capacity.spilled - used.spilled);  // on a GPU, it would weigh on every kernel
#endif
    return scratch + thread_group().index() * capacity.spilled + (used.spilled += count) - count;
  }

  int group_size;
  arena_usage capacity;
  real* scratch;

  // The eigensolver's part: its shared rows, its vectors, and its square. There are shared rows
  // only where the whole square does not fit in shared memory, and they stand in for its last rows.
  int shared_rows;
  int shared_rows_size;
  int vectors_size;
  int square_size;
};

/// Where the eigensolver's part of the current arena lies.
struct solver_memory {
  __device__ solver_memory() {
    const shared_arena& memory = shared_arena::current();
    used.shared = memory.shared_rows_size;
    vectors = memory.take(used, memory.vectors_size);
    square = memory.take(used, memory.square_size);
  }

  __device__ bool is_shared() const { return used.spilled == 0; }
  __device__ group_matrix square_of(int n) const { return {square, n, n, 1, n | 1}; }

  arena_usage used{};
  real* vectors;
  real* square;
};

}  // namespace gradkern::detail::spd::device
