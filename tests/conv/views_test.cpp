// Unusual views: empty, broadcast, reversed and very long.

#include "samples.hpp"
#include "support/catch.hpp"

namespace test {
namespace {

/// Checks every method of every pass, on inputs that `restride(view)` has changed.
template <class Restride>
void check_restrided(const layer& l, generator& random, const Restride& restride) {
  const layer_values values = integer_values(l, random);
  for (const pass which : passes) {
    std::optional<gk::tensor<double>> want;
    for (const method& how : methods_for(l, which)) {
      const placed<float> x(values.x, how.inputs);
      const placed<float> w(values.w, how.inputs);
      const placed<float> y(values.y, how.inputs);
      const placed<float> bias(values.bias);
      const placed<float> output(filled(written_by(which, l), nan), how.output);
      operands<float> on{restride(x), restride(w), restride(y), restride(bias)};
      written_by(which, on) = output;
      if (!want) {
        want = expected(l, which,
                        {values_of(on.x), values_of(on.w), values_of(on.y), values_of(*on.bias)},
                        true);
      }
      run_pass(l, which, on, how);
      CAPTURE(describe(l), which, describe(how));
      CHECK(relative_error(output, *want) <= accuracy<float>);
      CHECK(output.surroundings_intact());
    }
  }
}

}  // namespace

TEST_CASE("an empty batch gives a weight gradient of zero, or leaves an accumulated one alone") {
  generator random(1);
  for (layer l : small_layers()) {
    l.x[0] = l.y[0] = 0;
    const layer_values values = integer_values(l, random);
    std::vector<method> methods = methods_for(l, pass::backward_weight);
    methods.push_back({.backend = method::reference});
    methods.push_back({.backend = method::plan});
    for (const method& how : methods) {
      for (const bool accumulate : {false, true}) {
        l.params.accumulate = accumulate;
        CAPTURE(describe(l), describe(how));
        CHECK_NOTHROW(compute<float>(l, pass::forward, values, how));
        CHECK_NOTHROW(compute<float>(l, pass::backward_input, values, how));
        CHECK(relative_error(compute<float>(l, pass::backward_weight, values, how),
                             accumulate ? values.w : filled(l.w, 0)) == 0);
      }
    }
  }
}

TEST_CASE("layers with no channels or no cells on one side match the reference") {
  generator random(2);
  for (const layer& l :
       {plain_layer({2, 0, 5, 5}, {3, 0, 3, 3}), plain_layer({2, 3, 5, 5}, {0, 3, 3, 3}),
        plain_layer({2, 3, 0, 5}, {4, 3, 3, 3}, {.padding = 2})}) {
    const layer_values values = integer_values(l, random);
    for (const pass which : passes) {
      for (const auto backend : {method::tested, method::plan}) {
        CAPTURE(describe(l), which, backend);
        CHECK(relative_error(compute<float>(l, which, values, {.backend = backend, .bias = true}),
                             expected(l, which, values, true)) == 0);
      }
    }
  }
}

TEST_CASE("inputs may have a zero or a negative stride on any axis") {
  generator random(3);
  for (const layer& l : small_layers()) {
    if (l.x.rank() != 4) continue;
    for (int axis = 0; axis < 4; ++axis) {
      for (const index_t factor : {0, -1}) {
        CAPTURE(axis, factor);
        check_restrided(l, random, [&](const gk::view<float>& v) {
          const int changed = std::min(axis, v.rank() - 1);
          gk::shape strides = v.strides();
          float* last = v.data() + strides[changed] * (v.size(changed) - 1);
          strides[changed] *= factor;
          return gk::view<float>(last, v.sizes(), strides);
        });
      }
    }
  }
}

TEST_CASE("any axis may be longer than 65535") {
  generator random(4);
  for (int axis = 0; axis < 5; ++axis) {
    gk::shape x{1, 1, 1, 1, 1};
    x[axis] = 65537;
    const layer l = plain_layer(x, {1, x[1], 1, 1, 1});
    const layer_values values = integer_values(l, random);
    for (const pass which : passes) {
      CAPTURE(axis, which);
      CHECK(relative_error(compute<float>(l, which, values), expected(l, which, values)) == 0);
    }
  }
}

}  // namespace test
