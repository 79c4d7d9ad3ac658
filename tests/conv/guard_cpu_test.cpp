// Winograd is as safe as the direct sum, on data that would otherwise show its rounding.
//
// Every value here has few digits. So a direct sum in f64 is exact in any order, and a result that
// is off at all has come through Winograd's transforms.

#include <array>
#include <map>
#include <string>

#include "samples.hpp"
#include "support/catch.hpp"

namespace test {
namespace {

using gk::detail::engine_choice;
using gk::detail::engine_kind;

/// Calls `visit(value, index)` for each element, with its index along every axis.
template <class Visit>
void for_each_indexed(gk::tensor<double>& values, const Visit& visit) {
  gk::shape index = values.sizes();
  for (index_t i = 0; i < values.size(); ++i) {
    index_t rest = i;
    for (int axis = values.rank(); axis-- > 0; rest /= values.size(axis))
      index[axis] = rest % values.size(axis);
    visit(values.data()[i], index);
  }
}

/// Odd eighths up to 4, of either sign or all positive.
gk::tensor<double> eighths(const gk::shape& sizes, bool positive, generator& random) {
  gk::tensor<double> values(sizes);
  for (double& value : values)
    value = static_cast<double>(2 * pick(random, positive ? 0 : -16, 15) + 1) / 8;
  return values;
}

constexpr std::array data_kinds{
    "sparse", "sparse by channel", "hot pixels", "hot elements", "filled", "ramped", "masked"};

/// One of `data_kinds`, or "dense", which changes nothing.
gk::tensor<double> awkward_data(const std::string& kind, const gk::shape& sizes,
                                generator& random) {
  gk::tensor<double> values = eighths(sizes, pick(random, 0, 1) == 1, random);
  const auto axis = static_cast<int>(pick(random, 2, sizes.rank() - 1));
  const index_t edge = pick(random, sizes[axis] / 2, sizes[axis] - 1);
  const double large = std::ldexp(1, static_cast<int>(pick(random, 4, 16)));
  const auto slope = static_cast<int>(pick(random, 1, 2));
  const index_t positions = sizes.count() / sizes[0] / sizes[1];
  const gk::tensor<double> lots = random_integers({positions}, random, pick(random, 5, 100));
  index_t count = 0;
  for_each_indexed(values, [&](double& value, const gk::shape& index) {
    const bool drawn = lots(count++ % positions) == 0;
    if (kind == "sparse" && !drawn) value = 0;
    if (kind == "sparse by channel" && pick(random, 0, 30) > 0) value = 0;
    if (kind == "hot pixels" && drawn) value *= large;
    if (kind == "hot elements" && pick(random, 0, 3000) == 0) value *= large;
    if (kind == "filled" && index[axis] >= edge) value = -large;
    if (kind == "ramped") value = std::ldexp(value, slope * static_cast<int>(index[axis] % 8));
    if (kind == "masked" && index[axis] >= edge) value = 0;
  });
  return values;
}

/// Signed, positive, pruned, or with pairs of channels that cancel on a fill value.
gk::tensor<double> awkward_weights(const gk::shape& sizes, generator& random) {
  const index_t kind = pick(random, 0, 3);
  gk::tensor<double> w = eighths(sizes, kind == 1 || kind == 2, random);
  const index_t taps = sizes.count() / sizes[0] / sizes[1];
  index_t i = 0;
  for_each_indexed(w, [&](double& value, const gk::shape& index) {
    if (kind == 2 && pick(random, 0, 1) == 0) value = 0;
    if (kind == 3 && index[1] % 2 == 1) value = -w.data()[i - taps];
    if (kind == 3 && index[0] % 2 == 1) value = -w.data()[i - taps * sizes[1]];
    ++i;
  });
  return w;
}

layer tiled_layer(generator& random) {
  const index_t rank = pick(random, 1, 3);
  const index_t kernel = std::array<index_t, 6>{2, 3, 3, 3, 4, 5}[random() % (rank == 3 ? 4 : 6)];
  const index_t stride = pick(random, 0, 5) == 0 ? 2 : 1;
  const index_t dilation = stride == 1 && pick(random, 0, 5) == 0 ? 2 : 1;
  const index_t groups = pick(random, 0, 5) == 0 ? 2 : 1;
  const bool transposed = pick(random, 0, 3) == 0;
  const index_t in = 2 * pick(random, 2, 10);
  const index_t out = 2 * pick(random, 2, 10);
  gk::shape x{rank == 3 ? 1 : 2, groups * in};
  gk::shape w = transposed ? gk::shape{groups * in, out} : gk::shape{groups * out, in};
  for (index_t axis = 0; axis < rank; ++axis) {
    x.push_back(rank == 1 ? pick(random, 60, 200) : pick(random, 7, rank == 2 ? 18 : 9));
    w.push_back(kernel);
  }
  const gk::conv_params params{
      .stride = stride, .padding = kernel / 2, .dilation = dilation, .groups = groups};
  return transposed ? transposed_layer(x, w, params) : plain_layer(x, w, params);
}

method any_winograd(generator& random) {
  const auto tile = [&] { return std::min<index_t>(pick(random, 2, 7), 4); };
  const auto order = [&] { return *(arrangements.begin() + pick(random, 0, 2)); };
  return {
      .threads = 1,
      .inputs = order(),
      .output = order(),
      .engine = engine_choice{engine_kind::winograd, {tile(), tile(), tile()}, random() % 2 == 0}};
}

/// The sum of each result's terms' magnitudes.
gk::tensor<double> term_magnitudes(const layer& l, pass which, layer_values values) {
  for (auto* tensor : {&values.x, &values.w, &values.y}) {
    for (double& value : *tensor) value = std::abs(value);
  }
  return expected(l, which, values);
}

struct faults {
  index_t lost_zeros = 0;
  index_t wrong_signs = 0;
  index_t inexact = 0;
  double worst = 0;  // over the largest sum of magnitudes among the channels of a group
};

faults faults_of(const layer& l, pass which, const gk::tensor<double>& got,
                 const gk::tensor<double>& want, const gk::tensor<double>& terms) {
  // A group's channels are a run of `rows`, each with a result at every position or tap.
  const index_t places = got.size() / got.size(0) / got.size(1);
  const index_t rows =
      (which == pass::backward_weight ? got.size(0) : 1) * got.size(1) / l.params.groups;
  faults found;
  for (index_t first = 0; first < got.size(); first += rows * places) {
    for (index_t place = first; place < first + places; ++place) {
      double largest = 0;
      for (index_t row = 0; row < rows; ++row)
        largest = std::max(largest, terms.data()[place + row * places]);
      for (index_t i = place; i < first + rows * places; i += places) {
        const double result = got.data()[i];
        const double exact = want.data()[i];
        if (result == exact) continue;
        ++found.inexact;
        found.lost_zeros += terms.data()[i] == 0;
        found.wrong_signs += std::abs(exact) == terms.data()[i] && !(result * exact > 0);
        found.worst =
            std::isnan(result) ? inf : std::max(found.worst, std::abs(result - exact) / largest);
      }
    }
  }
  return found;
}

template <class T>
faults check_safe(const layer& l, pass which, const layer_values& values, method how,
                  const gk::tensor<double>& want, const gk::tensor<double>& terms) {
  CAPTURE(sizeof(T));
  const gk::tensor<double> got = compute<T>(l, which, values, how);
  const faults found = faults_of(l, which, got, want, terms);
  CHECK(found.lost_zeros == 0);
  CHECK(found.wrong_signs == 0);
  CHECK(found.worst <= (sizeof(T) == 8 ? 1e-12 : sizeof(T) == 4 ? 1e-4 : 4e-3));
  how.threads = 5;
  CHECK(same_bits(compute<T>(l, which, values, how), got));
  return found;
}

}  // namespace

TEST_CASE("Winograd keeps zeros, signs and accuracy on awkward data", "[heavy]") {
  generator random(13);
  for (const std::string kind : data_kinds) {
    std::map<pass, int> through_winograd;
    constexpr int trials = 18;
    for (int trial = 0; trial < trials; ++trial) {
      const layer l = tiled_layer(random);
      const layer_values values{awkward_data(kind, l.x, random), awkward_weights(l.w, random),
                                awkward_data(trial % 3 == 0   ? kind
                                             : trial % 3 == 1 ? "masked"
                                                              : "dense",
                                             l.y, random),
                                filled({l.y[1]}, 0)};
      for (const pass which : passes) {
        const method how = any_winograd(random);
        CAPTURE(kind, trial, describe(l), which, describe(how));
        const gk::tensor<double> want = expected(l, which, values);
        const gk::tensor<double> terms = term_magnitudes(l, which, values);
        through_winograd[which] +=
            check_safe<double>(l, which, values, how, want, terms).inexact > 0;
        check_safe<float>(l, which, values, how, want, terms);
        check_safe<gk::bfloat16>(l, which, values, how, want, terms);
      }
    }
    for (const pass which : passes) {
      CAPTURE(kind, which);
      CHECK(through_winograd[which] >= trials / 4);
    }
  }
}

TEMPLATE_TEST_CASE("on dense data, most results are Winograd's own", "", float, double) {
  generator random(1);
  const layer l = plain_layer({1, 20, 8, 8, 12}, {24, 20, 3, 3, 3}, {.padding = 1});
  const layer_values values{eighths(l.x, false, random), eighths(l.w, false, random),
                            eighths(l.y, false, random), filled({24}, 0)};
  for (const pass which : passes) {
    CAPTURE(which);
    const method how{.engine = engine_choice{engine_kind::winograd, {4, 4, 4}}};
    const gk::tensor<double> want = expected(l, which, values);
    CHECK(check_safe<TestType>(l, which, values, how, want, term_magnitudes(l, which, values))
              .inexact > want.size() * 3 / 4);
  }
}

TEMPLATE_TEST_CASE("whole numbers give exact sums with Winograd", "", float, double, gk::bfloat16,
                   gk::float16) {
  generator random(2);
  for (int trial = 0; trial < 12; ++trial) {
    layer l = tiled_layer(random);
    l.params.algorithm = gk::conv_algorithm::winograd;
    l.params.accumulate = pick(random, 0, 1) == 0;
    if (pick(random, 0, 1) == 0) l.params.clamp = {-20, 30};
    const layer_values values = integer_values(l, random);
    for (const pass which : passes) {
      method how = any_winograd(random);
      how.bias = true;
      // A weight gradient is exact by leaving whole numbers to the direct sum, so it is not forced.
      if (which == pass::backward_weight) how.engine.reset();
      CAPTURE(describe(l), which, describe(how));
      CHECK(accumulator_error<TestType>(compute<TestType>(l, which, values, how),
                                        expected(l, which, values, true)) == 0);
    }
  }
}

TEMPLATE_TEST_CASE("a rejected result gets its bias, its old value and its clamp once", "", float,
                   double, gk::bfloat16, gk::float16) {
  generator random(3);
  for (int trial = 0; trial < 12; ++trial) {
    layer l = tiled_layer(random);
    l.params.accumulate = true;
    l.params.clamp = {-1, 2};
    const layer_values values{awkward_data("sparse", l.x, random), eighths(l.w, false, random),
                              eighths(l.y, false, random), eighths({l.y[1]}, false, random)};
    method how = any_winograd(random);
    how.bias = true;
    CAPTURE(describe(l), describe(how));
    CHECK(accumulator_error<TestType>(compute<TestType>(l, pass::forward, values, how),
                                      expected(l, pass::forward, values, true)) <= 5e-5);
  }
}

TEST_CASE("a tap of zeros lets nothing through, not even rounding") {
  generator random(4);
  const layer l = plain_layer({1, 16, 12, 12}, {16, 16, 3, 3}, {.padding = 1});
  layer_values values = normal_values(l, random);
  for_each_indexed(values.w, [](double& w, const gk::shape& at) { w = at[2] == 2 ? 0 : w; });
  const method how{.engine = engine_choice{engine_kind::winograd, {1, 4, 4}}};
  const gk::tensor<double> before = compute<float>(l, pass::forward, values, how);
  for_each_indexed(values.x, [](double& x, const gk::shape& at) { x += at[2] >= 6 ? 1 : 0; });
  CHECK(same_bits(compute<float>(l, pass::forward, values, how).slice(2, 0, 6),
                  before.slice(2, 0, 6)));
}

TEST_CASE("a fill value that cancels in every channel reaches no other window") {
  generator random(5);
  const layer l = plain_layer({2, 16, 12, 12}, {16, 16, 3, 3});
  layer_values values{eighths(l.x, false, random), eighths(l.w, false, random),
                      eighths(l.y, false, random), filled({16}, 0)};
  // Pairs of input channels have opposite weights, and the two samples opposite gradients.
  for_each_indexed(values.w, [&](double& w, const gk::shape& at) {
    if (at[1] % 2 == 1) w = -values.w(at[0], at[1] - 1, at[2], at[3]);
  });
  for_each_indexed(values.y, [&](double& dy, const gk::shape& at) {
    dy = at[3] >= 2 ? 0 : at[0] == 1 ? -values.y(0, at[1], at[2], at[3]) : dy;
  });
  for_each_indexed(values.x, [](double& x, const gk::shape& at) { x = at[3] >= 4 ? 0x1p30 : x; });
  const method how{.engine = engine_choice{engine_kind::winograd, {1, 4, 4}}};
  for (const pass which : {pass::forward, pass::backward_weight}) {
    CAPTURE(which);
    check_safe<float>(l, which, values, how, expected(l, which, values),
                      term_magnitudes(l, which, values));
  }
}

TEST_CASE("a tap of zero terms stays zero where the other taps' terms cancel") {
  generator random(5);
  const layer l = plain_layer({2, 16, 10, 18, 18}, {16, 16, 3, 3, 3});
  layer_values values{eighths(l.x, true, random), filled(l.w, 0), eighths(l.y, true, random),
                      filled({16}, 0)};
  // The samples have the same x, and in one channel opposite gradients, which meet only its zeros
  // in the first tap.
  for_each_indexed(values.x, [&](double& x, const gk::shape& at) {
    x = at[4] % 3 == 0 ? 0 : values.x(0, at[1], at[2], at[3], at[4]);
  });
  for_each_indexed(values.y, [&](double& dy, const gk::shape& at) {
    if (at[1] == 0 && at[4] % 3 != 0) dy = 0;
    if (at[1] == 0 && at[0] == 1) dy = -values.y(0, 0, at[2], at[3], at[4]);
  });
  const pass which = pass::backward_weight;
  check_safe<float>(l, which, values, {.engine = engine_choice{engine_kind::winograd, {4, 4, 4}}},
                    expected(l, which, values), term_magnitudes(l, which, values));
}

TEST_CASE("zeros times a weight or a cell that is not finite give NaN") {
  generator random(6);
  const layer l = plain_layer({1, 16, 12, 12}, {16, 16, 3, 3});
  const method how{.engine = engine_choice{engine_kind::winograd, {1, 4, 4}}};
  layer_values values = normal_values(l, random);
  for_each_indexed(values.y, [](double& dy, const gk::shape& at) { dy = at[3] < 8 ? dy : 0; });
  values.x(0, 3, 5, 11) = inf;
  CHECK(relative_error(compute<float>(l, pass::backward_weight, values, how),
                       expected(l, pass::backward_weight, values)) <= accuracy<float>);
  values.x = filled(l.x, 0);
  values.w(2, 3, 1, 1) = inf;
  CHECK(relative_error(compute<float>(l, pass::forward, values, how),
                       expected(l, pass::forward, values)) == 0);
}

TEST_CASE("a plan judges each new set of weights") {
  generator random(7);
  const layer l = plain_layer({1, 16, 12, 12}, {16, 16, 3, 3},
                              {.padding = 1, .algorithm = gk::conv_algorithm::winograd});
  layer_values values = integer_values(l, random);
  gk::tensor<double> learned = eighths(l.w, false, random);
  const gk::tensor<double> y = filled(l.y, nan);
  gk::conv_plan<double> plan = plan_pass<double>(l, pass::forward, {values.x, learned, y});
  const auto error_with = [&](const gk::tensor<double>& w) {
    plan.set_weights(gk::cpu{}, w);
    plan(gk::cpu{}, values.x, y);
    return relative_error(y, expected(l, pass::forward, {values.x, w, values.y, values.bias}));
  };
  CHECK(error_with(values.w) == 0);
  CHECK(error_with(learned) > 0);
}

}  // namespace test
