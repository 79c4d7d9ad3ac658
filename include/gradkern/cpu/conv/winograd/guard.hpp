// The guard, which decides whether a result of Winograd's is as good as the direct sum's.
//
// The transforms mix all cells of a tile, so each result carries rounding errors in proportion to
// the largest of them, and not to its own terms. A result far below its tile's scale may then have
// the wrong sign, miss an exact zero, or show a cell that its window never reads. The guard
// *rejects* such a result, and a fallback computes it again by the direct sum.
//
// One check covers one vector of channels at one position (in a weight gradient, at one tap),
// before the bias. It looks no further, because the blocks of channels around it depend on the
// number of threads. In the data pass, a channel's *scale* is its largest result in the tile, or
// about its largest possible term if that is more. A weight gradient takes a weighted sum of the
// magnitudes at the points (gains.hpp) in place of the tile's results, and 1/16 of the largest
// possible term. A vector is rejected if
//
// - no channel reaches `accuracy_share` of the vector's largest scale, which risks accuracy;
// - some channel is under `noise_share` of its own scale, which risks a sign or an exact zero;
// - all of a channel's results in the tile are under `cancelled_share` of its scale, so that they
//   may be nothing but rounding error; or
// - a scale is not finite, so that NaN and infinity stay local.
//
// A channel of nothing but zeros passes the second and third tests. In the data pass, the first two
// tighten towards the corners of a tile (target_list.hpp). A rejected vector gets a second check on
// a few of its terms, which may accept it after all.
//
// Some results go to the fallback unchecked: in the data pass, those of special weights
// (weight_peaks.hpp) and of tiles with an outlier (`should_bypass`); in a weight gradient, the
// filters whose input has an outlier, or that meet a value that is not finite (weight.hpp).
#pragma once

#include <cmath>
#include <limits>

#include "gradkern/cpu/magnitude.hpp"

namespace gradkern::detail {

/// Running sums of the positive terms, and of the magnitudes of the negative terms, of a vector of
/// results.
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
  /// `mixed_magnitude` is the size of what the output transform mixed in each channel. `term`
  /// bounds any one product of the direct sum, and gives the scale where those products cancel.
  GRADKERN_INLINE winograd_guard(batch mixed_magnitude, batch term) {
    const batch scale = larger(mixed_magnitude, magnitude(term));
    const batch widest = largest_lane(scale);
    // An infinite scale gives NaN, which no result reaches.
    accuracy_floor_ = widest * accuracy_share + widest * S{0};
    // Results far under a single term are all that rounding has left of sums that cancelled. Then
    // the floor is the scale itself, which none of them reaches.
    const batch noise =
        xsimd::select(mixed_magnitude < scale * cancelled_share, scale, scale * noise_share);
    // A channel of nothing but zeros has no sign to lose.
    noise_floor_ = xsimd::select(mixed_magnitude == batch(S{}), mixed_magnitude,
                                 xsimd::max(noise, batch(underflow_floor)));
  }

  /// A stricter guard, for results whose errors are `gain` times the usual.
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

  /// A second check for a rejected vector, given some of the `terms` of each result. If terms have
  /// both signs, the direct sum guarantees no sign either, and if they are large, it makes a large
  /// error too. In dense data nearly every rejected result is small only because its terms cancel,
  /// and a few terms show that at far less cost than the whole sum.
  bool accepts(batch results, const signed_term_sums<S, Arch>& terms) const {
    const auto [positive, negative] = terms;
    const batch size = xsimd::abs(results);
    return xsimd::any(xsimd::max(size, positive + negative) >= accuracy_floor_) &&
           !xsimd::any((size < noise_floor_) & (xsimd::min(positive, negative) == batch(S{})));
  }

  /// Whether a tile should go straight to the fallback, because most of its results would be
  /// rejected. `peak` is the largest magnitude among its source cells, and `centre` the lesser of
  /// those in its two middle columns. An outlier that every column has goes through the usual
  /// checks. A centre of zeros is no reason, since the fallback skips windows of zeros cheaply.
  static bool should_bypass(S peak, S centre) {
    return !std::isfinite(peak) || (centre > 0 && centre < peak * S{0x1p-9});
  }

 private:
  static constexpr S accuracy_share = sizeof(S) == 4 ? S{0x1p-5} : S{0x1p-7};
  static constexpr S noise_share = sizeof(S) == 4 ? S{0x1p-16} : S{0x1p-42};
  static constexpr S cancelled_share = S{0x1p-7};
  /// Near underflow, errors stop shrinking with the data.
  static constexpr S underflow_floor = std::numeric_limits<S>::min() * S{0x1p10};

  /// If any channel reaches this, all are accurate enough.
  batch accuracy_floor_;
  /// Under this, a result's sign is unknown, and so is whether it should be zero.
  batch noise_floor_;
};

}  // namespace gradkern::detail
