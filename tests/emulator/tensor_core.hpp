// A warp's matrix product on a tensor core, as the conclusion of a meeting.
#pragma once

#include "emulator.hpp"

namespace emulator {

/// What each lane offers: its registers of C (16 x 8), A and B, in the layouts of PTX's `mma`.
struct fragments {
  float* c;
  const unsigned* a;
  const unsigned* b;
};

// Each adds A B to C. Like a tensor core, it rounds its sums towards zero.
void multiply_tf32(const offer* offers);
void multiply_bf16(const offer* offers);
void multiply_f16(const offer* offers);

}  // namespace emulator
