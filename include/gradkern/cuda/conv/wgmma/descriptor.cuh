// How `wgmma` finds a matrix in shared memory.
//
// A *cell* is 32, 64 or 128 bytes of one position's channels. TMA lays cells side by side, and
// swizzles their 16-byte packets so that any 8 neighbouring cells fill all banks. The swizzle is a
// function of the address alone, and `wgmma` applies the same one. So a matrix may start at any
// cell, and a tap is only an offset in a descriptor.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gradkern/cuda/queue.cuh"

namespace gradkern::detail::gpu::wgmma {

inline constexpr int warpgroup_size = 4 * warp_size;
inline constexpr int fragment_rows = 64;     // of the product that a warpgroup computes
inline constexpr int step_bytes = 32;        // the depth of one instruction
inline constexpr int swizzle_period = 1024;  // in bytes, and so the alignment of a patch

/// Where the byte that would be at `address` lies, among cells of this size.
GRADKERN_HOST_DEVICE constexpr unsigned swizzled(unsigned address, int cell_bytes) {
  return address ^ (address >> 3 & static_cast<unsigned>(cell_bytes - 16));
}

/// A matrix is made of *octets*: 8 neighbouring cells, or 8 packets of packed weights.
///
///                        `octet_pitch` parts      `atom_pitch` parts
///   depth contiguous     rows 8 i and 8 i + 8     the two packets of a step, if not swizzled
///   transposed           positions 0 and 8        one cell's worth of rows from the next
class descriptor {
 public:
  descriptor() = default;
  /// All in bytes. `cell_bytes` is 0 for no swizzle.
  GRADKERN_HOST_DEVICE constexpr descriptor(int start, int atom_pitch, int octet_pitch,
                                            int cell_bytes)
      : low_(static_cast<unsigned>(start / 16 | atom_pitch / 16 << 16)),
        high_(static_cast<unsigned>(octet_pitch / 16) | swizzle_code(cell_bytes) << 30) {}

  /// The bits for the matrix that starts so many 16-byte packets later.
  GRADKERN_HOST_DEVICE constexpr std::uint64_t after(unsigned packets) const {
    return std::uint64_t{high_} << 32 | (low_ + packets);
  }

 private:
  GRADKERN_HOST_DEVICE static constexpr unsigned swizzle_code(int cell_bytes) {
    return cell_bytes == 128 ? 1 : cell_bytes == 64 ? 2 : cell_bytes == 32 ? 3 : 0;
  }

  unsigned low_ = 0, high_ = 0;
};

/// Shared memory gives 128 bytes a cycle, and an instruction reads both its matrices from there.
constexpr double reading_cycles(int columns) {
  return (fragment_rows + columns) * step_bytes / 128.0;
}
/// Below 64 columns, that takes longer than the product itself.
constexpr double product_cycles(int columns) {
  return std::max(columns / 2.0, reading_cycles(columns));
}

}  // namespace gradkern::detail::gpu::wgmma
