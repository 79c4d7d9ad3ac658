#include "cuda/spd/job.hpp"
#include "cuda/support/launch.cuh"

namespace bench::gpu {
namespace {

struct factor {
  factor(const gk::view<double>& of)
      : data(of.data()),
        batch(of.size(0) > 1 ? of.stride(0) : 0),
        row(of.stride(1)),
        column(of.stride(2)) {}

  __device__ double operator()(index_t b, index_t i, index_t k) const {
    return data[b * batch + i * row + k * column];
  }

  const double* data;
  index_t batch, row, column;
};

__global__ void weigh(const double* d, weight f, index_t count, double* to) {
  const index_t i = grid_index();
  if (i >= count) return;
  if (f == weight::none) to[i] = 1;
  if (f == weight::value) to[i] = d[i];
  if (f == weight::log) to[i] = log(d[i]);
  if (f == weight::inverse_root) to[i] = 1 / sqrt(d[i]);
}

__global__ void multiply(factor a, factor b, const double* d, index_t batch, index_t n,
                         index_t depth, double* to) {
  const index_t cell = grid_index();
  const index_t m = cell / (n * n);
  if (m >= batch) return;
  double sum = 0;
  for (index_t k = 0; k < depth; ++k) {
    sum += a(m, cell / n % n, k) * d[m * depth + k] * b(m, cell % n, k);
  }
  to[cell] = sum;
}

__global__ void write_identities(index_t count, index_t n, double* to) {
  const index_t cell = grid_index();
  if (cell < count) to[cell] = cell / n % n == cell % n ? 1 : 0;
}

}  // namespace

array product(const gk::view<double>& a, const gk::view<double>& b, weight f, const double* d) {
  const index_t batch = std::max(a.size(0), b.size(0));
  const index_t n = a.size(1);
  const index_t depth = a.size(2);
  const array weights({batch, depth}, dtype::f64);
  array made({batch, n, n}, dtype::f64);
  launch(weigh, batch * depth, d, f, batch * depth, weights.as<double>().data());
  launch(multiply, batch * n * n, a, b, weights.as<double>().data(), batch, n, depth,
         made.as<double>().data());
  return made;
}

array identities(index_t batch, index_t n) {
  array made({batch, n, n}, dtype::f64);
  launch(write_identities, batch * n * n, batch * n * n, n, made.as<double>().data());
  return made;
}

}  // namespace bench::gpu
