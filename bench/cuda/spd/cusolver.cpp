// cuSOLVER's solvers for symmetric eigenproblems, with their default settings.
#include <cusolverDn.h>

#include "cuda/spd/job.hpp"

namespace bench::gpu {
namespace {

constexpr auto with_vectors = CUSOLVER_EIG_MODE_VECTOR;
constexpr auto lower = CUBLAS_FILL_MODE_LOWER;

void solved(cusolverStatus_t status) {
  if (status == CUSOLVER_STATUS_SUCCESS) return;
  cudaGetLastError();
  throw std::runtime_error("cuSOLVER's status is " + std::to_string(status));
}

cusolverDnHandle_t cusolver() {
  static auto* const only = [] {
    cusolverDnHandle_t made = nullptr;
    solved(cusolverDnCreate(&made));
    solved(cusolverDnSetStream(made, stream()));
    return made;
  }();
  return only;
}

task syevj(int batch, int n, double* a, double* values, int* info) {
  syevjInfo_t made = nullptr;
  solved(cusolverDnCreateSyevjInfo(&made));
  const std::shared_ptr<syevjInfo> settings(made, cusolverDnDestroySyevjInfo);
  int count = 0;
  solved(cusolverDnDsyevjBatched_bufferSize(cusolver(), with_vectors, lower, n, a, n, values,
                                            &count, made, batch));
  return [=, work = allocate(static_cast<std::size_t>(count) * sizeof(double))] {
    solved(cusolverDnDsyevjBatched(cusolver(), with_vectors, lower, n, a, n, values,
                                   static_cast<double*>(work.get()), count, info, settings.get(),
                                   batch));
  };
}

task xsyev(int batch, int n, double* a, double* values, int* info) {
  cusolverDnParams_t made = nullptr;
  solved(cusolverDnCreateParams(&made));
  const std::shared_ptr<cusolverDnParams> settings(made, cusolverDnDestroyParams);
  std::size_t bytes = 0;
  std::size_t host_bytes = 0;
  solved(cusolverDnXsyevBatched_bufferSize(cusolver(), made, with_vectors, lower, n, CUDA_R_64F, a,
                                           n, CUDA_R_64F, values, CUDA_R_64F, &bytes, &host_bytes,
                                           batch));
  return [=, work = allocate(bytes), host = std::make_shared<std::vector<char>>(host_bytes)] {
    solved(cusolverDnXsyevBatched(cusolver(), settings.get(), with_vectors, lower, n, CUDA_R_64F, a,
                                  n, CUDA_R_64F, values, CUDA_R_64F, work.get(), bytes,
                                  host->data(), host_bytes, info, batch));
  };
}

task syevd(int batch, int n, double* a, double* values, int* info) {
  int count = 0;
  solved(cusolverDnDsyevd_bufferSize(cusolver(), with_vectors, lower, n, a, n, values, &count));
  return [=, work = allocate(static_cast<std::size_t>(count) * sizeof(double))] {
    for (index_t m = 0; m < batch; ++m) {
      solved(cusolverDnDsyevd(cusolver(), with_vectors, lower, n, a + m * n * n, n, values + m * n,
                              static_cast<double*>(work.get()), count, info + m));
    }
  };
}

}  // namespace

task cusolver_eigh(solver which, const array& x, const array& values, const array& vectors) {
  const auto info = allocate(static_cast<std::size_t>(x.sizes[0]) * sizeof(int));
  const auto make = which == solver::syevj ? syevj : which == solver::xsyev ? xsyev : syevd;
  const task solve =
      make(static_cast<int>(x.sizes[0]), static_cast<int>(x.sizes[1]), vectors.as<double>().data(),
           values.as<double>().data(), static_cast<int*>(info.get()));
  return [x, values, vectors, info, solve] {
    ok(cudaMemcpyAsync(vectors.data(), x.data(), x.bytes(), cudaMemcpyDeviceToDevice, stream()));
    solve();
  };
}

}  // namespace bench::gpu
