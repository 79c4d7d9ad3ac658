// Convolution's shape helpers, checks, cost model, tilings and plans.
#include "gradkern/conv.hpp"

#include "trial.hpp"

void fuzz::attempt(trial& t) {
  const int rank = t.between(1, 3);
  const bool transposed = t.choice("transposed", 2) == 1;
  gk::conv_params params{.stride = t.parameter("stride", rank),
                         .padding = t.parameter("padding", rank),
                         .padding_end = t.parameter("padding_end", rank),
                         .dilation = t.parameter("dilation", rank),
                         .groups = traced("groups", t.number()),
                         .algorithm = static_cast<gk::conv_algorithm>(t.choice("algorithm", 3))};
  gk::shape x_sizes = t.numbers(rank + 2);
  gk::shape w_sizes = t.numbers(rank + 2);
  // The channels are made to agree. A product that wraps is just one more bad size.
  const auto times_groups = [&](index_t channels) {
    return static_cast<index_t>(static_cast<std::uint64_t>(channels) *
                                static_cast<std::uint64_t>(params.groups));
  };
  w_sizes[0] = times_groups(w_sizes[0]);
  x_sizes[1] = transposed ? w_sizes[0] : times_groups(w_sizes[1]);
  x_sizes = traced("x", t.usually(x_sizes));
  w_sizes = traced("w", t.usually(w_sizes));
  if (t.choice("same padding", 4) == 3) params = gk::with_same_padding(x_sizes, w_sizes, params);
  const gk::shape y_sizes =
      transposed
          ? gk::conv_transpose_shape(x_sizes, w_sizes, params, t.parameter("output_padding", rank))
          : gk::conv_shape(x_sizes, w_sizes, params);

  const gk::view x = t.tensor("x", x_sizes);
  const gk::view w = t.tensor("w", w_sizes);
  const gk::view y = t.tensor("y", helped(y_sizes));
  const gk::view bias = t.tensor("bias", {y_sizes[1]});
  const int pass = t.choice("pass", 5);
  t.run([&](const gk::cpu& on) {
    if (pass == 0) {
      transposed ? gk::conv_transpose(on, x, w, bias, y, params)
                 : gk::conv(on, x, w, bias, y, params);
    } else if (pass == 1) {
      transposed ? gk::conv_transpose_backward_input(on, y, w, x, params)
                 : gk::conv_backward_input(on, y, w, x, params);
    } else if (pass == 2) {
      transposed ? gk::conv_transpose_backward_weight(on, y, x, w, params)
                 : gk::conv_backward_weight(on, y, x, w, params);
    } else if (pass == 3) {
      gk::conv_backward_bias(on, y, bias, params);
    } else if (w.data() != nullptr) {  // even in a dry run, a plan makes room for its weights
      const auto plan = transposed ? gk::plan_conv_transpose(on, x, w, y, params)
                                   : gk::plan_conv(on, x, w, y, params);
      plan(on, x, bias, y);
    }
  });
}
