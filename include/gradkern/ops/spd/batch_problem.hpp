// Checks and describes a call that applies one formula to each entry of a broadcast batch. That is
// every SPD call but the means and covariance.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <optional>

#include "gradkern/ops/spd/argument.hpp"
#include "gradkern/ops/spd/checks.hpp"
#include "gradkern/ops/spd/metrics.hpp"
#include "gradkern/ops/spd/params.hpp"

namespace gradkern::detail::spd {

/// What the forward call of `reeig` or `logeig` worked from, which its backward takes in place of
/// x. The `prepared::levels` stay in f64, since rounding could move a value across the floor.
template <class T>
struct kept_spectrum {
  view<const double> levels;
  view<const T> matrices;  ///< of eigenvectors
};

// NOLINTBEGIN(readability-redundant-member-init)

/// One output of a formula.
struct result {
  array target{};
  /// The input whose gradient this is.
  std::optional<std::size_t> gradient_of{};
};
// NOLINTEND(readability-redundant-member-init)

/// A call that applies one formula to each entry of a batch. Its inputs are added first, then any
/// incoming gradients, then its outputs, each in the order in which the formula takes them.
struct batch_problem {
  batch_problem(const char* name, const spd_params& given, bool zero_eps_allowed = false)
      : operation(name), params(given) {
    check_eps(operation, params.eps, zero_eps_allowed);
  }

  /// Adds symmetric matrices that `eps` does not apply to.
  template <class T>
  void read(const char* name, const view<T>& given, preparation wanted, domain allowed) {
    const array source =
        square_matrices(operation, name, given, input_count > 0 ? std::optional(n) : std::nullopt);
    n = source.rows;
    add_input({source, wanted, allowed, {}, params.symmetrize});
  }

  /// Adds the `x` of a spectral function, which the caller may have decomposed already.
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

  /// Adds symmetric matrices whose eigenvalues `eps` floors.
  template <class T>
  void read_spd(const char* name, const view<T>& given, preparation wanted,
                domain allowed = domain::definite) {
    read(name, given, wanted, allowed);
    last_input().floor = params.eps;
  }

  /// Takes the caller's metric, and adds the two matrices of a distance, a log map or a geodesic.
  template <class T>
  void read_pair(const metric_traits& traits, const char* base_name, const view<T>& base,
                 const char* point_name, const view<T>& point) {
    options.metric = params.metric;
    read_spd(base_name, base, traits.base, traits.allowed);
    read_spd(point_name, point, traits.point, traits.allowed);
  }

  /// Adds one number for the whole batch. It must outlive the problem.
  void read_number(const char* name, const double& number) {
    if (!std::isfinite(number)) refuse(operation, name, " is ", number, ", but must be finite");
    add_input({array::constant(operation, name, number)});
  }

  /// The same, or numbers that broadcast with the batch.
  template <class T>
  void read_number(const char* name, const number_or_view<T>& given) {
    if (!given.numbers) return read_number(name, given.number);
    add_input({array(operation, name, *given.numbers, entry_kind::number), preparation::dense,
               domain::finite});
  }

  void add_input(const argument& input) {
    batch = broadcast(operation, batch, input.source);
    inputs[input_count++] = input;
  }

  /// Adds the gradient of a result whose entries have the shape `each`. A skipped one reads as
  /// zeros.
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

  /// Adds the two parts of a `kept_spectrum` as outputs.
  template <class T>
  void write_spectrum(const optional_view<double>& levels, const optional_view<T>& vectors) {
    outputs[output_count++] = {batch_of("levels", levels, {n, level_columns})};
    outputs[output_count++] = {batch_of("vectors", vectors, {n, n})};
  }

  /// Adds the gradient of the next input as an output. Output k is the gradient of input k.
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
  metric_options options;
  /// Whether the batch [..., A, A] pairs one set of matrices with itself.
  bool one_set = false;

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

/// Makes the last checks, and runs `Formula` over the batch. `Formula` need only be declared.
template <class Formula, backend On>
void submit(const On& on, const batch_problem& p, in_place rule = in_place::refused) {
  if (p.options.metric != p.params.metric) expect_no_metric(p.operation, p.params.metric);
  if (p.params.status) expect_shape(p.operation, "status", p.params.status->sizes(), p.batch);
  const auto& [a, b, c, d] = p.inputs;
  const auto& [x, y, z] = p.outputs;
  check_memory(
      p.operation, on,
      {a.source.whole, a.given_values.whole, b.source.whole, c.source.whole, d.source.whole},
      {x.target.whole, y.target.whole, z.target.whole, {"status", p.params.status}}, rule);
  run(on, formula_problem<Formula>{p});
}

}  // namespace gradkern::detail::spd
