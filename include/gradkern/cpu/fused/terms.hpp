// The terms of a prologue's norm, worked out once for a call.
#pragma once

#include <algorithm>

#include "gradkern/cpu/norm/by_channels.hpp"

namespace gradkern::detail::fused {

/// The `affine_terms` of each sample and channel of a tensor. With no norm, they leave it as it is.
template <class T, class Arch>
class term_table {
  using S = accumulator_t<T>;

 public:
  term_table(const norms::norm_inputs<T>& norm, const std::array<index_t, 5>& sizes,
             scratch_layout& layout)
      : norm_(norm),
        rows_(norm.moments.sample_stride != 0 ? sizes[0] : 1),
        channels_(sizes[1]),
        place_(layout.reserve<S>(size(), 3)) {}

  void fill(scratch memory) {
    terms_.affine = {memory(place_, 0), memory(place_, 1), memory(place_, 2)};
    for (index_t n = 0; n < rows_; ++n) {
      for (index_t c = 0; c < channels_; ++c) {
        const auto set = norms::known_set(norm_, n, c / norm_.group);
        terms_.set(n * channels_ + c, norms::channel_terms(norm_, set, c));
      }
    }
    for (index_t i = rows_ * channels_; i < size(); ++i) terms_.set(i, norms::affine_terms<S>{});
  }

  norms::line_terms<S> from(index_t sample, index_t channel) const {
    return terms_.from((rows_ > 1 ? sample * channels_ : 0) + channel);
  }

 private:
  /// Kernels load a whole vector of terms, from any channel on.
  index_t size() const { return rows_ * channels_ + simd<S, Arch>::lanes; }

  norms::norm_inputs<T> norm_;
  index_t rows_, channels_;
  slot<S> place_;
  norms::line_terms<S> terms_{};
};

}  // namespace gradkern::detail::fused
