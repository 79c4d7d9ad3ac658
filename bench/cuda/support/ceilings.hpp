// What the card can do at most.
#pragma once

#include <vector>

#include "cuda/support/device.hpp"

namespace bench::gpu {

/// Ways to copy within the device that read and write `bytes` in all.
std::vector<task> copies(std::size_t bytes);

/// f32 operations a second, of a kernel that does nothing but FMAs. Measured once.
double fma_peak();

}  // namespace bench::gpu
