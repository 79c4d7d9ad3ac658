// The shape helpers, checks and axis maps of average pooling and resampling.
#include "gradkern/resample.hpp"

#include "trial.hpp"

void fuzz::attempt(trial& t) {
  const int rank = t.between(1, 3);
  const int call = t.choice("call", 3);
  const bool forward = t.choice("backward", 2) == 0;
  const gk::shape x_sizes = traced("x", t.usually(t.numbers(rank + 2)));
  gk::shape y_sizes = x_sizes;
  gk::avg_pool_params window;
  gk::resample_params interpolation;
  if (call == 0) {
    window = gk::avg_pool_params{.kernel = t.parameter("kernel", rank),
                                 .stride = t.parameter("stride", rank),
                                 .padding = t.parameter("padding", rank),
                                 .padding_end = t.parameter("padding_end", rank),
                                 .ceil_mode = t.choice("ceil_mode", 2) == 1,
                                 .count_include_pad = t.choice("count_include_pad", 2) == 1};
    y_sizes = helped(gk::avg_pool_shape(x_sizes, window));
  } else if (call == 2 && t.choice("scaled", 2) == 1) {
    interpolation.scale = traced("scale", t.rarely() ? t.real() : t.between(1, 40) / 8.0);
    y_sizes = helped(gk::resample_shape(x_sizes, interpolation.scale));
  } else {
    for (int axis = 2; axis < y_sizes.rank(); ++axis) y_sizes[axis] = t.number();
  }
  interpolation.mode = static_cast<gk::resample_mode>(t.choice("mode", 3));
  interpolation.align_corners = t.choice("align_corners", 4) == 3;
  const gk::view x = t.tensor("x", x_sizes);
  const gk::view y = t.tensor("y", y_sizes);
  t.run([&](const gk::cpu& on) {
    if (call == 0)
      forward ? gk::avg_pool(on, x, y, window) : gk::avg_pool_backward(on, y, x, window);
    if (call == 1)
      forward ? gk::adaptive_avg_pool(on, x, y) : gk::adaptive_avg_pool_backward(on, y, x);
    if (call == 2)
      forward ? gk::resample(on, x, y, interpolation)
              : gk::resample_backward(on, y, x, interpolation);
  });
}
