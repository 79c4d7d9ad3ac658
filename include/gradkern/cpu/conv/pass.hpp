// What an algorithm must provide for the drivers to run it, and the helpers that they share.
#pragma once

#include <type_traits>

#include "gradkern/cpu/blocks/epilogue.hpp"
#include "gradkern/cpu/conv/outline.hpp"
#include "gradkern/cpu/scratch.hpp"
#include "gradkern/ops/conv/problem.hpp"
#include "gradkern/ops/conv/trial.hpp"

namespace gradkern::detail {

/// An algorithm for a `conv_data_problem`, which must outlive it. Tasks write disjoint targets. How
/// they are cut may follow the number of threads, but the packed weights and the order of each
/// sum may not.
template <class S>
class data_pass {
 public:
  virtual ~data_pass() = default;

  /// Packs one share of the weights.
  virtual void pack(index_t task, S* packed, scratch memory) const = 0;
  virtual void run(index_t task, const S* packed, scratch memory) const = 0;

  index_t packed_size = 0;
  index_t pack_tasks = 0;
  index_t tasks = 0;
  scratch_layout run_scratch;   // of one worker, as it runs
  scratch_layout pack_scratch;  // and as it packs
};

/// An algorithm for a `conv_weight_problem`, which must outlive it. It cuts dw into blocks and each
/// block's sum into chunks. The blocks may follow the number of threads, but the chunks may not.
template <class S>
class weight_pass {
 public:
  virtual ~weight_pass() = default;

  /// Overwrites `partial` with one chunk of one block's sum.
  virtual void sum(index_t block, index_t chunk, S* partial, scratch memory) const = 0;
  /// Writes a block of dw from the sum of its partials.
  virtual void store(index_t block, const S* total) const = 0;

  index_t blocks = 0;
  index_t chunks = 1;
  index_t partial_size = 0;
  scratch_layout run_scratch;  // of one worker

 protected:
  /// Groups `steps` into chunks of at least `least`. Few enough chunks keep their own sum accurate.
  void set_chunks(index_t steps, index_t least) {
    constexpr index_t max_chunks = 512;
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
struct pass_setup {
  engine_choice choice;
  int threads = 1;
  double typical_input = 0;  ///< from `sample_terms`, for Winograd's weight gradient
};

/// The epilogue that writes `channels` of `samples` of a data pass's target.
template <class Arch, class T>
epilogue<T, Arch> epilogue_of(const conv_data_problem<T>& p, interval samples, interval channels) {
  return {p.target,
          samples,
          channels,
          {p.bias, p.bias_stride},
          output_op<accumulator_t<T>>(p.accumulate, p.clamp)};
}

/// A share of the L2 cache, as a number of `Element`s.
template <class Element, class Arch>
constexpr index_t l2_elements(cache_share l2_shares::*share) {
  using traits = arch_traits<Arch>;
  return (traits::tuning.shares.*share).of(traits::l2_bytes / index_t{sizeof(Element)});
}

/// The boxes to ask for, when each becomes `per_box` tasks, so that no thread stands idle for long.
constexpr index_t min_boxes(index_t threads, index_t per_box) {
  return threads == 1 || per_box % threads == 0 ? 1 : ceil_div(4 * threads, per_box);
}

/// `v` if it holds accumulators, so that a kernel can use it where it lies. Otherwise no data.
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

/// Channels `within` a group of `size`, as channels of the tensor.
constexpr interval in_group(index_t group, index_t size, interval within) {
  return {group * size + within.begin, group * size + within.end};
}

}  // namespace gradkern::detail
