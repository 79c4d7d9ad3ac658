// The four loops of every norm: a reduction and a map, forwards and backwards.
//
// Each takes a sheet, and has terms and totals for each of its lines. It sums one walk in
// registers, in the accumulator type, and adds that to totals in f64.
#pragma once

#include <utility>

#include "gradkern/cpu/math.hpp"
#include "gradkern/cpu/norm/sheet.hpp"
#include "gradkern/ops/norm/formulas.hpp"

namespace gradkern::detail::norms {

/// Two totals for each line, in arrays that are padded to whole vectors. Forwards they are the mean
/// and the sum of squared deviations. Backwards they are the sums of dz and of dz (x - center).
struct line_totals {
  double* first;
  double* second;

  line_totals from(index_t line) const { return {first + line, second + line}; }
};

/// Joins the moments of `fresh` cells to those of `known` others (Chan, Golub and LeVeque, 1979).
class moments_merger {
 public:
  moments_merger(index_t known, index_t fresh)
      : share_(known == 0 ? 1 : static_cast<double>(fresh) / static_cast<double>(known + fresh)),
        cross_(share_ * static_cast<double>(known)) {}

  GRADKERN_INLINE void operator()(double& mean, double& squares, double fresh_mean,
                                  double fresh_squares) const {
    const double gap = fresh_mean - mean;
    mean += gap * share_;
    squares += fresh_squares + gap * (gap * cross_);
  }

 private:
  double share_, cross_;
};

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
  static constexpr int lanes = io::lanes;

 public:
  /// Joins the moments of x to `totals`, which cover `known` cells of each line.
  [[gnu::noinline]] static void add_moments(const sheet_shape& shape, sheet<const S> cells,
                                            index_t known, line_totals totals) {
    walk::for_each(shape, [&](const walk& w) GRADKERN_INLINE {
      reader x = w.on(cells);
      const batch shift = w.rough_mean(x);
      running_sums sums;
      w.for_each_vector([&](auto... width) GRADKERN_INLINE {
        const batch deviation = first_lanes_of(x.load(width...) - shift, width...);
        sums.add(deviation, deviation);
      });
      const moments_merger merge(known + w.done(), w.length());
      const double per_cell = 1 / static_cast<double>(w.length());
      S shifts[lanes];
      io::store(shifts, shift);
      sums.flush(w, totals,
                 [&](int lane, double& mean, double& squares, double sum, double sum_of_squares)
                     GRADKERN_INLINE {
                       merge(mean, squares, shifts[lane] + sum * per_cell,
                             sum_of_squares - sum * (sum * per_cell));
                     });
    });
  }

  /// y = activation(z)
  [[gnu::noinline]] static void forward(const sheet_inputs<S>& in, sheet<S> out) {
    for_each_walk(in, [&](const walk& w, source& cells, const auto& f) GRADKERN_INLINE {
      auto y = w.on(out);
      w.for_each_vector([&](auto... width) GRADKERN_INLINE {
        y.store(f.value(cells.z(cells.centered(width...), width...)), width...);
      });
    });
  }

  /// Adds the sums of dz and of dz (x - center) to `totals`.
  [[gnu::noinline]] static void add_sums(const sheet_inputs<S>& in, line_totals totals) {
    for_each_walk(in, [&](const walk& w, source& cells, const auto& f) GRADKERN_INLINE {
      running_sums sums;
      w.for_each_vector([&](auto... width) GRADKERN_INLINE {
        const batch centered = cells.centered(width...);
        sums.add(first_lanes_of(cells.dz(f, centered, width...), width...), centered);
      });
      sums.flush(w, totals,
                 [](int, double& first, double& second, double sum, double centered_sum)
                     GRADKERN_INLINE {
                       first += sum;
                       second += centered_sum;
                     });
    });
  }

  /// Writes dx, and dz as the residual's gradient if that has a sheet.
  [[gnu::noinline]] static void backward(const sheet_inputs<S>& in, sheet<S> out, sheet<S> dz_out) {
    const bool through_moments = in.terms.moment.slope != nullptr;
    for_each_walk(in, [&](const walk& w, source& cells, const auto& f) GRADKERN_INLINE {
      auto dx = w.on(out);
      auto dresidual = w.on(dz_out);
      const batch slope = through_moments ? w.term(in.terms.moment.slope) : batch(S{});
      const batch offset = through_moments ? w.term(in.terms.moment.offset) : batch(S{});
      w.for_each_vector([&](auto... width) GRADKERN_INLINE {
        const batch centered = cells.centered(width...);
        const batch dz = cells.dz(f, centered, width...);
        if (dresidual) dresidual.store(dz, width...);
        // A slope of zero would make NaN of an infinite x.
        const batch owed = through_moments ? fma(slope, centered, offset) : batch(no_shift<S>);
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
      return residual ? affine + residual.load(width...) : affine;
    }
    template <class Function, class... Width>
    GRADKERN_INLINE batch dz(const Function& f, batch centered, Width... width) {
      return f.gradient(dy.load(width...), z(centered, width...));
    }
  };

  /// Sums of a and of a b. Each has two accumulators that take turns, to hide the adder's latency.
  class running_sums {
   public:
    GRADKERN_INLINE void add(batch a, batch b) {
      plain_[0] = std::exchange(plain_[1], plain_[0] + a);
      products_[0] = std::exchange(products_[1], fma(a, b, products_[0]));
    }

    /// Calls `join(lane, first total, second total, first sum, second sum)` for each line of a
    /// walk.
    template <class Join>
    GRADKERN_INLINE void flush(const walk& w, line_totals totals, const Join& join) const {
      const batch plain = plain_[0] + plain_[1];
      const batch products = products_[0] + products_[1];
      const line_totals own = totals.from(w.line());
      if (w.along_row())
        return join(0, *own.first, *own.second, sum_lanes(plain), sum_lanes(products));
      // On local arrays of a known length, the compiler makes vectors of this.
      S sums[2][lanes];
      double wide[2][lanes];
      io::store(sums[0], plain);
      io::store(sums[1], products);
      std::copy_n(own.first, lanes, wide[0]);
      std::copy_n(own.second, lanes, wide[1]);
      for (int lane = 0; lane < lanes; ++lane) {
        join(lane, wide[0][lane], wide[1][lane], sums[0][lane], sums[1][lane]);
      }
      std::copy_n(wide[0], lanes, own.first);
      std::copy_n(wide[1], lanes, own.second);
    }

   private:
    batch plain_[2]{batch(S{}), batch(S{})};
    batch products_[2]{batch(S{}), batch(S{})};
  };

  GRADKERN_INLINE static batch first_lanes_of(batch all) { return all; }
  GRADKERN_INLINE static batch first_lanes_of(batch all, index_t width) {
    return keep_first(all, width, batch(S{}));
  }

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
