// One mean. The Karcher mean is found by Newton's method, from a cheaper estimate.
//
// Everything lives in the whitened frame of the iterate M = R Rᵀ. There the descent direction is
// T = Σ wᵢ log(Wᵀ Xᵢ W), and a step V leads to R exp(V) Rᵀ.
#pragma once

#include <algorithm>
#include <cmath>
#include <utility>

#include "gradkern/core/spd/geometry.hpp"
#include "gradkern/core/spd/samples.hpp"

namespace gradkern::detail::spd {

/// The logarithm of the whitened sample. Leaves its part of the Hessian in `s`.
template <engine E>
matrix_of<E> tangent_term(E& e, const matrix_of<E>& whitener, const sample<real_of<E>>& s) {
  using real = real_of<E>;
  const auto values = e.temporary(s.x.rows, 1);
  e.decompose(congruence(e, whitener.transposed(), s.x), values, s.vectors);
  require_positive(e, values);
  const auto logs = each(e, values, [](real value) { return log(value); });
  fill_symmetric(s.curvature, [&](index_t i, index_t j) {
    // h coth h, for h = ½ ln(λi / λj). Near a tie the quotient cancels, and its series does not.
    const real h = 0.5 * (logs[i] - logs[j]);
    const real square = h * h;
    return select(h < real(1e-2), 1.0 + square * (1.0 / 3 - square * (1.0 / 45)),
                  h * ((values[i] + values[j]) / (values[i] - values[j])));
  });
  return compose(e, s.vectors, logs, [](real value) { return value; });
}

/// U (K ∘ (Uᵀ V U)) Uᵀ
template <engine E>
matrix_of<E> hessian_term(E& e, const sample<real_of<E>>& s, const matrix_of<E>& v) {
  return weighted_congruence(e, s.vectors, congruence(e, s.vectors.transposed(), v), s.curvature);
}

/// Its own matrices lie in `e`, one at a time, and the samples on lanes.
template <class Host>
class mean_solver {
  using single = typename Host::single_engine;
  using lanes = typename Host::engine;

 public:
  mean_solver(single& e, sample_set<Host>& samples, const mean_problem& p, index_t problem)
      : e_(e), samples_(samples), p_(p), problem_(problem) {}

  /// Writes the mean, which is NaN if any sample is to blame.
  mean_result solve() {
    iterate current = new_iterate();
    if (p_.kind == mean_kind::log_euclidean) {
      write(log_euclidean(current.mean.full), current.mean.full);
      return {};
    }
    iterate next = new_iterate();
    int iterations = 0;
    bool healthy = start(current);
    while (healthy && current.residual > p_.params.tolerance &&
           iterations < p_.params.max_iterations) {
      healthy = advance(current, next);
      std::swap(current, next);
      ++iterations;
    }
    write(healthy, current.mean.full);
    const double residual = healthy ? current.residual : not_a_number;
    return {iterations, residual, residual <= p_.params.tolerance};
  }

  /// With the mean as `initial`, writes the Z from which each sample's gradient follows alone.
  void solve_adjoint(const argument& dmean) {
    const prepared<double> gradient(dmean, square().data);
    prepare(e_, dmean, {problem_}, gradient);
    const matrix<double> z = square();
    const bool healthy = p_.kind == mean_kind::karcher ? karcher_adjoint(gradient.full, z)
                                                       : log_euclidean_adjoint(gradient.full, z);
    write(healthy, fill(z, [&](index_t i, index_t j) {
            return z(i, j) / samples_.largest_weight / samples_.total_weight;
          }));
  }

 private:
  struct iterate {
    prepared<double> mean;
    matrix<double> tangent;
    double residual = 0;
  };

  matrix<double> square() { return e_.temporary(p_.n, p_.n); }

  iterate new_iterate() {
    return {{p_.initial, e_.temporary(p_.n, p_.initial.columns()).data}, square()};
  }

  void write(bool healthy, const matrix<double>& m) {
    store(p_.mean, group<double>(problem_, p_.batch.count()),
          healthy ? m : set_all(m, not_a_number));
  }

  /// Blames a failure of the iterate itself on every sample.
  bool iterate_is_healthy(const char* argument) {
    const failure outcome{e_.take_status()[0], argument};
    if (outcome) samples_.blame_all(outcome);
    return !outcome;
  }

  /// Keeps the samples for Newton's method, and gives their arithmetic mean.
  bool keep_samples(const matrix<double>& mean) {
    return samples_.weighted_sum(mean, {}, "x", [&](lanes& e, index_t g, const matrix_of<lanes>&) {
      return assign(samples_[g].x, samples_.read(e, p_.x, g).full);
    });
  }

  /// to = R exp(V) Rᵀ, where an empty R stands for the identity.
  void exponential_of(const matrix<double>& to, const matrix<double>& factor,
                      const matrix<double>& v) {
    const temporaries scope(e_);
    const auto [values, vectors] = eigensystem<single>(e_, v);
    assign(to, compose(e_, factor.size() > 0 ? product(e_, factor, vectors) : vectors, values,
                       [](double value) { return exp(value); }));
  }

  bool log_euclidean(const matrix<double>& mean) {
    argument logs = p_.x;
    logs.wanted = form::logarithm;
    const bool healthy =
        samples_.weighted_sum(mean, {}, "x", [&](lanes& e, index_t g, const matrix_of<lanes>&) {
          return samples_.read(e, logs, g).full;
        });
    if (!healthy) return false;
    exponential_of(mean, {}, mean);
    return iterate_is_healthy(nullptr);
  }

  /// Moves `m` from the arithmetic mean halfway to the harmonic one, which takes no spectra of the
  /// samples. The Karcher mean lies between the two, so this succeeds only where they are close.
  bool halfway_to_harmonic(const prepared<double>& m) {
    const temporaries scope(e_);
    const matrix<double> inverses = square();
    samples_.weighted_sum(inverses, {}, nullptr, [&](lanes& e, index_t g, const matrix_of<lanes>&) {
      const auto factor = assign(e.temporary(p_.n, p_.n), samples_[g].x);
      const auto whitener = e.temporary(p_.n, p_.n);
      cholesky(factor);
      invert_transposed(whitener, factor);
      return multiply_symmetric(e, factor, whitener, whitener.transposed());
    });
    factorise(e_, m, spd_status::decomposition_failed);
    const auto [ratios, vectors] =
        eigensystem<single>(e_, congruence(e_, m.factor.transposed(), inverses));
    assign(m.full, compose(e_, product(e_, m.factor, vectors), ratios,
                           [](double ratio) { return 1 / sqrt(ratio); }));
    constexpr double close = 10;
    return e_.take_status()[0] == spd_status::ok && smallest(ratios) > 0.5 &&
           largest_magnitude(ratios) < close;
  }

  bool start(iterate& first) {
    if (!keep_samples(first.mean.full)) return false;
    if (!p_.initial.source.present) {
      return (halfway_to_harmonic(first.mean) || log_euclidean(first.mean.full)) &&
             factor_and_evaluate(first);
    }
    prepare(e_, p_.initial, {p_.initial.source.position(problem_, p_.batch)}, first.mean);
    return iterate_is_healthy("initial") && evaluate(first);
  }

  /// Finds T at an iterate, and leaves the Hessian there in the samples.
  bool evaluate(iterate& at) {
    const bool healthy =
        samples_.weighted_sum(at.tangent, at.mean.whitener, nullptr,
                              [&](lanes& e, index_t g, const matrix_of<lanes>& whitener) {
                                return tangent_term(e, whitener, samples_[g]);
                              });
    at.residual = sqrt(dot(at.tangent, at.tangent));
    return healthy;
  }

  bool factor_and_evaluate(iterate& at) {
    factorise(e_, at.mean, spd_status::decomposition_failed);
    return iterate_is_healthy(nullptr) && evaluate(at);
  }

  bool step(const iterate& from, const matrix<double>& v, iterate& to) {
    exponential_of(to.mean.full, from.mean.factor, v);
    return factor_and_evaluate(to);
  }

  /// Takes Newton's step if that lowers the residual, and otherwise the safe one.
  bool advance(const iterate& from, iterate& to) {
    const temporaries scope(e_);
    // The Hessian's eigenvalues lie between 1 and this.
    const double steepest =
        samples_.weighted_number([&](const auto& s) { return s.curvature(p_.n - 1, 0); });
    // The step itself leaves an error of the order of the residual's square.
    const double enough =
        std::max(p_.params.tolerance / 4, 1e-3 * from.residual * std::min(from.residual, 1.0));
    const matrix<double> v = solve_hessian(from.tangent, enough, 5);
    if (step(from, v, to) && to.residual < from.residual) return true;
    add_scaled(set_all(v, 0), 2 / (1 + steepest), from.tangent);
    return step(from, v, to);
  }

  /// Conjugate gradients on H V = `right`, until what is left of that is `enough`.
  matrix<double> solve_hessian(const matrix<double>& right, double enough, int most_steps) {
    const matrix<double> v = set_all(square(), 0);
    const temporaries scope(e_);
    const matrix<double> rest = assign(square(), right);
    const matrix<double> direction = assign(square(), right);
    const matrix<double> image = square();
    double squared = dot(rest, rest);
    for (int k = 0; k < most_steps && sqrt(squared) > enough; ++k) {
      samples_.weighted_sum(image, direction, nullptr,
                            [&](lanes& e, index_t g, const matrix_of<lanes>& along) {
                              return hessian_term(e, samples_[g], along);
                            });
      const double length = squared / dot(direction, image);
      add_scaled(v, length, direction);
      add_scaled(rest, -length, image);
      const double before = std::exchange(squared, dot(rest, rest));
      fill(direction,
           [&](index_t i, index_t j) { return rest(i, j) + squared / before * direction(i, j); });
    }
    return v;
  }

  /// T stays 0 as the samples move, so Z = R H⁻¹[Rᵀ dM R] Rᵀ.
  bool karcher_adjoint(const matrix<double>& dmean, const matrix<double>& z) {
    iterate at = new_iterate();
    if (!start(at)) return false;
    const matrix<double> right = congruence(e_, at.mean.factor.transposed(), dmean);
    // Scaled, so that its square stays in range.
    const double size = std::max(largest_magnitude(right), std::numeric_limits<double>::min());
    fill(right, [&](index_t i, index_t j) { return right(i, j) / size; });
    const matrix<double> v = congruence(e_, at.mean.factor, solve_hessian(right, 1e-14, 500));
    add_scaled(set_all(z, 0), size, v);
    return std::isfinite(dot(right, right));
  }

  /// The derivative of exp at log M, which is the inverse of that of log at M.
  bool log_euclidean_adjoint(const matrix<double>& dmean, const matrix<double>& z) {
    argument arg = p_.initial;
    arg.wanted = form::spectrum;
    const prepared<double> m(arg, e_.temporary(p_.n, arg.columns()).data);
    prepare(e_, arg, {problem_}, m);
    assign(z, weighted_congruence(e_, m.vectors, congruence(e_, m.vectors.transposed(), dmean),
                                  [&](index_t i, index_t j) {
                                    return 1 / slope_between(logarithm<double>{}, m.values[i],
                                                             m.values[j]);
                                  }));
    return iterate_is_healthy("mean");
  }

  single& e_;
  sample_set<Host>& samples_;
  const mean_problem& p_;
  index_t problem_;
};

}  // namespace gradkern::detail::spd
