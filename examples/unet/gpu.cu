// The network's kernels on a GPU, all on the default stream.
#include <stdexcept>
#include <type_traits>

#include "gradkern/cuda/fused.cuh"
#include "gradkern/cuda/pool.cuh"
#include "gradkern/cuda/softmax.cuh"
#include "unet/kernels.hpp"

namespace unet {
namespace {

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

std::size_t bytes(index_t floats) {
  return static_cast<std::size_t>(floats) * sizeof(float);
}

template <class Body>
__global__ void call_for_each_index(index_t count, Body body) {
  const index_t i = index_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < count) body(i);
}

struct gpu_platform {
  using backend = gk::cuda;
  using instant = std::unique_ptr<std::remove_pointer_t<cudaEvent_t>, decltype(&cudaEventDestroy)>;

  static std::string name() {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, 0));
    return properties.name;
  }

  static memory allocate(index_t count) {
    float* data = nullptr;
    check(cudaMalloc(&data, bytes(count)));
    memory owner(data, [](float* owned) { cudaFree(owned); });
    check(cudaMemset(data, 0, bytes(count)));
    return owner;
  }

  static void transfer(const float* from, float* to, index_t count) {
    check(cudaMemcpy(to, from, bytes(count), cudaMemcpyDefault));
  }

  template <class Body>
  static void for_each_index(index_t count, Body body) {
    constexpr unsigned threads = 256;
    cudaLaunchConfig_t shape{};
    shape.gridDim = dim3(static_cast<unsigned>((count + threads - 1) / threads));
    shape.blockDim = dim3(threads);
    check(cudaLaunchKernelEx(&shape, call_for_each_index<Body>, count, body));
  }

  static instant now() {
    cudaEvent_t event = nullptr;
    check(cudaEventCreate(&event));
    instant owner(event, cudaEventDestroy);
    check(cudaEventRecord(event));
    return owner;
  }

  static double seconds(const instant& start, const instant& stop) {
    float milliseconds = 0;
    check(cudaEventSynchronize(stop.get()));
    check(cudaEventElapsedTime(&milliseconds, start.get(), stop.get()));
    return milliseconds / 1e3;
  }
};

}  // namespace

std::unique_ptr<device> open_gpu() {
  if (const cudaError_t status = cudaSetDevice(0); status != cudaSuccess) {
    throw std::runtime_error(std::string("--gpu needs an NVIDIA GPU and its driver; CUDA says: ") +
                             cudaGetErrorString(status));
  }
  return std::make_unique<device_on<gpu_platform>>();
}

}  // namespace unet
