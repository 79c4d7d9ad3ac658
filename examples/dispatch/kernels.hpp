// What the program may call in a library of kernels. These types have one layout at every level,
// which a SIMD vector or a fixed-size Eigen matrix would not.
#pragma once

#include "gradkern/build_info.hpp"
#include "gradkern/tensor.hpp"

struct kernels {
  gradkern::build_description (*build_info)();
  void (*softmax)(gradkern::view<const float> x, gradkern::view<float> y);
};

/// The one symbol that a library exports.
extern "C" [[gnu::visibility("default")]] const kernels* get_kernels();
