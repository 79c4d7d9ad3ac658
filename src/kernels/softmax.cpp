#ifdef GRADKERN_LIBRARY_HAS_CUDA
#include "gradkern/cuda/softmax.cuh"
#else
#include "gradkern/softmax.hpp"
#endif

#include "kernels/part.hpp"

namespace gradkern::detail::library {
template any_kernel* append_kernels<module_backend, softmax_part>(any_kernel*);
}
