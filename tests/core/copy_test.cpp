#include "gradkern/core/copy.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "support/refusal.hpp"

namespace {

template <class From, class To>
void check_copies() {
  test::generator random(1);
  for (const gk::shape& sizes :
       {gk::shape{}, gk::shape{37}, gk::shape{2, 0, 3}, gk::shape{2, 3, 19, 21},
        gk::shape{2, 35, 1, 67}, gk::shape{2, 2, 3, 2, 2, 2, 3, 2}}) {
    const gk::tensor<double> values = test::rounded<From>(test::random_normal(sizes, random));
    for (const test::arrangement source : test::arrangements) {
      for (const test::arrangement target : test::arrangements) {
        const test::placed<From> from(values, source);
        const test::placed<To> to(test::filled(sizes, test::nan), target);
        gk::copy(from, to);
        INFO(to_string(sizes) << to_string(from.strides()) << to_string(to.strides()));
        CHECK(test::same_bits(to, test::rounded<To>(values)));
        CHECK(to.surroundings_intact());
      }
    }
  }
}

template <class From, class To>
concept has_copy = requires(gk::view<From> from, gk::view<To> to) {
  gk::copy(from, to);
};

}  // namespace

TEST_CASE("copy takes any strides, and converts between dtypes") {
  check_copies<float, float>();
  check_copies<double, gk::bfloat16>();
  check_copies<gk::bfloat16, gk::float16>();
  check_copies<gk::float16, double>();
}

TEST_CASE("copy rounds once, and keeps NaN and infinity") {
  // Through float, the first would become a tie, and round down.
  const std::vector<double> values{1 + 0x1p-8 + 0x1p-40, test::nan, -1e300};
  const gk::tensor<gk::bfloat16> to({3});
  gk::copy(gk::view(values.data(), {3}), to);
  CHECK(static_cast<double>(to(0)) == 1 + 0x1p-7);
  CHECK(std::isnan(static_cast<double>(to(1))));
  CHECK(static_cast<double>(to(2)) == -test::inf);
}

TEST_CASE("copy repeats a broadcast source, and takes indices") {
  const std::vector<gk::index_t> row{7, INT64_MAX, -1};
  const gk::tensor<gk::index_t> to({2, 3});
  gk::copy(gk::view(row.data(), {2, 3}, gk::shape{0, 1}), to);
  CHECK(std::equal(row.begin(), row.end(), to.begin()));
  CHECK(std::equal(row.begin(), row.end(), to.begin() + 3));
  static_assert(!has_copy<float, const float> && !has_copy<float, gk::index_t>);
}

TEST_CASE("copy and std::copy can share a scope") {
  using gk::copy;
  using std::copy;
  gk::tensor<gk::bfloat16> a({2});
  gk::tensor<gk::bfloat16> b({2});
  const std::vector<gk::bfloat16> ones(2, gk::bfloat16(1));
  copy(ones.begin(), ones.end(), a.begin());
  copy(a, b);
  CHECK(b(1) == ones[1]);
}

namespace own_copy {

bool copy(const gk::view<const float>& /*from*/, const gk::view<float>& /*to*/) {
  return true;
}

TEST_CASE("a program's own copy of two views is not displaced") {
  gk::tensor<float> from({2});
  gk::tensor<float> to({2});
  CHECK(copy(from, to));
}

}  // namespace own_copy

TEST_CASE("copy refuses a bad call before it writes") {
  test::generator random(1);
  const test::placed<double> t(test::random_normal({2, 4, 3}, random),
                               test::arrangement::channels_last);
  const gk::tensor<double> other({2, 4, 3});
  const gk::view<double> none(nullptr, t.sizes());
  const gk::view repeated(t.data(), t.sizes(), gk::shape{0, 1, 4});
  const auto refused = [&](const gk::view<double>& from, const gk::view<double>& to,
                           const char* cause) {
    test::check_refused(t, [&] { gk::copy(from, to); }, {"copy: ", cause});
  };
  refused(other.reshape({2, 12}), t, "to is [2, 4, 3], but must be [2, 12]");
  refused(t, t, "to overlaps from");
  refused(t.slice(1, 0, 2), t.slice(1, 1, 3), "to overlaps from");
  refused(other, repeated, "overlaps itself");
  refused(none, t, "from is [2, 4, 3], but its data pointer is null");
  refused(t, none, "to is [2, 4, 3], but its data pointer is null");

  gk::copy(t.slice(1, 0, 2), t.slice(1, 2, 4));  // interleaved, but apart
  CHECK(test::same_bits(t.slice(1, 0, 2), t.slice(1, 2, 4)));
}
