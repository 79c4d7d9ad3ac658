// The two interfaces through which the driver runs an engine, and helpers for implementing them.
//
// The forward pass and the input gradient are both the *data* pass, which computes each *target*
// cell from the *source* cells that its taps meet. Along an axis, targets that share their taps
// form a *phase* (ops/conv/phase.hpp), so the backward direction neither scatters nor inserts
// zeros. Throughout, `c` counts source channels or those of x, `k` counts target channels or those
// of dy, `T` is the storage dtype and `S` its accumulator.
//
// A pass keeps each worker's scratch under 8 MiB, whatever the size of the tensors. An engine whose
// blocks hold every tap does not offer to run a kernel that would break that bound.
#pragma once

#include <type_traits>

#include "gradkern/cpu/blocks/epilogue.hpp"
#include "gradkern/cpu/blocks/prologue.hpp"
#include "gradkern/cpu/conv/outline.hpp"
#include "gradkern/cpu/scratch.hpp"
#include "gradkern/ops/conv/problem.hpp"
#include "gradkern/ops/conv/trial.hpp"

namespace gradkern::detail {

using region_visitor = callback<void(const region&)>;

/// One engine's tasks for a `conv_data_problem`, which must outlive it. Tasks write disjoint
/// targets. How they are cut may depend on the number of threads, but the packed weights and the
/// order of each sum may not.
template <class S>
class data_pass {
 public:
  virtual ~data_pass() = default;

  /// Packs one share of the weights.
  virtual void pack(index_t task, S* packed, scratch memory) const = 0;
  /// Computes and writes one share of the targets.
  virtual void run(index_t task, const S* packed, scratch memory) const = 0;
  /// Lists the targets of a task, in the order of their samples. Its regions all have the same
  /// channels, and those of another task have either the same or none of them.
  virtual void for_each_region(index_t task, region_visitor visit) const = 0;

  index_t packed_size = 0;
  index_t pack_tasks = 0;
  index_t tasks = 0;
  scratch_layout run_scratch;   // what one worker needs in `run`
  scratch_layout pack_scratch;  // what one worker needs in `pack`
};

/// One engine's tasks for a weight or bias gradient, whose problem must outlive it. It cuts the
/// gradient into blocks, and each block's sum over positions into chunks, which `ordered_reduction`
/// adds. The blocks may depend on the number of threads, but the chunks may not.
template <class S>
class weight_pass {
 public:
  virtual ~weight_pass() = default;

  /// Overwrites `partial` with one chunk of one block's sum.
  virtual void sum(index_t block, index_t chunk, S* partial, scratch memory) const = 0;
  /// Writes a block of dw from the sum of its partials.
  virtual void store(index_t block, const S* total) const = 0;

  /// The cap keeps adding the chunks up accurate.
  static constexpr index_t max_chunks = 512;

  index_t blocks = 0;
  index_t chunks = 1;
  index_t partial_size = 0;
  scratch_layout run_scratch;  // what one worker needs in `sum`

 protected:
  /// Groups the `steps` of a sum, such as its boxes, into chunks of at least `least` steps.
  [[gnu::noinline]] void set_chunks(index_t steps, index_t least) {
    steps_ = steps;
    chunk_steps_ = even_piece(steps, std::max(least, ceil_div(steps, max_chunks)));
    chunks = std::max<index_t>(ceil_div(steps, chunk_steps_), 1);
  }
  interval steps_of(index_t chunk) const { return piece(chunk, chunk_steps_, steps_); }

 private:
  index_t steps_ = 0;
  index_t chunk_steps_ = 1;
};

/// What an engine needs, beside the problem, to set up a pass.
template <class T>
struct pass_setup {
  engine_choice choice;
  int threads = 1;
  double typical_input = 0;  ///< from `sample_terms`, for Winograd's weight gradient
  const prologue_hook<T>* prologue = nullptr;
  const epilogue_hook<accumulator_t<T>>* epilogue = nullptr;  ///< only for 16-bit dtypes
  bool revisits_targets = false;  ///< after each task, so that they should still be in cache
};

/// The two tensors that a weight gradient reads. The prologue is on the layer's input.
template <class T>
struct weight_factors {
  weight_factors(const conv_weight_problem<T>& p, const prologue_hook<T>* prologue)
      : x{p.x, p.transposed ? nullptr : prologue}, dy{p.dy, p.transposed ? prologue : nullptr} {}

  source_volume<T> x, dy;
};

/// The epilogue that writes `channels` of `samples` of a data pass's target.
template <class Arch, class T>
[[gnu::noinline]] epilogue<T, Arch> epilogue_of(
    const conv_data_problem<T>& p, interval samples, interval channels,
    const epilogue_hook<accumulator_t<T>>* hook = nullptr) {
  return {p.target,
          samples,
          channels,
          {p.bias, p.bias_stride},
          output_op<accumulator_t<T>>(p.accumulate, p.clamp),
          hook};
}

/// A share of the L2 cache, as a number of `Element`s.
template <class Element, class Arch>
constexpr index_t l2_elements(cache_share l2_shares::*share) {
  using traits = arch_traits<Arch>;
  return (traits::tuning.shares.*share).of(traits::l2_bytes / index_t{sizeof(Element)});
}

/// Whether so many equal tasks leave none of `threads` idle for long.
constexpr bool balances(index_t tasks, index_t threads) {
  return tasks % threads == 0 || tasks >= 4 * threads;
}

/// Whether the worker that runs `task` goes on to the next one. To prefetch for another worker
/// would take cache lines from it.
constexpr bool runs_next(index_t task, index_t tasks, index_t threads) {
  const index_t each = tasks / std::min(tasks, threads);
  const index_t longer = tasks % std::min(tasks, threads) * (each + 1);
  return (task < longer ? (task + 1) % (each + 1) : (task + 1 - longer) % each) != 0;
}

/// The fewest boxes that balance the load among `threads`, when each box makes `per_box` tasks.
constexpr index_t min_boxes(index_t threads, index_t per_box) {
  return threads == 1 || per_box % threads == 0 ? 1 : ceil_div(4 * threads, per_box);
}

/// `v` itself if its dtype is the accumulator, so that a kernel can use it in place. Otherwise an
/// empty volume, which lets the caller's unused branch compile.
template <class T>
auto as_accumulators(const volume<T>& v) {
  using S = std::conditional_t<std::is_const_v<T>, const accumulator_t<T>, accumulator_t<T>>;
  if constexpr (std::is_same_v<T, S>) {
    return v;
  } else {
    return volume<S>{};
  }
}

/// Whether kernels can read or write `channels` of `v` at a time as whole vectors, in place.
template <class T>
constexpr bool has_channel_vectors(const volume<T>& v, index_t channels, index_t lanes) {
  return std::is_same_v<std::remove_const_t<T>, accumulator_t<T>> &&
         fills_vectors(v.strides[1] == 1, channels, lanes);
}

template <class T>
constexpr bool has_channel_vectors(const source_volume<T>& v, index_t channels, index_t lanes) {
  return v.prologue == nullptr && has_channel_vectors(v.raw, channels, lanes);
}

constexpr spatial<progression> targets_of(const spatial<phase>& part) {
  return {part[0].targets, part[1].targets, part[2].targets};
}

/// Channels `within` a group of `size`, as channels of the tensor.
constexpr interval in_group(index_t group, index_t size, interval within) {
  return {group * size + within.begin, group * size + within.end};
}

}  // namespace gradkern::detail
