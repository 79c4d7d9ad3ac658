#include "unet/layers.hpp"

#include <cmath>

#include "gradkern/conv.hpp"
#include "gradkern/pool.hpp"
#include "gradkern/softmax.hpp"

namespace unet {
namespace {

/// Times `call(on)`, lending it a workspace that grows to the largest need and is then kept.
template <class Call>
void timed(context& run, const std::string& kernel, pass which, double operations, Call call) {
  const stopwatch watch;
  const std::size_t needed = gk::workspace_size(gk::cpu{}, call);
  if (needed > run.workspace.size()) run.workspace.resize(needed);
  call(gk::cpu{.workspace = run.workspace});
  run.times.record(kernel, which, operations, watch.seconds());
}

double elements(const view& v) {
  return static_cast<double>(v.size());
}

gk::shape weight_shape(convolution::kind type, index_t in, index_t out) {
  if (type == convolution::kind::depthwise) return {out, 1, 3, 3, 3};
  if (type == convolution::kind::transposed) return {in, out, 2, 2, 2};
  if (type == convolution::kind::pointwise) return {out, in, 1, 1, 1};
  return {out, in, 3, 3, 3};
}

const gk::pool_params halving{.kernel = 2, .ceil_mode = true};

}  // namespace

convolution::convolution(const std::string& name, kind type, index_t in, index_t out,
                         generator& random)
    : label_(name + " " + std::to_string(in) + "->" + std::to_string(out)),
      kind_(type),
      weights_(weight_shape(type, in, out)),
      bias_({out}) {
  // PyTorch's default, so that the two can be compared.
  const index_t fan_in = weights_.value.size() / weights_.value.size(0);
  const float bound = 1 / std::sqrt(static_cast<float>(fan_in));
  std::uniform_real_distribution<float> uniform(-bound, bound);
  for (parameter* p : parameters()) {
    for (float& value : p->value) value = uniform(random);
  }
}

gk::conv_params convolution::geometry(const view& x, const view& y) const {
  if (kind_ == kind::dense) return {.padding = 1};
  if (kind_ == kind::depthwise) return {.padding = 1, .groups = x.size(1)};
  if (kind_ == kind::pointwise) return {};
  // Padding a transposed convolution takes cells off its output, which is the crop.
  const auto crop = [&](int axis) { return 2 * x.size(axis) - y.size(axis); };
  return {.stride = 2, .padding_end = {crop(2), crop(3), crop(4)}};
}

double convolution::operations(const view& x, const view& y) const {
  const view& windows = kind_ == kind::transposed ? x : y;
  return 2 * elements(weights_.value) * elements(windows) / static_cast<double>(windows.size(1));
}

void convolution::forward(context& run, const view& x, const view& y) const {
  gk::conv_params params = geometry(x, y);
  if (kind_ == kind::dense || kind_ == kind::depthwise) params.clamp = gk::relu;
  timed(run, label_, pass::forward, operations(x, y), [&](const gk::cpu& on) {
    if (kind_ == kind::transposed) {
      gk::conv_transpose(on, x, weights_.value, bias_.value, y, params);
    } else {
      gk::conv3d(on, x, weights_.value, bias_.value, y, params);
    }
  });
}

void convolution::backward(context& run, const view& dy, const view& x,
                           const gk::optional_view<float>& dx) {
  const gk::conv_params params = geometry(x, dy);
  timed(run, label_, pass::bias_gradient, elements(dy),
        [&](const gk::cpu& on) { gk::conv3d_backward_bias(on, dy, bias_.gradient); });
  timed(run, label_, pass::weight_gradient, operations(x, dy), [&](const gk::cpu& on) {
    if (kind_ == kind::transposed) {
      gk::conv_transpose_backward_weight(on, dy, x, weights_.gradient, params);
    } else {
      gk::conv3d_backward_weight(on, dy, x, weights_.gradient, params);
    }
  });
  if (!dx) return;
  timed(run, label_, pass::input_gradient, operations(x, dy), [&](const gk::cpu& on) {
    if (kind_ == kind::transposed) {
      gk::conv_transpose_backward_input(on, dy, weights_.value, *dx, params);
    } else {
      gk::conv3d_backward_input(on, dy, weights_.value, *dx, params);
    }
  });
}

void pool_forward(context& run, const view& x, const view& y) {
  timed(run, "max pool", pass::forward, elements(x),
        [&](const gk::cpu& on) { gk::maxpool3d(on, x, y, halving); });
}

void pool_backward(context& run, const view& dy, const view& x, const view& dx) {
  timed(run, "max pool", pass::input_gradient, elements(x),
        [&](const gk::cpu& on) { gk::maxpool3d_backward(on, dy, x, dx, halving); });
}

void log_softmax_forward(context& run, const view& x) {
  timed(run, "log softmax", pass::forward, 4 * elements(x),
        [&](const gk::cpu& on) { gk::log_softmax(on, x, x, {.axis = 1}); });
}

void log_softmax_backward(context& run, const view& dy, const view& y) {
  timed(run, "log softmax", pass::input_gradient, 4 * elements(y),
        [&](const gk::cpu& on) { gk::log_softmax_backward(on, dy, y, dy, {.axis = 1}); });
}

}  // namespace unet
