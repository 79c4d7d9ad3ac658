#include "gradkern/cpu/threads.hpp"

#include <atomic>
#include <cfenv>
#include <stdexcept>
#include <thread>
#include <utility>
#include <vector>

#include "gradkern/cpu/scratch.hpp"
#include "support/refusal.hpp"

using gk::detail::team;

TEST_CASE("a team runs every task once, on OpenMP or on the caller's executor") {
  int forks = 0;
  const gk::executor backwards = [&](int count, const auto& job) {
    ++forks;
    while (count > 0) job(--count);
  };
  for (const gk::cpu& on : {gk::cpu{.threads = 3}, gk::cpu{.threads = 3, .executor = backwards}}) {
    std::vector<int> runs(11);
    team("test", on, 11).for_each(11, [&](gk::index_t task, int) { ++*(runs.begin() + task); });
    CHECK(runs == std::vector<int>(11, 1));
  }
  CHECK(forks == 1);
}

TEST_CASE("an exception in a task reaches the caller") {
  const gk::cpu on{.threads = 2};
  const auto fail = [](gk::index_t, int) { throw std::range_error("task"); };
  CHECK_THROWS_AS(team("test", on, 2).for_each(2, fail), std::range_error);
}

TEST_CASE("OpenMP keeps its threads while the number of tasks changes") {
  thread_local bool seen = false;
  std::atomic<int> threads = 0;
  const gk::cpu on{.threads = 8};
  for (const gk::index_t tasks : {8, 2, 8, 3, 8, 2, 8}) {
    team("test", on, tasks).for_each(tasks, [&](gk::index_t, int) {
      if (!std::exchange(seen, true)) ++threads;
    });
  }
  CHECK(threads <= 8);
}

TEST_CASE("workers take the caller's floating-point mode, and get their own back") {
  std::atomic<int> restored = 0;
  const gk::executor on_new_threads = [&](int count, const auto& job) {
    for (int i = 0; i < count; ++i) {
      std::thread([&] {
        std::fesetround(FE_UPWARD);
        job(i);
        restored += std::fegetround() == FE_UPWARD;
      }).join();
    }
  };
  for (const gk::cpu& on :
       {gk::cpu{.threads = 3}, gk::cpu{.threads = 3, .executor = on_new_threads}}) {
    const team workers("test", on, 3);
    std::vector<int> modes(3);
    for (const int mode : {FE_TONEAREST, FE_TOWARDZERO, FE_TONEAREST}) {
      std::fesetround(mode);
      workers.for_each(3,
                       [&](gk::index_t task, int) { *(modes.begin() + task) = std::fegetround(); });
      std::fesetround(FE_TONEAREST);
      CHECK(modes == std::vector<int>(3, mode));
    }
  }
  CHECK(restored == 9);
}

TEST_CASE("a negative number of threads is refused") {
  test::check_refused([] { team("test", gk::cpu{.threads = -1}, 1); }, {"threads is -1"});
}

TEST_CASE("scratch comes, aligned, from a workspace of the size that the query gives") {
  gk::detail::scratch_layout layout;
  const auto place = layout.reserve<float>(100, 2);
  const float* second = nullptr;
  const auto call = [&](const gk::cpu& on) {
    with_scratch("test", on, layout, [&](auto memory) { second = memory(place, 1); });
  };
  const std::size_t bytes = gk::workspace_size(gk::cpu{}, call);
  CHECK(second == nullptr);

  std::vector<std::byte> memory(bytes + 1);
  call({.workspace = std::span(memory).subspan(1)});
  CHECK(reinterpret_cast<std::uintptr_t>(second) % 64 == 0);
  CHECK(static_cast<const void*>(second + 100) <= memory.data() + memory.size());
  test::check_refused(
      [&] {
        call({.workspace = {memory.data(), bytes - 1}});
      },
      {"the workspace has"});
}
