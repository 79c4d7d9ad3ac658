// Decides which of Winograd's results can be trusted.
//
// The transforms mix all cells of a tile, so each result carries rounding errors in proportion to
// the largest of them, and not to its own terms. A result far below its tile's scale may then have
// the wrong sign, miss an exact zero, or show a cell that its window never reads. Such a result is
// a suspect, and the engines compute it again by the direct sum.
//
// One verdict covers one vector of channels at one position (in a weight gradient, at one tap). It
// looks no further, because the blocks of channels around it follow the number of threads.
#pragma once

#include <limits>

#include "gradkern/cpu/magnitude.hpp"

namespace gradkern::detail {

/// The magnitudes of some terms of a vector of sums, by sign.
template <class S, class Arch>
struct signed_term_sums {
  using batch = typename simd<S, Arch>::batch;

  GRADKERN_INLINE void add(batch term) {
    positive += xsimd::max(term, batch(S{}));
    negative += xsimd::max(-term, batch(S{}));
  }

  batch positive = S{};
  batch negative = S{};
};

template <class S, class Arch>
class winograd_guard {
  using batch = typename simd<S, Arch>::batch;

 public:
  /// `spread` is the size of what the output transform mixed in each channel. `term` bounds any
  /// one product of the direct sum, and stands in for `spread` where those products cancel.
  GRADKERN_INLINE winograd_guard(batch mixed_magnitude, batch term) {
    const batch scale = larger(mixed_magnitude, magnitude(term));
    const batch widest = largest_lane(scale);
    // An infinite scale gives NaN, which no result reaches.
    accuracy_floor_ = widest * accuracy_share + widest * S{0};
    // A spread far under a single term is all that rounding has left of sums that cancelled.
    const batch noise =
        xsimd::select(mixed_magnitude < scale * cancelled_share, scale, scale * noise_share);
    // A channel of nothing but zeros has no sign to lose.
    noise_floor_ = xsimd::select(mixed_magnitude == batch(S{}), mixed_magnitude,
                                 xsimd::max(noise, batch(underflow_floor)));
  }

  /// For results whose errors are `gain` times the usual.
  GRADKERN_INLINE winograd_guard with_gain(S gain) const {
    winograd_guard stricter = *this;
    stricter.accuracy_floor_ *= gain;
    stricter.noise_floor_ *= gain;
    return stricter;
  }

  GRADKERN_INLINE bool accepts(batch results) const {
    const batch size = xsimd::abs(results);
    return xsimd::any(size >= accuracy_floor_) && !xsimd::any(size < noise_floor_);
  }

  /// The same, given some `terms` of each result. Terms of both signs promise no sign, and large
  /// terms allow a large error. In dense data nearly every suspect is small only because its terms
  /// cancel, and a few of them show that for far less than the whole sum costs.
  bool accepts(batch results, const signed_term_sums<S, Arch>& terms) const {
    const auto [positive, negative] = terms;
    const batch size = xsimd::abs(results);
    return xsimd::any(xsimd::max(size, positive + negative) >= accuracy_floor_) &&
           !xsimd::any((size < noise_floor_) & (xsimd::min(positive, negative) == batch(S{})));
  }

  /// Whether most of a tile's results would be suspects, so that it is faster not to compute them.
  /// `peak` is that of all its source cells, in every lane, and `centre` has the magnitudes of
  /// those in its middle. A centre of zeros says nothing: the direct sum skips windows of zeros.
  static bool should_bypass(batch peak, batch centre) {
    if (xsimd::any(centre > peak * S{0x1p-9})) return false;
    return xsimd::any(centre != batch(S{})) || !xsimd::all(xsimd::isfinite(peak));
  }

 private:
  static constexpr S accuracy_share = sizeof(S) == 4 ? S{0x1p-5} : S{0x1p-7};
  static constexpr S noise_share = sizeof(S) == 4 ? S{0x1p-16} : S{0x1p-42};
  static constexpr S cancelled_share = S{0x1p-7};
  /// Near underflow, errors stop shrinking with the data.
  static constexpr S underflow_floor = std::numeric_limits<S>::min() * S{0x1p10};

  batch accuracy_floor_;  // if any channel reaches this, all are accurate enough
  batch
      noise_floor_;  // under this, a result's sign is unknown, and so is whether it should be zero
};

}  // namespace gradkern::detail
