// The types that the demo's files share.
#pragma once

#include <array>
#include <random>

#include "gradkern/core/tensor.hpp"

namespace gk = gradkern;

namespace unet {

using gk::index_t;
using tensor = gk::tensor<float>;
using view = gk::view<float>;
using generator = std::mt19937_64;

/// One number for each of depth, height and width.
using triple = std::array<index_t, 3>;

inline triple extent_of(const view& v) {
  return {v.size(-3), v.size(-2), v.size(-1)};
}

/// The part of `v` that begins at `corner` of its last three axes.
inline view box_of(view v, const triple& corner, const triple& extent) {
  for (std::size_t i = 0; i < 3; ++i) {
    v = v.slice(static_cast<int>(i) - 3, corner[i], corner[i] + extent[i]);
  }
  return v;
}

}  // namespace unet
