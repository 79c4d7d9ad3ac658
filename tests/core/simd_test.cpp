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

#ifdef __FMA__
TEST_CASE("an extension of AVX2 keeps the fused multiply-add") {
  struct like_avxvnni : xsimd::avx2 {};
  STATIC_REQUIRE(std::is_same_v<decltype(gradkern::detail::kernel_arch<like_avxvnni>()),
                                xsimd::fma3<xsimd::avx2>>);
}
#endif

TEMPLATE_TEST_CASE("a tail touches only its own lanes", "", float, double, gradkern::bfloat16,
                   gradkern::float16) {
  using io = simd<TestType, native_arch>;
  constexpr std::size_t lanes = io::lanes;
  std::vector<TestType> numbers;
  numbers.reserve(lanes);
  for (std::size_t lane = 0; lane < lanes; ++lane)
    numbers.emplace_back(static_cast<float>(lane + 1));
  for (int count = 0; count <= io::lanes; ++count) {
    std::vector<TestType> stored(lanes, TestType{-1});
    io::store(stored.data(), io::load(numbers.data()), count);
    const auto loaded = io::load(numbers.data(), count);
    for (std::size_t lane = 0; lane < lanes; ++lane) {
      const bool inside = static_cast<int>(lane) < count;
      REQUIRE(stored[lane] == (inside ? numbers[lane] : TestType{-1}));
      REQUIRE(TestType{loaded.get(lane)} == (inside ? numbers[lane] : TestType{0}));
    }
  }
}
