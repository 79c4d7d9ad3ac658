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

/// Runs a data pass on a plan's `packed` weights. If that is null, packs the weights first.
template <class S>
void drive(const char* operation, const cpu& on, const data_pass<S>& pass, const S* packed) {
  const team workers(operation, on, std::max(pass.tasks, pass.pack_tasks));
  scratch_layout layout;
  const auto weights = layout.reserve<S>(packed == nullptr ? pass.packed_size : 0);
  const auto own = layout.reserve_for_workers<std::byte>(
      std::max(pass.run_scratch.bytes(), pass.pack_scratch.bytes()), workers.size());
  with_scratch(operation, on, layout, [&](const scratch& memory) {
    if (packed == nullptr) {
      workers.for_each(pass.pack_tasks, [&](index_t task, int worker) {
        pass.pack(task, memory(weights), scratch(memory(own, worker)));
      });
      packed = memory(weights);
    }
    workers.for_each(pass.tasks, [&](index_t task, int worker) {
      pass.run(task, packed, scratch(memory(own, worker)));
    });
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
