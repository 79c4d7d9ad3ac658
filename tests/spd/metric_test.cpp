// What every metric must do. python/tests/test_spd_metrics.py compares each with its definition.
#include <array>
#include <cmath>

#include "spd/operations.hpp"
#include "spd/slopes.hpp"
#include "support/refusal.hpp"

namespace test::spd {
namespace {

using gk::spd_metric;

constexpr std::array every_metric{spd_metric::riemann, spd_metric::logeuclid,
                                  spd_metric::logchol, spd_metric::wasserstein,
                                  spd_metric::euclid,  spd_metric::logdet};

spd_metric metric_with_maps(int k) {
  return every_metric.at(static_cast<std::size_t>(k));
}

std::vector<operation> calls_in(spd_metric metric) {
  std::vector<operation> all{
      {"spd_distance", "pp"}, {"spd_squared_distance", "pp"}, {"spd_pairwise_distance", "pp"}};
  if (metric == spd_metric::logdet) return all;
  all.insert(all.end(), {{"log_map", "pp"},
                         {"exp_map", "ps"},
                         {"geodesic", "ppt"},
                         {"tangent_space", "pp"},
                         {"untangent_space", "pv"}});
  return all;
}

values mean_in(backend on, const values& x, const values& weights, const gk::mean_params& params) {
  const index_t n = x.size(-1);
  values mean = filled(x.rank() == 4 ? gk::shape{x.size(0), n, n} : gk::shape{n, n}, nan);
  weighted_mean(on, mean_kind::in_metric, x, weights, mean, params);
  return mean;
}

values uneven_weights(index_t count) {
  values weights({count});
  for (index_t i = 0; i < count; ++i) weights(i) = 1 + static_cast<double>(i % 3);
  return weights;
}

/// D X D, where D is `faint` on every other channel and 1 on the rest.
values with_faint_channels(values x, double faint) {
  const index_t n = x.size(-1);
  for (index_t k = 0; k < x.size(); ++k) {
    x.data()[k] *= (k % n % 2 == 1 ? faint : 1) * (k / n % n % 2 == 1 ? faint : 1);
  }
  return x;
}

}  // namespace

TEST_CASE("each metric's distance between diagonal matrices is the known one") {
  const backend on{GENERATE(0, 1)};
  const values a({2, 2});
  const values b({2, 2});
  a(0, 0) = b(1, 1) = 1;
  a(1, 1) = 9;
  b(0, 0) = 4;
  const double logs = std::hypot(std::log(4), std::log(9));
  const std::array expected{logs,         logs,          logs / 2,
                            std::sqrt(5), std::sqrt(73), std::sqrt(std::log(2.5 * 5 / 6))};
  for (std::size_t k = 0; k < expected.size(); ++k) {
    const values d = result_of(on, "spd_distance", {a, b}, {.metric = every_metric.at(k)});
    CHECK(relative_error(d, filled({}, expected.at(k))) < 1e-14);
  }
}

TEST_CASE("each metric's maps, geodesic, distance and mean fit together") {
  const backend on{GENERATE(0, 2)};
  const spd_metric metric = metric_with_maps(GENERATE(range(0, 5)));
  const index_t n = GENERATE(1, 3, 9);
  CAPTURE(on.threads, metric, n);
  generator random(1);
  const values p = random_matrices('p', {}, n, random);
  const values x = random_matrices('p', {9}, n, random);
  const auto of = [&](const char* name, const std::vector<values>& in) {
    return result_of(on, name, in, {.metric = metric});
  };
  const values v = of("log_map", {p, x});
  const values third = of("geodesic", {p, x, filled({}, 0.3)});
  CHECK(relative_error(of("exp_map", {p, v}), x) < 1e-12);
  CHECK(relative_error(of("exp_map", {p, scaled(v, 0.3)}), third) < 1e-12);
  CHECK(relative_error(of("untangent_space", {p, of("tangent_space", {p, x})}), x) < 1e-12);
  CHECK(relative_error(of("spd_distance", {p, third}), scaled(of("spd_distance", {x, p}), 0.3)) <
        1e-11);

  const values weights = uneven_weights(9);
  const values mean = mean_in(on, x, weights, {.tolerance = 1e-12, .metric = metric});
  const values logs = of("log_map", {mean, x});
  values sum({1, n, n});
  for (index_t i = 0; i < 9; ++i) sum = moved(sum, weights(i), values_of(logs.slice(0, i, i + 1)));
  CHECK(std::sqrt(dot(sum, sum)) < 1e-10);
  CHECK(is_symmetric(mean));
}

TEST_CASE("each metric's gradients match finite differences, at ties and equal inputs too") {
  const backend on{GENERATE(0, 2)};
  const spd_metric metric = GENERATE(from_range(every_metric));
  CAPTURE(metric);
  generator random(2);
  for (const operation& op : calls_in(metric)) {
    std::vector<values> in = random_inputs(op, {4}, 4, random);
    check_gradients(on, op, in, random, {.metric = metric});
    in[0] = tiled(with_spectrum({0.1, 1, 1.001, 1.003}, random), 1);
    check_gradients(on, op, in, random, {.eps = 0.6, .metric = metric});
    in = random_inputs(op, {1}, 4, random);
    in[0] = tiled(with_spectrum({1, 1, 1, 3}, random), 1);
    check_gradients(on, op, in, random, {.metric = metric});
    in[1] = op.inputs[1] == 'p' ? in[0] : values(in[1].sizes());
    if (!op.name.ends_with("distance") || op.name == "spd_squared_distance") {
      check_gradients(on, op, in, random, {.metric = metric});
    }
  }
}

TEST_CASE("each metric's mean has the gradient of finite differences") {
  const backend on{GENERATE(0, 2)};
  const spd_metric metric = metric_with_maps(GENERATE(range(0, 5)));
  const bool all_equal = GENERATE(false, true);
  CAPTURE(on.threads, metric, all_equal);
  generator random(3);
  const values x =
      all_equal ? tiled(with_spectrum({1, 1, 2}, random), 5) : random_matrices('p', {5}, 3, random);
  const values weights = uneven_weights(5);
  const values dmean = random_normal({3, 3}, random);
  const gk::mean_params params{.tolerance = 1e-13, .metric = metric};
  const values dx = filled(x.sizes(), nan);
  const values dweights = filled({5}, nan);
  weighted_mean_backward(on, mean_kind::in_metric, dmean,
                         {x, weights, mean_in(on, x, weights, params)}, {dx, dweights},
                         {.metric = metric});
  check_slope(x, dx, 'p', random,
              [&](const values& y) { return dot(dmean, mean_in(on, y, weights, params)); });
  check_slope(weights, dweights, 't', random,
              [&](const values& w) { return dot(dmean, mean_in(on, x, w, params)); });
}

TEST_CASE("in each metric, equal matrices are 0 apart and near ones keep their digits") {
  const backend on{GENERATE(0, 1)};
  const gk::spd_params params{.metric = GENERATE(from_range(every_metric))};
  CAPTURE(on.threads, params.metric);
  generator random(4);
  const values a = random_matrices('p', {9}, 5, random);
  const values step = random_matrices('s', {9}, 5, random);
  CHECK(same_bits(result_of(on, "spd_distance", {a, a}, params), values({9})));
  for (const double factor : {1.0, 1 + 2e-16}) {
    const values da =
        gradients_of(on, "spd_distance", filled({9}, 1), {a, scaled(a, factor)}, params)[0];
    CHECK(dot(da, da) == 0);
  }
  const auto speed = [&](double h) {
    return scaled(result_of(on, "spd_distance", {a, moved(a, h, step)}, params), 1 / h);
  };
  CHECK(relative_error(speed(0x1p-30), speed(0x1p-24)) < 1e-5);
}

TEST_CASE("pairwise distances hold each pair's in each metric, and one set is mirrored") {
  const backend on{GENERATE(0, 2)};
  const gk::spd_params params{.metric = GENERATE(from_range(every_metric))};
  // One matrix, sets that start inside a panel, several blocks, and several stretches.
  const auto [sets, count, n] =
      GENERATE(table<index_t, index_t, index_t>({{2, 1, 2}, {3, 5, 3}, {2, 35, 2}, {1, 4, 13}}));
  CAPTURE(on.threads, params.metric, count);
  generator random(5);
  const values a = random_matrices('p', {sets, count}, n, random);
  const values rows = values_of(gk::view(a.data(), {sets, count, 1, n, n}));
  const values cols = values_of(gk::view(a.data(), {sets, 1, count, n, n}));
  const values expected = result_of(on, "spd_distance", {rows, cols}, params);
  CHECK(relative_error(result_of(on, "spd_pairwise_distance", {a, a}, params), expected) < 1e-12);
  const values d = filled({sets, count, count}, nan);
  f64::forward(on, "spd_pairwise_distance", {a, a}, {d}, params);
  CHECK(relative_error(d, expected) < 1e-12);
  CHECK(is_symmetric(d));
  for (index_t i = 0; i < count; ++i) CHECK(d(sets - 1, i, i) == 0);
}

TEST_CASE("in each metric, one bad matrix spoils only its own distances and its own mean") {
  const backend on{GENERATE(0, 2)};
  const spd_metric metric = GENERATE(from_range(every_metric));
  const bool singular = GENERATE(false, true) && metric != spd_metric::euclid;
  const auto cause = singular ? gk::spd_status::not_positive_definite : gk::spd_status::non_finite;
  CAPTURE(on.threads, metric, singular);
  generator random(6);
  const values a = random_matrices('p', {10}, 3, random);
  const values expected({10, 10});
  f64::forward(on, "spd_pairwise_distance", {a, a}, {expected}, {.metric = metric});
  for_each_element(a.slice(0, 6, 7), [&](double& element) { element = singular ? 1 : inf; });
  for (index_t i = 0; i < 10; ++i) expected(i, 6) = expected(6, i) = nan;

  const values d({10, 10});
  const gk::tensor<gk::spd_status> status({10, 10});
  f64::forward(on, "spd_pairwise_distance", {a, a}, {d}, {.status = status, .metric = metric});
  CHECK(relative_error(d, expected) == 0);
  for (index_t k = 0; k < 100; ++k) {
    CHECK(status.flat(k) == (std::isnan(expected.flat(k)) ? cause : gk::spd_status::ok));
  }
  CHECK(fails_with("at index [0, 6]", [&] {
    f64::forward(on, "spd_pairwise_distance", {a, a}, {d}, {.metric = metric});
  }));
  if (metric == spd_metric::logdet) return;

  const values halves = values_of(gk::view(a.data(), {2, 5, 3, 3}));
  const gk::tensor<gk::spd_status> each({2, 5});
  const values weights = uneven_weights(5);
  const values means = mean_in(on, halves, weights, {.status = each, .metric = metric});
  CHECK(std::isfinite(means(0, 0, 0)));
  CHECK(all_nan(means.slice(0, 1, 2)));
  CHECK(each(1, 1) == cause);
  weights(1) = 0;
  CHECK(std::isfinite(mean_in(on, halves, weights, {.metric = metric})(1, 0, 0)));
}

TEST_CASE("no metric depends on the units") {
  const backend on{GENERATE(0, 1)};
  const spd_metric metric = GENERATE(from_range(every_metric));
  const double unit = GENERATE(1e-12, 1e12, 1e-170);
  CAPTURE(on.threads, metric, unit);
  generator random(7);
  const values a = random_matrices('p', {5}, 3, random);
  const values b = random_matrices('p', {5}, 3, random);
  const auto check = [&](const char* name, double degree) {
    CAPTURE(name);
    std::vector<values> in{a, b};
    if (name == std::string("geodesic")) in.push_back(filled({}, 0.3));
    const values y = result_of(on, name, in, {.metric = metric});
    const values dy = random_normal(y.sizes(), random);
    const values da = gradients_of(on, name, dy, in, {.metric = metric})[0];
    in[0] = scaled(a, unit);
    in[1] = scaled(b, unit);
    const values big = result_of(on, name, in, {.metric = metric});
    const values big_da = gradients_of(on, name, dy, in, {.metric = metric})[0];
    CHECK(relative_error(scaled(big, std::pow(unit, -degree)), y) < 1e-11);
    CHECK(relative_error(scaled(big_da, std::pow(unit, 1 - degree)), da) < 1e-11);
  };
  // The log-Cholesky distance adds terms that have a unit to terms that have none.
  if (metric != spd_metric::logchol) {
    const double degree =
        metric == spd_metric::euclid ? 1 : (metric == spd_metric::wasserstein ? 0.5 : 0);
    check("spd_distance", degree);
    check("spd_pairwise_distance", degree);
  }
  if (metric == spd_metric::logdet) return;
  for (const char* name : {"log_map", "exp_map", "geodesic"}) check(name, 1);
  const auto mean = [&](const values& x) {
    return mean_in(on, x, uneven_weights(5), {.metric = metric});
  };
  CHECK(relative_error(scaled(mean(scaled(a, unit)), 1 / unit), mean(a)) < 1e-11);
}

TEST_CASE("each metric keeps the digits of faint channels") {
  const backend on{GENERATE(0, 1)};
  const spd_metric metric = metric_with_maps(GENERATE(range(0, 5)));
  CAPTURE(on.threads, metric);
  generator random(8);
  const double faint = GENERATE(1e-8, 1e-20);
  const values plain = random_matrices('p', {5}, 4, random);
  const values x = with_faint_channels(plain, faint);
  const gk::spd_params params{.metric = metric};
  const values mean = mean_in(on, x, filled({5}, 1), {.metric = metric});
  const values back =
      result_of(on, "exp_map", {mean, result_of(on, "log_map", {mean, x}, params)}, params);
  CHECK(relative_error(with_faint_channels(back, 1 / faint), plain) < 1e-11);
  const values end = result_of(on, "geodesic", {mean, x, filled({}, 1)}, params);
  CHECK(relative_error(with_faint_channels(end, 1 / faint), plain) < 1e-11);
}

// A floor and faint channels make each formula hold the most matrices at once.
TEST_CASE("each metric matches the reference on larger matrices") {
  const spd_metric metric = GENERATE(from_range(every_metric));
  const index_t n = 29;
  const gk::spd_params params{.eps = 0.3e-10, .metric = metric};
  generator random(10);
  const auto draw = [&](char kind) {
    const values x = random_matrices(kind, {2}, n, random);
    if (kind == 'p' || kind == 's') return with_faint_channels(x, 1e-5);
    return scaled(x, kind == 'v' ? 1e-10 : 1);
  };
  for (const operation& op : calls_in(metric)) {
    CAPTURE(metric, op.name);
    std::vector<values> in;
    for (const char kind : op.inputs) in.push_back(draw(kind));
    const values y = result_of(reference, op.name, in, params);
    CHECK(relative_error(result_of({2}, op.name, in, params), y) < 1e-9);
    const values dy = random_normal(y.sizes(), random);
    CHECK(relative_error(gradients_of({2}, op.name, dy, in, params)[0],
                         gradients_of(reference, op.name, dy, in, params)[0]) < 1e-8);
  }
  if (metric == spd_metric::logdet) return;
  CAPTURE(metric);
  const values x = draw('p');
  const values weights = uneven_weights(2);
  const values mean = mean_in({2}, x, weights, {.eps = params.eps, .metric = metric});
  CHECK(relative_error(
            mean, mean_in(reference, x, weights, {.eps = params.eps, .metric = metric})) < 1e-7);
  const auto gradient = [&](backend on) {
    values dx = filled(x.sizes(), nan);
    const values dweights({2});
    weighted_mean_backward(on, mean_kind::in_metric, mean, {x, weights, mean}, {dx, dweights},
                           params);
    return dx;
  };
  CHECK(relative_error(gradient({2}), gradient(reference)) < 1e-7);
}

TEST_CASE("a Wasserstein mean that does not converge says so") {
  const backend on{GENERATE(0, 1)};
  generator random(9);
  const values x = random_matrices('p', {4}, 3, random);
  const gk::tensor<gk::spd_status> status({4});
  gk::mean_params params{.tolerance = 0, .status = status, .metric = spd_metric::wasserstein};
  CHECK(all_nan(mean_in(on, x, uneven_weights(4), params)));
  CHECK(status(3) == gk::spd_status::not_converged);
  params.max_iterations = 1;
  CHECK(std::isfinite(mean_in(on, x, uneven_weights(4), params)(0, 0)));
}

TEST_CASE("a metric that a call does not offer is refused") {
  const backend on{1};
  const values x({2, 3, 3});
  const values y = filled({2, 3, 3}, 7);
  const auto refused = [&](const char* name, const f64::inputs& in, spd_metric metric,
                           const char* phrase) {
    check_refused(y, [&] { f64::forward(on, name, in, {y}, {.metric = metric}); }, {phrase});
  };
  for (const char* name : {"log_map", "exp_map", "tangent_space", "untangent_space"}) {
    refused(name, {x, x}, spd_metric::logdet, "logdet, which has only distances");
  }
  refused("logm", {x}, spd_metric::euclid, "takes none");
  refused("parallel_transport", {x, x, x}, spd_metric::logchol, "takes none");
  refused("log_euclidean_distance", {x, x}, spd_metric::logchol, "takes none");
  CHECK(fails_with("only distances",
                   [&] { mean_in(on, x, filled({2}, 1), {.metric = spd_metric::logdet}); }));
  CHECK(fails_with("karcher_mean: metric is set", [&] {
    f64::mean(on, {x}, values({3, 3}), {.metric = spd_metric::euclid});
  }));
}

}  // namespace test::spd
