// The steps of a fused convolution that a back end may run inside its kernels.
//
// A call offers its steps in a `fusion_query`, and the back end answers with those that it takes.
// Each of the others becomes a pass of its own (passes.hpp). That changes the convolution's source
// or target, so the call then asks again. A back end thus runs a fused problem only after it has
// taken all of that problem's steps. There is at least one, and no tensor is empty.
//
// All of it is plain data, which a GPU's kernels can take as it is. Flags say what is present,
// since any pointer may be null in a query, and while a workspace is being sized.
#pragma once

#include "gradkern/ops/conv/plan.hpp"
#include "gradkern/ops/norm/problem.hpp"

namespace gradkern::detail {

/// A forward pass may have the first three, a weight gradient `prologue`, and an input gradient
/// `slope`.
struct step_set {
  bool any() const { return prologue || epilogue || moments || slope; }
  bool operator==(const step_set&) const = default;
  step_set operator&(const step_set& other) const {
    return {prologue && other.prologue, epilogue && other.epilogue, moments && other.moments,
            slope && other.slope};
  }

  bool prologue = false;
  bool epilogue = false;
  bool moments = false;
  bool slope = false;
};

/// In place of each cell of x, the product reads activation(z), rounded to `T`. Padding stays zero.
/// z = u * scale + shift, and u = (x - mean) / sqrt(variance + eps).
template <class T>
struct prologue_step {
  /// `source` is `table`, or `nowhere` if z is x itself. Channel c of sample n has its moments at
  /// `moments.offset(n, c / group)`. It points at no x and no residual.
  norms::norm_inputs<T> norm;
  gradkern::activation activation;
};

/// z = sum + bias + residual, and target = activation(z), which is rounded only then. The
/// convolution's own `accumulate` and `clamp` are unset. Where they suffice, there is no such step.
template <class T>
struct epilogue_step {
  bool has_residual = false;
  bool has_preactivation = false;
  volume<const T> residual;  ///< it may be the target
  volume<T> preactivation;   ///< receives z
  gradkern::activation activation;
};

/// Measures the target as it is stored. A set is `group` channels of one sample, or with
/// `spans_batch` of all. Its mean and biased variance go to `table.offset(sample, channel /
/// group)`.
struct moments_step {
  norms::moments_table<double> table;
  index_t group = 1;
  bool spans_batch = false;
};

/// target = dz = sum * activation'(z), with the activation, z and u of the problem's `prologue`.
template <class T>
struct slope_step {
  volume<const T> x;  ///< of the target's sizes
  bool has_sums = false;
  double* sums = nullptr;  ///< [N, C, 2], dense. Receives sum(dz) and sum(dz u) over the positions
};

/// A forward pass or an input gradient, with `steps`. Members for other steps mean nothing.
template <class T>
struct fused_data_problem {
  conv_data_problem<T> conv;
  /// If set, it is a `packed_pass` of this back end, and `conv.weights` gives only its sizes.
  const packed_weights* plan = nullptr;
  step_set steps;
  prologue_step<T> prologue;  ///< on `conv.source`, or for `slope` on its x
  epilogue_step<T> epilogue;
  moments_step moments;
  slope_step<T> slope;
};

/// A weight gradient, whose prologue is on the caller's x: `conv.dy` if `conv.transposed`, and
/// otherwise `conv.x`.
template <class T>
struct fused_weight_problem {
  conv_weight_problem<T> conv;
  step_set steps;
  prologue_step<T> prologue;
};

/// A plain pass, for an engine that runs both kinds alike.
template <class T>
fused_data_problem<T> without_steps(const conv_data_problem<T>& p) {
  return {p, nullptr, {}, {}, {}, {}, {}};
}
template <class T>
fused_weight_problem<T> without_steps(const conv_weight_problem<T>& p) {
  return {p, {}, {}};
}

/// Asks which of `problem.steps` a back end would run itself. Others in the answer are ignored. It
/// may depend on no pointer but `plan`, and not on the number of threads.
template <class Problem>
struct fusion_query {
  using outcome = step_set;

  const Problem& problem;
};

}  // namespace gradkern::detail
