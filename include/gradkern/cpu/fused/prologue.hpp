// The one prologue of all engines.
#pragma once

#include "gradkern/cpu/blocks/prologue.hpp"
#include "gradkern/cpu/fused/sheet_grid.hpp"
#include "gradkern/cpu/fused/terms.hpp"
#include "gradkern/ops/fused/problem.hpp"

namespace gradkern::detail::fused {

template <class T, class Arch>
class source_step final : public prologue_hook<T> {
  using S = accumulator_t<T>;
  using grid = sheet_grid<S, Arch>;

 public:
  /// `terms` must be filled before the first `load`.
  source_step(const activation& function, const term_table<T, Arch>& terms)
      : function_(function), terms_(terms) {}

  void load(const volume<const T>& from, index_t sample, index_t channel, const volume<S>& to,
            gaps between) const override {
    if (from.size() == 0) return;
    const volume<S> own{to.data, from.sizes, to.strides};
    const grid both(own, from);
    if (both.suits(from)) return map(both, from, sample, channel, own);
    // One copy of the whole block transposes faster than one for each sheet.
    copy_block<Arch>(from, to, {}, between);
    map(grid(own), volume<const S>(own), sample, channel, own);
  }

 private:
  template <class From>
  void map(const grid& sheets, const volume<const From>& from, index_t sample, index_t channel,
           const volume<S>& to) const {
    sheets.for_each([&](const sheet_place& at) {
      typename grid::buffer spare;
      const norms::sheet_shape shape = sheets.shape(at);
      const norms::sheet<S> results = sheets.room(to, at, spare);
      norms::sheet_kernels<S, Arch>::forward(
          {shape,
           terms_.from(sample + at.sample, channel + at.channels.begin),
           function_,
           sheets.read(from, at, spare),
           {},
           {}},
          results);
      if constexpr (!std::is_same_v<T, S>) round_to_dtype(shape, results);
      sheets.write(results, to, at);
    });
  }

  /// So that the products are the same as after a separate pass.
  static void round_to_dtype(const norms::sheet_shape& shape, const norms::sheet<S>& cells) {
    constexpr index_t lanes = simd<S, Arch>::lanes;
    for (index_t row = 0; row < shape.rows; ++row) {
      for (index_t i = 0; i < shape.columns; i += lanes) {
        S* const at = cells.data + row * cells.pitch + i;
        const index_t count = std::min(lanes, shape.columns - i);
        T rounded[lanes];
        simd<T, Arch>::store(rounded, simd<S, Arch>::load(at, count));
        simd<S, Arch>::store(at, simd<T, Arch>::load(rounded), count);
      }
    }
  }

  activations::activation_of<S> function_;
  const term_table<T, Arch>& terms_;
};

}  // namespace gradkern::detail::fused
