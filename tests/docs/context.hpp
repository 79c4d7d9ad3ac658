// The names that the manual's fragments may use without declaring them. Fragments are compiled and
// never linked, so nothing here is defined.
#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#ifdef GRADKERN_DOCS_CUDA
#include "gradkern/cuda.cuh"
extern const gradkern::cuda on;
extern cudaStream_t stream;
#else
#include "gradkern/gradkern.hpp"
#include "gradkern/interop/eigen.hpp"
#include "gradkern/interop/span.hpp"
extern const gradkern::cpu on;
#endif

namespace gk = gradkern;

extern float* data;
extern gk::index_t n, c, k, h, trials;
extern gk::shape sizes, strides;
extern gk::conv_params params;
extern gk::view<float> x, w, bias, y, dy, dx, dw, dbias;
extern gk::view<float> signals, values, vectors, v, mean, dmean;
extern gk::view<gk::spd_status> status;

// A page's own names, which hide those above.

namespace interop_page {
struct thread_pool {
  int size() const;
  void run(int count, const std::function<void(int)>& job);
};
extern thread_pool pool;
}  // namespace interop_page

namespace spd_page {
extern gk::tensor<double> signals, x, w, bias, mean, y, values, vectors, dy, dx, dw, dbias;
extern double rate;
}  // namespace spd_page
