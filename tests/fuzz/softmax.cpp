// Softmax's checks, and how it merges axes and shares out rows.
#include "gradkern/softmax.hpp"

#include "trial.hpp"

void fuzz::attempt(trial& t) {
  const gk::shape sizes = t.any_shape();
  const gk::softmax_params params{
      .axis = traced("axis", t.rarely() ? static_cast<int>(t.number()) : t.between(-2, 7)),
      .scale = traced("scale", t.rarely() ? t.real() : 1)};
  const gk::view x = t.tensor("x", sizes);
  const gk::view y = t.tensor("y", sizes);
  const gk::view dy = t.tensor("dy", sizes);
  const int pass = t.choice("pass", 4);
  t.run([&](const gk::cpu& on) {
    if (pass == 0) gk::softmax(on, x, y, params);
    if (pass == 1) gk::softmax(on, x, x, params);
    if (pass == 2) gk::log_softmax(on, x, y, params);
    if (pass == 3) gk::softmax_backward(on, dy, y, x, params);
  });
}
