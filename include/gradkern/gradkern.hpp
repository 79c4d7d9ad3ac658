// Every operation, on the CPU and the reference back end.
#pragma once

#include "gradkern/spd.hpp"
