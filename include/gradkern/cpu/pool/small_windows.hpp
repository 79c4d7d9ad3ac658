// The kernel for small windows that leave no gaps, on channels-last tensors.
//
//   for each output, and each few vectors of its channels:
//     find the winners, by scanning the window in x or by loading their indices
//     store y and the indices; or, for each cell of the window, add dy to dx where that cell won
//
// There is no scratch, every tensor is walked in order, and L1 or L2 holds the rows that windows
// share. The first window to reach a cell of dx overwrites it, so that dx needs no clearing.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "gradkern/core/aligned_buffer.hpp"
#include "gradkern/core/callback.hpp"
#include "gradkern/cpu/pool/argmax.hpp"
#include "gradkern/cpu/pool/windows.hpp"

namespace gradkern::detail::pooling {

/// Beyond this, taking one axis at a time is faster.
inline constexpr index_t most_small_taps = 25;

/// Whether the kernel applies, where `in` has the shape of x and `out` that of y.
inline bool takes_small_windows(const window_grid& g, volume_layout in, volume_layout out,
                                index_t lanes) {
  index_t taps = 1;
  for (std::size_t a = 0; a < 3; ++a) {
    if (!meets_input_densely(g, a) || g.axes[a].stride > g.axes[a].kernel) return false;
    taps *= g.axes[a].kernel;
  }
  return taps <= most_small_taps && in.strides[1] == 1 && out.strides[1] == 1 &&
         2 * in.sizes[1] >= lanes && has_short_positions(g);
}

enum class small_pass { values, indices, gradient_from_x, gradient_from_indices };

/// The operands of a pass. x and dx share the strides of `in`, and the others those of `out`.
template <class T>
struct small_operands {
  const T* x = nullptr;
  T* y = nullptr;
  index_t* indices = nullptr;
  const index_t* given_indices = nullptr;
  const T* dy = nullptr;
  T* dx = nullptr;
};

/// Outputs of one row whose windows differ only by a shift.
struct window_stretch {
  struct step {
    index_t in, out, position;
  };
  step first, next;  // to the first window's first cell, and from each window to the next
  index_t windows;
  index_t tensor_size;  // of x
  std::size_t cells = 0;
  std::uint32_t fresh = 0;  // a bit for each cell that no earlier window reaches
  /// From a window's first cell to each of its cells, in elements of x and in positions.
  std::array<index_t, most_small_taps> offsets;
  std::array<std::int32_t, most_small_taps> labels;
};

/// Calls `visit` for the stretches of a tile, in row-major order.
[[gnu::noinline]] inline void for_each_window_stretch(const window_grid& g, volume_layout in,
                                                      volume_layout out, const pool_tile& t,
                                                      callback<void(const window_stretch&)> visit) {
  const auto offset = [&](volume_layout v, index_t d, index_t h, index_t w) {
    return t.n * v.strides[0] + t.channels.begin + d * v.strides[2] + h * v.strides[3] +
           w * v.strides[4];
  };
  // The first of the `taps` of output `o` whose cell the output before does not reach.
  const auto first_fresh = [&](std::size_t a, index_t o, const tap_run& taps) {
    return o == 0 ? 0 : g.axes[a].input_at(o - 1, 0) + g.axes[a].kernel - taps.first;
  };
  const auto visit_stretch = [&](index_t d, index_t h, interval w, const tap_run& width) {
    const tap_run depth(g.axes[0], d, g.in[0]);
    const tap_run height(g.axes[1], h, g.in[1]);
    const spatial<index_t> fresh{first_fresh(0, d, depth), first_fresh(1, h, height),
                                 first_fresh(2, w.begin, width)};
    window_stretch s;
    s.first = {offset(in, depth.first, height.first, width.first), offset(out, d, h, w.begin),
               position_of(g, depth.first, height.first, width.first)};
    s.next = {g.axes[2].stride * in.strides[4], out.strides[4], g.axes[2].stride};
    s.windows = w.size();
    s.tensor_size = in.sizes[0] * in.sizes[1] * g.in[0] * g.in[1] * g.in[2];
    for (index_t i = 0; i < depth.count; ++i) {
      for (index_t j = 0; j < height.count; ++j) {
        for (index_t k = 0; k < width.count; ++k, ++s.cells) {
          s.offsets[s.cells] = i * in.strides[2] + j * in.strides[3] + k * in.strides[4];
          s.labels[s.cells] = static_cast<std::int32_t>(position_of(g, i, j, k));
          if (i >= fresh[0] && j >= fresh[1] && k >= fresh[2]) s.fresh |= 1U << s.cells;
        }
      }
    }
    visit(s);
  };
  for (index_t d = t.cells[0].begin; d < t.cells[0].end; ++d) {
    for (index_t h = t.cells[1].begin; h < t.cells[1].end; ++h) {
      // All cells of a row's first window are fresh along the width, so it goes alone.
      for (const interval part : {interval{0, 1}, interval{1, g.out[2]}}) {
        for_each_stretch(g.axes[2], intersect(part, t.cells[2]), g.in[2],
                         [&](interval w, const tap_run& taps) { visit_stretch(d, h, w, taps); });
      }
    }
  }
}

template <class T, class Arch, small_pass Pass>
class small_windows {
  using batch = typename simd<T, Arch>::batch;
  using argmax = vector_argmax<batch>;
  using labels = typename argmax::labels;
  using step = window_stretch::step;
  static constexpr index_t lanes = batch::size;
  /// Each cell's comparison waits for the last, so this many vectors go side by side.
  static constexpr int side_by_side = 4;
  static constexpr bool is_forward = Pass == small_pass::values || Pass == small_pass::indices;
  /// A larger x, with its dx, seldom stays in L3. On a smaller one, prefetching only costs time.
  static constexpr index_t most_cached =
      (is_forward ? 2 : 1) * arch_traits<Arch>::l3_bytes / index_t{sizeof(T)};

 public:
  /// Returns false if a given index lies outside its window, whose gradient it then leaves out.
  /// The operands come by value because a vector store may alias anything that is not local.
  [[gnu::noinline]] static bool run(const small_operands<T> on, const window_stretch& s,
                                    index_t channels) {
    bool all_inside = true;
    step at = s.first;
    for (index_t window = 0; window < s.windows; ++window) {
      if (s.tensor_size > most_cached) prefetch_after(on, s, at, channels);
      index_t c = 0;
      for (; c + side_by_side * lanes <= channels; c += side_by_side * lanes) {
        all_inside &= run_vectors<side_by_side>(on, s, {at.in + c, at.out + c, at.position}, lanes);
      }
      for (; c < channels; c += lanes) {
        all_inside &= run_vectors<1>(on, s, {at.in + c, at.out + c, at.position},
                                     std::min(lanes, channels - c));
      }
      at = {at.in + s.next.in, at.out + s.next.out, at.position + s.next.position};
    }
    return all_inside;
  }

 private:
  /// Prefetches a little beyond a window's output, and beyond each cell that it is first to reach.
  GRADKERN_INLINE static void prefetch_after(const small_operands<T>& on, const window_stretch& s,
                                             step at, index_t channels) {
    constexpr std::uintptr_t distance = 2048;
    const auto fetch = [&](const auto* first) GRADKERN_INLINE {
      const auto end = reinterpret_cast<std::uintptr_t>(first + channels);
      for (auto line = reinterpret_cast<std::uintptr_t>(first); line < end; line += cache_line)
        prefetch<2>(line + distance);
    };
    for (std::uint32_t fresh = s.fresh; fresh != 0; fresh &= fresh - 1) {
      const index_t cell = at.in + s.offsets[static_cast<std::size_t>(std::countr_zero(fresh))];
      if constexpr (Pass != small_pass::gradient_from_indices) fetch(on.x + cell);
      if constexpr (!is_forward) fetch(on.dx + cell);
    }
    fetch((is_forward ? on.y : on.dy) + at.out);
    if constexpr (Pass == small_pass::indices) fetch(on.indices + at.out);
    if constexpr (Pass == small_pass::gradient_from_indices) fetch(on.given_indices + at.out);
  }

  /// One window of some vectors, each of `count` channels.
  template <int Vectors>
  GRADKERN_INLINE static bool run_vectors(const small_operands<T>& on, const window_stretch& s,
                                          step at, index_t count) {
    const contiguous_strip<T, Arch, (Vectors > 1 ? strip_fill::whole : strip_fill::unknown)> io(
        count);
    argmax winners[std::size_t{Vectors}];
    if constexpr (Pass == small_pass::gradient_from_indices) {
      GRADKERN_UNROLL (v, Vectors)
        winners[v].load_indices(on.given_indices + at.out + v * lanes, count, at.position);
    } else {
      scan(winners, io, on.x + at.in, s, count);
    }
    if constexpr (is_forward) {
      GRADKERN_UNROLL (v, Vectors) {
        io.store(on.y + at.out + v * lanes, winners[v].value);
        if constexpr (Pass == small_pass::indices)
          winners[v].store_indices(on.indices + at.out + v * lanes, 1, count, at.position);
      }
      return true;
    } else {
      return add_gradients(winners, io, on.dy + at.out, on.dx + at.in, s);
    }
  }

  /// Scans as if there were no NaN, while a sum of the cells watches for one.
  template <int Vectors, class Strip>
  GRADKERN_INLINE static void scan(argmax (&winners)[Vectors], const Strip& io, const T* x,
                                   const window_stretch& s, index_t count) {
    batch sums[std::size_t{Vectors}];
    GRADKERN_UNROLL (v, Vectors) {
      sums[v] = io.load(x + v * lanes);
      winners[v] = {sums[v], argmax::broadcast(0)};
    }
    for (std::size_t cell = 1; cell < s.cells; ++cell) {
      const labels label = argmax::broadcast(s.labels[cell]);
      const T* from = x + s.offsets[cell];
      GRADKERN_UNROLL (v, Vectors) {
        const batch value = in_register(io.load(from + v * lanes));
        winners[v].update_without_nan({value, label});
        sums[v] += value;
      }
    }
    GRADKERN_UNROLL (v, Vectors - 1) sums[0] += sums[v + 1];
    if (xsimd::any(xsimd::isnan(sums[0]))) [[unlikely]] {
      GRADKERN_UNROLL (v, Vectors) winners[v] = scan_with_nan(x + v * lanes, s, count);
    }
  }

  [[gnu::noinline]] static argmax scan_with_nan(const T* x, const window_stretch& s,
                                                index_t count) {
    argmax winners{batch(argmax::lowest), argmax::broadcast(0)};
    for (std::size_t cell = 0; cell < s.cells; ++cell) {
      winners.update(
          {simd<T, Arch>::load(x + s.offsets[cell], count), argmax::broadcast(s.labels[cell])});
    }
    return winners;
  }

  template <int Vectors, class Strip>
  GRADKERN_INLINE static bool add_gradients(argmax (&winners)[Vectors], const Strip& io,
                                            const T* dy, T* dx, const window_stretch& s) {
    // GCC would compare twice to blend in a zero that it can see.
    const labels done = in_register(argmax::broadcast(0));
    batch gradients[std::size_t{Vectors}];
    GRADKERN_UNROLL (v, Vectors) gradients[v] = io.load(dy + v * lanes);
    const std::size_t cells = s.cells;
    std::uint32_t fresh = s.fresh;
    for (std::size_t cell = 0; cell < cells; ++cell, fresh >>= 1) {
      T* to = dx + s.offsets[cell];
      const index_t label = s.labels[cell];
      batch sums[std::size_t{Vectors}];
      GRADKERN_UNROLL (v, Vectors) sums[v] = T{};
      if ((fresh & 1) == 0) {
        GRADKERN_UNROLL (v, Vectors) sums[v] = io.load(to + v * lanes);
      }
      GRADKERN_UNROLL (v, Vectors) {
        io.store(to + v * lanes, winners[v].add_gradient(label, gradients[v], sums[v], done));
      }
    }
    labels left = winners[0].label;
    GRADKERN_UNROLL (v, Vectors - 1) left = left | winners[v + 1].label;
    return Pass == small_pass::gradient_from_x || xsimd::all(left == done);
  }
};

}  // namespace gradkern::detail::pooling
