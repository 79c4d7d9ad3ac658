#include <cstddef>
#include <vector>

#include "gradkern/pool.hpp"
#include "pool/passes.hpp"
#include "support/refusal.hpp"

namespace test {

TEST_CASE("pooling gives the same bits on 1, 2 and 3 threads") {
  generator random(3);
  const values x = random_normal({1, 40, 6, 21, 37}, random);
  for (const gk::pool_params& params :
       {gk::pool_params{.kernel = 2}, gk::pool_params{.kernel = 3, .stride = 1, .padding = 1}}) {
    const values dy = random_normal(gk::max_pool_shape(x.sizes(), params), random);
    for (const arrangement how : {arrangement::channels_first, arrangement::channels_last}) {
      const results one = pool<float>(gk::cpu{.threads = 1}, x, dy, params, all_in(how));
      for (const int threads : {2, 3}) {
        check_equal(pool<float>(gk::cpu{.threads = threads}, x, dy, params, all_in(how)), one);
      }
    }
  }
}

TEST_CASE("maxpool3d and its backward run in a workspace of the size asked for") {
  generator random(5);
  const gk::pool_params params{.kernel = 3, .stride = 2, .padding = 1};
  const values x_values = random_normal({1, 2, 5, 6, 19}, random);
  const values dy_values = random_integers(gk::max_pool_shape(x_values.sizes(), params), random);
  const placed<float> x(x_values);
  const placed<float> dy(dy_values);
  const gk::tensor<float> y(dy.sizes());
  const gk::tensor<float> dx(x.sizes());
  const gk::tensor<index_t> indices(dy.sizes());
  const auto from_input = [&](const gk::cpu& on) {
    gk::maxpool3d(on, x, y, params);
    gk::maxpool3d_backward(on, dy, x, dx, params);
  };
  std::vector<std::byte> space(gk::workspace_size(gk::cpu{}, from_input));
  CHECK(same_bits(dx, filled(x.sizes(), 0)));
  const gk::cpu on{.workspace = space};
  from_input(on);
  const results expected = pool<float>(gk::reference{}, x_values, dy_values, params,
                                       all_in(arrangement::channels_first));
  CHECK(same_bits(y, expected.y));
  CHECK(same_bits(dx, expected.dx));

  const gk::tensor<float> dx_by_indices(x.sizes());
  gk::maxpool3d(on, x, y, indices, params);
  gk::maxpool3d_backward(on, dy, indices, dx_by_indices, params);
  check_equal({values_of(y), values_of(indices), values_of(dx_by_indices)}, expected);
  check_refused(y, [&] { from_input({.workspace = {space.data(), 1}}); }, {"workspace has 1"});
}

TEST_CASE("pooling refuses what the cpu cannot run") {
  const gk::cpu on;
  const placed<float> x(filled({1, 2, 6, 6}, 1));
  const placed<float> y(filled({1, 2, 3, 3}, 3));
  const gk::tensor<index_t> indices(y.sizes());
  check_refused(y, [&] { gk::max_pool(gk::cpu{.threads = -1}, x, y, {.kernel = 2}); },
                {"threads is -1"});

  const index_t wide = index_t{1} << 32;
  const gk::view<const float> endless(x.data(), {1, 2, 3, wide}, {0, 0, 0, 0});
  check_refused(y,
                [&] {
                  gk::max_pool(on, endless, y, indices, {.kernel = {1, wide / 3}});
                },
                {"positions apart"});
}

}  // namespace test
