// The guard pages on which the other tests rely.
#include <unistd.h>

#include "support/catch.hpp"
#include "support/tensors.hpp"

namespace {

/// Asks the operating system, which reports a fault where the processor would end the program.
bool is_readable(const float* element) {
  std::array<int, 2> ends{};
  REQUIRE(pipe(ends.data()) == 0);
  const bool copied = write(ends[1], element, sizeof(float)) > 0;
  for (const int end : ends) close(end);
  return copied;
}

}  // namespace

TEST_CASE("the element beyond a guarded edge cannot be read") {
  const auto at_start = test::make_guarded<float>(5, test::edge::start);
  CHECK(is_readable(at_start.get()));
  CHECK(!is_readable(at_start.get() - 1));
  const auto at_end = test::make_guarded<float>(5, test::edge::end);
  CHECK(is_readable(at_end.get() + 4));
  CHECK(!is_readable(at_end.get() + 5));
}

TEST_CASE("placed tensors touch a guard page, in any arrangement") {
  for (const test::arrangement how : test::arrangements) {
    int touching = 0;
    for (gk::index_t width = 1; width <= 100; ++width) {
      const test::placed<float> x(test::filled({2, 3, width}, 1), how);
      const float* low = x.data();
      const float* high = x.data();
      test::for_each_element(x, [&](const float& element) {
        low = std::min(low, &element);
        high = std::max(high, &element);
      });
      touching += !is_readable(low - 1) || !is_readable(high + 1) ? 1 : 0;
    }
    CHECK(touching > 33);
  }
}
