// Average pooling and resampling short of memory, on many threads, and at great sizes.

#include "resample/passes.hpp"
#include "support/refusal.hpp"
#include "support/scale.hpp"
#include "support/survival.hpp"

namespace test {
namespace {

template <class T>
void check_calls(const layer& l, gk::layout order, trial_check check) {
  generator random(1);
  const auto how = order == gk::channels_last ? arrangement::channels_last : arrangement{};
  const placed<T> x(random_normal(l.x, random), how);
  CAPTURE(l.name(), order, sizeof(T));
  check([&](const gk::cpu& on) {
    const gk::tensor<T> y(l.y, order);
    const gk::tensor<T> dx(l.x, order);
    l.forward<gk::cpu, T>(on, x, y);
    l.backward<gk::cpu, T>(on, y, dx);
    return outputs{values_of(y), values_of(dx)};
  });
}

void check_each_engine(trial_check check) {
  for (const gk::layout order : {gk::channels_first, gk::channels_last}) {
    check_calls<float>(scaling({1, 18, 5, 6, 21}, {.mode = mode::linear, .scale = 1.7}), order,
                       check);
    check_calls<gk::bfloat16>(pooling({2, 20, 35, 35}, {.kernel = 3, .stride = 2}), order, check);
    check_calls<float>(global_pooling({1, 2, 20, 40, 50}), order, check);
  }
}

/// Both passes of a layer whose sizes scale with those of x, stretched along the depth.
template <class T>
scenario stretched_layer(const layer& l, gk::layout order) {
  return [=](index_t times, const runner& run) {
    const stretch along{2, times, order};
    generator random(2);
    const values x = along.periodic(random_integers(l.x, random));
    const values dy = along.periodic(random_integers(l.y, random));
    const results expected = both_passes<double>(gk::reference{}, l, x, dy);
    const auto check = [&](const char* name, const values& in, const values& out,
                           const auto& pass) {
      const stretched<T> long_in(in, along);
      const stretched<T> long_out(filled(out.sizes(), nan), along);
      run(name, [&](const gk::cpu& on) { pass(on, long_in, long_out); });
      CHECK(long_out.error(out) == 0);  // every weight is a multiple of a power of two
    };
    check("forward", x, expected.y, [&](const gk::cpu& on, gk::view<T> in, gk::view<T> out) {
      l.forward<gk::cpu, T>(on, in, out);
    });
    check("backward", dy, expected.dx, [&](const gk::cpu& on, gk::view<T> in, gk::view<T> out) {
      l.backward<gk::cpu, T>(on, in, out);
    });
  };
}

}  // namespace

TEST_CASE("resampling survives each failed allocation", "[heap]") {
  if (can_fail_allocations()) check_each_engine(check_failed_allocations);
}

TEST_CASE("resampling serves many callers, and shares out its work", "[threads]") {
  check_each_engine(check_on_threads);
}

TEST_CASE("global pooling of one channel has work for 64 threads", "[threads]") {
  const gk::tensor<float> x({1, 1, 1100, 1000});
  const gk::tensor<float> y({1, 1, 1, 1});
  std::vector<int> jobs;
  const gk::cpu on{.threads = 64, .executor = [&](int count, const auto& job) {
                     jobs.push_back(count);
                     while (count > 0) job(--count);
                   }};
  gk::adaptive_avg_pool(on, x, y);
  gk::adaptive_avg_pool_backward(on, y, x);
  CHECK(jobs == std::vector{64, 64});
}

TEST_CASE("resampling runs in the workspace that it asks for, which a long axis does not swell") {
  const auto need = [](const layer& l) {
    return gk::workspace_size(gk::cpu{.threads = 1}, [&](const gk::cpu& dry) {
      l.forward<gk::cpu, float>(dry, {nullptr, l.x}, {nullptr, l.y});
      l.backward<gk::cpu, float>(dry, {nullptr, l.y}, {nullptr, l.x});
    });
  };
  const gk::resample_params params{.mode = mode::linear, .scale = 1.5};
  CHECK(need(scaling({2, 3, index_t{1} << 32}, params)) < 1 << 20);
  CHECK(need(scaling({1, 1, 5000, 5000, 5000}, params)) < 1 << 20);

  generator random(3);
  const layer l = scaling({2, 3, 10, 30}, params);
  const values x = random_normal(l.x, random);
  const values dy = random_normal(l.y, random);
  std::vector<std::byte> space(need(l), std::byte{0xff});
  const results lent = both_passes<float>(gk::cpu{.threads = 1, .workspace = space}, l, x, dy);
  const results own = both_passes<float>(gk::cpu{}, l, x, dy);
  CHECK(all_same_bits({lent.y, lent.dx}, {own.y, own.dx}));
  check_refused(
      [&] {
        both_passes<float>(gk::cpu{.workspace = {space.data(), 1}}, l, x, dy);
      },
      {"workspace has 1"});
}

TEST_CASE("resampling is exact on tensors that outgrow the caches") {
  const layer doubling{{1, 32, 3, 12, 16}, {1, 32, 6, 24, 32}, gk::resample_params{mode::linear}};
  for (const gk::layout order : {gk::channels_first, gk::channels_last}) {
    for (const layer& l : {doubling, pooling(doubling.y, {.kernel = {2, 2, 1}})}) {
      INFO(l.name());
      stretched_layer<float>(l, order)(40, [](const char*, const cpu_call& call) { call({}); });
    }
  }
}

TEST_CASE("resampling runs on more than 2^31 elements", "[.long]") {
  const auto check = [](const layer& l, gk::layout order) {
    INFO(l.name());
    check_over_2_to_31(std::max(l.x.count(), l.y.count()), 6,
                       stretched_layer<gk::bfloat16>(l, order));
  };
  check(pooling({1, 1, 18, 50, 250}, {.kernel = 2}), gk::channels_first);
  check({{1, 16, 9, 10, 25}, {1, 16, 18, 20, 50}, gk::resample_params{mode::linear}},
        gk::channels_last);
}

TEST_CASE("global pooling of 1e8 cells keeps the accuracy of f32", "[.long]") {
  for (const gk::layout order : {gk::channels_first, gk::channels_last}) {
    gk::tensor<float> x({1, 2, 400, 500, 500}, order);
    std::fill(x.begin(), x.end(), 0.1F);
    const gk::tensor<float> y({1, 2, 1, 1, 1});
    run_within_scratch({}, [&](const gk::cpu& on) { gk::adaptive_avg_pool(on, x, y); });
    CHECK(relative_error(y, filled(y.sizes(), 0.1F)) < 1e-6);
  }
}

TEST_CASE("resampling at ten times its usual size", "[.long]") {
  const layer doubling{{1, 32, 6, 32, 32}, {1, 32, 12, 64, 64}, gk::resample_params{mode::linear}};
  check_tenfold("trilinear x2", 5, stretched_layer<float>(doubling, {}));
  check_tenfold("avg_pool 2x2x2", 5,
                stretched_layer<float>(pooling(doubling.y, {.kernel = 2}), {}));
}

}  // namespace test
