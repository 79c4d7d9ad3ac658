// Runs an engine's pass: lays out its scratch memory, and shares its tasks among the threads.
#pragma once

#include <algorithm>
#include <cstddef>

#include "gradkern/cpu/blocks/reduction.hpp"
#include "gradkern/cpu/conv/pass.hpp"
#include "gradkern/cpu/threads.hpp"

namespace gradkern::detail {

/// Packs the weights of a data pass into `packed`, for a plan.
template <class S>
void pack_weights(const char* operation, const cpu& on, const data_pass<S>& pass, S* packed) {
  const team workers(operation, on, pass.pack_tasks);
  scratch_layout layout;
  const auto own = layout.reserve_for_workers<std::byte>(pass.pack_scratch.bytes(), workers.size());
  with_scratch(operation, on, layout, [&](const scratch& memory) {
    workers.for_each(pass.pack_tasks, [&](index_t task, int worker) {
      pass.pack(task, packed, scratch(memory(own, worker)));
    });
  });
}

/// The threads and the memory of a data pass.
template <class S>
class data_driver {
 public:
  /// `packed` is a plan's weights, or null.
  data_driver(const char* operation, const cpu& on, const data_pass<S>& pass, const S* packed,
              scratch_layout& layout)
      : pass_(pass),
        packed_(packed),
        workers_(operation, on, std::max(pass.tasks, pass.pack_tasks)),
        weights_(layout.reserve<S>(packed == nullptr ? pass.packed_size : 0)),
        own_(layout.reserve_for_workers<std::byte>(
            std::max(pass.run_scratch.bytes(), pass.pack_scratch.bytes()), workers_.size())) {}

  const team& workers() const { return workers_; }

  /// Packs the weights, unless a plan has.
  void pack(scratch memory) const {
    workers_.for_each(packed_ == nullptr ? pass_.pack_tasks : 0, [&](index_t task, int worker) {
      pass_.pack(task, memory(weights_), scratch(memory(own_, worker)));
    });
  }

  void run(index_t task, int worker, scratch memory) const {
    pass_.run(task, packed_ == nullptr ? memory(weights_) : packed_, scratch(memory(own_, worker)));
  }

  void run_all(scratch memory) const {
    workers_.for_each(pass_.tasks, [&](index_t task, int worker) { run(task, worker, memory); });
  }

 private:
  const data_pass<S>& pass_;
  const S* packed_;
  team workers_;
  slot<S> weights_;
  slot<std::byte> own_;
};

/// Runs a data pass on a plan's `packed` weights. If that is null, packs the weights first.
template <class S>
void drive(const char* operation, const cpu& on, const data_pass<S>& pass, const S* packed) {
  scratch_layout layout;
  const data_driver<S> driver(operation, on, pass, packed, layout);
  with_scratch(operation, on, layout, [&](const scratch& memory) {
    driver.pack(memory);
    driver.run_all(memory);
  });
}

/// Runs a weight pass: its partial sums in parallel, and their addition in a fixed order.
template <class Arch, class S>
void drive(const char* operation, const cpu& on, const weight_pass<S>& pass) {
  const team workers(operation, on, pass.blocks * pass.chunks);
  scratch_layout layout;
  const ordered_reduction<S, Arch> reduction(pass.blocks, pass.chunks, pass.partial_size,
                                             workers.size(), layout);
  const auto own = layout.reserve_for_workers<std::byte>(pass.run_scratch.bytes(), workers.size());
  with_scratch(operation, on, layout, [&](const scratch& memory) {
    reduction.run(
        workers, memory,
        [&](index_t block, index_t chunk, S* partial, int worker) {
          pass.sum(block, chunk, partial, scratch(memory(own, worker)));
        },
        [&](index_t block, const S* total) { pass.store(block, total); });
  });
}

}  // namespace gradkern::detail
