// Max pooling and its gradient, on the cpu and reference back ends.
#pragma once

#include "gradkern/build_info.hpp"
#include "gradkern/core/tensor.hpp"
#include "gradkern/ops/pool/calls.hpp"

#ifdef GRADKERN_COMPILED
#include "gradkern/compiled/run.hpp"
#else
#include "gradkern/cpu/pool/run.hpp"
#include "gradkern/reference/pool.hpp"
#endif
