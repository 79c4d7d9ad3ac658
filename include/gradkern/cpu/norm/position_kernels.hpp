// The loops of layer and RMS norm, which have terms along their lines as well as for each line.
//
// A line is a position, and a walk runs along its channels. The scale and the shift come as one
// vector for each step of the walk: neighbouring channels along a row, or one channel in every lane
// down the columns. The sums for their gradients are kept in the same form.
#pragma once

#include "gradkern/cpu/norm/kernels.hpp"

namespace gradkern::detail::norms {

/// Two arrays with a vector for each step: the scale and the shift, or their gradients.
template <class S>
struct step_vectors {
  S* scale = nullptr;
  S* shift = nullptr;
};

/// `terms.affine` turns x into u.
template <class S>
struct position_inputs {
  sheet_shape shape;
  line_terms<S> terms;
  step_vectors<const S> affine;
  sheet<const S> x;
};

template <class S, class Arch>
class position_kernels {
  using io = simd<S, Arch>;
  using batch = typename io::batch;
  using walk = line_walk<S, Arch>;
  static constexpr int lanes = io::lanes;

 public:
  /// out = u scale + shift
  [[gnu::noinline]] static void forward(const position_inputs<S> in, sheet<S> out) {
    typename walk::held_vectors held;
    walk::for_each_short(in.shape, [&](const walk& w) GRADKERN_INLINE {
      auto to = w.on(out, held);
      for_each_step(in, w, [&](index_t at, batch u, auto... width) GRADKERN_INLINE {
        to.store(fma(u, io::load(in.affine.scale + at), io::load(in.affine.shift + at)), width...);
      });
    });
  }

  /// Adds the sums of g = scale dz and of g u to `totals`, and those of dz u and dz to `gradients`.
  [[gnu::noinline]] static void add_sums(const position_inputs<S> in, sheet<const S> gradient,
                                         line_totals totals, step_vectors<S> gradients) {
    band_sums<S, Arch> band;
    walk::for_each_short(in.shape, [&](const walk& w) GRADKERN_INLINE {
      auto from = w.on(gradient);
      running_sums<batch> sums;
      for_each_step(in, w, [&](index_t at, batch u, auto... width) GRADKERN_INLINE {
        const batch dz = from.load(width...);
        if constexpr (sizeof...(width) > 0) u = keep_first(u, width..., batch(S{}));
        sums.add(io::load(in.affine.scale + at) * dz, u);
        io::store(gradients.scale + at, fma(dz, u, io::load(gradients.scale + at)));
        io::store(gradients.shift + at, dz + io::load(gradients.shift + at));
      });
      band.add_sums(w, sums, totals);
    });
  }

  /// dx = gain scale dz + slope u + offset
  [[gnu::noinline]] static void backward(const position_inputs<S> in, sheet<const S> gradient,
                                         sheet<S> out) {
    typename walk::held_vectors held;
    walk::for_each_short(in.shape, [&](const walk& w) GRADKERN_INLINE {
      auto from = w.on(gradient);
      auto dx = w.on(out, held);
      const batch gain = w.term(in.terms.affine.gain);
      const batch slope = w.term(in.terms.moment.slope);
      const batch offset = w.term(in.terms.moment.offset);
      for_each_step(in, w, [&](index_t at, batch u, auto... width) GRADKERN_INLINE {
        const batch g = io::load(in.affine.scale + at) * from.load(width...);
        dx.store(fma(gain, g, fma(slope, u, offset)), width...);
      });
    });
  }

 private:
  /// Calls `body(place in the step_vectors, u, width...)` for each step of a walk.
  template <class Body>
  GRADKERN_INLINE static void for_each_step(const position_inputs<S>& in, const walk& w,
                                            const Body& body) {
    const batch center = w.term(in.terms.affine.center);
    const batch gain = w.term(in.terms.affine.gain);
    const batch offset = w.term(in.terms.affine.offset);
    auto x = w.on(in.x);
    index_t at = w.along_row() ? w.done() : w.done() * lanes;
    w.for_each_vector([&](auto... width) GRADKERN_INLINE {
      body(std::exchange(at, at + lanes), fma(x.load(width...) - center, gain, offset), width...);
    });
  }
};

}  // namespace gradkern::detail::norms
