#include "norm/passes.hpp"
#include "support/memory_cap.hpp"
#include "support/refusal.hpp"

namespace test {

TEST_CASE("a bad norm is refused before anything is written") {
  const gk::cpu on;
  const placed<float> x(filled({2, 6, 5}, 1));
  const placed<float> y(filled({2, 6, 5}, 7));
  const placed<float> mean(filled({6}, 7));
  const placed<float> variance(filled({6}, 7));
  const placed<float> five(filled({5}, 7));
  const values moments = filled({2, 6, 2}, 7);
  const gk::norm_terms<float> running{.running_mean = mean, .running_variance = variance};
  const auto refused = [&](const auto& call, std::initializer_list<const char*> phrases) {
    check_refused(y, call, phrases);
    CHECK(same_bits(mean, filled({6}, 7)));
    CHECK(same_bits(moments, filled({2, 6, 2}, 7)));
  };
  refused([&] { gk::group_norm(on, x, {}, y, {.groups = 4}); },
          {"group_norm: groups is 4", "divide the 6 channels"});
  refused([&] { gk::group_norm(on, x, {}, y, {.groups = 0}); }, {"groups is 0"});
  refused([&] { gk::batch_norm(on, x, running, y, {.groups = 2}); }, {"only group norm"});
  refused([&] { gk::batch_norm(on, x, running, y, moments); },
          {"moments is [2, 6, 2], but must be [1, 6, 2]"});
  refused([&] { gk::instance_norm(on, x.slice(2, 0, 1), running, y.slice(2, 0, 1), moments); },
          {"one cell"});
  refused(
      [&] {
        gk::batch_norm(on, x.slice(0, 0, 1).slice(2, 0, 1), running,
                       y.slice(0, 0, 1).slice(2, 0, 1));
      },
      {"one cell"});
  refused([&] { gk::batch_norm(on, x, {.running_mean = mean}, y, {.training = false}); },
          {"needs both"});
  refused([&] { gk::instance_norm(on, x, running, y, moments, {.training = false}); },
          {"none are measured"});
  refused([&] { gk::batch_norm(on, x, {.running_mean = gk::view<const float>(mean)}, y); },
          {"read-only"});
  refused([&] { gk::layer_norm(on, x, running, y); }, {"only batch and instance norm"});
  refused([&] { gk::batch_norm(on, x, {.scale = five, .running_mean = mean}, y); },
          {"scale is [5], but must be [6]"});
  refused([&] { gk::batch_norm(on, x, {.residual = five}, y); }, {"residual is [5]"});
  refused([&] { gk::batch_norm(on, x, running, y.slice(2, 0, 4)); }, {"y is [2, 6, 4]"});
  refused([&] { gk::batch_norm(on, x, running, y, {.eps = -1}); }, {"eps is -1"});
  refused([&] { gk::batch_norm(on, x, running, y, {.momentum = nan}); }, {"momentum is nan"});
  refused(
      [&] {
        gk::batch_norm(on, x, running, y, {.activation = gk::clamp_range{2, 1}});
      },
      {"clamp is [2, 1]"});
  refused([&] { gk::batch_norm(on, x, {.scale = mean, .running_mean = mean}, y); },
          {"running_mean overlaps scale"});
  refused([&] { gk::batch_norm(gk::cpu{.threads = -1}, x, running, y); }, {"threads is -1"});
  refused([&] { gk::rms_norm(on, five, {}, five); }, {"x is [5], but must be [N, C]"});
  refused([&] { gk::rms_norm(on, y.slice(2, 0, 4), {}, y.slice(2, 1, 5)); }, {"y overlaps x"});
  refused([&] { gk::instance_norm_backward(on, x, x, {}, {}, y); }, {"moments is absent"});
  refused([&] { gk::instance_norm_backward(on, x, x, {}, moments, y, {.shift = five}); },
          {"dshift is [5]"});
  refused([&] { gk::instance_norm_backward(on, x, x, {}, moments, y, {.residual = y}); },
          {"dresidual overlaps dx"});
  refused([&] { gk::normalize(on, x, {}, moments.slice(1, 0, 4), y); },
          {"moments is [2, 4, 2]", "G divides 6"});
  refused([&] { gk::normalize(on, x, {}, moments, y, {.groups = 2}); }, {"groups is 2"});
  refused([&] { gk::measure_moments(on, x, moments.slice(2, 0, 1)); }, {"moments is [2, 6, 1]"});
  refused([&] { gk::activate(on, x, y, gk::leaky_relu(inf)); }, {"slope or alpha is inf"});
  refused([&] { gk::activate_backward(on, five, x, y, gk::relu); }, {"dy is [5]"});
}

TEST_CASE_METHOD(memory_cap, "an empty norm takes no memory, however long its other axes") {
  const gk::tensor<float> x({0, 3, index_t{1} << 43});
  const auto calls = [&](const gk::cpu& on) {
    gk::batch_norm(on, x, {}, x);
    gk::layer_norm(on, x, {}, x);
    gk::activate_backward(on, x, x, x, gk::gelu);
  };
  CHECK(gk::workspace_size(gk::cpu{}, calls) == 0);
  CHECK_NOTHROW(calls({}));
}

}  // namespace test
