#include "softmax/passes.hpp"
#include "support/gpu.hpp"
#include "support/refusal.hpp"
#include "support/resident.hpp"

namespace test {

TEST_CASE("softmax gives the same bits in a graph, with a workspace or without") {
  generator random(1);
  const values x_values = random_normal({3, 70001}, random);
  const resident<float> x(x_values.sizes());
  x.set(0, x_values);
  const auto calls_into = [&](const resident<float>& y, const resident<float>& dx) {
    return [&](const gk::cuda& on) {
      gk::softmax(on, x, y);
      gk::softmax_backward(on, x, y, dx);
    };
  };
  const resident<float> expected_y(x.sizes());
  const resident<float> expected_dx(x.sizes());
  calls_into(expected_y, expected_dx)({});
  CHECK(relative_error(expected_y.get(), y_of<double>(gk::reference{}, x_values, {})) < 1e-6);
  for (const bool lent : {false, true}) {
    const resident<float> y(x.sizes());
    const resident<float> dx(x.sizes());
    const auto calls = calls_into(y, dx);
    const resident<char> space({gk::workspace_size(gk::cuda{}, calls)});
    run_as_graph({space.data(), lent ? static_cast<std::size_t>(space.size()) : 0}, calls);
    CHECK(same_bits(y.get(), expected_y.get()));
    CHECK(same_bits(dx.get(), expected_dx.get()));
    check_refused([&] { calls({.workspace = {space.data(), 1}}); }, {"workspace has 1"});
  }
}

TEST_CASE("a softmax workspace that was sized on null pointers serves at any alignment") {
  for (const gk::shape& sizes : {gk::shape{2, 70000, 1}, gk::shape{1, 5000, 64}}) {
    const gk::view<float> none(nullptr, sizes);
    const std::size_t bytes =
        gk::workspace_size(gk::cuda{}, [&](auto dry) { gk::softmax(dry, none, none, {1}); });
    const resident<char> space({bytes});
    const resident<float> x({sizes.count() + 1}, 0);
    const resident<float> y(sizes);
    gk::softmax(gk::cuda{.workspace = {space.data(), bytes}}, gk::view(x.data() + 1, sizes), y,
                {1});
    CHECK(relative_error(y.get(), filled(sizes, 1.0 / static_cast<double>(sizes[1]))) < 1e-6);
  }
}

TEST_CASE("softmax reaches the end of more than 2^31 elements", "[huge]") {
  if (!has_gigabytes(10)) return;
  const index_t all = (index_t{1} << 31) + 8192;
  for (const gk::shape& sizes :
       {gk::shape{1, all, 1}, gk::shape{all / 8, 8, 1}, gk::shape{all / 1024, 1024, 1},
        gk::shape{1, 2, all / 2}, gk::shape{1, all / 64, 64}, gk::shape{1, all / 2, 2}}) {
    INFO(to_string(sizes));
    // All zeros but the last element, which takes half of its row's probability.
    const auto others = static_cast<double>(sizes[1] - 1);
    const resident<float> x(sizes, 0);
    x.set(all - 1, filled({1}, std::log(others)));
    gk::softmax(gk::cuda{}, x, x, {.axis = 1});
    CHECK(relative_error(x.get(all - 1, {1}), filled({1}, 0.5)) < 1e-5);
    const index_t row_start = all - 1 - (sizes[1] - 1) * sizes[2];
    CHECK(relative_error(x.get(row_start, {1}), filled({1}, 0.5 / others)) < 1e-5);
  }
}

}  // namespace test
