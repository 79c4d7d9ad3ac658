// Views and tensors with no operation, for a program's own interfaces. It needs no xsimd.
#pragma once

#include "gradkern/core/tensor.hpp"
#include "gradkern/core/view.hpp"
