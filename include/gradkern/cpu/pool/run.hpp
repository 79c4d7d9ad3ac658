// Max pooling on the CPU: chooses a kernel, and shares the problem among threads.
//
//   windows                                  kernel
//   halve the width, and perhaps the height  pairs.hpp: one pass, in registers
//     and the depth, with no padding
//   small, with no gaps, in channels-last    small_windows.hpp: each window, in registers
//   3x3, stride 1 or 2, in channels-first    three_by_three.hpp: down columns, in registers
//   any others                               separable.hpp: an axis at a time, on tiles in L2
//   too large for any tile                   direct.hpp: each window is scanned in turn
//
// The pair kernel also needs the channels or the output's width to be contiguous. The first two
// need dx to have the strides of x, and the indices those of y. All find winners through
// argmax.hpp.
//
// The backward from x finds the winners again with the same kernels. The first two write dx in
// whole vectors. Every other backward (sinks.hpp, by_indices.hpp) adds gradients one at a time, in
// a fixed order. Where windows may overlap, one thread owns each (n, c) volume, so sums need no
// atomics and do not depend on the threads, but no more threads can work than there are volumes.
#pragma once

#include <algorithm>
#include <cstddef>

#include "gradkern/cpu/pool/bands.hpp"
#include "gradkern/cpu/pool/by_indices.hpp"
#include "gradkern/cpu/pool/pairs.hpp"
#include "gradkern/cpu/pool/sinks.hpp"
#include "gradkern/cpu/pool/small_windows.hpp"
#include "gradkern/cpu/pool/tile_runner.hpp"
#include "gradkern/cpu/threads.hpp"

namespace gradkern::detail {
namespace pooling {

template <class T, class U>
team team_for(const char* operation, const cpu& on, const volume<T>& in, const volume<U>& out) {
  return {operation, on, (in.size() + out.size()) / grain};
}

/// Calls `body(n, channels, part, worker)` for each of `parts` parts of each block of channels.
template <class T, class Body>
void for_each_block(const team& threads, const volume<T>& v, index_t block, index_t parts,
                    const Body& body) {
  const index_t blocks = ceil_div(v.sizes[1], block);
  threads.for_each(v.sizes[0] * blocks * parts, [&](index_t task, int worker) {
    body(task / parts / blocks, piece(task / parts % blocks, block, v.sizes[1]), task % parts,
         worker);
  });
}

/// Shrinks a block of channels until every thread has one. A volume's additions must stay with one
/// thread, so this is the only way to make more tasks, and it changes no sum. Where channels are
/// innermost, blocks stay whole cache lines, so that no two threads write the same line.
template <class T>
index_t block_for_additions(const team& threads, const volume<T>& dx, index_t block) {
  const index_t unit = dx.strides[1] == 1 ? index_t{cache_line / sizeof(T)} : 1;
  const index_t wanted = ceil_div(threads.size(), std::max<index_t>(dx.sizes[0], 1));
  return std::min(block, even_piece(dx.sizes[1], ceil_div(dx.sizes[1], wanted), unit));
}

/// A label shares the width of a lane, which bounds how far apart the cells of one window may lie.
template <class T, class Arch>
void check_labels_fit(const char* operation, const window_grid& g) {
  constexpr index_t most = vector_argmax<typename simd<T, Arch>::batch>::last_label;
  const index_t apart = positions_apart(g, {1, 1, 1});
  if (apart > most) {
    refuse(operation, "the first and last cells of a window lie ", apart, " positions apart, but ",
           dtype_traits<T>::name, " on the cpu back end allows ", most);
  }
}

/// Runs the kernel of small windows on a tile. False if a given index lies outside its window.
template <class Arch, small_pass Pass, class T>
bool pool_small_windows(const window_grid& g, volume_layout in, volume_layout out,
                        const small_operands<T>& operands, const pool_tile& t) {
  bool all_inside = true;
  for_each_window_stretch(g, in, out, t, [&](const window_stretch& s) {
    all_inside = all_inside && small_windows<T, Arch, Pass>::run(operands, s, t.channels.size());
  });
  return all_inside;
}

/// The same for a backward pass over some channels of one sample, whose sums stay in dx.
template <class Arch, small_pass Pass, class T>
bool add_in_small_windows(const window_grid& g, const volume<const T>& dy, const volume<T>& dx,
                          const small_operands<T>& operands, index_t n, interval channels) {
  clear_unread(g, dx, n, channels);
  return pool_small_windows<Arch, Pass>(
      g, dx, dy, operands, {n, channels, {{{0, g.out[0]}, {0, g.out[1]}, {0, g.out[2]}}}});
}

template <class Arch, class T>
void forward_in_small_windows(const pool_forward<T>& p, const window_grid& g, const team& threads) {
  const small_operands<T> operands{
      .x = p.x.data, .y = p.y.data, .indices = p.indices ? p.indices->data : nullptr};
  constexpr index_t longest = 256;  // outputs of a row in one task
  const index_t pieces = ceil_div(g.out[2], longest);
  for_each_block(
      threads, p.y, p.y.sizes[1], g.out[0] * g.out[1] * pieces,
      [&](index_t n, interval channels, index_t part, int /*worker*/) {
        const index_t d = part / pieces / g.out[1];
        const index_t h = part / pieces % g.out[1];
        const pool_tile t{
            n, channels, {{{d, d + 1}, {h, h + 1}, piece(part % pieces, longest, g.out[2])}}};
        p.indices ? pool_small_windows<Arch, small_pass::indices>(g, p.x, p.y, operands, t)
                  : pool_small_windows<Arch, small_pass::values>(g, p.x, p.y, operands, t);
      });
}

template <class Arch, class T, class Sink>
void forward_in_tiles(const cpu& on, const pool_forward<T>& p, const window_grid& g,
                      const team& threads, const Sink& sink) {
  const tile_plan<accumulator_t<T>, Arch> planned(g, p.x);
  scratch_layout layout;
  const tile_runner<T, Arch> runner(planned, p.x, threads.size(), layout);
  with_scratch(p.operation, on, layout, [&](const scratch& memory) {
    for_each_block(
        threads, p.y, planned.block, planned.regions(planned.all()),
        [&](index_t n, interval channels, index_t region, int worker) {
          runner.run({n, channels, planned.region(planned.all(), region)}, sink, memory, worker);
        });
  });
}

template <class Arch, class T>
void forward(const cpu& on, const pool_forward<T>& p) {
  const window_grid g{p.axes, p.x.extent(), p.y.extent()};
  if (p.indices) check_labels_fit<T, Arch>(p.operation, g);
  const team threads = team_for(p.operation, on, p.x, p.y);
  const std::size_t lane_axis = pair_lane_axis(g, p.x, p.y, simd<T, Arch>::lanes);
  const bool alike = !p.indices || p.indices->strides == p.y.strides;
  if (alike && lane_axis != 0) {
    return with_scratch(p.operation, on, {}, [&](const scratch& /*memory*/) {
      if (p.y.size() == 0) return;
      const pair_sheets sheets(g, p.x, p.y, lane_axis);
      const pair_operands<T> operands{
          .x = p.x.data, .y = p.y.data, .indices = p.indices ? p.indices->data : nullptr};
      threads.for_each(sheets.size(), [&](index_t sheet, int /*worker*/) {
        if (p.indices) return pool_sheet<Arch, pair_pass::indices>(operands, sheets, sheet);
        pool_sheet<Arch, pair_pass::values>(operands, sheets, sheet);
      });
    });
  }
  if (alike && takes_small_windows(g, p.x, p.y, simd<T, Arch>::lanes)) {
    return with_scratch(p.operation, on, {}, [&](const scratch& /*memory*/) {
      forward_in_small_windows<Arch>(p, g, threads);
    });
  }
  const value_sink<T, Arch> values{p.y};
  if (!p.indices) return forward_in_tiles<Arch>(on, p, g, threads, values);
  forward_in_tiles<Arch>(on, p, g, threads, index_sink<T, Arch>{values, *p.indices});
}

template <class Arch, class T>
void backward_in_tiles(const cpu& on, const pool_backward_from_input<T>& p, const window_grid& g,
                       const team& threads) {
  const tile_plan<accumulator_t<T>, Arch> planned(g, p.x);
  scratch_layout layout;
  const tile_runner<T, Arch> runner(planned, p.x, threads.size(), layout);
  const gradient_bands<T, Arch> bands(p.dx, planned.block, threads.size(), layout);
  with_scratch(p.operation, on, layout, [&](const scratch& memory) {
    if (p.dx.size() == 0) return;
    for_each_block(
        threads, p.dx, block_for_additions(threads, p.dx, planned.block), 1,
        [&](index_t n, interval channels, index_t /*part*/, int worker) {
          bands.for_each(n, channels, memory, worker, [&](const gradient_sums<T>& sums) {
            const adding_sink<T, Arch> sink{p.dy, sums};
            const spatial<interval> outputs = outputs_over(g, sums.band);
            for (index_t i = 0, regions = planned.regions(outputs); i < regions; ++i) {
              runner.run({n, channels, planned.region(outputs, i)}, sink, memory, worker);
            }
          });
        });
  });
}

template <class Arch, class T>
void backward(const cpu& on, const pool_backward_from_input<T>& p) {
  const window_grid g{p.axes, p.x.extent(), p.dy.extent()};
  check_labels_fit<T, Arch>(p.operation, g);
  const team threads = team_for(p.operation, on, p.x, p.dy);
  const std::size_t lane_axis = pair_lane_axis(g, p.x, p.dy, simd<T, Arch>::lanes);
  const bool alike = p.dx.strides == p.x.strides;
  const index_t block = block_for_additions(threads, p.dx, p.dx.sizes[1]);
  if constexpr (std::is_same_v<T, accumulator_t<T>>) {
    if (alike && lane_axis == 0 && takes_small_windows(g, p.x, p.dy, simd<T, Arch>::lanes)) {
      return with_scratch(p.operation, on, {}, [&](const scratch& /*memory*/) {
        for_each_block(threads, p.dx, block, 1,
                       [&](index_t n, interval channels, index_t /*part*/, int /*worker*/) {
                         add_in_small_windows<Arch, small_pass::gradient_from_x, T>(
                             g, p.dy, p.dx, {.x = p.x.data, .dy = p.dy.data, .dx = p.dx.data}, n,
                             channels);
                       });
      });
    }
  }
  if (!alike || lane_axis == 0) return backward_in_tiles<Arch>(on, p, g, threads);
  with_scratch(p.operation, on, {}, [&](const scratch& /*memory*/) {
    if (p.dx.size() == 0) return;
    const pair_sheets sheets(g, p.x, p.dy, lane_axis);
    threads.for_each(sheets.size(), [&](index_t sheet, int /*worker*/) {
      pool_sheet<Arch, pair_pass::gradient, T>({.x = p.x.data, .dy = p.dy.data, .dx = p.dx.data},
                                               sheets, sheet);
    });
    if (p.dx.positions() == p.dy.positions() * 2 * sheets.window_rows()) return;
    for_each_block(threads, p.dx, block, 1,
                   [&](index_t n, interval channels, index_t /*part*/, int /*worker*/) {
                     clear_unread(g, p.dx, n, channels);
                   });
  });
}

template <class Arch, class T>
void backward(const cpu& on, const pool_backward_from_indices<T>& p) {
  const window_grid g{p.axes, p.dx.extent(), p.dy.extent()};
  const team threads = team_for(p.operation, on, p.dx, p.dy);
  // A forward's indices lie in their windows. If one does not, the general scatter starts again.
  // Both add in the same order, so it does not matter which channels share a task.
  const auto add_in_windows = [&](index_t n, interval channels) {
    if constexpr (std::is_same_v<T, accumulator_t<T>>) {
      return p.indices.strides == p.dy.strides &&
             takes_small_windows(g, p.dx, p.dy, simd<T, Arch>::lanes) &&
             add_in_small_windows<Arch, small_pass::gradient_from_indices, T>(
                 g, p.dy, p.dx, {.given_indices = p.indices.data, .dy = p.dy.data, .dx = p.dx.data},
                 n, channels);
    } else {
      return false;
    }
  };
  // Sums in scratch take few channels at a time, so that a band holds many positions.
  const index_t side_by_side =
      gradient_bands<T, Arch>::in_place(p.dx) ? max_extent : index_t{cache_line / sizeof(T)};
  const index_t most =
      p.dx.strides[1] == 1 ? side_by_side : grain / 4 / std::max<index_t>(p.dx.positions(), 1);
  const index_t block = std::max<index_t>(std::min(most, p.dx.sizes[1]), 1);
  scratch_layout layout;
  const gradient_bands<T, Arch> bands(p.dx, block, threads.size(), layout);
  with_scratch(p.operation, on, layout, [&](const scratch& memory) {
    if (p.dx.size() == 0) return;
    for_each_block(threads, p.dx, block_for_additions(threads, p.dx, block), 1,
                   [&](index_t n, interval channels, index_t /*part*/, int worker) {
                     if (add_in_windows(n, channels)) return;
                     index_scatter<T> gradients(p, n, channels, bands.has_several_bands());
                     bands.for_each(n, channels, memory, worker,
                                    [&](const gradient_sums<T>& sums) { gradients.add_to(sums); });
                   });
  });
}

}  // namespace pooling

template <class T>
void run(const cpu& on, const pool_forward<T>& p) {
  pooling::forward<native_arch>(on, p);
}

template <class T>
void run(const cpu& on, const pool_backward_from_input<T>& p) {
  pooling::backward<native_arch>(on, p);
}

template <class T>
void run(const cpu& on, const pool_backward_from_indices<T>& p) {
  pooling::backward<native_arch>(on, p);
}

}  // namespace gradkern::detail
