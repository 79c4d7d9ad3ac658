// The SPD calls by name, on a back end chosen at run time. They are slow to compile, so they are
// compiled once, in operations.cpp.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "gradkern/core/backend.hpp"
#include "gradkern/ops/spd/params.hpp"
#include "support/tensors.hpp"
#include "support/tested.hpp"

namespace test::spd {

using values = gk::tensor<double>;

/// `gk::reference` for 0 threads. Otherwise `tested`: `gk::cpu` on that many, or the GPU.
struct backend {
  int threads = 1;
  // NOLINTNEXTLINE(readability-redundant-member-init)
  gk::workspace workspace{};
  const std::function<void(int, const std::function<void(int)>&)>* executor = nullptr;
};
inline constexpr backend reference{0};

inline constexpr double exponent = 0.75;

struct operation {
  std::string name;
  /// A letter per input: p for positive definite, s for symmetric, w for BiMap's weights, v for a
  /// flat tangent vector, t for a number.
  std::string inputs;
};

/// Those with one output, of the form name(inputs..., y) and name_backward(dy, inputs..., d...).
inline const std::vector<operation> operations{
    {"logm", "p"},         {"expm", "s"},     {"sqrtm", "p"},
    {"invsqrtm", "p"},     {"reeig", "s"},    {"logeig", "p"},
    {"powm", "p"},         {"bimap", "sw"},   {"spd_batch_norm", "ppp"},
    {"log_map", "pp"},     {"exp_map", "ps"}, {"parallel_transport", "pps"},
    {"spd_distance", "pp"}};

/// A call, and the power of the data's unit that its result has.
struct graded_operation : operation {
  double degree = 0;
};

/// The rest of that form.
inline const std::vector<graded_operation> tools{{{"spd_squared_distance", "pp"}},
                                                 {{"spd_pairwise_distance", "pp"}},
                                                 {{"spd_pairwise_squared_distance", "pp"}},
                                                 {{"log_euclidean_distance", "pp"}},
                                                 {{"geodesic", "ppt"}, 1},
                                                 {{"tangent_space", "pp"}},
                                                 {{"untangent_space", "pv"}, 1},
                                                 {{"generalized_values", "sp"}},
                                                 {{"generalized_vectors", "sp"}, -0.5},
                                                 {{"stiefel_project", "ww"}},
                                                 {{"stiefel_retract", "ww"}}};

template <class T>
struct calls {
  using input = gk::view<const T>;
  using inputs = std::vector<input>;
  using outputs = std::vector<gk::optional_view<T>>;

  /// A function of one matrix takes two inputs as a spectrum. `eigh` has two outputs. Those
  /// of `generalized_eigh` go by the names generalized_values and generalized_vectors.
  static void forward(backend where, const std::string& name, const inputs& in, const outputs& out,
                      const gk::spd_params& params = {});
  /// `powm` may have a second output, the gradient of its exponent.
  static void backward(backend where, const std::string& name, input dy, const inputs& in,
                       const outputs& out, const gk::spd_params& params = {});
  static void eigh_backward(backend where, gk::optional_view<const T> dvalues,
                            gk::optional_view<const T> dvectors, const inputs& spectrum,
                            gk::view<T> dx);
  /// With one number for `t`.
  static void geodesic(backend where, input from, input to, double t, gk::view<T> y);
  static void covariance(backend where, input x, gk::view<T> y, gk::optional_view<T> amounts,
                         const gk::covariance_params& params = {});
  static void covariance_backward(backend where, input dy, input x, gk::view<T> dx,
                                  const gk::covariance_params& params = {});
  /// A second input is the weights.
  static gk::mean_result mean(backend where, const inputs& in, gk::view<T> mean,
                              const gk::mean_params& params = {});
};

extern template struct calls<float>;
extern template struct calls<double>;
using f64 = calls<double>;

/// `in_metric` is `spd_mean`.
enum class mean_kind { karcher, log_euclidean, in_metric };
void weighted_mean(backend on, mean_kind which, f64::input x, f64::input weights,
                   gk::view<double> mean, const gk::mean_params& params = {});
/// From x, the weights and the mean, to the gradients of the first two.
void weighted_mean_backward(backend on, mean_kind which, f64::input dmean, const f64::inputs& in,
                            const f64::outputs& out, const gk::spd_params& params = {});

gk::shape result_shape(const std::string& name, const std::vector<values>& in);

/// The f64 result of a forward call, and the gradient of each input.
values result_of(backend on, const std::string& name, const std::vector<values>& in,
                 const gk::spd_params& params = {});
std::vector<values> gradients_of(backend on, const std::string& name, const values& dy,
                                 const std::vector<values>& in, const gk::spd_params& params = {});

/// Random matrices [batch..., n, n] of a kind of `operation::inputs`, which f32 holds exactly.
values random_matrices(char kind, gk::shape batch, index_t n, generator& random);
/// Inputs for `op`. Input number `shared`, if there is one, is a single matrix.
std::vector<values> random_inputs(const operation& op, const gk::shape& batch, index_t n,
                                  generator& random, std::optional<std::size_t> shared = {});
/// Q diag(eigenvalues) Qᵀ, for a random rotation Q.
values with_spectrum(const std::vector<double>& eigenvalues, generator& random);

/// Whether `call` throws an error whose message has `phrase`.
bool fails_with(const std::string& phrase, const std::function<void()>& call);

values scaled(values x, double factor);
/// `count` copies of `x` along a new first axis.
values tiled(const values& x, index_t count);
bool is_symmetric(const values& x);
bool all_nan(const gk::view<double>& x);

}  // namespace test::spd
