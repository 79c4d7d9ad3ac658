// What Winograd's guard needs to know of the weights.
#pragma once

#include <limits>

#include "gradkern/cpu/conv/common/panels.hpp"
#include "gradkern/cpu/magnitude.hpp"

namespace gradkern::detail {

/// Writes the largest magnitude among the weights of each target channel of a packed panel.
///
/// Weights that are all whole numbers, or alike in every source channel, or that have a tap of
/// zeros, are a filter or a mask made on purpose. Their user expects exact counts or no leak at
/// all, and their rounding errors would add up and not cancel. Their peak is set to infinity, which
/// sends every result of that vector of channels to the fallback. The peak of weights that are not
/// finite is NaN.
template <class Arch, class S>
void find_weight_peaks(const S* panel, const panel_layout& layout, index_t taps, index_t sources,
                       S* peaks) {
  using io = simd<S, Arch>;
  using batch = typename io::batch;
  const batch zero(S{});
  for (index_t k = 0; k < layout.width; k += io::lanes) {
    const auto weights = [&](index_t tap, index_t c) {
      return io::load(panel + tap * layout.tap_pitch + c * layout.width + k);
    };
    batch peak = zero;
    batch weakest_tap(std::numeric_limits<S>::infinity());
    for (index_t tap = 0; tap < taps; ++tap) {
      batch of_tap = zero;
      for (index_t c = 0; c < sources; ++c) of_tap = larger(of_tap, magnitude(weights(tap, c)));
      peak = larger(peak, of_tap);
      weakest_tap = xsimd::min(weakest_tap, of_tap);
    }

    // A channel of zeros is none of these: Winograd gives it exactly.
    const auto masked = (peak > zero) & (weakest_tap == zero);
    auto whole = peak > zero;
    auto alike = whole & (batch(static_cast<S>(sources)) > batch(S{1}));
    for (index_t i = 0; i < taps * sources && xsimd::any(whole | alike); ++i) {
      const batch w = weights(i / sources, i % sources);
      whole = whole & (w == xsimd::trunc(w));
      alike = alike & (w == weights(i / sources, 0));
    }
    const batch marked =
        xsimd::select(whole | alike | masked, batch(std::numeric_limits<S>::infinity()), peak);
    io::store(peaks + k, marked + peak * S{0});  // NaN, unless the peak is finite
  }
}

}  // namespace gradkern::detail
