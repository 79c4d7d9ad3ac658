// The kernels of the calls on several SPD matrices, for `test::gpu`.
#include "cuda/spd_formula.cuh"

namespace test {

template void run(const gpu&, const batch_problem&,
                  internal::map_formula<internal::logarithm, internal::domain::definite>);
template void run(const gpu&, const batch_problem&,
                  internal::map_gradient<internal::logarithm, internal::domain::definite>);
template void run(const gpu&, const batch_problem&,
                  internal::map_formula<internal::exponential, internal::domain::finite>);
template void run(const gpu&, const batch_problem&,
                  internal::map_gradient<internal::exponential, internal::domain::finite>);
template void run(const gpu&, const batch_problem&, internal::transport_formula);
template void run(const gpu&, const batch_problem&, internal::transport_gradient);
template void run(const gpu&, const batch_problem&, internal::batch_norm_formula);
template void run(const gpu&, const batch_problem&, internal::batch_norm_gradient);
template void run(const gpu&, const batch_problem&, internal::geodesic_formula);
template void run(const gpu&, const batch_problem&, internal::geodesic_gradient);
template void run(const gpu&, const batch_problem&, internal::distance_formula);
template void run(const gpu&, const batch_problem&, internal::distance_gradient);
template void run(const gpu&, const batch_problem&, internal::squared_distance_formula);
template void run(const gpu&, const batch_problem&, internal::squared_distance_gradient);
template void run(const gpu&, const batch_problem&, internal::log_euclidean_distance_formula);
template void run(const gpu&, const batch_problem&, internal::log_euclidean_distance_gradient);
template void run(const gpu&, const batch_problem&, internal::tangent_formula);
template void run(const gpu&, const batch_problem&, internal::tangent_gradient);
template void run(const gpu&, const batch_problem&, internal::untangent_formula);
template void run(const gpu&, const batch_problem&, internal::untangent_gradient);
template void run(const gpu&, const batch_problem&, internal::generalized_eigh_formula);
template void run(const gpu&, const batch_problem&, internal::generalized_eigh_gradient);

}  // namespace test
