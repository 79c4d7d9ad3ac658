// Covariances from signals: their values, gradients, layouts and refusals.
#include <cmath>

#include "spd/operations.hpp"
#include "spd/slopes.hpp"
#include "support/refusal.hpp"

namespace test::spd {
namespace {

constexpr auto to_diagonal = gk::shrinkage_target::diagonal;

const std::vector<gk::covariance_params> settings{
    {},
    {.shrinkage = 0.3, .unbiased = true},
    {.shrinkage = gk::ledoit_wolf},
    {.shrinkage = gk::ledoit_wolf, .assume_centered = true, .unbiased = true},
    {.shrinkage = gk::oas},
    {.shrinkage = gk::oas, .assume_centered = true},
    {.shrinkage = 0.3, .target = to_diagonal},
    {.shrinkage = gk::ledoit_wolf, .target = to_diagonal},
    {.shrinkage = gk::ledoit_wolf, .assume_centered = true, .target = to_diagonal},
    {.shrinkage = gk::oas, .unbiased = true, .target = to_diagonal}};

/// Channels of unequal power and mean, so that an estimated shrinkage is neither 0 nor 1.
values signals(index_t trials, index_t channels, index_t samples, generator& random) {
  values x = random_normal({trials, channels, samples}, random);
  for (index_t i = 0; i < x.size(); ++i) {
    const auto channel = static_cast<double>(i / samples % channels);
    x.data()[i] = static_cast<float>(x.data()[i] * (1 + channel * channel) + channel);
  }
  return x;
}

values covariance_of(backend on, const values& x, const gk::covariance_params& params = {}) {
  values y = filled(result_shape("covariance", {x}), nan);
  f64::covariance(on, x, y, {}, params);
  return y;
}

values gradient_of(backend on, const values& dy, const values& x,
                   const gk::covariance_params& params) {
  values dx = filled(x.sizes(), nan);
  f64::covariance_backward(on, dy, x, dx, params);
  return dx;
}

}  // namespace

TEST_CASE("covariance gives scikit-learn's values") {
  const backend on{GENERATE(0, 1)};
  const double data[]{1, 4, -2, 0, 3, 7, -5, 2, 2, 9, -3, 1, 5, 12, -8, 0, 0, 1, 1, -1, 0, 2, 0, 1};
  const gk::view x(data, {3, 8});
  // From version 1.9: the amount, y(0, 0) and y(1, 0), for the first `settings`.
  const double expected[][3]{{0.0, 11.9375, 20.0625},
                             {0.3, 15.107142857142858, 16.05},
                             {0.2582801001091842, 13.040571260882974, 14.880755491559494},
                             {0.2779518013473492, 17.016867436270566, 18.876402907633583},
                             {0.3495219053831137, 13.430249804240383, 13.050216773251282},
                             {0.3487305771615988, 15.243652885807993, 14.89778804742843}};
  for (std::size_t k = 0; k < std::size(expected); ++k) {
    const values y({3, 3});
    const values amount = filled({}, nan);
    f64::covariance(on, x, y, amount, settings[k]);
    const double got[]{amount(), y(0, 0), y(1, 0)};
    CAPTURE(k);
    CHECK(relative_error(gk::view(got, {3}), gk::view(expected[k], {3})) < 1e-14);
  }
}

TEST_CASE("the gradient of covariance matches finite differences") {
  const backend on{GENERATE(0, 2)};
  const index_t channels = GENERATE(1, 4);
  const index_t samples = GENERATE(2, 3, 30);
  generator random(1);
  const values x = signals(2, channels, samples, random);
  const values dy = random_normal({2, channels, channels}, random);
  for (const gk::covariance_params& params : settings) {
    check_slope(x, gradient_of(on, dy, x, params), 'w', random,
                [&](const values& changed) { return dot(dy, covariance_of(on, changed, params)); });
  }
}

TEST_CASE("shrinking towards the diagonal is shrinking the correlations, in any channel's units") {
  const backend on{GENERATE(0, 2)};
  const gk::shrinkage rule = GENERATE(gk::shrinkage(0.3), gk::ledoit_wolf, gk::oas);
  generator random(6);
  const values x = random_normal({4, 500}, random);
  for (index_t t = 0; t < 500; ++t) x(1, t) += 0.3 * x(0, t);
  const values s = covariance_of(on, x);
  const values standard(x.sizes());
  const values mixed(x.sizes());
  const auto unit = [](index_t c) { return c % 2 == 0 ? 1e-5 : 1e-13; };
  for (index_t i = 0; i < x.size(); ++i) {
    standard.flat(i) = x.flat(i) / std::sqrt(s(i / 500, i / 500));
    mixed.flat(i) = standard.flat(i) * unit(i / 500);
  }
  const values expected({4, 4});
  const values y({4, 4});
  const values expected_amount({});
  const values amount({});
  f64::covariance(on, standard, expected, expected_amount, {rule});
  const gk::covariance_params params{.shrinkage = rule, .target = to_diagonal};
  f64::covariance(on, mixed, y, amount, params);
  for (index_t i = 0; i < 16; ++i) y.flat(i) /= unit(i / 4) * unit(i % 4);
  CHECK(relative_error(y, expected) < 1e-13);
  CHECK((amount() > 0 && amount() < 1 && std::abs(amount() / expected_amount() - 1) < 1e-11));

  const values dy = random_normal({4, 4}, random);
  check_slope(x, gradient_of(on, dy, x, params), 'w', random,
              [&](const values& changed) { return dot(dy, covariance_of(on, changed, params)); });

  // A flat channel stays flat, and has no part in the amount.
  for (index_t t = 0; t < 500; ++t) mixed(3, t) = 7;
  f64::covariance(on, mixed, y, amount, params);
  f64::covariance(on, mixed.slice(0, 0, 3), values({3, 3}), expected_amount, params);
  CHECK((y(3, 3) == 0 && std::abs(amount() / expected_amount() - 1) < 1e-11));
  const values dx = gradient_of(on, dy, mixed, params);
  CHECK(std::isfinite(dot(dx, dx)));
}

TEMPLATE_TEST_CASE("covariance matches the reference in any strides", "", float, double) {
  const double tolerance = sizeof(TestType) == 4 ? 1e-7 : 1e-13;
  const index_t channels = GENERATE(0, 1, 5, 9, 16, 35);
  const index_t samples = GENERATE(7, 384, 1001);
  generator random(2);
  const values x = signals(3, channels, samples, random);
  const values dy = random_normal({3, channels, channels}, random);
  for (const gk::covariance_params& params : settings) {
    const values expected_y = covariance_of({0}, x, params);
    const values expected_dx = gradient_of({0}, dy, x, params);
    for (const arrangement how : arrangements) {
      const placed<TestType> given(x, how);
      const placed<TestType> y(filled(dy.sizes(), nan), how);
      const placed<TestType> dx(filled(x.sizes(), nan), how);
      calls<TestType>::covariance({2}, given, y, {}, params);
      calls<TestType>::covariance_backward({2}, placed<TestType>(dy, how), given, dx, params);
      CHECK(relative_error(y, expected_y) < tolerance);
      CHECK(relative_error(dx, expected_dx) < tolerance);
      CHECK(is_symmetric(values_of(y)));
      CHECK((y.surroundings_intact() && dx.surroundings_intact()));
    }
  }
}

TEST_CASE("covariance depends on neither the units, an offset nor the threads") {
  const backend on{GENERATE(0, 3)};
  generator random(3);
  const values x = signals(7, 4, 500, random);
  const values integers = random_integers(x.sizes(), random, 100);
  const values offset = moved(integers, 1e15, filled(x.sizes(), 1));
  const values dy = random_normal({7, 4, 4}, random);
  for (const gk::covariance_params& params : settings) {
    const values y = covariance_of(on, x, params);
    const values dx = gradient_of(on, dy, x, params);
    for (const double unit : {1e-14, 1e12, 1e-140, 1e140}) {
      const values big = scaled(x, unit);
      CHECK(relative_error(scaled(covariance_of(on, big, params), 1 / unit / unit), y) < 1e-13);
      CHECK(relative_error(scaled(gradient_of(on, dy, big, params), 1 / unit), dx) < 1e-13);
    }
    if (on.threads > 0) CHECK(same_bits(covariance_of({1}, x, params), y));
    if (params.assume_centered) continue;
    CHECK(same_bits(covariance_of(on, offset, params), covariance_of(on, integers, params)));
  }
}

TEST_CASE("a rank-deficient recording is caught, and shrinkage mends it") {
  const backend on{GENERATE(0, 1)};
  const index_t samples = GENERATE(3, 1000, 100000);
  generator random(4);
  const values x = random_normal({6, 3, samples}, random);
  for (index_t t = 0; t < samples; ++t) {
    x(0, 1, t) = 0.1;  // a flat channel
    for (index_t trial = 1; trial < 6; ++trial) {
      const double average = (x(trial, 0, t) + x(trial, 1, t) + x(trial, 2, t)) / 3;
      for (index_t c = 0; c < 3; ++c) x(trial, c, t) -= average;
    }
  }
  const gk::tensor<gk::spd_status> status({6});
  result_of(on, "logm", {covariance_of(on, x)}, {.status = status});
  CHECK(std::count(status.begin(), status.end(), gk::spd_status::not_positive_definite) == 6);
  for (const gk::shrinkage rule : {gk::shrinkage(0.01), {gk::ledoit_wolf}, {gk::oas}}) {
    CHECK_NOTHROW(result_of(on, "logm", {covariance_of(on, x, {rule})}));
  }
}

TEST_CASE("a trial that is not finite spoils only its own covariance") {
  const backend on{GENERATE(0, 2)};
  generator random(5);
  const values x = signals(5, 3, 600, random);
  const values dy = random_normal({5, 3, 3}, random);
  const double bad = GENERATE(nan, inf);
  const index_t sample = GENERATE(0, 599);
  for (gk::covariance_params params : settings) {
    const values expected = covariance_of(on, x, params);
    for_each_element(expected.slice(0, 3, 4), [](double& element) { element = nan; });
    const values spoilt = values_of(x);
    spoilt(3, 2, sample) = bad;
    CHECK_THROWS_WITH(covariance_of(on, spoilt, params),
                      "covariance: x at index [3] holds a NaN or an infinity. Mend or remove it. "
                      "A status view lists every bad matrix");
    const gk::tensor<gk::spd_status> status({5});
    params.status = status;
    CHECK(same_bits(covariance_of(on, spoilt, params), expected));
    CHECK(status(3) == gk::spd_status::non_finite);
    CHECK(all_nan(gradient_of(on, dy, spoilt, params).slice(0, 3, 4)));
  }
}

TEST_CASE("bad calls of covariance are refused before they write") {
  const backend on{GENERATE(0, 1)};
  const values x({2, 3, 5});
  const values y = filled({2, 3, 3}, 7);
  const gk::tensor<gk::spd_status> status({3});
  const auto refused = [&](const values& given, const gk::covariance_params& params,
                           const char* phrase) {
    check_refused(y, [&] { f64::covariance(on, given, y, {}, params); }, {phrase});
  };
  refused(values({5}), {}, "x is [5]");
  refused(values({2, 3, 0}), {}, "samples 1 or more");
  refused(values({2, 3, 1}), {.unbiased = true}, "samples 2 or more");
  refused(values({2, 4, 5}), {}, "y is [2, 3, 3], but must be [2, 4, 4]");
  for (const double amount : {-0.1, 1.5, nan}) refused(x, {amount}, "must be from 0 to 1");
  refused(x, {.status = status}, "status is [3]");
  refused(y, {}, "y overlaps x");
  check_refused(y, [&] { f64::covariance(on, x, y, values({3})); }, {"amounts is [3]"});
  check_refused(y, [&] { f64::covariance_backward(on, x, y, y); }, {"dy is [2, 3, 5]"});
  check_refused(y, [&] { f64::covariance_backward(on, values_of(y), x, y); }, {"dx is [2, 3, 3]"});
}

}  // namespace test::spd
