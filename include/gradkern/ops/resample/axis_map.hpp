// Average pooling and resampling along one axis, as a banded matrix.
//
// Each output is a weighted sum of neighbouring inputs, and the band only moves forward. So the
// outputs that read one input are neighbours too, and a gradient is the same kind of sum with the
// matrix transposed. Kernels see either as a map from *sources* to *targets*. Over several axes,
// a tap's weight is the product of the axes' weights.
#pragma once

#include <algorithm>
#include <cmath>

#include "gradkern/core/window.hpp"

namespace gradkern::detail {

enum class axis_rule {
  window,    ///< the mean of a sliding window
  adaptive,  ///< the mean of the inputs that an output overlaps, when both span the same length
  nearest,
  linear,
};

/// The default is the identity on one cell.
struct axis_map {
  axis_rule rule = axis_rule::window;
  index_t in = 1;   // the size of x
  index_t out = 1;  // the size of y
  bool transposed = false;

  // For `window`.
  window_axis window{};  // NOLINT(readability-redundant-member-init)
  bool counts_padding = true;
  index_t fixed_divisor = 0;  // 0 to count the cells

  // For `nearest` and `linear`: `out_length` outputs are as long as `in_length` inputs, and cell i
  // stands at i + `centre`.
  double in_length = 1;
  double out_length = 1;
  double centre = 0;

  // ---- The forward matrix

  /// The inputs that output `o` reads. None of them has a weight of zero.
  GRADKERN_HOST_DEVICE interval inputs_of(index_t o) const {
    if (rule == axis_rule::window) {
      const index_t first = window.input_at(o, 0);
      return {clamped(first, in), clamped(first + window.kernel, in)};
    }
    if (rule == axis_rule::adaptive) return overlapped(o, out, in);
    if (rule == axis_rule::nearest) {
      const index_t cell = clamped(nearest_input(o), in - 1);
      return {cell, cell + 1};
    }
    const double at = coordinate(o);
    const auto below = static_cast<index_t>(at);
    return {below, below + (at > static_cast<double>(below) ? 2 : 1)};
  }

  /// What a mean divides the sum of output `o` by.
  GRADKERN_HOST_DEVICE index_t divisor_of(index_t o) const {
    if (fixed_divisor != 0) return fixed_divisor;
    if (rule != axis_rule::window || !counts_padding) return inputs_of(o).size();
    // With `ceil_mode` a window may pass the end of the padding, and that part never counts.
    return clamped(in + window.padding_end - window.input_at(o, 0), window.kernel);
  }

  /// The weight of input `i`, which must be one of `inputs_of(o)`.
  GRADKERN_HOST_DEVICE double coefficient(index_t o, index_t i) const {
    if (rule == axis_rule::nearest) return 1;
    if (rule != axis_rule::linear) return 1 / static_cast<double>(divisor_of(o));
    const double at = coordinate(o);
    const auto cell = static_cast<double>(i);
    return at < cell ? at - (cell - 1) : (cell + 1) - at;
  }

  /// The outputs that read input `i`.
  GRADKERN_HOST_DEVICE interval outputs_of(index_t i) const {
    if (rule == axis_rule::window) {
      const index_t padded = i + window.padding;
      return {clamped(floor_div(padded - window.kernel, window.stride) + 1, out),
              clamped(padded / window.stride + 1, out)};
    }
    if (rule == axis_rule::adaptive) return overlapped(i, in, out);
    const auto cell = static_cast<double>(i);
    const double reach = rule == axis_rule::linear ? 1 : 0;
    return {first_output_past(i, false, cell + reach * (centre - 1)),
            first_output_past(i, true, cell + 1 + reach * centre)};
  }

  // ---- The matrix that a kernel applies

  GRADKERN_HOST_DEVICE interval sources_of(index_t target) const {
    return transposed ? outputs_of(target) : inputs_of(target);
  }
  GRADKERN_HOST_DEVICE double weight(index_t target, index_t source) const {
    return coefficient(transposed ? source : target, transposed ? target : source);
  }
  /// Whether the sources of any one target all have the same weight.
  GRADKERN_HOST_DEVICE bool is_uniform() const {
    return rule == axis_rule::nearest || (rule != axis_rule::linear && !transposed);
  }

  /// Returns the sources of `target`, and writes their weights, which are at most `taps()`.
  template <class S>
  GRADKERN_HOST_DEVICE interval tabulate(index_t target, S* weights) const {
    const interval sources = sources_of(target);
    S value = 0;
    for (index_t tap = 0; tap < sources.size(); ++tap) {
      if (tap == 0 || !is_uniform()) value = static_cast<S>(weight(target, sources.begin + tap));
      weights[tap] = value;
    }
    return sources;
  }

  /// An upper bound on the sources from the first to the last that `targets` neighbours read.
  index_t span(index_t targets) const {
    const index_t all = transposed ? out : in;
    if (rule == axis_rule::window) {
      return std::min(all, transposed ? (targets + window.kernel - 2) / window.stride + 1
                                      : (targets - 1) * window.stride + window.kernel);
    }
    if (rule == axis_rule::adaptive) {
      return std::min(all, ceil_div(targets * all, transposed ? in : out) + 1);
    }
    const index_t reach = rule == axis_rule::linear ? 1 : 0;
    if (targets == 1 && !transposed) return std::min(all, 1 + reach);
    const double length = transposed ? static_cast<double>(targets + reach) * out_length / in_length
                                     : static_cast<double>(targets - 1) * in_length / out_length;
    // Rounding may move either end by a cell.
    return std::min(all, static_cast<index_t>(std::min(length, static_cast<double>(all))) + 4);
  }
  /// An upper bound on the sources of one target.
  index_t taps() const { return span(1); }

  bool is_identity() const {
    return rule == axis_rule::window && in == out && window.kernel == 1 && window.stride == 1 &&
           window.padding == 0 && divisor_of(0) == 1;
  }
  /// Whether there is one output, and it is a mean of all the inputs.
  bool is_global() const {
    return rule == axis_rule::window && out == 1 && in > 0 && inputs_of(0).size() == in;
  }
  /// Whether one side has twice the cells of the other, and cell c of the coarse side meets only
  /// cells 2c - 1 to 2c + 2 of the fine side.
  bool is_dyadic() const {
    if (rule == axis_rule::window) {
      return in == 2 * out && window.stride == 2 && window.padding <= 1 &&
             window.kernel - window.padding <= 3;
    }
    const bool follows_sizes =
        rule == axis_rule::adaptive || (rule == axis_rule::linear && centre == 0) ||
        in_length * static_cast<double>(out) == out_length * static_cast<double>(in);
    return (in == 2 * out || out == 2 * in) && follows_sizes;
  }

 private:
  /// The nearest number to `i` from 0 to `most`.
  GRADKERN_HOST_DEVICE static index_t clamped(index_t i, index_t most) {
    return i < 0 ? 0 : i > most ? most : i;
  }

  /// Of `others` equal parts of a length, those that part `i` of `parts` overlaps.
  GRADKERN_HOST_DEVICE static interval overlapped(index_t i, index_t parts, index_t others) {
    return {i * others / parts, ceil_div((i + 1) * others, parts)};
  }

  /// Where output `o` stands among the inputs. The division comes after the product, so a whole
  /// coordinate is exact, and no compiler can fuse two steps and round them differently.
  GRADKERN_HOST_DEVICE double coordinate(index_t o) const {
    const double at = (static_cast<double>(o) + centre) * in_length / out_length - centre;
    const auto last = static_cast<double>(in - 1);
    return at < 0 ? 0 : at > last ? last : at;
  }

  /// PyTorch finds this in f32, whose rounding decides the outputs that fall between two inputs.
  /// On a longer axis than f32 can count in halves, that would skip cells.
  GRADKERN_HOST_DEVICE index_t nearest_input(index_t o) const {
    constexpr index_t f32_cells = index_t{1} << 23;
    const double at = static_cast<double>(o) + centre;
    if (in > f32_cells || out > f32_cells) return static_cast<index_t>(at * in_length / out_length);
    return static_cast<index_t>(static_cast<float>(at) *
                                static_cast<float>(in_length / out_length));
  }

  /// The first output whose inputs begin, or else end, beyond `i`. It stands about `length` inputs
  /// from the start. The search ends on `inputs_of` itself, so the transpose is exact.
  GRADKERN_HOST_DEVICE index_t first_output_past(index_t i, bool begins, double length) const {
    const auto is_past = [&](index_t o) {
      const interval inputs = inputs_of(o);
      return (begins ? inputs.begin : inputs.end) > i;
    };
    index_t o = clamped(static_cast<index_t>(length * out_length / in_length - centre + 1), out);
    while (o > 0 && is_past(o - 1)) --o;
    while (o < out && !is_past(o)) ++o;
    return o;
  }
};

/// The means of `out` windows that lie side by side, and cover `in` cells.
inline axis_map even_windows(index_t in, index_t out) {
  axis_map map{axis_rule::window, in, out};
  map.window.kernel = map.window.stride = in / out;
  return map;
}

}  // namespace gradkern::detail
