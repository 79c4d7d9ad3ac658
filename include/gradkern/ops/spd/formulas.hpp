// The names of the formulas. Only a back end includes their definitions, so a caller of the
// compiled library parses none of the mathematics, and a change to a formula recompiles only its
// kernels.
#pragma once

namespace gradkern::detail::spd {

// Scalar functions, in spd/linalg/functions.hpp.
template <class Real>
struct identity;
template <class Real>
struct logarithm;
template <class Real>
struct exponential;
template <class Real>
struct square_root;
template <class Real>
struct inverse_square_root;

// In spd/formulas/.
template <template <class> class Function>
struct function_formula;
template <template <class> class Function>
struct function_gradient;
struct eigh_formula;
struct eigh_gradient;
struct eigenvalues_gradient;
struct generalized_eigh_formula;
struct generalized_eigh_gradient;
struct power_formula;
struct power_gradient;
struct reeig_formula;
struct reeig_gradient;
struct bimap_formula;
struct bimap_gradient;
struct batch_norm_formula;
struct batch_norm_gradient;
struct shrink_formula;
struct shrink_gradient;
struct subspace_formula;
struct stiefel_project_formula;
struct stiefel_project_gradient;
struct stiefel_retract_formula;
struct stiefel_retract_gradient;

// In spd/metrics/.
struct distance_formula;
struct pairwise_formula;
struct distance_gradient;
struct log_map_formula;
struct log_map_gradient;
struct exp_map_formula;
struct exp_map_gradient;
struct geodesic_formula;
struct geodesic_gradient;
struct transport_formula;
struct transport_gradient;

}  // namespace gradkern::detail::spd
