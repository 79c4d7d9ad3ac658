// Matrices that the CPU takes one at a time: divide and conquer, and threads within a matrix.
#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

#ifdef __SSE2__
#include <xmmintrin.h>
#endif

#include "spd/operations.hpp"
#include "support/catch.hpp"

namespace test::spd {
namespace {

values symmetric(index_t n, const std::function<double(index_t, index_t)>& element) {
  values x({n, n});
  for (index_t i = 0; i < n; ++i) {
    for (index_t j = 0; j <= i; ++j) x(i, j) = x(j, i) = element(i, j);
  }
  return x;
}

/// Matrices that deflate in every way, or whose secular equations have nearly double roots.
std::map<std::string, values> hard_matrices(index_t n, generator& random) {
  const values noise = random_normal({n, n}, random);
  const auto real = [](index_t i) { return static_cast<double>(i); };
  const auto tridiagonal = [n](const auto& diagonal, const auto& subdiagonal) {
    return symmetric(n, [&](index_t i, index_t j) -> double {
      return i == j ? diagonal(i) : i == j + 1 ? subdiagonal(i) : 0;
    });
  };
  const auto near_identity = [&](double size) {
    return symmetric(n,
                     [&](index_t i, index_t j) { return (i == j ? 1 : 0) + size * noise(i, j); });
  };
  return {{"random", symmetric(n, [&](index_t i, index_t j) { return noise(i, j); })},
          {"zero", filled({n, n}, 0)},
          {"rank one", filled({n, n}, 1e-300)},
          {"Hilbert", symmetric(n, [&](index_t i, index_t j) { return 1e300 / real(i + j + 1); })},
          {"Laplacian", tridiagonal([](index_t) { return 2; }, [](index_t) { return -1; })},
          {"glued Wilkinson", tridiagonal([&](index_t i) { return std::abs(real(i % 21 - 10)); },
                                          [](index_t i) { return i % 21 == 0 ? 1e-11 : 1; })},
          {"identity to rounding", near_identity(1e-15)},
          {"one cluster", near_identity(1e-9)},
          {"indefinite and graded", symmetric(n, [&](index_t i, index_t j) {
             return noise(i, j) * std::pow(1e-20, real(i + j) / real(n));
           })}};
}

/// For a random z, the larger of |X U z - U Λ z| / |X| and |Uᵀ U z - z|, element by element.
double probe_error(const values& x, const values& l, const values& u, generator& random) {
  const index_t n = x.size(0);
  const double unit = std::max({std::abs(l(0)), std::abs(l(n - 1)), 1e-300});
  const values z = random_normal({n}, random);
  const values uz = filled({n}, 0);
  for (index_t i = 0; i < n; ++i) {
    for (index_t k = 0; k < n; ++k) uz(i) += u(i, k) * z(k);
  }
  double worst = 0;
  for (index_t i = 0; i < n; ++i) {
    double residual = 0;
    double skew = -z(i);
    for (index_t k = 0; k < n; ++k) {
      residual += x(i, k) / unit * uz(k) - u(i, k) * (l(k) / unit) * z(k);
      skew += u(k, i) * uz(k);
    }
    if (std::isnan(residual + skew)) return nan;
    worst = std::max({worst, std::abs(residual), std::abs(skew)});
  }
  return worst;
}

void check_eigh(const values& x, generator& random) {
  const index_t n = x.size(0);
  const values l = filled({n}, nan);
  const values u = filled({n, n}, nan);
  f64::forward({3}, "eigh", {x}, {l, u});
  CHECK(probe_error(x, l, u, random) < 2e-13);
  CHECK(std::is_sorted(l.begin(), l.end()));

  const values alone = filled({n, n}, nan);
  f64::forward({1}, "eigh", {x}, {l, alone});
  CHECK(same_bits(u, alone));
}

}  // namespace

TEST_CASE("eigh of one matrix is accurate on hard spectra, with the same bits on any threads") {
  const index_t n = GENERATE(5, 8, 9, 12, 17, 31, 65, 150);
  generator random(1);
  for (const auto& [name, x] : hard_matrices(n, random)) {
    CAPTURE(n, name);
    check_eigh(x, random);
  }
}

TEST_CASE("eigh is accurate where the reduction goes in panels") {
  generator random(2);
  const values noise = random_normal({757, 757}, random);
  check_eigh(symmetric(757, [&](index_t i, index_t j) { return noise(i, j); }), random);
}

TEST_CASE("calls on one matrix match the reference where factors go in panels") {
  generator random(3);
  for (const operation& op : operations) {
    CAPTURE(op.name);
    const std::vector<values> in = random_inputs(op, {}, 37, random);
    const values dy = random_normal(result_shape(op.name, in), random);
    CHECK(relative_error(result_of({2}, op.name, in), result_of(reference, op.name, in)) < 1e-11);
    CHECK(relative_error(gradients_of({2}, op.name, dy, in)[0],
                         gradients_of(reference, op.name, dy, in)[0]) < 1e-11);
  }
}

TEST_CASE("a mean of large matrices has the same bits on any threads") {
  generator random(4);
  const values x = random_matrices('p', {2}, 130, random);
  const values one = filled({130, 130}, nan);
  const values many = filled({130, 130}, nan);
  CHECK(f64::mean({1}, {x}, one).converged);
  f64::mean({5}, {x}, many);
  CHECK(same_bits(one, many));
}

TEST_CASE("a bad matrix is reported where the threads outnumber the workers") {
  const values a = filled({4, 1, 512, 512}, 0);
  const values b = filled(a.sizes(), 0);
  b(3, 0, 0, 0) = nan;
  const values y = filled({4, 1, 1}, 7);
  CHECK_THROWS_AS(
      f64::forward({8}, "spd_pairwise_distance", {a, b}, {y}, {.metric = gk::spd_metric::euclid}),
      gk::numeric_error);
}

TEST_CASE("a graded matrix whose largest eigenvalue overflows is a bad matrix") {
  const index_t n = GENERATE(6, 20, 50);
  const values x = symmetric(n, [](index_t i, index_t j) {
    if (i < 2) return 1e308;
    return i == j ? 1.0 : 0.0;
  });
  // Zeros would hide an index that was never written.
  std::vector<std::byte> memory(1 << 21, std::byte{0x7f});
  const values l = filled({n}, 7);
  CHECK_THROWS_AS(f64::forward({1, memory}, "eigh", {x}, {l, values({n, n})}), gk::numeric_error);
  CHECK(all_nan(l));
}

#ifdef __SSE2__
TEST_CASE("eigh takes the largest numbers where subnormal ones are flushed to zero") {
  const index_t count = GENERATE(1, 8);
  const values x =
      tiled(symmetric(6, [](index_t i, index_t j) { return i == j ? 1e308 : 0; }), count);
  const values l = filled({count, 6}, nan);
  const unsigned mode = _mm_getcsr();
  _mm_setcsr(mode | _MM_FLUSH_ZERO_ON);
  CHECK_NOTHROW(f64::forward({1}, "eigh", {x}, {l, values(x.sizes())}));
  _mm_setcsr(mode);
  CHECK(same_bits(l, filled(l.sizes(), 1e308)));
}
#endif

}  // namespace test::spd
