// The GPU's part of a plan: its packed weights, in the memory of the device.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>

#include "gradkern/cuda/conv/run.cuh"
#include "gradkern/ops/conv/plan.hpp"

namespace gradkern::detail {
namespace gpu {

/// Copies weights of any strides to `to`, which is contiguous and channels-first.
template <class T>
__global__ void copy_weights(const __grid_constant__ strided<const T> from, T* to, index_t count) {
  for (index_t i = grid_index(); i < count; i += grid_size()) {
    index_t offset = 0;
    index_t rest = i;
    for (int axis = 4; axis >= 0; --axis) {
      offset += rest % from.sizes[axis] * from.strides[axis];
      rest /= from.sizes[axis];
    }
    to[i] = from.data[offset];
  }
}

struct device_delete {
  void operator()(void* memory) const { cudaFree(memory); }
};

template <class T>
class device_packed_pass final : public packed_pass<cuda, T> {
 public:
  device_packed_pass(const cuda& on, const conv_data_problem<T>& p) : choice_(choose(on, p)) {
    scratch_layout layout;
    plain_ = layout.reserve<T>(std::max<index_t>(p.weights.size(), 1));
    if (choice_.engine == conv_engine::mma) {
      mma_.emplace(p, choice_.tf32);
      packed_ = layout.reserve<mma::weight_packet>(mma_->packed_size());
    } else if (choice_.engine == conv_engine::wgmma) {
      packed_ = layout.reserve<mma::weight_packet>(wgmma::packed_bytes(p) /
                                                   index_t{sizeof(mma::weight_packet)});
    }
    void* memory = nullptr;
    check(p.operation, "cudaMalloc", cudaMalloc(&memory, static_cast<std::size_t>(layout.bytes())));
    memory_.reset(memory);
  }

  conv_algorithm algorithm() const override { return conv_algorithm::direct; }

  void pack(const cuda& on, const conv_data_problem<T>& p) override {
    enqueue(p.operation, on, {}, [&](const queue& q) {
      const index_t count = p.weights.size();
      q.launch(copy_weights<T>, strided_launch(count), p.weights, own(plain_), count);
      if (mma_) mma_->pack(q, p, own(packed_));
      if (choice_.engine == conv_engine::wgmma) wgmma::pack(q, p, own(packed_));
    });
  }

  void compute(const cuda& on, const conv_data_problem<T>& given) const override {
    conv_data_problem<T> p = given;
    p.weights = plain_weights(p);
    const conv_choice choice = choose(on, p);
    if (!run_packed(on, choice, without_steps(p))) run_chosen(on, choice, p);
  }

  volume<const T> plain_weights(const conv_data_problem<T>& p) const {
    return lift(view<const T>(own(plain_), p.weights.sizes));
  }

  /// Runs a pass, unless there are no packed weights for `choice`. A call whose `tf32` differs from
  /// the plan's cannot use them.
  bool run_packed(const cuda& on, const conv_choice& choice, const fused_data_problem<T>& p) const {
    if (choice != choice_ || choice.engine == conv_engine::depthwise) return false;
    mma_ ? mma_->run(on, p, own(packed_)) : wgmma::run(on, p, own(packed_));
    return true;
  }

 private:
  template <class U>
  U* own(slot<U> place) const {
    return scratch(memory_.get())(place);
  }

  conv_choice choice_;
  std::optional<mma::planned_pass<T>> mma_;
  slot<T> plain_;  // a plain copy, for calls that do not use `packed_`, and for the repair
  slot<mma::weight_packet> packed_;  // for either dense engine
  std::unique_ptr<void, device_delete> memory_;
};

}  // namespace gpu

/// Makes a plan. It waits for the stream, so that the caller may then free the weights, or run the
/// plan on another stream.
template <class T>
std::unique_ptr<packed_pass<cuda, T>> run(const cuda& on, const conv_plan_problem<cuda, T>& p) {
  auto packed = std::make_unique<gpu::device_packed_pass<T>>(on, p.pass);
  packed->pack(on, p.pass);
  gpu::check(p.pass.operation, "cudaStreamSynchronize", cudaStreamSynchronize(on.stream));
  return packed;
}

}  // namespace gradkern::detail
