// Every operation, on the CPU and the reference back end.
#pragma once

#include "gradkern/build_info.hpp"
#include "gradkern/conv.hpp"
#include "gradkern/fused.hpp"
#include "gradkern/norm.hpp"
#include "gradkern/pool.hpp"
#include "gradkern/resample.hpp"
#include "gradkern/softmax.hpp"
#include "gradkern/spd.hpp"
