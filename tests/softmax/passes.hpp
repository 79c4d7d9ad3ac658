// Runs softmax or log-softmax, and its gradient, on placed copies of given values.
#pragma once

#include "gradkern/softmax.hpp"
#include "support/catch.hpp"
#include "support/tensors.hpp"

#ifdef GRADKERN_TEST_CUDA
#include "cuda/softmax_mirror.hpp"
#endif

namespace test {

using values = gk::tensor<double>;

template <class T>
constexpr double tolerance = std::is_same_v<T, double> ? 1e-14 : 1e-6;

struct variant {
  bool log = false;
  gk::softmax_params params{};
};

struct layouts {
  arrangement in = arrangement::channels_first;
  arrangement out = in;
};

template <class T, class On>
void forward(const On& on, gk::input<T> x, gk::view<T> y, const variant& v) {
  v.log ? gk::log_softmax(on, x, y, v.params) : gk::softmax(on, x, y, v.params);
}

template <class T, class On>
void backward(const On& on, gk::input<T> dy, gk::input<T> y, gk::view<T> dx, const variant& v) {
  v.log ? gk::log_softmax_backward(on, dy, y, dx, v.params)
        : gk::softmax_backward(on, dy, y, dx, v.params);
}

template <class T, class On>
values y_of(const On& on, const values& x, const variant& v, layouts how = {}) {
  const placed<T> y(filled(x.sizes(), 1e9), how.out);
  forward<T>(on, placed<T>(x, how.in), y, v);
  CHECK(y.surroundings_intact());
  return values_of(y);
}

template <class T, class On>
values dx_of(const On& on, const values& dy, const values& y, const variant& v, layouts how = {}) {
  const placed<T> dx(filled(y.sizes(), 1e9), how.out);
  backward<T>(on, placed<T>(dy, how.in), placed<T>(y, how.out), dx, v);
  CHECK(dx.surroundings_intact());
  return values_of(dx);
}

}  // namespace test
