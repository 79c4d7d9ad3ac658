// Runs a family's calls short of memory, and from many threads.
#pragma once

#include <algorithm>
#include <functional>
#include <thread>
#include <vector>

#include "gradkern/cpu/backend.hpp"
#include "support/catch.hpp"
#include "support/heap.hpp"
#include "support/tensors.hpp"

namespace test {

using outputs = std::vector<gk::tensor<double>>;

/// Makes some calls, into tensors of its own. It asserts nothing, since Catch2 is for one thread.
using trial = std::function<outputs(const gk::cpu&)>;
using trial_check = void(const trial&);

inline bool all_same_bits(const outputs& a, const outputs& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), same_bits<double, double>);
}

/// Whether allocations can be failed in this build. If not, the test says that it is left out.
inline bool can_fail_allocations() {
  if (!heap_watch::works) WARN("Skipped: this build cannot replace the heap");
  return heap_watch::works;
}

/// Runs `action` with its first allocation failing, then its second, and so on until none does.
/// Each failure must throw `std::bad_alloc` and leak nothing, and is followed by `check()`.
inline void fail_each_allocation(
    const std::function<void()>& action, const std::function<void()>& check = [] {}) {
  for (int failing = 0;; ++failing) {
    heap_watch::tally counts{.failing = failing};
    bool thrown = false;
    {
      const heap_watch watch(&counts);
      try {
        action();
      } catch (const std::bad_alloc&) {
        thrown = true;
      }
    }
    CAPTURE(failing);
    REQUIRE(thrown == (counts.asked > failing));
    if (!thrown) {
      REQUIRE(failing > 0);
      return;
    }
    REQUIRE(counts.held == 0);
    check();
  }
}

/// No job may allocate at all, so no failure can arise in a parallel region.
inline void check_failed_allocations(const trial& run) {
  heap_watch::tally in_jobs;
  const gk::cpu on{.threads = 3, .executor = [&](int count, const auto& job) {
                     const heap_watch watch(&in_jobs);
                     while (count > 0) job(--count);
                   }};
  const outputs before = run(on);
  outputs after;
  fail_each_allocation([&] { after = run(on); });
  CHECK(all_same_bits(after, before));
  CHECK(in_jobs.asked == 0);
}

inline void run_on_new_threads(int count, const std::function<void(int)>& job) {
  std::vector<std::thread> threads;
  threads.reserve(static_cast<std::size_t>(count));
  for (int i = 0; i < count; ++i) threads.emplace_back(std::cref(job), i);
  for (std::thread& thread : threads) thread.join();
}

/// Four callers at once must each get the bits that one gets alone.
inline void check_many_callers(const trial& run) {
  const gk::cpu on{.threads = 1};
  std::vector<outputs> results(4);
  run_on_new_threads(4, [&](int caller) { *(results.begin() + caller) = run(on); });
  const outputs alone = run(on);
  for (const outputs& result : results) CHECK(all_same_bits(result, alone));
}

/// Three threads must give the bits of one. They come from an executor, because ThreadSanitizer
/// cannot see into OpenMP. Returns whether the work was shared at all.
inline bool shares_work(const trial& run) {
  bool shared = false;
  const gk::cpu on{.threads = 3, .executor = [&](int count, const auto& job) {
                     shared = true;
                     run_on_new_threads(count, job);
                   }};
  CHECK(all_same_bits(run(on), run({.threads = 1})));
  return shared;
}

inline void check_on_threads(const trial& run) {
  check_many_callers(run);
  CHECK(shares_work(run));
}

}  // namespace test
