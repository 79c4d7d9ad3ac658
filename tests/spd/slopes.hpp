// Checks gradients against finite differences.
#pragma once

#include <cmath>

#include "spd/operations.hpp"
#include "support/catch.hpp"

namespace test::spd {

inline values moved(values x, double step, const values& direction) {
  for (index_t i = 0; i < x.size(); ++i) x.data()[i] += step * direction.data()[i];
  return x;
}

/// Compares `gradient` with a central difference of `loss`, along a random direction.
template <class Loss>
void check_slope(const values& x, const values& gradient, char kind, generator& random, Loss loss) {
  const bool symmetric = kind == 'p' || kind == 's';
  gk::shape batch;
  for (int axis = 0; axis + 2 < x.rank(); ++axis) batch.push_back(x.size(axis));
  const values direction = symmetric ? random_matrices('s', batch, x.size(-1), random)
                                     : random_normal(x.sizes(), random);
  const double h = 1e-5;
  const double slope = (loss(moved(x, h, direction)) - loss(moved(x, -h, direction))) / (2 * h);
  CHECK(std::abs(dot(gradient, direction) - slope) <= 1e-6 * (std::abs(slope) + 1e-2));
  if (symmetric) CHECK(is_symmetric(gradient));
}

/// Each gradient of `op` must match finite differences, and keep its bits when it is the only one.
inline void check_gradients(backend on, const operation& op, const std::vector<values>& in,
                            generator& random, const gk::spd_params& params = {}) {
  const values dy = random_normal(result_shape(op.name, in), random);
  const std::vector<values> gradients = gradients_of(on, op.name, dy, in, params);
  for (std::size_t k = 0; k < in.size(); ++k) {
    CAPTURE(on.threads, op.name, k);
    check_slope(in[k], gradients[k], op.inputs[k], random, [&](const values& x) {
      std::vector<values> changed = in;
      changed[k] = x;
      return dot(dy, result_of(on, op.name, changed, params));
    });
    f64::outputs only(in.size());
    const values alone = filled(in[k].sizes(), nan);
    only[k] = alone;
    f64::backward(on, op.name, dy, {in.begin(), in.end()}, only, params);
    CHECK(same_bits(alone, gradients[k]));
  }
}

}  // namespace test::spd
