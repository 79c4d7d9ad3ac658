// What the operations on SPD matrices share.
#pragma once

#ifdef GRADKERN_PYTHON_CUDA
#include "gradkern/cuda/spd.cuh"
#else
#include "gradkern/spd.hpp"
#endif

#include "device.hpp"
#include "operation.hpp"

namespace gradkern::python {

template <class Body>
operation for_spd_dtypes(Body body) {
  return for_dtypes<float, double>(body);
}

/// `sizes` without its last `count` axes.
inline shape leading(const shape& sizes, int count) {
  shape batch;
  for (int axis = 0; axis + count < sizes.rank(); ++axis) batch.push_back(sizes[axis]);
  return batch;
}

/// An argument that is a number or an array.
template <class T>
scalar_input<T> read_scalar(call& c, arrays<T> typed, const char* name) {
  if (c.given(name) == kind::array) return typed.input(name);
  return c.number(name);
}

template <class T>
shape sizes_of(const detail::spd::number_or_view<T>& given) {
  return given.numbers ? given.numbers->sizes() : shape();
}

inline spd_metric read_metric(call& c) {
  if (!c.has("metric")) return spd_metric::riemann;
  return static_cast<spd_metric>(
      c.choice("metric", {"riemann", "logeuclid", "logchol", "wasserstein", "euclid", "logdet"}));
}

/// Adds the caller's keywords to `params`, and runs `body(on, params)` over `batch`.
template <class Params = spd_params, class Body>
void launch_spd(call& c, const shape& batch, const Body& body, Params params = {}) {
  if constexpr (requires { params.eps; }) {
    read(c, "eps", params.eps);
    params.symmetrize = c.flag("symmetrize");
  }
  if (c.has("status")) {
    params.status = c.argument("status", element::int32, access::write).as<spd_status>();
  }
  launch_checked(c, batch, params.status, [&](const target& on) { body(on, params); });
}

}  // namespace gradkern::python
