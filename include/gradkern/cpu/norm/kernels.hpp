// The four loops of a norm: a reduction and a map, forwards and backwards.
//
// Each takes a sheet, and has terms and totals for each of its lines. It sums one walk in
// registers, in the accumulator type, and adds that to totals in f64.
#pragma once

#include "gradkern/cpu/math.hpp"
#include "gradkern/cpu/norm/totals.hpp"
#include "gradkern/ops/norm/formulas.hpp"

namespace gradkern::detail::norms {

/// The terms of formulas.hpp for each line, in arrays that are padded to whole vectors.
template <class S>
struct line_terms {
  affine_terms<S*> affine;
  moment_terms<S*> moment;  // null where dx owes nothing to the moments

  void set(index_t line, const affine_terms<S>& terms) const {
    affine.center[line] = terms.center;
    affine.gain[line] = terms.gain;
    affine.offset[line] = terms.offset;
  }
  void set(index_t line, const moment_terms<S>& terms) const {
    moment.slope[line] = terms.slope;
    moment.offset[line] = terms.offset;
  }
  line_terms from(index_t line) const {
    const bool both = moment.slope != nullptr;
    return {{affine.center + line, affine.gain + line, affine.offset + line},
            both ? moment_terms<S*>{moment.slope + line, moment.offset + line} : moment};
  }
};

/// What leads to the activation's argument z, and what turns a gradient into dz.
template <class S>
struct sheet_inputs {
  sheet_shape shape;
  line_terms<S> terms;
  activations::activation_of<S> function;
  sheet<const S> x, residual, dy;
};

template <class S, class Arch>
class sheet_kernels {
  using io = simd<S, Arch>;
  using batch = typename io::batch;
  using math = vector_math<batch>;
  using walk = line_walk<S, Arch>;
  using reader = typename walk::template cursor<const S>;

 public:
  /// Joins the moments of x to `totals`, which cover `known` cells of each line.
  [[gnu::noinline]] static void add_moments(const sheet_shape& shape, sheet<const S> cells,
                                            index_t known, line_totals totals) {
    band_sums<S, Arch> band;
    walk::for_each_short(shape, [&](const walk& w) GRADKERN_INLINE {
      reader x = w.on(cells);
      const batch shift = w.rough_mean(x);
      running_sums<batch> sums;
      w.for_each_vector([&](auto... width) GRADKERN_INLINE {
        const batch deviation = x.load(width...) - shift;
        sums.add(deviation, deviation, width...);
      });
      band.add_moments(w, sums, shift, known, totals);
    });
  }

  /// y = activation(z)
  [[gnu::noinline]] static void forward(const sheet_inputs<S>& in, sheet<S> out) {
    typename walk::held_vectors held;
    for_each_walk(in, [&](const walk& w, source& cells, const auto& f) GRADKERN_INLINE {
      auto y = w.on(out, held);
      w.for_each_vector([&](auto... width) GRADKERN_INLINE {
        y.store(f.value(cells.z(cells.centered(width...), width...)), width...);
      });
    });
  }

  /// Adds the sums of dz and of dz (x - center) to `totals`.
  [[gnu::noinline]] static void add_sums(const sheet_inputs<S>& in, line_totals totals) {
    band_sums<S, Arch> band;
    for_each_walk(in, [&](const walk& w, source& cells, const auto& f) GRADKERN_INLINE {
      running_sums<batch> sums;
      w.for_each_vector([&](auto... width) GRADKERN_INLINE {
        const batch centered = cells.centered(width...);
        sums.add(cells.dz(f, centered, width...), centered, width...);
      });
      band.add_sums(w, sums, totals);
    });
  }

  /// Writes dx, and dz as the residual's gradient if that has a sheet.
  [[gnu::noinline]] static void backward(const sheet_inputs<S>& in, sheet<S> out, sheet<S> dz_out) {
    const bool through_moments = in.terms.moment.slope != nullptr;
    typename walk::held_vectors held[2];
    for_each_walk(in, [&](const walk& w, source& cells, const auto& f) GRADKERN_INLINE {
      auto dx = w.on(out, held[0]);
      auto dresidual = w.on(dz_out, held[1]);
      const batch slope = through_moments ? w.term(in.terms.moment.slope) : batch(S{});
      const batch offset = through_moments ? w.term(in.terms.moment.offset) : batch(S{});
      w.for_each_vector([&](auto... width) GRADKERN_INLINE {
        const batch centered = cells.centered(width...);
        const batch dz = cells.dz(f, centered, width...);
        if (dresidual) [[unlikely]]
          dresidual.store(dz, width...);
        // A slope of zero would make NaN of an infinite x.
        batch owed(no_shift<S>);
        if (through_moments) [[likely]]
          owed = fma(slope, centered, offset);
        dx.store(fma(cells.terms.gain, dz, owed), width...);
      });
    });
  }

 private:
  /// The inputs of one walk.
  struct source {
    affine_terms<batch> terms;
    reader x, residual, dy;

    template <class... Width>
    GRADKERN_INLINE batch centered(Width... width) {
      return x.load(width...) - terms.center;
    }
    template <class... Width>
    GRADKERN_INLINE batch z(batch centered, Width... width) {
      const batch affine = fma(centered, terms.gain, terms.offset);
      if (residual) [[unlikely]]
        return affine + residual.load(width...);
      return affine;
    }
    template <class Function, class... Width>
    GRADKERN_INLINE batch dz(const Function& f, batch centered, Width... width) {
      return f.gradient(dy.load(width...), z(centered, width...));
    }
  };

  /// Calls `visit(walk, source, activation)`, in a loop that is compiled for each activation.
  template <class Visit>
  GRADKERN_INLINE static void for_each_walk(const sheet_inputs<S> in, const Visit& visit) {
    in.function.template visit<math>([&](const auto& function) GRADKERN_INLINE {
      walk::for_each(in.shape, [&](const walk& w) GRADKERN_INLINE {
        const affine_terms<S*>& terms = in.terms.affine;
        source cells{{w.term(terms.center), w.term(terms.gain), w.term(terms.offset)},
                     w.on(in.x),
                     w.on(in.residual),
                     w.on(in.dy)};
        visit(w, cells, function);
      });
    });
  }
};

}  // namespace gradkern::detail::norms
