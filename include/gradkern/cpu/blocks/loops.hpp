// The fewest nested loops that visit a strided block.
#pragma once

#include <array>
#include <cstddef>
#include <cstdlib>

#include "gradkern/core/integer.hpp"

namespace gradkern::detail {

/// A loop that reads and writes, with its step on each side.
struct loop {
  index_t count = 1;
  index_t from = 0;
  index_t to = 0;

  /// Merges the loop around this one into it, if one loop can do the work of both. Returns whether
  /// it did.
  constexpr bool absorb(const loop& outer) {
    if (count == 1) {
      *this = outer;
    } else if (outer.from == from * count && outer.to == to * count) {
      count *= outer.count;
    } else {
      return false;
    }
    return true;
  }
};

/// The loops of a copy, innermost first: as few as can be, in the order of the written memory.
[[gnu::noinline]] inline std::array<loop, 5> copy_loops(const std::array<index_t, 5>& sizes,
                                                        const std::array<index_t, 5>& from,
                                                        const std::array<index_t, 5>& to) {
  std::array<loop, 5> sorted{};
  std::size_t count = 0;
  for (std::size_t axis = 0; axis < 5; ++axis) {
    if (sizes[axis] == 1) continue;
    std::size_t at = count++;
    for (; at > 0 && std::abs(sorted[at - 1].to) > std::abs(to[axis]); --at) {
      sorted[at] = sorted[at - 1];
    }
    sorted[at] = {sizes[axis], from[axis], to[axis]};
  }
  std::array<loop, 5> merged{sorted[0]};
  for (std::size_t i = 1, last = 0; i < count; ++i) {
    if (!merged[last].absorb(sorted[i])) merged[++last] = sorted[i];
  }
  return merged;
}

}  // namespace gradkern::detail
