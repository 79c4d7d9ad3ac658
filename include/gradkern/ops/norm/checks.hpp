// Checks a call of a norm or an activation, and describes it to a back end.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <limits>
#include <optional>
#include <utility>

#include "gradkern/core/call.hpp"
#include "gradkern/ops/norm/problem.hpp"

namespace gradkern {

enum class norm_kind { instance, group, batch, layer, rms };

namespace detail::norms {

/// One of the public calls.
struct norm_call {
  const char* name;
  norm_kind kind;

  bool by_position() const { return kind == norm_kind::layer || kind == norm_kind::rms; }
  bool has_running() const { return kind == norm_kind::instance || kind == norm_kind::batch; }
};

inline shape moments_shape_of(const norm_call& call, const shape& x, index_t groups) {
  check_sizes(call.name, "x", x);
  if (x.rank() < 2) refuse(call.name, "x is ", x, ", but must be [N, C] and any spatial axes");
  if (call.kind != norm_kind::group && groups != 1) {
    refuse(call.name, "groups is ", groups, ", but only group norm has groups");
  }
  if (groups < 1 || x[1] % groups != 0 || groups > std::max<index_t>(x[1], 1)) {
    refuse(call.name, "groups is ", groups, ", but must divide the ", x[1], " channels of x ", x);
  }
  if (call.kind == norm_kind::instance) return {x[0], x[1], 2};
  if (call.kind == norm_kind::group) return {x[0], groups, 2};
  if (call.kind == norm_kind::batch) return {1, x[1], 2};
  shape sizes{x[0]};
  for (int axis = 2; axis < x.rank(); ++axis) sizes.push_back(x[axis]);
  sizes.push_back(2);
  return sizes;
}

/// The norm that a table of moments belongs to, for the calls that are told no more.
struct shared_moments {
  shared_moments(const char* operation, const shape& x, const shape& moments) {
    if (x.rank() < 2) refuse(operation, "x is ", x, ", but must be [N, C] and any spatial axes");
    const bool of_samples = moments.rank() == 3 && moments[0] == x[0] && moments[1] > 0 &&
                            x[1] % moments[1] == 0 && moments[1] <= std::max<index_t>(x[1], 1);
    if (of_samples && moments[2] == 2) {
      kind = norm_kind::group;
      groups = moments[1];
    } else if (moments != shape{1, x[1], 2}) {
      refuse(operation, "moments is ", moments, ", but for a tensor of ", x, " must be [", x[0],
             ", G, 2], where G divides ", x[1], ", or ", shape{1, x[1], 2});
    }
  }

  norm_kind kind = norm_kind::batch;
  index_t groups = 1;
};

template <class T>
operand operand_of(const char* name, const channel_view<T>& given) {
  operand result(name, optional_view<const T>{});
  if (given) result.memory = *channel_access::of(given).memory;
  return result;
}

template <class T>
void expect_channels(const char* operation, const char* name, const channel_view<T>& given,
                     const shape& x) {
  if (given)
    expect_shape(operation, name, channel_access::of(given).memory->sizes, {x[1]},
                 ", one for each channel");
}

/// The strides of a tensor that must have the shape of x, if it is given.
template <class T>
std::optional<shape> strides_like(const char* operation, const char* name,
                                  const std::optional<view<T>>& given, const shape& x) {
  if (!given) return std::nullopt;
  expect_shape(operation, name, given->sizes(), x, ", like x");
  return given->strides();
}

inline void check_params(const norm_call& call, const norm_params& params) {
  if (!(params.eps >= 0 && params.eps <= std::numeric_limits<float>::max())) {
    refuse(call.name, "eps is ", params.eps, ", but must be finite and not negative");
  }
  if (!(params.momentum >= 0 && params.momentum <= 1)) {
    refuse(call.name, "momentum is ", params.momentum, ", but must be from 0 to 1");
  }
  check_activation(call.name, params.activation);
}

template <class Double>
moments_table<Double> table_of(const view<Double>& moments) {
  return {moments.data(), moments.size(0) > 1 ? moments.stride(0) : 0,
          moments.size(1) > 1 ? moments.stride(1) : 0, moments.stride(-1)};
}

/// Checks what both passes read. `moments` may be absent.
template <class T>
norm_inputs<T> describe_inputs(const norm_call& call, const input<T>& x, const norm_terms<T>& terms,
                               const optional_view<const double>& moments,
                               const norm_params& params) {
  const shape expected = moments_shape_of(call, x.sizes(), params.groups);
  check_params(call, params);
  expect_channels(call.name, "scale", terms.scale, x.sizes());
  expect_channels(call.name, "shift", terms.shift, x.sizes());
  expect_channels(call.name, "running_mean", terms.running_mean, x.sizes());
  expect_channels(call.name, "running_variance", terms.running_variance, x.sizes());
  if (!call.has_running() && (terms.running_mean || terms.running_variance)) {
    refuse(call.name, "running statistics were given, but only batch and instance norm have them");
  }
  const bool evaluates = call.has_running() && !params.training;
  if (evaluates && !(terms.running_mean && terms.running_variance)) {
    refuse(call.name, "training is false, which needs both running_mean and running_variance");
  }
  norm_inputs<T> in;
  in.sets = call.by_position() ? sets_of::positions : sets_of::channels;
  in.source = evaluates ? moments_from::running : moments_from::input;
  if (call.kind == norm_kind::group) in.group = std::max<index_t>(x.size(1) / params.groups, 1);
  in.centered = call.kind != norm_kind::rms;
  in.eps = params.eps;
  in.x = x.data();
  in.residual = terms.residual ? terms.residual->data() : nullptr;
  in.scale = channel_access::of(terms.scale).read;
  in.shift = channel_access::of(terms.shift).read;
  if (evaluates) {
    in.running_mean = channel_access::of(terms.running_mean).read;
    in.running_variance = channel_access::of(terms.running_variance).read;
  }
  if (moments) {
    if (moments->sizes() != expected) {
      refuse(call.name, "moments is ", moments->sizes(), ", but must be ", expected,
             call.kind == norm_kind::group ? message(", since groups is ", params.groups) : "");
    }
    in.moments = table_of(*moments);
  }
  return in;
}

/// `strides` has all operands but the moments.
inline cell_grid grid_of(const norm_call& call, const shape& x, cell_grid::operand_strides strides,
                         const optional_view<const double>& moments) {
  if (moments && call.by_position()) {
    shape& spread = strides[of_moments].emplace(shape{moments->stride(0), 0});
    for (int axis = 2; axis < x.rank(); ++axis) spread.push_back(moments->stride(axis - 1));
  }
  const bool spans_batch = call.by_position() || call.kind == norm_kind::batch;
  return {x, strides,
          spans_batch ? leading_axes::channels_only : leading_axes::samples_and_channels};
}

/// The running statistics that a forward pass in training is to update.
template <class T>
running_update<T> describe_update(const norm_call& call, const cell_grid& grid, const shape& x,
                                  const norm_terms<T>& terms, const norm_params& params) {
  if (grid.positions() == 1 && grid.cells() > 0) {
    refuse(call.name, "x is ", x, ", which leaves one cell for each mean, but training needs more");
  }
  if (channel_access::of(terms.running_mean).is_const ||
      channel_access::of(terms.running_variance).is_const) {
    refuse(call.name,
           "a running statistic is read-only, but training updates it: to evaluate, set training "
           "to false");
  }
  return {channel_access::of(terms.running_mean).written,
          channel_access::of(terms.running_variance).written, params.momentum,
          terms.running_mean || terms.running_variance};
}

/// Without `y` the pass only measures the moments. With `known` it reads them and measures nothing.
template <class T, backend On>
forward_problem<T> describe_forward(const norm_call& call, const On& on, const input<T>& x,
                                    const norm_terms<T>& terms, const optional_view<T>& y,
                                    const optional_view<double>& measured,
                                    const optional_view<const double>& known,
                                    const norm_params& params) {
  const optional_view<const double> moments = known ? known : optional_view<const double>(measured);
  forward_problem<T> p;
  p.operation = call.name;
  p.in = describe_inputs<T>(call, x, terms, moments, params);
  p.grid = grid_of(call, x.sizes(),
                   {x.strides(), strides_like(call.name, "residual", terms.residual, x.sizes()),
                    std::nullopt, strides_like(call.name, "y", y, x.sizes())},
                   moments);
  p.activation = params.activation;
  p.y = y ? y->data() : nullptr;
  if (measured && p.in.source == moments_from::running) {
    refuse(call.name, "moments were asked for, but with training false none are measured");
  }
  if (known) p.in.source = moments_from::table;
  if (measured) {
    const auto table = std::exchange(p.in.moments, {});
    p.measured = {measured->data(), table.sample_stride, table.group_stride, table.to_variance};
  }
  if (measured && x.empty() && !measured->empty()) {
    if (call.by_position())
      refuse(call.name, "x is ", x.sizes(), ", which has no channels to measure");
    p.empty_samples = measured->size(0);
    p.empty_groups = measured->size(1);
  }
  const bool updates = call.has_running() && p.in.source == moments_from::input && y;
  if (updates) p.running = describe_update(call, p.grid, x.sizes(), terms, params);

  const channel_view<const T> none;
  const std::initializer_list<operand> inputs{
      {"x", x},
      {"residual", terms.residual},
      {"moments", known},
      operand_of("scale", terms.scale),
      operand_of("shift", terms.shift),
      operand_of("running_mean", updates ? none : terms.running_mean),
      operand_of("running_variance", updates ? none : terms.running_variance)};
  const operand mean = operand_of("running_mean", updates ? terms.running_mean : none);
  const operand variance = operand_of("running_variance", updates ? terms.running_variance : none);
  // Only y may be in the place of an input.
  check_memory(call.name, on, inputs, {{"y", y}, {"moments", measured}, mean, variance},
               in_place::allowed);
  check_memory(call.name, on, inputs, {{"moments", measured}, mean, variance});
  return p;
}

template <class T, backend On>
backward_problem<T> describe_backward(const norm_call& call, const On& on, const input<T>& dy,
                                      const input<T>& x, const norm_terms<T>& terms,
                                      const optional_view<const double>& moments, const view<T>& dx,
                                      const norm_gradients<T>& wanted, const norm_params& params) {
  backward_problem<T> p;
  p.operation = call.name;
  p.in = describe_inputs<T>(call, x, terms, moments, params);
  if (!moments && p.in.source == moments_from::input) {
    refuse(call.name, "moments is absent, but the gradient needs those of the forward call");
  }
  expect_shape(call.name, "dy", dy.sizes(), x.sizes(), ", like x");
  expect_shape(call.name, "dx", dx.sizes(), x.sizes(), ", like x");
  expect_channels(call.name, "dscale", wanted.scale, x.sizes());
  expect_channels(call.name, "dshift", wanted.shift, x.sizes());
  p.grid = grid_of(
      call, x.sizes(),
      {x.strides(), strides_like(call.name, "residual", terms.residual, x.sizes()), dy.strides(),
       dx.strides(), strides_like(call.name, "dresidual", wanted.residual, x.sizes())},
      moments);
  p.activation = params.activation;
  p.dy = dy.data();
  p.dx = dx.data();
  p.dresidual = wanted.residual ? wanted.residual->data() : nullptr;
  p.wants_parameters = wanted.scale || wanted.shift;
  p.dscale = channel_access::of(wanted.scale).written;
  p.dshift = channel_access::of(wanted.shift).written;

  const std::initializer_list<operand> inputs{
      {"dy", dy},
      {"x", x},
      {"residual", terms.residual},
      {"moments", moments},
      operand_of("scale", terms.scale),
      operand_of("shift", terms.shift),
      operand_of("running_mean", terms.running_mean),
      operand_of("running_variance", terms.running_variance)};
  const operand dscale = operand_of("dscale", wanted.scale);
  const operand dshift = operand_of("dshift", wanted.shift);
  // Only dx and dresidual may be in the place of an input.
  check_memory(call.name, on, inputs, {{"dx", dx}, {"dresidual", wanted.residual}, dscale, dshift},
               in_place::allowed);
  check_memory(call.name, on, inputs, {dscale, dshift});
  return p;
}

/// An activation alone: y from x, or with `dy`, dx.
template <class Problem, class T, backend On>
Problem describe_activation(const char* operation, const On& on, const optional_input<T>& dy,
                            const input<T>& x, const optional_input<T>& residual,
                            const view<T>& out, const activation& function) {
  const char* const out_name = dy ? "dx" : "y";
  check_activation(operation, function);
  expect_shape(operation, out_name, out.sizes(), x.sizes(), ", like x");
  Problem p;
  p.operation = operation;
  p.grid = cell_grid(x.sizes(),
                     {x.strides(), strides_like(operation, "residual", residual, x.sizes()),
                      strides_like(operation, "dy", dy, x.sizes()), out.strides()},
                     leading_axes::neither);
  p.activation = function;
  p.in.x = x.data();
  p.in.residual = residual ? residual->data() : nullptr;
  if constexpr (requires { p.dy; }) {
    p.dy = dy->data();
    p.dx = out.data();
  } else {
    p.y = out.data();
  }
  check_memory(operation, on, {{"dy", dy}, {"x", x}, {"residual", residual}}, {{out_name, out}},
               in_place::allowed);
  return p;
}

}  // namespace detail::norms
}  // namespace gradkern
