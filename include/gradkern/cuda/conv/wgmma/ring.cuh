// The rings of slots in shared memory through which a producer warp feeds the warpgroups that
// multiply. Each slot has a barrier that says it is full, and one that says it is free again. With
// a prologue, other warps rework a full slot, and a third barrier says that it is ready.
#pragma once

#include "gradkern/cuda/conv/wgmma/descriptor.cuh"
#include "gradkern/cuda/hopper_ptx.cuh"
#include "gradkern/cuda/index.cuh"

namespace gradkern::detail::gpu::wgmma {

inline constexpr int max_slots = 16;
inline constexpr int barrier_bytes = 8;
inline constexpr int slot_barrier_bytes = 3 * barrier_bytes;
inline constexpr int ring_barrier_bytes = max_slots * slot_barrier_bytes;

/// The block's dynamic shared memory, from its first multiple of `swizzle_period`.
class arena {
 public:
  /// What a launch must ask for beyond the arena's own bytes.
  static constexpr int slack = swizzle_period;

  /// The shuffle keeps the compiler from working the start out again at each use, which is slow.
  __device__ __forceinline__ arena()
      : start_(__shfl_sync(
            whole_warp, (shared_address(dynamic_shared<char>()) + slack - 1) & ~unsigned{slack - 1},
            0)) {}

  __device__ __forceinline__ unsigned address(int offset) const {
    return start_ + static_cast<unsigned>(offset);
  }
  template <class T>
  __device__ __forceinline__ T* at(int offset) const {
    char* const memory = dynamic_shared<char>();
    return reinterpret_cast<T*>(memory + (address(offset) - shared_address(memory)));
  }

 private:
  unsigned start_;
};

/// Offsets count from the start of the arena.
struct ring_layout {
  GRADKERN_HOST_DEVICE int end() const { return first + slots * slot_bytes; }

  int barriers = 0;
  int first = 0, slot_bytes = 0, slots = 0;
  int prologue_warps = 0;
};

/// One thread's place in a ring. The producer and every consumer go round it in the same order.
class ring {
 public:
  __device__ __forceinline__ ring(const arena& memory, const ring_layout& layout)
      : memory_(memory), layout_(layout) {}

  /// For one thread, before the block's first barrier.
  __device__ __forceinline__ void init(int consumer_warps) {
    for (slot_ = 0; slot_ < layout_.slots; ++slot_) {
      init_barrier(full(), 1);
      init_barrier(free(), consumer_warps);
      if (layout_.prologue_warps > 0) init_barrier(ready(), layout_.prologue_warps);
    }
    publish_shared();
  }

  __device__ __forceinline__ int offset() const {
    return layout_.first + slot_ * layout_.slot_bytes;
  }
  __device__ __forceinline__ unsigned address() const { return memory_.address(offset()); }
  __device__ __forceinline__ unsigned full() const {
    return memory_.address(layout_.barriers + slot_barrier_bytes * slot_);
  }
  __device__ __forceinline__ unsigned free() const { return full() + barrier_bytes; }
  __device__ __forceinline__ unsigned ready() const { return free() + barrier_bytes; }

  /// The producer waits for the slot to be free, and says how much it will copy there.
  __device__ __forceinline__ void claim(int bytes) const {
    await_phase(free(), lap_ ^ 1);
    arrive_expecting(full(), bytes);
  }
  __device__ __forceinline__ void await_full() const { await_phase(full(), lap_); }
  __device__ __forceinline__ void await_ready() const {
    await_phase(layout_.prologue_warps > 0 ? ready() : full(), lap_);
  }

  __device__ __forceinline__ void advance() {
    if (++slot_ < layout_.slots) return;
    slot_ = 0;
    lap_ ^= 1;
  }
  /// Goes back by at most a lap, to slots that the consumer has not freed.
  __device__ __forceinline__ void rewind(int slots) {
    slot_ -= slots;
    if (slot_ >= 0) return;
    slot_ += layout_.slots;
    lap_ ^= 1;
  }

 private:
  arena memory_;
  const ring_layout& layout_;
  int slot_ = 0;
  unsigned lap_ = 0;
};

/// One arrival for a warp whose lanes are all done with what the barrier guards.
__device__ __forceinline__ void arrive_as_warp(unsigned barrier) {
  __syncwarp();
  if (thread_index() % warp_size == 0) arrive(barrier);
}

struct operand_pair {
  std::uint64_t rows, columns;
};

/// Starts `Steps` products as one group. `operands(i)` gives the descriptors of each. There must be
/// no branch inside a group, or ptxas ends it early.
template <class T, bool Transposed, int Steps, int Count, class Operands>
__device__ __forceinline__ void start_group(float (&sums)[Count], const Operands& operands) {
  begin_products(sums);
#pragma unroll
  for (int i = 0; i < Steps; ++i) {
    const operand_pair next = operands(i);
    start_product<T, Transposed>(sums, next.rows, next.columns);
  }
  commit_products();
}

/// The shuffle shows the compiler that a warp's threads agree. Without it, ptxas makes each product
/// wait for the last.
__device__ __forceinline__ int warp_index() {
  return __shfl_sync(whole_warp, thread_index() / warp_size, 0);
}

/// The producers' warpgroup gives most of its registers to the consumers, of which the kernel's
/// launch bounds allow `Groups`. Every thread of the block calls one of the two.
template <int Groups>
struct register_trade {
  static constexpr int at_launch = 65536 / ((Groups + 1) * warpgroup_size) / 8 * 8;
  static constexpr int of_producers = 32;

  __device__ __forceinline__ static void give() { shrink_registers<of_producers>(); }
  __device__ __forceinline__ static void take() {
    grow_registers<at_launch + (at_launch - of_producers) / Groups / 8 * 8>();
  }
};

/// A kernel that was not compiled for `sm_90a` is empty, and takes only a warp. That is how the
/// host learns which code the runtime has chosen for its device.
constexpr int launch_bound(int threads) {
  return compiles_wgmma ? threads : warp_size;
}

/// Each host thread asks once for itself, which also gives it the context that the driver's encoder
/// of tensor maps needs.
template <class Kernel>
bool runs_here(const char* operation, Kernel* kernel) {
  thread_local int known_device = -1;
  thread_local cudaFuncAttributes known{};
  int device = 0;
  check(operation, "cudaGetDevice", cudaGetDevice(&device));
  if (device != known_device)
    check(operation, "cudaFuncGetAttributes", cudaFuncGetAttributes(&known, kernel));
  known_device = device;
  return known.maxThreadsPerBlock > warp_size;
}

}  // namespace gradkern::detail::gpu::wgmma
