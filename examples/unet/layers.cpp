#include "unet/layers.hpp"

#include <cmath>

namespace unet {
namespace {

gk::shape weight_shape(convolution::kind type, index_t in, index_t out) {
  if (type == convolution::kind::depthwise) return {out, 1, 3, 3, 3};
  if (type == convolution::kind::transposed) return {in, out, 2, 2, 2};
  if (type == convolution::kind::pointwise) return {out, in, 1, 1, 1};
  return {out, in, 3, 3, 3};
}

}  // namespace

convolution::convolution(device& on, const std::string& name, kind of_kind, index_t in, index_t out,
                         generator& random)
    : label(name + " " + std::to_string(in) + "->" + std::to_string(out)),
      type(of_kind),
      weights(on, weight_shape(type, in, out)),
      bias(on, {out}) {
  // PyTorch's default, so that the two can be compared.
  const index_t fan_in = weights.value.size() / weights.value.size(0);
  const float bound = 1 / std::sqrt(static_cast<float>(fan_in));
  std::uniform_real_distribution<float> uniform(-bound, bound);
  for (const parameter* p : {&weights, &bias}) {
    tensor first(p->value.sizes(), gk::channels_last);
    for (float& value : first) value = uniform(random);
    on.transfer(first, p->value);
  }
}

gk::conv_params convolution::geometry(const view& x, const view& y) const {
  if (type == kind::dense) return {.padding = 1};
  if (type == kind::depthwise) return {.padding = 1, .groups = x.size(1)};
  if (type == kind::pointwise) return {};
  // Padding a transposed convolution takes cells off its output, which is the crop.
  const auto crop = [&](int axis) { return 2 * x.size(axis) - y.size(axis); };
  return {.stride = 2, .padding_end = {crop(2), crop(3), crop(4)}};
}

double convolution::operations(const view& x, const view& y) const {
  const view& windows = is_transposed() ? x : y;
  const index_t positions = windows.size() / windows.size(1);
  return 2 * static_cast<double>(weights.value.size() * positions);
}

}  // namespace unet
