// The result of a pass, on the back end under test or on the reference.
#pragma once

#include "conv/layer.hpp"
#include "support/catch.hpp"

#ifdef GRADKERN_TEST_CUDA
#include "cuda/conv_run.hpp"
#else
#include "conv/run_cpu.hpp"
#endif

namespace test {

/// The output of one pass in dtype `T`. It starts as NaN unless the layer accumulates, and a write
/// outside it fails the test.
template <class T>
gk::tensor<double> compute(const layer& l, pass which, const layer_values& values,
                           const method& how = {}) {
  const auto place = [&](const gk::tensor<double>& given, pass writer) {
    if (which != writer) return placed<T>(given, how.inputs);
    return placed<T>(l.params.accumulate ? given : filled(given.sizes(), nan), how.output);
  };
  const struct {
    placed<T> x, w, y, bias;
  } all{place(values.x, pass::backward_input), place(values.w, pass::backward_weight),
        place(values.y, pass::forward), placed<T>(values.bias, how.inputs)};
  const auto bias = how.bias ? gk::optional_input<T>(all.bias) : std::nullopt;
  run_pass<T>(l, which, {all.x, all.w, all.y, bias}, how);
  CHECK(written_by(which, all).surroundings_intact());
  return values_of(written_by(which, all));
}

/// The same output from the reference, in f64.
inline gk::tensor<double> expected(const layer& l, pass which, const layer_values& values,
                                   bool bias = false) {
  return compute<double>(l, which, values, {.backend = method::reference, .bias = bias});
}

}  // namespace test
