// Functions and geometry of symmetric positive definite matrices, with their gradients.
#pragma once

#include "gradkern/build_info.hpp"
#include "gradkern/core/tensor.hpp"
#include "gradkern/ops/spd/calls.hpp"

#ifdef GRADKERN_COMPILED
#include "gradkern/compiled/run.hpp"
#else
#include "gradkern/cpu/spd/covariance.hpp"
#include "gradkern/cpu/spd/run.hpp"
#include "gradkern/reference/spd.hpp"
#include "gradkern/reference/spd/covariance.hpp"
#endif
