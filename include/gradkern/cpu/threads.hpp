// Runs tasks on threads. This is the only file that names OpenMP.
#pragma once

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <exception>
#include <functional>

#ifdef _OPENMP
#include <omp.h>
#endif

#include "gradkern/core/error.hpp"
#include "gradkern/core/integer.hpp"
#include "gradkern/cpu/backend.hpp"

namespace gradkern::detail {

inline int default_threads() {
#ifdef _OPENMP
  return omp_get_max_threads();
#else
  return 1;
#endif
}

inline int thread_count(const char* operation, const cpu& on) {
  constexpr int most = 4096;
  if (on.threads < 0 || on.threads > most) {
    refuse(operation, "threads is ", on.threads, ", but must be from 0 to ", most);
  }
  return on.threads > 0 ? on.threads : default_threads();
}

/// The threads of one call. A worker is a share of the tasks with its own scratch memory.
///
/// How work is cut into tasks must never depend on `size()` where that could change a result.
class team {
 public:
  /// A team for at most `tasks` tasks at a time.
  team(const char* operation, const cpu& on, index_t tasks)
      : executor_(&on.executor),
        threads_(thread_count(operation, on)),
        size_(static_cast<int>(std::clamp<index_t>(tasks, 1, threads_))) {}

  int size() const { return size_; }

  /// Calls `body(task, worker)` for each task in [0, tasks). A worker takes consecutive tasks,
  /// which share cache lines. An exception is carried out of the threads and thrown here.
  template <class Body>
  void for_each(index_t tasks, const Body& body) const {
    const int workers = static_cast<int>(std::min<index_t>(tasks, size_));
    const auto share = [&](int worker) {
      const index_t each = tasks / workers;
      const index_t extra = tasks % workers;
      const index_t first = worker * each + std::min<index_t>(worker, extra);
      const index_t end = first + each + (worker < extra ? 1 : 0);
      for (index_t task = first; task < end; ++task) body(task, worker);
    };
    if (workers > 0) fork(workers, std::cref(share));
  }

 private:
  /// Runs `share(worker)` for each worker, on the caller's executor or on OpenMP, and waits for
  /// all.
  void fork(int workers, const std::function<void(int)>& share) const {
    if (workers == 1) return share(0);
    std::exception_ptr failure;
    std::atomic<bool> failed = false;
    // Rounding and flush-to-zero belong to each thread, and change the bits of a result.
    std::fenv_t callers_mode;
    std::fegetenv(&callers_mode);
    const auto job = [&](int worker) noexcept {
      std::fenv_t own_mode;
      std::fegetenv(&own_mode);
      std::fesetenv(&callers_mode);
      try {
        share(worker);
      } catch (...) {
        if (!failed.exchange(true)) failure = std::current_exception();
      }
      std::fesetenv(&own_mode);
    };
    if (*executor_) {
      (*executor_)(workers, std::cref(job));
    } else {
      // Always ask for every thread: libgomp ends those that a smaller team leaves out, and has to
      // create them again. OpenMP may give fewer, as it does inside a caller's parallel region.
#ifdef _OPENMP
#pragma omp parallel for num_threads(threads_) schedule(static, 1)
#endif
      for (int worker = 0; worker < workers; ++worker) job(worker);
    }
    if (failure) std::rethrow_exception(failure);
  }

  const executor* executor_;
  int threads_;
  int size_;
};

}  // namespace gradkern::detail
