#include <cstdint>
#include <string>
#include <utility>

#include "gradkern/conv.hpp"
#include "support/refusal.hpp"

namespace {

/// What the calls of one layer write: y without and with a bias, dx, dw and dbias.
struct named_results {
  gk::tensor<double> y, y_biased, dx, dw, dbias;
};

struct named_operands {
  named_operands(int rank, bool transposed) {
    gk::shape x_sizes{2, 4};
    gk::shape w_sizes{4, transposed ? 3 : 2};
    for (int axis = 0; axis < rank; ++axis) {
      x_sizes.push_back(4 + axis);
      w_sizes.push_back(3);
    }
    test::generator random(1);
    x = test::random_integers(x_sizes, random);
    w = test::random_integers(w_sizes, random);
    dy = test::random_integers(transposed ? gk::conv_transpose_shape(x_sizes, w_sizes, params)
                                          : gk::conv_shape(x_sizes, w_sizes, params),
                               random);
    bias = test::random_integers({dy.size(1)}, random);
  }

  named_results unwritten() const {
    const auto like = [](const gk::view<double>& v) { return test::filled(v.sizes(), test::nan); };
    return {like(dy), like(dy), like(x), like(w), like(bias)};
  }

  gk::conv_params params{.stride = 2, .padding = 1, .groups = 2};
  gk::tensor<double> x{gk::shape{}}, w = x, dy = x, bias = x;
};

/// Makes call number `call`, of the five that a name has.
using named_layer = void (*)(int call, const named_operands&, const named_results&);

#define NAMED_LAYER(name)                                                     \
  [](int call, const named_operands& a, const named_results& r) {             \
    const gk::reference on;                                                   \
    if (call == 0) gk::name(on, a.x, a.w, r.y, a.params);                     \
    if (call == 1) gk::name(on, a.x, a.w, a.bias, r.y_biased, a.params);      \
    if (call == 2) gk::name##_backward_input(on, a.dy, a.w, r.dx, a.params);  \
    if (call == 3) gk::name##_backward_weight(on, a.dy, a.x, r.dw, a.params); \
    if (call == 4) gk::name##_backward_bias(on, a.dy, r.dbias, a.params);     \
  }

void check_named_layer(const std::string& name, named_layer layer, int rank, bool transposed) {
  named_layer general = NAMED_LAYER(conv);
  if (transposed) general = NAMED_LAYER(conv_transpose);
  const named_operands fitting(rank, transposed);
  const named_operands other(rank % 3 + 1, transposed);
  const named_results got = fitting.unwritten();
  const named_results want = fitting.unwritten();
  const named_results untouched = other.unwritten();
  int call = 0;
  for (const auto& [result, suffix] : {std::pair{&named_results::y, ": "},
                                       {&named_results::y_biased, ": "},
                                       {&named_results::dx, "_backward_input: "},
                                       {&named_results::dw, "_backward_weight: "},
                                       {&named_results::dbias, "_backward_bias: "}}) {
    const std::string prefix = name + suffix;
    INFO(prefix);
    layer(call, fitting, got);
    general(call, fitting, want);
    CHECK(test::relative_error(got.*result, want.*result) == 0);
    CHECK(test::dot(got.*result, got.*result) > 0);
    const std::string axes = "[N, C] and " + std::to_string(rank) + " spatial ax";
    test::check_refused(untouched.*result, [&] { layer(call, other, untouched); },
                        {prefix.c_str(), axes.c_str()});
    ++call;
  }
}

}  // namespace

TEST_CASE("a layer that is named after its rank is the general one, and refuses other ranks") {
  check_named_layer("conv1d", NAMED_LAYER(conv1d), 1, false);
  check_named_layer("conv2d", NAMED_LAYER(conv2d), 2, false);
  check_named_layer("conv3d", NAMED_LAYER(conv3d), 3, false);
  check_named_layer("conv_transpose1d", NAMED_LAYER(conv_transpose1d), 1, true);
  check_named_layer("conv_transpose2d", NAMED_LAYER(conv_transpose2d), 2, true);
  check_named_layer("conv_transpose3d", NAMED_LAYER(conv_transpose3d), 3, true);
}

#undef NAMED_LAYER

TEST_CASE("groups is set from any integer, and is read as a number") {
  const auto channels = std::string("four").size();
  gk::conv_params params{.groups = channels};
  CHECK(gk::conv_shape({1, 4, 5}, {params.groups, 1, 3}, params) == gk::shape{1, 4, 3});
  params.groups = std::uint8_t{3};
  params.groups *= 2;
  const gk::index_t groups = params.groups;
  CHECK(groups == 6);
  CHECK(12 / params.groups == 2);
  CHECK(gk::conv_params{}.groups == 1);
  CHECK(gk::per_axis(params.groups).values() == gk::shape{6});
  CHECK(params.groups++ == 6);
  const gk::tensor<float> row({8});
  CHECK(&row(params.groups) == row.data() + 7);
  enum { two = 2 };
  CHECK(gk::conv_params{1, 0, 0, 1, two}.groups == 2);
}

TEST_CASE("a number of groups past the range is refused, and does not wrap") {
  const gk::reference on;
  const named_operands a(2, false);
  const named_results r = a.unwritten();
  for (const std::uint64_t groups : {UINT64_MAX, (std::uint64_t{1} << 63) + 2}) {
    const gk::conv_params params{.groups = groups};
    const char* cause = "groups is over 2^56";
    test::check_refused(r.y, [&] { gk::conv2d(on, a.x, a.w, r.y, params); }, {cause});
    test::check_refused(r.y, [&] { gk::depthwise_conv2d(on, a.x, a.w, r.y, params); }, {cause});
    test::check_refused([&] { gk::conv_shape({1, 0, 5}, {0, 0, 3}, params); }, {cause});
  }
}
