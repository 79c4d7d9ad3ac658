#ifdef GRADKERN_LIBRARY_HAS_CUDA
#include "gradkern/cuda/pool.cuh"
#else
#include "gradkern/pool.hpp"
#endif

#include "kernels/part.hpp"

namespace gradkern::detail::library {
template any_kernel* append_kernels<module_backend, pool_part>(any_kernel*);
}
