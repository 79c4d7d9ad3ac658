#include "layer.hpp"

#include <cmath>

#include "support/catch.hpp"

namespace test {
namespace {

using gk::detail::native_arch;

template <class On, class T>
void call(const On& on, const layer& l, pass which, gk::view<T> x, gk::view<T> w,
          gk::optional_input<T> bias, gk::view<T> y, const gk::conv_params& params) {
  if (which == pass::forward) {
    l.transposed ? gk::conv_transpose(on, x, w, bias, y, params)
                 : gk::conv(on, x, w, bias, y, params);
  } else if (which == pass::backward_input) {
    l.transposed ? gk::conv_transpose_backward_input(on, y, w, x, params)
                 : gk::conv_backward_input(on, y, w, x, params);
  } else {
    l.transposed ? gk::conv_transpose_backward_weight(on, y, x, w, params)
                 : gk::conv_backward_weight(on, y, x, w, params);
  }
}

/// The CPU back end with its choice of engine overruled.
struct forced {
  using is_backend = void;
  gk::cpu on;
  gk::detail::engine_choice engine;

  template <class Problem>
  friend void run(const forced& self, const Problem& problem) {
    if (!gk::detail::admits<native_arch>(problem, self.engine)) return run(self.on, problem);
    gk::detail::run_with<native_arch>(self.on, problem, self.engine);
  }
};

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
  gk::shape stride, padding, padding_end, dilation;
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

template <class T>
gk::tensor<double> compute(const layer& l, pass which, const layer_values& values,
                           const method& how) {
  const auto place = [&](const gk::tensor<double>& given, pass written_by) {
    if (which != written_by) return placed<T>(given, how.inputs);
    return placed<T>(l.params.accumulate ? given : filled(given.sizes(), nan), how.output);
  };
  const placed<T> x = place(values.x, pass::backward_input);
  const placed<T> w = place(values.w, pass::backward_weight);
  const placed<T> y = place(values.y, pass::forward);
  const placed<T> biases(values.bias, how.inputs);
  const auto bias = how.bias ? gk::optional_input<T>(biases) : std::nullopt;
  gk::conv_params params = l.params;
  if (which != pass::forward) params.clamp = {};

  const gk::cpu on{.threads = how.threads};
  if (how.backend == method::reference) {
    call(gk::reference{}, l, which, x, w, bias, y, params);
  } else if (how.engine) {
    call(forced{on, *how.engine}, l, which, x, w, bias, y, params);
  } else if (how.backend == method::cpu || which == pass::backward_weight) {
    call(on, l, which, x, w, bias, y, params);
  } else if (which == pass::forward) {
    (l.transposed ? gk::plan_conv_transpose<T> : gk::plan_conv<T>)({.threads = 1}, x, w, y, params)(
        on, x, bias, y);
  } else {
    (l.transposed ? gk::plan_conv_transpose_backward_input<T>
                  : gk::plan_conv_backward_input<T>)({.threads = 1}, y, w, x, params)(on, y, x);
  }
  const placed<T>& output = which == pass::forward ? y : which == pass::backward_input ? x : w;
  CHECK(output.surroundings_intact());
  return values_of(output);
}

template gk::tensor<double> compute<float>(const layer&, pass, const layer_values&, const method&);
template gk::tensor<double> compute<double>(const layer&, pass, const layer_values&, const method&);

}  // namespace test
