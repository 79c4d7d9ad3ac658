// Unusual views: empty, broadcast, reversed, very long, and spread past 32-bit offsets.

#include <sys/mman.h>

#include <memory>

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

/// Address space for `count` floats, of which only the pages that are touched take memory.
std::shared_ptr<float> sparse_floats(index_t count) {
  const std::size_t bytes = static_cast<std::size_t>(count) * sizeof(float);
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  REQUIRE(memory != MAP_FAILED);
  return {static_cast<float*>(memory), [bytes](float* start) { munmap(start, bytes); }};
}

/// A copy of a dense view, whose first and last cells along `axis` lie over 2^32 elements apart.
struct spread {
  spread(const gk::view<float>& dense, int axis) : view(dense) {
    const index_t steps = dense.size(axis) - 1;
    gk::shape strides = dense.strides();
    strides[axis] = (index_t{1} << 32) / steps + 8;
    memory = sparse_floats(strides[axis] * steps + dense.size());
    view = {memory.get(), dense.sizes(), strides};
    for (index_t i = 0; i < dense.size(); ++i) view.flat(i) = dense.flat(i);
  }

  std::shared_ptr<float> memory;
  gk::view<float> view;
};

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
      for (const auto backend : {method::cpu, method::plan}) {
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

TEST_CASE("offsets may pass 2^32 along any axis, in inputs and outputs") {
  generator random(5);
  for (const layer& l : {plain_layer({2, 16, 4, 5}, {16, 16, 3, 3}, {.padding = 1}),
                         plain_layer({2, 3, 4, 18}, {3, 1, 3, 3}, {.padding = 1, .groups = 3})}) {
    const layer_values values = integer_values(l, random);
    for (const pass which : passes) {
      const gk::tensor<double> want = expected(l, which, values);
      for (const method& how : methods_for(l, which)) {
        for (int axis = 0; axis < 4; ++axis) {
          const spread x(placed<float>(values.x, how.inputs), axis);
          const spread w(placed<float>(values.w, how.inputs), l.w[axis] > 1 ? axis : 0);
          const spread y(placed<float>(values.y, how.inputs), axis);
          const operands<float> on{x.view, w.view, y.view};
          run_pass(l, which, on, how);
          CAPTURE(describe(l), which, describe(how), axis);
          CHECK(relative_error(written_by(which, on), want) <= accuracy<float>);
        }
      }
    }
  }
}

}  // namespace test
