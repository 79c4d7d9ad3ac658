// The mathematics of each activation, which all back ends share.
//
// An activation is a struct with `value(x)`, and `gradient(dy, x)`, which is dy times the slope at
// x. Each keeps NaN, and takes PyTorch's slope at a kink. `Math` is a back end's arithmetic. Its
// `number` is a SIMD vector on the CPU, so the formulas choose by `select` and never branch.
//
// To add one, write its struct, and name it in `activation_kind` and in `activation_of::visit`.
#pragma once

#include "gradkern/core/activation.hpp"
#include "gradkern/core/host_device.hpp"

namespace gradkern::detail::activations {

template <class Math>
using number = typename Math::number;
template <class Math>
using scalar = typename Math::scalar;

template <class Math>
GRADKERN_FORMULA inline number<Math> constant(double value) {
  return number<Math>(static_cast<scalar<Math>>(value));
}

/// first + rest[0] x + rest[1] x^2 + ..., by Horner's rule.
template <class Math, class... Rest>
GRADKERN_FORMULA inline number<Math> polynomial([[maybe_unused]] number<Math> x, double first,
                                                Rest... rest) {
  if constexpr (sizeof...(Rest) == 0) {
    return constant<Math>(first);
  } else {
    return Math::fma(polynomial<Math>(x, rest...), x, constant<Math>(first));
  }
}

/// 1 / (1 + exp(-x)), and 1 minus that. Neither overflows or cancels.
template <class Math>
struct sigmoid {
  GRADKERN_FORMULA explicit sigmoid(number<Math> x) {
    const auto decay = Math::template exp_of_negative<false>(-Math::abs(x));
    const auto large = Math::reciprocal(decay + constant<Math>(1));
    const auto negative = x < constant<Math>(0);
    value = Math::select(negative, decay * large, large);
    complement = Math::select(negative, large, decay * large);
  }

  number<Math> value, complement;
};

/// The standard normal distribution at x.
///
/// Its tail beyond |x| is exp(-x^2 / 2) t P(t - 1/2), with t = 4 / (4 + |x|). P is a Chebyshev fit
/// over every x whose tail does not underflow, within 2e-8 for f32 and 1e-16 for f64.
template <class Math>
struct normal {
  GRADKERN_FORMULA explicit normal(number<Math> x) {
    const auto bell = Math::template exp_of_negative<false>(constant<Math>(-0.5) * x * x);
    const auto t = Math::reciprocal(polynomial<Math>(Math::abs(x), 1, 0.25));
    const auto tail = bell * t * fit(t - constant<Math>(0.5));
    cumulative = Math::select(x < constant<Math>(0), tail, constant<Math>(1) - tail);
    density = bell * constant<Math>(0.3989422804014327);
  }

  GRADKERN_FORMULA static number<Math> fit(number<Math> s) {
    if constexpr (sizeof(scalar<Math>) == 4) {
      return polynomial<Math>(s, 0.18882129, 0.303948599, 0.387135055, 0.373019609, 0.241730417,
                              0.0607671705, -0.058703554, -0.0523691537, 0.028784736);
    } else {
      return polynomial<Math>(s, 0.18882128260393782, 0.30394832098594421, 0.38713740074227552,
                              0.37304371592000722, 0.24158629955289243, 0.060321511658733458,
                              -0.055675077110938298, -0.052186186984641149, 0.008534007685179641,
                              0.029580055831667451, -0.00048789548192189666, -0.017992611246554855,
                              0.00072533179621965614, 0.012111035974017202, -0.0025029887675600634,
                              -0.008296785028818432, 0.0040140758514530599, 0.0048912076969722692,
                              -0.0040303332244513556, -0.0017266419827369878,
                              0.0020143056427327479);
    }
  }

  number<Math> cumulative, density;
};

/// (exp(x) - 1) / x, by the terms of Taylor's series from number `K` on, which `factorial` divides.
template <class Math, int K = 1>
GRADKERN_FORMULA inline number<Math> expm1_series([[maybe_unused]] number<Math> x,
                                                  double factorial = 1) {
  if constexpr (K == (sizeof(scalar<Math>) == 4 ? 7 : 13)) {
    return constant<Math>(1 / factorial);
  } else {
    return Math::fma(expm1_series<Math, K + 1>(x, factorial * (K + 1)), x,
                     constant<Math>(1 / factorial));
  }
}

/// exp(x) - 1 for x up to 0. Near 0 the difference would cancel.
template <class Math>
GRADKERN_FORMULA inline number<Math> expm1_of_negative(number<Math> x) {
  return Math::select(x > constant<Math>(-0.35), x * expm1_series<Math>(x),
                      Math::template exp_of_negative<false>(x) - constant<Math>(1));
}

template <class Math, class N = number<Math>>
struct identity {
  GRADKERN_FORMULA N value(N x) const { return x; }
  GRADKERN_FORMULA N gradient(N dy, N /*x*/) const { return dy; }
};

template <class Math, class N = number<Math>>
struct clamp {
  GRADKERN_FORMULA N value(N x) const {
    return Math::select(x < low, low, Math::select(x > high, high, x));
  }
  /// An infinite bound stops nothing, so it is NaN here, which fails every comparison.
  GRADKERN_FORMULA N gradient(N dy, N x) const {
    const N zero = constant<Math>(0);
    return Math::select(x <= low + low * zero, zero,
                        Math::select(x >= high + high * zero, zero, dy));
  }

  N low, high;
};

template <class Math, class N = number<Math>>
struct leaky_relu {
  GRADKERN_FORMULA N value(N x) const { return gradient(x, x); }
  GRADKERN_FORMULA N gradient(N dy, N x) const {
    return Math::select(x > constant<Math>(0), dy, dy * slope);
  }

  N slope;
};

template <class Math, class N = number<Math>>
struct silu {
  GRADKERN_FORMULA N value(N x) const { return x * sigmoid<Math>(x).value; }
  GRADKERN_FORMULA N gradient(N dy, N x) const {
    const sigmoid<Math> gate(x);
    return dy * gate.value * Math::fma(x, gate.complement, constant<Math>(1));
  }
};

template <class Math, class N = number<Math>>
struct gelu {
  GRADKERN_FORMULA N value(N x) const { return x * normal<Math>(x).cumulative; }
  GRADKERN_FORMULA N gradient(N dy, N x) const {
    const normal<Math> at(x);
    return dy * Math::fma(x, at.density, at.cumulative);
  }
};

/// x (1 + tanh u) / 2, which is x sigmoid(2 u), with u = sqrt(2 / pi) (x + 0.044715 x^3).
template <class Math, class N = number<Math>>
struct gelu_tanh {
  static constexpr double linear = 1.5957691216057308;
  static constexpr double cubic = 0.044715 * linear;

  GRADKERN_FORMULA static sigmoid<Math> gate_at(N x) {
    return sigmoid<Math>(x * polynomial<Math>(x * x, linear, cubic));
  }
  GRADKERN_FORMULA N value(N x) const { return x * gate_at(x).value; }
  GRADKERN_FORMULA N gradient(N dy, N x) const {
    const sigmoid<Math> gate = gate_at(x);
    const N inner_slope = polynomial<Math>(x * x, linear, 3 * cubic);
    return dy * Math::fma(x * gate.value * gate.complement, inner_slope, gate.value);
  }
};

template <class Math, class N = number<Math>>
struct elu {
  GRADKERN_FORMULA N value(N x) const {
    return Math::select(x < constant<Math>(0), alpha * expm1_of_negative<Math>(-Math::abs(x)), x);
  }
  GRADKERN_FORMULA N gradient(N dy, N x) const {
    const N slope = alpha * Math::template exp_of_negative<false>(-Math::abs(x));
    return Math::select(x <= constant<Math>(0), dy * slope, dy);
  }

  N alpha;
};

template <class Math, class N = number<Math>>
struct hardswish {
  GRADKERN_FORMULA N value(N x) const {
    const clamp<Math> bounded{constant<Math>(0), constant<Math>(6)};
    return x * (bounded.value(x + constant<Math>(3)) * constant<Math>(1.0 / 6));
  }
  GRADKERN_FORMULA N gradient(N dy, N x) const {
    const N curved = dy * polynomial<Math>(x, 0.5, 1.0 / 3);
    return Math::select(x <= constant<Math>(-3), constant<Math>(0),
                        Math::select(x < constant<Math>(3), curved, dy));
  }
};

/// An `activation` with its parameters in the accumulator type `S`.
template <class S>
struct activation_of {
  activation_of() = default;
  activation_of(const activation& given)
      : kind(given.kind),
        alpha(static_cast<S>(given.alpha)),
        low(static_cast<S>(given.range.min)),
        high(static_cast<S>(given.range.max)) {}

  /// Calls `body(formula)` with the struct for this activation.
  template <class Math, class Body>
  GRADKERN_FORMULA void visit(const Body& body) const {
    using N = number<Math>;
    switch (kind) {
      case activation_kind::identity:
        return body(identity<Math>{});
      case activation_kind::clamp:
        return body(clamp<Math>{N(low), N(high)});
      case activation_kind::leaky_relu:
        return body(leaky_relu<Math>{N(alpha)});
      case activation_kind::silu:
        return body(silu<Math>{});
      case activation_kind::gelu:
        return body(gelu<Math>{});
      case activation_kind::gelu_tanh:
        return body(gelu_tanh<Math>{});
      case activation_kind::elu:
        return body(elu<Math>{N(alpha)});
      case activation_kind::hardswish:
        return body(hardswish<Math>{});
    }
  }

  activation_kind kind = activation_kind::identity;
  S alpha = 0, low = 0, high = 0;
};

}  // namespace gradkern::detail::activations
