// Marks the functions that CUDA kernels share with the host.
#pragma once

#ifdef __CUDACC__
#define GRADKERN_HOST_DEVICE __host__ __device__
#else
#define GRADKERN_HOST_DEVICE
#endif
