// Moves a block between any two layouts and dtypes. Kernels meet awkward tensors only through
// this, one cache-sized block at a time.
#pragma once

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "gradkern/core/window.hpp"
#include "gradkern/cpu/conv/finish.hpp"
#include "gradkern/cpu/simd.hpp"

namespace gradkern::detail {

/// A loop that reads and writes, with its step on each side.
struct loop {
  index_t count = 1;
  index_t from = 0;
  index_t to = 0;
};

/// The loops of a copy, innermost first: as few as can be, in the order of the written memory.
inline std::array<loop, 5> copy_loops(const std::array<index_t, 5>& sizes,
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
    loop& inner = merged[last];
    if (sorted[i].from == inner.from * inner.count && sorted[i].to == inner.to * inner.count) {
      inner.count *= sorted[i].count;
    } else {
      merged[++last] = sorted[i];
    }
  }
  return merged;
}

template <class From, class To, class Arch>
class block_copier {
  using in = simd<From, Arch>;
  using scalar = typename in::scalar;
  using batch = typename in::batch;
  static constexpr int lanes = in::lanes;

 public:
  static void copy(const volume<const From>& from, const volume<To>& to,
                   const finish<scalar>& last) {
    if (from.size() == 0) return;
    std::array<loop, 5> loops = copy_loops(from.sizes, from.strides, to.strides);
    const auto plane = choose_plane(loops);
    for (index_t i = 0; i < loops[4].count; ++i) {
      for (index_t j = 0; j < loops[3].count; ++j) {
        for (index_t k = 0; k < loops[2].count; ++k) {
          plane(from.data + i * loops[4].from + j * loops[3].from + k * loops[2].from,
                to.data + i * loops[4].to + j * loops[3].to + k * loops[2].to, loops[0], loops[1],
                last);
        }
      }
    }
  }

 private:
  /// Picks the routine for the two inner loops, and moves the loops that it wants there.
  static auto choose_plane(std::array<loop, 5>& loops) {
    const bool writes_rows = loops[0].to == 1 && loops[0].count >= 3;
    if (writes_rows && loops[0].from == 1) return &rows;
    const auto across =
        std::find_if(loops.begin() + 1, loops.end(), [](const loop& l) { return l.from == 1; });
    if (writes_rows && across != loops.end() && across->count >= 3) {
      std::rotate(loops.begin() + 1, across, across + 1);
      return &transposed;
    }
    if (loops[0].count < 4 && loops[0].count < loops[1].count) std::swap(loops[0], loops[1]);
    return &elements;
  }

  static void rows(const From* from, To* to, loop inner, loop outer, finish<scalar> last) {
    const index_t whole = inner.count / lanes * lanes;
    const index_t tail = inner.count - whole;
    for (index_t row = 0; row < outer.count; ++row) {
      const From* source = from + row * outer.from;
      To* target = to + row * outer.to;
      for (index_t i = 0; i < whole; i += lanes) last.store(target + i, in::load(source + i));
      if (tail > 0) last.store(target + whole, in::load(source + whole, tail), tail);
    }
  }

  static void transposed(const From* from, To* to, loop written, loop read, finish<scalar> last) {
    for (index_t j = 0; j < read.count; j += lanes) {
      for (index_t i = 0; i < written.count; i += lanes) {
        const index_t height = std::min<index_t>(written.count - i, lanes);
        const index_t width = std::min<index_t>(read.count - j, lanes);
        const From* source = from + i * written.from + j;
        To* target = to + j * read.to + i;
        batch square[lanes];
        unroll<lanes>([&](auto r) GRADKERN_INLINE {
          square[r] = r < height ? in::load(source + r * written.from, width) : batch(scalar{});
        });
        transpose(square);
        if (height == lanes && !last.changes_values()) {
          unroll<lanes>([&](auto r) GRADKERN_INLINE {
            if (r < width) simd<To, Arch>::store(target + r * read.to, square[r]);
          });
        } else {
          batch spilled[lanes];
          unroll<lanes>([&](auto r) GRADKERN_INLINE { spilled[r] = square[r]; });
          for (index_t r = 0; r < width; ++r) last.store(target + r * read.to, spilled[r], height);
        }
      }
    }
  }

  static void elements(const From* from, To* to, loop inner, loop outer, finish<scalar> last) {
    for (index_t row = 0; row < outer.count; ++row) {
      const From* source = from + row * outer.from;
      To* target = to + row * outer.to;
      for (index_t i = 0; i < inner.count; ++i) {
        last.store(target + i * inner.to, widen(source[i * inner.from]));
      }
    }
  }
};

/// Copies `from` to the cells of `to` that have the same indices.
template <class Arch, class From, class To>
void copy_block(const volume<From>& from, const volume<To>& to,
                const finish<accumulator_t<To>>& last = {}) {
  block_copier<std::remove_const_t<From>, To, Arch>::copy(from, to, last);
}

}  // namespace gradkern::detail
