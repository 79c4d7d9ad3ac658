// Checks and describes a call of karcher_mean.
#pragma once

#include <cmath>
#include <variant>

#include "gradkern/core/spd/problem.hpp"

namespace gradkern::detail::spd {

/// A batch of means, each of `count` matrices.
struct mean_problem {
  static constexpr const char* operation = "karcher_mean";

  template <class T>
  mean_problem(const view<const T>& given_x, const optional_view<const T>& given_weights,
               const mean_params& given)
      : params(given),
        x{square_matrices(operation, "x", given_x), form::base, domain::definite, given.eps},
        n(x.source.rows),
        samples(x.source.batch) {
    if (samples.rank() == 0 || samples[-1] == 0) {
      refuse(operation, "x is ", given_x.sizes(), ", but must be [..., B, n, n] with B at least 1");
    }
    count = samples[-1];
    if (given_weights) read_weights(array(operation, "weights", *given_weights, entry::number));
    for (int axis = 0; axis + 1 < samples.rank(); ++axis) batch.push_back(samples[axis]);
    if (const auto* f32 = std::get_if<view<const float>>(&params.initial)) read_initial(*f32);
    if (const auto* f64 = std::get_if<view<const double>>(&params.initial)) read_initial(*f64);
    check_params();
  }

  shape mean_shape() const { return joined(batch, {n, n}); }

  template <class T>
  void write(const view<T>& given) {
    expect_shape(operation, "mean", given.sizes(), mean_shape());
    mean = array(operation, "mean", given, entry::matrix);
  }

  /// The weight of matrix `i` of mean `problem`, before it is normalised.
  double weight(index_t problem, index_t i) const {
    double value = 1;
    if (!weights.present) return value;
    weights.visit_entry(weights.position(problem * count + i, samples),
                        [&](const auto& number) { value = static_cast<double>(number[0]); });
    return value;
  }

  /// The one check that reads elements, so a back end makes it.
  void check_weights() const {
    for (index_t problem = 0; weights.present && problem < batch.count(); ++problem) {
      bool some_positive = false;
      for (index_t i = 0; i < count; ++i) {
        const double value = weight(problem, i);
        if (!std::isfinite(value) || value < 0) {
          refuse(operation, "weights holds ", value, ", but each must be finite and 0 or more");
        }
        some_positive = some_positive || value > 0;
      }
      if (!some_positive) {
        refuse(operation, "the weights of mean ", problem, " are all 0, but one must be positive");
      }
    }
  }

  mean_params params;
  argument x;
  argument initial;
  array weights;
  array mean;
  index_t n;
  index_t count = 0;
  shape samples;  ///< [..., B]
  shape batch;    ///< [...]

 private:
  void read_weights(const array& given) {
    if (given.batch.rank() == 0 || given.batch[-1] != count) {
      refuse(operation, "weights is ", given.sizes(), ", but must be [..., ", count, "]");
    }
    weights = given;
    samples = broadcast(operation, samples, weights);
  }

  template <class T>
  void read_initial(const view<T>& given) {
    initial = {square_matrices(operation, "initial", given, n), form::base, domain::definite,
               params.eps};
    if (broadcast(operation, batch, initial.source) != batch) {
      refuse(operation, "initial is ", given.sizes(), ", but must broadcast to ", mean_shape());
    }
  }

  void check_params() const {
    check_eps(operation, params.eps);
    if (params.max_iterations < 0) {
      refuse(operation, "max_iterations is ", params.max_iterations, ", but must be 0 or more");
    }
    if (!(params.tolerance >= 0)) {
      refuse(operation, "tolerance is ", params.tolerance, ", but must be 0 or more");
    }
    if (params.status) expect_shape(operation, "status", params.status->sizes(), samples);
  }
};

template <backend On, class T>
mean_result submit_mean(const On& on, input<T> x, optional_input<T> weights, view<T> mean,
                        const mean_params& params) {
  mean_problem p(x, weights, params);
  p.write(mean);
  check_memory(mean_problem::operation, on,
               {p.x.source.whole, p.weights.whole, p.initial.source.whole},
               {p.mean.whole, {"status", params.status}});
  return run(on, p);
}

}  // namespace gradkern::detail::spd
