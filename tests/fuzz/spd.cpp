// The SPD shape helpers, and dry runs of a call for each way of checking shapes or sizing scratch.
#include "gradkern/spd.hpp"

#include "trial.hpp"

namespace gradkern::detail {
/// Stands in for the real one, so that the kernels, which no dry run reaches, are not compiled.
template <std::invocable<const scratch&> Body>
void with_scratch(const char* /*operation*/, const cpu& on, const scratch_layout& layout,
                  const Body& /*body*/) {
  report_need(on.workspace, layout);
}
}  // namespace gradkern::detail

namespace fuzz {
namespace {

/// Draws arguments whose leading axes broadcast against each other.
class batch {
 public:
  explicit batch(trial& t) : t_(t), leading_(t.numbers(t.between(0, 3))) {}

  gk::view<float> of(const char* name, const gk::shape& trailing) {
    gk::shape sizes;
    const bool shared = t_.between(0, 3) == 3;
    for (int axis = shared ? t_.between(0, leading_.rank()) : 0; axis < leading_.rank(); ++axis) {
      sizes.push_back(shared && t_.between(0, 1) == 1 ? 1 : leading_[axis]);
    }
    for (const index_t size : trailing) sizes.push_back(size);
    return t_.tensor(name, sizes);
  }

 private:
  trial& t_;
  gk::shape leading_;
};

}  // namespace

void attempt(trial& t) {
  batch each(t);
  const index_t n = t.number();
  const index_t m = t.number();
  const gk::view a = each.of("a", {n, n});
  const gk::view b = each.of("b", {n, n});
  const auto result = [&](const gk::shape& sizes) { return t.tensor("result", helped(sizes)); };
  const bool forward = t.choice("backward", 2) == 0;
  const int call = t.choice("call", 14);
  t.plan([&](const gk::cpu& on) {
    if (call == 0) {
      const gk::view values = result(gk::eigenvalues_shape(a.sizes()));
      forward ? gk::eigh(on, a, values, b) : gk::eigh_backward(on, values, a, values, a, b);
    } else if (call == 1) {
      forward ? gk::logm(on, gk::spectrum{each.of("values", {n}), a}, b)
              : gk::powm_backward(on, a, a, 0.5, b, result({}));
    } else if (call == 2) {
      const gk::view w = each.of("w", {m, n});
      const gk::view y = result(gk::bimap_shape(a.sizes(), w.sizes()));
      forward ? gk::bimap(on, a, w, y) : gk::bimap_backward(on, y, a, w, a, w);
    } else if (call == 3) {
      const gk::view y = each.of("y", {n, n});
      forward ? gk::spd_batch_norm(on, a, b, b, y)
              : gk::spd_batch_norm_backward(on, y, a, b, b, a, b, b);
    } else if (call == 4) {
      const gk::view time = each.of("t", {});
      const gk::view y = result(gk::geodesic_shape(a.sizes(), b.sizes(), time.sizes()));
      forward ? gk::geodesic(on, a, b, time, y)
              : gk::geodesic_backward(on, y, a, b, time, a, b, time);
    } else if (call == 5) {
      const gk::view d = result(gk::spd_distance_shape(a.sizes(), b.sizes()));
      forward ? gk::spd_distance(on, a, b, d) : gk::spd_distance_backward(on, d, a, b, a, b);
    } else if (call == 6) {
      const gk::view c = each.of("c", {m, n, n});
      const gk::view d = result(gk::spd_pairwise_distance_shape(a.sizes(), c.sizes()));
      forward ? gk::spd_pairwise_distance(on, a, c, d)
              : gk::spd_pairwise_distance_backward(on, d, a, c, a, c);
    } else if (call == 7) {
      const gk::view values = result(gk::generalized_eigenvalues_shape(a.sizes(), b.sizes()));
      gk::generalized_eigh(on, a, b, values, each.of("vectors", {n, n}));
    } else if (call == 8) {
      const gk::view w = each.of("w", {m, n});
      const gk::view v = each.of("v", {m, n});
      const gk::view y = result(gk::stiefel_shape(w.sizes(), v.sizes()));
      forward ? gk::stiefel_retract(on, w, v, y) : gk::stiefel_project_backward(on, y, w, v, w, v);
    } else if (call == 9) {
      const gk::view v = result(gk::tangent_space_shape(a.sizes(), b.sizes()));
      forward
          ? gk::tangent_space(on, a, b, v)
          : gk::untangent_space(on, a, v, result(gk::untangent_space_shape(a.sizes(), v.sizes())));
    } else if (call == 10) {
      const gk::view x = each.of("x", {n, m});
      const gk::view y = result(gk::covariance_shape(x.sizes()));
      const gk::covariance_params params{.shrinkage =
                                             t.rarely() ? gk::shrinkage(t.real()) : gk::oas};
      forward ? gk::covariance(on, x, y, params) : gk::covariance_backward(on, y, x, x, params);
    } else if (call == 11) {
      const gk::view mean = result(gk::karcher_mean_shape(a.sizes()));
      forward ? gk::log_euclidean_mean(on, a, mean)
              : gk::log_euclidean_mean_backward(on, mean, a, mean, a);
    } else if (call == 12) {
      const gk::view x = each.of("x", {m, n, n});
      const gk::view weights = each.of("weights", {m});
      const gk::view mean = result(gk::karcher_mean_shape(x.sizes(), weights.sizes()));
      if (forward) {
        gk::karcher_mean(on, x, weights, mean, {.initial = gk::view<const float>(a)});
      } else {
        gk::karcher_mean_backward(on, mean, x, weights, mean, x, weights);
      }
    } else {
      gk::logm(on, a, b, {.eps = t.real(), .status = t.tensor<gk::spd_status>("status", {m})});
    }
  });
}

}  // namespace fuzz
