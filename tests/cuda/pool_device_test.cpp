#include <utility>

#include "pool/passes.hpp"
#include "support/gpu.hpp"
#include "support/refusal.hpp"
#include "support/resident.hpp"

namespace test {

TEST_CASE("pooling gives the same bits in a graph, with a workspace or without") {
  generator random(1);
  const values x_values = random_normal({2, 6, 5, 12, 19}, random);
  const resident<float> x(x_values.sizes());
  x.set(0, x_values);
  for (const gk::pool_params& params :
       {gk::pool_params{.kernel = 2}, gk::pool_params{.kernel = 3, .stride = 1, .padding = 1}}) {
    const values dy_values = random_normal(gk::max_pool_shape(x.sizes(), params), random);
    const results expected = pool<float>(gpu{}, x_values, dy_values, params, {});
    const resident<float> dy(dy_values.sizes());
    dy.set(0, dy_values);
    for (const bool lent : {false, true}) {
      const resident<float> y(dy.sizes());
      const resident<index_t> indices(dy.sizes());
      const resident<float> dx(x.sizes());
      const resident<float> dx_by_indices(x.sizes());
      const auto calls = [&](const gk::cuda& on) {
        gk::max_pool(on, x, y, indices, params);
        gk::max_pool_backward(on, dy, x, dx, params);
        gk::max_pool_backward(on, dy, indices, dx_by_indices, params);
      };
      const resident<char> space({gk::workspace_size(gk::cuda{}, calls)});
      run_as_graph({space.data(), lent ? static_cast<std::size_t>(space.size()) : 0}, calls);
      check_equal({y.get(), indices.get(), dx.get()}, expected);
      CHECK(same_bits(dx_by_indices.get(), expected.dx));
      check_refused([&] { calls({.workspace = {space.data(), 1}}); }, {"workspace has 1"});
    }
  }
}

TEST_CASE("pooling many channels gives the bits of pooling each", "[huge]") {
  if (!has_gigabytes(1)) return;
  generator random(3);
  // So many quads that each thread takes several: of different samples, and of one.
  for (const gk::shape& sizes : {gk::shape{7, 5, 500000}, gk::shape{1, 35, 800000}}) {
    const resident<float> x(sizes);
    x.set(0, random_integers(sizes, random, 100));
    for (const index_t kernel : {2, 3}) {
      const gk::pool_params params{.kernel = {kernel}, .stride = 2};
      const auto results_by = [&](index_t channels) {
        const resident<float> y(gk::max_pool_shape(sizes, params));
        const resident<float> dx(sizes);
        for (index_t c = 0; c < sizes[1]; c += channels) {
          const auto part = [&](const auto& v) { return v.slice(1, c, c + channels); };
          gk::max_pool(gk::cuda{}, part(x), part(y), params);
          gk::max_pool_backward(gk::cuda{}, part(y), part(x), part(dx), params);
        }
        return std::pair(y.get(), dx.get());
      };
      const auto together = results_by(sizes[1]);
      const auto apart = results_by(1);
      CHECK(same_bits(together.first, apart.first));
      CHECK(same_bits(together.second, apart.second));
    }
  }
}

TEST_CASE("pooling reaches the end of more than 2^31 elements", "[huge]") {
  if (!has_gigabytes(30)) return;
  generator random(2);
  // The last 64 cells of x get values, and their windows must give what they give alone.
  const auto check = [&](const gk::shape& sizes, const gk::pool_params& params) {
    const values x_end = random_integers({1, 1, 64}, random, 100);
    const values dy_end = random_integers(gk::max_pool_shape(x_end.sizes(), params), random);
    results expected = pool<double>(gk::reference{}, x_end, dy_end, params, {});
    for (double& index : expected.indices) index += static_cast<double>(sizes[2] - 64);

    const resident<gk::bfloat16> x(sizes, 0);
    const resident<gk::bfloat16> y(gk::max_pool_shape(sizes, params));
    const resident<gk::bfloat16> dy(y.sizes(), 0);
    const resident<index_t> indices(y.sizes());
    const index_t x_first = x.size() - x_end.size();
    const index_t y_first = y.size() - dy_end.size();
    x.set(x_first, x_end);
    dy.set(y_first, dy_end);
    gk::max_pool(gk::cuda{}, x, y, indices, params);
    for (const bool by_indices : {false, true}) {
      const resident<gk::bfloat16> dx(sizes);
      by_indices ? gk::max_pool_backward(gk::cuda{}, dy, indices, dx, params)
                 : gk::max_pool_backward(gk::cuda{}, dy, x, dx, params);
      check_equal({y.get(y_first, dy_end.sizes()), indices.get(y_first, dy_end.sizes()),
                   dx.get(x_first, x_end.sizes())},
                  expected);
    }
  };
  check({70000, 4, 8192}, {.kernel = 8});
  check({70000, 4, 8192}, {.kernel = 12, .stride = 8});
  check({1, 1, (index_t{1} << 31) + 4096}, {.kernel = 16});
}

}  // namespace test
