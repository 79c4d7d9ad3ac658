// Samples the terms of a weight gradient on each call. If the data does not suit Winograd,
// ../run.hpp gives the call to another engine. Otherwise the sample sets the threshold for outliers
// (weight.hpp).
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <functional>

#include "gradkern/cpu/conv/pass.hpp"

namespace gradkern::detail {

struct term_sample {
  /// Whether some term is finite, not zero, and not a product of whole numbers. If none is, a dense
  /// engine is better: it sums whole numbers exactly, and the guard would reject most of Winograd's
  /// results on such data.
  bool suits_winograd = false;
  /// A magnitude that a quarter of the layer's inputs reach, not counting zeros.
  double typical_input = 0;
};

/// Draws random terms until it has 16 nonzero inputs and one term that suits Winograd, which in
/// usual data takes few more draws than that. The draws are the same on every run.
template <class T>
term_sample sample_terms(const conv_weight_problem<T>& p, const weight_factors<T>& factors) {
  std::uint64_t state = 0;
  const auto below = [&](index_t count) {
    state = state * 6364136223846793005U + 1442695040888963407U;  // Knuth's generator
    return static_cast<index_t>(state >> 16) % count;
  };
  term_sample sample;
  std::array<double, 16> inputs{};
  std::size_t found = 0;
  index_t tries = std::clamp<index_t>(p.dy.sizes[0] * p.dy.positions() / 8, 64, 1024);
  for (; tries > 0 && (found < inputs.size() || !sample.suits_winograd); --tries) {
    spatial<index_t> in{};
    spatial<index_t> out{};
    bool inside = true;
    for (std::size_t i = 0; i < 3; ++i) {
      out[i] = below(p.dy.sizes[i + 2]);
      in[i] = p.win.axes[i].input_at(out[i], below(p.win.axes[i].kernel));
      inside = inside && interval{0, p.x.sizes[i + 2]}.contains(in[i]);
    }
    if (!inside) continue;
    const index_t n = below(p.dy.sizes[0]);
    const index_t k = below(p.dy.sizes[1]);
    const index_t c = k / p.y_channels() * p.x_channels() + below(p.x_channels());
    accumulator_t<T> x = 0;
    accumulator_t<T> dy = 0;
    factors.x.read_line({n, c, in[0], in[1], in[2]}, 1, 1, &x);
    factors.dy.read_line({n, k, out[0], out[1], out[2]}, 1, 1, &dy);
    if (!std::isfinite(x) || !std::isfinite(dy)) continue;
    if (x != 0 && dy != 0 && (x != std::trunc(x) || dy != std::trunc(dy)))
      sample.suits_winograd = true;
    const double input = p.transposed ? dy : x;
    if (input != 0 && found < inputs.size()) inputs[found++] = std::abs(input);
  }
  std::ranges::sort(inputs, std::greater{});
  sample.typical_input = inputs[found / 4];
  return sample;
}

}  // namespace gradkern::detail
