// Runs on C++23's mdspan where the compiler has it, and else on the reference implementation.
#include "gradkern/interop/mdspan.hpp"

#include <version>
#ifdef __cpp_lib_mdspan
#include <mdspan>
namespace md = std;
#else
#include <experimental/mdspan>
namespace md = std::experimental;
#endif

#include "support/refusal.hpp"

namespace {

using cube_extents = md::extents<int, 2, std::dynamic_extent, 4>;
using line = md::dextents<std::size_t, 1>;

/// Starts three elements in, and has strides only if it says so.
struct layout_shifted {
  template <class Extents>
  struct mapping : md::layout_right::mapping<Extents> {
    using layout_type = layout_shifted;
    std::size_t operator()(std::size_t i) const { return i + 3; }
    bool is_strided() const { return strided; }
    bool strided;
  };
};

/// Gives values that are not those in memory.
struct doubling_accessor : md::default_accessor<const float> {
  using reference = float;
  static float access(const float* data, std::size_t i) { return 2 * data[i]; }
};

template <class M>
concept viewable_mdspan = requires(M m) {
  gk::as_view(m);
};

static_assert(!viewable_mdspan<md::mdspan<const float, line, md::layout_right, doubling_accessor>>);
static_assert(viewable_mdspan<md::mdspan<float, md::dextents<int, 8>>>);
static_assert(!viewable_mdspan<md::mdspan<float, md::dextents<int, 9>>>);
static_assert(std::same_as<decltype(gk::as_view(md::mdspan<float, line>())), gk::view<float>>);
static_assert(
    std::same_as<decltype(gk::as_view(md::mdspan<const float, line>())), gk::view<const float>>);

}  // namespace

TEST_CASE("mdspan: a view names the same elements, in every standard layout", "[mdspan]") {
  std::array<float, 100> data{};
  const auto check = [&](const auto& mapping) {
    const md::mdspan m(data.data(), mapping);
    const gk::view v = gk::as_view(m);
    REQUIRE(v.sizes() == gk::shape{2, 3, 4});
    for (int i = 0; i < 24; ++i) CHECK(&v.flat(i) == &m[std::array{i / 12, i / 4 % 3, i % 4}]);
  };
  check(md::layout_right::mapping<cube_extents>(cube_extents(3)));
  check(md::layout_left::mapping<cube_extents>(cube_extents(3)));
  check(md::layout_stride::mapping<cube_extents>(cube_extents(3), std::array{50, 2, 7}));
}

TEST_CASE("mdspan: it may have no axis, no element, or a layout of its own", "[mdspan]") {
  std::array<float, 8> data{};
  CHECK(&gk::as_view(md::mdspan<float, md::extents<int>>(&data[1]))() == &data[1]);
  CHECK(gk::as_view(md::mdspan<float, cube_extents>(nullptr, 0)).sizes() == gk::shape{2, 0, 4});
  const auto shifted = [&](bool strided) {
    return md::mdspan(data.data(), layout_shifted::mapping<line>{{line(5)}, strided});
  };
  CHECK(&gk::as_view(shifted(true))(4) == &data[7]);
  test::check_refused([&] { gk::as_view(shifted(false)); }, {"layout has no strides"});
}
