// Every kernel of a training step, written once. cpu.cpp and gpu.cu each compile it.
#pragma once

#include <cmath>
#include <cstddef>
#include <string>
#include <vector>

#include "gradkern/ops/conv/calls.hpp"
#include "gradkern/ops/conv/named_calls.hpp"
#include "gradkern/ops/fused/calls.hpp"
#include "gradkern/ops/norm/calls.hpp"
#include "gradkern/ops/pool/calls.hpp"
#include "gradkern/ops/softmax/calls.hpp"
#include "unet/device.hpp"
#include "unet/layers.hpp"

namespace unet {

/// A `Platform` gives gradkern's `backend`, memory, a loop (`for_each_index`) and a clock (`now`).
template <class Platform>
class device_on final : public device {
 public:
  std::string name() const override { return Platform::name(); }

  const profile& times() override {
    read_clocks();
    return times_;
  }

  memory allocate(index_t count) override { return Platform::allocate(count); }

  void transfer(const view& from, const view& to) override {
    Platform::transfer(from.data(), to.data(), from.size());
  }

  void copy_box(const view& box, const view& batch, index_t n) override {
    const float* from = box.data();
    float* to = batch.data() + n * box.size();
    const index_t height = box.size(1);
    const index_t width = box.size(2);
    const index_t plane_step = box.stride(0);
    const index_t row_step = box.stride(1);
    Platform::for_each_index(box.size(0) * height, [=] GRADKERN_HOST_DEVICE(index_t row) {
      const float* source = from + row / height * plane_step + row % height * row_step;
      for (index_t w = 0; w < width; ++w) to[row * width + w] = source[w];
    });
  }

  void forward(const convolution& layer, const view& x, const view& y,
               const gk::optional_view<float>& residual) override {
    const gk::conv_params params = layer.geometry(x, y);
    const gk::conv_fusion<float> fusion{
        .epilogue = {.residual = residual, .activation = layer.activation()}};
    timed({layer.label, pass::forward, layer.operations(x, y)}, [&](const backend& on) {
      if (layer.is_transposed()) {
        gk::fused_conv_transpose(on, x, layer.weights.value, layer.bias.value, y, fusion, params);
      } else {
        gk::fused_conv(on, x, layer.weights.value, layer.bias.value, y, fusion, params);
      }
    });
  }

  // `gk::fused_conv_backward` does all of this in one call. These are apart to time each pass.
  void backward(const convolution& layer, const view& dy, const view& x, const view& y,
                const gk::optional_view<float>& dx) override {
    if (layer.has_relu()) gk::activate_backward(backend{}, dy, y, dy, layer.activation());
    const gk::conv_params params = layer.geometry(x, dy);
    const double operations = layer.operations(x, dy);
    timed({layer.label, pass::bias_gradient, elements(dy)},
          [&](const backend& on) { gk::conv3d_backward_bias(on, dy, layer.bias.gradient); });
    timed({layer.label, pass::weight_gradient, operations}, [&](const backend& on) {
      if (layer.is_transposed()) {
        gk::conv_transpose_backward_weight(on, dy, x, layer.weights.gradient, params);
      } else {
        gk::conv3d_backward_weight(on, dy, x, layer.weights.gradient, params);
      }
    });
    if (!dx) return;
    timed({layer.label, pass::input_gradient, operations}, [&](const backend& on) {
      if (layer.is_transposed()) {
        gk::conv_transpose_backward_input(on, dy, layer.weights.value, *dx, params);
      } else {
        gk::conv3d_backward_input(on, dy, layer.weights.value, *dx, params);
      }
    });
  }

  void pool(const view& x, const view& y) override {
    timed({"max pool", pass::forward, elements(x)},
          [&](const backend& on) { gk::maxpool3d(on, x, y, halving_); });
  }

  void pool_backward(const view& dy, const view& d_skip, const view& x, const view& dx) override {
    timed({"max pool", pass::input_gradient, elements(x)},
          [&](const backend& on) { gk::maxpool3d_backward(on, dy, x, dx, halving_); });
    gk::activate(backend{}, dx, d_skip, dx, gk::activation{});  // with no activation, the plain sum
  }

  void log_softmax(const view& x) override {
    timed({"log softmax", pass::forward, 4 * elements(x)},
          [&](const backend& on) { gk::log_softmax(on, x, x, {.axis = 1}); });
  }

  void log_softmax_backward(const view& dy, const view& y) override {
    timed({"log softmax", pass::input_gradient, 4 * elements(y)},
          [&](const backend& on) { gk::log_softmax_backward(on, dy, y, dy, {.axis = 1}); });
  }

  void cross_entropy(const view& scores, const view& labels, const view& gradient,
                     const view& losses) override {
    const float weight = -1 / static_cast<float>(labels.size());
    const float* score = scores.data();
    const float* label = labels.data();
    float* d = gradient.data();
    float* loss = losses.data();
    Platform::for_each_index(labels.size(), [=] GRADKERN_HOST_DEVICE(index_t i) {
      d[2 * i] = weight * (1 - label[i]);
      d[2 * i + 1] = weight * label[i];
      // The loss is linear in the scores, so it is their product with its own gradient.
      loss[i] += d[2 * i] * score[2 * i] + d[2 * i + 1] * score[2 * i + 1];
    });
  }

  void adam_update(const parameter& p, double rate, int step) override {
    constexpr float beta1 = 0.9F;
    constexpr float beta2 = 0.999F;
    const auto stride = static_cast<float>(rate / (1 - std::pow(beta1, step)));
    const auto unbias = static_cast<float>(1 / (1 - std::pow(beta2, step)));
    float* value = p.value.data();
    float* mean = p.mean.data();
    float* square = p.square.data();
    const float* gradient = p.gradient.data();
    Platform::for_each_index(p.value.size(), [=] GRADKERN_HOST_DEVICE(index_t i) {
      mean[i] = beta1 * mean[i] + (1 - beta1) * gradient[i];
      square[i] = beta2 * square[i] + (1 - beta2) * gradient[i] * gradient[i];
      value[i] -= stride * mean[i] / (std::sqrt(square[i] * unbias) + 1e-8F);
    });
  }

 private:
  using backend = typename Platform::backend;

  struct timing {
    kernel_call call;
    typename Platform::instant start, stop;
  };

  static double elements(const view& v) { return static_cast<double>(v.size()); }

  /// Times `run(on)`, lending it a workspace that grows to the largest need and is then kept.
  template <class Run>
  void timed(const kernel_call& call, Run run) {
    const std::size_t needed = gk::workspace_size(backend{}, run);
    if (needed > workspace_bytes_) {
      workspace_ = allocate(static_cast<index_t>(needed / sizeof(float) + 1));
      workspace_bytes_ = needed;
    }
    auto start = Platform::now();
    run(backend{.workspace = {workspace_.get(), workspace_bytes_}});
    unread_.push_back({call, std::move(start), Platform::now()});
    if (unread_.size() == 1000) read_clocks();
  }

  /// Seldom, since it waits for a GPU to catch up.
  void read_clocks() {
    for (const timing& t : unread_) times_.record(t.call, Platform::seconds(t.start, t.stop));
    unread_.clear();
  }

  const gk::pool_params halving_{.kernel = 2, .ceil_mode = true};
  memory workspace_{nullptr, nullptr};
  std::size_t workspace_bytes_ = 0;
  std::vector<timing> unread_;
  profile times_;
};

}  // namespace unet
