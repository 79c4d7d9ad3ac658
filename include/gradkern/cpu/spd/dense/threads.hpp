// The threads that share the work on one matrix.
#pragma once

#include <algorithm>

#include "gradkern/core/callback.hpp"
#include "gradkern/cpu/spd/crowding.hpp"

namespace gradkern::detail::spd {

/// One thread, or a whole team that has nothing else to do. Each thread has its own panels, into
/// which a product packs its operands.
class dense_threads {
 public:
  explicit dense_threads(double* panels) : panels_(panels) {}
  /// Thread `t` has the panels at `panels + t * pitch`. Without a team, there is only the caller.
  dense_threads(double* panels, index_t pitch, const team* threads)
      : panels_(panels), pitch_(pitch), team_(threads) {}

  double* panels() const { return panels_; }

  /// Whether it may pay to share this many multiply-adds.
  bool forks_for(index_t work) const {
    return team_ != nullptr && team_->size() > 1 &&
           !crowding::favours_one_thread(static_cast<double>(work));
  }

  /// Into how many tasks, at most `most`, it pays to cut this many multiply-adds.
  index_t tasks_for(index_t work, index_t most) const {
    constexpr index_t least_work = 200'000;  // a few times the cost of waking a thread
    if (work < 2 * least_work || !forks_for(work)) return 1;
    return std::clamp<index_t>(std::min(work / least_work, most), 1, team_->size());
  }

  /// Calls `body(task, threads)` for each task, with the threads that it may use in its turn.
  void for_each(index_t tasks, callback<void(index_t, const dense_threads&)> body) const {
    if (team_ == nullptr || tasks == 1) {
      for (index_t task = 0; task < tasks; ++task) body(task, *this);
      return;
    }
    crowding::watch(*team_, tasks, [&](index_t task, int thread) {
      body(task, dense_threads(panels_ + thread * pitch_));
    });
  }

  /// Cuts [0, count) at multiples of `unit`, and calls `body(range, threads)` for each piece. The
  /// cuts depend on the threads, so no result may depend on them.
  void share(index_t count, index_t unit, index_t work,
             callback<void(interval, const dense_threads&)> body) const {
    const index_t tasks = tasks_for(work, count / unit);
    if (tasks == 1) return body({0, count}, *this);
    const index_t size = round_up(ceil_div(count, tasks), unit);
    for_each(ceil_div(count, size),
             [&](index_t task, const dense_threads& own) { body(piece(task, size, count), own); });
  }

 private:
  double* panels_;
  index_t pitch_ = 0;
  const team* team_ = nullptr;
};

}  // namespace gradkern::detail::spd
