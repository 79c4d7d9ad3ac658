// Symmetric matrices as vectors of n (n + 1) / 2 coordinates. The factor of √2 off the diagonal
// preserves inner products, so each of these two functions is the gradient of the other.
#pragma once

#include <numbers>

#include "gradkern/ops/spd/argument.hpp"
#include "gradkern/spd/linalg/evaluator.hpp"

namespace gradkern::detail::spd {

/// The upper triangle of symmetric S, row by row.
template <evaluator E>
GRADKERN_HOST_DEVICE matrix_of<E> flatten(E& e, const matrix_of<E>& s) {
  const auto v = e.temporary(triangle_size(s.rows), 1);
  for_each_column(s, [&](index_t j) {
    index_t next = v.rows - triangle_size(s.rows - j);
    v[next++] = s(j, j);
    for (index_t i = j + 1; i < s.rows; ++i) v[next++] = std::numbers::sqrt2 * s(i, j);
  });
  return v;
}

template <evaluator E>
GRADKERN_HOST_DEVICE matrix_of<E> unflatten(E& e, const matrix_of<E>& v, index_t n) {
  const auto s = e.temporary(n, n);
  for_each_column(s, [&](index_t j) {
    index_t next = v.rows - triangle_size(n - j);
    s(j, j) = v[next++];
    for (index_t i = j + 1; i < n; ++i) s(j, i) = s(i, j) = (std::numbers::sqrt2 / 2) * v[next++];
  });
  return s;
}

}  // namespace gradkern::detail::spd
