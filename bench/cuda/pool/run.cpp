// Max pooling beside a copy and beside cuDNN, whose backward always reads x and y.
#include "cuda/pool/job.hpp"
#include "cuda/support/cudnn.hpp"
#include "cuda/support/suite.hpp"

namespace bench::gpu {
namespace {

task cudnn_task(const pool_job& job, bool forward, cudnnPoolingMode_t mode = CUDNN_POOLING_MAX) {
  const auto pool = make_descriptor(cudnnCreatePoolingDescriptor, cudnnDestroyPoolingDescriptor);
  const std::vector<int> kernel = padded(job.geometry.kernel, 2, 1);
  ok(cudnnSetPoolingNdDescriptor(
      pool.get(), mode, CUDNN_PROPAGATE_NAN, static_cast<int>(kernel.size()), kernel.data(),
      padded(job.geometry.padding, 2, 0).data(), padded(job.geometry.stride, 2, 1).data()));
  return [=, x = describe(job.x), y = describe(job.y)] {
    ok(forward ? cudnnPoolingForward(cudnn(), pool.get(), &one, x.get(), job.x.data(), &zero,
                                     y.get(), job.y.data())
               : cudnnPoolingBackward(cudnn(), pool.get(), &one, y.get(), job.y.data(), y.get(),
                                      job.dy.data(), x.get(), job.x.data(), &zero, x.get(),
                                      job.dx.data()));
  };
}

/// What the arguments of the pass hold. An index has the bytes of two floats.
std::size_t traffic_of(const pool_job& job) {
  if (job.which == pool_pass::forward) return job.x.bytes() + job.y.bytes();
  if (job.which == pool_pass::dx_from_x) return 2 * job.x.bytes() + job.y.bytes();
  return job.x.bytes() + 3 * job.y.bytes();
}

pool_job job_of(const pool_layer& geometry, pool_pass which, gk::layout order) {
  pool_job job{geometry,
               which,
               random(geometry.x, dtype::f32, 1, order),
               {geometry.y, dtype::f32, order},
               random(geometry.y, dtype::f32, 2, order),
               {geometry.x, dtype::f32, order}};
  cudnn_task(job, true)();
  return job;
}

contest stage(const pool_layer& geometry, pool_pass which, const options& given) {
  const bool forward = which == pool_pass::forward;
  const pool_job first = job_of(geometry, which, gk::channels_first);
  if (!forward) cudnn_task(first, false)();
  const array expected = converted(first.output(), dtype::f32, gk::channels_first);
  contest held{.tolerance = 1e-6, .bytes = traffic_of(first)};
  for (const pool_job& job : {first, job_of(geometry, which, gk::channels_last)}) {
    const check error = writes(job.output(), expected);
    enter_ours(job, error, held.contenders);
    if (given.ours_only) continue;
    enter_fastest({{"max", cudnn_task(job, forward)},
                   {"deterministic", cudnn_task(job, forward, CUDNN_POOLING_MAX_DETERMINISTIC)}},
                  job.x.order, error, held.tolerance, given, held.contenders);
  }
  return held;
}

}  // namespace

void run_pool(suite& all) {
  constexpr std::array passes{std::pair{pool_pass::forward, "forward"},
                              std::pair{pool_pass::dx_from_x, "dx_from_x"},
                              std::pair{pool_pass::dx_from_indices, "dx_from_indices"}};
  for (const row& r : all.rows("pool")) {
    const pool_layer geometry(r);
    for (const auto& named : passes) {
      all.hold(r, named.second, geometry.kind(),
               [&] { return stage(geometry, named.first, all.given); });
    }
  }
  const auto large_backward = [](const result& r) {
    return r.kind == "disjoint" && r.pass != "forward" && bytes_of(r) > 100e6;
  };
  all.print("Max pooling, f32", against_copy(layout_columns("cuDNN")),
            {{"pool backward without overlap, over 100 MB, share of copy", large_backward,
              share_of_copy, 0, 0.8}});
}

}  // namespace bench::gpu
