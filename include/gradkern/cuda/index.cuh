// Index arithmetic in kernels.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#include "gradkern/core/window.hpp"
#include "gradkern/cuda/element.cuh"

namespace gradkern::detail::gpu {

__device__ __forceinline__ int thread_index() {
  return static_cast<int>(threadIdx.x);
}
__device__ __forceinline__ int block_size() {
  return static_cast<int>(blockDim.x);
}

// A kernel under a `strided_launch` covers its items with the grid-stride loop `for (index_t i =
// grid_index(); i < count; i += grid_size())`.
__device__ __forceinline__ index_t grid_index() {
  return index_t{blockIdx.x} * blockDim.x + threadIdx.x;
}
__device__ __forceinline__ index_t grid_size() {
  return index_t{gridDim.x} * blockDim.x;
}

/// A divisor that the host prepares, so that a kernel divides by a multiplication and a shift
/// (Granlund and Montgomery, "Division by invariant integers using multiplication"). A GPU's own
/// division takes twenty instructions, and a 64-bit one seventy. The divisor must be positive, and
/// the dividends must not be negative.
class divisor {
 public:
  divisor() = default;
  divisor(index_t value) : value_(value) {
    if (value > narrow_limit) return;  // the zero factor and the longest shift give 0
    const auto d = static_cast<std::uint64_t>(value);
    shift_ = static_cast<unsigned>(std::bit_width(d - 1));
    factor_ = static_cast<unsigned>((((std::uint64_t{1} << shift_) - d) << 32) / d + 1);
  }

  GRADKERN_HOST_DEVICE index_t value() const { return value_; }

  __device__ __forceinline__ int quotient(int n) const {
    const auto bits = static_cast<unsigned>(n);
    return static_cast<int>((__umulhi(bits, factor_) + bits) >> shift_);
  }
  __device__ __forceinline__ index_t quotient(index_t n) const {
    return n <= narrow_limit ? quotient(static_cast<int>(n)) : n / value_;
  }

  /// Takes the last digit off a mixed-radix number: returns `n % value`, and leaves `n / value` in
  /// `n`. Kernels turn a flat index into coordinates by a series of these.
  template <class Index>
  __device__ __forceinline__ Index peel(Index& n) const {
    const Index rest = quotient(n);
    const Index digit = n - rest * static_cast<Index>(value_);
    n = rest;
    return digit;
  }

 private:
  static constexpr index_t narrow_limit = 0x7fffffff;

  index_t value_ = 1;
  unsigned factor_ = 0;
  unsigned shift_ = value_ > narrow_limit ? 31 : 0;
};

/// A `volume` with plain arrays, since device code cannot call the members of `std::array`.
template <class T>
struct strided {
  strided() = default;
  strided(const volume<T>& v) : data(v.data) {
    for (std::size_t axis = 0; axis < 5; ++axis) {
      sizes[axis] = v.sizes[axis];
      strides[axis] = v.strides[axis];
    }
  }

  GRADKERN_HOST_DEVICE T* at(index_t n, index_t c, index_t d, index_t h, index_t w) const {
    return data +
           (n * strides[0] + c * strides[1] + d * strides[2] + h * strides[3] + w * strides[4]);
  }

  T* data = nullptr;
  index_t sizes[5]{};
  index_t strides[5]{};
};

/// Whether `axis` is contiguous, and every `count`th cell along it starts an aligned packet.
template <class T>
bool holds_packets(const volume<T>& v, std::size_t axis, int count = packet_size<T>) {
  for (std::size_t other = 0; other < 5; ++other) {
    if (other != axis && v.strides[other] % count != 0) return false;
  }
  return v.strides[axis] == 1 && v.sizes[axis] % count == 0 && is_aligned(v.data, count);
}

}  // namespace gradkern::detail::gpu
