// The rules for shapes and parameters that all the SPD calls share.
#pragma once

#include <cmath>
#include <optional>
#include <type_traits>

#include "gradkern/core/dtype.hpp"
#include "gradkern/ops/spd/array.hpp"

namespace gradkern::detail::spd {

/// A dtype that may be const, for a backward call that deduces its dtype from `dy`.
template <class T>
concept readable = dtype<std::remove_const_t<T>>;

inline shape joined(shape leading, const shape& trailing) {
  for (const index_t size : trailing) leading.push_back(size);
  return leading;
}

/// The shape of a result. It is checked, since broadcasting can overflow where no input does.
inline shape shape_of_result(const char* operation, const shape& batch, const shape& each) {
  const shape sizes = joined(batch, each);
  check_sizes(operation, "the result", sizes);
  return sizes;
}

/// A view without data, with which a shape helper runs the same checks as its call.
inline view<const float> shape_only(const shape& sizes) {
  return {nullptr, sizes};
}

/// `given` with a new axis of size 1, at `place` counted from the end of the result.
template <class T>
view<T> with_unit_axis(const view<T>& given, int place) {
  shape sizes;
  shape strides;
  for (int axis = -given.rank(); axis < 0; ++axis) {
    if (axis == place + 1) {
      sizes.push_back(1);
      strides.push_back(0);
    }
    sizes.push_back(given.size(axis));
    strides.push_back(given.stride(axis));
  }
  return {given.data(), sizes, strides};
}

/// Broadcasts the leading axes `so_far` with those of `next`, by NumPy's rule.
inline shape broadcast(const char* operation, const shape& so_far, const array& next) {
  const bool longer = next.batch.rank() > so_far.rank();
  shape all = longer ? next.batch : so_far;
  const shape& other = longer ? so_far : next.batch;
  for (int axis = -other.rank(); axis < 0; ++axis) {
    if (all[axis] == 1) all[axis] = other[axis];
    if (other[axis] != 1 && other[axis] != all[axis]) {
      refuse(operation, next.name(), " is ", next.sizes(), ", but its leading axes ", next.batch,
             " must broadcast with ", so_far);
    }
  }
  check_sizes(operation, "the batch", all);
  return all;
}

/// `given` as matrices that are n x n, or square if `n` is unset.
template <class T>
array square_matrices(const char* operation, const char* name, const view<T>& given,
                      std::optional<index_t> n = {}) {
  const array matrices(operation, name, given, entry_kind::matrix);
  if (matrices.rows != matrices.cols) {
    refuse(operation, name, " is ", given.sizes(), ", but must be square: [..., n, n]");
  }
  if (n && matrices.rows != *n) {
    refuse(operation, name, " is ", given.sizes(), ", but must be [..., ", *n, ", ", *n, "]");
  }
  return matrices;
}

inline void check_eps(const char* operation, std::optional<double> eps, bool zero_allowed = false) {
  if (eps && !(std::isfinite(*eps) && (*eps > 0 || (zero_allowed && *eps == 0)))) {
    refuse(operation, "eps is ", *eps, ", but must be finite and ",
           zero_allowed ? "0 or more" : "positive");
  }
}

}  // namespace gradkern::detail::spd
