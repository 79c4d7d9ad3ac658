// A parallel reduction whose bits do not depend on the number of threads.
//
// The result is cut into blocks, and the sum of each block into chunks. A task computes one chunk
// of one block. Tasks run in waves whose partial sums fit in the workers' L2 caches, and after each
// wave every block's partial sums are added in the order of its chunks. The size of a wave follows
// the number of threads, but the order of the additions does not.
#pragma once

#include <algorithm>

#include "gradkern/cpu/scratch.hpp"
#include "gradkern/cpu/simd.hpp"
#include "gradkern/cpu/threads.hpp"

namespace gradkern::detail {

template <class S, class Arch>
class ordered_reduction {
  using traits = arch_traits<Arch>;

 public:
  /// Reserves memory in `layout` for partial sums of `size` elements each.
  ordered_reduction(index_t blocks, index_t chunks, index_t size, int workers,
                    scratch_layout& layout)
      : chunks_(chunks),
        tasks_(blocks * chunks),
        size_(size),
        wave_(std::min(tasks_, workers * partials_per_worker(size))),
        partials_(layout.reserve<S>(size, wave_)),
        carried_(layout.reserve<S>(size, chunks > 1 ? 2 : 0)) {}

  /// Calls `sum(block, chunk, partial, worker)` to overwrite each partial sum, and then
  /// `store(block, total)` once for each block.
  template <class Sum, class Store>
  void run(const team& workers, const scratch& memory, const Sum& sum, const Store& store) const {
    index_t carry = 0;
    for (index_t first = 0; first < tasks_; first += wave_) {
      const interval now = intersect({first, first + wave_}, {0, tasks_});
      workers.for_each(now.size(), [&](index_t i, int worker) {
        sum((first + i) / chunks_, (first + i) % chunks_, memory(partials_, i), worker);
      });
      const interval blocks{first / chunks_, ceil_div(now.end, chunks_)};
      workers.for_each(blocks.size(), [&](index_t i, int /*worker*/) {
        const index_t block = blocks.begin + i;
        const interval all{block * chunks_, (block + 1) * chunks_};
        const interval ready = intersect(all, now);
        const bool begins = ready.begin == all.begin;
        const bool ends = ready.end == all.end;
        S* total = begins ? memory(partials_, ready.begin - first) : memory(carried_, carry);
        for (index_t task = ready.begin + (begins ? 1 : 0); task < ready.end; ++task) {
          add_to(total, memory(partials_, task - first), size_);
        }
        if (ends) {
          store(block, total);
        } else if (begins) {
          std::copy_n(total, size_, memory(carried_, 1 - carry));
        }
      });
      if ((blocks.end - 1) * chunks_ >= first) carry = 1 - carry;
    }
  }

 private:
  static index_t partials_per_worker(index_t size) {
    const index_t budget = traits::tuning.shares.reduction_wave.of(traits::l2_bytes);
    return std::max<index_t>(budget / round_up(size * index_t{sizeof(S)}, cache_line), 1);
  }

  static void add_to(S* total, const S* values, index_t count) {
    using io = simd<S, Arch>;
    index_t i = 0;
    for (; i + io::lanes <= count; i += io::lanes) {
      io::store(total + i, io::load(total + i) + io::load(values + i));
    }
    for (; i < count; ++i) total[i] += values[i];
  }

  index_t chunks_;
  index_t tasks_;
  index_t size_;
  index_t wave_;  // the tasks in one wave
  slot<S> partials_;
  /// The running total of a block that spans waves. There are two, because one wave can end one
  /// such block and begin another.
  slot<S> carried_;
};

}  // namespace gradkern::detail
