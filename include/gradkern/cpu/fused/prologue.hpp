// The one prologue of all engines.
//
// A patch or a strip has many short rows, and its source is mostly in cache. So this kernel takes a
// whole block in one call and prefetches nothing, unlike those of ../norm/.
#pragma once

#include <algorithm>
#include <array>

#include "gradkern/cpu/blocks/prologue.hpp"
#include "gradkern/cpu/fused/terms.hpp"

namespace gradkern::detail::fused {

template <class T, class Arch>
class source_step final : public prologue_hook<T> {
  using S = accumulator_t<T>;
  using io = simd<S, Arch>;
  using batch = typename io::batch;
  static constexpr index_t lanes = io::lanes;

 public:
  /// `terms` must be filled before the first `load`.
  source_step(const activation& function, const term_table<T, Arch>& terms)
      : function_(function), terms_(terms) {}

  void load(const volume<const T>& from, index_t sample, index_t channel, const volume<S>& to,
            gaps between) const override {
    if (from.size() == 0) return;
    if constexpr (std::is_same_v<T, S>) {
      if (from.strides[to.strides[1] == 1 ? 1 : 4] == 1) return map(from, sample, channel, to);
    }
    copy_block<Arch>(from, to, {}, between);
    map({to.data, from.sizes, to.strides}, sample, channel, to);
  }

 private:
  /// If the channels of `to` are contiguous, so are those of `from`.
  [[gnu::noinline]] void map(const volume<const S>& from, index_t sample, index_t channel,
                             const volume<S>& to) const {
    const index_t channels = from.sizes[1];
    const std::array<loop, 5> loops =
        copy_loops({1, 1, from.sizes[2], from.sizes[3], from.sizes[4]}, from.strides, to.strides);
    // Contiguous channels share each row. Any others have their own rows, one channel at a time.
    const index_t shared = to.strides[1] == 1 ? channels : 1;
    function_.template visit<vector_math<batch>>([&](const auto f) GRADKERN_INLINE {
      for (index_t n = 0; n < from.sizes[0]; ++n) {
        for (index_t c = 0; c < channels; c += shared) {
          const norms::affine_terms<S*> terms = terms_.from(sample + n, channel + c).affine;
          for (index_t d = 0; d < loops[2].count; ++d) {
            const S* const x = &from(n, c, 0, 0, 0) + d * loops[2].from;
            S* const y = &to(n, c, 0, 0, 0) + d * loops[2].to;
            for (index_t h = 0; h < loops[1].count; ++h)
              map_row(f, terms, shared, x + h * loops[1].from, y + h * loops[1].to, loops[0]);
          }
        }
      }
    });
  }

  /// The lanes hold the row's positions if those are contiguous, and otherwise its channels.
  template <class Function>
  GRADKERN_INLINE static void map_row(const Function& f, const norms::affine_terms<S*>& terms,
                                      index_t channels, const S* x, S* y, const loop row) {
    const bool along_row = channels == 1 && row.from == 1 && row.to == 1;
    const loop step = along_row ? loop{ceil_div(row.count, lanes), lanes, lanes} : row;
    for (index_t c = 0; c < channels; c += lanes) {
      const auto term = [&](const S* of) { return along_row ? batch(*of) : io::load(of + c); };
      const batch center = term(terms.center);
      const batch gain = term(terms.gain);
      const batch offset = term(terms.offset);
      const auto vector = [&](index_t i, auto... width) GRADKERN_INLINE {
        const batch z = fma(io::load(x + c + i * step.from, width...) - center, gain, offset);
        io::store(y + c + i * step.to, as_stored(f.value(z)), width...);
      };
      const index_t whole = along_row ? row.count / lanes : channels - c >= lanes ? row.count : 0;
      const index_t width = along_row ? row.count % lanes : channels - c;
      for (index_t i = 0; i < whole; ++i) vector(i);
      for (index_t i = whole; i < step.count; ++i) vector(i, width);
    }
  }

  /// Rounds to the dtype, so that the products are the same as after a separate pass.
  GRADKERN_INLINE static batch as_stored(batch values) {
    if constexpr (!std::is_same_v<T, S>) {
      T rounded[lanes];
      simd<T, Arch>::store(rounded, values);
      return simd<T, Arch>::load(rounded);
    }
    return values;
  }

  activations::activation_of<S> function_;
  const term_table<T, Arch>& terms_;
};

}  // namespace gradkern::detail::fused
