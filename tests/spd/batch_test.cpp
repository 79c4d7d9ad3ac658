// How the SPD calls treat batches: layouts, broadcasting, threads, bad matrices and refusals.
#include <deque>

#include "gradkern/spd.hpp"
#include "spd/operations.hpp"
#include "support/refusal.hpp"

namespace test::spd {
namespace {

using gk::spd_status;

values with_nan_above_diagonal(values x) {
  const index_t n = x.size(-1);
  for (index_t i = 0; i < x.size(); ++i) {
    if (i % n > i / n % n) x.data()[i] = nan;
  }
  return x;
}

template <class T>
spd_status status_of(backend on, const char* name, const values& x) {
  const placed<T> y(x);
  spd_status status{};
  calls<T>::forward(on, name, {y}, {y}, {.status = gk::view(&status, {})});
  return status;
}

}  // namespace

TEMPLATE_TEST_CASE("SPD calls match the reference in any strides, from the lower triangle", "",
                   float, double) {
  const double tolerance = sizeof(TestType) == 4 ? 1e-6 : 1e-11;
  const index_t n = GENERATE(1, 3, 8, 13, 19, 37);
  const arrangement how = GENERATE(from_range(arrangements));
  generator random(1);
  for (const operation& op : operations) {
    CAPTURE(op.name, n);
    const auto in = random_inputs(op, {2, 2}, n, random, 1);
    const values dy = random_normal(result_shape(op.name, in), random);
    std::deque<placed<TestType>> given;
    std::deque<placed<TestType>> gradients;
    for (std::size_t k = 0; k < in.size(); ++k) {
      given.emplace_back(op.inputs[k] == 'w' ? in[k] : with_nan_above_diagonal(in[k]), how);
      gradients.emplace_back(filled(in[k].sizes(), nan), how);
    }
    const placed<TestType> y(filled(dy.sizes(), nan), how);
    calls<TestType>::forward({2}, op.name, {given.begin(), given.end()}, {y});
    CHECK(relative_error(y, result_of({0}, op.name, in)) < tolerance);
    CHECK(y.surroundings_intact());
    if (op.name != "spd_distance") CHECK(is_symmetric(values_of(y)));
    calls<TestType>::backward({2}, op.name, placed<TestType>(dy, how), {given.begin(), given.end()},
                              {gradients.begin(), gradients.end()});
    const auto expected = gradients_of({0}, op.name, dy, in);
    for (std::size_t k = 0; k < in.size(); ++k) {
      CHECK(relative_error(gradients[k], expected[k]) < tolerance);
      CHECK(gradients[k].surroundings_intact());
    }
  }
}

TEST_CASE("with symmetrize, both triangles of each symmetric input count") {
  const backend on{GENERATE(0, 2)};
  generator random(11);
  const auto skewed = [&](values x) {
    const values noise = random_normal(x.sizes(), random);
    for (index_t b = 0; b < x.size(0); ++b) {
      for (index_t i = 0; i < x.size(1); ++i) {
        for (index_t j = 0; j < x.size(2); ++j) x(b, i, j) += noise(b, i, j) - noise(b, j, i);
      }
    }
    return x;
  };
  std::vector<operation> all = operations;
  all.insert(all.end(), tools.begin(), tools.end());
  for (const operation& op : all) {
    CAPTURE(op.name);
    const std::vector<values> in = random_inputs(op, {5}, 4, random);
    std::vector<values> given = in;
    for (std::size_t k = 0; k < in.size(); ++k) {
      if (op.inputs[k] == 'p' || op.inputs[k] == 's') given[k] = skewed(in[k]);
    }
    const values y = result_of(on, op.name, in);
    CHECK(relative_error(result_of(on, op.name, given, {.symmetrize = true}), y) < 1e-11);
    const values dy = random_normal(y.sizes(), random);
    CHECK(relative_error(gradients_of(on, op.name, dy, given, {.symmetrize = true})[0],
                         gradients_of(on, op.name, dy, in)[0]) < 1e-10);
  }
  const values x = random_matrices('p', {5}, 4, random);
  const placed<double> expected(values({4, 4}));
  const placed<double> mean(values({4, 4}));
  f64::mean(on, {placed<double>(x)}, expected);
  f64::mean(on, {placed<double>(skewed(x))}, mean, {.symmetrize = true});
  CHECK(relative_error(mean, values_of(expected)) < 1e-11);
}

TEST_CASE("SPD results have the same bits on 1, 2 and 3 threads") {
  const index_t n = GENERATE(3, 23);
  generator random(2);
  for (const operation& op : operations) {
    CAPTURE(op.name, n);
    // Enough matrices that a summed gradient takes several waves.
    const auto in =
        random_inputs(op, {n == 3 ? 4001 : 101}, n, random, op.inputs.size() > 1 ? 0 : 1);
    const values y = result_of({1}, op.name, in);
    const auto gradients = gradients_of({1}, op.name, y, in);
    for (const int threads : {2, 3}) {
      CHECK(same_bits(result_of({threads}, op.name, in), y));
      const auto again = gradients_of({threads}, op.name, y, in);
      for (std::size_t k = 0; k < in.size(); ++k) CHECK(same_bits(again[k], gradients[k]));
    }
  }
}

TEST_CASE("leading axes broadcast, and their gradients are summed") {
  const backend on{GENERATE(0, 2)};
  generator random(3);
  const values a = random_matrices('p', {2, 1}, 3, random);
  const values b = random_matrices('p', {3}, 3, random);
  const values dy = random_normal({2, 3}, random);
  const values d = result_of(on, "spd_distance", {a, b});
  const auto gradients = gradients_of(on, "spd_distance", dy, {a, b});
  const values da(a.sizes());
  const values db(b.sizes());
  for (index_t i = 0; i < 2; ++i) {
    for (index_t j = 0; j < 3; ++j) {
      const std::vector pair{values_of(a.slice(0, i, i + 1)), values_of(b.slice(0, j, j + 1))};
      CHECK(std::abs(result_of(on, "spd_distance", pair)(0, 0) / d(i, j) - 1) < 1e-13);
      const auto terms = gradients_of(on, "spd_distance", filled({1, 1}, dy(i, j)), pair);
      for (index_t k = 0; k < 9; ++k) {
        da.flat(9 * i + k) += terms[0].flat(k);
        db.flat(9 * j + k) += terms[1].flat(k);
      }
    }
  }
  CHECK(relative_error(gradients[0], da) < 1e-13);
  CHECK(relative_error(gradients[1], db) < 1e-13);
}

TEST_CASE("an empty batch gives shared inputs a gradient of zero") {
  const backend on{GENERATE(0, 2)};
  generator random(4);
  for (const operation& op : operations) {
    const auto in = random_inputs(op, {0}, 3, random, 1);
    const auto gradients = gradients_of(on, op.name, result_of(on, op.name, in), in);
    if (in.size() > 1) CHECK(same_bits(gradients[1], values(in[1].sizes())));
  }
  CHECK(result_of(on, "spd_distance", {values({0, 0}), values({0, 0})})() == 0);
}

TEST_CASE("spectral functions run in place, and from a spectrum") {
  const backend on{GENERATE(0, 2)};
  generator random(5);
  for (const operation& op : operations) {
    if (op.inputs.size() > 1) continue;
    CAPTURE(op.name);
    const auto in = random_inputs(op, {40}, 4, random);
    const values y = result_of(on, op.name, in);
    const values dx = gradients_of(on, op.name, y, in)[0];
    const values eigenvalues({40, 4});
    const values vectors(y.sizes());
    const values out = values_of(in[0]);
    f64::forward(on, op.name, {out}, {out});
    CHECK(same_bits(out, y));
    f64::backward(on, op.name, out, {in[0]}, {out});
    CHECK(same_bits(out, dx));
    f64::forward(on, "eigh", {in[0]}, {eigenvalues, vectors});
    if (op.name == "reeig") continue;  // its default floor comes from the diagonal
    f64::forward(on, op.name, {eigenvalues, vectors}, {out});
    CHECK(same_bits(out, y));
    f64::backward(on, op.name, y, {eigenvalues, vectors}, {out});
    CHECK(same_bits(out, dx));
  }
}

TEST_CASE("one bad matrix does not spoil its batch") {
  const backend on{GENERATE(0, 3)};
  const spd_status cause = GENERATE(spd_status::non_finite, spd_status::not_positive_definite);
  generator random(6);
  for (const operation& op : operations) {
    for (std::size_t k = 0; k < op.inputs.size() && op.name != "bimap"; ++k) {
      const bool must_be_definite =
          op.inputs[k] == 'p' && op.name != "logeig" && (op.name != "spd_batch_norm" || k > 0);
      if (cause == spd_status::not_positive_definite && !must_be_definite) continue;
      CAPTURE(op.name, k);
      auto in = random_inputs(op, {90}, 3, random);
      const values good = result_of(on, op.name, in);
      const values expected = result_of(on, op.name, in);
      const values expected_gradient = gradients_of(on, op.name, good, in)[0];
      for (const index_t bad : {41, 77}) {
        in[k](bad, 1, 1) = cause == spd_status::non_finite ? inf : -1;
        for (const values* x : {&expected, &expected_gradient}) {
          for_each_element(x->slice(0, bad, bad + 1), [](double& element) { element = nan; });
        }
      }
      const gk::tensor<spd_status> status({90});
      CHECK(same_bits(result_of(on, op.name, in, {.status = status}), expected));
      CHECK(std::count(status.begin(), status.end(), spd_status::ok) == 88);
      CHECK(status(77) == cause);
      CHECK(
          same_bits(gradients_of(on, op.name, good, in, {.status = status})[0], expected_gradient));
      const values y(good.sizes());
      try {
        f64::forward(on, op.name, {in.begin(), in.end()}, {y});
        FAIL("nothing was thrown");
      } catch (const gk::numeric_error& error) {
        CHECK(error.index() == 41);
        CHECK(error.cause() == cause);
        const std::string what = error.what();
        CHECK(what.find("at index [41]") != std::string::npos);
        if (cause != spd_status::non_finite) CHECK(what.find("shrinkage") != std::string::npos);
      }
      CHECK(same_bits(y, expected));
    }
  }
}

TEMPLATE_TEST_CASE("rank-deficient matrices are not positive definite, whatever their rounding", "",
                   float, double) {
  const backend on{GENERATE(0, 1)};
  generator random(7);
  for (int trial = 0; trial < 100; ++trial) {
    const values x = with_spectrum({0, 1e-12, 2e-12, 3e-12, 5e-12, 8e-12}, random);
    CHECK(status_of<TestType>(on, "logm", x) == spd_status::not_positive_definite);
    CHECK(status_of<TestType>(on, "sqrtm", x) == spd_status::ok);
    const placed<TestType> given(x);
    const placed<TestType> y(x);
    const placed<TestType> eigenvalues(values({6}));
    const placed<TestType> good(with_spectrum({1, 1, 1, 1, 1, 1}, random));
    using call = calls<TestType>;
    CHECK_THROWS_AS(call::forward(on, "log_map", {good, given}, {y}), gk::numeric_error);
    CHECK_THROWS_AS(call::backward(on, "sqrtm", good, {given}, {y}), gk::numeric_error);
    CHECK_NOTHROW(call::forward(on, "log_map", {good, given}, {y}, {.eps = 1e-16}));
    call::forward(on, "eigh", {given}, {eigenvalues, y});
    CHECK_THROWS_AS(call::forward(on, "logm", {eigenvalues, y}, {y}), gk::numeric_error);
  }
  const double marginal = sizeof(TestType) == 4 ? 1e-6 : 1e-13;
  CHECK(status_of<TestType>(on, "logm", with_spectrum({marginal, 1, 1, 1}, random)) ==
        spd_status::ok);
  CHECK(status_of<TestType>(on, "sqrtm", with_spectrum({-1e-4, 1}, random)) ==
        spd_status::not_positive_definite);
  CHECK(status_of<TestType>(on, "logm", values({3, 3})) == spd_status::not_positive_definite);
}

TEST_CASE("a bad shared base fails every matrix that uses it, and no other") {
  generator random(10);
  const values base = random_matrices('p', {2, 1}, 3, random);
  base(0, 0, 2, 2) = 0;
  const std::vector in{base, random_matrices('p', {3}, 3, random)};
  const gk::tensor<spd_status> status({2, 3});
  const values dy = random_normal({2, 3, 3, 3}, random);
  const values dbase = gradients_of({GENERATE(0, 2)}, "log_map", dy, in, {.status = status})[0];
  CHECK(std::count(status.begin(), status.begin() + 3, spd_status::not_positive_definite) == 3);
  CHECK(std::count(status.begin() + 3, status.end(), spd_status::ok) == 3);
  CHECK(all_nan(dbase.slice(0, 0, 1)));
  CHECK(std::isfinite(dot(dbase.slice(0, 1, 2), dbase.slice(0, 1, 2))));
}

TEST_CASE("a spectrum that overflows is a failed decomposition") {
  CHECK(status_of<double>({GENERATE(0, 1)}, "reeig", filled({3, 3}, 1e308)) ==
        spd_status::decomposition_failed);
}

TEST_CASE("bad SPD calls are refused before they write") {
  const backend on{GENERATE(0, 1)};
  generator random(9);
  const values x = random_matrices('p', {2}, 3, random);
  const values y = filled({2, 3, 3}, 7);
  const values other({3, 3, 3});
  const values small({2, 2, 2});
  const values wide({2, 3, 4});
  const values row({3});
  const gk::tensor<spd_status> status({3});
  const auto forward = [&](const char* name, const f64::inputs& in, const f64::outputs& out,
                           std::initializer_list<const char*> phrases,
                           const gk::spd_params& params = {}) {
    check_refused(
        y, [&] { f64::forward(on, name, in, out, params); }, phrases);
  };
  forward("logm", {row}, {y}, {"logm: x is [3]", "two axes"});
  forward("logm", {wide}, {y}, {"x is [2, 3, 4]", "square"});
  forward("logm", {other}, {y}, {"y is [2, 3, 3]", "[3, 3, 3]"});
  forward("logm", {row, x}, {y}, {"values is [3]", "[2, 3]"});
  forward("logm", {gk::view<double>(nullptr, x.sizes())}, {y}, {"null"});
  forward("logm", {x}, {y}, {"status is [3]", "[2]"}, {.status = status});
  for (const double eps : {0.0, -1.0, nan, inf}) forward("logeig", {x}, {y}, {"eps is"}, {eps});
  forward("expm", {x}, {y}, {"eps is -1"}, {-1.0});
  forward("eigh", {x}, {row, y}, {"values is [3]", "[2, 3]"});
  forward("eigh", {x}, {gk::view(y.data(), {2, 3}), y}, {"vectors overlaps values"});
  forward("logm", {gk::view(y.data(), {2, 3, 3}, {9, 1, 3})}, {y}, {"y overlaps x"});
  forward("logm", {x}, {gk::view(y.data(), {2, 3, 3}, {0, 3, 1})}, {"overlaps itself"});
  forward("log_map", {x, y}, {y}, {"v overlaps x"});
  forward("log_map", {x, small}, {y}, {"x is [2, 2, 2]", "[..., 3, 3]"});
  forward("exp_map", {x, other}, {y}, {"v is [3, 3, 3]", "broadcast with [2]"});
  forward("bimap", {x, wide}, {y}, {"w is [2, 3, 4]", "[m, 3]"});
  forward("spd_distance", {x, x}, {y}, {"d is [2, 3, 3]", "[2]"});
  check_refused(y, [&] { f64::backward(on, "logm", other, {x}, {y}); }, {"dy is [3, 3, 3]"});
  check_refused(y, [&] { f64::backward(on, "powm", x, {x}, {y, row}); }, {"dexponent is [3]"});
  check_refused(y,
                [&] {
                  f64::backward(on, "log_map", x, {x, x}, {y, small});
                },
                {"dx is [2, 2, 2]"});
  check_refused(y, [&] { f64::backward(on, "log_map", x, {x, x}, {y, y}); }, {"dx overlaps dbase"});
  check_refused(y, [&] { gk::powm(gk::reference{}, x, inf, y); }, {"exponent is inf"});
}

}  // namespace test::spd
