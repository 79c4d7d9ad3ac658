// Tells whether this build's kernels can run on a device, without launching one.
#include <string>

#include "device.hpp"

namespace gradkern::python {
namespace {

// It is compiled for the same architectures as the others, so it loads where they do.
__global__ void nothing() {}

}  // namespace

std::string probe(int device) {
  int before = device;
  cudaFuncAttributes attributes{};
  cudaError_t code = cudaGetDevice(&before);
  if (code == cudaSuccess) code = cudaSetDevice(device);
  if (code == cudaSuccess) code = cudaFuncGetAttributes(&attributes, nothing);
  if (before != device) cudaSetDevice(before);
  if (code == cudaSuccess) return {};
  cudaGetLastError();  // or the next launch would report it again
  return cudaGetErrorString(code);
}

}  // namespace gradkern::python
