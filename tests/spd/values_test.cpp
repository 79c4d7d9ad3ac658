// What the SPD calls compute, and their gradients.
#include <cmath>
#include <map>

#include "spd/operations.hpp"
#include "spd/slopes.hpp"
#include "support/cases.hpp"
#include "support/catch.hpp"

namespace test::spd {
namespace {

/// The outputs of a case, by the names that spd.json gives them, for `count` copies of its inputs.
std::map<std::string, values> run_case(backend on, const json& item, index_t count) {
  const json& given = item["inputs"];
  const auto in = [&](const char* key) { return tiled(tensor_of(given[key]), count); };
  const auto op = item["op"].get<std::string>();
  const std::string name = op.substr(0, std::min(op.find("_backward"), op.find(' ')));
  gk::spd_params params;
  if (given.contains("eps")) params.eps = given["eps"].get<double>();
  if (name == "spd_distance") {
    return {{"distance", result_of(on, name, {in("A"), in("B")})},
            {"dB", gradients_of(on, name, in("dY"), {in("A"), in("B")})[1]}};
  }
  const values x = in("X");
  if (name == "spd_batch_norm") {
    const auto once = [&](const char* key) {
      return tiled(tiled(tensor_of(given[key]), 1), count);
    };
    const values dg = gradients_of(on, name, in("dY"), {x, once("mean"), once("G")}, params)[2];
    return {{"dG", values_of(gk::view(dg.data(), {count, 3, 3}))}};
  }
  if (name == "karcher_mean") {
    const values mean({count, x.size(-1), x.size(-1)});
    CHECK(f64::mean(on, {x}, mean, {given["iters"].get<int>(), given["tol"].get<double>()})
              .converged);
    return {{"M", mean}};
  }
  std::map<std::string, values> out{{"Y", result_of(on, name, {x}, params)}};
  if (given.contains("dY")) out.emplace("dX", gradients_of(on, name, in("dY"), {x}, params)[0]);
  if (given.contains("p")) {
    REQUIRE(given["p"].get<double>() == exponent);
    const values sum = filled({}, nan);
    f64::backward(on, name, in("dY"), {x}, {{}, sum});
    out.emplace("dp", filled({count}, sum() / static_cast<double>(count)));
  }
  if (given.contains("dtype")) {
    const placed<float> y(x);
    const placed<float> vectors(x);
    const placed<float> eigenvalues(filled({count, x.size(-1)}, nan));
    calls<float>::forward(on, "eigh", {y}, {eigenvalues, vectors});
    calls<float>::forward(on, name, {y}, {y});
    return {{"Y", values_of(y)}, {"eigenvalues", values_of(eigenvalues)}};
  }
  return out;
}

}  // namespace

TEST_CASE("the SPD cases hold, alone and in a batch") {
  const backend on{GENERATE(0, 2)};
  const index_t count = GENERATE(1, 67);
  for (const json& item : load_cases("spd.json")) {
    if (item["op"] == "eigh") continue;  // the next two tests
    const auto got = run_case(on, item, count);
    for (const auto& expected : item["expected"].items()) {
      if (expected.key() == "note") continue;
      CAPTURE(on.threads, count, item["name"].get<std::string>(), expected.key());
      CHECK(relative_error(got.at(expected.key()), tiled(tensor_of(expected.value()), count)) <=
            item["tolerance"].value("rel_frobenius", 0.0));
    }
  }
}

TEST_CASE("eigh gives NaN for the non-finite matrices of the case only") {
  const json item = load_cases("spd.json", {"eigh"}).at(0);
  const values x = tensor_of(item["inputs"]["X"]);
  const values eigenvalues({3, 3});
  const values vectors(x.sizes());
  const gk::tensor<gk::spd_status> status({3});
  f64::forward({GENERATE(0, 2)}, "eigh", {x}, {eigenvalues, vectors}, {.status = status});
  CHECK(relative_error(eigenvalues, tensor_of(item["expected"]["eigenvalues"])) <= 1e-14);
  for (std::size_t i = 0; i < 3; ++i) {
    CHECK((status(i) == gk::spd_status::non_finite) == item["expected"]["failed"][i].get<bool>());
  }
}

TEST_CASE("eigh resolves rank one plus a ridge") {
  const backend on{GENERATE(0, 2)};
  const index_t n = GENERATE(8, 33, 64);
  const index_t count = n == 8 ? 70000 : 3;
  values x({n, n});
  values expected = filled({n}, 1.0 / 1024);
  for (index_t i = 0; i < n; ++i) {
    for (index_t j = 0; j < n; ++j) x(i, j) = static_cast<double>((i + 1) * (j + 1));
    expected(n - 1) += x(i, i);
    x(i, i) += 1.0 / 1024;
  }
  if (n == 8)
    REQUIRE(same_bits(x, tensor_of(load_cases("spd.json", {"eigh"}).at(1)["inputs"]["X"])));
  const values batch = tiled(x, count);
  const values eigenvalues({count, n});
  f64::forward(on, "eigh", {batch}, {eigenvalues, batch});
  CHECK(relative_error(eigenvalues, tiled(expected, count)) <= 1e-14);
}

TEST_CASE("eigh gives ascending values and signed vectors that rebuild the matrix") {
  const backend on{GENERATE(0, 1)};
  const index_t n = GENERATE(1, 2, 3, 9, 22, 70);
  generator random(1);
  const values x = random_matrices('s', {}, n, random);
  const values eigenvalues({n});
  const values vectors({n, n});
  f64::forward(on, "eigh", {x}, {eigenvalues, vectors});
  CHECK(std::is_sorted(eigenvalues.begin(), eigenvalues.end()));
  const values diagonal({n, n});
  for (index_t j = 0; j < n; ++j) {
    diagonal(j, j) = eigenvalues(j);
    const values column = values_of(vectors.slice(1, j, j + 1));
    const auto [low, high] = std::minmax_element(column.begin(), column.end());
    CHECK(*high >= -*low);
  }
  CHECK(relative_error(result_of({0}, "bimap", {diagonal, vectors}), x) < 1e-13);
}

TEST_CASE("eigh converges where eigenvalues tie to rounding") {
  const index_t n = GENERATE(3, 32);
  const index_t rank = n == 3 ? 3 : 2;
  const index_t count = n == 3 ? 200000 : 1000;
  generator random(12);
  // Projections onto random subspaces. Those of full rank are the identity, but for rounding.
  const values rows = result_of({2}, "stiefel_retract",
                                {random_normal({count, rank, n}, random), values({rank, n})});
  const values columns = values_of(gk::view(rows.data(), {count, n, rank}, {n * rank, 1, n}));
  const values identity({rank, rank});
  const values expected({n});
  for (index_t i = 0; i < rank; ++i) identity(i, i) = expected(n - 1 - i) = 1;
  const values x = result_of({2}, "bimap", {identity, columns});
  const values eigenvalues({count, n});
  f64::forward({2}, "eigh", {x}, {eigenvalues, x});
  CHECK(relative_error(eigenvalues, tiled(expected, count)) < 1e-14);
}

TEST_CASE("the SPD calls agree with their definitions") {
  const backend on{GENERATE(0, 1)};
  generator random(2);
  const values p = random_matrices('p', {4}, 5, random);
  const values q = random_matrices('p', {4}, 5, random);
  const values v = random_matrices('s', {4}, 5, random);
  const auto of = [&](const char* name, const std::vector<values>& in) {
    return result_of(on, name, in);
  };
  const auto same = [](const values& a, const values& b) { return relative_error(a, b) < 1e-12; };
  const auto whiten = [&](const values& z) { return of("bimap", {z, of("invsqrtm", {p})}); };
  const auto colour = [&](const values& z) { return of("bimap", {z, of("sqrtm", {p})}); };
  const values logs = of("logm", {whiten(q)});
  CHECK(same(of("expm", {of("logm", {p})}), p));
  CHECK(same(colour(whiten(p)), p));
  CHECK(same(of("powm", {p}), of("expm", {scaled(of("logm", {p}), exponent)})));
  CHECK(
      same(result_of(on, "logeig", {v}, {.eps = 1e-4}), result_of(on, "logm", {v}, {.eps = 1e-4})));
  CHECK(same(of("reeig", {v}), of("expm", {of("logeig", {v})})));
  CHECK(same(of("log_map", {p, q}), colour(logs)));
  CHECK(same(of("exp_map", {p, v}), colour(of("expm", {whiten(v)}))));
  CHECK(same(of("spd_batch_norm", {v, p, q}), of("bimap", {whiten(v), of("sqrtm", {q})})));
  CHECK(same(of("parallel_transport", {p, q, v}),
             colour(of("bimap", {whiten(v), of("sqrtm", {whiten(q)})}))));
  const values d = of("spd_distance", {p, q});
  CHECK(std::abs(dot(d, d) / dot(logs, logs) - 1) < 1e-12);
}

TEST_CASE("every SPD gradient matches finite differences") {
  const backend on{GENERATE(0, 2)};
  generator random(3);
  for (const operation& op : operations) {
    check_gradients(on, op, random_inputs(op, {3}, 4, random), random);
    // A floor of 0.6 cuts through every spectrum.
    check_gradients(on, op, random_inputs(op, {3}, 4, random), random, {.eps = 0.6});
    for (std::size_t k = 0; k < op.inputs.size() && op.inputs.size() > 1; ++k) {
      check_gradients(on, op, random_inputs(op, {2, 3}, 4, random, k), random, {.eps = 0.6});
    }
  }
}

TEST_CASE("the gradient of powm's exponent matches finite differences") {
  const backend on{GENERATE(0, 2)};
  generator random(10);
  const values x = random_matrices('p', {5}, 4, random);
  const values dy = random_normal(x.sizes(), random);
  const values dexponent = filled({}, nan);
  f64::backward(on, "powm", dy, {x}, {{}, dexponent});
  const values logs = result_of(on, "logm", {x});
  const auto loss = [&](double p) { return dot(dy, result_of(on, "expm", {scaled(logs, p)})); };
  CHECK(std::abs((loss(exponent + 1e-5) - loss(exponent - 1e-5)) / 2e-5 / dexponent() - 1) < 1e-7);
}

TEST_CASE("logm and invsqrtm keep 11 digits at a condition number of 1e4") {
  const backend on{GENERATE(0, 1)};
  const auto matrix_of = [](double (*f)(double)) {
    generator same_rotation(11);
    std::vector<double> eigenvalues(41);
    double power = 0;
    for (double& value : eigenvalues) value = f(std::pow(10.0, power += 0.1));
    return with_spectrum(eigenvalues, same_rotation);
  };
  const values x = matrix_of([](double v) { return v; });
  CHECK(relative_error(result_of(on, "logm", {x}),
                       matrix_of([](double v) { return std::log(v); })) < 1e-11);
  CHECK(relative_error(result_of(on, "invsqrtm", {x}),
                       matrix_of([](double v) { return 1 / std::sqrt(v); })) < 1e-11);
}

TEST_CASE("the gradients hold at tied and nearly tied eigenvalues") {
  const backend on{GENERATE(0, 2)};
  const double gap = GENERATE(0.0, 1e-13, 1e-8);
  generator random(4);
  for (const operation& op : operations) {
    // Multiples of one matrix tie every whitened eigenvalue as well.
    const values tied = with_spectrum({1, 1 + gap, 1 + 2 * gap, 3}, random);
    std::vector<values> in = random_inputs(op, {}, 4, random);
    for (std::size_t k = 0; k < in.size(); ++k) {
      if (op.inputs[k] != 'w') in[k] = scaled(tied, 0.7 * static_cast<double>(k + 1));
    }
    check_gradients(on, op, in, random);
  }
}

TEST_CASE(
    "the gradient of eigh matches finite differences, and drops a tied pair that is not read") {
  const backend on{GENERATE(0, 2)};
  const bool tied = GENERATE(false, true);
  generator random(5);
  const values x = with_spectrum({1, tied ? 1.0 : 2.0, 3, 5}, random);
  const values dvalues = random_normal({4}, random);
  const values dvectors = random_normal({4, 4}, random);
  const placed<double> eigenvalues(filled({4}, nan));
  const placed<double> vectors(filled({4, 4}, nan));
  const placed<double> dx(filled({4, 4}, nan));
  f64::forward(on, "eigh", {x}, {eigenvalues, vectors});
  if (tied) {
    // Only a loss that treats the tied pair alike has a derivative.
    dvalues(1) = dvalues(0);
    for_each_element(dvectors.slice(1, 0, 2), [](double& element) { element = 0; });
  }
  f64::eigh_backward(on, dvalues, dvectors, {eigenvalues, vectors}, dx);
  check_slope(x, values_of(dx), 's', random, [&](const values& changed) {
    f64::forward(on, "eigh", {changed}, {eigenvalues, vectors});
    return dot(dvalues, eigenvalues) + dot(dvectors, vectors);
  });
}

TEMPLATE_TEST_CASE("at a tie, the gradient of eigh is right or the matrix is bad", "", float,
                   double) {
  const backend on{GENERATE(0, 2)};
  const index_t count = GENERATE(1, 9);
  const double unit = GENERATE(1e-12, 1.0);
  generator random(13);
  const values x = tiled(scaled(with_spectrum({2, 2, 5, 7}, random), unit), count);
  const values g = random_matrices('s', {count}, 4, random);
  const placed<TestType> eigenvalues(filled({count, 4}, nan));
  const placed<TestType> vectors(x);
  const placed<TestType> dx(x);
  calls<TestType>::forward(on, "eigh", {vectors}, {eigenvalues, vectors});

  // The loss is <g, U Uᵀ>, over the first `read` columns of U.
  const auto backward = [&](index_t read, const values& dvalues) {
    const values dvectors(x.sizes());
    for (index_t b = 0; b < count; ++b) {
      for (index_t i = 0; i < 4; ++i) {
        for (index_t j = 0; j < read; ++j) {
          for (index_t k = 0; k < 4; ++k) dvectors(b, i, j) += 2 * g(b, i, k) * vectors(b, k, j);
        }
      }
    }
    calls<TestType>::eigh_backward(on, placed<TestType>(dvalues), placed<TestType>(dvectors),
                                   {eigenvalues, vectors}, dx);
  };
  const auto is_refused = [&](index_t read, const values& dvalues) {
    try {
      backward(read, dvalues);
    } catch (const gk::numeric_error& error) {
      return error.cause() == gk::spd_status::tied_eigenvalues && all_nan(values_of(dx)) &&
             std::string(error.what()).find("logm") != std::string::npos;
    }
    return false;
  };
  const values none({count, 4});
  CHECK(is_refused(1, none));
  CHECK(is_refused(2, filled({count, 4}, 1)));
  CHECK(!is_refused(0, filled({count, 4}, 1)));

  // The projector on the pair is the derivative of reeig along a floor between 2 and 5.
  backward(2, none);
  const auto at_floor = [&](double eps) {
    return gradients_of(on, "reeig", g, {x}, {.eps = eps * unit})[0];
  };
  CHECK(relative_error(dx, scaled(moved(at_floor(4), -1, at_floor(3)), 1 / unit)) <
        (sizeof(TestType) == 4 ? 1e-5 : 1e-12));
}

TEST_CASE("results and gradients do not depend on the units") {
  const backend on{GENERATE(0, 1)};
  const double unit = GENERATE(1e-14, 1e12, 1e-120, 1e120);
  const std::map<std::string, double> degrees{
      {"sqrtm", 0.5}, {"invsqrtm", -0.5},  {"powm", exponent},        {"log_map", 1},
      {"exp_map", 1}, {"spd_distance", 0}, {"parallel_transport", 1}, {"spd_batch_norm", 1},
      {"logm", 0}};
  generator random(6);
  for (const operation& op : operations) {
    if (!degrees.contains(op.name)) continue;
    CAPTURE(op.name, unit);
    const double factor = std::pow(unit, degrees.at(op.name));
    const std::vector<values> in = random_inputs(op, {3}, 5, random);
    std::vector<values> big = in;
    for (values& x : big) x = scaled(x, unit);
    const values y = result_of(on, op.name, in);
    if (op.name != "logm") {
      CHECK(relative_error(result_of(on, op.name, big), scaled(y, factor)) < 1e-12);
    }
    const auto expected = gradients_of(on, op.name, y, in);
    const auto got = gradients_of(on, op.name, y, big);
    for (std::size_t k = 0; k < in.size(); ++k) {
      CHECK(relative_error(got[k], scaled(expected[k], factor / unit)) < 1e-12);
    }
  }
}

TEST_CASE("a distance does not depend on the units of each channel") {
  const backend on{GENERATE(0, 1)};
  generator random(7);
  const values a = random_matrices('p', {8}, 6, random);
  const values b = random_matrices('p', {8}, 6, random);
  const values units({6, 6});
  for (std::size_t i = 0; i < 6; ++i) units(i, i) = std::array{1.0, 1e-13, 1e-6}[i % 3];
  const auto mixed = [&](const values& x) { return result_of(on, "bimap", {x, units}); };
  CHECK(relative_error(result_of(on, "spd_distance", {mixed(a), mixed(b)}),
                       result_of(on, "spd_distance", {a, b})) < 1e-11);
}

TEST_CASE("a distance is 0 for equal inputs, and has no gradient at rounding level") {
  const backend on{GENERATE(0, 1)};
  const std::string name = GENERATE("spd_distance", "log_euclidean_distance");
  generator random(8);
  const values a = with_spectrum({1e-6, 1e-3, 1, 2}, random);
  const values one = filled({}, 1);
  const auto gradient = [&](double factor) {
    const values db = gradients_of(on, name, one, {a, scaled(a, factor)})[1];
    return dot(db, db);
  };
  CHECK(result_of(on, name, {a, a})() == 0);
  CHECK(gradient(1 + 4e-16) == 0);
  CHECK(gradient(1 + 1e-7) > 1);
  CHECK(std::abs(result_of(on, name, {a, scaled(a, 1e-30)})() + 2 * std::log(1e-30)) < 1e-8);

  // Mixed units make a matrix ill-conditioned, but cost none of its digits.
  const values units({4, 4});
  for (index_t i = 0; i < 4; ++i) units(i, i) = i < 2 ? 1 : 1e-8;
  const values mixed = result_of(on, "bimap", {random_matrices('p', {}, 4, random), units});
  const values db = gradients_of(on, name, one, {mixed, scaled(mixed, 1 + 1e-10)})[1];
  CHECK(dot(db, db) > 1);
}

TEST_CASE("reeig passes a matrix above its floor unchanged, and raises one that is just under") {
  const backend on{GENERATE(0, 1)};
  const index_t count = GENERATE(1, 9);
  const double gap = GENERATE(1e-11, 1e-3);
  generator random(10);
  const gk::spd_params params{.eps = 0.5};
  const auto rotated = [&](double least) {
    generator same_rotation(10);
    return tiled(with_spectrum({least, 1, 2, 7}, same_rotation), count);
  };
  const values dy = random_matrices('s', {count}, 4, random);
  const values above = rotated(0.5 + gap);
  CHECK(relative_error(result_of(on, "reeig", {above}, params), above) == 0);
  CHECK(relative_error(gradients_of(on, "reeig", dy, {above}, params)[0], dy) == 0);

  const values under = rotated(0.5 - gap);
  CHECK(relative_error(result_of(on, "reeig", {under}, params), rotated(0.5)) < 1e-14);
  const values lowest = moved(rotated(1.5), -1, rotated(0.5));  // the projector on that vector
  const values dx = gradients_of(on, "reeig", lowest, {under}, params)[0];
  CHECK(dot(dx, dx) < 1e-24);
}

TEST_CASE("eps floors each SPD argument, and never a whitened product") {
  const backend on{GENERATE(0, 1)};
  generator random(9);
  const gk::spd_params params{.eps = 0.6};
  for (const operation& op : operations) {
    if (op.name == "bimap" || op.name == "reeig" || op.name == "logeig") continue;
    CAPTURE(op.name);
    const std::vector<values> in = random_inputs(op, {3}, 4, random);
    std::vector<values> floored = in;
    for (std::size_t k = 0; k < in.size(); ++k) {
      if (op.inputs[k] == 'p') floored[k] = result_of(on, "reeig", {in[k]}, params);
    }
    CHECK(relative_error(result_of(on, op.name, in, params), result_of(on, op.name, floored)) <
          1e-12);
  }
}

}  // namespace test::spd
