#include <algorithm>
#include <vector>

#include "support/refusal.hpp"

namespace {

/// Whether strides exist under which `sizes` lists the elements of `v` in the same order. They can
/// only be the distances from the first element to its neighbours.
bool has_reshaped_view(const gk::view<float>& v, const gk::shape& sizes) {
  gk::shape strides = gk::view<float>(nullptr, sizes).strides();
  for (int axis = 0; axis < sizes.rank(); ++axis) {
    if (sizes[axis] > 1) strides[axis] = &v.flat(strides[axis]) - v.data();
  }
  for (gk::index_t i = 0; i < v.size(); ++i) {
    gk::index_t offset = 0;
    gk::index_t rest = i;
    for (int axis = sizes.rank() - 1; axis >= 0; rest /= sizes[axis--]) {
      offset += rest % sizes[axis] * strides[axis];
    }
    if (offset != &v.flat(i) - v.data()) return false;
  }
  return true;
}

gk::shape random_factors(gk::index_t count, test::generator& random) {
  gk::shape sizes;
  for (gk::index_t axes = test::pick(random, 0, 4); axes > 0; --axes) {
    gk::index_t size = test::pick(random, 1, 6);
    while (count % size != 0) --size;
    sizes.push_back(size);
    count /= size;
  }
  sizes.push_back(count);
  return sizes;
}

}  // namespace

TEST_CASE("reshape gives a view exactly where strides for one exist") {
  test::generator random(1);
  std::vector<float> memory(1 << 16);
  int views = 0;
  for (int round = 0; round < 2000; ++round) {
    const gk::shape sizes = random_factors(24, random);
    gk::shape strides = sizes;
    gk::index_t next = 1;
    for (int axis = sizes.rank() - 1; axis >= 0; --axis) {
      strides[axis] = test::pick(random, 0, 2) == 0 ? test::pick(random, -9, 9) : next;
      next = strides[axis] * sizes[axis];
    }
    const gk::view v(&memory[memory.size() / 2], sizes, strides);
    const gk::shape wanted = random_factors(24, random);
    INFO(to_string(sizes) << " by " << to_string(strides) << " as " << to_string(wanted));
    if (!has_reshaped_view(v, wanted)) {
      test::check_refused([&] { v.reshape(wanted); }, {"reshape: ", "copy it"});
      continue;
    }
    ++views;
    const gk::view reshaped = v.reshape(wanted);
    bool same = reshaped.sizes() == wanted;
    for (gk::index_t i = 0; i < v.size(); ++i) same = same && &reshaped.flat(i) == &v.flat(i);
    CHECK(same);
  }
  CHECK(std::min(views, 2000 - views) > 200);
}

TEST_CASE("reshape infers one size, and takes scalars and empty tensors") {
  const gk::tensor<float> last({2, 3, 4, 5}, gk::channels_last);
  CHECK(last.reshape({2, 3, -1}).sizes() == gk::shape{2, 3, 20});
  CHECK(last.reshape({2, 3, -1}).strides() == gk::shape{60, 1, 3});
  CHECK(gk::tensor<float>({1, 1}).reshape({}).rank() == 0);
  CHECK(gk::tensor<float>(gk::shape{}).reshape({1, -1}).sizes() == gk::shape{1, 1});
  CHECK(gk::tensor<float>({0, 3}).reshape({-1, 7}).sizes() == gk::shape{0, 7});
}

TEST_CASE("reshape refuses sizes that do not fit") {
  const gk::tensor<float> t({2, 3, 4}, gk::channels_last);
  constexpr gk::index_t big = gk::index_t{1} << 40;
  test::check_refused([&] { t.reshape({2, -1}); }, {"strides [12, 1, 3]", "[2, 12]", "copy it"});
  test::check_refused([&] { t.reshape({5, 5}); }, {"[5, 5]", "the 24 elements"});
  test::check_refused([&] { t.reshape({5, -1}); }, {"[5, -1]", "the 24 elements"});
  test::check_refused([&] { t.reshape({-1, -1}); }, {"one -1"});
  test::check_refused([&] { t.reshape({-2, 12}); }, {"one -1"});
  test::check_refused([&] { t.reshape({big, big, -1}); }, {"overflows"});
  test::check_refused([&] { t.slice(0, 0, 0).reshape({0, -1}); }, {"any size"});
}
