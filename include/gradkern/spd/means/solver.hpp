// Finds one mean, or the adjoint from which its gradient follows. In a flat metric that takes one
// sum over the samples. The Karcher mean takes a Riemannian Newton method with truncated conjugate
// gradients (see Absil, Mahony and Sepulchre, "Optimization Algorithms on Matrix Manifolds").
//
// Everything lives in the whitened frame of the iterate M = R Rᵀ, with W = R^-ᵀ. There the descent
// direction is T = Σ wᵢ logm(Wᵀ Xᵢ W), and a step V leads to R expm(V) Rᵀ. In terms of the
// spectra Wᵀ Xᵢ W = Uᵢ diag(λ) Uᵢᵀ, the Hessian is
//
//   H[V] = Σ wᵢ Uᵢ (Kᵢ ∘ (Uᵢᵀ V Uᵢ)) Uᵢᵀ      Kᵢ(a, b) = h coth h,  h = ½ ln(λa / λb)
//
// Its eigenvalues lie between 1 and L = Σ wᵢ hᵢ coth hᵢ, for hᵢ = ½ ln cond(Wᵀ Xᵢ W).
//
//   M = the caller's start, or halfway between the arithmetic and the harmonic mean if those
//       are within a factor of 10, or else the log-Euclidean mean
//   while ‖T‖ > tolerance:
//     solve H[V] = T by up to five steps of conjugate gradients
//     take the step V if that lowers ‖T‖, and otherwise the gradient step 2 T / (1 + L)
//
// The Wasserstein mean takes the same loop from the arithmetic mean, with R = U Λ^½. There
// T = Σ wᵢ (Rᵀ Xᵢ R)^½ - Λ, and Kᵢ(a, b) = σa σb / (σa + σb) over the eigenvalues σ of each root.
// The K of Λ itself preconditions it: T / K is the whitened mean of the log maps, whose norm is the
// residual. The gradient step along it always converges (Álvarez-Esteban et al., "A fixed-point
// approach to barycenters in Wasserstein space", 2016), and Newton's takes over near the mean.
//
// The gradient comes from keeping T = 0 as the samples move, and not from unrolling that loop. So
// it is as accurate as the mean has converged. It solves H[V] = Rᵀ dM R once, that closely, and its
// adjoint is Z = R V Rᵀ / Σ w. The metric's `mean_gradient` takes each sample's gradient from Z.
//
// The solver never meets the samples. It stops whenever it wants a sum over them, and its back end
// resumes it with that sum: on a GPU, in another kernel.
#pragma once

#include "gradkern/spd/arguments/prepare.hpp"
#include "gradkern/spd/means/state.hpp"
#include "gradkern/spd/means/weights.hpp"
#include "gradkern/spd/metrics/all.hpp"

namespace gradkern::detail::spd {

/// `E` has one lane. Call `begin`, and then `resume` for as long as `state.wanted` names a term,
/// each time with the weighted sum of that term in `sum()`.
template <evaluator E, class Array>
class mean_solver {
  using real = real_of<E>;
  using step = mean_state::step;

 public:
  /// `dmean` is read at position `problem`, and `initial` at `start`.
  GRADKERN_HOST_DEVICE mean_solver(E& e, const mean_task<Array>& task, mean_state& state,
                                   real* memory, index_t problem, index_t start)
      : e_(e), task_(task), s_(state), memory_(memory), problem_(problem), start_(start) {}

  /// Where the back end puts the sum that is wanted.
  GRADKERN_HOST_DEVICE matrix<real> sum() const { return square(0); }

  /// The matrix that the wanted terms depend on: a whitener, a factor, a direction, or nothing.
  GRADKERN_HOST_DEVICE matrix<real> given() const {
    if (s_.wanted == term_kind::tangent) return candidate().whitener;
    if (s_.wanted == term_kind::roots) return candidate().factor;
    return s_.wanted == term_kind::hessian ? direction() : matrix<real>{};
  }

  GRADKERN_HOST_DEVICE void begin() {
    if (!s_.healthy) return;
    if (!is_flat(task_.metric)) return request(term_kind::keep);
    is_adjoint() ? flat_adjoint() : request(term_kind::coordinates);
  }

  /// `healthy` says that no term failed. After a sum of tangents, `max_curvature` is L.
  GRADKERN_HOST_DEVICE void resume(bool healthy, double max_curvature) {
    const temporaries scope(e_);
    const term_kind done = s_.wanted;
    s_.wanted = term_kind::none;
    s_.healthy = healthy;
    if (done == term_kind::tangent || done == term_kind::roots)
      return judge_candidate(max_curvature);
    if (done == term_kind::hessian) return conjugate_gradient_step();
    if (!healthy) return;
    if (done == term_kind::keep) return start();
    if (done == term_kind::coordinates) return flat_mean();
    if (done == term_kind::inverses && !halfway_to_harmonic())
      return request(term_kind::logarithms);
    if (done == term_kind::logarithms) exponential_of({}, sum());
    evaluate_candidate();
  }

  /// The mean, or its adjoint. It is NaN if anything has failed.
  GRADKERN_HOST_DEVICE matrix<real> answer(const weight_divisor& weights) const {
    const matrix<real> z = sum();
    if (!s_.healthy) return set_all(z, not_a_number);
    if (is_adjoint()) return fill(z, [&](index_t i, index_t j) { return weights.divide(z(i, j)); });
    return is_flat(task_.metric) ? z : current().full;
  }

 private:
  GRADKERN_HOST_DEVICE bool is_adjoint() const { return task_.dmean.source.present; }
  GRADKERN_HOST_DEVICE void request(term_kind terms) { s_.wanted = terms; }
  GRADKERN_HOST_DEVICE bool is_wasserstein() const {
    return task_.metric == spd_metric::wasserstein;
  }
  GRADKERN_HOST_DEVICE void request_tangent() {
    request(is_wasserstein() ? term_kind::roots : term_kind::tangent);
  }

  // The memory holds five n x n matrices, and then the two iterates.
  GRADKERN_HOST_DEVICE matrix<real> square(index_t k) const {
    const auto n = task_.initial.source.rows;
    return {memory_ + k * n * n, n, n};
  }
  GRADKERN_HOST_DEVICE matrix<real> tangent() const { return square(1); }
  GRADKERN_HOST_DEVICE matrix<real> solution() const { return square(2); }
  GRADKERN_HOST_DEVICE matrix<real> cg_error() const { return square(3); }
  GRADKERN_HOST_DEVICE matrix<real> direction() const { return square(4); }

  GRADKERN_HOST_DEVICE prepared<real> iterate(int which) const {
    const index_t size = task_.initial.source.rows * task_.initial.columns();
    return {task_.initial, square(5).data + which * size};
  }
  GRADKERN_HOST_DEVICE prepared<real> current() const { return iterate(s_.current); }
  GRADKERN_HOST_DEVICE prepared<real> candidate() const { return iterate(1 - s_.current); }

  /// Takes the evaluator's failure, if any, as the mean's own, and blames the argument `name`.
  GRADKERN_HOST_DEVICE bool check_iterate(const char* name) {
    s_.own_failure = {e_.take_cause(), name};
    s_.healthy = !s_.own_failure;
    return s_.healthy;
  }

  /// The candidate becomes R exp(V) Rᵀ, where an empty R stands for the identity.
  GRADKERN_HOST_DEVICE void exponential_of(const matrix<real>& factor, const matrix<real>& v) {
    const temporaries scope(e_);
    const eigensystem<E> of_v(e_, v);
    const auto basis = factor.size() > 0 ? product(e_, factor, of_v.vectors) : of_v.vectors;
    assign(candidate().full, compose(e_, basis, of_v.values, [](double x) { return exp(x); }));
  }

  /// Chooses the first candidate. `sum()` holds the arithmetic mean.
  GRADKERN_HOST_DEVICE void start() {
    if (!task_.initial.source.present) {
      assign(candidate().full, sum());
      return is_wasserstein() ? evaluate_candidate() : request(term_kind::inverses);
    }
    prepare(e_, task_.initial, positions_of<E>{start_}, candidate());
    if (check_iterate("initial")) request_tangent();
  }

  /// Moves the candidate from the arithmetic mean halfway to the harmonic one, whose inverse is in
  /// `sum()`. That needs no spectra of the samples. The Karcher mean lies between the two, so this
  /// is a good start where they are close, and it returns whether they are.
  GRADKERN_HOST_DEVICE bool halfway_to_harmonic() {
    const temporaries scope(e_);
    const prepared<real> m = candidate();
    factorise(e_, m, spd_status::decomposition_failed);
    const eigensystem<E> ratios(e_, congruence(e_, m.factor.transposed(), sum()));
    assign(m.full, compose(e_, product(e_, m.factor, ratios.vectors), ratios.values,
                           [](double ratio) { return 1 / sqrt(ratio); }));
    constexpr double close = 10;
    return e_.take_cause() == spd_status::ok && smallest(ratios.values) > 0.5 &&
           largest_magnitude(ratios.values) < close;
  }

  /// Asks for T at the candidate, which also leaves the Hessian there in the samples.
  GRADKERN_HOST_DEVICE void evaluate_candidate() {
    const prepared<real> m = candidate();
    if (is_wasserstein()) {
      e_.decompose(m.full, m.values, m.vectors);
      require_positive(e_, m.values);
      factor_from_spectrum(m, m.values, m.vectors, true);
    } else {
      factorise(e_, m, spd_status::decomposition_failed);
    }
    if (check_iterate(nullptr)) request_tangent();
  }

  /// V / K, for the K that the Hessian would have if every sample were the iterate `m`.
  GRADKERN_HOST_DEVICE matrix<real> preconditioned(const prepared<real>& m, const matrix<real>& v) {
    if (!is_wasserstein()) return v;
    return fill_symmetric(e_.temporary(v.rows, v.rows), [&](index_t i, index_t j) {
      return v(i, j) / bures_wasserstein::curvature(m.values[i], m.values[j]);
    });
  }

  /// Leaves the candidate's T in `sum()`, and returns its residual.
  GRADKERN_HOST_DEVICE double measure_candidate() {
    const temporaries scope(e_);
    const prepared<real> m = candidate();
    const matrix<real> t = sum();
    if (is_wasserstein()) for_each_column(t, [&](index_t j) { t(j, j) -= m.values[j]; });
    const matrix<real> whitened = preconditioned(m, t);
    return sqrt(dot(whitened, whitened));
  }

  /// The root of the iterate's least eigenvalue, where the norm of conjugate gradients has that
  /// unit. A tolerance times this holds even the faintest direction to it.
  GRADKERN_HOST_DEVICE double faintest_unit() const {
    return is_wasserstein() ? sqrt(smallest(current().values)) : 1.0;
  }

  /// Accepts the candidate, whose T is in `sum()`, and begins the next step. But if it came from a
  /// Newton step that did not lower the residual, a gradient step replaces it.
  GRADKERN_HOST_DEVICE void judge_candidate(double max_curvature) {
    const double residual = measure_candidate();
    if (s_.trial == step::newton && !(s_.healthy && residual < s_.residual)) {
      return take_step(step::gradient);
    }
    if (!s_.healthy) return;
    s_.current = 1 - s_.current;
    s_.residual = residual;
    s_.max_curvature = is_wasserstein() ? 1 : max_curvature;
    if (is_adjoint()) return solve_adjoint();
    if (!(residual > task_.tolerance)) return;
    if (s_.iterations >= task_.max_iterations.count) {
      if (task_.max_iterations.is_default) s_.fail(spd_status::not_converged);
      return;
    }
    ++s_.iterations;
    assign(tangent(), sum());
    if (is_wasserstein() && residual > 1) return take_step(step::gradient);
    // Even an exact Newton step leaves a residual of the order of this one's square, so there is
    // no use in solving for it much more accurately than that.
    const double cg_tolerance = max(task_.tolerance / 4, 1e-3 * residual * min(residual, 1.0));
    solve_hessian(tangent(), cg_tolerance * faintest_unit(), 5);
  }

  /// Makes the next candidate. A Newton step that cannot be factored falls back to a gradient step.
  GRADKERN_HOST_DEVICE void take_step(step first_choice) {
    for (s_.trial = first_choice;; s_.trial = step::gradient) {
      const bool is_gradient_step = s_.trial == step::gradient;
      const temporaries scope(e_);
      if (is_gradient_step) {
        add_scaled(set_all(solution(), 0), real(2 / (1 + s_.max_curvature)),
                   preconditioned(current(), tangent()));
      }
      if (is_wasserstein()) {
        assign(candidate().full, bures_wasserstein::moved(e_, current(), solution()));
      } else {
        exponential_of(current().factor, solution());
      }
      evaluate_candidate();
      if (s_.healthy || is_gradient_step) return;
    }
  }

  GRADKERN_HOST_DEVICE void solve_hessian(const matrix<real>& rhs, double cg_tolerance,
                                          int max_steps) {
    set_all(solution(), 0);
    assign(direction(), preconditioned(current(), assign(cg_error(), rhs)));
    s_.cg_error_squared = dot(rhs, direction());
    s_.cg_tolerance = cg_tolerance;
    s_.cg_steps_left = max_steps;
    continue_solving();
  }

  /// `sum()` holds H[direction].
  GRADKERN_HOST_DEVICE void conjugate_gradient_step() {
    const matrix<real> error = cg_error();
    const matrix<real> along = direction();
    const double before = s_.cg_error_squared;
    const double alpha = before / dot(along, sum());
    add_scaled(solution(), real(alpha), along);
    add_scaled(error, real(-alpha), sum());
    const matrix<real> descent = preconditioned(current(), error);
    s_.cg_error_squared = dot(error, descent);
    const double beta = s_.cg_error_squared / before;
    fill(along, [&](index_t i, index_t j) { return descent(i, j) + beta * along(i, j); });
    continue_solving();
  }

  GRADKERN_HOST_DEVICE void continue_solving() {
    if (s_.cg_steps_left-- > 0 && sqrt(s_.cg_error_squared) > s_.cg_tolerance)
      return request(term_kind::hessian);
    if (!is_adjoint()) return take_step(step::newton);
    // T stays 0 as the samples move, so Z = R H⁻¹[Rᵀ dM R] Rᵀ.
    add_scaled(set_all(sum(), 0), real(s_.unit), congruence(e_, current().factor, solution()));
    s_.healthy = s_.cg_error_squared <= f64_max;
  }

  GRADKERN_HOST_DEVICE matrix<real> read_dmean() {
    const prepared<real> dmean(task_.dmean, tangent().data);
    prepare(e_, task_.dmean, positions_of<E>{problem_}, dmean);
    return dmean.full;
  }

  /// The right-hand side Rᵀ dM R is scaled so that its square stays in range.
  GRADKERN_HOST_DEVICE void solve_adjoint() {
    const matrix<real> rhs = congruence(e_, current().factor.transposed(), read_dmean());
    const double loudest = is_wasserstein() ? sqrt(largest_magnitude(current().values)) : 1.0;
    const double unit = s_.unit = max(largest_magnitude(rhs) / faintest_unit(), f64_min);
    fill(rhs, [&](index_t i, index_t j) { return rhs(i, j) / unit; });
    const double norm = sqrt(dot(rhs, preconditioned(current(), rhs)));
    // The gradient is only as accurate as the mean, so more steps than this would add nothing.
    const double accuracy = min(max(s_.residual / 4, 1e-14), 1e-9);
    solve_hessian(rhs, accuracy * norm * (faintest_unit() / loudest), 500);
  }

  /// Turns the sum of the samples' coordinates into their mean.
  GRADKERN_HOST_DEVICE void flat_mean() {
    assign(sum(),
           with_flat_metric(task_.metric, [&](auto metric) { return metric.mean(e_, sum()); }));
    check_iterate(nullptr);
  }

  /// Leaves the adjoint in `sum()`. It needs no sum over the samples.
  GRADKERN_HOST_DEVICE void flat_adjoint() {
    const prepared<real> m = current();
    prepare(e_, task_.initial, positions_of<E>{start_}, m);
    const matrix<real> dmean = read_dmean();
    assign(sum(), with_flat_metric(task_.metric,
                                   [&](auto metric) { return metric.mean_adjoint(e_, m, dmean); }));
    check_iterate("mean");
  }

  E& e_;
  const mean_task<Array>& task_;
  mean_state& s_;
  real* memory_;
  index_t problem_;
  index_t start_;
};

}  // namespace gradkern::detail::spd
