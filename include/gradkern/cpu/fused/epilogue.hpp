// The steps that follow the product, for all engines: the epilogue, the slope and the moments.
#pragma once

#include "gradkern/cpu/blocks/epilogue.hpp"
#include "gradkern/cpu/fused/sheet_grid.hpp"
#include "gradkern/cpu/fused/terms.hpp"
#include "gradkern/cpu/fused/totals.hpp"

namespace gradkern::detail::fused {

template <class T, class Arch>
class target_steps final : public epilogue_hook<accumulator_t<T>> {
  using S = accumulator_t<T>;
  using grid = sheet_grid<S, Arch>;
  using buffer = typename grid::buffer;
  using kernels = norms::sheet_kernels<S, Arch>;

 public:
  /// Whether the engine must call `apply` on its sums, since the target would round them.
  static constexpr bool precedes_rounding = !std::is_same_v<T, S>;

  /// `terms` are those of the slope's x, or else leave the target as it is.
  target_steps(const fused_data_problem<T>& p, const term_table<T, Arch>& terms)
      : p_(p),
        terms_(terms),
        function_(p.steps.slope ? p.prologue.activation : p.epilogue.activation) {}

  void apply(const volume<S>& sums, const region& where) const override {
    const epilogue_step<T>& step = p_.epilogue;
    const auto residual = step.has_residual ? cut(step.residual, where) : volume<const T>{};
    const auto kept = step.has_preactivation ? cut(step.preactivation, where) : volume<T>{};
    const grid sheets(sums, kept, residual);
    sheets.for_each([&](const sheet_place& at) {
      buffer spare[2];
      const norms::sheet<S> cells = sheets.read(sums, at, spare[0]);
      norms::sheet_inputs<S> in{sheets.shape(at), terms_.from(0, 0), {}, cells, {}, {}};
      if (step.has_residual) in.residual = sheets.read(residual, at, spare[1]);
      if (step.has_preactivation) {
        if (step.has_residual) kernels::forward(in, cells);
        sheets.write(cells, kept, at);
        in.residual = {};
      }
      in.function = function_;
      kernels::forward(in, cells);
      sheets.write(cells, sums, at);
    });
  }

  /// Takes the remaining steps on targets that a task has written. `totals` are the task's.
  void complete(const region& where, const task_totals& totals) const {
    if constexpr (!precedes_rounding) {
      if (p_.steps.epilogue) apply(cut(p_.conv.target, where), where);
    }
    if (p_.steps.slope) apply_slope(where, totals);
    if (p_.steps.moments) measure(where, totals);
  }

 private:
  void measure(const region& where, const task_totals& totals) const {
    const volume<const T> y = cut(p_.conv.target, where);
    const grid sheets(y);
    sheets.for_each([&](const sheet_place& at) {
      buffer spare;
      const index_t sample = where.batch.begin + at.sample;
      kernels::add_moments(sheets.shape(at), sheets.read(y, at, spare),
                           totals.positions(sample) + at.earlier,
                           totals.of(sample).from(at.channels.begin));
    });
  }

  void apply_slope(const region& where, const task_totals& totals) const {
    const volume<T> target = cut(p_.conv.target, where);
    const volume<const T> x = cut(p_.slope.x, where);
    const grid sheets(target, x);
    sheets.for_each([&](const sheet_place& at) {
      buffer spare[2];
      const index_t sample = where.batch.begin + at.sample;
      const norms::sheet<S> cells = sheets.read(target, at, spare[0]);
      slope_kernel(
          sheets.shape(at), terms_.from(sample, where.channels.begin + at.channels.begin).affine,
          sheets.read(x, at, spare[1]), cells,
          p_.slope.has_sums ? totals.of(sample).from(at.channels.begin) : norms::line_totals{});
      sheets.write(cells, target, at);
    });
  }

  /// Turns `cells` into dz. Adds the sums of dz and of dz (x - center) to `totals`, unless null.
  [[gnu::noinline]] void slope_kernel(const norms::sheet_shape& shape,
                                      norms::affine_terms<S*> terms, norms::sheet<const S> inputs,
                                      norms::sheet<S> cells, norms::line_totals totals) const {
    using batch = typename simd<S, Arch>::batch;
    using walk = norms::line_walk<S, Arch>;
    norms::band_sums<S, Arch> band;
    function_.template visit<vector_math<batch>>([&](const auto& f) GRADKERN_INLINE {
      walk::for_each(shape, [&](const walk& w) GRADKERN_INLINE {
        const batch center = w.term(terms.center);
        const batch gain = w.term(terms.gain);
        const batch offset = w.term(terms.offset);
        auto x = w.on(inputs);
        auto cell = w.on(cells);
        norms::running_sums<batch> sums;
        w.for_each_vector([&](auto... width) GRADKERN_INLINE {
          const batch centered = x.load(width...) - center;
          const batch dz =
              f.gradient(simd<S, Arch>::load(cell.at, width...), fma(centered, gain, offset));
          cell.store(dz, width...);
          sums.add(dz, centered, width...);
        });
        if (totals.first != nullptr) band.add_sums(w, sums, totals);
      });
    });
  }

  const fused_data_problem<T>& p_;
  const term_table<T, Arch>& terms_;
  activations::activation_of<S> function_;
};

}  // namespace gradkern::detail::fused
