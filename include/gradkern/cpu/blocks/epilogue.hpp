// The epilogue, which turns finished sums into results:
//
//     target = narrow(clamp(sum + bias + old target))
//
// A data pass writes its results through `epilogue` alone, in one of three ways:
//
// - It leaves its sums in scratch memory, and calls `store`.
// - It hands `op()` to a micro-kernel, which applies it in registers and writes to `target()`.
// - It does the same into a staging buffer, between `begin_staging` and `end_staging`.
//
// All three end in `output_op`, and so do the gradients of weights and biases. A fused call's
// further steps follow each task (../fused/). Only those that must precede the rounding to 16 bits
// come sooner, through an `epilogue_hook`, and a pass that has one must take the first way.
//
// The bias is handed out, because each engine takes it where that costs least: as the first value
// of an accumulator, or as the last term. Partial sums are not the epilogue's business: they are
// added by `gemm_job::adds_to_c` and by `ordered_reduction`.
#pragma once

#include <algorithm>

#include "gradkern/cpu/blocks/box.hpp"
#include "gradkern/cpu/blocks/copy.hpp"
#include "gradkern/cpu/blocks/output_op.hpp"

namespace gradkern::detail {

/// A bias for each channel of a tensor. Null stands for zeros.
template <class T>
struct channel_bias {
  const T* data = nullptr;
  index_t stride = 0;
};

template <class S>
class epilogue_hook {
 public:
  virtual ~epilogue_hook() = default;

  /// Turns the `sums` of the targets in `where`, which include the bias, into their results.
  virtual void apply(const volume<S>& sums, const region& where) const = 0;
};

/// The epilogue of some samples and channels of a tensor, which must outlive it.
template <class T, class Arch>
class epilogue {
  using S = accumulator_t<T>;

 public:
  epilogue(const volume<T>& tensor, interval samples, interval channels, channel_bias<T> bias,
           const output_op<S>& output, const epilogue_hook<S>* hook)
      : tensor_(&tensor),
        samples_(samples),
        channels_(channels),
        bias_(bias),
        op_(output),
        hook_(hook) {}

  /// The same channels, in sample `n` of the tensor.
  epilogue for_sample(index_t n) const {
    return {*tensor_, {n, n + 1}, channels_, bias_, op_, hook_};
  }

  /// Where the results go: all positions of these samples and channels, or a box of them.
  volume<T> target() const { return tensor_->cut(0, samples_).cut(1, channels_); }
  [[gnu::noinline]] volume<T> target(const spatial<interval>& cells) const {
    return cut(*tensor_, box{samples_, cells}).cut(1, channels_);
  }

  const output_op<S>& op() const { return op_; }

  bool has_bias() const { return bias_.data != nullptr; }
  /// The bias of the `k`th of these channels.
  S bias(index_t k) const {
    return has_bias() ? widen(bias_.data[(channels_.begin + k) * bias_.stride]) : S{};
  }
  /// Copies the biases of these channels, and pads them with zeros to `count`.
  [[gnu::noinline]] void copy_bias(S* to, index_t count) const {
    std::fill_n(to, count, S{});
    if (!has_bias()) return;
    for (index_t k = 0; k < channels_.size(); ++k) to[k] = bias(k);
  }

  /// Writes `sums`, which include the bias, to some cells of the target. It may overwrite `sums`.
  [[gnu::noinline]] void store(const volume<S>& sums, const spatial<progression>& cells,
                               gaps between = gaps::foreign) const {
    const region where(samples_, channels_, cells);
    if (hook_ != nullptr) hook_->apply(sums, where);
    copy_block<Arch>(sums, cut(*tensor_, where), op_, between);
  }
  void store(const volume<S>& sums, const box& b) const { store(sums, region(b, channels_).cells); }

  /// Lets `staged` stand in for the part `to` of the target, with the old values if they count.
  template <class Staged>
  void begin_staging(const volume<T>& to, const volume<Staged>& staged) const {
    if (op_.accumulate) copy_block<Arch>(to, staged);
  }
  /// Moves results that have passed through `op()` from `staged` to the target.
  template <class Staged>
  void end_staging(const volume<Staged>& staged, const volume<T>& to,
                   gaps between = gaps::foreign) const {
    copy_block<Arch>(staged, to, {}, between);
  }

 private:
  const volume<T>* tensor_;
  interval samples_;
  interval channels_;
  channel_bias<T> bias_;
  output_op<S> op_;
  const epilogue_hook<S>* hook_;
};

/// The epilogue of a parameter's gradient, which has no samples, no bias and no clamp.
template <class Arch, class T>
void store_gradient(const volume<const accumulator_t<T>>& sums, const volume<T>& to,
                    bool accumulate) {
  copy_block<Arch>(sums, to, output_op<accumulator_t<T>>(accumulate));
}

}  // namespace gradkern::detail
