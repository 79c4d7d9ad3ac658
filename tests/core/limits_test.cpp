// Absurd sizes and parameters, which the checks that all back ends share must refuse at once.
#include <functional>
#include <new>

#include "gradkern/ops/conv/calls.hpp"
#include "gradkern/ops/pool/calls.hpp"
#include "gradkern/ops/softmax/calls.hpp"
#include "gradkern/ops/spd/calls.hpp"
#include "support/memory_cap.hpp"
#include "support/refusal.hpp"

namespace {

using gk::index_t;
using gk::shape;
using test::check_refused;
using test::memory_cap;

constexpr index_t two_to(int power) {
  return index_t{1} << power;
}

/// No size or parameter may be one of these.
constexpr std::array absurd{INT64_MIN,      INT64_MIN + 1, -two_to(62),   -two_to(31), index_t{-1},
                            two_to(56) + 1, two_to(62),    INT64_MAX - 1, INT64_MAX};

gk::view<float> outline(const shape& sizes) {
  return {nullptr, sizes};
}

/// A back end with no kernel, on which a call is only its checks.
struct checks_only {
  using is_backend = void;
  // NOLINTNEXTLINE(readability-redundant-member-init)
  gk::workspace workspace{};
};
template <class Problem>
void run(const checks_only& /*on*/, const Problem& /*problem*/) {}

template <class Call>
void query(const Call& call) {
  gk::workspace_size(checks_only{}, call);
}

}  // namespace

TEST_CASE_METHOD(memory_cap, "a tensor that memory cannot hold throws", "[memory_cap]") {
  if (!holds()) {
    WARN("Skipped: memory cannot be capped here");
    return;
  }
  CHECK_THROWS_AS(gk::tensor<float>({two_to(31)}), std::bad_alloc);
  CHECK_THROWS_AS(gk::tensor<double>({two_to(28), two_to(28)}), std::bad_alloc);
  CHECK(gk::tensor<float>({0, two_to(56)}).empty());
}

TEST_CASE_METHOD(memory_cap, "a bad shape is refused wherever one is taken") {
  // Each is [N, C, H, W] or a batch of square matrices.
  std::vector<shape> bad{{two_to(31), two_to(31), 1, 1},
                         {two_to(32), two_to(32), 1, 1},
                         {two_to(16), two_to(16), two_to(16), two_to(16)},
                         {0, 1, two_to(31), two_to(31)},
                         {two_to(62), 4, 0, 0},
                         {-1, -1, 1, 1},
                         {SIZE_MAX, 1, 1, 1}};
  for (const index_t size : absurd) {
    bad.insert(bad.end(), {{size, 1, 1, 1}, {0, size, 1, 1}, {1, 1, size, size}});
  }
  const shape ok{1, 1, 1, 1};
  for (const shape& s : bad) {
    const std::string given = to_string(s);
    const auto refused = [&](const std::function<void()>& call) {
      check_refused(call, {given.c_str()});
    };
    refused([&] { outline(s); });
    refused([&] { gk::view<float>(nullptr, s, shape{0, 0, 0, 0}); });
    refused([&] { gk::tensor<float>(s, gk::channels_last); });
    refused([&] { gk::max_pool_shape(s, {.kernel = 1}); });
    for (const auto helper : {gk::eigenvalues_shape, gk::covariance_shape}) {
      refused([&] { helper(s); });
    }
    refused([&] { gk::karcher_mean_shape(s); });
    for (const auto& pair : {std::array{s, ok}, std::array{ok, s}}) {
      const shape& a = pair[0];
      const shape& b = pair[1];
      refused([&] { gk::conv_shape(a, b); });
      refused([&] { gk::conv_transpose_shape(a, b); });
      refused([&] { gk::with_same_padding(a, b); });
      refused([&] { gk::spd_broadcast_shape({a, b}); });
      refused([&] { gk::geodesic_shape(a, a, b); });
      refused([&] { gk::karcher_mean_shape(a, b); });
      for (const auto helper : {gk::bimap_shape, gk::stiefel_shape, gk::spd_distance_shape,
                                gk::spd_pairwise_distance_shape, gk::generalized_eigenvalues_shape,
                                gk::tangent_space_shape, gk::untangent_space_shape}) {
        refused([&] { helper(a, b); });
      }
    }
  }
}

TEST_CASE_METHOD(memory_cap, "a stride is refused where offsets would overflow, and only there") {
  for (const index_t stride : {INT64_MIN, -two_to(62), two_to(56) + 1, two_to(62), INT64_MAX}) {
    check_refused([&] { gk::view<float>(nullptr, {2}, shape{stride}); }, {"overflows"});
    const gk::view<float> row(nullptr, {1, 3}, {stride, 1});
    CHECK_NOTHROW(query([&](auto dry) { gk::softmax(dry, row, row, {.axis = 0}); }));
  }
  check_refused([] { gk::view<float>(nullptr, {2, 2}, {two_to(56), -1}); }, {"overflows"});
  check_refused([] { gk::view<float>(nullptr, {two_to(31)}, shape{two_to(31)}); }, {"overflows"});
}

TEST_CASE_METHOD(memory_cap, "absurd parameters are refused by name") {
  const gk::view x = outline({1, 2, 5});
  const gk::view w = outline({2, 2, 3});
  const auto conv_refuses = [&](const gk::conv_params& params, const char* phrase) {
    check_refused([&] { gk::conv_shape(x.sizes(), w.sizes(), params); }, {phrase});
    check_refused([&] { gk::conv_transpose_shape(x.sizes(), w.sizes(), params); }, {phrase});
    check_refused([&] { gk::with_same_padding(x.sizes(), w.sizes(), params); }, {phrase});
    check_refused([&] { query([&](auto dry) { gk::conv(dry, x, w, x, params); }); }, {phrase});
  };
  const auto pool_refuses = [&](const gk::pool_params& params, const char* phrase) {
    check_refused([&] { gk::max_pool_shape(x.sizes(), params); }, {phrase});
    check_refused([&] { query([&](auto dry) { gk::max_pool(dry, x, x, params); }); }, {phrase});
  };
  for (const index_t value : absurd) {
    CAPTURE(value);
    conv_refuses({.stride = value}, "stride is");
    conv_refuses({.padding = value}, "padding is");
    conv_refuses({.padding_end = value}, "padding_end is");
    conv_refuses({.dilation = value}, "dilation is");
    conv_refuses({.groups = value}, "groups is");
    check_refused([&] { gk::conv_transpose_shape(x.sizes(), w.sizes(), {}, value); },
                  {"output_padding is"});
    pool_refuses({.kernel = value}, "kernel is");
    pool_refuses({.kernel = 1, .stride = value}, "stride is");
    pool_refuses({.kernel = 1, .padding = value}, "padding is");
    pool_refuses({.kernel = 1, .padding_end = value}, "padding_end is");
    pool_refuses({.kernel = 1, .dilation = value}, "dilation is");
  }
  conv_refuses({.padding = two_to(31)}, "at most 2^30");
  conv_refuses({.dilation = two_to(56)}, "overflows");
  conv_refuses({.groups = two_to(31)}, "must divide");
  pool_refuses({.kernel = two_to(31)}, "a window needs 2147483648");
  pool_refuses({.kernel = two_to(31), .dilation = two_to(31)}, "overflows");
  pool_refuses({.kernel = 1, .padding = two_to(56)}, "the result");
  for (const int axis : {INT32_MIN, INT32_MAX}) {
    check_refused([&] { gk::softmax(checks_only{}, x, x, {.axis = axis}); }, {"axis is"});
  }
}

TEST_CASE_METHOD(memory_cap, "a result that overflows is refused, though its inputs are valid") {
  constexpr index_t n = two_to(31);
  const auto refused = [](const std::function<void()>& call) {
    check_refused(call, {"the result", "overflows"});
  };
  refused([] { gk::conv_shape({n, 1, 1}, {n, 1, 1}); });
  refused([] { gk::conv_transpose_shape({1, 1, n}, {1, 1, 1}, {.stride = n}); });
  refused([] { gk::covariance_shape({n, 1}); });
  refused([] { gk::bimap_shape({1, 1}, {n, 1}); });
  const shape column{two_to(26), 1, 32, 32};
  const shape row{two_to(26), 32, 32};
  refused([&] { gk::spd_broadcast_shape({column, row}); });
  refused([&] { gk::geodesic_shape(column, row); });
  refused([&] { gk::stiefel_shape(column, row); });
  refused([&] { gk::tangent_space_shape(column, row); });
  refused([&] { gk::untangent_space_shape(column, {two_to(26), 528}); });
  refused([&] { gk::generalized_eigenvalues_shape(column, row); });
  refused([&] { gk::karcher_mean_shape({two_to(26), 1, 1, 32, 32}, {two_to(26), 1}); });
}

TEST_CASE_METHOD(memory_cap, "a convolution that its kernels could not count is refused") {
  check_refused([] { gk::conv_shape({1, 1, two_to(49)}, {1, 1, 1}); }, {"x is", "2^48"});
  check_refused([] { gk::conv_shape({1, two_to(46), 1}, {two_to(46), 1, 1}); }, {"2^32 channels"});
  check_refused([] { gk::conv_transpose_shape({1, 0, 3}, {0, 1, two_to(27)}); }, {"2^16 taps"});
  const gk::view dy = outline({1, two_to(33), 1});
  check_refused([&] { gk::conv_backward_bias(checks_only{}, dy, outline({two_to(33)})); },
                {"dy is", "2^32 channels"});
  CHECK(gk::conv_shape({1, 1, two_to(48)}, {1, 1, 2})[2] == two_to(48) - 1);
}
