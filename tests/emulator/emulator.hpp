// Runs a grid of GPU threads on one CPU thread.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>

namespace emulator {

struct card {
  int multiprocessors, shared_bytes, l2_bytes;
  bool has_wgmma;
};

/// An H100's limits, or with GRADKERN_EMULATE=small those of the least card that gradkern runs on.
const card& chosen_card();

/// Runs `thread` for every `blockIdx` and `threadIdx`. Each thread goes on until it has to wait,
/// and the order changes from block to block, so that a missing barrier gives a wrong result.
/// Blocks run one after another. In a `cooperative` grid, one that spins gives way to the next.
void run_grid(std::size_t shared_size, bool cooperative, const std::function<void()>& thread);

// The rest is for those threads to call.

int lane();
void* shared_memory();
[[noreturn]] void fail(const char* fault);

/// The address of `shared_memory()` in the shared state space. It is not very round.
inline constexpr unsigned shared_start = 1024 + 128;
/// Fails unless they are all the block's.
std::byte* shared_bytes(unsigned address, std::size_t count);

/// Lets other threads run for as long as `watched` is `value`.
void await_change(const std::uint8_t& watched, unsigned value);
/// Does `work` only when no thread can go on without it.
void defer(std::function<void()> work);

/// Lets the other blocks of a cooperative grid run.
void spin();

/// Waits for the block, and counts its votes.
int meet_block(bool vote);

/// What each lane of a warp brought to a meeting.
using offer = std::array<std::byte, 32>;
/// Work that is done once for the whole warp, when all its lanes have come and before any leaves.
using conclusion = void (*)(const offer*);
const offer* meet_warp(const offer& own, unsigned mask, conclusion conclude);

template <class T>
struct by_lane {
  const offer* offers;

  T operator[](int lane) const {
    T value;
    std::memcpy(&value, &offers[lane], sizeof(T));
    return value;
  }
};

/// Waits for the lanes of `mask`, and returns their values.
template <class T>
by_lane<T> exchange(const T& value, unsigned mask = ~0U, conclusion conclude = nullptr) {
  static_assert(sizeof(T) <= sizeof(offer));
  offer own{};
  std::memcpy(&own, &value, sizeof(T));
  return {meet_warp(own, mask, conclude)};
}

// An asynchronous copy spoils its target at once, and fills it only when it is waited for. A null
// source gives zeros.
void start_copy(void* to, const void* from, std::size_t bytes);
void commit_copies();
void await_copies(int pending);

}  // namespace emulator
