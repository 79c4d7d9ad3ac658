// Covariances of sensors in mixed units, whose faint sensors lie under an ordinary solver's
// rounding.
#include <algorithm>
#include <cmath>

#include "spd/operations.hpp"
#include "support/catch.hpp"

namespace test::spd {
namespace {

enum class defect { none, average_reference, few_samples, flat_channel };

/// The sensors cycle through `groups` units, which together span `span` in amplitude.
values mixed_covariance(index_t n, index_t groups, double span, defect which, generator& random) {
  const index_t samples = which == defect::few_samples ? n / 2 : 3 * n;
  const values z = random_normal({n, samples}, random);
  for (index_t t = 0; t < samples; ++t) {
    for (index_t i = groups; which == defect::average_reference && i < n; i += groups)
      z(0, t) -= z(i, t);
    if (which == defect::flat_channel) z(n - 1, t) = 0;
    for (index_t i = 0; i < n; ++i)
      z(i, t) *= std::pow(span, static_cast<double>(i % groups) / static_cast<double>(groups - 1));
  }
  values x = filled({n, n}, 0);
  for (index_t i = 0; i < n; ++i) {
    for (index_t j = 0; j < n; ++j) {
      for (index_t t = 0; t < samples; ++t) x(i, j) += z(i, t) * z(j, t);
    }
  }
  return x;
}

/// The largest error in root root = X, each element relative to its own two sensors.
template <class T>
double square_error(const values& x, const gk::view<T>& roots) {
  const index_t n = x.size(0);
  double worst = 0;
  for (index_t i = 0; i < n; ++i) {
    for (index_t j = 0; j < n; ++j) {
      if (x(i, i) == 0 || x(j, j) == 0) continue;
      double sum = -x(i, j);
      for (index_t k = 0; k < n; ++k) sum += double{roots(0, i, k)} * double{roots(0, k, j)};
      if (std::isnan(sum)) return nan;
      worst = std::max(worst, std::abs(sum) / std::sqrt(x(i, i)) / std::sqrt(x(j, j)));
    }
  }
  return worst;
}

}  // namespace

TEST_CASE("sqrtm keeps the faint sensors of definite and singular matrices") {
  const backend on{GENERATE(0, 2)};
  const auto [n, count] = GENERATE(table<index_t, index_t>({{6, 5}, {13, 1}, {40, 1}}));
  generator random(1);
  for (const defect which :
       {defect::none, defect::average_reference, defect::few_samples, defect::flat_channel}) {
    for (const index_t groups : {index_t{2}, index_t{3}, n}) {
      CAPTURE(on.threads, n, which, groups);
      const values x = mixed_covariance(n, groups, 1e-8, which, random);
      CHECK(square_error<double>(x, result_of(on, "sqrtm", {tiled(x, count)})) < 1e-7);
    }
  }
}

TEST_CASE("sqrtm keeps the faint sensors of a singular matrix in f32") {
  generator random(2);
  const values x = mixed_covariance(12, 2, 1e-8, defect::average_reference, random);
  gk::tensor<float> rounded({1, 12, 12});
  const gk::tensor<float> root({1, 12, 12});
  // Lowering one variance leaves an eigenvalue under zero, as rounding may.
  x(0, 0) *= 1 - 3e-7;
  std::transform(x.begin(), x.end(), rounded.begin(),
                 [](double v) { return static_cast<float>(v); });
  calls<float>::forward({}, "sqrtm", {rounded}, {root});
  CHECK(square_error<float>(x, root) < 1e-5);
}

TEST_CASE("invsqrtm whitens sensors whose units are any distance apart") {
  const double span = GENERATE(1e-5, 1e-13, 1e-60);
  const index_t n = 30;
  generator random(3);
  for (const index_t groups : {index_t{2}, n}) {
    CAPTURE(span, groups);
    const values x = mixed_covariance(n, groups, span, defect::none, random);
    const values white = result_of(reference, "bimap", {x, result_of({}, "invsqrtm", {x})});
    for (index_t i = 0; i < n; ++i) white(i, i) -= 1;
    CHECK(std::all_of(white.begin(), white.end(), [](double e) { return std::abs(e) < 1e-10; }));
  }
}

}  // namespace test::spd
