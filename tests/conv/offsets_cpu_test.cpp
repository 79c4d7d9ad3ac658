// Views that are spread past 32-bit offsets.

#include <sys/mman.h>

#include <memory>

#include "samples.hpp"
#include "support/catch.hpp"

namespace test {
namespace {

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
