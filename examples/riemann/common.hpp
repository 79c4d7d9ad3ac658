// The names that the program's files share.
#pragma once

#include "gradkern/core/tensor.hpp"

namespace gk = gradkern;

namespace riemann {

using gk::index_t;
using tensor = gk::tensor<double>;

}  // namespace riemann
