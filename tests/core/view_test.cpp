#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "support/refusal.hpp"

TEST_CASE("a view takes sizes of any integer type, in either layout") {
  std::vector<float> data(24);
  const std::size_t n = 2;
  const short c = 3;
  const gk::view first(data.data(), {n, c, 4L});
  const gk::view last(data.data(), {n, c, 4L}, gk::channels_last);
  CHECK(first.strides() == gk::shape{12, 4, 1});
  CHECK(last.strides() == gk::shape{12, 1, 3});
  CHECK(&last(1, 2, 3) == &data[23]);
  CHECK(&last.flat(1) == &data[3]);
  CHECK(gk::view(data.data(), {}).size() == 1);
}

TEST_CASE("a view takes sizes and strides as spans") {
  const std::vector<float> data{0, 1, 2, 3, 4, 5};
  const std::vector<std::int64_t> sizes{2, 3};
  const std::vector<std::int64_t> strides{0, -2};
  const gk::view<const float> v(&data[5], std::span(sizes), std::span(strides));
  CHECK(v(1, 2) == 1);
  CHECK(v.slice(-1, 1, 3)(0, 0) == 3);
}

TEST_CASE("permute reorders the axes, each named once") {
  std::vector<float> data(24);
  const gk::view nwc(data.data(), {2, 4, 3});
  const gk::view ncw = nwc.permute({0, -1, 1});
  CHECK(ncw.sizes() == gk::shape{2, 3, 4});
  CHECK(&ncw(1, 2, 1) == &nwc(1, 1, 2));
  CHECK(nwc.permute({2, 0, 1}).strides() == gk::shape{1, 12, 3});
  for (const gk::shape& axes : {gk::shape{0, 1}, gk::shape{0, 1, 2, 0}, gk::shape{0, 2, -1},
                                gk::shape{0, 1, 3}, gk::shape{INT64_MIN, 1, 2}}) {
    test::check_refused([&] { nwc.permute(axes); }, {"each axis of the shape [2, 4, 3] once"});
  }
}

TEST_CASE("impossible views are refused") {
  float* none = nullptr;
  constexpr gk::index_t big = gk::index_t{1} << 40;
  test::check_refused([&] { gk::view(none, {2, -3}); }, {"[2, -3]", "negative"});
  test::check_refused([&] { gk::view(none, {big, big}); }, {"overflows"});
  test::check_refused([&] { gk::view(none, {0, big, big}); }, {"overflows"});
  test::check_refused([&] { gk::view(none, {big}, gk::shape{-big}); }, {"overflows"});
  test::check_refused([&] { gk::view(none, {2}, gk::shape{INT64_MIN}); }, {"overflows"});
  test::check_refused([&] { gk::view(none, {2, 2}, gk::shape{1}); }, {"strides are [1]"});
  test::check_refused([&] { gk::view(none, {1, 1, 1, 1, 1, 1, 1, 1, 1}); }, {"more than 8 axes"});
  test::check_refused([&] { gk::view(none, {2, 2}).slice(1, 1, 3); }, {"[1, 3) of axis 1"});
}

TEST_CASE("a tensor owns zeroed, aligned memory, and its copies are deep") {
  gk::tensor<float> a({5});
  CHECK(reinterpret_cast<std::uintptr_t>(a.data()) % 64 == 0);
  CHECK(a(4) == 0);
  a(4) = 7;
  gk::tensor<float> b = a;
  a(4) = 8;
  CHECK(b(4) == 7);
  const float* memory = a.data();
  b = std::move(a);
  CHECK(b.data() == memory);
}
