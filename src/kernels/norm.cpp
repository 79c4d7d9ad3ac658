#ifdef GRADKERN_LIBRARY_HAS_CUDA
#include "gradkern/cuda/norm.cuh"
#else
#include "gradkern/norm.hpp"
#endif

#include "kernels/part.hpp"

namespace gradkern::detail::library {
template any_kernel* append_kernels<module_backend, norm_part>(any_kernel*);
}
