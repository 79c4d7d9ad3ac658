// A fused layer with its inputs, run as one call and as the separate calls that define it.
#pragma once

#include <stdexcept>

#include "gradkern/fused.hpp"
#include "support/catch.hpp"
#include "support/tensors.hpp"

#ifdef GRADKERN_TEST_CUDA
#include "cuda/fused_mirror.hpp"
#endif

namespace test {

using values = gk::tensor<double>;

/// What a layer leaves out keeps its first value, 9.
struct fused_results {
  values y, moments, dx, dw, dbias, dresidual, dscale, dshift;
};

/// Which cells share the moments of a prologue or an epilogue.
enum class sharing { none, instance, group, batch };

struct fused_layer {
  fused_layer(const gk::shape& x_sizes, const gk::shape& w_sizes, const gk::conv_params& geometry,
              bool is_transposed, generator& random)
      : params(geometry),
        transposed(is_transposed),
        x(coarse(x_sizes, random)),
        w(coarse(w_sizes, random, 0x1p-9)),
        dy(coarse(transposed ? gk::conv_transpose_shape(x_sizes, w_sizes, params)
                             : gk::conv_shape(x_sizes, w_sizes, params),
                  random)),
        residual(coarse(dy.sizes(), random)),
        bias(coarse({dy.size(1)}, random)),
        scale(coarse({x.size(1)}, random)),
        shift(coarse({x.size(1)}, random)) {}

  /// Values that every dtype holds exactly.
  static values coarse(const gk::shape& sizes, generator& random, double unit = 0x1p-6) {
    values all(sizes);
    for (double& value : all) value = static_cast<double>(pick(random, -100, 120)) * unit;
    return all;
  }

  /// A group norm here has one group.
  static values moments_for(sharing shared, const gk::shape& sizes) {
    return filled(
        {shared == sharing::batch ? 1 : sizes[0], shared == sharing::group ? 1 : sizes[1], 2}, 9);
  }

  values moments_of_x() const {
    values moments = moments_for(before, x.sizes());
    gk::measure_moments(gk::reference{}, x, moments);
    return moments;
  }

  fused_results unwritten() const {
    return {filled(dy.sizes(), 9),    moments_for(after, dy.sizes()), filled(x.sizes(), 9),
            filled(w.sizes(), 9),     filled(bias.sizes(), 9),        filled(dy.sizes(), 9),
            filled(scale.sizes(), 9), filled(scale.sizes(), 9)};
  }

  /// By separate calls, in f64.
  fused_results exact() const {
    const gk::reference on;
    fused_results r = unwritten();
    const values moments = moments_of_x();
    const gk::norm_terms<double> terms{.scale = scale, .shift = shift};
    const gk::norm_params norm{.activation = first};
    const values a(x.sizes());
    before == sharing::none ? gk::activate(on, x, a, first)
                            : gk::normalize(on, x, terms, moments, a, norm);
    const values z(dy.sizes());
    transposed ? gk::conv_transpose(on, a, w, bias, z, params)
               : gk::conv(on, a, w, bias, z, params);
    if (has_residual) gk::activate(on, z, residual, z, {});
    gk::activate(on, z, r.y, last);
    if (after != sharing::none) gk::measure_moments(on, r.y, r.moments);

    const values dz(dy.sizes());
    gk::activate_backward(on, dy, z, dz, last);
    if (has_residual) r.dresidual = dz;
    gk::conv_backward_bias(on, dz, r.dbias);
    transposed ? gk::conv_transpose_backward_weight(on, dz, a, r.dw, params)
               : gk::conv_backward_weight(on, dz, a, r.dw, params);
    if (!wants_dx) return r;
    transposed ? gk::conv_transpose_backward_input(on, dz, w, r.dx, params)
               : gk::conv_backward_input(on, dz, w, r.dx, params);
    const gk::norm_gradients<double> wanted{.scale = r.dscale, .shift = r.dshift};
    switch (before) {
      case sharing::none:
        gk::activate_backward(on, r.dx, x, r.dx, first);
        break;
      case sharing::instance:
        gk::instance_norm_backward(on, r.dx, x, terms, moments, r.dx, wanted, norm);
        break;
      case sharing::group:
        gk::group_norm_backward(on, r.dx, x, terms, moments, r.dx, wanted, norm);
        break;
      case sharing::batch:
        gk::batch_norm_backward(on, r.dx, x, terms, moments, r.dx, wanted, norm);
        break;
    }
    return r;
  }

  /// By one fused call each way. `make(values)` gives a tensor for the back end, and `read` its
  /// values.
  template <class T, class On, class Make, class Read>
  fused_results run(const On& on, const Make& make, const Read& read) const {
    const fused_results blank = unwritten();
    const auto own_x = make(T{}, x);
    const auto own_w = make(T{}, w);
    const auto own_bias = make(T{}, bias);
    const auto own_dy = make(T{}, dy);
    const auto own_residual = make(T{}, residual);
    const auto own_scale = make(T{}, scale);
    const auto own_shift = make(T{}, shift);
    const auto y = make(T{}, in_place && has_residual ? residual : blank.y);
    const auto z = make(T{}, blank.y);
    const auto dx = make(T{}, blank.dx);
    const auto dw = make(T{}, blank.dw);
    const auto dbias = make(T{}, blank.dbias);
    const auto dresidual = make(T{}, blank.dresidual);
    const auto dscale = make(T{}, blank.dscale);
    const auto dshift = make(T{}, blank.dshift);
    const auto x_moments = make(double{}, moments_of_x());
    const auto y_moments = make(double{}, blank.moments);
    gk::conv_fusion<T> fusion{{.activation = first}, {.activation = last}};
    gk::conv_gradients<T> wanted{.w = dw, .bias = dbias};
    if (wants_dx) wanted.x = dx;
    if (before != sharing::none) {
      fusion.prologue = {x_moments, own_scale, own_shift, first};
      if (wants_dx) wanted.scale = dscale, wanted.shift = dshift;
    }
    if (has_residual) {
      fusion.epilogue.residual = in_place ? y : own_residual;
      wanted.residual = in_place ? own_dy : dresidual;
    }
    if (after != sharing::none) fusion.epilogue.moments = y_moments;
    if (keeps_preactivation) fusion.epilogue.preactivation = z;
    if (transposed) {
      gk::fused_conv_transpose(on, own_x, own_w, own_bias, y, fusion, params);
      gk::fused_conv_transpose_backward(on, own_dy, own_x, own_w, y, fusion, wanted, params);
    } else {
      gk::fused_conv(on, own_x, own_w, own_bias, y, fusion, params);
      gk::fused_conv_backward(on, own_dy, own_x, own_w, y, fusion, wanted, params);
    }
    return {read(y),      read(y_moments), read(dx),
            read(dw),     read(dbias),     read(in_place && has_residual ? own_dy : dresidual),
            read(dscale), read(dshift)};
  }

  /// The same on host tensors.
  template <class T, class On>
  fused_results run(const On& on) const {
    const auto make = [&]<class U>(U /*dtype*/, const values& given) {
      return placed<U>(given, how);
    };
    return run<T>(on, make, [](const auto& tensor) {
      if (!tensor.surroundings_intact()) throw std::logic_error("a call wrote outside its tensor");
      return values_of(tensor);
    });
  }

  gk::conv_params params;
  bool transposed;
  values x, w, dy, residual, bias, scale, shift;
  sharing before = sharing::none, after = sharing::none;
  gk::activation first, last;
  bool has_residual = false, in_place = false, keeps_preactivation = false, wants_dx = true;
  arrangement how = arrangement::channels_last;
};

inline void check_close(const fused_results& found, const fused_results& exact, double tolerance) {
  CHECK(relative_error(found.y, exact.y) < tolerance);
  CHECK(relative_error(found.moments, exact.moments) < tolerance);
  CHECK(relative_error(found.dx, exact.dx) < tolerance);
  CHECK(relative_error(found.dw, exact.dw) < tolerance);
  CHECK(relative_error(found.dbias, exact.dbias) < tolerance);
  CHECK(relative_error(found.dresidual, exact.dresidual) < tolerance);
  CHECK(relative_error(found.dscale, exact.dscale) < tolerance);
  CHECK(relative_error(found.dshift, exact.dshift) < tolerance);
}

/// `smooth` leaves out activations that have kinks.
inline void pick_fusion(fused_layer& layer, generator& random, bool smooth) {
  const std::array<gk::activation, 5> functions{gk::activation{}, gk::silu, gk::gelu, gk::relu,
                                                gk::leaky_relu(0.25)};
  const auto any_function = [&] {
    return static_cast<std::size_t>(pick(random, 0, smooth ? 2 : 4));
  };
  layer.before = static_cast<sharing>(pick(random, 0, 3));
  layer.after = static_cast<sharing>(pick(random, 0, 3));
  layer.first = functions.at(any_function());
  layer.last = functions.at(any_function());
  layer.has_residual = pick(random, 0, 1) == 0;
  layer.in_place = pick(random, 0, 1) == 0;
  layer.keeps_preactivation =
      layer.last == gk::silu || layer.last == gk::gelu || pick(random, 0, 3) == 0;
  layer.wants_dx = pick(random, 0, 3) > 0;
  layer.how = arrangements.at(static_cast<std::size_t>(pick(random, 0, 2)));
  // An odd bias keeps exact sums off the kinks.
  if (!smooth) {
    for (double& value : layer.bias) value += 0x1p-18;
  }
}

/// A small layer of any kind, with any fusion.
inline fused_layer random_layer(generator& random, bool smooth) {
  const bool transposed = pick(random, 0, 3) == 0;
  const index_t groups = pick(random, 0, 2) == 0 ? pick(random, 2, 9) : 1;
  const index_t in = groups == 1 ? pick(random, 1, 18) : pick(random, 1, 2);
  const index_t out = groups == 1 ? pick(random, 1, 18) : pick(random, 1, 2);
  gk::shape x{pick(random, 1, 2), groups * in};
  gk::shape w = transposed ? gk::shape{groups * in, out} : gk::shape{groups * out, in};
  const index_t rank = pick(random, 1, 3);
  for (index_t axis = 0; axis < rank; ++axis) {
    x.push_back(pick(random, 4, rank == 3 ? 5 : 10));
    w.push_back(pick(random, 0, 3) == 0 ? 1 : 3);
  }
  fused_layer layer(x, w,
                    {.stride = pick(random, 1, 2), .padding = pick(random, 0, 1), .groups = groups},
                    transposed, random);
  pick_fusion(layer, random, smooth);
  return layer;
}

}  // namespace test
