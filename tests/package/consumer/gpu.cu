// Compiled and linked, never run. Kernels are left out, since they take long and have other tests.
#include <gradkern/cuda/softmax.cuh>

int main() {
  const gradkern::cuda on{.tf32 = true};
  return cudaStreamSynchronize(on.stream) == cudaSuccess ? 0 : 1;
}
