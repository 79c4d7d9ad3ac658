// The kernels of the functions of one matrix, of BiMap and of the Stiefel manifold, for
// `test::gpu`.
#include "cuda/spd_formula.cuh"

namespace test {

template void run(const gpu&, const batch_problem&, internal::eigh_formula);
template void run(const gpu&, const batch_problem&, internal::eigh_gradient);
template void run(const gpu&, const batch_problem&,
                  internal::function_formula<internal::logarithm>);
template void run(const gpu&, const batch_problem&,
                  internal::function_gradient<internal::logarithm>);
template void run(const gpu&, const batch_problem&,
                  internal::function_formula<internal::exponential>);
template void run(const gpu&, const batch_problem&,
                  internal::function_gradient<internal::exponential>);
template void run(const gpu&, const batch_problem&,
                  internal::function_formula<internal::square_root>);
template void run(const gpu&, const batch_problem&,
                  internal::function_gradient<internal::square_root>);
template void run(const gpu&, const batch_problem&,
                  internal::function_formula<internal::inverse_square_root>);
template void run(const gpu&, const batch_problem&,
                  internal::function_gradient<internal::inverse_square_root>);
template void run(const gpu&, const batch_problem&, internal::function_formula<internal::identity>);
template void run(const gpu&, const batch_problem&, internal::reeig_formula);
template void run(const gpu&, const batch_problem&, internal::reeig_gradient);
template void run(const gpu&, const batch_problem&, internal::power_formula);
template void run(const gpu&, const batch_problem&, internal::power_gradient);
template void run(const gpu&, const batch_problem&, internal::bimap_formula);
template void run(const gpu&, const batch_problem&, internal::bimap_gradient);
template void run(const gpu&, const batch_problem&, internal::stiefel_project_formula);
template void run(const gpu&, const batch_problem&, internal::stiefel_project_gradient);
template void run(const gpu&, const batch_problem&, internal::stiefel_retract_formula);
template void run(const gpu&, const batch_problem&, internal::stiefel_retract_gradient);

}  // namespace test
