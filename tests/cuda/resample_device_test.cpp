#include "resample/passes.hpp"
#include "support/refusal.hpp"
#include "support/resident.hpp"

namespace test {

TEST_CASE("resampling gives the same bits in a graph, with a workspace or without") {
  generator random(1);
  for (const layer& l : {global_pooling({1, 2, 200, 200}),
                         scaling({2, 3, 5, 12}, {.mode = mode::linear, .scale = 2})}) {
    INFO(l.name());
    const resident<float> x(l.x);
    x.set(0, random_normal(l.x, random));
    const resident<float> y(l.y);
    const resident<float> dx(l.x);
    const auto calls = [&](const gk::cuda& on) {
      l.forward<gk::cuda, float>(on, x, y);
      l.backward<gk::cuda, float>(on, y, dx);
    };
    calls({});
    const results expected{y.get(), dx.get()};
    const resident<char> space({gk::workspace_size(gk::cuda{}, calls) + 1});
    for (const bool lent : {false, true}) {
      y.set(0, filled(l.y, nan));
      dx.set(0, filled(l.x, nan));
      run_as_graph({space.data(), lent ? static_cast<std::size_t>(space.size()) : 0}, calls);
      CHECK(same_bits(y.get(), expected.y));
      CHECK(same_bits(dx.get(), expected.dx));
    }
    if (l.params.index() > 0) continue;  // only long windows need scratch
    check_refused([&] { calls({.workspace = {space.data(), 1}}); }, {"workspace has 1"});
  }
}

TEST_CASE("resampling matches the reference where each thread takes several rows", "[huge]") {
  if (!has_gigabytes(1)) return;
  generator random(3);
  const layer l = scaling({8, 8, 251, 512}, {.mode = mode::linear, .scale = 2});
  const values x = random_integers(l.x, random);
  const values dy = random_integers(l.y, random);
  const results expected = both_passes<gk::bfloat16>(gk::reference{}, l, x, dy);
  constexpr arrangement last = arrangement::channels_last;
  for (const layouts how : {layouts{}, layouts{last, last}, layouts{last, {}}}) {
    const results actual = both_passes<gk::bfloat16>(gpu{}, l, x, dy, how);
    CHECK(relative_error(actual.y, expected.y) == 0);
    CHECK(relative_error(actual.dx, expected.dx) == 0);
  }
}

TEST_CASE("resampling reaches the end of more than 2^31 elements", "[huge]") {
  if (!has_gigabytes(12)) return;
  generator random(2);
  // The last plane gets values, and must give what it gives alone. Every sum is exact.
  for (const layer& l :
       {scaling({4200, 64, 4096}, {.mode = mode::linear, .scale = 2}),
        pooling({4200, 64, 8192}, {.kernel = 4}), global_pooling({4200, 64, 8192})}) {
    INFO(l.name());
    const layer end{{1, 1, l.x[2]}, {1, 1, l.y[2]}, l.params};
    const values x_end = random_integers(end.x, random);
    const values dy_end = random_integers(end.y, random);
    const results expected = both_passes<gk::bfloat16>(gk::reference{}, end, x_end, dy_end);
    const resident<gk::bfloat16> x(l.x, 0);
    const resident<gk::bfloat16> y(l.y);
    const index_t x_first = x.size() - x_end.size();
    const index_t y_first = y.size() - dy_end.size();
    x.set(x_first, x_end);
    l.forward<gk::cuda, gk::bfloat16>({}, x, y);
    CHECK(relative_error(y.get(y_first, end.y), expected.y) == 0);
    y.set(y_first, dy_end);
    l.backward<gk::cuda, gk::bfloat16>({}, y, x);
    CHECK(relative_error(x.get(x_first, end.x), expected.dx) == 0);
  }
}

}  // namespace test
