// The kernels of the means and of covariance, for `test::gpu`.
#include "cuda/spd_mirror.hpp"
#include "gradkern/cuda/spd.cuh"

namespace test {
namespace {

void add_inputs(spd_mirror& copies, internal::mean_problem& p) {
  for (internal::argument* input : {&p.x, &p.initial, &p.dmean}) copies.read(input->source);
  copies.read(p.weights);
}

}  // namespace

gk::mean_result run(const gpu& /*on*/, const internal::mean_problem& problem) {
  internal::mean_problem p = problem;
  spd_mirror copies(p.operation, p.samples, p.params.status);
  add_inputs(copies, p);
  copies.write(p.mean);
  gk::mean_result result;
  copies.run([&] { result = internal::run(gk::cuda{}, p); });
  return result;
}

void run(const gpu& /*on*/, const internal::mean_gradient_problem& problem) {
  internal::mean_gradient_problem p = problem;
  spd_mirror copies(p.operation, p.samples, p.params.status);
  add_inputs(copies, p);
  copies.add(p.terms);
  copies.run([&] {
    p.terms.params.status = p.params.status;
    internal::run(gk::cuda{}, p);
  });
}

template <class T>
void run_covariance(const gpu& /*on*/, const internal::covariance_problem<T>& problem) {
  internal::covariance_problem<T> p = problem;
  spd_mirror copies(p.operation, p.batch, p.params.status);
  copies.add(p.x);
  copies.add(p.dy);
  for (gk::optional_view<T>* output : {&p.y, &p.amounts, &p.dx}) copies.add(*output);
  copies.run([&] { internal::run_covariance(gk::cuda{}, p); });
}

template void run_covariance(const gpu&, const internal::covariance_problem<float>&);
template void run_covariance(const gpu&, const internal::covariance_problem<double>&);

}  // namespace test
