#include "spd/operations.hpp"

#include <algorithm>
#include <cmath>
#include <deque>

#include "spd/dispatch.hpp"

namespace test::spd {
namespace {

template <class T>
gk::spectral_input<T> spectral(const std::vector<gk::view<const T>>& in) {
  if (in.size() == 2) return gk::spectrum{in[0], in[1]};
  return in[0];
}

}  // namespace

template <class T>
void calls<T>::forward(backend where, const std::string& name, const inputs& in, const outputs& out,
                       const gk::spd_params& params) {
  dispatch(where, [&](const auto& on) {
    const gk::view<T> y = *out[0];
    if (name == "eigh") gk::eigh(on, in[0], y, *out[1], params);
    if (name == "logm") gk::logm(on, spectral(in), y, params);
    if (name == "expm") gk::expm(on, spectral(in), y, params);
    if (name == "sqrtm") gk::sqrtm(on, spectral(in), y, params);
    if (name == "invsqrtm") gk::invsqrtm(on, spectral(in), y, params);
    if (name == "reeig") gk::reeig(on, spectral(in), y, params);
    if (name == "logeig") gk::logeig(on, spectral(in), y, params);
    if (name == "powm") gk::powm(on, spectral(in), exponent, y, params);
    if (name == "bimap") gk::bimap(on, in[0], in[1], y, params);
    if (name == "spd_batch_norm") gk::spd_batch_norm(on, in[0], in[1], in[2], y, params);
    if (name == "log_map") gk::log_map(on, in[0], in[1], y, params);
    if (name == "exp_map") gk::exp_map(on, in[0], in[1], y, params);
    if (name == "parallel_transport") gk::parallel_transport(on, in[0], in[1], in[2], y, params);
    if (name == "spd_distance") gk::spd_distance(on, in[0], in[1], y, params);
    if (name == "spd_squared_distance") gk::spd_squared_distance(on, in[0], in[1], y, params);
    if (name == "spd_pairwise_distance") gk::spd_pairwise_distance(on, in[0], in[1], y, params);
    if (name == "spd_pairwise_squared_distance") {
      gk::spd_pairwise_squared_distance(on, in[0], in[1], y, params);
    }
    if (name == "log_euclidean_distance") gk::log_euclidean_distance(on, in[0], in[1], y, params);
    if (name == "tangent_space") gk::tangent_space(on, in[0], in[1], y, params);
    if (name == "untangent_space") gk::untangent_space(on, in[0], in[1], y, params);
    if (name == "stiefel_retract") gk::stiefel_retract(on, in[0], in[1], y, params);
    if (name == "stiefel_project") gk::stiefel_project(on, in[0], in[1], y);
    if (name == "geodesic") gk::geodesic(on, in[0], in[1], in[2], y, params);
    if (name == "generalized_values") {
      const gk::tensor<T> vectors(gk::spd_broadcast_shape({in[0].sizes(), in[1].sizes()}));
      gk::generalized_eigh(on, in[0], in[1], y, vectors, params);
    }
    if (name == "generalized_vectors") {
      const gk::tensor<T> unused(gk::generalized_eigenvalues_shape(in[0].sizes(), in[1].sizes()));
      gk::generalized_eigh(on, in[0], in[1], unused, y, params);
    }
  });
}

template <class T>
void calls<T>::backward(backend where, const std::string& name, input dy, const inputs& in,
                        const outputs& out, const gk::spd_params& params) {
  outputs d = out;
  d.resize(3);
  dispatch(where, [&](const auto& on) {
    if (name == "logm") gk::logm_backward(on, dy, spectral(in), *d[0], params);
    if (name == "expm") gk::expm_backward(on, dy, spectral(in), *d[0], params);
    if (name == "sqrtm") gk::sqrtm_backward(on, dy, spectral(in), *d[0], params);
    if (name == "invsqrtm") gk::invsqrtm_backward(on, dy, spectral(in), *d[0], params);
    if (name == "reeig") gk::reeig_backward(on, dy, spectral(in), *d[0], params);
    if (name == "logeig") gk::logeig_backward(on, dy, spectral(in), *d[0], params);
    if (name == "powm") gk::powm_backward(on, dy, spectral(in), exponent, d[0], d[1], params);
    if (name == "bimap") gk::bimap_backward(on, dy, in[0], in[1], d[0], d[1], params);
    if (name == "spd_batch_norm") {
      gk::spd_batch_norm_backward(on, dy, in[0], in[1], in[2], d[0], d[1], d[2], params);
    }
    if (name == "log_map") gk::log_map_backward(on, dy, in[0], in[1], d[0], d[1], params);
    if (name == "exp_map") gk::exp_map_backward(on, dy, in[0], in[1], d[0], d[1], params);
    if (name == "parallel_transport") {
      gk::parallel_transport_backward(on, dy, in[0], in[1], in[2], d[0], d[1], d[2], params);
    }
    if (name == "spd_distance") gk::spd_distance_backward(on, dy, in[0], in[1], d[0], d[1], params);
    if (name == "spd_squared_distance") {
      gk::spd_squared_distance_backward(on, dy, in[0], in[1], d[0], d[1], params);
    }
    if (name == "spd_pairwise_distance") {
      gk::spd_pairwise_distance_backward(on, dy, in[0], in[1], d[0], d[1], params);
    }
    if (name == "spd_pairwise_squared_distance") {
      gk::spd_pairwise_squared_distance_backward(on, dy, in[0], in[1], d[0], d[1], params);
    }
    if (name == "log_euclidean_distance") {
      gk::log_euclidean_distance_backward(on, dy, in[0], in[1], d[0], d[1], params);
    }
    if (name == "tangent_space") {
      gk::tangent_space_backward(on, dy, in[0], in[1], d[0], d[1], params);
    }
    if (name == "untangent_space") {
      gk::untangent_space_backward(on, dy, in[0], in[1], d[0], d[1], params);
    }
    if (name == "stiefel_retract") {
      gk::stiefel_retract_backward(on, dy, in[0], in[1], d[0], d[1], params);
    }
    if (name == "stiefel_project") gk::stiefel_project_backward(on, dy, in[0], in[1], d[0], d[1]);
    if (name == "geodesic") {
      gk::geodesic_backward(on, dy, in[0], in[1], in[2], d[0], d[1], d[2], params);
    }
    if (name == "generalized_values") {
      gk::generalized_eigh_backward(on, dy, {}, in[0], in[1], d[0], d[1], params);
    }
    if (name == "generalized_vectors") {
      gk::generalized_eigh_backward(on, {}, dy, in[0], in[1], d[0], d[1], params);
    }
  });
}

template <class T>
void calls<T>::eigh_backward(backend where, gk::optional_view<const T> dvalues,
                             gk::optional_view<const T> dvectors, const inputs& spectrum,
                             gk::view<T> dx) {
  dispatch(where, [&](const auto& on) {
    gk::eigh_backward(on, dvalues, dvectors, spectrum[0], spectrum[1], dx);
  });
}

template <class T>
gk::mean_result calls<T>::mean(backend where, const inputs& in, gk::view<T> mean,
                               const gk::mean_params& params) {
  return dispatch(where, [&](const auto& on) {
    return in.size() == 2 ? gk::karcher_mean(on, in[0], in[1], mean, params)
                          : gk::karcher_mean(on, in[0], mean, params);
  });
}

template <class T>
void calls<T>::geodesic(backend where, input from, input to, double t, gk::view<T> y) {
  dispatch(where, [&](const auto& on) { gk::geodesic(on, from, to, t, y); });
}

template <class T>
void calls<T>::covariance(backend where, input x, gk::view<T> y, gk::optional_view<T> amounts,
                          const gk::covariance_params& params) {
  dispatch(where, [&](const auto& on) {
    amounts ? gk::covariance(on, x, y, *amounts, params) : gk::covariance(on, x, y, params);
  });
}

template <class T>
void calls<T>::covariance_backward(backend where, input dy, input x, gk::view<T> dx,
                                   const gk::covariance_params& params) {
  dispatch(where, [&](const auto& on) { gk::covariance_backward(on, dy, x, dx, params); });
}

template struct calls<float>;
template struct calls<double>;

void weighted_mean(backend on, mean_kind which, f64::input x, f64::input weights,
                   gk::view<double> mean, const gk::mean_params& params) {
  dispatch(on, [&](const auto& where) {
    if (which == mean_kind::karcher) {
      gk::karcher_mean(where, x, weights, mean, params);
    } else if (which == mean_kind::in_metric) {
      gk::spd_mean(where, x, weights, mean, params);
    } else {
      gk::log_euclidean_mean(where, x, weights, mean, {params.eps, params.status});
    }
  });
}

void weighted_mean_backward(backend on, mean_kind which, f64::input dmean, const f64::inputs& in,
                            const f64::outputs& out, const gk::spd_params& params) {
  dispatch(on, [&](const auto& where) {
    if (which == mean_kind::karcher) {
      gk::karcher_mean_backward(where, dmean, in[0], in[1], in[2], out[0], out[1], params);
    } else if (which == mean_kind::in_metric) {
      gk::spd_mean_backward(where, dmean, in[0], in[1], in[2], out[0], out[1], params);
    } else {
      gk::log_euclidean_mean_backward(where, dmean, in[0], in[1], in[2], out[0], out[1], params);
    }
  });
}

gk::shape result_shape(const std::string& name, const std::vector<values>& in) {
  const gk::shape& a = in[0].sizes();
  const gk::shape& b = in[in.size() / 2].sizes();
  if (name == "bimap") return gk::bimap_shape(a, b);
  if (name == "covariance") return gk::covariance_shape(a);
  if (name.starts_with("spd_pairwise")) return gk::spd_pairwise_distance_shape(a, b);
  if (name.ends_with("distance")) return gk::spd_distance_shape(a, b);
  if (name == "geodesic") return gk::geodesic_shape(a, b, in[2].sizes());
  if (name == "tangent_space") return gk::tangent_space_shape(a, b);
  if (name == "untangent_space") return gk::untangent_space_shape(a, b);
  if (name == "generalized_values") return gk::generalized_eigenvalues_shape(a, b);
  if (name.starts_with("stiefel")) return gk::stiefel_shape(a, b);
  return gk::spd_broadcast_shape({a, b, in.back().sizes()});
}

values result_of(backend on, const std::string& name, const std::vector<values>& in,
                 const gk::spd_params& params) {
  const std::deque<placed<double>> given(in.begin(), in.end());
  const placed<double> y(filled(result_shape(name, in), nan));
  f64::forward(on, name, {given.begin(), given.end()}, {y}, params);
  return values_of(y);
}

std::vector<values> gradients_of(backend on, const std::string& name, const values& dy,
                                 const std::vector<values>& in, const gk::spd_params& params) {
  const std::deque<placed<double>> given(in.begin(), in.end());
  std::deque<placed<double>> written;
  for (const values& x : in) written.emplace_back(filled(x.sizes(), nan));
  f64::backward(on, name, placed<double>(dy), {given.begin(), given.end()},
                {written.begin(), written.end()}, params);
  std::vector<values> gradients;
  std::transform(written.begin(), written.end(), std::back_inserter(gradients), values_of<double>);
  return gradients;
}

values random_matrices(char kind, gk::shape batch, index_t n, generator& random) {
  if (kind == 'v') batch.push_back(n * (n + 1) / 2);
  if (kind == 'v' || kind == 't') return scaled(random_normal(batch, random), 0.5);
  const index_t count = batch.count();
  batch.push_back(kind == 'w' ? n / 2 + 1 : n);
  batch.push_back(n);
  values x = random_normal(batch, random);
  if (kind == 'w') return x;
  const gk::view<double> flat(x.data(), {count, n, n});
  const index_t samples = 2 * n + 4;
  for (index_t b = 0; b < count; ++b) {
    const values a = random_normal({n, samples}, random);
    for (index_t i = 0; i < n; ++i) {
      for (index_t j = 0; j <= i; ++j) {
        const double sum = std::inner_product(&a(i, 0), &a(i, 0) + samples, &a(j, 0), 0.0);
        const double shift = kind == 's' && i == j ? 1 : 0;
        flat(b, i, j) = static_cast<float>(sum / static_cast<double>(samples) - shift);
        flat(b, j, i) = flat(b, i, j);
      }
    }
  }
  return x;
}

std::vector<values> random_inputs(const operation& op, const gk::shape& batch, index_t n,
                                  generator& random, std::optional<std::size_t> shared) {
  std::vector<values> in;
  for (const char kind : op.inputs) {
    in.push_back(random_matrices(kind, shared == in.size() ? gk::shape{} : batch, n, random));
  }
  return in;
}

values with_spectrum(const std::vector<double>& eigenvalues, generator& random) {
  const auto n = static_cast<index_t>(eigenvalues.size());
  values x({n, n});
  values unused({n});
  values rotation({n, n});
  f64::forward({0}, "eigh", {random_matrices('s', {}, n, random)}, {unused, rotation});
  for (index_t i = 0; i < n; ++i) x(i, i) = eigenvalues[static_cast<std::size_t>(i)];
  return result_of({0}, "bimap", {x, rotation});
}

bool fails_with(const std::string& phrase, const std::function<void()>& call) {
  try {
    call();
  } catch (const std::exception& error) {
    return std::string(error.what()).find(phrase) != std::string::npos;
  }
  return false;
}

values scaled(values x, double factor) {
  for (double& value : x) value *= factor;
  return x;
}

values tiled(const values& x, index_t count) {
  values copies(gk::detail::spd::joined({count}, x.sizes()));
  for (index_t i = 0; i < count; ++i) std::copy(x.begin(), x.end(), copies.data() + i * x.size());
  return copies;
}

bool is_symmetric(const values& x) {
  gk::shape strides = x.strides();
  std::swap(strides[-1], strides[-2]);
  return same_bits(x, gk::view(x.data(), x.sizes(), strides));
}

bool all_nan(const gk::view<double>& x) {
  return relative_error(x, filled(x.sizes(), nan)) == 0;
}

}  // namespace test::spd
