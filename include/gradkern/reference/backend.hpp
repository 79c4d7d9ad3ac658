// The back end of plain loops.
#pragma once

#include "gradkern/core/backend.hpp"

namespace gradkern {

/// Runs each operation as its definition reads, on one thread, summing in f64. It is the
/// specification that the other back ends are tested against.
struct reference {
  using is_backend = void;
};

}  // namespace gradkern
