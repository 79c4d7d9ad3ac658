// A small pool of threads, such as a program may already have. `run` is a `gk::executor`.
#pragma once

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace example {

class thread_pool {
 public:
  /// `threads` counts the one that calls `run`.
  explicit thread_pool(int threads) {
    try {
      while (size() < threads) workers_.emplace_back([this] { serve(); });
    } catch (...) {
      stop();
      throw;
    }
  }
  ~thread_pool() { stop(); }

  int size() const { return static_cast<int>(workers_.size()) + 1; }

  /// Runs `job(0)` to `job(count - 1)`, which may not throw, and waits for them. The caller takes
  /// jobs too, so a call from inside a job cannot deadlock, however busy the pool is.
  void run(int count, const std::function<void(int)>& job) {
    if (count < 1) return;
    batch mine{job, count};
    std::unique_lock lock(mutex_);
    waiting_.push_back(&mine);
    changed_.notify_all();
    while (mine.started < count) run_one(mine, lock);
    changed_.wait(lock, [&] { return mine.finished == count; });
  }

 private:
  struct batch {
    const std::function<void(int)>& job;
    int count;
    int started = 0;
    int finished = 0;
  };

  void run_one(batch& from, std::unique_lock<std::mutex>& lock) {
    const int index = from.started++;
    if (from.started == from.count) std::erase(waiting_, &from);
    lock.unlock();
    from.job(index);
    lock.lock();
    if (++from.finished == from.count) changed_.notify_all();
  }

  void serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [&] { return stopping_ || !waiting_.empty(); });
      if (stopping_) return;
      run_one(*waiting_.front(), lock);
    }
  }

  void stop() {
    {
      const std::scoped_lock lock(mutex_);
      stopping_ = true;
    }
    changed_.notify_all();
    for (std::thread& worker : workers_) worker.join();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<batch*> waiting_;  // those with jobs that have not started
  bool stopping_ = false;
  std::vector<std::thread> workers_;
};

}  // namespace example
