// Large matrices, which have solvers of their own and may each be spread over several blocks.
#include <algorithm>
#include <cmath>

#include "cuda/spd_mirror.hpp"
#include "spd/operations.hpp"
#include "support/catch.hpp"

namespace test::spd {
namespace {

constexpr backend on_gpu{1};
constexpr index_t least_large = 105;

template <class Element>
values square_of(index_t n, const Element& element) {
  const values x({n, n});
  for (index_t i = 0; i < n; ++i) {
    for (index_t j = 0; j < n; ++j) x(i, j) = static_cast<double>(element(i, j));
  }
  return x;
}

/// Matrices on which divide and conquer deflates in each of its ways, or only just cannot.
values hard_matrix(const std::string& kind, index_t n, generator& random) {
  if (kind == "ones") return filled({n, n}, 1);
  if (kind == "diagonal") return square_of(n, [](auto i, auto j) { return i == j ? i % 5 : 0; });
  if (kind == "glued") {  // copies of Wilkinson's matrix, whose eigenvalues come in close pairs
    return square_of(n, [](index_t i, index_t j) {
      if (i == j) return static_cast<double>(std::abs(i % 21 - 10));
      return std::abs(i - j) > 1 ? 0 : std::max(i, j) % 21 == 0 ? 1e-13 : -1;
    });
  }
  std::vector<double> spectrum;
  for (index_t i = 0; i < n; ++i) {
    const auto k = static_cast<double>(i);
    if (kind == "tied") spectrum.push_back(std::fmod(k, 3) - 1);
    if (kind == "clustered") spectrum.push_back(1 + std::fmod(k, 2) + 2e-15 * k);
    if (kind == "deficient") spectrum.push_back(i % 3 == 0 ? 1 + k : 0);
  }
  return with_spectrum(spectrum, random);
}

/// X = U Λ Uᵀ and U Uᵀ = I, with Λ ascending and the largest component of each vector positive.
void check_eigh(const values& x, double unit) {
  const index_t n = x.sizes()[0];
  const values spectrum = filled({n}, nan);
  const values u = filled({n, n}, nan);
  f64::forward(on_gpu, "eigh", {scaled(x, unit)}, {spectrum, u});
  const values lambda =
      square_of(n, [&](auto i, auto j) { return i == j ? spectrum(i) / unit : 0; });
  const values identity = square_of(n, [](auto i, auto j) { return i == j ? 1 : 0; });
  CHECK(relative_error(result_of(reference, "bimap", {lambda, u}), x) < 2e-14);
  CHECK(relative_error(result_of(reference, "bimap", {identity, u}), identity) < 2e-14);
  CHECK(std::is_sorted(spectrum.begin(), spectrum.end()));
  index_t positive = 0;
  for (index_t j = 0; j < n; ++j) {
    double largest = 0;
    for (index_t i = 0; i < n; ++i)
      largest = std::abs(u(i, j)) > std::abs(largest) ? u(i, j) : largest;
    positive += largest > 0 ? 1 : 0;
  }
  CHECK(positive == n);
}

void check_operation(const operation& op, const gk::shape& batch, index_t n,
                     std::optional<std::size_t> shared = {}, const gk::spd_params& params = {}) {
  INFO(op.name);
  generator random(4);
  const auto in = random_inputs(op, batch, n, random, shared);
  CHECK(relative_error(result_of(on_gpu, op.name, in, params),
                       result_of(reference, op.name, in, params)) < 1e-11);
  const values dy = random_normal(result_shape(op.name, in), random);
  const auto got = gradients_of(on_gpu, op.name, dy, in, params);
  const auto expected = gradients_of(reference, op.name, dy, in, params);
  for (std::size_t k = 0; k < in.size(); ++k) CHECK(relative_error(got[k], expected[k]) < 1e-10);
}

}  // namespace

TEST_CASE("a large matrix has orthogonal eigenvectors, however close its eigenvalues are") {
  const auto [kind, unit] = GENERATE(table<std::string, double>({{"ones", 1},
                                                                 {"diagonal", 1},
                                                                 {"glued", 1},
                                                                 {"tied", 1e300},
                                                                 {"clustered", 1e-290},
                                                                 {"deficient", 1}}));
  INFO(kind);
  generator random(1);
  check_eigh(hard_matrix(kind, least_large, random), unit);
}

TEST_CASE("so has one with more rows than a block has threads", "[card]") {
  const std::string kind = GENERATE("glued", "tied", "clustered", "deficient");
  INFO(kind);
  generator random(2);
  check_eigh(hard_matrix(kind, 515, random), 1);
}

TEST_CASE("a large matrix has the same bits alone as among bad ones, which take its blocks") {
  generator random(3);
  const values x = random_matrices('p', {1}, least_large, random);
  values batch = filled({34, least_large, least_large}, nan);
  std::copy(x.begin(), x.end(), batch.end() - x.sizes().count());
  const gk::tensor<gk::spd_status> status({34});
  const values among = result_of(on_gpu, "logm", {batch}, {.status = status});
  CHECK(relative_error(among.slice(0, 33, 34), result_of(on_gpu, "logm", {x})) == 0);
  CHECK(all_nan(among.slice(0, 0, 33)));
  CHECK(std::count(status.begin(), status.end(), gk::spd_status::non_finite) == 33);
}

TEST_CASE("a large base is factored by panels, or found not to be positive definite") {
  check_operation({"spd_distance", "pp"}, {}, least_large);
  generator random(5);
  const values a = random_matrices('p', {}, least_large, random);
  const values b = hard_matrix("deficient", least_large, random);
  CHECK_THROWS_AS(result_of(on_gpu, "spd_distance", {a, b}), gk::numeric_error);
}

TEST_CASE("every call and its gradient takes large matrices", "[card]") {
  for (const operation& op : operations) check_operation(op, {3}, 131, 1);
  for (const operation& op : tools) check_operation(op, {3}, 131);
}

TEST_CASE("every metric takes large matrices", "[card]") {
  using enum gk::spd_metric;
  const auto metric = GENERATE(riemann, logeuclid, logchol, wasserstein, euclid, logdet);
  check_operation({"spd_distance", "pp"}, {2}, 131, 1, {.metric = metric});
  if (metric == logdet) return;
  for (const operation& op : std::vector<operation>{{"log_map", "pp"},
                                                    {"exp_map", "ps"},
                                                    {"geodesic", "ppt"},
                                                    {"tangent_space", "pp"},
                                                    {"untangent_space", "pv"}}) {
    check_operation(op, {}, 131, {}, {.metric = metric});
  }

  generator random(6);
  const values x = random_matrices('p', {2, 3}, 131, random);
  const auto mean_on = [&](backend on) {
    values mean = filled({2, 131, 131}, nan);
    weighted_mean(on, mean_kind::in_metric, x, filled({2, 3}, 1), mean, {.metric = metric});
    return mean;
  };
  CHECK(relative_error(mean_on(on_gpu), mean_on(reference)) < 1e-8);
}

}  // namespace test::spd
