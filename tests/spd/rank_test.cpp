// What rank-deficient data needs: sample weights, shrinking a given matrix, and the shared
// subspace.
#include <cmath>

#include "spd/dispatch.hpp"
#include "spd/slopes.hpp"
#include "support/refusal.hpp"

namespace test::spd {
namespace {

constexpr auto own_diagonal = gk::shrinkage_target::diagonal;

const std::vector<gk::covariance_params> weighted_settings{
    {},
    {.shrinkage = 0.3, .unbiased = true},
    {.shrinkage = gk::ledoit_wolf, .unbiased = true},
    {.shrinkage = gk::ledoit_wolf, .assume_centered = true},
    {.shrinkage = gk::oas, .unbiased = true},
    {.shrinkage = gk::ledoit_wolf, .target = own_diagonal},
    {.shrinkage = gk::oas, .assume_centered = true, .target = own_diagonal}};

/// Correlated channels of unequal power, so that an estimated shrinkage is neither 0 nor 1.
values recording(index_t trials, index_t channels, index_t samples, generator& random) {
  values x = random_normal({trials, channels, samples}, random);
  for (index_t i = 0; i < x.size(); ++i) {
    const index_t channel = i / samples % channels;
    const double common = x.flat(i - channel * samples);
    x.flat(i) = static_cast<float>(x.flat(i) * static_cast<double>(1 + channel) + common + 1);
  }
  return x;
}

/// From 0 to 3, and 0 for the first sample.
values whole_weights(const gk::shape& sizes) {
  values weights(sizes);
  for (index_t i = 0; i < weights.size(); ++i) {
    weights.flat(i) = static_cast<double>(i % sizes[-1] * (1 + i / sizes[-1] * 2) % 4);
  }
  return weights;
}

/// The result of a weighted call, and its gradients.
struct weighted_passes {
  weighted_passes(backend where, const values& dy, const values& x, const values& weights,
                  const gk::covariance_params& params)
      : y(filled(dy.sizes(), nan)),
        dx(filled(x.sizes(), nan)),
        dweights(filled({x.size(0), x.size(2)}, nan)) {
    dispatch(where, [&](const auto& on) {
      gk::weighted_covariance(on, x, weights, y, params);
      gk::weighted_covariance_backward(on, dy, x, weights, dx, dweights, params);
    });
  }

  values y;
  values dx;
  values dweights;
};

values shrunk(backend where, const values& x, gk::scalar_input<double> amount,
              const gk::shrink_params& params) {
  values y = filled(x.sizes(), nan);
  dispatch(where, [&](const auto& on) { gk::shrink(on, x, amount, y, params); });
  return y;
}

/// Covariances of 4 sources, on 7 channels of which the last is flat.
values on_sensors(const values& sources, const std::vector<double>& units, generator random) {
  const values mixing = random_normal({7, 4}, random);
  for (index_t i = 0; i < mixing.size(); ++i) {
    mixing.flat(i) *= i / 4 == 6 ? 0 : units[static_cast<std::size_t>(i / 4) % units.size()];
  }
  return result_of(reference, "bimap", {sources, mixing});
}

}  // namespace

TEST_CASE("whole weights are repeated samples, and a masked sample may hold anything") {
  const backend on{GENERATE(0, 2)};
  const index_t samples = GENERATE(7, 401);
  generator random(1);
  const values x = recording(1, 4, samples, random);
  const values dy = random_normal({1, 4, 4}, random);
  const values weights = whole_weights({samples});
  std::vector<index_t> sources;
  for (index_t t = 0; t < samples; ++t)
    sources.insert(sources.end(), static_cast<std::size_t>(weights(t)), t);
  const values repeated({1, 4, std::ssize(sources)});
  const auto source_of = [&](index_t i) {
    return i / repeated.size(2) * samples + sources[static_cast<std::size_t>(i % repeated.size(2))];
  };
  for (index_t i = 0; i < repeated.size(); ++i) repeated.flat(i) = x.flat(source_of(i));
  x(0, 1, 0) = nan;
  x(0, 2, 4) = 1e300;
  for (const gk::covariance_params& params : weighted_settings) {
    const values y(dy.sizes());
    const values drepeated(repeated.sizes());
    const values dx = filled(x.sizes(), 0);
    f64::covariance(on, repeated, y, {}, params);
    f64::covariance_backward(on, dy, repeated, drepeated, params);
    for (index_t i = 0; i < repeated.size(); ++i) dx.flat(source_of(i)) += drepeated.flat(i);
    const weighted_passes found(on, dy, x, weights, params);
    CHECK(relative_error(found.y, y) < 1e-13);
    CHECK(relative_error(found.dx, dx) < 1e-13);
    CHECK((found.dx(0, 1, 0) == 0 && found.dweights(0, 0) == 0 && found.dweights(0, 4) == 0));
  }
}

TEST_CASE("the gradient of the weights matches finite differences, and at 0 is that of a rise") {
  const backend on{GENERATE(0, 2)};
  generator random(2);
  const values x = recording(2, 4, 30, random);
  const values dy = random_normal({2, 4, 4}, random);
  const values masking = scaled(whole_weights({2, 30}), 0.7);
  const values weights = moved(masking, 0.1, filled({2, 30}, 1));
  for (const gk::covariance_params& params : weighted_settings) {
    const auto at = [&](const values& given) { return weighted_passes(on, dy, x, given, params); };
    check_slope(weights, at(weights).dweights, 'w', random,
                [&](const values& changed) { return dot(dy, at(changed).y); });
    const values risen = moved(masking, 1e-12, filled({2, 30}, 1));
    CHECK(relative_error(at(masking).dweights, at(risen).dweights) < 1e-10);
    const values alone = filled({2, 30}, nan);
    dispatch(on, [&](const auto& where) {
      gk::weighted_covariance_backward(where, dy, x, weights, {}, alone, params);
    });
    CHECK(same_bits(alone, at(weights).dweights));
  }
}

TEMPLATE_TEST_CASE("weighted covariance matches the reference in any strides", "", float, double) {
  using T = TestType;
  const double tolerance = sizeof(T) == 4 ? 1e-7 : 1e-12;
  const index_t channels = GENERATE(0, 1, 17);
  const bool shared = GENERATE(false, true);
  generator random(3);
  const values x = recording(3, channels, 403, random);
  const values dy = random_integers({3, channels, channels}, random, 9);
  const values weights = whole_weights({shared ? 1 : 3, 403});
  const gk::covariance_params params{.shrinkage = gk::ledoit_wolf, .unbiased = true};
  const weighted_passes expected(reference, dy, x, weights, params);
  const placed<T> given_weights(weights, arrangement::scattered);
  for (const arrangement how : arrangements) {
    const placed<T> given(x, how);
    const placed<T> y(filled(dy.sizes(), nan), how);
    const placed<T> dx(filled(x.sizes(), nan), how);
    const placed<T> dweights(filled({3, 403}, nan), how);
    dispatch({2}, [&](const auto& on) {
      gk::weighted_covariance(on, given, given_weights, y, params);
      gk::weighted_covariance_backward(on, placed<T>(dy, how), given, given_weights, dx, dweights,
                                       params);
    });
    CHECK(relative_error(y, expected.y) < tolerance);
    CHECK(relative_error(dx, expected.dx) < tolerance);
    CHECK(relative_error(dweights, expected.dweights) < tolerance);
    CHECK((y.surroundings_intact() && dx.surroundings_intact() && dweights.surroundings_intact()));
  }
}

TEST_CASE("at a fixed shrinkage, neither the weights' unit nor the data's matters") {
  const backend on{GENERATE(0, 1)};
  generator random(4);
  const values x = recording(2, 3, 40, random);
  const values dy = random_normal({2, 3, 3}, random);
  const values weights = whole_weights({40});
  const weighted_passes plain(on, dy, x, weights, {0.2});
  for (const auto& [unit, weight] : {std::pair(1e-13, 1e-300), std::pair(1e100, 1e307)}) {
    const weighted_passes found(on, dy, scaled(x, unit), scaled(weights, weight), {0.2});
    CHECK(relative_error(scaled(found.y, 1 / unit / unit), plain.y) < 1e-13);
    CHECK(relative_error(scaled(found.dx, 1 / unit), plain.dx) < 1e-13);
    CHECK(relative_error(scaled(found.dweights, weight / unit / unit), plain.dweights) < 1e-13);
  }
}

TEST_CASE("normalised weights do not pass for one sample") {
  generator random(9);
  const values x = random_normal({1, 3, 10}, random);
  const values dy = random_normal({1, 3, 3}, random);
  const values weights = filled({1, 10}, 0.1 + 1e-12);
  const gk::tensor<gk::spd_status> status({1});
  const auto status_for = [&](gk::covariance_params params) {
    params.status = status;
    const weighted_passes passes(backend{}, dy, x, weights, params);
    return status(0);
  };
  CHECK(status_for({.shrinkage = 0.1}) == gk::spd_status::ok);
  CHECK(status_for({.shrinkage = gk::oas}) == gk::spd_status::too_few_samples);
  CHECK(status_for({.unbiased = true}) == gk::spd_status::too_few_samples);
}

TEST_CASE("a trial with too little weight spoils only its own covariance") {
  const backend on{GENERATE(0, 2)};
  const bool unbiased = GENERATE(false, true);
  generator random(5);
  const values x = recording(3, 2, 8, random);
  const values dy = random_normal({3, 2, 2}, random);
  const values weights = filled({3, 8}, 1);
  const weighted_passes sound(on, dy, x, weights, {.unbiased = unbiased});
  for (index_t t = 0; t < 8; ++t) weights(1, t) = unbiased && t < 2 ? 0.5 : 0;
  CHECK(fails_with("x at index [1] has too few samples",
                   [&] { return weighted_passes(on, dy, x, weights, {.unbiased = unbiased}); }));
  const gk::tensor<gk::spd_status> status({3});
  const weighted_passes found(on, dy, x, weights, {.unbiased = unbiased, .status = status});
  CHECK(status(1) == gk::spd_status::too_few_samples);
  for (const values* result : {&found.y, &found.dx, &found.dweights})
    CHECK(all_nan(result->slice(0, 1, 2)));
  CHECK(same_bits(found.y.slice(0, 2, 3), sound.y.slice(0, 2, 3)));
}

TEST_CASE("bad weights of samples are refused") {
  const backend where{GENERATE(0, 1)};
  const values x = filled({2, 3, 5}, 1);
  const values y = filled({2, 3, 3}, 7);
  const gk::tensor<gk::spd_status> status({2});
  const auto call = [&](const values& weights) {
    dispatch(where, [&](const auto& on) {
      gk::weighted_covariance(on, x, weights, y, {.status = status});
    });
  };
  for (const gk::shape& sizes : {gk::shape{}, {4}, {3, 5}, {2, 2, 5}}) {
    check_refused(y, [&] { call(filled(sizes, 1)); }, {"weights"});
  }
  const values weights = filled({2, 5}, 1);
  weights(1, 4) = GENERATE(-1.0, nan, inf);
  if (on_gpu && where.threads > 0) {
    call(weights);
    CHECK((status(0) == gk::spd_status::ok && status(1) == gk::spd_status::invalid_weights));
  } else {
    check_refused(y, [&] { call(weights); }, {"finite and 0 or more"});
  }
}

TEST_CASE("shrinking a covariance gives what covariance gives at that amount") {
  const backend on{GENERATE(0, 2)};
  const auto target = GENERATE(gk::shrinkage_target::identity, own_diagonal);
  const index_t count = GENERATE(1, 11);
  generator random(6);
  const values x = scaled(recording(count, 5, 9, random), 1e-13);
  const values plain({count, 5, 5});
  const values expected({count, 5, 5});
  const values amounts({count});
  f64::covariance(on, x, plain, {});
  f64::covariance(on, x, expected, amounts, {.shrinkage = gk::oas, .target = target});
  CHECK(relative_error(shrunk(on, plain, amounts, {target}), expected) < 1e-14);
  f64::covariance(on, x, expected, {}, {.shrinkage = 0.25, .target = target});
  dispatch(on, [&](const auto& where) { gk::shrink(where, plain, 0.25, plain, {target}); });
  CHECK(relative_error(plain, expected) < 1e-14);
  CHECK(is_symmetric(plain));
}

TEST_CASE("the gradients of shrink match finite differences") {
  const backend on{GENERATE(0, 2)};
  const gk::shrink_params params{GENERATE(gk::shrinkage_target::identity, own_diagonal)};
  const values amount = filled(GENERATE(gk::shape{}, gk::shape{9}), 0.3);
  generator random(7);
  const values x = random_matrices('s', {9}, 4, random);
  const values dy = random_normal(x.sizes(), random);
  const values dx = filled(x.sizes(), nan);
  const values damount = filled(amount.sizes(), nan);
  dispatch(on, [&](const auto& where) {
    gk::shrink_backward(where, dy, x, amount, dx, damount, params);
  });
  check_slope(x, dx, 's', random,
              [&](const values& changed) { return dot(dy, shrunk(on, changed, amount, params)); });
  check_slope(amount, damount, 't', random,
              [&](const values& changed) { return dot(dy, shrunk(on, x, changed, params)); });

  x(4, 1, 0) = nan;
  CHECK(fails_with("index [4] holds a NaN", [&] { shrunk(on, x, 0.5, params); }));
  CHECK(fails_with("amount is 1.5, but must be", [&] { shrunk(on, x, 1.5, params); }));
}

TEMPLATE_TEST_CASE("a set projects onto its subspace alike in any units", "", float, double) {
  using T = TestType;
  const backend where{GENERATE(0, 2)};
  const double tolerance = sizeof(T) == 4 ? 1e-4 : 1e-11;
  generator random(9);
  const values sources = random_matrices('p', {9}, 4, random);
  const auto projected = [&](const std::vector<double>& units) {
    const placed<T> x(on_sensors(sources, units, random), arrangement::scattered);
    const placed<T> basis(filled({7, 7}, nan), arrangement::scattered);
    const gk::tensor<T> rank({});
    const gk::tensor<T> y({9, 4, 4});
    dispatch(where, [&](const auto& on) {
      gk::shared_subspace(on, x, basis, rank);
      gk::bimap(on, x, basis.slice(0, 0, 4), y);
    });
    CHECK(rank() == 4);
    const values rest = values_of(basis.slice(0, 4, 7));
    CHECK(dot(rest, rest) == 0);
    return values_of(y);
  };
  const values y = projected({1});
  CHECK(relative_error(projected({1e-5, 1e-13, 1e-11}), y) < tolerance);
  CHECK(relative_error(result_of(where, "spd_pairwise_distance", {y, y}),
                       result_of(where, "spd_pairwise_distance", {sources, sources})) < tolerance);
}

TEST_CASE("a bad matrix spoils only its own set's subspace, unless it is masked") {
  const backend where{GENERATE(0, 2)};
  const index_t sets = GENERATE(2, 9);
  generator random(10);
  const values x = on_sensors(random_matrices('p', {sets, 3}, 4, random), {1}, random);
  const values basis = filled({sets, 7, 7}, 7);
  const values rank = filled({sets}, 7);
  const values weights = filled({3}, 1);
  const auto call = [&](const values& ranks, const gk::subspace_params& params = {}) {
    dispatch(where,
             [&](const auto& on) { gk::shared_subspace(on, x, weights, basis, ranks, params); });
  };
  check_refused(basis, [&] { call(values({sets + 1})); }, {"rank is"});
  check_refused(basis, [&] { call(rank, {1.0}); }, {"tolerance is 1"});
  x(0, 2, 3, 1) = nan;
  CHECK(fails_with("index [0, 2] holds a NaN", [&] { call(rank); }));
  CHECK((std::isnan(rank(0)) && all_nan(basis.slice(0, 0, 1)) && rank(1) == 4));
  weights(2) = 0;
  call(rank);
  CHECK(rank(0) == 4);
  call(rank, {0.999});
  CHECK(rank(0) == 1);
}

TEST_CASE("each matrix may have an exponent of its own") {
  const backend where{GENERATE(0, 2)};
  generator random(8);
  const values x = random_matrices('p', {9}, 4, random);
  const values exponents = random_normal({9}, random);
  const values y = filled(x.sizes(), nan);
  const values dexponents = filled({9}, nan);
  dispatch(where, [&](const auto& on) {
    gk::powm(on, x, exponents, y);
    gk::powm_backward(on, x, x, exponents, {}, dexponents);
    const auto last = x.slice(0, 8, 9);
    const values alone(last.sizes());
    const values dexponent({});
    gk::powm(on, last, exponents(8), alone);
    gk::powm_backward(on, last, last, exponents(8), {}, dexponent);
    CHECK(relative_error(y.slice(0, 8, 9), alone) < 1e-13);
    CHECK(std::abs(dexponents(8) / dexponent() - 1) < 1e-12);
  });
}

}  // namespace test::spd
