#include <cmath>

#include "norm/passes.hpp"
#include "support/tested.hpp"

namespace test {
namespace {

template <class T, class P = T>
void check_against(const results& found, const results& exact, double slack = 1) {
  const double tolerance = slack * (std::is_same_v<T, double> ? 1e-13 : 2e-6);
  CHECK(accumulator_error<T>(found.y, exact.y) < tolerance);
  CHECK(relative_error(found.moments, exact.moments) < tolerance);
  CHECK(accumulator_error<P>(found.running_mean, exact.running_mean) < tolerance);
  CHECK(accumulator_error<P>(found.running_variance, exact.running_variance) < tolerance);
  CHECK(accumulator_error<T>(found.dx, exact.dx) < tolerance);
  CHECK(accumulator_error<T>(found.dresidual, exact.dresidual) < tolerance);
  // These are sums of terms of either sign.
  CHECK(accumulator_error<P>(found.dscale, exact.dscale) < 10 * tolerance);
  CHECK(accumulator_error<P>(found.dshift, exact.dshift) < 10 * tolerance);
}

template <class T, class P = T>
void check_case(const norm_case& c, const results& exact, double slack = 1) {
  CAPTURE(int(c.kind), to_string(c.x.sizes()), gk::dtype_traits<T>::name,
          int(c.params.activation.kind), c.params.training, int(c.inputs), int(c.gradient),
          int(c.outputs));
  check_against<T, P>(c.run<T, P>(tested{}), exact, slack);
}

values listed(const gk::shape& sizes, std::initializer_list<double> all) {
  values made(sizes);
  std::copy(all.begin(), all.end(), made.begin());
  return made;
}

norm_case random_case(generator& random) {
  const gk::norm_kind kind = kinds.at(static_cast<std::size_t>(pick(random, 0, 4)));
  const index_t groups = kind == group ? pick(random, 1, 4) : 1;
  const index_t unit = pick(random, 0, 1) == 0 ? 1 : 8;  // which lets a GPU take packets
  gk::shape sizes{pick(random, 1, 3),
                  groups * unit * pick(random, unit == 1 ? 4 : 1, 40 / groups / unit)};
  const index_t rank = pick(random, kind == instance || kind == batch ? 1 : 0, 3);
  for (index_t axis = 1; axis <= rank; ++axis) {
    sizes.push_back(axis < rank ? pick(random, 1, 4)
                                : unit * pick(random, unit == 1 ? 4 : 1, 24 / unit));
  }
  norm_case c(kind, sizes, random, {.groups = groups, .momentum = 0.25});
  c.params.activation = all_activations.at(static_cast<std::size_t>(pick(random, 0, 8)));
  c.has_scale = pick(random, 0, 3) > 0;
  c.has_shift = pick(random, 0, 3) > 0;
  c.has_residual = pick(random, 0, 1) > 0;
  c.has_running = (kind == instance || kind == batch) && pick(random, 0, 1) > 0;
  c.params.training = !c.has_running || pick(random, 0, 2) > 0;
  const auto any_arrangement = [&] {
    return arrangements.at(static_cast<std::size_t>(pick(random, 0, 2)));
  };
  c.in(any_arrangement());
  if (pick(random, 0, 3) == 0) c.gradient = any_arrangement(), c.outputs = any_arrangement();
  c.avoid_kinks();
  return c;
}

}  // namespace

TEST_CASE("each norm shares its moments among the cells that its name says") {
  generator random(1);
  const auto exact = [&](gk::norm_kind kind, index_t groups = 1) {
    norm_case c(kind, {2, 2, 2}, random, {.groups = groups, .eps = 0, .momentum = 0.5});
    c.x = listed({2, 2, 2}, {1, 3, 5, 11, 5, 7, -1, 1});
    c.scale = listed({2}, {2, -1});
    c.shift = listed({2}, {10, 20});
    c.running_mean = filled({2}, 2);
    c.has_running = kind == instance || kind == batch;
    return c.exact();
  };
  CHECK(same_bits(exact(instance).moments, listed({2, 2, 2}, {2, 1, 8, 9, 6, 1, 0, 1})));
  CHECK(same_bits(exact(instance).y, listed({2, 2, 2}, {8, 12, 21, 19, 8, 12, 21, 19})));
  CHECK(same_bits(exact(instance).running_mean, listed({2}, {3, 3})));
  CHECK(same_bits(exact(instance).running_variance, listed({2}, {1.75, 5.75})));
  CHECK(same_bits(exact(group).moments, listed({2, 1, 2}, {5, 14, 3, 10})));
  CHECK(same_bits(exact(group, 2).y, exact(instance).y));
  CHECK(same_bits(exact(batch).moments, listed({1, 2, 2}, {4, 5, 4, 21})));
  CHECK(same_bits(exact(batch).running_variance, listed({2}, {0.75 + 10.0 / 3, 14.75})));
  CHECK(same_bits(exact(layer).moments, listed({2, 2, 2}, {3, 4, 7, 16, 2, 9, 4, 9})));
  CHECK(same_bits(exact(layer).y, listed({2, 2, 2}, {8, 8, 19, 19, 12, 12, 21, 21})));
  CHECK(same_bits(exact(rms).moments, listed({2, 2, 2}, {0, 13, 0, 65, 0, 13, 0, 25})));
}

TEST_CASE("the reference's gradients are the slopes of its results") {
  generator random(2);
  for (int trial = 0; trial < 30; ++trial) {
    const norm_case c = random_case(random);
    CAPTURE(trial);
    const results exact = c.exact();
    const auto check_slope = [&](values norm_case::*input, const values& gradient) {
      const values direction = random_normal(gradient.sizes(), random);
      const auto loss_at = [&](double step) {
        norm_case moved = c;
        for (index_t i = 0; i < direction.size(); ++i)
          (moved.*input).data()[i] += step * direction.data()[i];
        return dot(moved.exact().y, c.dy);
      };
      const double slope = (loss_at(1e-6) - loss_at(-1e-6)) / 2e-6;
      CHECK(std::abs(slope - dot(gradient, direction)) < 1e-5 * (1 + std::abs(slope)));
    };
    check_slope(&norm_case::x, exact.dx);
    if (c.has_scale) check_slope(&norm_case::scale, exact.dscale);
    if (c.has_shift) check_slope(&norm_case::shift, exact.dshift);
    if (c.has_residual) check_slope(&norm_case::residual, exact.dresidual);
  }
}

TEST_CASE("norms match the reference in every dtype and layout") {
  generator random(3);
  for (int trial = 0; trial < (on_gpu ? 100 : 200); ++trial) {
    const norm_case c = random_case(random);
    const results exact = c.exact();
    check_case<float>(c, exact);
    if (trial % 4 == 0) check_case<double>(c, exact);
    if (trial % 4 == 1) check_case<gk::bfloat16>(c, exact);
    if (trial % 4 == 2) check_case<gk::bfloat16, float>(c, exact);
    if (trial % 4 == 3) check_case<gk::float16>(c, exact);
  }
}

TEST_CASE("norms match the reference where sets span many tiles and chunks") {
  generator random(4);
  for (const gk::shape& sizes : {gk::shape{1, 2, 35000}, gk::shape{2, 24, 1104},
                                 gk::shape{2, 1104, 9}, gk::shape{700, 6, 5}}) {
    for (const gk::norm_kind kind : {instance, group, batch, layer}) {
      if (kind == layer && sizes[1] == 2) continue;  // whose gradient is all cancellation
      norm_case c(kind, sizes, random, {.groups = kind == group ? 2 : 1, .activation = gk::silu});
      const results exact = c.exact();
      check_case<float>(c, exact);
      check_case<gk::bfloat16, float>(c.in(arrangement::channels_last), exact);
    }
  }
}

TEST_CASE("a mean far from zero, or one outlying cell, costs no accuracy") {
  generator random(5);
  for (const gk::norm_kind kind : {instance, group, batch, layer}) {
    for (const double outlier : {0.0, 1e4}) {
      norm_case c(kind, {2, 24, 520}, random, {.groups = kind == group ? 3 : 1});
      for (double& value : c.x) value += 1e4;
      for (index_t channel = 0; channel < 24; channel += 8) c.x(0, channel, 0) -= outlier;
      const results exact = c.exact();
      for (const arrangement how : {arrangement::channels_first, arrangement::channels_last}) {
        check_case<float>(c.in(how), exact);
      }
    }
  }
}

TEST_CASE("a layer norm over very many channels keeps its accuracy") {
  generator random(14);
  for (const gk::shape& sizes : {gk::shape{1, 300001}, gk::shape{1, 9000, 32}}) {
    norm_case c(layer, sizes, random);
    // Few distinct terms round the same way each time, which a running sum cannot bear.
    for (double& value : c.x) value = value > 1 ? double{0.3F} : 0;
    check_case<float>(c, c.exact());
  }
}

TEST_CASE("a constant set gives exactly its shift") {
  generator random(6);
  for (const gk::norm_kind kind : {instance, group, batch, layer}) {
    for (const index_t length : {3, 1000}) {
      norm_case c(kind, {2, 20, length}, random);
      c.x = filled(c.x.sizes(), 1234.567F);
      values shifts(c.x.sizes());
      gk::copy(gk::view(c.shift.data(), c.x.sizes(), gk::shape{0, 1, 0}), shifts);
      for (const arrangement how : arrangements) {
        CAPTURE(int(kind), length, int(how));
        CHECK(relative_error(c.in(how).run<float>(tested{}).y, shifts) == 0);
      }
    }
  }
}

TEST_CASE("a value that is not finite reaches only the cells that share its moments") {
  generator random(7);
  for (const gk::norm_kind kind : kinds) {
    for (const double bad : {nan, inf}) {
      norm_case c(kind, {2, 8, 19}, random,
                  {.groups = kind == group ? 4 : 1, .activation = gk::silu});
      c.x(1, 3, 17) = bad;
      const results exact = c.exact();
      const index_t spoilt = kind == instance ? 19 : kind == group || kind == batch ? 38 : 8;
      CHECK(std::count_if(exact.y.begin(), exact.y.end(), [](double y) { return std::isnan(y); }) ==
            spoilt);
      for (const arrangement how : arrangements) {
        CAPTURE(int(kind), bad, int(how));
        const results found = c.in(how).run<float>(tested{});
        CHECK(relative_error(found.y, exact.y) < 2e-6);
        CHECK(relative_error(found.dx, exact.dx) < 2e-6);
      }
    }
  }
}

TEST_CASE("in evaluation an infinite cell keeps a finite gradient") {
  generator random(8);
  norm_case c(batch, {2, 3, 5}, random, {.training = false});
  c.has_running = true;
  c.x(0, 1, 2) = inf;
  const results found = c.run<float>(tested{});
  CHECK(std::isfinite(found.dx(0, 1, 2)));
  CHECK(relative_error(found.dx, c.exact().dx) < 2e-6);
  CHECK(same_bits(found.running_mean, c.running_mean));
}

TEST_CASE("squares that overflow give NaN, and not a constant") {
  generator random(9);
  for (const gk::norm_kind kind : kinds) {
    norm_case c(kind, {2, 8, 40}, random);
    for (double& value : c.x) value *= 0x1p80;
    const values y = c.run<float>(tested{}).y;
    CHECK(std::all_of(y.begin(), y.end(), [](double value) { return std::isnan(value); }));
  }
}

TEST_CASE("an empty batch leaves running statistics alone, and has zero gradients") {
  generator random(10);
  for (const gk::norm_kind kind : kinds) {
    norm_case c(kind, {0, 3, 5}, random);
    c.has_running = kind == instance || kind == batch;
    for (const results& found : {c.run<float>(tested{}), c.exact()}) {
      CHECK(same_bits(found.running_mean, c.running_mean));
      CHECK(same_bits(found.moments, filled(found.moments.sizes(), 0)));
      CHECK(same_bits(found.dscale, filled({3}, 0)));
      CHECK(same_bits(found.dshift, filled({3}, 0)));
    }
  }
}

TEST_CASE("a norm in place gives the same bits") {
  generator random(11);
  for (const gk::norm_kind kind : kinds) {
    for (const arrangement how : {arrangement::channels_first, arrangement::channels_last}) {
      norm_case c(kind, {2, 16, 200}, random, {.activation = gk::gelu});
      c.has_residual = true;
      const results apart = c.in(how).run<float>(tested{});
      const placed<float> x(c.x, how);
      const placed<float> y(c.x, how);
      const placed<float> dy(c.dy, how);
      const placed<float> residual(c.residual, how);
      const placed<float> scale(c.scale);
      const placed<float> shift(c.shift);
      const placed<float> dscale(c.scale);
      const values moments(apart.moments.sizes());
      const gk::norm_terms<float> terms{.scale = scale, .shift = shift, .residual = residual};
      forward<float>(kind, tested{}, y, terms, y, moments, c.params);
      backward<float>(kind, tested{}, dy, x, terms, moments, x, {.scale = dscale, .residual = dy},
                      c.params);
      CHECK(same_bits(y, apart.y));
      CHECK(same_bits(x, apart.dx));
      CHECK(same_bits(dy, apart.dresidual));
      CHECK(same_bits(dscale, apart.dscale));
    }
  }
}

TEST_CASE("measure_moments and normalize are the two halves of a norm") {
  generator random(12);
  for (const gk::norm_kind kind : {instance, group, batch}) {
    const norm_case c(kind, {3, 8, 6, 7}, random,
                      {.groups = kind == group ? 2 : 1, .activation = gk::relu});
    const results whole = c.run<float>(tested{});
    const placed<float> x(c.x);
    const values moments(whole.moments.sizes());
    gk::measure_moments(tested{}, x, moments);
    gk::normalize(tested{}, x, {.scale = placed<float>(c.scale), .shift = placed<float>(c.shift)},
                  moments, x, c.params);
    CHECK(same_bits(moments, whole.moments));
    CHECK(same_bits(x, whole.y));
  }
}

TEST_CASE("a broadcast gradient gives the same as its copies") {
  generator random(13);
  for (const gk::layout order : {gk::channels_first, gk::channels_last}) {
    norm_case c(instance, {2, 16, 50}, random, {.activation = gk::silu});
    c.has_scale = c.has_shift = false;
    c.dy = filled(c.x.sizes(), 2);
    const results exact = c.exact();
    const gk::tensor<float> x(c.x.sizes(), order);
    gk::copy(c.x, x);
    const float two = 2;
    gk::instance_norm_backward(tested{}, gk::view(&two, x.sizes(), gk::shape{0, 0, 0}), x, {},
                               exact.moments, x, {}, c.params);
    CHECK(relative_error(x, exact.dx) < 2e-6);
  }
}

}  // namespace test
