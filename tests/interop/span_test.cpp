#include "gradkern/interop/span.hpp"

#include <array>
#include <vector>

#include "support/refusal.hpp"

static_assert(std::same_as<decltype(gk::as_view(std::span<float, 0>())), gk::view<float>>);
static_assert(
    std::same_as<decltype(gk::as_view(std::span<const double>(), {0})), gk::view<const double>>);

TEST_CASE("span: a view has one axis, or the shape and layout given") {
  std::array<float, 24> data{};
  const std::span all(data);
  CHECK(gk::as_view(all).sizes() == gk::shape{24});
  CHECK(gk::as_view(all).data() == data.data());
  CHECK(&gk::as_view(all, {2, 3, 4})(1, 2, 0) == &data[20]);
  CHECK(&gk::as_view(all, {2, 3, 4}, gk::channels_last)(1, 2, 0) == &data[14]);
  CHECK(gk::as_view(all.first(1), {}).rank() == 0);
  CHECK(gk::as_view(all.first(0), {0, 3}).empty());
  test::check_refused([&] { gk::as_view(all, {5, 5}); }, {"has 24 elements", "[5, 5] needs 25"});
  test::check_refused([&] { gk::as_view(all, {4, 5}); }, {"needs 20"});
}

TEST_CASE("span: a strided view stays inside it, whichever way its axes run") {
  std::vector<float> data(10);
  const std::span all(data);
  CHECK(&gk::as_view(all, {2, 3}, {5, 2})(1, 2) == &data[9]);
  const gk::view reversed = gk::as_view(all, {2, 3}, {-5, 2});
  CHECK(&reversed(1, 0) == data.data());
  CHECK(&reversed(0, 2) == &data[9]);
  CHECK(&gk::as_view(all.first(1), {1, 1000}, {INT64_MIN, 0})(0, 999) == data.data());
  CHECK(gk::as_view(all.first(0), {0, 3}, {100, -100}).empty());
  test::check_refused([&] { gk::as_view(all, {2, 3}, {6, 2}); }, {"strides [6, 2] needs 11"});
  test::check_refused([&] { gk::as_view(all, {2, 3}, {-6, 2}); }, {"needs 11"});
  test::check_refused([&] { gk::as_view(all, {3}, {INT64_MAX}); }, {"overflows"});
}
