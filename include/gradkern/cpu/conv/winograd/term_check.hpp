// The data pass's second check: it computes a few terms of a rejected result, which mostly shows
// that the result is small by chance and needs no fallback.
#pragma once

#include <algorithm>

#include "gradkern/cpu/blocks/prologue.hpp"
#include "gradkern/cpu/conv/common/panels.hpp"
#include "gradkern/cpu/conv/winograd/guard.hpp"
#include "gradkern/cpu/conv/winograd/tiling.hpp"

namespace gradkern::detail {

/// Whether the guard accepts the `results` of one target, given its first terms. It gives up after
/// about an eighth of them. `source` is one sample of one group, `member` is the target's place in
/// `tile`, and `weights` points to one vector of channels in a direct panel.
template <class Arch, class T, class S>
[[gnu::noinline]] bool accepts_by_terms(const window& win, const source_volume<T>& source,
                                        const S* weights, const panel_layout& panels,
                                        const subkernel& sub, const spatial<index_t>& tile,
                                        const spatial<index_t>& member,
                                        typename simd<S, Arch>::batch results,
                                        const winograd_guard<S, Arch>& guard) {
  constexpr index_t terms_per_check = 16;
  const index_t channels = source.raw.sizes[1];
  index_t budget = std::max(2 * terms_per_check, product(sub.taps()) * channels / 8);
  signed_term_sums<S, Arch> terms;
  for (index_t number = 0; number < product(sub.taps()); ++number) {
    spatial<index_t> cell{};
    spatial<index_t> tap{};
    bool inside = true;
    index_t rest = number;
    for (std::size_t i = 0; i < 3; rest /= sub.parts[i++].taps()) {
      const winograd_part& part = sub.parts[i];
      cell[i] = part.sources(tile[i])[member[i] + rest % part.taps()];
      tap[i] = part.subphase.taps[rest % part.taps()];
      inside = inside && interval{0, source.raw.sizes[i + 2]}.contains(cell[i]);
    }
    if (!inside) continue;
    const S* w = weights + tap_number(win, tap[0], tap[1], tap[2]) * panels.tap_pitch;
    for (index_t first = 0; first < channels; first += terms_per_check) {
      const index_t end = std::min(first + terms_per_check, channels);
      S x[terms_per_check];
      source.read_line({0, first, cell[0], cell[1], cell[2]}, 1, end - first, x);
      for (index_t c = first; c < end; ++c)
        terms.add(x[c - first] * simd<S, Arch>::load(w + c * panels.width));
      if (guard.accepts(results, terms)) return true;
      budget -= end - first;
      if (budget <= 0) return false;
    }
  }
  return false;
}

}  // namespace gradkern::detail
