// The parameters of a convolution, which the plain and the fused operations read alike.
#pragma once

#include "call.hpp"

namespace gradkern::python {

/// What a family's name says of its layers.
struct family {
  bool transposed = false;
  bool depthwise = false;
};

conv_params read_conv_params(call& c, family layers, const shape& x, const shape& w);

shape conv_result_shape(call& c, family layers, const shape& x, const shape& w,
                        const conv_params& params);

}  // namespace gradkern::python
