// The workers of one call, each with an evaluator of its own.
//
// A back end lends its threads and memory as a `Host`, which has:
//
//   evaluator                  the type to compute a batch with
//   single_evaluator           one with a single lane
//   worker_count()
//   helpers()                  the threads that a lone worker may share its matrix with, or null
//   for_each(tasks, body)      calls body(task, worker), on any threads
//   with_memory(bytes, body)   calls body(std::byte*), unless only the size is asked for
//   add_squared_differences    the kernel of a `panel_tile`
#pragma once

#include <algorithm>
#include <cstddef>

#include "gradkern/spd/batching/arena.hpp"
#include "gradkern/spd/batching/lane_group.hpp"
#include "gradkern/spd/linalg/host_evaluator.hpp"

namespace gradkern::detail::spd {

/// The most workers that are worth waking for `count` matrices of n x n.
inline index_t useful_workers(index_t count, index_t n, index_t lanes) {
  const index_t side = std::max<index_t>(n, 1);
  return ceil_div(count, lanes * std::max<index_t>(128 / side / side, 1));
}

template <class Host, evaluator E = typename Host::evaluator>
class workers {
 public:
  workers(const Host& host, arena& memory, index_t n, int count)
      : host_(host),
        n_(n),
        helpers_(count == 1 ? host.helpers() : nullptr),
        pitch_(E::memory_size(n, helpers_)),
        memory_(memory.take<real_of<E>>(count, pitch_)) {}

  /// An evaluator on this worker's memory, with no temporaries yet.
  E evaluator_of(int worker) const { return {memory_ + worker * pitch_, n_, helpers_}; }

  /// Calls `body(evaluator, i, worker)` for each i in `range`, each with an empty evaluator. A
  /// worker has its own copy of `body`.
  template <class Body>
  void for_each(interval range, const Body& body) const {
    const index_t share = std::max<index_t>(ceil_div(range.size(), host_.worker_count()), 1);
    host_.for_each(ceil_div(range.size(), share), [&](index_t task, int worker) {
      E e = evaluator_of(worker);
      Body own_body = body;
      const interval own = piece(task, share, range.size());
      for (index_t i = own.begin; i < own.end; ++i) {
        const temporaries scope(e);
        own_body(e, range.begin + i, worker);
      }
    });
  }

  /// The same with a `lane_group` in place of `i`, over the entries in `range`. The range must
  /// begin at a multiple of the number of lanes.
  template <class Body>
  void for_each_group(interval range, const Body& body) const {
    constexpr index_t lanes = lane_group_of<E>::lanes;
    for_each({range.begin / lanes, ceil_div(range.end, lanes)},
             [own = body, range](E& e, index_t i, int worker) mutable {
               own(e, lane_group_of<E>(i, range.end), worker);
             });
  }

 private:
  const Host& host_;
  index_t n_;
  const team* helpers_;
  index_t pitch_;
  real_of<E>* memory_;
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
