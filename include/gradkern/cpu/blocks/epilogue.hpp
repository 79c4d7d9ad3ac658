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
// All three end in `output_op`, and so do the gradients of weights and biases.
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

/// The epilogue of some samples and channels of a tensor, which must outlive it.
template <class T, class Arch>
class epilogue {
  using S = accumulator_t<T>;

 public:
  epilogue(const volume<T>& tensor, interval samples, interval channels, channel_bias<T> bias,
           const output_op<S>& output)
      : tensor_(&tensor), samples_(samples), channels_(channels), bias_(bias), op_(output) {}

  /// The same channels, in sample `n` of the tensor.
  epilogue for_sample(index_t n) const { return {*tensor_, {n, n + 1}, channels_, bias_, op_}; }

  /// Where the results go: all positions of these samples and channels, or a box of them.
  volume<T> target() const { return tensor_->cut(0, samples_).cut(1, channels_); }
  volume<T> target(const spatial<interval>& cells) const {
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

  /// Writes `sums`, which include the bias, to the part `to` of the target.
  void store(const volume<S>& sums, const volume<T>& to, gaps between = gaps::foreign) const {
    copy_block<Arch>(sums, to, op_, between);
  }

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
};

/// The epilogue of a parameter's gradient, which has no samples, no bias and no clamp.
template <class Arch, class T>
void store_gradient(const volume<const accumulator_t<T>>& sums, const volume<T>& to,
                    bool accumulate) {
  copy_block<Arch>(sums, to, output_op<accumulator_t<T>>(accumulate));
}

}  // namespace gradkern::detail
