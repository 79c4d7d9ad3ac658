#include <cstddef>
#include <vector>

#include "pool/passes.hpp"
#include "support/cases.hpp"
#include "support/refusal.hpp"
#include "support/tested.hpp"

#ifndef GRADKERN_TEST_CUDA
#include "gradkern/pool.hpp"
#endif

namespace test {
namespace {

/// Small integers, so that ties abound, with NaN, -inf and -0 mixed in at a random rate.
values hard_input(const gk::shape& sizes, generator& random) {
  values x = random_integers(sizes, random, pick(random, 0, 1) == 0 ? 2 : 50);
  const index_t nan_odds = pick(random, 0, 1) == 0 ? 10 : 1000;
  const bool mostly_masked = pick(random, 0, 3) == 0;
  for (double& value : x) {
    if (pick(random, 0, 9) == 0) value = -0.0;
    if ((pick(random, 0, 9) == 0) != mostly_masked) value = -inf;
    if (pick(random, 0, nan_odds) == 0) value = nan;
  }
  return x;
}

template <class T>
void check_against_reference(const gk::shape& sizes, const gk::pool_params& params,
                             generator& random) {
  const values x = hard_input(sizes, random);
  const values dy = random_integers(gk::max_pool_shape(sizes, params), random);
  INFO("x " << to_string(sizes) << ", "
            << to_string(gk::detail::pool_window("test", "x", sizes, params)) << ", ceil_mode "
            << params.ceil_mode);
  const auto any = [&] { return arrangements.at(static_cast<std::size_t>(pick(random, 0, 2))); };
  const results expected = pool<T>(gk::reference{}, x, dy, params, all_in(any()));
  for (const layouts how : {all_in(arrangement::channels_first), all_in(arrangement::channels_last),
                            layouts{any(), any(), any()}}) {
    INFO("arrangements " << int(how.x) << int(how.y) << int(how.dx));
    check_equal(pool<T>(tested{}, x, dy, params, how), expected);
  }
}

gk::pool_params params_of(const json& given) {
  const auto list = [&](const char* name) { return given.at(name).get<std::vector<index_t>>(); };
  return {list("kernel"),  list("stride"),   list("pad_begin"),
          list("pad_end"), list("dilation"), given.at("ceil_mode").get<bool>()};
}

/// A case's one sample, with its channels repeated.
values repeated(const json& given, index_t times) {
  const values once = tensor_of(given);
  gk::shape sizes = once.sizes();
  sizes[1] *= times;
  values all(sizes);
  for (index_t i = 0; i < all.size(); ++i) all.data()[i] = once.data()[i % once.size()];
  return all;
}

}  // namespace

TEMPLATE_TEST_CASE("pooling gives the recorded cases on both back ends", "", float, double) {
  for (const json& item : load_cases("tensor.json", {"maxpool3d"})) {
    for (const index_t times : {1, 37}) {
      INFO(item.at("name").get<std::string>() << " times " << times);
      const values x = repeated(item["inputs"]["x"], times);
      values dy = repeated(item["inputs"]["dy"], times);
      const json& wanted = item["expected"];
      results expected{repeated(wanted["y"], times), repeated(wanted["indices"], times),
                       repeated(wanted["dx"], times)};
      const gk::pool_params params = params_of(item["params"]);
      CHECK(gk::max_pool_shape(x.sizes(), params) == expected.y.sizes());
      for (const arrangement how : arrangements) {
        check_equal(pool<TestType>(gk::reference{}, x, dy, params, all_in(how)), expected);
        results actual = pool<TestType>(tested{}, x, dy, params, all_in(how));
        if (item.contains("tolerance") && std::is_same_v<TestType, float>) {
          // 2^24 + 1 - 2^24 may lose its 1 in f32, but then in every channel.
          const double sum = actual.dx.data()[2];
          CHECK((sum == 0 || sum == 1));
          for (index_t c = 0; c < times; ++c) actual.dx(0, c, 0, 0, 2) += 1 - sum;
        }
        check_equal(actual, expected);
      }
    }
  }
}

TEMPLATE_TEST_CASE("pooling matches the reference on random geometries", "", float, double,
                   gk::bfloat16, gk::float16) {
  generator random(1);
  for (int trial = 0; trial < 300; ++trial) {
    const index_t rank = pick(random, 1, 3);
    gk::shape sizes{pick(random, 1, 2), pick(random, 1, trial % 3 == 0 ? 36 : 4)};
    gk::shape kernel;
    gk::shape stride;
    gk::shape padding;
    gk::shape padding_end;
    gk::shape dilation;
    const bool apart = trial % 2 == 0;
    for (int axis = 0; axis < rank; ++axis) {
      const bool pairs = axis == rank - 1 && trial % 8 == 0;
      kernel.push_back(pairs ? 2 : pick(random, 1, 4));
      dilation.push_back(!pairs && pick(random, 0, 3) == 0 ? pick(random, 2, 3) : 1);
      const index_t span = dilation[-1] * (kernel[-1] - 1) + 1;
      stride.push_back(pairs ? 2 : apart ? span + pick(random, 0, 3) / 3 : pick(random, 1, 5));
      padding.push_back(pairs ? 0 : pick(random, 0, 1) * pick(random, 0, 4));
      padding_end.push_back(pick(random, 0, 1) * pick(random, 0, 4));
      const index_t least = std::max<index_t>(span - padding[-1] - padding_end[-1], 1);
      sizes.push_back(least + pick(random, 0, axis == rank - 1 && trial % 3 != 0 ? 80 : 6));
    }
    check_against_reference<TestType>(
        sizes, {kernel, stride, padding, padding_end, dilation, pick(random, 0, 1) == 0}, random);
  }
}

TEMPLATE_TEST_CASE("pooling matches the reference across tiles and in huge windows", "", float,
                   double) {
  generator random(2);
  const auto check = [&](const gk::shape& sizes, const gk::pool_params& params) {
    check_against_reference<TestType>(sizes, params, random);
  };
  check({1, 2, 70, 70, 5}, {.kernel = 3, .stride = 1, .padding = 1});
  check({1, 70, 3, 20, 40}, {.kernel = 3, .stride = {1, 1, 2}, .padding = 1});
  check({1, 2, 5000}, {.kernel = 5, .stride = 2, .padding = 2});
  check({1, 2, 40001}, {.kernel = 2, .ceil_mode = true});
  check({1, 1100, 5, 7}, {.kernel = 2});
  check({2, 19, 7, 7}, {.kernel = 7});
  check({1, 2, 9000, 3}, {.kernel = {8990, 2}, .stride = 1});
  check({1, 2, 9000, 1}, {.kernel = {8998, 1}, .stride = 1, .padding = 1});
  check({1, 2, 5}, {.kernel = 2,
                    .stride = 1,
                    .padding = {index_t{1} << 50},
                    .padding_end = 0,
                    .dilation = {index_t{1} << 50}});
  check({1, 2, 5}, {.kernel = 2, .stride = {index_t{1} << 56}});
}

TEMPLATE_TEST_CASE("pooling matches the reference where windows halve their axes", "", float,
                   double, gk::bfloat16, gk::float16) {
  generator random(6);
  for (const gk::shape& kernel :
       {gk::shape{1, 1, 2}, gk::shape{2, 1, 2}, gk::shape{1, 2, 2}, gk::shape{2, 2, 2}}) {
    for (const gk::shape& sizes :
         {gk::shape{2, 16, 2, 4, 32}, gk::shape{1, 19, 5, 3, 39}, gk::shape{2, 33, 2, 2, 2},
          gk::shape{2, 4, 2, 4, 8}, gk::shape{2, 7, 3, 5, 15}}) {
      check_against_reference<TestType>(sizes, {.kernel = kernel}, random);
    }
  }
  check_against_reference<TestType>({1, 2, 2 * 8195}, {.kernel = 2}, random);
  check_against_reference<TestType>({1, 8195, 4}, {.kernel = 2}, random);
  check_against_reference<TestType>({1, 17, 531, 34}, {.kernel = 2}, random);
}

TEMPLATE_TEST_CASE("pooling matches the reference in small overlapping windows", "", float, double,
                   gk::bfloat16) {
  generator random(11);
  for (const gk::shape& sizes :
       {gk::shape{2, 83, 5, 7}, gk::shape{1, 8, 4, 66}, gk::shape{1, 2, 70, 35}}) {
    for (const index_t stride : {1, 2}) {
      for (const index_t padding : {0, 1, 2}) {
        check_against_reference<TestType>(
            sizes, {.kernel = 3, .stride = stride, .padding = padding, .ceil_mode = padding != 1},
            random);
      }
    }
    check_against_reference<TestType>(sizes, {.kernel = {4, 5}, .stride = {3, 2}}, random);
  }
  check_against_reference<TestType>(
      {1, 16, 3, 5, 6}, {.kernel = {1, 3, 3}, .stride = {1, 2, 2}, .padding = {0, 1, 1}}, random);
}

TEMPLATE_TEST_CASE("pooling without overlap writes the gaps and the cells past the last window", "",
                   float, double, gk::bfloat16) {
  generator random(8);
  for (const gk::shape& sizes : {gk::shape{9, 1, 5, 6, 7}, gk::shape{3, 8, 7, 9, 22},
                                 gk::shape{1, 2, 3, 5, 907}, gk::shape{2, 37, 3, 4, 69}}) {
    const auto check = [&](const gk::pool_params& params) {
      check_against_reference<TestType>(sizes, params, random);
    };
    check({.kernel = 2});
    check({.kernel = 2, .padding = 2});
    check({.kernel = {1, 2, 3}, .padding = {0, 2, 1}, .ceil_mode = true});
    check({.kernel = 2, .stride = {3, 3, 4}, .padding_end = {0, 3, 0}, .dilation = {1, 2, 2}});
  }
}

TEMPLATE_TEST_CASE("ties and NaN keep their order in windows with long rows", "", float,
                   gk::float16) {
  generator random(10);
  for (const index_t kernel : {7, 16, 70, 255, 256}) {
    for (const index_t padding : {index_t{0}, kernel - 2, kernel}) {
      check_against_reference<TestType>({2, 8, 3 * kernel + 1},
                                        {.kernel = {kernel}, .padding = {padding}}, random);
      check_against_reference<TestType>(
          {1, 3, 4, 3 * kernel}, {.kernel = {2, kernel}, .padding = {0, padding}, .dilation = 2},
          random);
    }
  }
}

TEMPLATE_TEST_CASE("a cell that wins 4096 windows gets a gradient of 4096", "", gk::bfloat16,
                   gk::float16) {
  const values x({1, 9, 127, 127});
  const values expected(x.sizes());
  for (index_t c = 0; c < 9; ++c) {
    x(0, c, 63, 63) = 1;
    expected(0, c, 63, 63) = 4096;
  }
  const values dy = filled({1, 9, 64, 64}, 1);
  for (const arrangement how : arrangements) {
    const results got = pool<TestType>(tested{}, x, dy, {.kernel = 64, .stride = 1}, all_in(how));
    CHECK(same_bits(got.dx, expected));
  }
}

TEST_CASE("16-bit gradients add up across bands of planes, of rows and of one row") {
  generator random(7);
  const auto check = [&](const gk::shape& sizes, const gk::pool_params& params, arrangement how) {
    const values x = random_integers(sizes, random, 100);
    const values dy = random_integers(gk::max_pool_shape(sizes, params), random);
    const tested on;
    check_equal(pool<gk::bfloat16>(on, x, dy, params, all_in(how)),
                pool<float>(on, x, dy, params, all_in(how)));
  };
  // A band holds up to 2^20 sums, where vectors are widest.
  const gk::pool_params params{.kernel = 3, .stride = 2, .padding = 1};
  check({1, 32, 21, 40, 41}, params, arrangement::channels_last);
  check({1, 32, 2, 183, 181}, params, arrangement::channels_last);
  check({1, 1, 1100001}, params, arrangement::channels_first);

  // Indices that name cells far from their windows.
  const placed<gk::bfloat16> dy(random_integers({1, 1, 1100}, random));
  gk::tensor<index_t> indices(dy.sizes());
  for (index_t& index : indices) index = pick(random, -1, 12) * 99999;
  const placed<gk::bfloat16> dx(filled({1, 1, 1100000}, nan));
  const gk::tensor<gk::bfloat16> expected(dx.sizes());
  gk::max_pool_backward(tested{}, dy, indices, dx, {.kernel = 1000});
  gk::max_pool_backward(gk::reference{}, dy, indices, expected, {.kernel = 1000});
  CHECK(same_bits(dx, expected));
}

TEMPLATE_TEST_CASE("pooling's backward follows any index inside the volume and no other", "",
                   tested, gk::reference) {
  const index_t huge = std::numeric_limits<index_t>::max();
  const std::vector<index_t> positions{11, -1, 12, 0, huge, -huge - 1};
  const gk::view indices(positions.data(), {1, 1, 2, 3});
  const placed<float> dy(filled(indices.sizes(), 1));
  values expected({1, 1, 2, 6});
  expected.data()[0] = expected.data()[11] = 1;
  for (const arrangement how : arrangements) {
    const placed<float> dx(filled(expected.sizes(), nan), how);
    gk::max_pool_backward(TestType{}, dy, indices, dx, {.kernel = {1, 2}});
    CHECK(same_bits(dx, expected));
    CHECK(dx.surroundings_intact());
  }
}

TEMPLATE_TEST_CASE("indices far from their windows add to those that a forward gave", "", float,
                   gk::bfloat16) {
  generator random(9);
  const values x = random_normal({2, 9, 9, 24, 23}, random);
  for (const gk::pool_params& params :
       {gk::pool_params{.kernel = 2}, gk::pool_params{.kernel = 3, .stride = 2, .padding = 1},
        gk::pool_params{.kernel = {1, 3, 3}, .stride = {1, 2, 2}},
        gk::pool_params{.kernel = 7, .stride = 3}}) {
    const values dy = random_integers(gk::max_pool_shape(x.sizes(), params), random);
    const values positions = pool<double>(gk::reference{}, x, dy, params, {}).indices;
    for (int strays = 0; strays < 12; ++strays) {
      positions.flat(pick(random, 0, positions.size() / 2 - 1)) =
          static_cast<double>(pick(random, -50, 9 * 24 * 23 + 50));
    }
    // The second sample's only stray has the low 32 bits of an index inside its window.
    positions.flat(positions.size() - 1) += 0x1p32;
    const values expected(x.sizes());
    gk::max_pool_backward(gk::reference{}, dy, placed<index_t>(positions), expected, params);
    for (const arrangement how : arrangements) {
      const placed<TestType> dx(filled(x.sizes(), nan), how);
      gk::max_pool_backward(tested{}, placed<TestType>(dy, how), placed<index_t>(positions, how),
                            dx, params);
      CHECK(relative_error(dx, rounded<TestType>(expected)) == 0);
      CHECK(dx.surroundings_intact());
    }
  }
}

TEST_CASE("pooling takes empty and broadcast inputs") {
  generator random(4);
  check_against_reference<float>({0, 3, 4, 4}, {.kernel = 2}, random);
  check_against_reference<float>({0, 1, 2, 32}, {.kernel = 2}, random);
  check_against_reference<float>({2, 0, 4, 4}, {.kernel = 3, .stride = 1}, random);
  check_against_reference<float>({2, 3, 0, 4}, {.kernel = 2, .stride = 1, .padding = 1}, random);
  check_against_reference<float>({2, 3, 4, 0}, {.kernel = 2, .stride = 1, .padding = 1}, random);

  const float cell = 5;
  const gk::view<const float> x(&cell, {1, 20, 40}, {0, 0, 0});
  const gk::tensor<float> y({1, 20, 20});
  const gk::tensor<index_t> indices(y.sizes());
  gk::max_pool(tested{}, x, y, indices, {.kernel = 2});
  CHECK(same_bits(y, filled(y.sizes(), 5)));
  CHECK(indices(0, 19, 19) == 38);
}

TEST_CASE("pooling refuses a bad call before it writes") {
  const tested on;
  const placed<float> x(filled({1, 2, 6, 6}, 1));
  const placed<float> dx(filled(x.sizes(), 2));
  const placed<float> y(filled({1, 2, 3, 3}, 3));
  const gk::tensor<index_t> indices(y.sizes());
  const gk::tensor<index_t> few({1, 2, 3});
  const gk::pool_params two{.kernel = 2};
  const auto bad_params = [&](const gk::pool_params& params, const char* phrase) {
    check_refused(y, [&] { gk::max_pool(on, x, y, params); }, {"max_pool: ", phrase});
    check_refused(dx, [&] { gk::max_pool_backward(on, y, x, dx, params); }, {phrase});
    check_refused(dx, [&] { gk::max_pool_backward(on, y, indices, dx, params); }, {phrase});
  };
  bad_params({}, "kernel is not set");
  bad_params({.kernel = 0}, "kernel is [0]");
  bad_params({.kernel = {2, 2, 2}}, "one for each of 2 spatial axes");
  bad_params({.kernel = 2, .stride = 0}, "stride is [0]");
  bad_params({.kernel = 2, .padding = -1}, "padding is [-1]");
  bad_params({.kernel = 2, .padding_end = -1}, "padding_end is [-1]");
  bad_params({.kernel = 2, .dilation = 0}, "dilation is [0]");
  bad_params({.kernel = 7}, "a window needs 7");
  bad_params({.kernel = 3}, "with kernel 3x3, stride 3, padding 0 gives [1, 2, 2, 2]");

  const auto forward = [&](gk::view<const float> in, gk::view<float> out, const char* phrase) {
    check_refused(out, [&] { gk::max_pool(on, in, out, two); }, {phrase});
  };
  forward({x.data(), {12, 6}}, y, "1, 2 or 3 spatial axes");
  forward({nullptr, x.sizes()}, y, "null");
  forward(x, {x.data(), y.sizes()}, "y overlaps x");
  forward(x, {y.data(), y.sizes(), {0, 0, 3, 1}}, "overlaps itself");
  check_refused(y, [&] { gk::max_pool(on, x, y, few, two); }, {"indices is [1, 2, 3]"});
  check_refused(y, [&] { gk::max_pool_backward(on, y, x, y, two); }, {"dx is [1, 2, 3, 3]"});
  check_refused(dx, [&] { gk::max_pool_backward(on, y, dx, dx, two); }, {"dx overlaps x"});
  check_refused(dx, [&] { gk::max_pool_backward(on, y, few, dx, two); }, {"indices is [1, 2, 3]"});
  check_refused(y, [&] { gk::maxpool3d(on, x, y, two); }, {"maxpool3d: ", "3 spatial axes"});
  check_refused(y, [&] { gk::maxpool3d(on, x, y, indices, two); }, {"3 spatial axes"});
  check_refused(dx, [&] { gk::maxpool3d_backward(on, y, x, dx, two); }, {"3 spatial axes"});
  check_refused(dx, [&] { gk::maxpool3d_backward(on, y, indices, dx, two); }, {"3 spatial axes"});
}

}  // namespace test
