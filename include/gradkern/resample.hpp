// Average pooling, resampling and their gradients, on the cpu and reference back ends.
#pragma once

#include "gradkern/build_info.hpp"
#include "gradkern/core/tensor.hpp"
#include "gradkern/ops/resample/calls.hpp"

#ifdef GRADKERN_COMPILED
#include "gradkern/compiled/run.hpp"
#else
#include "gradkern/cpu/resample/run.hpp"
#include "gradkern/reference/resample.hpp"
#endif
