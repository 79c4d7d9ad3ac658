// nnU-Net's PlainConvUNet, for inference on windows of one size. cpu.cpp and gpu.cpp compile it.
//
// The constructor lays out the tensors, all channels-last, and plans each convolution, which packs
// its weights once. A window then only walks the list of layers, and allocates nothing.
#pragma once

#include <optional>
#include <vector>

#include "gradkern/ops/fused/calls.hpp"
#include "gradkern/ops/norm/calls.hpp"
#include "nnunet/arena.hpp"
#include "nnunet/weights.hpp"

namespace nnunet {

template <class Device, class T>
class network {
 public:
  using backend = typename Device::backend;
  using view = gk::view<T>;

  network(const backend& on, const weights& trained, const triple& window)
      : on_(on), input_(volume(1, window)), logits_(volume(trained.classes(), window)) {
    std::vector<level> levels;
    view x = input_;
    for (const encoder_stage& stage : trained.encoder) {
      const level here = levels.emplace_back(level_below(x, stage));
      x = add_block(stage.first, x, here.middle, stage.stride);
      x = add_block(stage.second, x, here.skip);
    }
    for (const decoder_stage& stage : trained.decoder) {
      levels.pop_back();
      const level& here = levels.back();
      add_upsampling(stage.up, x, here.upsampled);
      x = add_block(stage.first, here.joined, here.middle);
      x = add_block(stage.second, x, here.upsampled);  // which is dead by then
    }
    add_convolution(trained.head, x, logits_);

    const std::size_t bytes = gk::workspace_size(on_, [&](const backend& dry) { run(dry); });
    on_.workspace = {memory_.allocate(bytes), bytes};
  }

  /// [1, 1, window...]
  const view& input() const { return input_; }
  /// [1, classes, window...]
  const view& logits() const { return logits_; }

  /// From `input` to `logits`. On a GPU it returns before the work is done.
  void forward() const { run(on_); }

 private:
  /// The tensors of one resolution. The decoder reads `joined`, whose two halves are `upsampled`
  /// and `skip`. Their layers write straight into them, so the concatenation copies nothing.
  struct level {
    view joined, upsampled, skip;
    view middle;  ///< between the two blocks of a stage
  };

  struct instance_norm {
    gk::norm_terms<T> terms;
    gk::view<double> moments;
  };

  struct layer {
    gk::basic_conv_plan<backend, T> plan;
    view x, bias, y;
    std::optional<instance_norm> norm;
  };

  void run(const backend& on) const {
    for (const auto& [plan, x, bias, y, norm] : layers_) {
      if (norm) {
        // The convolution gives the moments too, which leaves the norm its map, in place.
        gk::fused_conv(on, plan, x, bias, y, {.epilogue = {.moments = norm->moments}});
        gk::normalize(on, y, norm->terms, norm->moments, y, {.activation = gk::leaky_relu(0.01)});
      } else {
        plan(on, x, bias, y);
      }
    }
  }

  /// Convolution, instance norm and leaky ReLU. Returns y.
  view add_block(const block_weights& block, const view& x, const view& y,
                 const gk::per_axis& stride = 1) {
    add_convolution(block.conv, x, y, stride);
    // The norm's terms stay in f32, whatever T is.
    layers_.back().norm = instance_norm{
        {.scale = upload<float>(block.scale), .shift = upload<float>(block.shift)},
        memory_.template make<double>(gk::moments_shape(gk::norm_kind::instance, y.sizes()))};
    return y;
  }

  void add_convolution(const conv_weights& conv, const view& x, const view& y,
                       const gk::per_axis& stride = 1) {
    const auto [depth, height, width] = extent_of(conv.w);
    const gk::conv_params params{.stride = stride, .padding = {depth / 2, height / 2, width / 2}};
    layers_.push_back(
        {gk::plan_conv(on_, x, upload(conv.w), y, params), x, upload(conv.bias), y, std::nullopt});
  }

  void add_upsampling(const conv_weights& conv, const view& x, const view& y) {
    const gk::conv_params params{.stride = extent_of(conv.w)};
    layers_.push_back({gk::plan_conv_transpose(on_, x, upload(conv.w), y, params), x,
                       upload(conv.bias), y, std::nullopt});
  }

  /// The level of an encoder stage that reads x.
  level level_below(const view& x, const encoder_stage& stage) {
    const index_t width = stage.width();
    triple extent = extent_of(x);
    for (std::size_t i = 0; i < 3; ++i) extent[i] /= stage.stride[i];
    const view joined = volume(2 * width, extent);
    return {joined, joined.slice(1, 0, width), joined.slice(1, width, 2 * width),
            volume(width, extent)};
  }

  view volume(index_t channels, const triple& extent) {
    return memory_.template make<T>(volume_shape(channels, extent), gk::channels_last);
  }

  template <class Element = T>
  gk::view<Element> upload(const gk::view<float>& values) {
    return memory_.template upload<Element>(values);
  }

  backend on_;
  arena<Device> memory_;
  view input_, logits_;
  std::vector<layer> layers_;
};

}  // namespace nnunet
