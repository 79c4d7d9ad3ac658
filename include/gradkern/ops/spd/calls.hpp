// Every public SPD call.
#pragma once

#include "gradkern/ops/spd/calls/covariance.hpp"
#include "gradkern/ops/spd/calls/distance.hpp"
#include "gradkern/ops/spd/calls/generalized.hpp"
#include "gradkern/ops/spd/calls/geometry.hpp"
#include "gradkern/ops/spd/calls/layers.hpp"
#include "gradkern/ops/spd/calls/mean.hpp"
#include "gradkern/ops/spd/calls/spectral.hpp"
#include "gradkern/ops/spd/calls/stiefel.hpp"
#include "gradkern/ops/spd/calls/subspace.hpp"
#include "gradkern/ops/spd/calls/tangent.hpp"
