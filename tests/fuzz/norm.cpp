// The norms' checks, and how they merge axes and cut blocks.
#include "gradkern/norm.hpp"

#include "trial.hpp"

void fuzz::attempt(trial& t) {
  const gk::shape sizes = traced("x", t.any_shape());
  const auto kind = static_cast<gk::norm_kind>(t.choice("kind", 5));
  const gk::norm_params params{
      .groups = traced("groups", kind == gk::norm_kind::group ? t.number() : 1),
      .eps = traced("eps", t.rarely() ? t.real() : 1e-5),
      .activation = gk::activation(static_cast<gk::activation_kind>(t.choice("activation", 9)))};
  const gk::view moments =
      t.tensor<double>("moments", gk::moments_shape(kind, sizes, params.groups));
  const gk::view x = t.tensor("x", sizes);
  const gk::view y = t.tensor("y", sizes);
  const gk::view dy = t.tensor("dy", sizes);
  const gk::view scale = t.tensor("scale", {sizes[1]});
  const int pass = t.choice("pass", 4);
  const auto either_pass = [&](const gk::cpu& on, const auto& forward, const auto& backward) {
    if (pass == 0) forward(on, x, {.scale = scale, .residual = dy}, y, moments, params);
    if (pass == 1) backward(on, dy, x, {}, moments, y, {.scale = scale}, params);
  };
  t.run([&](const gk::cpu& on) {
    using enum gk::norm_kind;
    using gk::cpu;
    using forward = void (*)(const cpu&, gk::input<float>, const gk::norm_terms<float>&,
                             gk::view<float>, gk::view<double>, const gk::norm_params&);
    if (kind == instance)
      either_pass(on, forward{gk::instance_norm}, gk::instance_norm_backward<cpu, float>);
    if (kind == group)
      either_pass(on, forward{gk::group_norm}, gk::group_norm_backward<cpu, float>);
    if (kind == batch)
      either_pass(on, forward{gk::batch_norm}, gk::batch_norm_backward<cpu, float>);
    if (kind == layer)
      either_pass(on, forward{gk::layer_norm}, gk::layer_norm_backward<cpu, float>);
    if (kind == rms) either_pass(on, forward{gk::rms_norm}, gk::rms_norm_backward<cpu, float>);
    if (pass == 2) gk::normalize(on, x, {}, moments, y, params);
    if (pass == 3) gk::activate_backward(on, dy, x, y, params.activation);
  });
}
