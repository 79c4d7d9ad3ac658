#include "layer.hpp"

#include <cmath>

namespace test {
namespace {

template <class Make>
layer_values make_values(const layer& l, const Make& make) {
  return {make(l.x), make(l.w), make(l.y), make(gk::shape{l.y[1]})};
}

}  // namespace

std::string describe(const layer& l) {
  const gk::conv_params& p = l.params;
  return gk::detail::message(l.transposed ? "transposed" : "plain", " x ", l.x, " w ", l.w, " y ",
                             l.y, " stride ", p.stride.values(), " padding ", p.padding.values(),
                             p.padding_end.values(), " dilation ", p.dilation.values(), " groups ",
                             p.groups, p.accumulate ? " accumulate" : "");
}

layer plain_layer(const gk::shape& x, const gk::shape& w, const gk::conv_params& params) {
  return {false, x, w, gk::conv_shape(x, w, params), params};
}

layer transposed_layer(const gk::shape& x, const gk::shape& w, const gk::conv_params& params,
                       const gk::per_axis& output_padding) {
  return {true, x, w, gk::conv_transpose_shape(x, w, params, output_padding), params};
}

layer random_layer(generator& random, const layer_limits& limits) {
  const auto within = [&](std::array<index_t, 2> range) {
    return pick(random, range[0], range[1]);
  };
  const auto often_one = [&](index_t most) {
    return pick(random, 0, 1) ? 1 : pick(random, 1, most);
  };
  const index_t rank = pick(random, 1, 3);
  const index_t groups = within(limits.groups);
  const index_t in = within(limits.x_channels);
  const index_t out = within(limits.y_channels);
  gk::shape x{pick(random, 1, 2), groups * in};
  gk::shape w{groups * out, in};
  gk::shape stride;
  gk::shape padding;
  gk::shape padding_end;
  gk::shape dilation;
  const auto side = std::lround(std::pow(limits.positions, 1.0 / static_cast<double>(rank)));
  for (index_t axis = 0; axis < rank; ++axis) {
    w.push_back(pick(random, 1, limits.kernel));
    stride.push_back(often_one(limits.stride));
    dilation.push_back(often_one(limits.dilation));
    const index_t span = dilation[-1] * (w[-1] - 1) + 1;
    x.push_back(pick(random, 1, axis + 1 == rank ? 2 * side : side));
    padding.push_back(pick(random, 0, span));
    padding_end.push_back(std::max(pick(random, 0, span / 2), span - x[-1] - padding[-1]));
  }
  layer l = plain_layer(x, w, {stride, padding, padding_end, dilation, groups});
  if (pick(random, 0, 2) == 0) {
    l.transposed = true;
    std::swap(l.x, l.y);
    for (int axis = 0; axis < rank; ++axis) {
      l.y[axis + 2] += pick(random, 0, std::max<index_t>(dilation[axis] - stride[axis], 0));
    }
  }
  return l;
}

layer_values integer_values(const layer& l, generator& random) {
  return make_values(l, [&](const gk::shape& sizes) { return random_integers(sizes, random); });
}

layer_values normal_values(const layer& l, generator& random) {
  return make_values(l, [&](const gk::shape& sizes) { return random_normal(sizes, random); });
}

std::string describe(const method& how) {
  using gk::detail::message;
  constexpr std::array backends{"reference", "call", "plan"};
  constexpr std::array layouts{"channels-first", "channels-last", "scattered"};
  return message(how.engine ? message("engine ", static_cast<int>(how.engine->kind), " with tile ",
                                      gk::shape(how.engine->tile))
                            : backends.at(how.backend),
                 " on ", how.threads, " threads, from ",
                 layouts.at(static_cast<std::size_t>(how.inputs)), " to ",
                 layouts.at(static_cast<std::size_t>(how.output)), how.bias ? ", with bias" : "",
                 how.tiling ? message(", tiling ", *how.tiling) : "", how.tf32 ? ", TF32" : "");
}

}  // namespace test
