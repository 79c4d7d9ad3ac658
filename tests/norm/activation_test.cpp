#include <cmath>
#include <numbers>
#include <utility>

#include "norm/passes.hpp"
#include "support/tested.hpp"

namespace test {
namespace {

/// An activation's value and slope, by the standard library's functions.
std::pair<long double, long double> defined(const gk::activation& f, long double x) {
  using enum gk::activation_kind;
  constexpr long double pi = std::numbers::pi_v<long double>;
  const auto sigmoid = [](long double t) { return 1 / (1 + std::exp(-t)); };
  switch (f.kind) {
    case identity:
      return {x, 1};
    case clamp:
      return {std::clamp<long double>(x, f.range.min, f.range.max),
              x > f.range.min && x < f.range.max ? 1 : 0};
    case leaky_relu:
      return {x > 0 ? x : f.alpha * x, x > 0 ? 1 : f.alpha};
    case silu:
      return {x * sigmoid(x), sigmoid(x) * (1 + x * sigmoid(-x))};
    case gelu: {
      const long double below = std::erfc(-x / std::sqrt(2.0L)) / 2;
      return {x * below, below + x * std::exp(-x * x / 2) / std::sqrt(2 * pi)};
    }
    case gelu_tanh: {
      const long double u = std::sqrt(2 / pi) * (x + 0.044715L * x * x * x);
      const long double du = std::sqrt(2 / pi) * (1 + 3 * 0.044715L * x * x);
      return {x * sigmoid(2 * u), sigmoid(2 * u) + x * du / (2 * std::cosh(u) * std::cosh(u))};
    }
    case elu:
      return {x > 0 ? x : f.alpha * std::expm1(x), x > 0 ? 1 : f.alpha * std::exp(x)};
    case hardswish:
      return {x * std::clamp<long double>(x + 3, 0, 6) / 6, x <= -3 ? 0 : x < 3 ? x / 3 + 0.5L : 1};
  }
  return {};
}

/// Values are held to their own size, however small. Slopes pass through zero, and are held to 1.
template <class T, class On>
void check_definitions(const On& on, double epsilon) {
  values x({1200});
  for (index_t i = 0; i < 1024; ++i) x(i) = static_cast<double>(i - 512) / 64;
  for (index_t i = 1024; i < 1200; ++i)
    x(i) = std::ldexp(i % 2 == 0 ? 1.25 : -1.25, static_cast<int>(1024 - i) / 4);
  const placed<T> own_x(x);
  const placed<T> ones(filled(x.sizes(), 1));
  for (const gk::activation& f : all_activations) {
    const placed<T> y(filled(x.sizes(), nan));
    const placed<T> dx(filled(x.sizes(), nan));
    gk::activate(on, own_x, y, f);
    gk::activate_backward(on, ones, own_x, dx, f);
    index_t wrong = 0;
    for (index_t i = 0; i < x.size(); ++i) {
      const auto [value, slope] = defined(f, x(i));
      // A tail is an exponential, which magnifies the rounding of its argument.
      const double allowed = epsilon * (8 + (x(i) < 0 ? 2 * x(i) * x(i) : 0));
      if (!(std::abs(y(i) - value) <= allowed * std::abs(value))) ++wrong;
      if (!(std::abs(dx(i) - slope) <= 8 * epsilon)) ++wrong;
    }
    CAPTURE(int(f.kind), epsilon);
    CHECK(wrong == 0);
  }
}

}  // namespace

TEST_CASE("each activation and its slope follow their definitions, kinks included") {
  check_definitions<double>(gk::reference{}, 0x1p-52);
  check_definitions<double>(tested{}, 0x1p-52);
  check_definitions<float>(tested{}, 0x1p-23);
}

TEST_CASE("activations keep NaN, and stay right far from zero") {
  values x({3});
  x(0) = nan, x(1) = 1e15, x(2) = -1e15;
  for (const gk::activation& f : all_activations) {
    CAPTURE(int(f.kind));
    const placed<float> y(x);
    const placed<float> dx(filled({3}, 1));
    gk::activate_backward(tested{}, dx, y, dx, f);
    gk::activate(tested{}, y, y, f);
    CHECK(std::isnan(y(0)));
    for (const index_t i : {1, 2}) {
      const auto [value, slope] = defined(f, static_cast<float>(x(i)));
      CHECK(std::abs(y(i) - value) <= 1e-6 * std::abs(value));
      CHECK(dx(i) == static_cast<float>(slope));
    }
  }
}

TEST_CASE("ReLU passes an infinity's gradient, and stops an infinite one") {
  const placed<float> x(filled({2}, inf));
  const placed<float> dy(filled({2}, 3));
  x(1) = -1;
  dy(1) = static_cast<float>(inf);
  gk::activate_backward(tested{}, dy, x, dy, gk::relu);
  CHECK(dy(0) == 3);
  CHECK(dy(1) == 0);
}

TEMPLATE_TEST_CASE("activations take a residual, any rank and any strides", "", float,
                   gk::bfloat16) {
  generator random(1);
  for (const gk::shape& sizes : {gk::shape{}, gk::shape{0, 3}, gk::shape{40001},
                                 gk::shape{2, 24, 5, 8}, gk::shape{2, 3, 2, 2, 3, 2, 2, 3}}) {
    const values x = norm_case::coarse(sizes, random);
    const values residual = norm_case::coarse(sizes, random);
    values y(sizes);
    values dx(sizes);
    for (index_t i = 0; i < x.size(); ++i) {
      const auto [value, slope] = defined(gk::silu, x.data()[i] + residual.data()[i]);
      y.data()[i] = static_cast<double>(value);
      dx.data()[i] = static_cast<double>(slope) * residual.data()[i];
    }
    for (const arrangement in : arrangements) {
      for (const arrangement out : {in, arrangement::channels_first}) {
        CAPTURE(to_string(sizes), int(in), int(out));
        const placed<TestType> own_x(x, in);
        const placed<TestType> own_residual(residual, in);
        const placed<TestType> found(filled(sizes, nan), out);
        gk::activate(tested{}, own_x, own_residual, found, gk::silu);
        CHECK(accumulator_error<TestType>(values_of(found), y) < 1e-6);
        gk::activate_backward(tested{}, own_residual, own_x, own_residual, found, gk::silu);
        CHECK(accumulator_error<TestType>(values_of(found), dx) < 1e-6);
        CHECK(found.surroundings_intact());
      }
    }
  }
}

TEST_CASE("an activation of some channels leaves the others alone") {
  const placed<float> all(filled({2, 40, 30}, -1), arrangement::channels_last);
  gk::activate(tested{}, all.slice(1, 8, 32), all.slice(1, 8, 32), gk::relu);
  values expected = filled(all.sizes(), -1);
  gk::copy(filled({2, 24, 30}, 0), expected.slice(1, 8, 32));
  CHECK(same_bits(all, expected));
}

}  // namespace test
