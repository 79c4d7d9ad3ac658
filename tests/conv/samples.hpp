// Layers that between them reach every engine, and the ways to run each one.
#pragma once

#include <vector>

#include "conv/compute.hpp"

namespace test {

/// The relative L2 error that convolution promises.
template <class T>
inline constexpr double accuracy = sizeof(T) == 4 ? 5e-6 : 1e-13;

/// Small enough for the reference.
std::vector<layer> small_layers();

/// Large enough for several tasks, boxes, channel blocks and chunks.
std::vector<layer> large_layers();

/// Kernels that span an axis or have thousands of taps, few positions, and large strides.
std::vector<layer> unusual_layers();

/// The library's own choice and each engine that admits the pass, in both dense layouts.
std::vector<method> methods_for(const layer& l, pass which);

}  // namespace test
