// With second.cu, one program whose two translation units define the same kernels.
#include <cmath>
#include <cstdio>

#include "gradkern/cuda.cuh"

void softmax_again(const gradkern::view<float>& row);

int main() {
  int devices = 0;
  if (cudaGetDeviceCount(&devices) != cudaSuccess || devices == 0) {
    std::puts("Skipped, for want of a GPU");
    return 77;
  }
  float values[]{0, std::log(3.0F)};
  float* copy = nullptr;
  cudaMalloc(&copy, sizeof(values));
  cudaMemcpy(copy, values, sizeof(values), cudaMemcpyHostToDevice);
  const gradkern::view row(copy, {2});
  gradkern::softmax(gradkern::cuda{}, row, row);  // 1/4 and 3/4
  softmax_again(row);
  cudaMemcpy(values, copy, sizeof(values), cudaMemcpyDeviceToHost);
  cudaFree(copy);
  return std::abs(values[1] / values[0] - std::exp(0.5F)) < 1e-5F ? 0 : 1;
}
