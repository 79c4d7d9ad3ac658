#include <cstddef>

#include "softmax/passes.hpp"
#include "support/cases.hpp"
#include "support/refusal.hpp"
#include "support/tested.hpp"

#ifndef GRADKERN_TEST_CUDA
#include "gradkern/softmax.hpp"
#endif

namespace test {
namespace {

/// The tested back end in `T` against the reference in f64, on the same inputs.
template <class T>
void check_accuracy(const values& any_x, const values& any_dy, const variant& v,
                    std::initializer_list<layouts> all) {
  const values x = rounded<T>(any_x);
  const values dy = rounded<T>(any_dy);
  const values y = y_of<double>(gk::reference{}, x, v);
  const values stored_y = rounded<T>(y);
  const values dx = dx_of<double>(gk::reference{}, dy, stored_y, v);
  for (const layouts how : all) {
    INFO(to_string(x.sizes()) << " axis " << v.params.axis << " log " << v.log << " arrangements "
                              << int(how.in) << int(how.out));
    const tested on;
    CHECK(accumulator_error<T>(y_of<T>(on, x, v, how), y) < tolerance<T>);
    CHECK(accumulator_error<T>(dx_of<T>(on, dy, stored_y, v, how), dx) < tolerance<T>);
  }
}

/// How many cells are further from `exact` than the tolerance and the rounding of `T` allow.
template <class T>
index_t inaccurate_cells(const values& found, const values& exact) {
  const bool is_bf16 = std::is_same_v<T, gk::bfloat16>;
  const double relative = is_bf16 ? 0x1p-8 + 1e-4 : tolerance<T>;
  const double least = is_bf16 ? 0x1p-133 : std::numeric_limits<gk::accumulator_t<T>>::denorm_min();
  index_t count = 0;
  for (index_t i = 0; i < exact.size(); ++i) {
    const double error = std::abs(found.data()[i] - exact.data()[i]);
    if (!(error <= relative * std::abs(exact.data()[i]) + least)) ++count;
  }
  return count;
}

/// A case's tensor, repeated along axis 0.
values repeated(const json& given, index_t times) {
  const values once = tensor_of(given);
  gk::shape sizes = once.sizes();
  sizes[0] *= times;
  values all(sizes);
  for (index_t i = 0; i < all.size(); ++i) all.data()[i] = once.data()[i % once.size()];
  return all;
}

template <class T, class On>
void check_case(const On& on, const json& item, index_t times, layouts how) {
  const json& params = item["params"];
  const variant v{.params = {.axis = params["axis"].get<int>(),
                             .zero_masked_rows = params.value("masked_row", "") == "zero"}};
  const values y = repeated(item["expected"]["y"], times);
  CHECK(relative_error(y_of<T>(on, repeated(item["inputs"]["x"], times), v, how), y) <
        tolerance<T>);
  if (!item["inputs"].contains("dy")) return;
  CHECK(relative_error(dx_of<T>(on, repeated(item["inputs"]["dy"], times), y, v, how),
                       repeated(item["expected"]["dx"], times)) < tolerance<T>);
}

/// Masked, masked but for a NaN, masked but for the last two, holding +inf, plain, and level rows.
values masked_rows(index_t length) {
  values x = filled({8, length}, -inf);
  std::fill_n(&x(5, 0), 3 * length, 1.0);
  x(1, length / 2) = nan;
  x(2, length - 2) = x(2, length - 1) = -30000;
  for (index_t i = 0; i < length; ++i) x(3, i) = x(4, i) = static_cast<double>(i % 3);
  x(3, 1) = inf;
  return x;
}

values transposed(const values& matrix) {
  return values_of(gk::view(matrix.data(), {matrix.size(1), matrix.size(0)}, {1, matrix.size(1)}));
}

}  // namespace

TEMPLATE_TEST_CASE("softmax gives the recorded cases on both back ends", "", float, double) {
  for (const json& item : load_cases("tensor.json", {"softmax"})) {
    for (const index_t times : {1, 19}) {
      for (const arrangement how : arrangements) {
        INFO(item.at("name").get<std::string>() << " times " << times);
        check_case<TestType>(gk::reference{}, item, times, {how});
        check_case<TestType>(tested{}, item, times, {how});
      }
    }
  }
}

TEMPLATE_TEST_CASE("softmax meets its accuracy on random shapes and axes", "", float, double,
                   gk::bfloat16, gk::float16) {
  generator random(1);
  const auto any = [&] { return arrangements.at(static_cast<std::size_t>(pick(random, 0, 2))); };
  for (int trial = 0; trial < 240; ++trial) {
    const auto rank = static_cast<int>(pick(random, 2, 5));
    const auto axis = static_cast<int>(pick(random, -rank, rank - 1));
    gk::shape sizes;
    for (int a = 0; a < rank; ++a) sizes.push_back(pick(random, 1, 3));
    sizes[(axis + rank + 1) % rank] = pick(random, 8, 50);
    sizes[axis] = trial % 2 == 0 ? 1 + trial / 2 % 20 : pick(random, 1, 150);
    const variant v{pick(random, 0, 1) == 0, {axis, trial % 3 == 0 ? 0.3 : 1, trial % 5 == 0}};
    check_accuracy<TestType>(
        random_normal(sizes, random), random_normal(sizes, random), v,
        {{arrangement::channels_first}, {arrangement::channels_last}, {any(), any()}});
  }
}

TEMPLATE_TEST_CASE("softmax meets its accuracy on long rows and wide ranges", "[heavy]", float,
                   double, gk::bfloat16, gk::float16) {
  generator random(2);
  const auto check = [&](const gk::shape& sizes, int axis, double scale) {
    for (const bool log : {false, true}) {
      check_accuracy<TestType>(random_normal(sizes, random), random_normal(sizes, random),
                               {log, {axis, scale}},
                               {{arrangement::channels_first}, {arrangement::scattered}});
    }
  };
  check({300007}, 0, 1);
  check({2, 30011}, 1, 1);
  check({4100, 21}, 0, 1);
  check({3, 5000}, 0, 1);
  check({14, 9001}, 0, 0.5);
  check({2, 200, 523}, 1, 1);
  check({50, 1000}, 1, 4);

  // Equal terms round the same way each time, which a running sum cannot bear.
  const values level = filled({60000}, -1);
  level(0) = 0;
  check_accuracy<TestType>(level, random_normal(level.sizes(), random), {}, {{}});
}

TEMPLATE_TEST_CASE("softmax meets its accuracy however a GPU divides the rows", "[heavy]", float,
                   double, gk::bfloat16) {
  generator random(8);
  bool log = false;
  const auto check = [&](const gk::shape& sizes, int axis) {
    log = !log;
    check_accuracy<TestType>(random_normal(sizes, random), random_normal(sizes, random),
                             {log, {axis}}, {{}});
  };
  for (const index_t length : {2, 14, 16, 64, 101, 197, 1024, 4099})
    check({40000 / length, length}, 1);
  check({67, 50257}, 1);
  check({1, 131072}, 1);
  for (const index_t length : {2, 14, 150, 700}) check({3, length, 40}, 1);
  check({70, 300, 32}, 1);
  check({3001, 72}, 0);
  for (const index_t length : {2, 21, 150}) check({3, length, 141}, 1);
  check({701, 135}, 0);
}

TEST_CASE("softmax takes rows that are cut from longer ones") {
  generator random(9);
  const values x = random_normal({3, 5, 41}, random);
  const values expected = y_of<double>(gk::reference{}, x, {});
  for (const index_t x_pitch : {41, 44, 45}) {
    for (const index_t y_pitch : {44, 45, 49}) {
      const placed<float> y(filled(x.sizes(), nan), {6 * y_pitch, y_pitch, 1});
      gk::softmax(tested{}, placed<float>(x, {6 * x_pitch, x_pitch, 1}), y);
      CHECK(relative_error(y, expected) < tolerance<float>);
      CHECK(y.surroundings_intact());
    }
  }
}

TEMPLATE_TEST_CASE("the reference rounds 16-bit results once", "", gk::bfloat16, gk::float16) {
  generator random(6);
  const gk::reference on;
  const values x = rounded<TestType>(random_normal({40, 300}, random));
  const values y = y_of<TestType>(on, x, {});
  CHECK(same_bits(y, rounded<TestType>(y_of<double>(on, x, {}))));
  CHECK(same_bits(dx_of<TestType>(on, x, y, {}), rounded<TestType>(dx_of<double>(on, x, y, {}))));
}

TEMPLATE_TEST_CASE("each small probability is accurate, in the subnormal range too", "", float,
                   double, gk::bfloat16) {
  // Rows of two lie across the lanes, and the longest are cut into chunks.
  for (const gk::shape& sizes : {gk::shape{3200, 2}, gk::shape{2, 3200}, gk::shape{1, 140001}}) {
    const values x = filled(sizes, -1e9);
    for (index_t row = 0; row < sizes[0]; ++row) {
      x(row, 0) = 0;
      for (index_t i = 1; i < std::min<index_t>(sizes[1], 3200); ++i) {
        x(row, sizes[1] - i) = -0.25 * static_cast<double>(row + i);
      }
    }
    const values stored = rounded<TestType>(x);
    const values exact = y_of<double>(gk::reference{}, stored, {});
    CHECK(inaccurate_cells<TestType>(y_of<TestType>(tested{}, stored, {}), exact) == 0);
  }
}

TEMPLATE_TEST_CASE("log-softmax's gradient is accurate wherever exp(y) is finite", "", float,
                   double, gk::bfloat16) {
  const double top =
      std::floor(std::log(std::numeric_limits<gk::accumulator_t<TestType>>::max())) - 1;
  const values ramp({6000});
  for (index_t i = 0; i < ramp.size(); ++i) ramp(i) = top - 0.25 * static_cast<double>(i);
  const values y = rounded<TestType>(ramp);
  const values dy = filled(y.sizes(), 0);
  dy(0) = 1;
  const values exact = dx_of<double>(gk::reference{}, dy, y, {.log = true});
  CHECK(inaccurate_cells<TestType>(dx_of<TestType>(tested{}, dy, y, {.log = true}), exact) == 0);
}

TEMPLATE_TEST_CASE("masked rows follow their rules at every length", "", float, double,
                   gk::float16) {
  generator random(3);
  for (const index_t length : {3, 7, 20, 100, 1001, 140001}) {
    const values x = masked_rows(length);
    const values dy = random_normal(x.sizes(), random);
    dy(0, 0) = inf;  // as the logarithm of a zero probability sends back
    for (const bool log : {false, true}) {
      for (const bool zero : {false, true}) {
        const variant v{log, {.zero_masked_rows = zero}};
        check_accuracy<TestType>(x, dy, v, {{}});
        check_accuracy<TestType>(transposed(x), transposed(dy), {log, {0, 1, zero}}, {{}});

        const values y = y_of<TestType>(tested{}, x, v);
        const values dx = dx_of<TestType>(tested{}, dy, y, v);
        const double masked = log ? -inf : 0;
        CHECK(relative_error(y.slice(0, 0, 1), filled({1, length}, zero ? masked : nan)) == 0);
        CHECK(relative_error(dx.slice(0, 0, 1), filled({1, length}, zero ? 0 : nan)) == 0);
        CHECK(std::isnan(y(1, 0)));
        CHECK(y(2, 0) == masked);
      }
    }
  }
}

TEMPLATE_TEST_CASE("softmax gradients match finite differences", "", tested, gk::reference) {
  generator random(4);
  const values x = random_normal({3, 5, 18}, random);
  const values dy = random_normal(x.sizes(), random);
  for (const bool log : {false, true}) {
    for (const int axis : {0, 1, 2}) {
      const variant v{log, {.axis = axis, .scale = 0.7}};
      const auto loss = [&](index_t i, double step) {
        const placed<double> moved(x);
        moved.data()[i] += step;
        forward<double>(TestType{}, moved, moved, v);
        return dot(moved, dy);
      };
      values slopes(x.sizes());
      for (index_t i = 0; i < x.size(); ++i) {
        slopes.data()[i] = (loss(i, 1e-5) - loss(i, -1e-5)) / 2e-5;
      }
      const values y = y_of<double>(TestType{}, x, v);
      CHECK(relative_error(dx_of<double>(TestType{}, dy, y, v), slopes) < 1e-7);
    }
  }
}

TEST_CASE("softmax gives the same bits in place") {
  generator random(5);
  for (const gk::shape& sizes : {gk::shape{900, 7}, gk::shape{30, 197}, gk::shape{1, 200003},
                                 gk::shape{2, 14, 900}, gk::shape{1, 4100, 13}}) {
    const values x = random_normal(sizes, random);
    const values dy = random_normal(sizes, random);
    const variant v{.params = {.axis = 1}};
    const values y = y_of<float>(tested{}, x, v);
    const values dx = dx_of<float>(tested{}, dy, y, v);
    for (const bool over_dy : {false, true}) {
      const placed<float> data(x);
      const placed<float> gradient(dy);
      forward<float>(tested{}, data, data, v);
      CHECK(same_bits(data, y));
      const gk::view<float>& replaced = over_dy ? gradient : data;
      backward<float>(tested{}, gradient, data, replaced, v);
      CHECK(same_bits(replaced, dx));
    }
  }
}

TEMPLATE_TEST_CASE("softmax takes empty, scalar and broadcast inputs", "", tested, gk::reference) {
  const TestType on;
  for (const gk::shape& sizes : {gk::shape{0, 3}, gk::shape{3, 0}, gk::shape{0, 1 << 30}}) {
    const gk::view<float> none(nullptr, sizes);
    CHECK_NOTHROW(gk::softmax(on, none, none));
    CHECK_NOTHROW(gk::softmax_backward(on, none, none, none));
  }
  const gk::tensor<float> scalar(gk::shape{});
  gk::softmax(on, scalar, scalar);
  CHECK(scalar() == 1);

  const gk::tensor<float> y({32, 64});
  for (const int axis : {0, 1}) {
    gk::softmax(on, gk::view(scalar.data(), y.sizes(), {0, 0}), y, {.axis = axis});
    CHECK(same_bits(y, filled(y.sizes(), 1.0 / static_cast<double>(y.size(axis)))));
  }
}

TEST_CASE("softmax refuses a bad call before it writes") {
  const placed<float> in(filled({4, 4}, 1));
  const placed<float> other(filled({4, 4}, 2));
  const gk::view<float> narrow(other.data(), {4, 3});
  const auto refused = [&](gk::view<float> out, const gk::softmax_params& params,
                           const char* phrase) {
    const tested on;
    for (const bool log : {false, true}) {
      const variant v{log, params};
      check_refused(out, [&] { forward<float>(on, in, out, v); },
                    {log ? "log_softmax: " : "softmax: ", phrase});
      check_refused(out, [&] { backward<float>(on, in, in, out, v); },
                    {log ? "log_softmax_backward: " : "softmax_backward: ", phrase});
    }
  };
  refused(other, {.axis = 2}, "axis is 2");
  refused(other, {.axis = -3}, "from -2 to 1");
  for (const double scale : {0.0, -1.0, inf, nan, 1e300, 1e-300}) {
    refused(other, {.scale = scale}, "must be finite and positive in f32");
  }
  refused(narrow, {}, "is [4, 3], but must be [4, 4]");
  const placed<float> longer(filled({17}, 1));
  const gk::view<float> shifted(longer.data() + 1, {4, 4});
  check_refused(longer,
                [&] {
                  forward<float>(tested{}, {longer.data(), {4, 4}}, shifted, {});
                },
                {"overlaps"});
  refused({in.data(), {4, 4}, {1, 4}}, {}, "overlaps");
  refused({other.data(), {4, 4}, {0, 1}}, {}, "overlaps itself");
  check_refused(in, [&] { backward<float>(tested{}, narrow, in, in, {}); }, {"dy is [4, 3]"});
  check_refused(in, [&] { forward<float>(tested{}, {nullptr, {4, 4}}, in, {}); }, {"null"});
}

}  // namespace test
