// Checks and describes a call of a mean, or of its gradient.
#pragma once

#include <optional>
#include <variant>

#include "gradkern/ops/spd/batch_problem.hpp"

namespace gradkern::detail::spd {

/// A public call's name, and its metric unless the caller chooses that.
struct mean_call {
  const char* operation;
  std::optional<spd_metric> fixed_metric;
};

inline constexpr mean_call any_mean_call{"spd_mean", {}};
inline constexpr mean_call any_mean_backward_call{"spd_mean_backward", {}};
inline constexpr mean_call karcher_call{"karcher_mean", spd_metric::riemann};
inline constexpr mean_call karcher_backward_call{"karcher_mean_backward", spd_metric::riemann};
inline constexpr mean_call log_euclidean_call{"log_euclidean_mean", spd_metric::logeuclid};
inline constexpr mean_call log_euclidean_backward_call{"log_euclidean_mean_backward",
                                                       spd_metric::logeuclid};

inline mean_params as_mean_params(const spd_params& params) {
  return {.eps = params.eps,
          .status = params.status,
          .symmetrize = params.symmetrize,
          .metric = params.metric};
}

/// A batch of means, each of `count` matrices.
struct mean_problem : mean_call {
  using outcome = mean_result;

  template <class T>
  mean_problem(const mean_call& call, const view<const T>& given_x,
               const optional_view<const T>& given_weights, const mean_params& given)
      : mean_call(call),
        metric(fixed_metric.value_or(given.metric)),
        traits(manifold_traits_of(operation, metric)),
        params(given),
        x{square_matrices(operation, "x", given_x), traits.point, traits.allowed, given.eps,
          given.symmetrize},
        initial{{}, traits.base, traits.allowed, given.eps, given.symmetrize},
        n(x.source.rows),
        samples(x.source.batch) {
    if (samples.rank() == 0 || samples[-1] == 0) {
      refuse(operation, "x is ", given_x.sizes(), ", but must be [..., B, n, n] with B at least 1");
    }
    count = samples[-1];
    initial.source.rows = initial.source.cols = n;
    if (given_weights)
      read_weights(array(operation, "weights", *given_weights, entry_kind::number));
    for (int axis = 0; axis + 1 < samples.rank(); ++axis) batch.push_back(samples[axis]);
    if (const auto* f32 = std::get_if<view<const float>>(&params.initial)) read_initial(*f32);
    if (const auto* f64 = std::get_if<view<const double>>(&params.initial)) read_initial(*f64);
    check_params();
  }

  shape mean_shape() const { return shape_of_result(operation, batch, {n, n}); }

  template <class T>
  void write(const view<T>& given) {
    expect_shape(operation, "mean", given.sizes(), mean_shape());
    mean = array(operation, "mean", given, entry_kind::matrix);
  }

  array weights_or_one() const {
    static constexpr double one = 1;
    return weights.present ? weights : array::constant(operation, "weights", one);
  }

  spd_metric metric;
  metric_traits traits;
  mean_params params;
  argument x;
  argument initial;
  argument dmean{{}, preparation::gradient};  ///< present in a backward call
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
    initial.source = square_matrices(operation, "initial", given, n);
    if (broadcast(operation, batch, initial.source) != batch) {
      refuse(operation, "initial is ", given.sizes(), ", but must broadcast to ", mean_shape());
    }
  }

  void check_params() const {
    if (fixed_metric) expect_no_metric(operation, params.metric);
    check_eps(operation, params.eps);
    if (params.max_iterations < 0) {
      refuse(operation, "max_iterations is ", params.max_iterations.count,
             ", but must be 0 or more");
    }
    if (!(params.tolerance >= 0)) {
      refuse(operation, "tolerance is ", params.tolerance, ", but must be 0 or more");
    }
    if (params.status) expect_shape(operation, "status", params.status->sizes(), samples);
  }
};

/// The gradient of a batch of means has two steps. The first is a `mean_problem` that starts at the
/// mean, and writes an adjoint Z in place of each mean. The second is `terms`, a formula over the
/// samples.
struct mean_gradient_problem : mean_problem {
  using outcome = void;

  template <class T>
  mean_gradient_problem(const mean_call& call, const view<const T>& given_dmean,
                        const view<const T>& given_x, const optional_view<const T>& given_weights,
                        const view<const T>& given_mean, const spd_params& given)
      : mean_problem(call, given_x, given_weights, as_mean_params(given)), terms(operation, given) {
    expect_shape(operation, "dmean", given_dmean.sizes(), mean_shape());
    expect_shape(operation, "mean", given_mean.sizes(), mean_shape());
    dmean.source = array(operation, "dmean", given_dmean, entry_kind::matrix);
    initial.source = array(operation, "mean", given_mean, entry_kind::matrix);

    terms.options.metric = metric;
    terms.read_spd("x", given_x, traits.point, traits.allowed);
    terms.add_input({weights_or_one()});
    terms.weighted = weights.present;
    terms.read_spd("mean", with_unit_axis(given_mean, -3), traits.base, traits.allowed);
  }

  /// A copy of the problem that keeps the adjoints in `memory`, which only a back end can provide.
  mean_gradient_problem with_adjoints(double* memory) const {
    mean_gradient_problem whole = *this;
    const view<double> z(memory, mean_shape());
    whole.write(z);
    whole.terms.add_input({array(operation, "z", with_unit_axis(z, -3), entry_kind::matrix)});
    return whole;
  }

  batch_problem terms;
};

template <backend On, class T>
void submit_mean_gradient(const On& on, const mean_call& call, input<T> dmean, input<T> x,
                          optional_input<T> weights, input<T> mean, optional_view<T> dx,
                          optional_view<T> dweights, const spd_params& params) {
  mean_gradient_problem p(call, dmean, x, weights, mean, params);
  p.terms.write_gradient("dx", dx);
  p.terms.write_gradient("dweights", dweights);
  check_memory(p.operation, on, {{"dmean", dmean}, {"x", x}, {"weights", weights}, {"mean", mean}},
               {{"dx", dx}, {"dweights", dweights}, {"status", params.status}});
  run(on, p);
}

template <backend On, class T>
mean_result submit_mean(const On& on, const mean_call& call, input<T> x, optional_input<T> weights,
                        view<T> mean, const mean_params& params) {
  mean_problem p(call, x, weights, params);
  p.write(mean);
  check_memory(p.operation, on, {p.x.source.whole, p.weights.whole, p.initial.source.whole},
               {p.mean.whole, {"status", params.status}});
  return run(on, p);
}

}  // namespace gradkern::detail::spd
