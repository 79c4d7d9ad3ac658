// The network on a GPU, on the default stream. With the compiled library this is plain C++.
#include <new>
#include <stdexcept>

#include "gradkern/cuda/fused.cuh"
#include "nnunet/predictor_on.hpp"

namespace nnunet {
namespace {

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  if (status == cudaErrorMemoryAllocation) throw std::bad_alloc();
  throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

struct gpu_device {
  using backend = gk::cuda;

  static std::string name() {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, 0));
    return properties.name;
  }

  static void* allocate(std::size_t bytes) {
    void* memory = nullptr;
    check(cudaMalloc(&memory, bytes));
    return memory;
  }

  static void release(void* memory) { cudaFree(memory); }
  static void transfer(const void* from, void* to, std::size_t bytes) {
    check(cudaMemcpy(to, from, bytes, cudaMemcpyDefault));
  }
  static void wait() { check(cudaDeviceSynchronize()); }
};

}  // namespace

std::unique_ptr<predictor> open_gpu(const weights& trained, const triple& window, bool bf16) {
  if (const cudaError_t status = cudaSetDevice(0); status != cudaSuccess) {
    throw std::runtime_error(std::string("--gpu needs an NVIDIA GPU and its driver; CUDA says: ") +
                             cudaGetErrorString(status));
  }
  const gk::cuda on{};
  if (bf16) return std::make_unique<predictor_on<gpu_device, gk::bfloat16>>(on, trained, window);
  return std::make_unique<predictor_on<gpu_device, float>>(on, trained, window);
}

}  // namespace nnunet
