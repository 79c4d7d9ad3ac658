// The GPU module's second export, which tells whether its kernels load on the current device.
#include <cuda_runtime.h>

namespace {

// It is compiled for the same architectures as the others, so it loads where they do.
__global__ void nothing() {}

}  // namespace

extern "C" [[gnu::visibility("default")]] cudaError_t gradkern_probe() {
  cudaFuncAttributes attributes{};
  const cudaError_t code = cudaFuncGetAttributes(&attributes, nothing);
  cudaGetLastError();  // or the next launch would report it again
  return code;
}
