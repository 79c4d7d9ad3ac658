// The default floors of reeig and logeig.
#include <cmath>

#include "spd/operations.hpp"
#include "spd/slopes.hpp"
#include "support/catch.hpp"

namespace test::spd {
namespace {

double nominal_floor_of(const values& x) {
  double sum = 0;
  for (index_t i = 0; i < x.size(0); ++i) sum += std::abs(x(i, i));
  return 1e-4 * (sum > 0 ? sum / static_cast<double>(x.size(0)) : 1);
}

/// v vᵀ, where the first `loud` elements of v are a hundred times the rest.
values rank_one(index_t n, index_t loud, generator& random) {
  const values v = random_normal({n, 1}, random);
  for (index_t i = 0; i < n; ++i) v(i, 0) = (i < loud ? 100 : 1) * (1 + 0.01 * v(i, 0));
  return result_of({0}, "bimap", {filled({1, 1}, 1), v});
}

/// [[0, c], [c, 0]]
values hollow(double c) {
  values x({2, 2});
  x(0, 1) = x(1, 0) = c;
  return x;
}

}  // namespace

TEST_CASE("a default floor is 1e-4 of the diagonal's mean magnitude, in any units") {
  const backend on{GENERATE(0, 1)};
  const index_t count = GENERATE(1, 9);
  const double unit = GENERATE(1e-120, 1e-12, 1.0, 1e6);
  const std::string name = GENERATE("reeig", "logeig");
  generator random(1);
  for (const values& given : {with_spectrum({0, 0, 1e-5, 1, 3}, random),
                              with_spectrum({-2, -1, 0.5, 3}, random), values({3, 3})}) {
    const values x = scaled(given, unit);
    CAPTURE(on.threads, count, unit, name, x.size(0));
    CHECK(relative_error(result_of(on, name, {tiled(x, count)}),
                         result_of(on, name, {tiled(x, count)}, {.eps = nominal_floor_of(x)})) <
          1e-14);
  }
}

TEST_CASE("by default logeig is logm of a positive definite matrix, whatever lies beside it") {
  const backend on{GENERATE(0, 1)};
  generator random(2);
  const values x = tiled(with_spectrum({1e-22, 1e-17, 1e-12, 3e-12}, random), 9);
  const values dy = random_normal(x.sizes(), random);
  const values y = result_of(on, "logm", {x});
  const values dx = gradients_of(on, "logm", dy, {x})[0];
  x(8, 0, 0) = -1e-12;
  const auto good = [](const values& all) { return all.slice(0, 0, 8); };
  const values floored = result_of(on, "logeig", {x});
  CHECK(same_bits(good(floored), good(y)));
  CHECK(std::isfinite(dot(floored, floored)));
  CHECK(same_bits(good(gradients_of(on, "logeig", dy, {x})[0]), good(dx)));
  CHECK(relative_error(good(result_of(on, "reeig", {x})), good(x)) > 1e-5);
}

TEST_CASE("the gradient of a default floor follows the diagonal") {
  const backend on{GENERATE(0, 1)};
  const index_t count = GENERATE(1, 9);
  const std::string name = GENERATE("reeig", "logeig");
  generator random(3);
  const values x = tiled(with_spectrum({-2, -1, 0.5, 3}, random), count);
  check_gradients(on, {name, "s"}, {x}, random);

  // By Euler's theorem, for reeig(c x) = c reeig(x) and logeig(c x) = logeig(x) + ln c I. The
  // second holds a floor that has been doubled.
  for (const values& one : {with_spectrum({0, 0, 1, 2}, random),
                            moved(hollow(1), 1e-13, with_spectrum({1, 2}, random))}) {
    const values batch = tiled(one, count);
    const values identity = result_of(on, "expm", {values(batch.sizes())});
    const double slope = dot(gradients_of(on, name, identity, {batch})[0], batch);
    const values along = name == "reeig" ? result_of(on, name, {batch}) : identity;
    CHECK(std::abs(slope / dot(identity, along) - 1) < 1e-9);
  }
}

TEMPLATE_TEST_CASE("what a default floor returns is positive definite in its dtype", "", float,
                   double) {
  const backend on{GENERATE(0, 1)};
  const index_t count = GENERATE(1, 5);
  generator random(4);
  for (const values& x : {rank_one(22, 0, random), rank_one(100, 2, random), hollow(1e20),
                          scaled(rank_one(3, 0, random), 1e-42), values({3, 3})}) {
    CAPTURE(on.threads, count, x.size(0));
    const placed<TestType> y(tiled(x, count));
    calls<TestType>::forward(on, "reeig", {y}, {y});
    CHECK_NOTHROW(calls<TestType>::forward(on, "logm", {y}, {y}));
  }
}

TEST_CASE("a default floor is not raised where f32 does not need it") {
  generator random(5);
  const backend on{GENERATE(0, 1)};
  // A loud channel and its copy, beside uncorrelated ones. No cheap bound clears its floor.
  const values copied({100, 100});
  for (index_t i = 2; i < 100; ++i) copied(i, i) = 1;
  for (index_t i = 0; i < 4; ++i) copied(i / 2, i % 2) = 1e4;
  for (const values& given : {rank_one(64, 0, random), copied}) {
    const placed<float> y(given);
    const values x = values_of(y);
    calls<float>::forward(on, "logeig", {y}, {y});
    CHECK(relative_error(y, result_of(on, "logeig", {x}, {.eps = nominal_floor_of(x)})) < 1e-6);
  }
}

TEST_CASE("a spectrum has the default floor of its matrix") {
  const backend on{GENERATE(0, 1)};
  const std::string name = GENERATE("reeig", "logeig");
  generator random(6);
  for (const values& x : {with_spectrum({-2e-12, -1e-12, 1e-12, 3e-12}, random),
                          with_spectrum({1e-7, 1, 2}, random), hollow(3)}) {
    const values dy = random_normal(x.sizes(), random);
    const values eigenvalues({x.size(0)});
    const values vectors(x.sizes());
    const values out = filled(x.sizes(), nan);
    f64::forward(on, "eigh", {x}, {eigenvalues, vectors});
    f64::forward(on, name, {eigenvalues, vectors}, {out});
    CHECK(relative_error(out, result_of(on, name, {x})) < 1e-13);
    f64::backward(on, name, dy, {eigenvalues, vectors}, {out});
    CHECK(relative_error(out, gradients_of(on, name, dy, {x})[0]) < 1e-13);
  }
}

}  // namespace test::spd
