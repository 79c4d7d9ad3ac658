// The mathematics of softmax, which the CPU's and the GPU's kernels share.
//
// All four operations reduce a row twice, and then map each of its elements:
//
//                      row_max      row_sum                     result
//   softmax            max x        sum exp(s (x - row_max))    exp(s (x - row_max)) / row_sum
//   log-softmax        max x        sum exp(s (x - row_max))    s (x - row_max) - log row_sum
//   softmax's dx       masked?      sum dy y                    s y (dy - row_sum)
//   log-softmax's dx   masked?      sum dy                      s (dy - exp(y) row_sum)
//
// Here s is the scale. So a kernel is written once, over the pairs (a, b) of a row, which are
// (x, x) or (dy, y):
//
//   row_max = max of key(a, b)
//   row_sum = sum of term(a, b, shift_for(row_max))
//   out     = result(a, b, prepare(row_max, row_sum))
//
// Parts of a row can be reduced apart, and their sums brought to a common maximum by `rescaled`
// (Milakov and Gimelshein, "Online normalizer calculation for softmax", 2018).
//
// `Math` is a back end's arithmetic. Its `number` is a SIMD vector on the CPU and a `scalar` on the
// GPU, so the formulas choose by `select`, and never branch on a value.
#pragma once

#include <cmath>
#include <type_traits>

#include "gradkern/core/host_device.hpp"
#include "gradkern/ops/softmax/problem.hpp"

namespace gradkern::detail {

/// What masks an x. It is also the `row_max` of a masked row, and of no elements.
template <class S>
inline constexpr S minus_infinity = -static_cast<S>(INFINITY);

/// y = softmax(scale * x), or its logarithm.
template <class Math, bool Log>
struct softmax_formula {
  using math = Math;
  using scalar = typename Math::scalar;
  using number = typename Math::number;

  static constexpr int inputs = 1;
  /// Whether `result` is `normalised(term)`, so that a kernel with room may keep the terms.
  static constexpr bool reuses_terms = !Log;
  /// A pair that changes neither reduction, with which a kernel may pad a row.
  static constexpr scalar neutral_a = minus_infinity<scalar>;
  static constexpr scalar neutral_b = neutral_a;

  struct row_constants {
    number shift;
    number normaliser;  // 1 / row_sum, or log(row_sum)
  };

  GRADKERN_FORMULA static bool needs_max() { return true; }
  GRADKERN_FORMULA static number key(number x, number /*same*/) { return x; }

  /// Subtracting a maximum of -inf would make NaN of a masked chunk, and hide a real NaN in it.
  GRADKERN_FORMULA static number shift_for(number row_max) {
    return Math::select(row_max == number(minus_infinity<scalar>), number(scalar{0}), row_max);
  }

  GRADKERN_FORMULA number term(number x, number /*same*/, number shift) const {
    // Log-softmax only adds its terms, to a sum of at least 1, so it needs no subnormal ones.
    return Math::template exp_of_negative<!Log>((x - shift) * scale);
  }

  /// A sum that was taken under the maximum `old_max`, as it would have come out under `shift`.
  GRADKERN_FORMULA number rescaled(number sum, number old_max, number shift) const {
    return sum * term(old_max, old_max, shift);
  }

  GRADKERN_FORMULA row_constants prepare(number row_max, number row_sum) const {
    // Only a masked row sums to 0. Dividing it by 1 leaves its zeros.
    const number masked_sum(zero_masked_rows ? scalar{1} : static_cast<scalar>(NAN));
    const number sum = Math::select(row_sum == number(scalar{0}), masked_sum, row_sum);
    if constexpr (Log) {
      return {shift_for(row_max), Math::log(sum)};
    } else {
      return {shift_for(row_max), scalar{1} / sum};
    }
  }

  GRADKERN_FORMULA static number normalised(number term, const row_constants& row) {
    return term * row.normaliser;
  }

  GRADKERN_FORMULA number result(number x, number /*same*/, const row_constants& row) const {
    if constexpr (Log) {
      return (x - row.shift) * scale - row.normaliser;
    } else {
      return normalised(term(x, x, row.shift), row);
    }
  }

  scalar scale;
  bool zero_masked_rows;
};

/// dx, from dy and the y of `softmax_formula`. The maximum only tells whether the row is masked.
template <class Math, bool Log>
struct softmax_gradient_formula {
  using math = Math;
  using scalar = typename Math::scalar;
  using number = typename Math::number;

  static constexpr int inputs = 2;
  static constexpr bool reuses_terms = false;
  static constexpr scalar masked_y = Log ? minus_infinity<scalar> : 0;
  static constexpr scalar neutral_a = 0;
  static constexpr scalar neutral_b = masked_y;

  struct row_constants {
    number sum;
    typename Math::mask zeroed;
  };

  GRADKERN_FORMULA bool needs_max() const { return zero_masked_rows; }
  GRADKERN_FORMULA static number key(number /*dy*/, number y) {
    return Math::select(y == number(masked_y), number(minus_infinity<scalar>), number(scalar{0}));
  }

  // The terms do not depend on the maximum.
  GRADKERN_FORMULA static number shift_for(number row_max) { return row_max; }
  GRADKERN_FORMULA static number rescaled(number sum, number /*old_max*/, number /*shift*/) {
    return sum;
  }

  GRADKERN_FORMULA static auto term(number dy, number y, number /*shift*/ = {}) {
    if constexpr (Log) {
      return dy;
    } else {
      return Math::product(dy, y);
    }
  }

  GRADKERN_FORMULA row_constants prepare(number row_max, number row_sum) const {
    using mask = typename Math::mask;
    return {row_sum, mask(zero_masked_rows) && row_max == number(minus_infinity<scalar>)};
  }

  /// dx in a row that is not zeroed.
  GRADKERN_FORMULA number gradient(number dy, number y, number row_sum) const {
    if constexpr (Log) {
      return Math::minus_product(dy, Math::exp(y), row_sum) * scale;
    } else {
      return y * (dy - row_sum) * scale;
    }
  }

  GRADKERN_FORMULA number result(number dy, number y, const row_constants& row) const {
    return Math::select(row.zeroed, number(scalar{0}), gradient(dy, y, row.sum));
  }

  scalar scale;
  bool zero_masked_rows;
};

template <class Math, softmax_op Op>
using softmax_formula_for =
    std::conditional_t<is_backward(Op), softmax_gradient_formula<Math, is_log(Op)>,
                       softmax_formula<Math, is_log(Op)>>;

/// Which part of a formula a kernel runs. A whole row goes through both stages at once. A long one
/// goes in chunks: all are summarised by their two reductions, and then all are written.
enum class softmax_stage { both, summarise, write };

}  // namespace gradkern::detail
