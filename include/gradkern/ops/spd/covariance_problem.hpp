// Checks and describes a call of covariance, or of its backward.
#pragma once

#include "gradkern/ops/spd/checks.hpp"
#include "gradkern/ops/spd/params.hpp"

namespace gradkern::detail::spd {

inline void check_amount(const char* operation, const char* name, double amount) {
  if (!(amount >= 0 && amount <= 1)) {
    refuse(operation, name, " is ", amount, ", but must be from 0 to 1");
  }
}

/// A batch of trials, each of `channels` x `samples`.
template <class T>
struct covariance_problem {
  covariance_problem(const char* name, const view<const T>& given_x, const covariance_params& given)
      : operation(name), params(given), x(given_x) {
    const array trials(operation, "x", x, entry_kind::matrix);
    batch = trials.batch;
    channels = trials.rows;
    samples = trials.cols;
    if (const index_t least = params.unbiased ? 2 : 1; samples < least) {
      refuse(operation, "x is ", x.sizes(), ", but must be [..., channels, samples] with samples ",
             least, " or more");
    }
    check_amount(operation, "shrinkage", params.shrinkage.amount);
    if (params.status) expect_shape(operation, "status", params.status->sizes(), batch);
  }

  shape result_shape() const { return shape_of_result(operation, batch, {channels, channels}); }
  shape weights_shape() const { return shape_of_result(operation, batch, {samples}); }

  void read_weights(const view<const T>& given) {
    const array rows(operation, "weights", given, entry_kind::vector);
    if (rows.rows != samples || broadcast(operation, batch, rows) != batch) {
      refuse(operation, "weights is ", given.sizes(), ", but with x ", x.sizes(), " must be [..., ",
             samples, "], and broadcast to ", weights_shape());
    }
    weights = given;
  }

  /// Only the gradient of x at a fixed amount does without the covariance itself.
  bool needs_moments() const { return y || dweights || params.shrinkage.estimator; }

  const char* operation;
  covariance_params params;
  view<const T> x;
  optional_view<const T> weights;
  shape batch;
  index_t channels = 0;
  index_t samples = 0;

  // A forward call has `y`, and a backward has `dy`.
  optional_view<T> y;
  optional_view<T> amounts;
  optional_view<const T> dy;
  optional_view<T> dx;
  optional_view<T> dweights;
};

template <backend On, class T>
void submit(const On& on, const covariance_problem<T>& p) {
  if (p.y)
    expect_shape(p.operation, "y", p.y->sizes(), p.result_shape(),
                 ", as x is [..., channels, samples]");
  if (p.amounts) expect_shape(p.operation, "amounts", p.amounts->sizes(), p.batch);
  if (p.dy) expect_shape(p.operation, "dy", p.dy->sizes(), p.result_shape());
  if (p.dx) expect_shape(p.operation, "dx", p.dx->sizes(), p.x.sizes());
  if (p.dweights) expect_shape(p.operation, "dweights", p.dweights->sizes(), p.weights_shape());
  check_memory(p.operation, on, {{"x", p.x}, {"weights", p.weights}, {"dy", p.dy}},
               {{"y", p.y},
                {"amounts", p.amounts},
                {"dx", p.dx},
                {"dweights", p.dweights},
                {"status", p.params.status}});
  run(on, p);
}

}  // namespace gradkern::detail::spd
