#include "emulator.hpp"

#include <deque>
#include <iostream>
#include <list>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include <boost/context/fiber.hpp>
#include <boost/context/pooled_fixedsize_stack.hpp>

#include "cuda_runtime.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {
namespace {

using boost::context::fiber;

constexpr unsigned lanes = 32;

struct copy {
  void* to;
  const void* from;
  std::size_t bytes;
  int group;
};

struct thread_state {
  fiber self;
  enum { ready, at_block, at_warp, watching, spinning, done } state = ready;
  const std::uint8_t* watched = nullptr;
  unsigned unchanged = 0;
  unsigned mask = 0;
  offer brought{};
  const offer* seen = nullptr;
  conclusion conclude = nullptr;
  std::vector<copy> copies;
  int groups = 0;
};

struct block_state {
  unsigned index = 0;
  std::vector<thread_state> threads;
  std::vector<std::array<offer, lanes>> meetings;  // kept under the first thread of each
  std::byte* shared = nullptr;
  std::size_t shared_size = 0;
  std::deque<std::function<void()>> deferred;
  int votes = 0;
  int counted = 0;
};

/// The block that is running. One that has to wait for others is swapped out.
block_state block;

struct {
  bool progress = false;  // whether a thread has done more than spin

  // The lanes of a warp take turns, and each hands over to the next without the scheduler's help.
  std::array<unsigned, lanes> turns{};
  unsigned next_turn = 0;
  unsigned turn_count = 0;
  fiber scheduler;
  fiber* left = nullptr;  // where to keep the fiber that has just handed over
} grid;

thread_state& current() {
  return block.threads[threadIdx.x];
}

/// The fiber whose turn comes next. The one that calls this is to be kept in `own`.
fiber successor(fiber& own) {
  grid.left = &own;
  if (grid.next_turn == grid.turn_count) return std::move(grid.scheduler);
  threadIdx.x = grid.turns[grid.next_turn++];
  return std::move(current().self);
}

void hand_over(fiber& own) {
  fiber previous = successor(own).resume();
  *grid.left = std::move(previous);
}

void pause(decltype(thread_state::state) state) {
  thread_state& thread = current();
  thread.state = state;
  grid.progress = grid.progress || state != thread_state::spinning;
  hand_over(thread.self);
}

/// Ends the meetings to which every living lane has come, and says whether there was one.
bool release_lanes(unsigned first, unsigned count) {
  thread_state* const warp = &block.threads[first];
  bool released = false;
  for (unsigned host = 0; host < count; ++host) {
    if (warp[host].state != thread_state::at_warp) continue;
    const unsigned mask = warp[host].mask;
    const auto invited = [&](unsigned i) {
      return (mask >> i & 1U) != 0 && warp[i].state != thread_state::done;
    };
    bool complete = true;
    for (unsigned i = 0; i < count && complete; ++i) {
      complete = !invited(i) || (warp[i].state == thread_state::at_warp && warp[i].mask == mask);
    }
    if (!complete) continue;
    auto& offers = block.meetings[first + host];
    for (unsigned i = 0; i < lanes; ++i) {
      offers[i] = i < count && invited(i) ? warp[i].brought : offer{};
      if (i >= count || !invited(i)) continue;
      warp[i].seen = offers.data();
      warp[i].state = thread_state::ready;
    }
    if (warp[host].conclude != nullptr) warp[host].conclude(offers.data());
    released = true;
  }
  return released;
}

void run_warp(unsigned first, bool backwards) {
  const unsigned count = std::min(lanes, blockDim.x - first);
  do {
    grid.next_turn = grid.turn_count = 0;
    for (unsigned i = 0; i < count; ++i) {
      const unsigned thread = first + (backwards ? count - 1 - i : i);
      if (block.threads[thread].state == thread_state::ready)
        grid.turns[grid.turn_count++] = thread;
    }
    if (grid.turn_count > 0) hand_over(grid.scheduler);
  } while (release_lanes(first, count));
}

/// Readies the threads whose watched bytes have changed, after as little deferred work as that
/// takes. It is false if no thread is watching.
bool wake_watchers() {
  for (;; block.deferred.pop_front()) {
    bool any = false;
    bool woken = false;
    for (thread_state& thread : block.threads) {
      if (thread.state != thread_state::watching) continue;
      any = true;
      if (*thread.watched == thread.unchanged) continue;
      thread.state = thread_state::ready;
      woken = true;
    }
    if (woken || !any) return woken;
    if (block.deferred.empty()) fail("a barrier's phase never ends");
    block.deferred.front()();
  }
}

/// Readies the threads that spin, and says whether there was one.
bool wake_spinners() {
  bool any = false;
  for (thread_state& thread : block.threads) {
    if (thread.state != thread_state::spinning) continue;
    thread.state = thread_state::ready;
    any = true;
  }
  return any;
}

/// Returns whether the block has ended. Otherwise it waits for another.
bool run_block(bool backwards) {
  const unsigned warps = (blockDim.x + lanes - 1) / lanes;
  blockIdx.x = block.index;
  for (bool alive = true; alive;) {
    for (unsigned i = 0; i < warps; ++i)
      run_warp(lanes * (backwards ? warps - 1 - i : i), backwards);
    if (wake_watchers()) continue;
    if (wake_spinners()) return false;
    alive = false;
    for (thread_state& thread : block.threads) {
      if (thread.state == thread_state::at_warp) fail("a lane waits for one that never comes");
      if (thread.state == thread_state::done) continue;
      thread.state = thread_state::ready;
      alive = true;
    }
    block.counted = std::exchange(block.votes, 0);
  }
  if (!block.deferred.empty()) fail("a copy outlives its block");
  grid.progress = true;
  return true;
}

void start_block(unsigned index, std::size_t shared_size, const std::function<void()>& thread) {
  // With a round size, the tops of all stacks would compete for the same sets of the cache.
  static boost::context::pooled_fixedsize_stack stacks((256 << 10) + 1280, 32, 512);
  block.index = index;
  if (block.shared == nullptr) cudaMalloc(&block.shared, shared_size);
  std::memset(block.shared, 0xff, shared_size);
  block.shared_size = shared_size;
  block.threads.resize(blockDim.x);
  block.meetings.resize(blockDim.x);
  for (thread_state& state : block.threads) {
    state.state = thread_state::ready;
    state.copies.clear();
    state.self = fiber(std::allocator_arg, stacks, [&](fiber&& previous) {
      *grid.left = std::move(previous);
      thread();
      state.state = thread_state::done;
      return successor(state.self);
    });
  }
}

/// Gives each waiting block a turn, in which it runs until it has to wait again.
void resume_blocks(std::list<block_state>& waiting, bool backwards) {
  grid.progress = false;
  for (block_state& each : waiting) {
    std::swap(block, each);
    if (run_block(backwards)) cudaFree(std::exchange(block.shared, nullptr));
    std::swap(block, each);
  }
  if (!grid.progress) fail("blocks wait for each other for ever");
  std::erase_if(waiting, [](const block_state& each) { return each.shared == nullptr; });
}

}  // namespace

const card& chosen_card() {
  static const card chosen = [] {
    const char* name = std::getenv("GRADKERN_EMULATE");
    const bool small = name != nullptr && std::string_view(name) == "small";
    return small ? card{4, 99 << 10, 2 << 20, false} : card{132, 227 << 10, 50 << 20, true};
  }();
  return chosen;
}

void run_grid(std::size_t shared_size, bool cooperative, const std::function<void()>& thread) {
  static unsigned launches = 0;
  const bool backwards = ++launches % 2 == 0;
  std::list<block_state> waiting;
  for (unsigned i = 0; i < gridDim.x; ++i) {
    start_block(backwards ? gridDim.x - 1 - i : i, shared_size, thread);
    if (run_block(backwards == (i % 2 == 0))) continue;
    if (!cooperative) fail("a block waits for one that may not have started");
    std::swap(block, waiting.emplace_back());
  }
  cudaFree(std::exchange(block.shared, nullptr));
  for (unsigned turn = 0; !waiting.empty(); ++turn) resume_blocks(waiting, turn % 3 == 0);
}

int lane() {
  return static_cast<int>(threadIdx.x % lanes);
}

void* shared_memory() {
  return block.shared;
}

void fail(const char* fault) {
  std::cerr << "emulator: " << fault << ", in block " << blockIdx.x << '\n';
  std::abort();
}

std::byte* shared_bytes(unsigned address, std::size_t count) {
  if (address < shared_start || address - shared_start + count > block.shared_size)
    fail("an access leaves shared memory");
  return block.shared + (address - shared_start);
}

void await_change(const std::uint8_t& watched, unsigned value) {
  if (watched != value) return;
  current().watched = &watched;
  current().unchanged = value;
  pause(thread_state::watching);
}

void defer(std::function<void()> work) {
  block.deferred.push_back(std::move(work));
}

void spin() {
  pause(thread_state::spinning);
}

int meet_block(bool vote) {
  block.votes += vote ? 1 : 0;
  pause(thread_state::at_block);
  return block.counted;
}

const offer* meet_warp(const offer& own, unsigned mask, conclusion conclude) {
  if ((mask >> lane() & 1U) == 0) fail("a lane is not in its own mask");
  current().brought = own;
  current().mask = mask;
  current().conclude = conclude;
  pause(thread_state::at_warp);
  return current().seen;
}

void start_copy(void* to, const void* from, std::size_t bytes) {
  const auto both = reinterpret_cast<std::uintptr_t>(to) | reinterpret_cast<std::uintptr_t>(from);
  if (both % bytes != 0) fail("an asynchronous copy is not aligned");
  std::memset(to, 0xff, bytes);
  current().copies.push_back({to, from, bytes, current().groups});
}

void commit_copies() {
  ++current().groups;
}

void await_copies(int pending) {
  std::erase_if(current().copies, [&](const copy& c) {
    if (c.group >= current().groups - pending) return false;
    c.from != nullptr ? std::memcpy(c.to, c.from, c.bytes) : std::memset(c.to, 0, c.bytes);
    return true;
  });
}

}  // namespace emulator
