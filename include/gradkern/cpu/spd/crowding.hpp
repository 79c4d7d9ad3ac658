// Notices when other threads crowd the cores.
//
// SPD calls usually alternate with a BLAS, whose idle threads spin for about 100 ms after each of
// its calls. Meanwhile a fork can wait out a time slice, which is far longer than most of ours
// last. So after one such stall, the caller does short work alone for a while. That changes no
// result.
#pragma once

#include <chrono>

#include "gradkern/cpu/threads.hpp"

namespace gradkern::detail::spd {

class crowding {
  using clock = std::chrono::steady_clock;

 public:
  /// Whether this many multiply-adds are done sooner without a fork, just now.
  static bool favours_one_thread(double work) {
    constexpr double time_slice_of_work = 2e8;
    return work < time_slice_of_work && clock::now() < until();
  }

  /// `threads.for_each`. It has stalled if the other workers finish long after the first.
  template <class Body>
  static void watch(const team& threads, index_t tasks, const Body& body) {
    using namespace std::chrono_literals;
    const clock::time_point start = clock::now();
    clock::time_point first_done = start;
    threads.for_each(tasks, [&](index_t task, int worker) {
      body(task, worker);
      if (worker == 0) first_done = clock::now();
    });
    const clock::time_point end = clock::now();
    if (end - first_done > first_done - start + 500us) until() = end + 100ms;
  }

 private:
  static clock::time_point& until() {
    thread_local clock::time_point time;
    return time;
  }
};

}  // namespace gradkern::detail::spd
