#ifdef GRADKERN_LIBRARY_HAS_CUDA
#include "gradkern/cuda/spd.cuh"
#else
#include "gradkern/spd.hpp"
#endif

#include "kernels/part.hpp"

namespace gradkern::detail::library {
template any_kernel* append_kernels<module_backend, spd::statistics_problems>(any_kernel*);
}
