#include "gradkern/cpu/simd.hpp"

#include <numeric>
#include <vector>

#include "support/catch.hpp"

using gradkern::detail::native_arch;
using gradkern::detail::simd;

TEMPLATE_TEST_CASE("a square of vectors transposes", "", float, double) {
  using io = simd<TestType, native_arch>;
  constexpr std::size_t lanes = io::lanes;
  std::vector<TestType> values(lanes * lanes);
  std::iota(values.begin(), values.end(), TestType{});
  typename io::batch rows[lanes];
  for (std::size_t i = 0; i < lanes; ++i) rows[i] = io::load(&values[i * lanes]);
  CHECK(gradkern::detail::sum_lanes(rows[0]) == TestType{lanes * (lanes - 1)} / 2);
  gradkern::detail::transpose(rows);
  for (std::size_t i = 0; i < lanes; ++i) {
    for (std::size_t j = 0; j < lanes; ++j) REQUIRE(rows[i].get(j) == values[j * lanes + i]);
  }
}

TEMPLATE_TEST_CASE("a tail touches only its own lanes", "", float, double) {
  using io = simd<TestType, native_arch>;
  const std::vector<TestType> ones(io::lanes, 1);
  for (int count = 0; count <= io::lanes; ++count) {
    std::vector<TestType> stored(io::lanes, 0);
    io::store(stored.data(), io::load(ones.data()), count);
    const auto loaded = io::load(ones.data(), count);
    for (std::size_t lane = 0; lane < stored.size(); ++lane) {
      const TestType expected = static_cast<int>(lane) < count ? 1 : 0;
      REQUIRE(stored[lane] == expected);
      REQUIRE(loaded.get(lane) == expected);
    }
  }
}
