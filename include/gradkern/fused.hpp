// Convolutions fused with norms and activations, on the cpu and reference back ends.
#pragma once

#include "gradkern/conv.hpp"
#include "gradkern/norm.hpp"
#include "gradkern/ops/fused/calls.hpp"

#ifndef GRADKERN_COMPILED
#include "gradkern/cpu/fused/run.hpp"
#include "gradkern/reference/fused.hpp"
#endif
