// The norms, the activations and their gradients, on the cpu and reference back ends.
#pragma once

#include "gradkern/build_info.hpp"
#include "gradkern/core/tensor.hpp"
#include "gradkern/ops/norm/calls.hpp"

#ifdef GRADKERN_COMPILED
#include "gradkern/compiled/run.hpp"
#else
#include "gradkern/cpu/norm/run.hpp"
#include "gradkern/reference/norm.hpp"
#endif
