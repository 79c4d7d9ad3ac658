// Pooling's shape helper, checks and tilings.
#include "gradkern/pool.hpp"

#include "trial.hpp"

void fuzz::attempt(trial& t) {
  const int rank = t.between(1, 3);
  const gk::pool_params params{.kernel = t.parameter("kernel", rank),
                               .stride = t.parameter("stride", rank),
                               .padding = t.parameter("padding", rank),
                               .padding_end = t.parameter("padding_end", rank),
                               .dilation = t.parameter("dilation", rank),
                               .ceil_mode = t.choice("ceil_mode", 2) == 1};
  const gk::shape x_sizes = traced("x", t.usually(t.numbers(rank + 2)));
  const gk::shape y_sizes = helped(gk::max_pool_shape(x_sizes, params));
  const gk::view x = t.tensor("x", x_sizes);
  const gk::view y = t.tensor("y", y_sizes);
  const gk::view dx = t.tensor("dx", x_sizes);
  const gk::view indices = t.tensor<index_t>("indices", y_sizes);
  if (indices.data() != nullptr && !indices.empty()) indices.flat(0) = traced("index", t.number());
  const int pass = t.choice("pass", 4);
  t.run([&](const gk::cpu& on) {
    if (pass == 0) gk::max_pool(on, x, y, params);
    if (pass == 1) gk::max_pool(on, x, y, indices, params);
    if (pass == 2) gk::max_pool_backward(on, y, x, dx, params);
    if (pass == 3) gk::max_pool_backward(on, y, indices, dx, params);
  });
}
