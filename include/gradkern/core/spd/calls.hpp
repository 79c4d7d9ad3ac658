// Every public SPD call.
#pragma once

#include "gradkern/core/spd/geometry_calls.hpp"
#include "gradkern/core/spd/mean_calls.hpp"
#include "gradkern/core/spd/spectral_calls.hpp"
