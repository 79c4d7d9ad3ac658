#include "cuda/conv_kernels.cuh"

GRADKERN_TEST_CONV_KERNELS(double);
