// Distances between SPD matrices, with their gradients.
//
// Matrices are [..., n, n], and only their lower triangle is read. Leading axes broadcast, and the
// gradient of a broadcast input is summed. `{}` skips a gradient.
#pragma once

#include <algorithm>

#include "gradkern/ops/spd/batch_problem.hpp"
#include "gradkern/ops/spd/formulas.hpp"

namespace gradkern {
namespace detail::spd {

template <class T>
batch_problem distance_problem(const char* operation, const view<T>& a, const view<T>& b,
                               const spd_params& params) {
  batch_problem p(operation, params);
  p.read_pair(traits_of(operation, params.metric), "a", a, "b", b);
  return p;
}

template <class T>
batch_problem log_euclidean_problem(const char* operation, const view<T>& a, const view<T>& b,
                                    spd_params params) {
  expect_no_metric(operation, params.metric);
  params.metric = spd_metric::logeuclid;
  return distance_problem(operation, a, b, params);
}

inline batch_problem squared(batch_problem p) {
  p.options.squared = true;
  return p;
}

/// Pairs are a broadcast of a [..., A, 1, n, n] with b [..., 1, B, n, n].
template <class T>
batch_problem pairwise_problem(const char* operation, const view<T>& a, const view<T>& b,
                               const spd_params& params) {
  const auto expect_list = [&](const char* name, const shape& sizes) {
    if (sizes.rank() >= 3 && sizes.rank() < max_rank) return;
    refuse(operation, name, " is ", sizes, ", but must be [..., count, n, n], with 3 to ",
           max_rank - 1, " axes");
  };
  expect_list("a", a.sizes());
  expect_list("b", b.sizes());
  // Check before the unit axes go in, so that an error quotes the shapes that the caller gave.
  const array first = square_matrices(operation, "a", a);
  square_matrices(operation, "b", b, first.rows);
  for (int axis = -std::min(a.rank(), b.rank()); axis < -3; ++axis) {
    if (a.size(axis) == b.size(axis) || a.size(axis) == 1 || b.size(axis) == 1) continue;
    refuse(operation, "b is ", b.sizes(),
           ", but its axes before the last three must broadcast with those of a ", a.sizes());
  }
  batch_problem p =
      distance_problem(operation, with_unit_axis(a, -3), with_unit_axis(b, -4), params);
  p.one_set = a.data() == b.data() && a.sizes() == b.sizes() && a.strides() == b.strides();
  return p;
}

template <class Formula, backend On, class T>
void submit_distance(const On& on, batch_problem p, const view<T>& d) {
  p.write("d", d, {});
  submit<Formula>(on, p);
}

template <backend On, class T>
void submit_distance_gradient(const On& on, batch_problem p, const view<T>& dy,
                              const optional_output<T>& da, const optional_output<T>& db) {
  p.read_gradient<T>("dy", dy, {}, preparation::dense);
  p.write_gradient("da", da);
  p.write_gradient("db", db);
  submit<distance_gradient>(on, p);
}

template <backend On, class T>
void submit_pairwise_gradient(const On& on, const batch_problem& p, const view<T>& dy, input<T> a,
                              input<T> b, optional_output<T> da, optional_output<T> db) {
  if (da) {
    expect_shape(p.operation, "da", da->sizes(), a.sizes());
    da = with_unit_axis(*da, -3);
  }
  if (db) {
    expect_shape(p.operation, "db", db->sizes(), b.sizes());
    db = with_unit_axis(*db, -4);
  }
  submit_distance_gradient(on, p, dy, da, db);
}

}  // namespace detail::spd

/// The shape of the result of `spd_distance`, `spd_squared_distance` or `log_euclidean_distance`.
inline shape spd_distance_shape(const shape& a, const shape& b) {
  namespace spd = detail::spd;
  return spd::distance_problem("spd_distance", spd::shape_only(a), spd::shape_only(b), {}).batch;
}

/// The shape of the result of `spd_pairwise_distance` or `spd_pairwise_squared_distance`.
inline shape spd_pairwise_distance_shape(const shape& a, const shape& b) {
  namespace spd = detail::spd;
  return spd::pairwise_problem("spd_pairwise_distance", spd::shape_only(a), spd::shape_only(b), {})
      .batch;
}

/// The distance in `params.metric`, by default ‖logm(a^-½ b a^-½)‖ in the Frobenius norm. d has the
/// leading axes only.
template <backend On, dtype T>
void spd_distance(const On& on, input<T> a, input<T> b, view<T> d, const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::submit_distance<spd::distance_formula>(
      on, spd::distance_problem("spd_distance", a, b, params), d);
}

/// Gradients of `spd_distance`. They are 0 where the distance is at rounding level.
template <backend On, detail::spd::readable T>
void spd_distance_backward(const On& on, view<T> dy, input<T> a, input<T> b, optional_output<T> da,
                           optional_output<T> db, const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::submit_distance_gradient(on, spd::distance_problem("spd_distance_backward", a, b, params),
                                dy, da, db);
}

/// The square of `spd_distance`, which is smooth where a and b meet.
template <backend On, dtype T>
void spd_squared_distance(const On& on, input<T> a, input<T> b, view<T> d,
                          const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::submit_distance<spd::distance_formula>(
      on, spd::squared(spd::distance_problem("spd_squared_distance", a, b, params)), d);
}

/// Gradients of `spd_squared_distance`.
template <backend On, detail::spd::readable T>
void spd_squared_distance_backward(const On& on, view<T> dy, input<T> a, input<T> b,
                                   optional_output<T> da, optional_output<T> db,
                                   const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::submit_distance_gradient(
      on, spd::squared(spd::distance_problem("spd_squared_distance_backward", a, b, params)), dy,
      da, db);
}

/// d [..., A, B] holds the `spd_distance` from each matrix of a [..., A, n, n] to each matrix of b
/// [..., B, n, n]. If a and b are the same view, one half is computed and mirrored.
template <backend On, dtype T>
void spd_pairwise_distance(const On& on, input<T> a, input<T> b, view<T> d,
                           const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::submit_distance<spd::pairwise_formula>(
      on, spd::pairwise_problem("spd_pairwise_distance", a, b, params), d);
}

/// Gradients of `spd_pairwise_distance`.
template <backend On, detail::spd::readable T>
void spd_pairwise_distance_backward(const On& on, view<T> dy, input<T> a, input<T> b,
                                    optional_output<T> da, optional_output<T> db,
                                    const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::submit_pairwise_gradient(
      on, spd::pairwise_problem("spd_pairwise_distance_backward", a, b, params), dy, a, b, da, db);
}

/// The square of `spd_pairwise_distance`.
template <backend On, dtype T>
void spd_pairwise_squared_distance(const On& on, input<T> a, input<T> b, view<T> d,
                                   const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::submit_distance<spd::pairwise_formula>(
      on, spd::squared(spd::pairwise_problem("spd_pairwise_squared_distance", a, b, params)), d);
}

/// Gradients of `spd_pairwise_squared_distance`.
template <backend On, detail::spd::readable T>
void spd_pairwise_squared_distance_backward(const On& on, view<T> dy, input<T> a, input<T> b,
                                            optional_output<T> da, optional_output<T> db,
                                            const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::submit_pairwise_gradient(
      on,
      spd::squared(spd::pairwise_problem("spd_pairwise_squared_distance_backward", a, b, params)),
      dy, a, b, da, db);
}

/// d = ‖logm(a) - logm(b)‖, in the Frobenius norm. d has the leading axes only.
template <backend On, dtype T>
void log_euclidean_distance(const On& on, input<T> a, input<T> b, view<T> d,
                            const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::submit_distance<spd::distance_formula>(
      on, spd::log_euclidean_problem("log_euclidean_distance", a, b, params), d);
}

/// Gradients of `log_euclidean_distance`. They are 0 where the distance is at rounding level.
template <backend On, detail::spd::readable T>
void log_euclidean_distance_backward(const On& on, view<T> dy, input<T> a, input<T> b,
                                     optional_output<T> da, optional_output<T> db,
                                     const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::submit_distance_gradient(
      on, spd::log_euclidean_problem("log_euclidean_distance_backward", a, b, params), dy, da, db);
}

}  // namespace gradkern
