// Marks the functions that CUDA kernels share with the host.
#pragma once

#ifdef __CUDACC__
#define GRADKERN_HOST_DEVICE __host__ __device__
#else
#define GRADKERN_HOST_DEVICE
#endif

// A shared step of an inner loop. One that was not inlined would force a CPU's vectors to memory.
#define GRADKERN_FORMULA __attribute__((always_inline)) GRADKERN_HOST_DEVICE
