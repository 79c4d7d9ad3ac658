// The norms short of memory, on many threads, and at great sizes.

#include <algorithm>
#include <array>
#include <vector>

#include "norm/passes.hpp"
#include "support/scale.hpp"
#include "support/survival.hpp"

namespace test {
namespace {

/// Both passes of a case, into tensors of their own.
trial trial_of(const norm_case& c, gk::layout order) {
  const gk::tensor<float> x(c.x.sizes(), order);
  gk::copy(c.x, x);
  return [x, order, kind = c.kind, params = c.params](const gk::cpu& on) {
    const gk::tensor<float> y(x.sizes(), order);
    const gk::tensor<float> dx(x.sizes(), order);
    const gk::tensor<float> dscale({x.size(1)});
    const values moments(gk::moments_shape(kind, x.sizes()));
    forward<float>(kind, on, x, {}, y, moments, params);
    backward<float>(kind, on, y, x, {}, moments, dx, {.scale = dscale}, params);
    return outputs{values_of(y), values_of(dx), values_of(dscale), moments};
  };
}

void check_each_schedule(trial_check check) {
  generator random(1);
  for (const gk::shape& sizes : {gk::shape{1, 2, 40000}, gk::shape{2, 20, 2000}}) {
    for (const gk::norm_kind kind : {instance, batch, layer}) {
      for (const gk::layout order : {gk::channels_first, gk::channels_last}) {
        CAPTURE(to_string(sizes), int(kind), int(order));
        check(trial_of(norm_case(kind, sizes, random, {.activation = gk::silu}), order));
      }
    }
  }
}

/// A norm and its gradient, with the positions stretched. That leaves the moments as they were.
template <class T>
scenario stretched_norm(gk::norm_kind kind, const gk::shape& sizes, gk::layout order) {
  return [=](index_t times, const runner& run) {
    const stretch along{2, times, order};
    generator random(2);
    norm_case c(kind, sizes, random, {.activation = gk::silu});
    c.has_scale = c.has_shift = false;
    c.x = c.dy = along.periodic(c.x);
    const results exact = c.exact();
    const stretched<T> x(c.x, along);
    const stretched<T> out(filled(sizes, nan), along);
    const values moments(gk::moments_shape(kind, x.sizes()));
    constexpr double tolerance = sizeof(T) == 2 ? 1e-2 : 2e-6;
    run("forward", [&](const gk::cpu& on) { forward<T>(kind, on, x, {}, out, moments, c.params); });
    CHECK(out.error(exact.y) < tolerance);
    run("backward",
        [&](const gk::cpu& on) { backward<T>(kind, on, x, x, {}, moments, out, {}, c.params); });
    CHECK(out.error(exact.dx) < tolerance);
  };
}

}  // namespace

TEST_CASE("norms survive each failed allocation", "[heap]") {
  if (can_fail_allocations()) check_each_schedule(check_failed_allocations);
}

TEST_CASE("norms serve many callers, and share out their work", "[threads]") {
  check_each_schedule(check_on_threads);
}

TEST_CASE("a norm that writes past the caches gives the bits of one that does not") {
  // One thread's share outgrows the caches, and that of each of three does not. Rows of 40 channels
  // and of 27001 positions are not whole cache lines.
  generator random(3);
  for (const gk::shape& sizes : {gk::shape{1, 32, 33008}, gk::shape{1, 40, 27001}}) {
    for (const gk::layout order : {gk::channels_first, gk::channels_last}) {
      const gk::tensor<float> x(sizes, order);
      const gk::tensor<float> dy(sizes, order);
      for (const auto& input : {x, dy}) {
        std::generate_n(input.data(), input.size(),
                        [&] { return static_cast<float>(random() % 999) / 256; });
      }
      for (const gk::norm_kind kind : {instance, layer}) {
        CAPTURE(to_string(sizes), int(kind), int(order));
        const auto both_passes = [&](int threads) {
          const gk::cpu on{.threads = threads};
          const std::array out{gk::tensor<float>(sizes, order), gk::tensor<float>(sizes, order),
                               gk::tensor<float>(sizes, order)};
          const values moments(gk::moments_shape(kind, sizes));
          const gk::norm_params params{.activation = kind == layer ? gk::activation{} : gk::silu};
          forward<float>(kind, on, x, {}, out[0], moments, params);
          backward<float>(kind, on, dy, x, {.residual = x}, moments, out[1], {.residual = out[2]},
                          params);
          return out;
        };
        CHECK(std::ranges::equal(both_passes(1), both_passes(3), [](const auto& a, const auto& b) {
          return std::equal(a.data(), a.data() + a.size(), b.data());
        }));
      }
    }
  }
}

TEST_CASE("one sample of a few channels gives 64 threads work") {
  for (const gk::layout order : {gk::channels_first, gk::channels_last}) {
    const gk::tensor<float> x({1, 8, 64, 64, 48}, order);
    std::vector<int> jobs;
    gk::instance_norm(
        gk::cpu{.threads = 64, .executor = [&](int count, const auto&) { jobs.push_back(count); }},
        x, {}, x);
    CHECK(std::count(jobs.begin(), jobs.end(), 64) == 2);
  }
}

TEST_CASE("a norm runs in the workspace that it asks for") {
  const gk::tensor<gk::bfloat16> x({2, 20, 3000});
  const gk::tensor<float> mean({20});
  const gk::view<gk::bfloat16> none(nullptr, x.sizes());
  const std::size_t bytes = gk::workspace_size(gk::cpu{}, [&](const auto& dry) {
    gk::batch_norm(dry, none, {.running_mean = gk::view<float>(nullptr, {20})}, none);
  });
  std::vector<std::byte> space(bytes);
  CHECK_NOTHROW(gk::batch_norm(gk::cpu{.workspace = space}, x, {.running_mean = mean}, x));
  space.pop_back();
  CHECK_THROWS_AS(gk::batch_norm(gk::cpu{.workspace = space}, x, {.running_mean = mean}, x),
                  gk::invalid_argument);
}

TEST_CASE("a layer norm's gradient over very many channels takes less scratch than its tensor") {
  for (const gk::shape& sizes : {gk::shape{32, 1 << 20}, gk::shape{4, 1 << 18, 8}}) {
    const gk::view<float> x(nullptr, sizes);
    const gk::view<double> moments(nullptr, gk::moments_shape(layer, sizes));
    const std::size_t bytes = gk::workspace_size(gk::cpu{.threads = 8}, [&](const auto& dry) {
      gk::layer_norm_backward(dry, x, x, {}, moments, x,
                              {.scale = gk::view<float>(nullptr, {sizes[1]})});
    });
    CHECK(bytes < static_cast<std::size_t>(x.size()) * sizeof(float));
  }
}

TEST_CASE("norms run on more than 2^31 elements, and on sets of 1e8", "[.long]") {
  for (const gk::layout order : {gk::channels_first, gk::channels_last}) {
    check_over_2_to_31(16 * 3003, 10, stretched_norm<gk::bfloat16>(instance, {1, 16, 3003}, order));
    check_over_2_to_31(512 * 99, 10, stretched_norm<gk::bfloat16>(layer, {1, 512, 99}, order));
  }
  stretched_norm<float>(batch, {1, 2, 3003}, gk::channels_first)(
      33300, [](const char*, const cpu_call& call) { call({}); });
}

TEST_CASE("norms at ten times their usual size", "[.long]") {
  check_tenfold("instance norm", 100,
                stretched_norm<float>(instance, {2, 32, 999}, gk::channels_last));
  check_tenfold("layer norm", 100, stretched_norm<float>(layer, {2, 96, 99}, gk::channels_last));
}

}  // namespace test
