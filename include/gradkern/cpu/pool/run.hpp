// Shares a pooling problem among threads.
#pragma once

#include <algorithm>
#include <limits>

#include "gradkern/cpu/pool/by_indices.hpp"
#include "gradkern/cpu/pool/sinks.hpp"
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

/// Additions need one owner for each whole volume, so only smaller blocks of channels can feed more
/// threads. That changes no sum. Blocks stay whole cache lines where channels are innermost.
template <class T>
index_t block_for_additions(const team& threads, const volume<T>& dx, index_t block) {
  const index_t unit = dx.strides[1] == 1 ? index_t{cache_line / sizeof(T)} : 1;
  const index_t wanted = ceil_div(threads.size(), std::max<index_t>(dx.sizes[0], 1));
  return std::min(block, even_piece(dx.sizes[1], ceil_div(dx.sizes[1], wanted), unit));
}

template <class T, class Arch>
void check_labels_fit(const char* operation, const geometry& g) {
  constexpr index_t most = std::numeric_limits<typename maxima<T, Arch>::label_type>::max() / 2;
  const index_t apart =
      ((reach(g, 0, 1) - 1) * g.in[1] + reach(g, 1, 1) - 1) * g.in[2] + reach(g, 2, 1) - 1;
  if (apart > most) {
    refuse(operation, "the first and last cells of a window lie ", apart, " positions apart, but ",
           dtype_traits<T>::name, " on the cpu back end allows ", most);
  }
}

template <class Arch, class T, class Sink>
void forward(const cpu& on, const pool_forward<T>& p, const Sink& sink) {
  const plan<T, Arch> planned({p.axes, p.x.extent(), p.y.extent()}, p.x, p.x.strides[4] == 1);
  if constexpr (Sink::labelled) check_labels_fit<T, Arch>(p.operation, planned.g);
  const team threads = team_for(p.operation, on, p.x, p.y);
  const tile_runner<T, Arch> runner(planned, p.x, threads.size());
  with_scratch(p.operation, on, runner.layout(), [&](const scratch& memory) {
    for_each_block(threads, p.y, planned.block, planned.regions(),
                   [&](index_t n, interval channels, index_t region, int worker) {
                     runner.run({n, channels, planned.region(region)}, sink, memory, worker);
                   });
  });
}

/// Zeros the cells of dx that windows which do not overlap leave out: those past the last window,
/// or all of them where windows have gaps.
template <class T>
void clear_unread(const geometry& g, const volume<T>& dx, index_t n, interval channels) {
  tile rest{n, channels, {{{0, g.in[0]}, {0, g.in[1]}, {0, g.in[2]}}}};
  for (std::size_t a = 0; a < 3; ++a) {
    const window_axis& axis = g.axes[a];
    const bool gaps = axis.span() > axis.kernel || (g.out[a] > 1 && axis.stride > axis.kernel);
    const index_t read = gaps ? 0 : inputs_under(axis, {0, g.out[a]}, g.in[a]).size();
    rest.cells[a] = {read, g.in[a]};
    clear(dx, rest);
    rest.cells[a] = {0, read};
  }
}

template <class Arch, class T>
void backward(const cpu& on, const pool_backward_from_input<T>& p) {
  const plan<T, Arch> planned({p.axes, p.x.extent(), p.dy.extent()}, p.x,
                              p.x.strides[4] == 1 && p.dx.strides[4] == 1);
  check_labels_fit<T, Arch>(p.operation, planned.g);
  const team threads = team_for(p.operation, on, p.x, p.dy);
  const tile_runner<T, Arch> runner(planned, p.x, threads.size());
  with_scratch(p.operation, on, runner.layout(), [&](const scratch& memory) {
    if (p.dx.size() == 0) return;
    if (!planned.separable() && !overlaps(planned.g)) {
      for_each_block(threads, p.dx, planned.block, 1,
                     [&](index_t n, interval channels, index_t /*part*/, int /*worker*/) {
                       clear_unread(planned.g, p.dx, n, channels);
                     });
      for_each_block(threads, p.dx, planned.block, planned.regions(),
                     [&](index_t n, interval channels, index_t region, int /*worker*/) {
                       runner.run_one_pass({n, channels, planned.region(region)},
                                           spreading_sink<T, Arch>{p.dy, p.dx});
                     });
      return;
    }
    const adding_sink<T, Arch> sink{p.dy, gradient_cells<T>(p.dx)};
    for_each_block(threads, p.dx, block_for_additions(threads, p.dx, planned.block), 1,
                   [&](index_t n, interval channels, index_t /*part*/, int worker) {
                     for (index_t region = 0; region < planned.regions(); ++region) {
                       runner.run({n, channels, planned.region(region)}, sink, memory, worker);
                     }
                   });
  });
}

}  // namespace pooling

template <class T>
void run(const cpu& on, const pool_forward<T>& p) {
  const pooling::value_sink<T, native_arch> values{p.y};
  if (!p.indices) return pooling::forward<native_arch>(on, p, values);
  pooling::forward<native_arch>(on, p, pooling::index_sink<T, native_arch>{values, *p.indices});
}

template <class T>
void run(const cpu& on, const pool_backward_from_input<T>& p) {
  pooling::backward<native_arch>(on, p);
}

template <class T>
void run(const cpu& on, const pool_backward_from_indices<T>& p) {
  const team threads = pooling::team_for(p.operation, on, p.dx, p.dy);
  with_scratch(p.operation, on, {}, [&](const scratch& /*memory*/) {
    if (p.dx.size() == 0) return;
    const index_t most =
        p.dx.strides[1] == 1 ? p.dx.sizes[1] : ceil_div(pooling::grain / 4, p.dx.positions());
    pooling::for_each_block(threads, p.dx, pooling::block_for_additions(threads, p.dx, most), 1,
                            [&](index_t n, interval channels, index_t /*part*/, int /*worker*/) {
                              pooling::indexed_block<T>(p, n, channels).run();
                            });
  });
}

}  // namespace gradkern::detail
