// One Karcher mean, by Newton's method from the log-Euclidean mean.
//
// Everything lives in the whitened frame of the iterate M = R Rᵀ. There the descent direction is
// T = Σ wᵢ log(Wᵀ Xᵢ W), and a step V leads to R exp(V) Rᵀ.
#pragma once

#include <algorithm>
#include <cmath>
#include <utility>

#include "gradkern/core/spd/failure.hpp"
#include "gradkern/core/spd/geometry.hpp"
#include "gradkern/core/spd/mean_problem.hpp"

namespace gradkern::detail::spd {

/// What a mean keeps of one of its matrices.
template <class Real>
struct sample {
  matrix<Real> x;
  matrix<Real> vectors;    ///< U of the whitened x
  matrix<Real> curvature;  ///< K: the Hessian's eigenvalues, in the basis U
};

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
    return select(h < real(1e-2), 1.0 + h * h / 3.0,
                  h * ((values[i] + values[j]) / (values[i] - values[j])));
  });
  return compose(e, s.vectors, logs, [](real value) { return value; });
}

/// U (K ∘ (Uᵀ V U)) Uᵀ
template <engine E>
matrix_of<E> hessian_term(E& e, const sample<real_of<E>>& s, const matrix_of<E>& v) {
  return weighted_congruence(e, s.vectors, congruence(e, s.vectors.transposed(), v), s.curvature);
}

/// The memory of the means that are solved at the same time.
struct mean_memory {
  /// Sums run over this many chunks at most, whatever the threads.
  static constexpr index_t max_chunks = 64;

  mean_memory(arena& memory, const mean_problem& p, index_t means)
      : chunk(ceil_div(p.count, max_chunks)),
        chunks(ceil_div(p.count, chunk)),
        x(memory.matrices<double>(means * p.count, p.n, p.n)),
        vectors(memory.matrices<double>(means * p.count, p.n, p.n)),
        curvature(memory.matrices<double>(means * p.count, p.n, p.n)),
        partial_sums(memory.matrices<double>(means * chunks, p.n, p.n)),
        weights(memory.matrices<double>(means, p.count, 1)),
        outcomes(memory.take<failure>(means, p.count)) {}

  index_t chunk;
  index_t chunks;
  matrix_list<double> x, vectors, curvature, partial_sums, weights;
  failure* outcomes;
};

/// `spread(count, body)` calls `body(engine, i)` for each i below `count`, on any threads.
template <engine E, class Spread>
class newton_mean {
 public:
  newton_mean(E& e, const Spread& spread, const mean_problem& p, const mean_memory& memory,
              index_t slot)
      : e_(e),
        spread_(spread),
        p_(p),
        memory_(memory),
        slot_(slot),
        weights_(memory.weights[slot]),
        outcomes_(memory.outcomes + slot * p.count) {}

  /// Writes mean number `problem`, which is NaN if any of its `outcome`s is a failure.
  mean_result solve(index_t problem) {
    const temporaries scope(e_);
    iterate current = new_iterate();
    iterate next = new_iterate();
    int iterations = 0;
    bool healthy = start(problem, current);
    while (healthy && current.residual > p_.params.tolerance &&
           iterations < p_.params.max_iterations) {
      healthy = advance(current, next);
      std::swap(current, next);
      ++iterations;
    }
    e_.store(p_.mean, problem, healthy ? current.mean.full : set_all(square(), not_a_number));
    const double residual = healthy ? current.residual : not_a_number;
    return {iterations, residual, residual <= p_.params.tolerance};
  }

  const failure& outcome(index_t i) const { return outcomes_[i]; }

 private:
  static constexpr int conjugate_gradient_steps = 5;

  struct iterate {
    prepared<double> mean;
    matrix<double> tangent;
    double residual = 0;
  };

  matrix<double> square() { return e_.temporary(p_.n, p_.n); }

  iterate new_iterate() { return {{p_.x, e_.temporary(p_.n, p_.x.columns()).data}, square()}; }

  sample<double> sample_at(index_t i) const {
    const index_t at = slot_ * p_.count + i;
    return {memory_.x[at], memory_.vectors[at], memory_.curvature[at]};
  }

  /// sum = Σ wᵢ term(engine, i). Returns whether no term failed. A failure is blamed on `argument`.
  template <class Term>
  bool weighted_sum(const matrix<double>& sum, const char* argument, const Term& term) {
    const auto partial = [&](index_t c) {
      return memory_.partial_sums[slot_ * memory_.chunks + c];
    };
    spread_(memory_.chunks, [&](E& e, index_t c) {
      set_all(partial(c), 0);
      const interval chunk = piece(c, memory_.chunk, p_.count);
      for (index_t i = chunk.begin; i < chunk.end; ++i) {
        const temporaries scope(e);
        add_scaled(partial(c), weights_[i], term(e, i));
        outcomes_[i] = {e.take_status(), argument};
      }
    });
    set_all(sum, 0);
    for (index_t c = 0; c < memory_.chunks; ++c) add_scaled(sum, 1.0, partial(c));
    return std::none_of(outcomes_, outcomes_ + p_.count, [](failure f) { return bool(f); });
  }

  /// Blames a failure of the iterate itself on every sample.
  bool iterate_is_healthy(const char* argument) {
    const failure outcome{e_.take_status(), argument};
    if (outcome) std::fill_n(outcomes_, p_.count, outcome);
    return !outcome;
  }

  void normalise_weights(index_t problem) {
    fill(weights_, [&](index_t i, index_t) { return p_.weight(problem, i); });
    const double largest = largest_magnitude(weights_);  // so that the total cannot overflow
    double total = 0;
    for (index_t i = 0; i < p_.count; ++i) total += weights_[i] /= largest;
    for (index_t i = 0; i < p_.count; ++i) weights_[i] /= total;
  }

  bool start(index_t problem, iterate& first) {
    const temporaries scope(e_);
    normalise_weights(problem);
    const bool given = p_.initial.source.present;
    argument arg = p_.x;
    if (given) arg.wanted = form::symmetric;  // only the log-Euclidean mean needs their spectra
    const matrix<double> mean_log = square();
    const bool healthy = weighted_sum(mean_log, "x", [&](E& e, index_t i) {
      const prepared<double> x(arg, e.temporary(p_.n, arg.columns()).data);
      prepare(e, arg, arg.source.position(problem * p_.count + i, p_.samples), x);
      assign(sample_at(i).x, x.full);
      return given ? x.full : matrix_function(e, logarithm<double>{}, x);
    });
    if (!healthy) return false;
    if (given) {
      prepare(e_, p_.initial, p_.initial.source.position(problem, p_.batch), first.mean);
      return iterate_is_healthy("initial") && evaluate(first);
    }
    const matrix<double> unit = fill(square(), [](index_t i, index_t j) { return i == j ? 1 : 0; });
    return step(unit, mean_log, first);
  }

  /// Finds T at an iterate, and leaves the Hessian there in the samples.
  bool evaluate(iterate& at) {
    const temporaries scope(e_);
    const matrix<double> whitener = whitener_of(e_, at.mean);
    const bool healthy = weighted_sum(at.tangent, nullptr, [&](E& e, index_t i) {
      return tangent_term(e, whitener, sample_at(i));
    });
    at.residual = sqrt(dot(at.tangent, at.tangent));
    return healthy;
  }

  /// Sets `to` to R exp(V) Rᵀ, and evaluates it.
  bool step(const matrix<double>& factor, const matrix<double>& v, iterate& to) {
    const temporaries scope(e_);
    const prepared<double>& m = to.mean;
    e_.decompose(v, m.values, m.vectors);
    assign(m.full, compose(e_, product(e_, factor, m.vectors), m.values,
                           [](double value) { return exp(value); }));
    e_.decompose(m.full, m.values, m.vectors);
    require_positive(e_, m.values);
    return iterate_is_healthy(nullptr) && evaluate(to);
  }

  /// Takes Newton's step if that lowers the residual, and otherwise the safe one.
  bool advance(const iterate& from, iterate& to) {
    const temporaries scope(e_);
    const matrix<double> factor = factor_of(e_, from.mean);
    const double safe_length = 2 / (1 + curvature_bound());
    const matrix<double> v = solve_hessian(from.tangent);
    if (step(factor, v, to) && to.residual < from.residual) return true;
    add_scaled(set_all(v, 0), safe_length, from.tangent);
    return step(factor, v, to);
  }

  /// The Hessian's eigenvalues lie between 1 and this.
  double curvature_bound() const {
    double bound = 0;
    for (index_t i = 0; i < p_.count; ++i) {
      bound += weights_[i] * sample_at(i).curvature(p_.n - 1, 0);
    }
    return bound;
  }

  /// A few steps of conjugate gradients on H V = T.
  matrix<double> solve_hessian(const matrix<double>& tangent) {
    const matrix<double> v = set_all(square(), 0);
    const temporaries scope(e_);
    const matrix<double> rest = assign(square(), tangent);
    const matrix<double> direction = assign(square(), tangent);
    const matrix<double> image = square();
    const double enough = p_.params.tolerance / 4;
    double squared = dot(rest, rest);
    for (int k = 0; k < conjugate_gradient_steps && sqrt(squared) > enough; ++k) {
      weighted_sum(image, nullptr,
                   [&](E& e, index_t i) { return hessian_term(e, sample_at(i), direction); });
      const double length = squared / dot(direction, image);
      add_scaled(v, length, direction);
      add_scaled(rest, -length, image);
      const double before = std::exchange(squared, dot(rest, rest));
      fill(direction,
           [&](index_t i, index_t j) { return rest(i, j) + squared / before * direction(i, j); });
    }
    return v;
  }

  E& e_;
  const Spread& spread_;
  const mean_problem& p_;
  const mean_memory& memory_;
  index_t slot_;
  matrix<double> weights_;
  failure* outcomes_;
};

}  // namespace gradkern::detail::spd
