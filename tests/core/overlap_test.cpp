#include "gradkern/core/overlap.hpp"

#include <set>
#include <vector>

#include "gradkern/core/call.hpp"
#include "support/catch.hpp"
#include "support/tensors.hpp"

namespace {

using gk::detail::overlap;

template <class T>
gk::detail::footprint footprint_of(const gk::view<T>& v) {
  return gk::detail::operand("", v).memory;
}

gk::view<float> random_view(float* middle, test::generator& random) {
  gk::shape sizes;
  gk::shape strides;
  for (auto rank = test::pick(random, 0, 4); rank > 0; --rank) {
    sizes.push_back(test::pick(random, 1, 4));
    strides.push_back(test::pick(random, -20, 20));
  }
  return {middle + test::pick(random, -20, 20), sizes, strides};
}

std::set<const float*> elements_of(const gk::view<float>& v) {
  std::set<const float*> elements;
  test::for_each_element(v, [&](const float& element) { elements.insert(&element); });
  return elements;
}

}  // namespace

TEST_CASE("overlap is exact on random strides") {
  std::vector<float> memory(1000);
  test::generator random(1);
  for (int trial = 0; trial < 5000; ++trial) {
    const auto a = random_view(&memory[500], random);
    const auto b = random_view(&memory[500], random);
    auto elements = elements_of(a);
    const bool repeats = std::ssize(elements) < a.size();
    bool shared = false;
    for (const float* element : elements_of(b)) shared = shared || elements.contains(element);
    REQUIRE(overlap_within(footprint_of(a)) == (repeats ? overlap::yes : overlap::no));
    REQUIRE(overlap_between(footprint_of(a), footprint_of(b)) ==
            (shared ? overlap::yes : overlap::no));
  }
}

TEST_CASE("channel slices of one large channels-last buffer lie apart") {
  const gk::tensor<float> all({2, 48, 20, 30, 40}, gk::channels_last);
  const auto left = footprint_of(all.slice(1, 0, 16));
  CHECK(overlap_between(left, footprint_of(all.slice(1, 16, 48))) == overlap::no);
  CHECK(overlap_between(left, footprint_of(all.slice(1, 15, 48))) == overlap::yes);
}

TEST_CASE("elements of different sizes overlap when they share any byte") {
  std::vector<double> memory(4);
  auto* halves = reinterpret_cast<float*>(memory.data());
  const auto even = footprint_of(gk::view(memory.data(), {2}, gk::shape{2}));
  CHECK(overlap_between(even, footprint_of(gk::view(halves + 1, {1}))) == overlap::yes);
  CHECK(overlap_between(even, footprint_of(gk::view(halves + 2, {2}))) == overlap::no);
}
