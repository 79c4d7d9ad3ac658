#include "softmax/kernels_cpu.hpp"

GRADKERN_TEST_KERNELS(template, float);
GRADKERN_TEST_KERNELS(template, double);
GRADKERN_TEST_KERNELS(template, gk::bfloat16);
GRADKERN_TEST_KERNELS(template, gk::float16);
