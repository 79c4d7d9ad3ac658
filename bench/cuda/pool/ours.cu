// gradkern's side. This is the only file that a change to a kernel recompiles.
#include "cuda/support/ours.cuh"

#include "cuda/pool/job.hpp"
#include "gradkern/cuda/pool.cuh"

namespace bench::gpu {
namespace {

call call_of(const pool_job& job) {
  const gk::pool_params params = job.geometry.params();
  if (job.which == pool_pass::forward) {
    return
        [=](const gk::cuda& on) { gk::max_pool(on, job.x.as<float>(), job.y.as<float>(), params); };
  }
  if (job.which == pool_pass::dx_from_x) {
    return [=](const gk::cuda& on) {
      gk::max_pool_backward(on, job.dy.as<float>(), job.x.as<float>(), job.dx.as<float>(), params);
    };
  }
  const array indices(job.y.sizes, dtype::f64, job.y.order);  // as wide as an index
  const array y(job.y.sizes, dtype::f32, job.y.order);
  gk::max_pool(gk::cuda{.stream = stream()}, job.x.as<float>(), y.as<float>(),
               indices.as<std::int64_t>(), params);
  return [=](const gk::cuda& on) {
    gk::max_pool_backward(on, job.dy.as<float>(), indices.as<std::int64_t>(), job.dx.as<float>(),
                          params);
  };
}

}  // namespace

void enter_ours(const pool_job& job, const check& error, std::vector<contender>& contenders) {
  enter_calls(call_of(job), job.x.order, error, contenders);
}

}  // namespace bench::gpu
