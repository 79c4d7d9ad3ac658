// The log-Cholesky metric (Lin, "Riemannian geometry of symmetric positive definite matrices via
// Cholesky decomposition", 2019). It is flat in the coordinates of Cholesky's factor.
#pragma once

#include "gradkern/spd/arguments/cholesky_chart.hpp"
#include "gradkern/spd/metrics/flat.hpp"

namespace gradkern::detail::spd {

using log_cholesky = flat_metric<cholesky_chart>;

}  // namespace gradkern::detail::spd
