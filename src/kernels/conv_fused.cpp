#ifdef GRADKERN_LIBRARY_HAS_CUDA
#include "gradkern/cuda/fused.cuh"
#else
#include "gradkern/fused.hpp"
#endif

#include "kernels/part.hpp"

namespace gradkern::detail::library {
template any_kernel* append_kernels<module_backend, fused_part<module_backend>>(any_kernel*);
}
