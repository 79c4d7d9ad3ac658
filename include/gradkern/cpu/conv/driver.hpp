// Runs an engine's tasks on threads, in scratch memory.
#pragma once

#include <algorithm>
#include <cstddef>

#include "gradkern/cpu/conv/engine.hpp"
#include "gradkern/cpu/simd.hpp"
#include "gradkern/cpu/threads.hpp"

namespace gradkern::detail {

/// Packs an engine's weights into `packed`, for a plan.
template <class S>
void pack_weights(const char* operation, const cpu& on, const gather_engine<S>& engine, S* packed) {
  const team workers(operation, on, engine.pack_tasks);
  scratch_layout layout;
  const auto own =
      layout.reserve_for_workers<std::byte>(engine.pack_layout.bytes(), workers.size());
  with_scratch(operation, on, layout, [&](const scratch& memory) {
    workers.for_each(engine.pack_tasks, [&](index_t task, int worker) {
      engine.pack(task, packed, scratch(memory(own, worker)));
    });
  });
}

/// Runs an engine on a plan's `packed` weights, or if that is null packs them first.
template <class S>
void drive(const char* operation, const cpu& on, const gather_engine<S>& engine, const S* packed) {
  const team workers(operation, on, std::max(engine.tasks, engine.pack_tasks));
  scratch_layout layout;
  const auto weights = layout.reserve<S>(packed == nullptr ? engine.packed_size : 0);
  const auto own = layout.reserve_for_workers<std::byte>(
      std::max(engine.layout.bytes(), engine.pack_layout.bytes()), workers.size());
  with_scratch(operation, on, layout, [&](const scratch& memory) {
    if (packed == nullptr) {
      workers.for_each(engine.pack_tasks, [&](index_t task, int worker) {
        engine.pack(task, memory(weights), scratch(memory(own, worker)));
      });
      packed = memory(weights);
    }
    workers.for_each(engine.tasks, [&](index_t task, int worker) {
      engine.run(task, packed, scratch(memory(own, worker)));
    });
  });
}

template <class Arch, class S>
void add_to(S* total, const S* values, index_t count) {
  using io = simd<S, Arch>;
  index_t i = 0;
  for (; i + io::lanes <= count; i += io::lanes) {
    io::store(total + i, io::load(total + i) + io::load(values + i));
  }
  for (; i < count; ++i) total[i] += values[i];
}

/// Computes the partial sums in waves that fit in cache, and adds each block's in the order of its
/// chunks. The size of a wave follows the threads, but that order does not.
template <class Arch, class S>
void drive(const char* operation, const cpu& on, const weight_engine<S>& engine) {
  const index_t chunks = engine.chunks;
  const index_t tasks = engine.blocks * chunks;
  const index_t size = engine.partial_size;
  const team workers(operation, on, tasks);
  const index_t each =
      arch_traits<Arch>::l2_bytes / 4 / round_up(size * index_t{sizeof(S)}, cache_line);
  const index_t wave = std::min(tasks, workers.size() * std::max<index_t>(each, 1));
  scratch_layout layout;
  const auto partials = layout.reserve<S>(size, wave);
  // The total of a block that spans waves. One wave can end one such block and begin another.
  const auto carried = layout.reserve<S>(size, chunks > 1 ? 2 : 0);
  const auto own = layout.reserve_for_workers<std::byte>(engine.layout.bytes(), workers.size());
  with_scratch(operation, on, layout, [&](const scratch& memory) {
    index_t carry = 0;
    for (index_t first = 0; first < tasks; first += wave) {
      const interval now = intersect({first, first + wave}, {0, tasks});
      workers.for_each(now.size(), [&](index_t i, int worker) {
        engine.sum((first + i) / chunks, (first + i) % chunks, memory(partials, i),
                   scratch(memory(own, worker)));
      });
      const interval blocks{first / chunks, ceil_div(now.end, chunks)};
      workers.for_each(blocks.size(), [&](index_t i, int /*worker*/) {
        const index_t block = blocks.begin + i;
        const interval all{block * chunks, (block + 1) * chunks};
        const interval mine = intersect(all, now);
        const bool begins = mine.begin == all.begin;
        const bool ends = mine.end == all.end;
        S* total = begins ? memory(partials, mine.begin - first) : memory(carried, carry);
        for (index_t task = mine.begin + (begins ? 1 : 0); task < mine.end; ++task) {
          add_to<Arch>(total, memory(partials, task - first), size);
        }
        if (ends) {
          engine.store(block, total);
        } else if (begins) {
          std::copy_n(total, size, memory(carried, 1 - carry));
        }
      });
      if ((blocks.end - 1) * chunks >= first) carry = 1 - carry;
    }
  });
}

}  // namespace gradkern::detail
