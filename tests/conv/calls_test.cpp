// The public surface: shape helpers, the named calls, and refusals.

#include <cstddef>

#include "samples.hpp"
#include "support/refusal.hpp"

namespace test {
namespace {

constexpr index_t huge = index_t{1} << 55;

/// A layer's tensors, and room for each result.
struct fixture {
  explicit fixture(const layer& given) : l(given) {}

  /// Checks the outputs against the general calls on the reference.
  void check_outputs() const {
    const gk::tensor<double> want_dbias(dbias.sizes());
    gk::conv_backward_bias(gk::reference{}, dy, want_dbias);
    CHECK(relative_error(y, expected(l, pass::forward, values)) <= accuracy<double>);
    CHECK(relative_error(y_biased, expected(l, pass::forward, values, true)) <= accuracy<double>);
    CHECK(relative_error(dx, expected(l, pass::backward_input, values)) <= accuracy<double>);
    CHECK(relative_error(dw, expected(l, pass::backward_weight, values)) <= accuracy<double>);
    CHECK(relative_error(dbias, want_dbias) == 0);
  }

  layer l;
  generator random{1};
  layer_values values = integer_values(l, random);
  gk::view<double> x = values.x, w = values.w, bias = values.bias, dy = values.y;
  gk::tensor<double> y = filled(l.y, nan), y_biased = y;
  gk::tensor<double> dx = filled(l.x, nan), dw = filled(l.w, nan), dbias = filled({l.y[1]}, nan);
};

/// Every pass of `l` must be refused, on both back ends and as a plan.
void check_layer_refused(const layer& l, std::initializer_list<const char*> phrases) {
  const fixture f(l);
  const operands<double> on{f.x, f.w, f.dy};
  for (const pass which : passes) {
    for (const auto backend : {method::reference, method::tested, method::plan}) {
      CAPTURE(describe(l), which, backend);
      const auto call = [&] { run_pass(l, which, on, {.backend = backend}); };
      check_refused(written_by(which, on), call, phrases);
    }
  }
}

}  // namespace

TEST_CASE("the shape helpers follow the formulas") {
  CHECK(gk::conv_shape({2, 4, 10}, {6, 2, 3}, {.groups = 2}) == gk::shape{2, 6, 8});
  CHECK(gk::conv_shape({1, 1, 2, 1}, {1, 1, 7, 5}, {.padding = {3, 2}}) == gk::shape{1, 1, 2, 1});
  CHECK(gk::conv_shape(
            {0, 3, 9, 10, 11}, {5, 3, 3, 3, 3},
            {.stride = {1, 2, 3}, .padding = 1, .padding_end = 0, .dilation = {2, 1, 1}}) ==
        gk::shape{0, 5, 6, 5, 4});

  const gk::conv_params up{.stride = {2, 3}, .padding = {1, 0}, .dilation = {3, 2}, .groups = 2};
  CHECK(gk::conv_transpose_shape({1, 4, 2, 3}, {4, 3, 2, 2}, up) == gk::shape{1, 6, 4, 9});
  CHECK(gk::conv_transpose_shape({1, 4, 2, 3}, {4, 3, 2, 2}, up, 2) == gk::shape{1, 6, 6, 11});
  CHECK(gk::conv_transpose_shape({1, 4, 2, 3}, {4, 3, 2, 2}, up, {2, 1}) == gk::shape{1, 6, 6, 10});
}

TEST_CASE("the shape helpers refuse what has no shape") {
  const gk::shape x{1, 1, 4, 4};
  const gk::shape w{1, 1, 3, 3};
  check_refused([&] { gk::conv_shape({1, 1, -4, 4}, w); }, {"x is [1, 1, -4, 4]", "negative"});
  check_refused([&] { gk::conv_shape({huge, 1, 4, 4}, w); }, {"overflows"});
  check_refused([&] { gk::conv_transpose_shape(x, w, {.padding = 4}); },
                {"the result", "negative"});
  for (const gk::per_axis& extra : {gk::per_axis(2), gk::per_axis(-1), gk::per_axis{0, 0, 0}}) {
    check_refused([&] { gk::conv_transpose_shape(x, w, {.stride = 2}, extra); },
                  {"output_padding"});
  }
}

TEST_CASE("SAME padding gives ceil(size / stride) cells, with the odd one on the side asked for") {
  const gk::shape x{1, 1, 6, 7, 8};
  const gk::shape w{1, 1, 3, 4, 1};
  const gk::conv_params params{.stride = {2, 1, 3}, .dilation = {1, 3, 1}};
  const auto upper = gk::with_same_padding(x, w, params);
  const auto lower = gk::with_same_padding(x, w, params, gk::same_padding::lower);
  CHECK(upper.padding.values() == gk::shape{0, 4, 0});
  CHECK(upper.padding_end.values() == gk::shape{1, 5, 0});
  CHECK(lower.padding.values() == gk::shape{1, 5, 0});
  CHECK(lower.padding_end.values() == gk::shape{0, 4, 0});
  CHECK(gk::conv_shape(x, w, upper) == gk::shape{1, 1, 3, 7, 3});
}

TEMPLATE_TEST_CASE("forward clamps the sum, the bias and the old y together", "", tested,
                   gk::reference) {
  const std::array x{-3.0, 1.0, 4.0, nan};
  const double w = 2;
  const double bias = 1;
  std::array y{1.0, 1.0, -2.0, 1.0};
  gk::conv(TestType{}, gk::view(x.data(), {1, 1, 4}), gk::view(&w, {1, 1, 1}), gk::view(&bias, {1}),
           gk::view(y.data(), {1, 1, 4}), {.clamp = gk::relu6, .accumulate = true});
  const std::array want{0.0, 4.0, 6.0, nan};
  CHECK(relative_error(gk::view(y.data(), {4}), gk::view(want.data(), {4})) == 0);
}

TEMPLATE_TEST_CASE("the named calls are the general ones", "", tested, gk::reference) {
  const TestType on;
  const gk::conv_params params{.stride = 2, .padding = 1};
  SECTION("conv3d") {
    const fixture f(plain_layer({2, 3, 4, 5, 6}, {4, 3, 3, 3, 3}, params));
    gk::conv3d(on, f.x, f.w, f.y, params);
    gk::conv3d(on, f.x, f.w, f.bias, f.y_biased, params);
    gk::conv3d_backward_input(on, f.dy, f.w, f.dx, params);
    gk::conv3d_backward_weight(on, f.dy, f.x, f.dw, params);
    gk::conv3d_backward_bias(on, f.dy, f.dbias, params);
    f.check_outputs();
  }
  SECTION("depthwise_conv2d, which takes its groups from x") {
    const fixture f(
        plain_layer({2, 3, 5, 6}, {6, 1, 3, 3}, {.stride = 2, .padding = 1, .groups = 3}));
    gk::depthwise_conv2d(on, f.x, f.w, f.y, params);
    gk::depthwise_conv2d(on, f.x, f.w, f.bias, f.y_biased, params);
    gk::depthwise_conv2d_backward_input(on, f.dy, f.w, f.dx, params);
    gk::depthwise_conv2d_backward_weight(on, f.dy, f.x, f.dw, params);
    gk::depthwise_conv2d_backward_bias(on, f.dy, f.dbias, params);
    f.check_outputs();
  }
  SECTION("conv_transpose2d") {
    const fixture f(transposed_layer({2, 3, 5, 6}, {3, 4, 3, 3}, params, {1, 0}));
    gk::conv_transpose2d(on, f.x, f.w, f.y, params);
    gk::conv_transpose2d(on, f.x, f.w, f.bias, f.y_biased, params);
    gk::conv_transpose2d_backward_input(on, f.dy, f.w, f.dx, params);
    gk::conv_transpose2d_backward_weight(on, f.dy, f.x, f.dw, params);
    gk::conv_transpose2d_backward_bias(on, f.dy, f.dbias, params);
    f.check_outputs();
  }
}

TEST_CASE("the named calls refuse another rank") {
  const gk::reference on;
  const fixture f(plain_layer({2, 1, 5}, {1, 1, 1}));
  const auto refused = [](const gk::view<double>& output, const char* name, const auto& call) {
    check_refused(output, call, {name, "[2, 1, 5]", "spatial axes"});
  };
  refused(f.y, "conv3d: x", [&] { gk::conv3d(on, f.x, f.w, f.y); });
  refused(f.dx, "input: dx", [&] { gk::conv3d_backward_input(on, f.dy, f.w, f.dx); });
  refused(f.dw, "weight: x", [&] { gk::conv3d_backward_weight(on, f.dy, f.x, f.dw); });
  refused(f.dbias, "bias: dy", [&] { gk::conv3d_backward_bias(on, f.dy, f.dbias); });
  refused(f.y, "depthwise_conv2d: x", [&] { gk::depthwise_conv2d(on, f.x, f.w, f.y); });
  refused(f.dx, "input: dx", [&] { gk::depthwise_conv2d_backward_input(on, f.dy, f.w, f.dx); });
  refused(f.dw, "weight: x", [&] { gk::depthwise_conv2d_backward_weight(on, f.dy, f.x, f.dw); });
  refused(f.dbias, "bias: dy", [&] { gk::depthwise_conv2d_backward_bias(on, f.dy, f.dbias); });
  refused(f.y, "conv_transpose2d: x", [&] { gk::conv_transpose2d(on, f.x, f.w, f.y); });
  refused(f.dx, "input: dx", [&] { gk::conv_transpose2d_backward_input(on, f.dy, f.w, f.dx); });
  refused(f.dw, "weight: x", [&] { gk::conv_transpose2d_backward_weight(on, f.dy, f.x, f.dw); });
  refused(f.dbias, "bias: dy", [&] { gk::conv_transpose2d_backward_bias(on, f.dy, f.dbias); });
}

TEST_CASE("every pass refuses bad parameters before it writes") {
  for (const bool transposed : {false, true}) {
    const auto with = [&](const gk::conv_params& params) {
      return layer{transposed, {2, 4, 6, 6}, {4, 4, 3, 3}, {2, 4, 6, 6}, params};
    };
    check_layer_refused(with({.stride = 0}), {"stride is [0]"});
    check_layer_refused(with({.stride = {1, 1, 1}}), {"stride is [1, 1, 1]", "each of 2"});
    check_layer_refused(with({.padding = {1, -1}}), {"padding is [1, -1]"});
    check_layer_refused(with({.padding_end = -1}), {"padding_end is [-1]"});
    check_layer_refused(with({.padding = 4 * huge}), {"padding is", "2^56"});
    check_layer_refused(with({.dilation = 0}), {"dilation is [0]"});
    check_layer_refused(with({.stride = huge, .padding = huge}), {"a padding is", "2^30"});
    check_layer_refused(with({.dilation = huge}), {"a window of", "overflows"});
    check_layer_refused(with({.groups = 0}), {"groups is 0"});
    check_layer_refused(with({.groups = 3}), {"groups is 3", "must divide"});
    check_layer_refused(with({.algorithm = gk::conv_algorithm{7}}), {"algorithm is 7"});
  }
}

TEST_CASE("every pass refuses shapes that do not belong together before it writes") {
  const auto plain = [](const gk::shape& x, const gk::shape& w, const gk::shape& y) {
    return layer{false, x, w, y, {.stride = 2}};
  };
  check_layer_refused(plain({2, 4}, {3, 4}, {2, 3}), {"x is [2, 4]", "1, 2 or 3 spatial axes"});
  check_layer_refused(plain({1, 1, 1, 1, 1, 1}, {1, 1, 1, 1, 1, 1}, {1, 1, 1, 1, 1, 1}),
                      {"1, 2 or 3 spatial axes"});
  check_layer_refused(plain({2, 4, 7}, {3, 4, 3, 3}, {2, 3, 3}), {"w is [3, 4, 3, 3]", "3 axes"});
  check_layer_refused(plain({2, 4, 7}, {3, 2, 3}, {2, 3, 3}), {"w is [3, 2, 3]", "needs 4"});
  check_layer_refused(plain({2, 4, 7}, {3, 4, 0}, {2, 3, 4}), {"kernel is [0]"});
  // Rounding -1 / 2 towards zero would give this one an output.
  check_layer_refused(plain({2, 4, 2}, {3, 4, 3}, {2, 3, 1}), {"a window needs 3"});
  for (const gk::shape& y : std::vector<gk::shape>{{1, 3, 3}, {2, 4, 3}, {2, 3, 4}, {2, 3, 3, 1}}) {
    check_layer_refused(plain({2, 4, 7}, {3, 4, 3}, y), {"y is", "give [2, 3, 3]"});
  }

  const auto transposed = [](const gk::shape& x, const gk::shape& w, const gk::shape& y,
                             index_t stride = 2) {
    return layer{true, x, w, y, {.stride = stride}};
  };
  check_layer_refused(transposed({2, 4, 3}, {3, 4, 3}, {2, 3, 7}), {"needs 4 on its axis 0"});
  check_layer_refused(transposed({2, 4, 0}, {4, 3, 3}, {2, 3, 1}), {"needs a cell on each axis"});
  check_layer_refused(transposed({2, 4, 3}, {4, 3, 3}, {2, 3, 7}, huge), {"overflows"});
  for (const index_t width : {6, 9}) {
    check_layer_refused(transposed({2, 4, 3}, {4, 3, 3}, {2, 3, width}),
                        {"give [2, 3, 7], or up to [2, 3, 8]"});
  }
}

TEMPLATE_TEST_CASE("a bad bias, clamp or memory is refused before any write", "", tested,
                   gk::reference) {
  const TestType on;
  const fixture f(plain_layer({2, 4, 6, 6}, {4, 4, 1, 1}));
  const gk::view<double> three = f.dbias.slice(0, 0, 3);
  check_refused(f.y, [&] { gk::conv(on, f.x, f.w, three, f.y); }, {"bias is [3]", "must be [4]"});
  check_refused(three, [&] { gk::conv_backward_bias(on, f.dy, three); }, {"dbias is [3]"});
  check_refused(f.dbias, [&] { gk::conv_backward_bias(on, f.bias, f.dbias); }, {"dy is [4]"});
  const gk::conv_params halves{.groups = 2};
  check_refused(f.y, [&] { gk::depthwise_conv2d(on, f.x, f.w, f.y, halves); }, {"makes it 4"});

  for (const gk::clamp_range range : {gk::clamp_range{1, 0}, gk::clamp_range{nan, 0}}) {
    const gk::conv_params params{.clamp = range};
    check_refused(f.y, [&] { gk::conv(on, f.x, f.w, f.y, params); }, {"clamp is", "at most"});
  }
  const gk::conv_params relu{.clamp = gk::relu};
  const auto no_clamp = {"clamp is [0, inf]", "a backward call takes none"};
  check_refused(
      f.dx, [&] { gk::conv_backward_input(on, f.dy, f.w, f.dx, relu); }, no_clamp);
  check_refused(
      f.dw, [&] { gk::conv_backward_weight(on, f.dy, f.x, f.dw, relu); }, no_clamp);
  check_refused(
      f.dbias, [&] { gk::conv_backward_bias(on, f.dy, f.dbias, relu); }, no_clamp);

  const auto on_dy = [&](const gk::shape& sizes) { return gk::view(f.dy.data(), sizes); };
  const gk::view<double> broadcast(f.y.data(), f.l.y, gk::shape{0, 36, 6, 1});
  const gk::view<double> null(nullptr, f.l.x);
  check_refused(f.x, [&] { gk::conv(on, f.x, f.w, f.x); }, {"y overlaps x"});
  check_refused(f.dy, [&] { gk::conv(on, f.x, on_dy(f.l.w), f.dy); }, {"y overlaps w"});
  check_refused(f.dy, [&] { gk::conv(on, f.x, f.w, on_dy({4}), f.dy); }, {"y overlaps bias"});
  check_refused(f.dy, [&] { gk::conv_backward_input(on, f.dy, f.w, f.dy); }, {"dx overlaps dy"});
  check_refused(f.dy, [&] { gk::conv_backward_weight(on, f.dy, f.x, on_dy(f.l.w)); },
                {"dw overlaps dy"});
  check_refused(f.dy, [&] { gk::conv_backward_bias(on, f.dy, on_dy({4})); }, {"dbias overlaps dy"});
  check_refused(f.y, [&] { gk::conv(on, f.x, f.w, broadcast); }, {"overlaps itself"});
  check_refused(f.y, [&] { gk::conv(on, null, f.w, f.y); }, {"x is", "null"});
}

}  // namespace test
