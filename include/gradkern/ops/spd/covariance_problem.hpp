// Checks and describes a call of covariance, or of its backward.
#pragma once

#include "gradkern/ops/spd/checks.hpp"
#include "gradkern/ops/spd/params.hpp"

namespace gradkern::detail::spd {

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
    if (const double amount = params.shrinkage.amount; !(amount >= 0 && amount <= 1)) {
      refuse(operation, "shrinkage is ", amount, ", but must be from 0 to 1");
    }
    if (params.status) expect_shape(operation, "status", params.status->sizes(), batch);
  }

  shape result_shape() const { return shape_of_result(operation, batch, {channels, channels}); }

  /// Bessel's correction, by which an unbiased estimate is multiplied.
  double correction() const {
    return params.unbiased ? static_cast<double>(samples) / static_cast<double>(samples - 1) : 1;
  }

  const char* operation;
  covariance_params params;
  view<const T> x;
  shape batch;
  index_t channels = 0;
  index_t samples = 0;

  // A forward call has `y`, and a backward has `dy` and `dx`.
  optional_view<T> y;
  optional_view<T> amounts;
  optional_view<const T> dy;
  optional_view<T> dx;
};

template <backend On, class T>
void submit(const On& on, const covariance_problem<T>& p) {
  if (p.y)
    expect_shape(p.operation, "y", p.y->sizes(), p.result_shape(),
                 ", as x is [..., channels, samples]");
  if (p.amounts) expect_shape(p.operation, "amounts", p.amounts->sizes(), p.batch);
  if (p.dy) expect_shape(p.operation, "dy", p.dy->sizes(), p.result_shape());
  if (p.dx) expect_shape(p.operation, "dx", p.dx->sizes(), p.x.sizes());
  check_memory(p.operation, on, {{"x", p.x}, {"dy", p.dy}},
               {{"y", p.y}, {"amounts", p.amounts}, {"dx", p.dx}, {"status", p.params.status}});
  run(on, p);
}

}  // namespace gradkern::detail::spd
