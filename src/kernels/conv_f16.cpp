#ifdef GRADKERN_LIBRARY_HAS_CUDA
#include "gradkern/cuda/fused.cuh"
#else
#include "gradkern/conv.hpp"
#endif

#include "kernels/part.hpp"

namespace gradkern::detail::library {
template any_kernel* append_kernels<module_backend, conv_part<module_backend, float16>>(
    any_kernel*);
}
