// The limits of the hardware, measured on all of OpenMP's threads.
#pragma once

#include <string>

#include "support/contender.hpp"

namespace bench {

/// f32 operations a second, a fused multiply-add counting as two.
double measure_fma_peak();

/// A task that only reads and writes so many bytes, in order, in buffers of its own.
task streaming(index_t read_bytes, index_t written_bytes);

/// product = a * b, element by element.
void multiply(const float* a, const float* b, float* product, index_t count);

/// The instruction set that gradkern was compiled for.
std::string instruction_set();

}  // namespace bench
