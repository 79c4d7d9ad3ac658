#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <numeric>
#include <vector>

#include "resample/passes.hpp"
#include "support/refusal.hpp"

namespace test {
namespace {

constexpr layouts both_first{arrangement::channels_first, arrangement::channels_first};
constexpr layouts both_last{arrangement::channels_last, arrangement::channels_last};

template <class T>
constexpr double tolerance = sizeof(T) == 8 ? 1e-14 : 1e-6;

values listed(const gk::shape& sizes, std::initializer_list<double> list) {
  values all(sizes);
  REQUIRE(all.size() == static_cast<index_t>(list.size()));
  std::copy(list.begin(), list.end(), all.begin());
  return all;
}

/// 1, 2, 3, ... in row-major order.
values counting(const gk::shape& sizes) {
  values all(sizes);
  std::iota(all.begin(), all.end(), 1.0);
  return all;
}

/// x and dy count from 1.
void check_known(const layer& l, std::initializer_list<double> y,
                 std::initializer_list<double> dx) {
  INFO(l.name());
  for (const results& actual :
       {both_passes<double>(gk::reference{}, l, counting(l.x), counting(l.y)),
        both_passes<double>(tested{}, l, counting(l.x), counting(l.y))}) {
    CHECK(relative_error(actual.y, listed(l.y, y)) < 1e-15);
    CHECK(relative_error(actual.dx, listed(l.x, dx)) < 1e-15);
  }
}

/// Values of one sign, so that no sum cancels. If `spoiled`, one is NaN and one infinite.
values input_for(const gk::shape& sizes, generator& random, bool spoiled) {
  values all(sizes);
  for (double& value : all) value = static_cast<double>(random() % 255 + 1) / 64;
  if (spoiled && !all.empty()) {
    for (const double bad : {nan, inf}) all.data()[pick(random, 0, all.size() - 1)] = bad;
  }
  return all;
}

template <class T>
void check_against_reference(const layer& l, generator& random,
                             std::initializer_list<layouts> each = {both_first, both_last}) {
  INFO(l.name());
  const bool spoiled = l.x[0] * l.x[1] > 2 && pick(random, 0, 1) == 0;
  const values x = input_for(l.x, random, spoiled);
  const values dy = input_for(l.y, random, spoiled);
  const results expected{values(l.y), values(l.x)};
  l.forward<gk::reference, double>({}, x, expected.y);
  l.backward<gk::reference, double>({}, dy, expected.dx);
  for (const layouts how : each) {
    INFO("arrangements " << int(how.x) << int(how.y));
    const results actual = both_passes<T>(tested{}, l, x, dy, how);
    CHECK(accumulator_error<T>(actual.y, expected.y) < tolerance<T>);
    CHECK(accumulator_error<T>(actual.dx, expected.dx) < tolerance<T>);
  }
}

bool coin(generator& random) {
  return pick(random, 0, 1) == 0;
}

/// Has either many channels or long rows. Half of the rows hold whole packets.
gk::shape random_sizes(generator& random) {
  const bool many_channels = pick(random, 0, 2) == 0;
  gk::shape sizes{pick(random, 1, 2), !many_channels ? pick(random, 1, 3)
                                      : coin(random) ? 8 * pick(random, 1, 3)
                                                     : pick(random, 4, 70)};
  for (index_t axis = pick(random, 1, 3); axis > 1; --axis) {
    sizes.push_back(pick(random, 1, many_channels ? 3 : 5));
  }
  sizes.push_back(many_channels  ? pick(random, 1, 4)
                  : coin(random) ? 8 * pick(random, 1, 4)
                                 : pick(random, 1, 40));
  return sizes;
}

layer random_pooling(const gk::shape& x, generator& random) {
  gk::shape kernel;
  gk::shape stride;
  gk::shape padding;
  gk::shape padding_end;
  for (int axis = 2; axis < x.rank(); ++axis) {
    padding.push_back(pick(random, 0, 1) * pick(random, 1, 3));
    padding_end.push_back(coin(random) ? padding[-1] : pick(random, 0, 3));
    kernel.push_back(
        pick(random, 1, std::min<index_t>(x[axis] + padding[-1] + padding_end[-1], 4)));
    stride.push_back(coin(random) ? 2 : pick(random, 1, 4));
  }
  gk::avg_pool_params params{kernel, stride, padding, padding_end, coin(random), coin(random)};
  if (pick(random, 0, 3) == 0) params.divisor = pick(random, 1, 9);
  return pooling(x, params);
}

layer random_layer(generator& random) {
  const gk::shape x = random_sizes(random);
  const index_t kind = pick(random, 0, 6);
  if (kind < 2) return random_pooling(x, random);
  gk::shape y = x;
  std::vector<double> factors;
  for (int axis = 2; axis < x.rank(); ++axis) {
    const index_t sizes[]{2 * x[axis], (x[axis] + 1) / 2, x[axis], 1, pick(random, 1, 3 * x[axis])};
    y[axis] = sizes[std::min<index_t>(pick(random, 0, 6), 4)];
    factors.push_back((static_cast<double>(y[axis]) + 0.4) / static_cast<double>(x[axis]));
  }
  if (kind == 2) return {x, y, adaptive{}};
  gk::resample_params params{kind == 3   ? mode::nearest
                             : kind == 4 ? mode::nearest_exact
                                         : mode::linear};
  params.align_corners = kind == 6;
  if (pick(random, 0, 3) == 0) params.scale = factors;
  return {x, y, params};
}

}  // namespace

TEST_CASE("average pooling gives the values worked out by hand") {
  check_known(pooling({1, 1, 5}, {.kernel = 2}), {1.5, 3.5}, {0.5, 0.5, 1, 1, 0});
  check_known(pooling({1, 1, 2, 2}, {.kernel = 2, .divisor = -5}), {-2}, {-0.2, -0.2, -0.2, -0.2});
  // The last window has one cell, one of padding, and one beyond that, which never counts.
  gk::avg_pool_params params{.kernel = 3, .stride = 2, .padding = 1, .ceil_mode = true};
  check_known(pooling({1, 1, 4}, params), {1, 3, 2}, {1. / 3, 1, 2. / 3, 2. / 3 + 1.5});
  params.count_include_pad = false;
  check_known(pooling({1, 1, 4}, params), {1.5, 3, 4}, {0.5, 0.5 + 2. / 3, 2. / 3, 2. / 3 + 3});
  check_known(
      pooling({1, 1, 2}, {.kernel = 2, .padding = 3, .padding_end = 1, .count_include_pad = false}),
      {0, 1, 2}, {2, 3});
  check_known({{1, 1, 5}, {1, 1, 3}, adaptive{}}, {1.5, 3, 4.5},
              {0.5, 0.5 + 2. / 3, 2. / 3, 2. / 3 + 1.5, 1.5});
  check_known({{1, 1, 2}, {1, 1, 3}, adaptive{}}, {1, 1.5, 2}, {2, 4});
  check_known(global_pooling({1, 2, 1, 2}), {1.5, 3.5}, {0.5, 0.5, 1, 1});
}

TEST_CASE("resampling gives the values worked out by hand") {
  using params = gk::resample_params;
  check_known({{1, 1, 3}, {1, 1, 5}, params{mode::nearest}}, {1, 1, 2, 2, 3}, {3, 7, 5});
  check_known({{1, 1, 3}, {1, 1, 5}, params{mode::nearest_exact}}, {1, 1, 2, 3, 3}, {3, 3, 9});
  check_known({{1, 1, 2}, {1, 1, 4}, params{mode::linear}}, {1, 1.25, 1.75, 2}, {3.25, 6.75});
  check_known({{1, 1, 2}, {1, 1, 5}, params{mode::linear, true}}, {1, 1.25, 1.5, 1.75, 2}, {5, 10});
  check_known({{1, 1, 3}, {1, 1, 1}, params{mode::linear, true}}, {1}, {1, 0, 0});
  check_known({{1, 1, 2, 2}, {1, 1, 1, 3}, params{mode::linear}}, {2, 2.5, 3}, {1, 2, 1, 2});
  // The factor, and not the ratio 2 / 5 of the sizes, places the outputs.
  check_known(scaling({1, 1, 5}, {.mode = mode::linear, .scale = 0.5}), {1.5, 3.5},
              {0.5, 0.5, 1, 1, 0});
  check_known({{1, 1, 5}, {1, 1, 2}, params{mode::linear}}, {1.75, 4.25},
              {0.25, 0.75, 0, 1.5, 0.5});
  CHECK(gk::resample_shape({2, 3, 5, 7}, {1.5, 0.3}) == gk::shape{2, 3, 7, 2});
}

TEST_CASE("nearest picks PyTorch's cell where f32 rounds across a boundary") {
  const auto picked = [](mode how, index_t in, index_t out, index_t o) {
    const values y({1, 1, out});
    gk::resample(tested{}, counting({1, 1, in}), y, {.mode = how});
    return y(0, 0, o) - 1;
  };
  // Recorded from PyTorch 2.13. In exact arithmetic each would be the next cell.
  CHECK(picked(mode::nearest, 14, 46, 23) == 6);
  CHECK(picked(mode::nearest, 26, 22, 11) == 12);
  CHECK(picked(mode::nearest_exact, 4, 41, 20) == 1);
}

TEMPLATE_TEST_CASE("resampling matches the reference on random layers", "", float, double,
                   gk::bfloat16, gk::float16) {
  generator random(sizeof(TestType) + std::is_same_v<TestType, gk::float16>);
  const auto any = [&] { return arrangements.at(static_cast<std::size_t>(pick(random, 0, 2))); };
  for (int trial = 0; trial < 120; ++trial) {
    const layer l = random_layer(random);
    check_against_reference<TestType>(l, random, {both_first, both_last, {any(), any()}});
  }
}

TEMPLATE_TEST_CASE("resampling matches the reference where rows double or halve", "", float, double,
                   gk::bfloat16, gk::float16) {
  generator random(2);
  for (const gk::shape& x : {gk::shape{2, 2, 3, 2, 24}, gk::shape{1, 1, 648}}) {
    for (const double factor : {2.0, 0.5}) {
      for (const gk::resample_params& params : {gk::resample_params{mode::nearest, false, factor},
                                                {mode::nearest_exact, false, factor},
                                                {mode::linear, false, factor},
                                                {mode::linear, true, factor}}) {
        check_against_reference<TestType>(scaling(x, params), random, {both_first});
      }
    }
    for (const index_t kernel : {2, 3, 4}) {
      const gk::avg_pool_params params{kernel, 2, kernel > 2 ? 1 : 0, {}, false, kernel != 3};
      check_against_reference<TestType>(pooling(x, params), random, {both_first});
    }
  }
}

TEMPLATE_TEST_CASE("resampling matches the reference across tiles and in long windows", "", float,
                   gk::bfloat16) {
  using params = gk::resample_params;
  generator random(3);
  for (const layer& l : {
           scaling({1, 8, 5, 19, 24}, {.mode = mode::linear, .scale = 2}),
           pooling({1, 17, 5, 9, 11}, {.kernel = 3, .stride = 2, .padding = 1}),
           pooling({2, 8, 30, 30}, {.kernel = 3, .stride = 1, .padding = 1}),
           layer{{1, 2, 4000}, {1, 2, 5001}, params{mode::linear}},  // longer than a table
           layer{{1, 2, 4001, 2}, {1, 2, 4500, 3}, params{mode::nearest_exact}},
           global_pooling({3, 16, 7, 7}),
           global_pooling({1, 5, 3, 3}),
           global_pooling({1, 37, 5, 9}),
           layer{{1, 18, 23, 25}, {1, 18, 2, 3}, adaptive{}},  // tall windows
           global_pooling({1, 2, 24, 40, 40}),                 // in chunks
           global_pooling({1, 8, 67, 67}),
           layer{{1, 3, 2, 700}, {1, 3, 2, 3}, adaptive{}},
           layer{{1, 2, 13, 13, 3}, {1, 2, 1, 1, 2}, adaptive{}},
           layer{{1, 8, 1, 2}, {1, 8, 3, 300}, params{mode::nearest}},
           layer{{1, 1, 2, 2}, {1, 1, 300, 150}, params{mode::linear}},
           pooling({1, 2, 140}, {130, 1, 65, {}, false, false}),
       }) {
    check_against_reference<TestType>(l, random,
                                      {both_first, both_last, {arrangement::scattered, {}}});
  }
}

TEST_CASE("each gradient is the adjoint of its forward pass") {
  generator random(4);
  for (int trial = 0; trial < 60; ++trial) {
    const layer l = random_layer(random);
    INFO(l.name());
    const values x = input_for(l.x, random, false);
    const values dy = input_for(l.y, random, false);
    const results found =
        both_passes<double>(tested{}, l, x, dy, coin(random) ? both_first : both_last);
    CHECK(std::abs(dot(found.y, dy) - dot(x, found.dx)) <= 1e-12 * dot(found.y, dy));
  }
}

TEST_CASE("a NaN does not reach an output that gives it no weight") {
  const layer l{{1, 1, 3}, {1, 1, 5}, gk::resample_params{mode::linear, true}};
  const results found =
      both_passes<float>(tested{}, l, listed(l.x, {1, nan, 3}), listed(l.y, {inf, 2, 2, 2, 2}));
  CHECK(relative_error(found.y, listed(l.y, {1, nan, nan, nan, 3})) == 0);
  CHECK(relative_error(found.dx, listed(l.x, {inf, 4, 3})) == 0);
}

TEST_CASE("a constant stays itself, however many cells are averaged") {
  // With strides of 0, the input takes no memory. One running sum in f32 would be 1% off or more.
  const float tenth = 0.1F;
  for (const layer& l : {global_pooling({1, 1, 100, 100, 200}),
                         pooling({1, 1, 150, 130}, {.kernel = 120, .stride = 7}),
                         layer{{1, 2, 5, 7}, {1, 2, 13, 3}, gk::resample_params{mode::linear}}}) {
    INFO(l.name());
    gk::shape strides = l.x;
    for (int axis = 0; axis < strides.rank(); ++axis) strides[axis] = 0;
    const gk::tensor<float> y(l.y);
    l.forward<tested, float>({}, gk::view(&tenth, l.x, strides), y);
    CHECK(relative_error(y, filled(l.y, tenth)) < 2e-6);
  }
}

TEST_CASE("resampling takes an empty batch, and pooling an empty axis") {
  generator random(5);
  check_against_reference<float>(scaling({0, 3, 4}, {.scale = 2}), random);
  check_against_reference<float>(global_pooling({2, 0, 4, 4}), random);
  const gk::tensor<float> y({2, 3, 2, 2});
  std::fill_n(y.data(), y.size(), 1.0F);
  gk::avg_pool(tested{}, gk::view<const float>(nullptr, {2, 3, 4, 0}), y,
               {.kernel = 2, .padding = {0, 2}});
  CHECK(same_bits(y, filled(y.sizes(), 0)));
}

TEST_CASE("resampling refuses a bad call, and names the cause") {
  const values x = counting({1, 2, 4, 6});
  const values y = counting({1, 2, 2, 3});
  const tested on;
  const auto pool = [&](const gk::avg_pool_params& params, const char* phrase) {
    check_refused(y, [&] { gk::avg_pool(on, x, y, params); }, {"avg_pool: ", phrase});
    check_refused(x, [&] { gk::avg_pool_backward(on, y, x, params); }, {"_backward: ", phrase});
  };
  pool({}, "kernel is not set");
  pool({.kernel = 3}, "with kernel 3x3, stride 3, padding 0 gives [1, 2, 1, 2]");
  pool({.kernel = 5}, "a window needs 5");
  pool({.kernel = 2, .padding = -1}, "padding is [-1]");
  pool({.kernel = 2, .divisor = 0}, "divisor is 0");

  const auto resample = [&](const gk::resample_params& params, const char* phrase) {
    check_refused(y, [&] { gk::resample(on, x, y, params); }, {"resample: ", phrase});
    check_refused(x, [&] { gk::resample_backward(on, y, x, params); }, {"_backward: ", phrase});
  };
  resample({.align_corners = true}, "only the mode linear");
  resample({.mode = static_cast<mode>(7)}, "mode is 7");
  resample({.scale = 2}, "gives [1, 2, 8, 12]");
  resample({.scale = {0.5, 0.5, 0.5}}, "scale has 3 factors");
  for (const double factor : {0.1, -1.0, nan, inf}) resample({.scale = factor}, "from 1 to 2^56");

  const auto adapt = [&](const gk::view<double>& in, const gk::view<double>& out,
                         const char* phrase) {
    check_refused(y, [&] { gk::adaptive_avg_pool(on, in, out); }, {"adaptive_avg_pool: ", phrase});
  };
  adapt(x.slice(1, 0, 1), y, "must have the batch, channels");
  adapt(x.slice(2, 0, 0), y, "at least one cell");
  adapt(x, y.slice(3, 0, 0), "at least one cell");
  adapt(x.reshape({2, 24}), y, "1, 2 or 3 spatial axes");
  adapt(y, y, "overlaps");
  adapt({nullptr, x.sizes()}, y, "null");
  adapt({nullptr, {1, 1, (index_t{1} << 30) + 1}}, {nullptr, {1, 1, 1 << 30}}, "overflows");
}

}  // namespace test
