// Max pooling and its gradient, on the cpu and reference back ends.
#pragma once

#include "gradkern/build_info.hpp"
#include "gradkern/core/tensor.hpp"
#include "gradkern/cpu/pool/run.hpp"
#include "gradkern/ops/pool/calls.hpp"
#include "gradkern/reference/pool.hpp"
