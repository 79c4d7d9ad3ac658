// Every public SPD call.
#pragma once

#include "gradkern/core/spd/covariance_calls.hpp"
#include "gradkern/core/spd/distance_calls.hpp"
#include "gradkern/core/spd/generalized_calls.hpp"
#include "gradkern/core/spd/geometry_calls.hpp"
#include "gradkern/core/spd/mean_calls.hpp"
#include "gradkern/core/spd/spectral_calls.hpp"
#include "gradkern/core/spd/stiefel_calls.hpp"
#include "gradkern/core/spd/tangent_calls.hpp"
