// Checks the shapes of an SPD call, and describes it to a back end.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <initializer_list>
#include <optional>

#include "gradkern/core/call.hpp"
#include "gradkern/core/dtype.hpp"
#include "gradkern/ops/spd/params.hpp"
#include "gradkern/spd/batching/argument.hpp"

namespace gradkern::detail::spd {

inline constexpr std::size_t max_inputs = 4;
inline constexpr std::size_t max_outputs = 3;

/// The element of a `dy` that a call deduces its dtype from, which may be const.
template <class T>
concept readable = dtype<std::remove_const_t<T>>;

inline shape joined(shape leading, const shape& trailing) {
  for (const index_t size : trailing) leading.push_back(size);
  return leading;
}

/// The shape of a result, which can be too large where no input is.
inline shape shape_of_result(const char* operation, const shape& batch, const shape& each) {
  const shape sizes = joined(batch, each);
  check_sizes(operation, "the result", sizes);
  return sizes;
}

/// Stands for a tensor where only its shape matters.
inline view<const float> shape_only(const shape& sizes) {
  return {nullptr, sizes};
}

/// `given` with a new axis of size 1, at `place` counted from the end of the result.
template <class T>
view<T> with_unit_axis(const view<T>& given, int place) {
  shape sizes;
  shape strides;
  for (int axis = -given.rank(); axis < 0; ++axis) {
    if (axis == place + 1) {
      sizes.push_back(1);
      strides.push_back(0);
    }
    sizes.push_back(given.size(axis));
    strides.push_back(given.stride(axis));
  }
  return {given.data(), sizes, strides};
}

/// NumPy's rule, for the leading axes `so_far` and those of `next`.
inline shape broadcast(const char* operation, const shape& so_far, const array& next) {
  const bool longer = next.batch.rank() > so_far.rank();
  shape all = longer ? next.batch : so_far;
  const shape& other = longer ? so_far : next.batch;
  for (int axis = -other.rank(); axis < 0; ++axis) {
    if (all[axis] == 1) all[axis] = other[axis];
    if (other[axis] != 1 && other[axis] != all[axis]) {
      refuse(operation, next.name(), " is ", next.sizes(), ", but its leading axes ", next.batch,
             " must broadcast with ", so_far);
    }
  }
  check_sizes(operation, "the batch", all);
  return all;
}

/// `given` as matrices that are n x n, or square if `n` is unset.
template <class T>
array square_matrices(const char* operation, const char* name, const view<T>& given,
                      std::optional<index_t> n = {}) {
  const array matrices(operation, name, given, entry_kind::matrix);
  if (matrices.rows != matrices.cols) {
    refuse(operation, name, " is ", given.sizes(), ", but must be square: [..., n, n]");
  }
  if (n && matrices.rows != *n) {
    refuse(operation, name, " is ", given.sizes(), ", but must be [..., ", *n, ", ", *n, "]");
  }
  return matrices;
}

inline void check_eps(const char* operation, std::optional<double> eps, bool zero_allowed = false) {
  if (eps && !(std::isfinite(*eps) && (*eps > 0 || (zero_allowed && *eps == 0)))) {
    refuse(operation, "eps is ", *eps, ", but must be finite and ",
           zero_allowed ? "0 or more" : "positive");
  }
}

/// What the forward call of `reeig` or `logeig` worked from, which its backward takes in place of
/// x. The `prepared::levels` stay in f64, since rounding could move a value across the floor.
template <class T>
struct kept_spectrum {
  view<const double> levels;
  view<const T> matrices;  ///< of eigenvectors
};

struct result {
  array target{};
  /// The input whose gradient this is.
  std::optional<std::size_t> gradient_of{};
};

/// A call that applies one formula to each entry of a batch. Its inputs are added first, then any
/// incoming gradients, then its outputs, each in the order in which the formula takes them.
struct batch_problem {
  batch_problem(const char* name, const spd_params& given, bool zero_eps_allowed = false)
      : operation(name), params(given) {
    check_eps(operation, params.eps, zero_eps_allowed);
  }

  /// Symmetric matrices that `eps` does not apply to.
  template <class T>
  void read(const char* name, const view<T>& given, preparation wanted, domain allowed) {
    const array source =
        square_matrices(operation, name, given, input_count > 0 ? std::optional(n) : std::nullopt);
    n = source.rows;
    add_input({source, wanted, allowed, {}, params.symmetrize});
  }

  template <class T>
  void read(const matrices_or_spectrum<T>& x, domain allowed,
            preparation wanted = preparation::spectrum) {
    read(x.values ? "vectors" : "x", x.matrices, wanted, allowed);
    last_input().floor = params.eps;
    if (!x.values) return;
    expect_shape(operation, "values", x.values->sizes(), joined(batch, {n}));
    last_input().given_values = array(operation, "values", *x.values, entry_kind::vector);
  }

  template <class T>
  void read(const kept_spectrum<T>& x, domain allowed, preparation wanted = preparation::spectrum) {
    read("vectors", x.matrices, wanted, allowed);
    expect_shape(operation, "levels", x.levels.sizes(), joined(batch, {n, level_columns}));
    last_input().given_values = array(operation, "levels", x.levels, entry_kind::matrix);
  }

  /// Matrices that `eps` applies to.
  template <class T>
  void read_spd(const char* name, const view<T>& given, preparation wanted,
                domain allowed = domain::definite) {
    read(name, given, wanted, allowed);
    last_input().floor = params.eps;
  }

  /// One number for the whole batch. It must outlive the problem.
  void read_number(const char* name, const double& number) {
    if (!std::isfinite(number)) refuse(operation, name, " is ", number, ", but must be finite");
    add_input({array::constant(operation, name, number)});
  }

  void add_input(const argument& input) {
    batch = broadcast(operation, batch, input.source);
    inputs[input_count++] = input;
  }

  /// The gradient of a result whose entries are `each`. A skipped one reads as zeros.
  template <class T>
  void read_gradient(const char* name, const optional_view<T>& given, const shape& each,
                     preparation wanted = preparation::gradient) {
    array source = batch_of(name, given, each);
    if (!given) {
      source.batch = batch;
      source.rows = each[0];
      source.cols = each.rank() > 1 ? each[1] : 1;
    }
    inputs[input_count++] = {source, wanted};
  }

  template <class T>
  void read_gradient(const view<T>& dy) {
    read_gradient<T>("dy", dy, {n, n});
  }

  template <class T>
  void write(const char* name, const view<T>& given, const shape& each) {
    outputs[output_count++] = {batch_of<T>(name, given, each)};
  }

  /// The parts of a `kept_spectrum`.
  template <class T>
  void write_spectrum(const optional_view<double>& levels, const optional_view<T>& vectors) {
    outputs[output_count++] = {batch_of("levels", levels, {n, level_columns})};
    outputs[output_count++] = {batch_of("vectors", vectors, {n, n})};
  }

  /// The gradient of the next input.
  template <class T>
  void write_gradient(const char* name, const optional_view<T>& given) {
    const std::size_t k = output_count++;
    if (!given) return;
    const array& source = inputs[k].source;
    expect_shape(operation, name, given->sizes(), source.sizes());
    const auto kind = static_cast<entry_kind>(source.sizes().rank() - source.batch.rank());
    outputs[k] = {array(operation, name, *given, kind), k};
  }

  argument& last_input() { return inputs[input_count - 1]; }

  const char* operation;
  spd_params params;
  shape batch;
  index_t n = 0;
  std::array<argument, max_inputs> inputs{};
  std::array<result, max_outputs> outputs{};
  std::size_t input_count = 0;
  std::size_t output_count = 0;
  /// Whether the second input is a weight, which masks its entry at 0. Such an entry never fails:
  /// its first output is 0, and so are the others where they cannot be computed.
  bool weighted = false;

 private:
  template <class T>
  array batch_of(const char* name, const optional_view<T>& given, const shape& each) const {
    if (!given) return {};
    expect_shape(operation, name, given->sizes(), joined(batch, each));
    return {operation, name, *given, static_cast<entry_kind>(each.rank())};
  }
};

/// The longest side of any matrix of the call. A vector counts as a square of as many elements.
inline index_t longest_side(const batch_problem& p) {
  index_t side = std::max<index_t>(p.n, 1);
  const auto include = [&](const array& a) {
    const auto folded = static_cast<index_t>(std::sqrt(static_cast<double>(a.rows)));
    side = std::max(side, a.cols > 1 ? std::max(a.rows, a.cols) : folded);
  };
  for (const argument& input : p.inputs) include(input.source);
  for (const result& output : p.outputs) include(output.target);
  return side;
}

/// Whether the results have no element. Nothing then bounds the batch, so it must not be walked.
inline bool has_empty_results(const batch_problem& p) {
  const auto given = [](const result& output) { return output.target.present; };
  const auto empty = [](const result& output) { return output.target.sizes().count() == 0; };
  return !p.params.status && std::any_of(p.outputs.begin(), p.outputs.end(), given) &&
         std::all_of(p.outputs.begin(), p.outputs.end(), empty);
}

/// A batch, and the `Formula` that each of its entries goes through.
template <class Formula>
struct formula_problem {
  const batch_problem& batch;
};

/// Makes the last checks, and runs `Formula` over the batch.
template <class Formula, backend On>
void submit(const On& on, const batch_problem& p, in_place rule = in_place::refused) {
  if (p.params.status) expect_shape(p.operation, "status", p.params.status->sizes(), p.batch);
  const auto& [a, b, c, d] = p.inputs;
  const auto& [x, y, z] = p.outputs;
  check_memory(
      p.operation, on,
      {a.source.whole, a.given_values.whole, b.source.whole, c.source.whole, d.source.whole},
      {x.target.whole, y.target.whole, z.target.whole, {"status", p.params.status}}, rule);
  run(on, formula_problem<Formula>{p});
}

/// One entry of a batch, as a formula sees it.
template <class Real>
struct item {
  prepared<Real> in[max_inputs]{};
  matrix<Real> out[max_outputs]{};
  bool wanted[max_outputs]{};
  double epsilon = 0;  ///< of the dtype
};

template <class Evaluator>
using item_of = item<real_of<Evaluator>>;

}  // namespace gradkern::detail::spd
