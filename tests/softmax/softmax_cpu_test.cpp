#include <cstddef>
#include <vector>

#include "gradkern/softmax.hpp"
#include "softmax/passes.hpp"
#include "support/refusal.hpp"

namespace test {

TEST_CASE("softmax gives the same bits on 1, 2 and 3 threads, and in place") {
  generator random(5);
  for (const gk::shape& sizes :
       {gk::shape{9000, 7}, gk::shape{300, 197}, gk::shape{1, 200003}, gk::shape{2, 14, 9001},
        gk::shape{3000, 19}, gk::shape{3000, 5, 3}, gk::shape{1, 4100, 130}}) {
    const values x = random_normal(sizes, random);
    const values dy = random_normal(sizes, random);
    for (const bool log : {false, true}) {
      const variant v{log, {.axis = 1}};
      const values y = y_of<float>(gk::cpu{.threads = 1}, x, v);
      const values dx = dx_of<float>(gk::cpu{.threads = 1}, dy, y, v);
      for (const int threads : {2, 3}) {
        const gk::cpu on{.threads = threads};
        const placed<float> data(x);
        const placed<float> gradient(dy);
        forward<float>(on, data, data, v);
        CHECK(same_bits(data, y));
        const gk::view<float>& replaced = threads == 2 ? gradient : data;
        backward<float>(on, gradient, data, replaced, v);
        CHECK(same_bits(replaced, dx));
      }
    }
  }
}

TEST_CASE("a gradient too large for the cache has the bits of its small parts") {
  generator random(7);
  gk::tensor<float> y({1, 5, 1 << 20});
  std::generate(y.begin(), y.end(), [&] { return static_cast<float>(random() % 1000) / 999; });
  const gk::tensor<float> dx(y.sizes());
  gk::softmax_backward(gk::cpu{.threads = 2}, y, y, dx, {.axis = 1});
  for (index_t first = 0; first < y.size(2); first += 1 << 16) {
    const gk::view<float> part = y.slice(2, first, first + (1 << 16));
    gk::softmax_backward(gk::cpu{.threads = 1}, part, part, part, {.axis = 1});
  }
  CHECK(same_bits(dx, y));
}

TEST_CASE("softmax runs in a workspace of the size asked for") {
  const placed<float> x(filled({4, 64}, 3));
  const auto call = [&](const gk::cpu& on) { gk::softmax(on, x, x); };
  std::vector<std::byte> space(gk::workspace_size(gk::cpu{}, call));
  CHECK(same_bits(x, filled(x.sizes(), 3)));
  check_refused(x, [&] { call({.workspace = {space.data(), 1}}); }, {"workspace has 1"});
  call({.workspace = space});
  CHECK(same_bits(x, filled(x.sizes(), 1.0 / 64)));
}

TEST_CASE("softmax refuses a negative number of threads") {
  const placed<float> x(filled({4, 4}, 1));
  const gk::cpu on{.threads = -1};
  for (const bool log : {false, true}) {
    check_refused(x, [&] { forward<float>(on, x, x, {log}); }, {"softmax: threads is -1"});
    check_refused(x, [&] { backward<float>(on, x, x, x, {log}); }, {"backward: threads is -1"});
  }
}

}  // namespace test
