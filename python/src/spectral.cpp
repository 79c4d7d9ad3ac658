// Eigendecompositions, and the functions of one matrix.
#include <string>

#include "spd.hpp"

namespace gradkern::python {
namespace {

template <class T>
spectral_input<T> read_matrices(call& c, arrays<T> typed) {
  if (c.has("values")) return spectrum<T>{typed.input("values"), typed.input("vectors")};
  return typed.input("x");
}

template <class T>
detail::spd::kept_spectrum<T> read_kept(call& c, arrays<T> typed) {
  return {arrays<double>(c).input("levels"), typed.input("vectors")};
}

template <class T, class Matrices, class Backward>
void run_gradient(call& c, arrays<T> typed, const Matrices& x, const Backward& backward) {
  const auto dy = typed.input("dy");
  const auto dx = typed.output(x.matrices.sizes());
  launch_spd(c, leading(dx.sizes(), 2),
             [&](const target& on, const spd_params& params) { backward(on, dy, x, dx, params); });
}

template <class Forward, class Backward>
void add_function(operation_table& table, const std::string& name, Forward forward,
                  Backward backward) {
  table[name] = for_spd_dtypes([=](call& c, auto typed) {
    const auto x = read_matrices(c, typed);
    const auto y = typed.output(x.matrices.sizes());
    launch_spd(c, leading(y.sizes(), 2),
               [&](const target& on, const spd_params& params) { forward(on, x, y, params); });
  });
  table[name + "_backward"] = for_spd_dtypes(
      [=](call& c, auto typed) { run_gradient(c, typed, read_matrices(c, typed), backward); });
}

/// For autograd, these two also give the parts of a `kept_spectrum`, which their backward takes.
template <class Forward, class Backward>
void add_layer(operation_table& table, const std::string& name, Forward forward,
               Backward backward) {
  table[name] = for_spd_dtypes([=]<class T>(call& c, arrays<T> typed) {
    const auto x = read_matrices(c, typed);
    const auto y = typed.output(x.matrices.sizes());
    const auto levels = arrays<double>(c).optional_output(
        detail::spd::joined(leading(y.sizes(), 1), {detail::spd::level_columns}));
    optional_view<T> vectors;
    if (levels) vectors = typed.optional_output(y.sizes());
    launch_spd(c, leading(y.sizes(), 2), [&](const target& on, const spd_params& params) {
      forward(on, x, y, levels, vectors, params);
    });
  });
  table[name + "_backward"] = for_spd_dtypes([=](call& c, auto typed) {
    c.has("levels") ? run_gradient(c, typed, read_kept(c, typed), backward)
                    : run_gradient(c, typed, read_matrices(c, typed), backward);
  });
}

void add_power(operation_table& table) {
  table["powm"] = for_spd_dtypes([](call& c, auto typed) {
    const auto x = read_matrices(c, typed);
    const auto exponent = read_scalar(c, typed, "exponent");
    const auto y = typed.output(powm_shape(x.matrices.sizes(), sizes_of(exponent)));
    launch_spd(c, leading(y.sizes(), 2), [&](const target& on, const spd_params& params) {
      powm(on, x, exponent, y, params);
    });
  });

  table["powm_backward"] = for_spd_dtypes([](call& c, auto typed) {
    const auto dy = typed.input("dy");
    const auto x = read_matrices(c, typed);
    const auto exponent = read_scalar(c, typed, "exponent");
    const auto dx = typed.optional_output(x.matrices.sizes());
    const auto dexponent = typed.optional_output(sizes_of(exponent));
    const shape batch = leading(powm_shape(x.matrices.sizes(), sizes_of(exponent)), 2);
    launch_spd(c, batch, [&](const target& on, const spd_params& params) {
      powm_backward(on, dy, x, exponent, dx, dexponent, params);
    });
  });
}

void add_eigh(operation_table& table) {
  table["eigh"] = for_spd_dtypes([](call& c, auto typed) {
    const auto x = typed.input("x");
    const auto values = typed.output(eigenvalues_shape(x.sizes()));
    const auto vectors = typed.output(x.sizes());
    launch_spd(c, leading(x.sizes(), 2), [&](const target& on, const spd_params& params) {
      eigh(on, x, values, vectors, params);
    });
  });

  table["eigh_backward"] = for_spd_dtypes([](call& c, auto typed) {
    const auto dvalues = typed.optional_input("dvalues");
    const auto dvectors = typed.optional_input("dvectors");
    const auto values = typed.input("values");
    const auto vectors = typed.input("vectors");
    const auto dx = typed.output(vectors.sizes());
    launch_spd(c, leading(dx.sizes(), 2), [&](const target& on, const spd_params& params) {
      eigh_backward(on, dvalues, dvectors, values, vectors, dx, params);
    });
  });
}

void add_generalized_eigh(operation_table& table) {
  table["generalized_eigh"] = for_spd_dtypes([](call& c, auto typed) {
    const auto a = typed.input("a");
    const auto b = typed.input("b");
    const auto values = typed.output(generalized_eigenvalues_shape(a.sizes(), b.sizes()));
    const auto vectors = typed.output(spd_broadcast_shape({a.sizes(), b.sizes()}));
    launch_spd(c, leading(values.sizes(), 1), [&](const target& on, const spd_params& params) {
      generalized_eigh(on, a, b, values, vectors, params);
    });
  });

  table["generalized_eigh_backward"] = for_spd_dtypes([](call& c, auto typed) {
    const auto dvalues = typed.optional_input("dvalues");
    const auto dvectors = typed.optional_input("dvectors");
    const auto a = typed.input("a");
    const auto b = typed.input("b");
    const shape batch = leading(generalized_eigenvalues_shape(a.sizes(), b.sizes()), 1);
    const auto da = typed.optional_output(a.sizes());
    const auto db = typed.optional_output(b.sizes());
    launch_spd(c, batch, [&](const target& on, const spd_params& params) {
      generalized_eigh_backward(on, dvalues, dvectors, a, b, da, db, params);
    });
  });
}

}  // namespace

#define GRADKERN_ADD_FUNCTION(name) \
  add_function(table, #name, GRADKERN_LIFT(name), GRADKERN_LIFT(name##_backward))

void add_spectral(operation_table& table) {
  GRADKERN_ADD_FUNCTION(logm);
  GRADKERN_ADD_FUNCTION(expm);
  GRADKERN_ADD_FUNCTION(sqrtm);
  GRADKERN_ADD_FUNCTION(invsqrtm);
  add_layer(table, "reeig", GRADKERN_LIFT(detail::spd::submit_reeig),
            GRADKERN_LIFT(detail::spd::submit_reeig_backward));
  add_layer(table, "logeig", GRADKERN_LIFT(detail::spd::submit_logeig),
            GRADKERN_LIFT(detail::spd::submit_logeig_backward));
  add_power(table);
  add_eigh(table);
  add_generalized_eigh(table);
}

}  // namespace gradkern::python
