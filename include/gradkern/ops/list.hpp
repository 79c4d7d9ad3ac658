// Every (problem, dtype) that a back end runs, once. The compiled library holds a kernel for each.
//
// A problem that is missing here still runs header-only. With the compiled library, a program that
// needs it fails to link, and the linker names it.
#pragma once

#include "gradkern/core/half.hpp"
#include "gradkern/ops/conv/plan.hpp"
#include "gradkern/ops/conv/trial.hpp"
#include "gradkern/ops/fused/problem.hpp"
#include "gradkern/ops/fused/steps.hpp"
#include "gradkern/ops/fused/trial.hpp"
#include "gradkern/ops/norm/problem.hpp"
#include "gradkern/ops/pool/problem.hpp"
#include "gradkern/ops/resample/problem.hpp"
#include "gradkern/ops/softmax/problem.hpp"
#include "gradkern/ops/spd/covariance_problem.hpp"
#include "gradkern/ops/spd/formulas.hpp"
#include "gradkern/ops/spd/mean_problem.hpp"

namespace gradkern::detail {

/// Its members are problems, or further lists.
template <class... Members>
struct list {};

template <template <class> class Family>
using in_every_dtype = list<Family<float>, Family<double>, Family<bfloat16>, Family<float16>>;

template <class T>
using conv_problems = list<conv_data_problem<T>, conv_weight_problem<T>, conv_bias_problem<T>>;

/// Convolution on a back end that has plans, and a `Trial` by which to force one of its kernels.
template <class On, template <class> class Trial, class T>
using planned_conv_problems = list<conv_problems<T>, conv_plan_problem<On, T>,
                                   Trial<conv_data_problem<T>>, Trial<conv_weight_problem<T>>>;

template <class T>
using fused_problems = list<fused_data_problem<T>, fusion_query<fused_data_problem<T>>,
                            fused_weight_problem<T>, fusion_query<fused_weight_problem<T>>>;

template <class T>
using fused_engine_trials =
    list<engine_trial<fused_data_problem<T>>, engine_trial<fused_weight_problem<T>>>;

template <class T>
using wgmma_trials = list<wgmma_trial<fused_data_problem<T>>, wgmma_trial<fused_weight_problem<T>>>;

template <class T>
using norm_problems = list<norms::forward_problem<T>, norms::backward_problem<T>>;

template <class T>
using pool_problems =
    list<pool_forward<T>, pool_backward_from_input<T>, pool_backward_from_indices<T>>;

template <class T>
using softmax_problems =
    list<softmax_problem<T, softmax_op::forward>, softmax_problem<T, softmax_op::log_forward>,
         softmax_problem<T, softmax_op::backward>, softmax_problem<T, softmax_op::log_backward>>;

// An SPD problem holds its dtype as a value, but for covariance.
namespace spd {

template <class... Formulas>
using formulas = list<formula_problem<Formulas>...>;

template <template <class> class... Functions>
using functions = formulas<function_formula<Functions>..., function_gradient<Functions>...>;

using spectral_problems =
    list<functions<logarithm, exponential, square_root, inverse_square_root>,
         formulas<eigh_formula, eigh_gradient, power_formula, power_gradient, reeig_formula,
                  function_formula<identity>, reeig_gradient, bimap_formula, bimap_gradient,
                  generalized_eigh_formula, generalized_eigh_gradient, stiefel_project_formula,
                  stiefel_project_gradient, stiefel_retract_formula, stiefel_retract_gradient>,
         formulas<eigenvalues_gradient, shrink_formula, shrink_gradient, subspace_formula>>;

using geometry_problems =
    formulas<distance_formula, pairwise_formula, distance_gradient, log_map_formula,
             log_map_gradient, exp_map_formula, exp_map_gradient, geodesic_formula,
             geodesic_gradient, transport_formula, transport_gradient, batch_norm_formula,
             batch_norm_gradient>;

using statistics_problems = list<mean_problem, mean_gradient_problem, covariance_problem<float>,
                                 covariance_problem<double>>;

}  // namespace spd
}  // namespace gradkern::detail
