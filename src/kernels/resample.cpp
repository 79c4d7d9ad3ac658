#ifdef GRADKERN_LIBRARY_HAS_CUDA
#include "gradkern/cuda/resample.cuh"
#else
#include "gradkern/resample.hpp"
#endif

#include "kernels/part.hpp"

namespace gradkern::detail::library {
template any_kernel* append_kernels<module_backend, resample_part>(any_kernel*);
}
