// The back end under test. The same sources make the CPU's test programs and the GPU's.
#pragma once

#ifdef GRADKERN_TEST_CUDA
#include "support/gpu.hpp"
#else
#include "gradkern/cpu/backend.hpp"
#endif

namespace test {

#ifdef GRADKERN_TEST_CUDA
using tested = gpu;
inline constexpr bool on_gpu = true;
#else
using tested = gradkern::cpu;
inline constexpr bool on_gpu = false;
#endif

}  // namespace test
