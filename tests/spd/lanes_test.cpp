// Batches whose matrices run side by side: on SIMD lanes, or on the threads of a GPU.
#include <cmath>

#include "spd/operations.hpp"
#include "support/catch.hpp"

namespace test::spd {
namespace {

enum class kind { dense, diagonal, blocks, tied, zero, nan, tiny, huge, graded };
constexpr index_t kinds = 9;

values matrix_of(kind which, index_t n, generator& random) {
  values x = random_matrices('p', {}, n, random);
  for (index_t i = 0; i < n; ++i) {
    for (index_t j = 0; j < n; ++j) {
      double& element = x(i, j);
      if (which == kind::diagonal && i != j) element = 0;
      if (which == kind::blocks && (2 * i < n) != (2 * j < n)) element = 0;
      if (which == kind::tied) element = i == j ? 3 : 1;
      if (which == kind::zero) element = 0;
      if (which == kind::nan && i == n - 1 && j == 0) element = nan;
      if (which == kind::tiny) element *= 1e-200;
      if (which == kind::huge) element *= 1e200;
      if (which == kind::graded) element *= std::pow(1e-6, i % 2 + j % 2);
    }
  }
  return x;
}

values stacked(const std::vector<values>& matrices) {
  const index_t n = matrices[0].size(0);
  values all({matrices.size(), n, n});
  double* next = all.data();
  for (const values& x : matrices) next = std::copy(x.begin(), x.end(), next);
  return all;
}

/// The larger of |U Λ Uᵀ - X| / |X| and |Uᵀ U - I|, for matrix `b`.
long double decomposition_error(const values& x, const values& l, const values& u, index_t b) {
  const index_t n = x.size(1);
  const double unit = std::max({std::abs(l(b, 0)), std::abs(l(b, n - 1)), 1e-300});
  long double residual = 0;
  long double norm = 0;
  long double skew = 0;
  for (index_t i = 0; i < n; ++i) {
    for (index_t j = 0; j < n; ++j) {
      long double rebuilt = -x(b, i, j) / unit;
      long double inner = i == j ? -1 : 0;
      for (index_t k = 0; k < n; ++k) {
        rebuilt += u(b, i, k) * (l(b, k) / unit) * u(b, j, k);
        inner += u(b, k, i) * u(b, k, j);
      }
      residual += rebuilt * rebuilt;
      norm += std::pow(x(b, i, j) / unit, 2);
      skew += inner * inner;
    }
  }
  return std::sqrt(skew + (residual == 0 ? 0 : residual / norm));
}

}  // namespace

TEST_CASE("eigh is accurate on every kind of matrix, side by side") {
  const index_t n = GENERATE(1, 2, 3, 4, 7, 16, 22, 33, 93);
  generator random(1);
  std::vector<values> matrices;
  const index_t count = (n < 8 ? 8 : 2) * kinds;
  matrices.reserve(static_cast<std::size_t>(count));
  for (index_t i = 0; i < count; ++i) matrices.push_back(matrix_of(kind(i % kinds), n, random));
  const values x = stacked(matrices);
  const values l = filled({x.size(0), n}, nan);
  const values u = filled(x.sizes(), nan);
  const gk::tensor<gk::spd_status> status({x.size(0)});
  f64::forward({2}, "eigh", {x}, {l, u}, {.status = status});
  for (index_t b = 0; b < x.size(0); ++b) {
    CAPTURE(n, b);
    if (kind(b % kinds) == kind::nan) {
      CHECK((status(b) == gk::spd_status::non_finite && all_nan(u.slice(0, b, b + 1))));
    } else {
      CHECK(status(b) == gk::spd_status::ok);
      CHECK(decomposition_error(x, l, u, b) < 1e-13);
      CHECK(std::is_sorted(&l(b, 0), &l(b, 0) + n));
    }
  }
}

TEST_CASE("a matrix's result and gradient do not depend on its neighbours") {
  const index_t n = GENERATE(3, 6);
  generator random(2);
  std::vector<values> matrices;
  matrices.reserve(kinds);
  for (index_t i = 0; i < kinds; ++i) matrices.push_back(matrix_of(kind(i), n, random));
  const gk::tensor<gk::spd_status> status({kinds});
  for (const operation& op : operations) {
    if (op.name == "bimap") continue;  // it tests no value
    // The results for a batch of first inputs, beside other inputs that are the same for all.
    const std::vector<values> others = random_inputs(op, {}, n, random);
    const values one_dy = random_normal(result_shape(op.name, others), random);
    const auto outcome = [&](const values& first) {
      std::vector<values> in = others;
      in[0] = first;
      return std::array{
          result_of({1}, op.name, in, {.status = status}),
          gradients_of({1}, op.name, tiled(one_dy, kinds), in, {.status = status})[0]};
    };
    const auto mixed = outcome(stacked(matrices));
    for (index_t b = 0; b < kinds; ++b) {
      const auto alike = outcome(tiled(matrices[static_cast<std::size_t>(b)], kinds));
      CAPTURE(op.name, n, b);
      CHECK(relative_error(mixed[0].slice(0, b, b + 1), alike[0].slice(0, 0, 1)) == 0);
      CHECK(relative_error(mixed[1].slice(0, b, b + 1), alike[1].slice(0, 0, 1)) == 0);
    }
  }
}

TEST_CASE("a long batch of tiny matrices matches the reference") {
  const index_t n = GENERATE(1, 3, 5);
  generator random(4);
  for (const operation& op : operations) {
    CAPTURE(op.name, n);
    const std::size_t shared = op.inputs.size() > 1 ? 0 : 1;
    const std::vector<values> in = random_inputs(op, {71}, n, random, shared);
    const values dy = random_normal(result_shape(op.name, in), random);
    CHECK(relative_error(result_of({2}, op.name, in), result_of(reference, op.name, in)) < 1e-11);
    CHECK(relative_error(gradients_of({2}, op.name, dy, in)[0],
                         gradients_of(reference, op.name, dy, in)[0]) < 1e-11);
  }
}

TEST_CASE("lanes match the reference where products go in blocks") {
  generator random(3);
  for (const index_t n : {25, 43}) {
    const std::vector in{random_matrices('p', {}, n, random), random_matrices('p', {9}, n, random)};
    const values dy = random_normal({9, n, n}, random);
    CHECK(relative_error(gradients_of({2}, "log_map", dy, in)[1],
                         gradients_of({0}, "log_map", dy, in)[1]) < 1e-11);
  }
}

}  // namespace test::spd
