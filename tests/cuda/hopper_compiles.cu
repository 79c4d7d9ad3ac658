// The wgmma engine's kernels, with each element type, for a build to compile as sm_90a. Nothing
// links to it.

#include "gradkern/cuda/conv/wgmma/engine.cuh"

namespace gradkern::detail::gpu::wgmma {

template class data_pass<bfloat16>;
template class data_pass<float>;
template class weight_pass<float16>;
template class weight_pass<float>;

}  // namespace gradkern::detail::gpu::wgmma
