// Distances, geodesics, tangent vectors, the generalised eigenproblem and the Stiefel manifold.
#include <cmath>
#include <deque>
#include <numbers>

#include "spd/operations.hpp"
#include "spd/slopes.hpp"
#include "support/refusal.hpp"

namespace test::spd {
namespace {

using gk::spd_status;

bool is_pairwise(const operation& op) {
  return op.name.starts_with("spd_pairwise");
}

bool same(const gk::view<double>& a, const gk::view<double>& b) {
  return relative_error(a, b) < 1e-12;
}

values transposed(const values& x) {
  return values_of(gk::view(x.data(), {x.size(1), x.size(0)}, {1, x.size(1)}));
}

values diagonal(const values& v) {
  values x({v.size(), v.size()});
  for (index_t i = 0; i < v.size(); ++i) x(i, i) = v(i);
  return x;
}

/// A Bᵀ
values outer(const values& a, const values& b) {
  values c({a.size(0), b.size(0)});
  for (index_t i = 0; i < a.size(0); ++i) {
    for (index_t j = 0; j < b.size(0); ++j) {
      c(i, j) = dot(a.slice(0, i, i + 1), b.slice(0, j, j + 1));
    }
  }
  return c;
}

}  // namespace

TEST_CASE("distances, geodesics and tangent vectors agree with their definitions") {
  const backend on{GENERATE(0, 1)};
  generator random(1);
  const values p = random_matrices('p', {}, 3, random);
  const values q = random_matrices('p', {}, 3, random);
  const auto of = [&](const char* name, const std::vector<values>& in) {
    return result_of(on, name, in);
  };
  const values logs = of("logm", {of("bimap", {q, of("invsqrtm", {p})})});
  CHECK(same(of("spd_squared_distance", {p, q}), filled({}, dot(logs, logs))));
  const values gap = moved(of("logm", {p}), -1, of("logm", {q}));
  CHECK(same(of("log_euclidean_distance", {p, q}), filled({}, std::sqrt(dot(gap, gap)))));

  const values point({3, 3});
  for (const double t : {-0.5, 0.0, 0.3, 1.0, 2.0}) {
    f64::geodesic(on, p, q, t, point);
    CHECK(same(point, of("exp_map", {p, scaled(of("log_map", {p, q}), t)})));
    CHECK(same_bits(point, of("geodesic", {p, q, filled({}, t)})));
  }

  const double root2 = std::numbers::sqrt2;
  double upper[]{logs(0, 0), root2 * logs(0, 1), root2 * logs(0, 2),
                 logs(1, 1), root2 * logs(1, 2), logs(2, 2)};
  const values v = of("tangent_space", {p, q});
  CHECK(same(v, gk::view(upper, {6})));
  CHECK(same(of("untangent_space", {p, v}), q));
}

TEST_CASE("pairwise distances hold each pair's") {
  const backend on{GENERATE(0, 2)};
  generator random(2);
  const values a = random_matrices('p', {2, 5}, 3, random);
  const values b = random_matrices('p', {4}, 3, random);
  const values d = result_of(on, "spd_pairwise_distance", {a, b});
  const values squares = result_of(on, "spd_pairwise_squared_distance", {a, b});
  REQUIRE(d.sizes() == gk::shape{2, 5, 4});
  for (index_t j = 0; j < 4; ++j) {
    const std::vector pair{a, values_of(b.slice(0, j, j + 1))};
    const auto column = [&](const values& all) { return gk::view(&all(0, 0, j), {2, 5}, {20, 4}); };
    CHECK(same(column(d), result_of(on, "spd_distance", pair)));
    CHECK(same(column(squares), result_of(on, "spd_squared_distance", pair)));
  }
  check_gradients(on, {"spd_pairwise_distance", "pp"}, {a, b}, random);
}

TEST_CASE("equal matrices are 0 apart, with a gradient of 0") {
  const backend on{GENERATE(0, 1)};
  generator random(3);
  const values a = random_matrices('p', {9}, 4, random);
  for (const char* name : {"spd_squared_distance", "log_euclidean_distance"}) {
    CHECK(same(result_of(on, name, {a, a}), values({9})));
    CHECK(same(gradients_of(on, name, filled({9}, 1), {a, a})[0], values(a.sizes())));
  }
  // Fourth roots are well conditioned, so their logarithms are right to a few roundings.
  const values root = result_of(on, "sqrtm", {result_of(on, "sqrtm", {a})});
  const std::vector near{root, scaled(root, 1 + 2e-16)};
  CHECK(
      same(gradients_of(on, "log_euclidean_distance", filled({9}, 1), near)[0], values(a.sizes())));
}

TEST_CASE("generalized_eigh diagonalises both matrices") {
  const backend on{GENERATE(0, 1)};
  const index_t n = GENERATE(1, 5, 20);
  generator random(4);
  const values a = random_matrices('s', {}, n, random);
  const values b = random_matrices('p', {}, n, random);
  const values lambda = result_of(on, "generalized_values", {a, b});
  const values rows = transposed(result_of(on, "generalized_vectors", {a, b}));
  CHECK(std::is_sorted(lambda.begin(), lambda.end()));
  CHECK(same(result_of(on, "bimap", {a, rows}), diagonal(lambda)));
  CHECK(same(result_of(on, "bimap", {b, rows}), diagonal(filled({n}, 1))));
  for (index_t j = 0; j < n; ++j) {
    const auto [low, high] = std::minmax_element(&rows(j, 0), &rows(j, 0) + n);
    CHECK(*high >= -*low);
  }
}

TEST_CASE("the gradient of generalized_eigh holds where all values tie") {
  const backend on{GENERATE(0, 1)};
  generator random(5);
  const values b = with_spectrum({1e-3, 0.1, 1, 2}, random);
  const std::vector in{scaled(b, 3), b};
  // V Vᵀ is B⁻¹, whichever vectors were chosen. So the gradient of |V|² / 2 is -B⁻² / 2.
  const values vectors = result_of(on, "generalized_vectors", in);
  const values inverse = outer(vectors, vectors);
  const auto gradients = gradients_of(on, "generalized_vectors", vectors, in);
  CHECK(relative_error(gradients[1], scaled(outer(inverse, inverse), -0.5)) < 1e-10);
  const values any = random_normal({4, 4}, random);
  gk::spd_status status{};
  CHECK(all_nan(
      gradients_of(on, "generalized_vectors", any, in, {.status = gk::view(&status, {})})[0]));
  CHECK(status == gk::spd_status::tied_eigenvalues);
}

TEST_CASE("a Stiefel step is tangent, and lands on orthonormal rows") {
  const backend on{GENERATE(0, 1)};
  const index_t m = GENERATE(1, 3, 6);
  const index_t n = GENERATE(6, 300);
  const double apart = GENERATE(1e-4, 0.7, 3.0);  // on both sides of needing a second pass
  generator random(6);
  const values identity = diagonal(filled({m}, 1));
  const values start = random_normal({m, n}, random);
  for (index_t j = 0; j < n && m > 1; ++j) start(1, j) = start(0, j) + apart * start(1, j);
  const values w = result_of(on, "stiefel_retract", {start, values({m, n})});
  CHECK(relative_error(outer(w, w), identity) < 1e-14);

  const values g = random_normal({m, n}, random);
  const values v = result_of(on, "stiefel_project", {w, g});
  const values skew = moved(outer(v, w), 1, outer(w, v));
  CHECK(dot(skew, skew) < 1e-24);
  CHECK(std::abs(dot(v, g) / dot(v, v) - 1) < 1e-12);  // what it took off is normal to v

  // The polar factor Q of Y is the one for which Y Qᵀ is symmetric and positive definite.
  const values y = moved(w, 1, v);
  f64::forward(on, "stiefel_retract", {w, v}, {w});
  CHECK(relative_error(outer(w, w), identity) < 1e-14);
  CHECK(same(outer(y, w), result_of(on, "sqrtm", {outer(y, y)})));

  CHECK_THROWS_WITH(result_of(on, "stiefel_retract", {w, scaled(w, -1)}),
                    "stiefel_retract: w + v has rows that are not independent. Start from a w of "
                    "full rank, and take v from stiefel_project");
  if (m == 1) return;
  CHECK_THROWS_AS(result_of(on, "stiefel_retract", {filled({m, n}, 0.3), values({m, n})}),
                  gk::numeric_error);
}

TEST_CASE("the manifold calls' gradients match finite differences") {
  const backend on{GENERATE(0, 2)};
  generator random(7);
  for (const operation& op : tools) {
    check_gradients(on, op, random_inputs(op, {3}, 4, random), random);
    for (std::size_t k = 0; k < op.inputs.size() && !is_pairwise(op); ++k) {
      check_gradients(on, op, random_inputs(op, {2, 5}, 4, random, k), random, {.eps = 0.6});
    }
    if (op.inputs[0] != 'p') continue;
    // Multiples of one matrix tie every whitened eigenvalue.
    std::vector<values> in = random_inputs(op, {1}, 4, random);
    in[0] = tiled(with_spectrum({1, 1, 1, 3}, random), 1);
    in[1] = op.inputs[1] == 'p' ? scaled(in[0], 2) : values(in[1].sizes());
    check_gradients(on, op, in, random);
  }
}

TEMPLATE_TEST_CASE("the manifold calls match the reference in any strides", "", float, double) {
  const double tolerance = sizeof(TestType) == 4 ? 1e-6 : 1e-10;
  const index_t n = GENERATE(2, 3, 19);
  const arrangement how = GENERATE(from_range(arrangements));
  generator random(8);
  for (const operation& op : tools) {
    CAPTURE(op.name, n);
    const auto in = random_inputs(op, {2, 5}, n, random, is_pairwise(op) ? 2 : 0);
    const values dy = random_normal(result_shape(op.name, in), random);
    std::deque<placed<TestType>> given;
    std::deque<placed<TestType>> gradients;
    for (const values& x : in) {
      given.emplace_back(x, how);
      gradients.emplace_back(filled(x.sizes(), nan), how);
    }
    const placed<TestType> y(filled(dy.sizes(), nan), how);
    calls<TestType>::forward({2}, op.name, {given.begin(), given.end()}, {y});
    CHECK(relative_error(y, result_of({0}, op.name, in)) < tolerance);
    CHECK(y.surroundings_intact());
    calls<TestType>::backward({2}, op.name, placed<TestType>(dy, how), {given.begin(), given.end()},
                              {gradients.begin(), gradients.end()});
    const auto expected = gradients_of({0}, op.name, dy, in);
    for (std::size_t k = 0; k < in.size(); ++k) {
      CHECK(relative_error(gradients[k], expected[k]) < tolerance);
      CHECK(gradients[k].surroundings_intact());
    }
  }
}

TEST_CASE("the manifold calls do not depend on the units") {
  const backend on{GENERATE(0, 1)};
  const double unit = GENERATE(1e-14, 1e12, 1e-120, 1e120);
  generator random(9);
  for (const graded_operation& op : tools) {
    if (op.name == "stiefel_project") continue;  // its w has no units
    CAPTURE(op.name, unit);
    const std::vector<values> in = random_inputs(op, {9}, 5, random);
    const auto unit_of = [&](std::size_t k) {
      return op.inputs[k] == 't' || op.inputs[k] == 'v' ? 1 : unit;
    };
    std::vector<values> big = in;
    for (std::size_t k = 0; k < in.size(); ++k) big[k] = scaled(in[k], unit_of(k));
    const double factor = std::pow(unit, op.degree);
    const values y = result_of(on, op.name, in);
    CHECK(relative_error(result_of(on, op.name, big), scaled(y, factor)) < 1e-11);
    const values dy = random_normal(y.sizes(), random);
    const auto expected = gradients_of(on, op.name, dy, in);
    const auto got = gradients_of(on, op.name, dy, big);
    for (std::size_t k = 0; k < in.size(); ++k) {
      CHECK(relative_error(got[k], scaled(expected[k], factor / unit_of(k))) < 1e-11);
    }
  }
}

TEST_CASE("one bad input of a manifold call does not spoil its batch") {
  const backend on{GENERATE(0, 2)};
  const spd_status cause = GENERATE(spd_status::non_finite, spd_status::not_positive_definite);
  generator random(10);
  for (const operation& op : tools) {
    for (std::size_t k = 0; k < op.inputs.size() && op.name != "stiefel_project"; ++k) {
      if (cause != spd_status::non_finite && op.inputs[k] != 'p') continue;
      CAPTURE(op.name, k);
      auto in = random_inputs(op, {20, 1}, 3, random);
      const values expected = result_of(on, op.name, in);
      for_each_element(expected.slice(0, 11, 12), [](double& element) { element = nan; });
      // A matrix of ones has rank 1.
      for_each_element(in[k].slice(0, 11, 12), [&](double& element) {
        element = cause == spd_status::non_finite ? inf : 1;
      });
      const gk::tensor<spd_status> status(is_pairwise(op) ? gk::shape{20, 1, 1} : gk::shape{20, 1});
      CHECK(same_bits(result_of(on, op.name, in, {.status = status}), expected));
      CHECK(status.flat(11) == cause);
      CHECK_THROWS_AS(result_of(on, op.name, in), gk::numeric_error);
      CHECK_THROWS_AS(gradients_of(on, op.name, values(expected.sizes()), in), gk::numeric_error);
    }
  }
}

TEST_CASE("bad manifold calls are refused before they write") {
  const backend on{GENERATE(0, 1)};
  const values x({2, 3, 3});
  const values y = filled({2, 3, 3}, 7);
  const values row({5});
  const auto refused = [&](const char* name, const f64::inputs& in, const char* phrase) {
    check_refused(y, [&] { f64::forward(on, name, in, {y}); }, {phrase});
  };
  refused("spd_pairwise_distance", {values({3, 3}), x}, "a is [3, 3], but must be [..., count");
  refused("spd_pairwise_distance", {x, values({4, 2, 2})}, "b is [4, 2, 2]");
  refused("spd_pairwise_distance", {tiled(x, 2), tiled(x, 3)}, "b is [3, 2, 3, 3]");
  refused("spd_pairwise_distance", {x, x}, "d is [2, 3, 3], but must be [2, 2]");
  refused("geodesic", {x, x, row}, "t is [5]");
  refused("geodesic", {x, y, values({2})}, "y overlaps to");
  refused("tangent_space", {x, x}, "v is [2, 3, 3], but must be [2, 6]");
  refused("untangent_space", {x, row}, "v is [5], but with base [2, 3, 3] must be [..., 6]");
  refused("generalized_values", {x, x}, "values is [2, 3, 3], but must be [2, 3]");
  refused("stiefel_project", {values({4, 3}), x}, "m at most n");
  refused("stiefel_retract", {values({2, 3}), x}, "v is [2, 3, 3], but must be [..., 2, 3]");
  check_refused(y, [&] { f64::geodesic(on, x, x, inf, y); }, {"t is inf"});
  const auto wrong_gradient = [&] {
    f64::backward(on, "spd_pairwise_distance", values({2, 2}), {x, x}, {y, row});
  };
  check_refused(y, wrong_gradient, {"db is [5], but must be [2, 3, 3]"});
}

}  // namespace test::spd
