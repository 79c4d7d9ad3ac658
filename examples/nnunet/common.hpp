// The types that the example's files share.
#pragma once

#include <array>

#include "gradkern/core/tensor.hpp"

namespace gk = gradkern;

namespace nnunet {

using gk::index_t;

/// One number for each of depth, height and width.
using triple = std::array<index_t, 3>;

/// The sizes of the last three axes: a volume's extent, or a weight's kernel.
template <class T>
triple extent_of(const gk::view<T>& v) {
  return {v.size(-3), v.size(-2), v.size(-1)};
}

/// The shape of a batch of one volume.
inline gk::shape volume_shape(index_t channels, const triple& extent) {
  return {1, channels, extent[0], extent[1], extent[2]};
}

}  // namespace nnunet
