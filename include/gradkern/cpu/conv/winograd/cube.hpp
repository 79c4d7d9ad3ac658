// A small three-dimensional array in scratch memory or in a tensor.
#pragma once

#include "gradkern/core/window.hpp"

namespace gradkern::detail {

/// A cube of cells, each a run of contiguous channels.
template <class S>
struct cube {
  S* data;
  spatial<index_t> strides;

  index_t offset(index_t d, index_t h, index_t w) const {
    return d * strides[0] + h * strides[1] + w * strides[2];
  }
  S* at(index_t d, index_t h, index_t w) const { return data + offset(d, h, w); }
};

/// Scratch memory as a cube of `sizes` cells that lie `pitch` apart.
template <class S>
cube<S> dense_cube(S* data, const spatial<index_t>& sizes, index_t pitch) {
  return {data, {sizes[1] * sizes[2] * pitch, sizes[2] * pitch, pitch}};
}

}  // namespace gradkern::detail
