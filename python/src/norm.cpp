// The operations of the norms and the activations.
#ifdef GRADKERN_PYTHON_CUDA
#include "gradkern/cuda/norm.cuh"
#else
#include "gradkern/norm.hpp"
#endif

#include <string>
#include <vector>

#include "device.hpp"
#include "norm.hpp"

namespace gradkern::python {

activation read_activation(call& c, const char* name, const char* parameters) {
  const auto which = static_cast<activation_kind>(c.choice(
      name, {"identity", "clamp", "leaky_relu", "silu", "gelu", "gelu_tanh", "elu", "hardswish"}));
  const std::vector<double> values = c.numbers(parameters);
  if (which == activation_kind::clamp) return clamp_range{values.at(0), values.at(1)};
  return activation(which, values.empty() ? 0 : values[0]);
}

shape read_moments_shape(call& c, const char* name, const shape& x) {
  if (c.given(name) != kind::word) return moments_shape(norm_kind::group, x, c.integer(name));
  const bool of_batch = c.choice(name, {"instance", "batch"}) == 1;
  return moments_shape(of_batch ? norm_kind::batch : norm_kind::instance, x);
}

namespace {

norm_params read_norm_params(call& c) {
  norm_params params;
  if (c.has("groups")) params.groups = c.integer("groups");
  read(c, "eps", params.eps);
  read(c, "momentum", params.momentum);
  if (c.has("training")) params.training = c.flag("training");
  params.activation = read_activation(c);
  return params;
}

/// What both passes of a norm read beside x.
template <class T>
struct norm_arguments {
  norm_arguments(call& c, arrays<T> typed, access running)
      : scale(c, "scale"),
        shift(c, "shift"),
        terms{scale.term(), shift.term(), typed.optional_input("residual"),
              channel_array<T>(c, "running_mean", running).term(),
              channel_array<T>(c, "running_variance", running).term()} {}

  channel_array<T> scale, shift;
  norm_terms<T> terms;
};

/// The five norms' public calls differ only in the kind that they give to `describe_forward` and
/// `describe_backward`. Calling those compiles each body once for a dtype, and not five times.
void add_norm_of_kind(operation_table& table, const std::string& name, norm_kind sets) {
  table[name] = for_every_dtype([sets]<class T>(call& c, arrays<T> typed) {
    const auto x = typed.input("x");
    const norm_params params = read_norm_params(c);
    const norm_arguments<T> given(c, typed, params.training ? access::write : access::read);
    const shape moments_sizes = moments_shape(sets, x.sizes(), params.groups);
    const auto y = typed.output(x.sizes(), result_layout(c, x));
    const auto moments = arrays<double>(c).optional_output(moments_sizes);
    launch(c, [&](const target& on) {
      detail::run(on, detail::norms::describe_forward<T>({c.operation(), sets}, on, x, given.terms,
                                                         y, moments, {}, params));
    });
  });

  table[name + "_backward"] = for_every_dtype([sets]<class T>(call& c, arrays<T> typed) {
    const auto dy = typed.input("dy");
    const auto x = typed.input("x");
    const auto moments = arrays<double>(c).optional_input("moments");
    const norm_params params = read_norm_params(c);
    const norm_arguments<T> given(c, typed, access::read);
    const auto dx = typed.output(x.sizes(), result_layout(c, x));
    const norm_gradients<T> wanted{given.scale.gradient(c, x.sizes()),
                                   given.shift.gradient(c, x.sizes()),
                                   typed.optional_output(x.sizes(), result_layout(c, x))};
    launch(c, [&](const target& on) {
      detail::run(on,
                  detail::norms::describe_backward<T>({c.operation(), sets}, on, dy, x, given.terms,
                                                      moments, dx, wanted, params));
    });
  });
}

void add_halves(operation_table& table) {
  table["measure_moments"] = for_every_dtype([](call& c, auto typed) {
    const auto x = typed.input("x");
    const auto moments = arrays<double>(c).output(read_moments_shape(c, "norm", x.sizes()));
    launch(c, [&](const target& on) { measure_moments(on, x, moments); });
  });

  table["normalize"] = for_every_dtype([]<class T>(call& c, arrays<T> typed) {
    const auto x = typed.input("x");
    const auto moments = arrays<double>(c).input("moments");
    const norm_arguments<T> given(c, typed, access::read);
    norm_params params{.activation = read_activation(c)};
    read(c, "eps", params.eps);
    const auto y = typed.output(x.sizes(), result_layout(c, x));
    launch(c, [&](const target& on) { normalize(on, x, given.terms, moments, y, params); });
  });
}

void add_activation(operation_table& table) {
  table["activate"] = for_every_dtype([](call& c, auto typed) {
    const auto x = typed.input("x");
    const auto residual = typed.optional_input("residual");
    const activation function = read_activation(c);
    const auto y = typed.output(x.sizes(), result_layout(c, x));
    launch(c, [&](const target& on) { activate(on, x, residual, y, function); });
  });

  table["activate_backward"] = for_every_dtype([](call& c, auto typed) {
    const auto dy = typed.input("dy");
    const auto x = typed.input("x");
    const auto residual = typed.optional_input("residual");
    const activation function = read_activation(c);
    const auto dx = typed.output(x.sizes(), result_layout(c, x));
    launch(c, [&](const target& on) { activate_backward(on, dy, x, residual, dx, function); });
  });
}

}  // namespace

void add_norm(operation_table& table) {
  add_norm_of_kind(table, "instance_norm", norm_kind::instance);
  add_norm_of_kind(table, "group_norm", norm_kind::group);
  add_norm_of_kind(table, "batch_norm", norm_kind::batch);
  add_norm_of_kind(table, "layer_norm", norm_kind::layer);
  add_norm_of_kind(table, "rms_norm", norm_kind::rms);
  add_halves(table);
  add_activation(table);
}

}  // namespace gradkern::python
