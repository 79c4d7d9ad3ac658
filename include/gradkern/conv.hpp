// Convolution, depthwise and transposed convolution, and their gradients, on the CPU.
#pragma once

#include "gradkern/build_info.hpp"
#include "gradkern/core/tensor.hpp"
#include "gradkern/ops/conv/calls.hpp"
#include "gradkern/ops/conv/named_calls.hpp"
#include "gradkern/ops/conv/plan.hpp"

#ifdef GRADKERN_COMPILED
#include "gradkern/compiled/run.hpp"
#else
#include "gradkern/cpu/conv/plan.hpp"
#include "gradkern/reference/conv.hpp"
#endif

namespace gradkern {

/// One pass of one layer, with its algorithm chosen and a packed copy of its weights. It is made
/// by `plan_conv` and its siblings, and may then run on any threads, and from many at once.
template <dtype T>
using conv_plan = basic_conv_plan<cpu, T>;

}  // namespace gradkern
