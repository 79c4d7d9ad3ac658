// Convolution, depthwise and transposed convolution, and their gradients, on the CPU.
#pragma once

#include "gradkern/build_info.hpp"
#include "gradkern/core/tensor.hpp"
#include "gradkern/cpu/conv/plan.hpp"
#include "gradkern/ops/conv/calls.hpp"
#include "gradkern/ops/conv/named_calls.hpp"
#include "gradkern/reference/conv.hpp"
