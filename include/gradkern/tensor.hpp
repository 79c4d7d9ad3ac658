// Views, tensors and `copy`, with no kernel, for a program's own interfaces. It needs no xsimd.
#pragma once

#include "gradkern/core/tensor.hpp"
#include "gradkern/core/view.hpp"
