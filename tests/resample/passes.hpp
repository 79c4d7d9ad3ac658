// Runs a layer of average pooling or resampling, forwards and backwards.
#pragma once

#include <sstream>
#include <string>
#include <variant>

#include "gradkern/resample.hpp"
#include "support/catch.hpp"
#include "support/tensors.hpp"
#include "support/tested.hpp"

#ifdef GRADKERN_TEST_CUDA
#include "cuda/resample_mirror.hpp"
#endif

namespace test {

using values = gk::tensor<double>;
using mode = gk::resample_mode;

struct adaptive {};

struct layer {
  gk::shape x, y;
  std::variant<adaptive, gk::avg_pool_params, gk::resample_params> params;

  template <class On, class T>
  void forward(const On& on, gk::input<T> in, gk::view<T> out) const {
    if (const auto* p = std::get_if<1>(&params)) return gk::avg_pool(on, in, out, *p);
    if (const auto* p = std::get_if<2>(&params)) return gk::resample(on, in, out, *p);
    gk::adaptive_avg_pool(on, in, out);
  }

  template <class On, class T>
  void backward(const On& on, gk::input<T> dy, gk::view<T> dx) const {
    if (const auto* p = std::get_if<1>(&params)) return gk::avg_pool_backward(on, dy, dx, *p);
    if (const auto* p = std::get_if<2>(&params)) return gk::resample_backward(on, dy, dx, *p);
    gk::adaptive_avg_pool_backward(on, dy, dx);
  }

  std::string name() const {
    std::ostringstream text;
    text << to_string(x) << " to " << to_string(y);
    if (const auto* p = std::get_if<1>(&params)) {
      text << ", " << to_string(gk::detail::avg_pool_window("test", "x", x, *p));
    }
    if (const auto* p = std::get_if<2>(&params)) {
      text << ", mode " << static_cast<int>(p->mode) << ", align_corners " << p->align_corners;
    }
    return text.str();
  }
};

inline layer pooling(const gk::shape& x, const gk::avg_pool_params& params) {
  return {x, gk::avg_pool_shape(x, params), params};
}

inline layer scaling(const gk::shape& x, const gk::resample_params& params) {
  return {x, gk::resample_shape(x, params.scale), params};
}

inline layer global_pooling(const gk::shape& x) {
  gk::shape y = x;
  for (int axis = 2; axis < x.rank(); ++axis) y[axis] = 1;
  return {x, y, adaptive{}};
}

struct results {
  values y, dx;
};

/// Of x and dx, and of y and dy.
struct layouts {
  arrangement x{}, y{};
};

/// Runs both passes, which must stay inside their outputs.
template <class T, class On>
results both_passes(const On& on, const layer& l, const values& x_values, const values& dy_values,
                    layouts how = {}) {
  const placed<T> x(x_values, how.x);
  const placed<T> dy(dy_values, how.y);
  const placed<T> y(filled(l.y, nan), how.y);
  const placed<T> dx(filled(l.x, nan), how.x);
  l.forward<On, T>(on, x, y);
  l.backward<On, T>(on, dy, dx);
  CHECK(y.surroundings_intact());
  CHECK(dx.surroundings_intact());
  return {values_of(y), values_of(dx)};
}

}  // namespace test
