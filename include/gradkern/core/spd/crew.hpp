// The workers of one call, each with an engine.
//
// A back end lends a `Host`, which has:
//   engine                          the type to compute with
//   workers()
//   for_each(tasks, body)           calls body(task, worker), on any threads
//   with_memory(bytes, body)        calls body(std::byte*), unless only the size is asked for
#pragma once

#include <algorithm>

#include "gradkern/core/spd/matrix.hpp"

namespace gradkern::detail::spd {

/// The most workers that `count` matrices of n x n repay waking.
inline index_t useful_workers(index_t count, index_t n) {
  constexpr index_t elements_per_worker = 256;
  const index_t side = std::max<index_t>(n, 1);
  return ceil_div(count, std::max<index_t>(elements_per_worker / side / side, 1));
}

template <class Host>
class crew {
 public:
  using engine_type = typename Host::engine;

  crew(const Host& host, arena& memory, index_t n)
      : host_(host),
        n_(n),
        pitch_(engine_type::memory_size(n)),
        memory_(memory.take<double>(host.workers(), pitch_)) {}

  /// Calls `body(engine, i, worker)` for each i in `range`, each with an empty engine.
  template <class Body>
  void for_each(interval range, const Body& body) const {
    const index_t share = std::max<index_t>(ceil_div(range.size(), host_.workers()), 1);
    host_.for_each(ceil_div(range.size(), share), [&](index_t task, int worker) {
      engine_type e(memory_ + worker * pitch_, n_);
      const auto start = e.mark();
      const interval own = piece(task, share, range.size());
      for (index_t i = own.begin; i < own.end; ++i) {
        body(e, range.begin + i, worker);
        e.release(start);
      }
    });
  }

 private:
  const Host& host_;
  index_t n_;
  index_t pitch_;
  double* memory_;
};

/// Builds a `Job` once to learn how much memory it takes, and again to run it.
template <class Job, class Host, class... Arguments>
void launch(const Host& host, Arguments&... arguments) {
  arena measure;
  [[maybe_unused]] const Job dry(host, measure, arguments...);
  host.with_memory(measure.bytes(), [&](std::byte* bytes) {
    arena memory(bytes);
    Job(host, memory, arguments...).run();
  });
}

}  // namespace gradkern::detail::spd
