// A channels-last tensor as TMA reads patches from it.
#pragma once

#include <type_traits>

#include "gradkern/cuda/conv/wgmma/patch.cuh"
#include "gradkern/cuda/hopper_ptx.cuh"
#include "gradkern/cuda/index.cuh"

namespace gradkern::detail::gpu::wgmma {

/// Whether the strides of `v` suit TMA. Its data must also be aligned.
template <class T>
bool suits_tma(const volume<T>& v) {
  constexpr index_t most = (index_t{1} << 40) / sizeof(T);
  for (const std::size_t axis : {0U, 2U, 3U, 4U}) {
    const index_t stride = v.strides[axis];
    if (v.sizes[axis] > 1 && (stride <= 0 || stride >= most || stride % packet_size<T> != 0))
      return false;
  }
  return v.strides[1] == 1;
}

/// The runtime finds the driver's encoder, so that nothing links to the driver.
inline auto tensor_map_encoder(const queue& q) {
  static const auto encoder = [&] {
    const char* const name = "cuTensorMapEncodeTiled";
    void* found = nullptr;
#if defined(CUDART_VERSION) && CUDART_VERSION < 12050
    const cudaError_t code = cudaGetDriverEntryPoint(name, &found, cudaEnableDefault);
#else
    const cudaError_t code =
        cudaGetDriverEntryPointByVersion(name, &found, 12000, cudaEnableDefault);
#endif
    q.check(name, code == cudaSuccess && found == nullptr ? cudaErrorInvalidValue : code);
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(found);
  }();
  return encoder;
}

/// Picks one of n, d, h and w. An index would move them from registers to memory, and a branch
/// takes a lone thread longer than all four masks do.
class axis_pick {
 public:
  axis_pick() = default;
  explicit axis_pick(std::size_t axis) { masks_[axis] = ~0; }

  __device__ __forceinline__ int operator()(const int (&at)[4]) const {
    return (at[0] & masks_[0]) | (at[1] & masks_[1]) | (at[2] & masks_[2]) | (at[3] & masks_[3]);
  }

 private:
  int masks_[4]{};
};

class patch_source {
 public:
  patch_source() = default;

  /// TMA rounds f32 elements to TF32 as it copies them.
  template <class T>
  patch_source(const queue& q, const volume<const T>& tensor, const patch_shape& shape,
               int cell_bytes)
      : bytes_(shape.cells() * cell_bytes) {
    cuuint64_t sizes[5]{static_cast<cuuint64_t>(tensor.sizes[1])};
    cuuint64_t pitches[4];
    cuuint32_t reach[5]{static_cast<cuuint32_t>(cell_bytes / static_cast<int>(sizeof(T)))};
    cuuint32_t strides[5]{1};
    for (std::size_t i = 0; i < 4; ++i) {
      const std::size_t axis = shape.order[i];
      const std::size_t own = axis == 0 ? 0 : axis + 1;
      order_[i] = axis_pick(axis);
      sizes[i + 1] = static_cast<cuuint64_t>(tensor.sizes[own]);
      pitches[i] =
          tensor.sizes[own] > 1 ? static_cast<cuuint64_t>(tensor.strides[own]) * sizeof(T) : 16;
      strides[i + 1] = static_cast<cuuint32_t>(shape.axes[axis].stride);
      reach[i + 1] = static_cast<cuuint32_t>(shape.axes[axis].cells) * strides[i + 1];
    }
    const CUresult code = tensor_map_encoder(q)(
        &map_, sizeof(T) == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16 : CU_TENSOR_MAP_DATA_TYPE_TFLOAT32,
        5, const_cast<T*>(tensor.data), sizes, pitches, reach, strides,
        CU_TENSOR_MAP_INTERLEAVE_NONE,
        cell_bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
        : cell_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                           : CU_TENSOR_MAP_SWIZZLE_32B,
        CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    if (code != CUDA_SUCCESS)
      q.check(
          message("cuTensorMapEncodeTiled, with CUresult ", static_cast<int>(code), ",").c_str(),
          cudaErrorInvalidValue);
  }

  /// What one load counts towards its barrier.
  GRADKERN_HOST_DEVICE int bytes() const { return bytes_; }

  /// Starts to load the patch whose first cell has this channel and these n, d, h and w.
  __device__ __forceinline__ void load(unsigned to, int channel, const int (&at)[4],
                                       unsigned barrier) const {
    const int first[5]{channel, order_[0](at), order_[1](at), order_[2](at), order_[3](at)};
    copy_box(to, map_, first, barrier);
  }

 private:
  CUtensorMap map_{};
  axis_pick order_[4];
  int bytes_ = 0;
};

}  // namespace gradkern::detail::gpu::wgmma
