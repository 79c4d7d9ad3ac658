// Chooses the pooling kernels: tiles where they apply, and else the direct ones.
#pragma once

#include <algorithm>
#include <limits>

#include "gradkern/cuda/pool/direct.cuh"
#include "gradkern/cuda/pool/tiled.cuh"

namespace gradkern::detail::gpu::pooling {

inline launch_shape a_thread_for_each(const quad_order& quads) {
  return {ceil_div(quads.count, direct_threads), direct_threads};
}

/// Calls `body(sliding_windows)`, in `int` if all their numbers fit, and else in `index_t`.
template <class T, class Body>
void with_windows(const spatial<window_axis>& axes, const volume<const T>& in,
                  const volume<const T>& out, bool for_notes, const Body& body) {
  constexpr index_t limit = 1 << 30;
  index_t padded = 1;
  index_t span = 1;
  for (std::size_t a = 0; a < 3; ++a) {
    const window_axis& w = axes[a];
    padded =
        capped_product(padded, in.extent()[a] + w.padding + w.padding_end + w.stride + w.dilation);
    span = capped_product(span, w.span());
  }
  const auto call = [&]<class Index>(Index, bool labels_in_span) {
    const auto axis = [&](std::size_t a) {
      return sliding_axis<Index>(axes[a], in.extent()[a], out.extent()[a]);
    };
    body(sliding_windows<Index>{
        {axis(0), axis(1), axis(2)}, {out.sizes, has_channels_inside(in)}, labels_in_span});
  };
  const bool notes_fit = !for_notes || span <= std::numeric_limits<note<int>>::max();
  if (std::max({padded, in.size(), out.size()}) <= limit && notes_fit) {
    call(int{}, for_notes);
  } else {
    call(index_t{}, false);
  }
}

template <class T, class Index>
void gather(const queue& work, const sliding_windows<Index>& g, const quad<note<Index>>* notes,
            const volume<const T>& dy, const volume<T>& dx) {
  const quad_order inputs(dx.sizes, has_channels_inside(dx));
  work.launch(gather_gradients<T, Index>, a_thread_for_each(inputs), g, inputs, notes, dy, dx);
}

}  // namespace gradkern::detail::gpu::pooling

namespace gradkern::detail {

template <class T>
void run(const cuda& on, const pool_forward<T>& p) {
  namespace pooling = gpu::pooling;
  if (p.y.size() == 0) return;
  const volume<index_t> indices = p.indices.value_or(volume<index_t>{});
  gpu::enqueue(p.operation, on, {}, [&](const gpu::queue& work) {
    if (const auto tiles = pooling::plan_tiles<T>(p.axes, p.x, p.y, indices)) {
      work.launch(pooling::pool_tiles<T>, tiles->launch, *tiles, p.x.data, p.y.data, indices.data);
      return;
    }
    pooling::with_windows<T>(
        p.axes, p.x, p.y, false, [&]<class Index>(const pooling::sliding_windows<Index>& g) {
          work.launch(pooling::scan_windows<T, Index>, pooling::a_thread_for_each(g.outputs), g,
                      p.x, {p.y, indices});
        });
  });
}

template <class T>
void run(const cuda& on, const pool_backward_from_input<T>& p) {
  namespace pooling = gpu::pooling;
  if (p.dx.size() == 0) return;
  scratch_layout layout;
  if (const auto tiles = pooling::plan_tiles<T>(p.axes, p.x, p.dy, p.dx)) {
    gpu::enqueue(p.operation, on, layout, [&](const gpu::queue& work) {
      work.launch(pooling::unpool_tiles_by_input<T>, tiles->launch, *tiles, p.dy.data, p.x.data,
                  p.dx.data);
    });
    return;
  }
  pooling::with_windows<T>(
      p.axes, p.x, p.dy, true, [&]<class Index>(const pooling::sliding_windows<Index>& g) {
        const auto notes = layout.reserve<pooling::quad<pooling::note<Index>>>(g.outputs.count);
        gpu::enqueue(p.operation, on, layout, [&](const gpu::queue& work) {
          work.launch(pooling::scan_windows<T, Index>, pooling::a_thread_for_each(g.outputs), g,
                      p.x, {{}, {}, work(notes)});
          pooling::gather(work, g, work(notes), p.dy, p.dx);
        });
      });
}

template <class T>
void run(const cuda& on, const pool_backward_from_indices<T>& p) {
  namespace pooling = gpu::pooling;
  if (p.dx.size() == 0) return;
  scratch_layout layout;
  const pooling::stray_repair<T> repair(p, layout);
  if (const auto tiles = pooling::plan_tiles<T>(p.axes, p.dx, p.dy, p.indices)) {
    gpu::enqueue(p.operation, on, layout, [&](const gpu::queue& work) {
      repair.around(work, [&](const pooling::stray_flags& strays) {
        work.launch(pooling::unpool_tiles_by_indices<T>, tiles->launch, *tiles, p.dy.data,
                    p.indices.data, p.dx.data, strays);
      });
    });
    return;
  }
  pooling::with_windows<T>(
      p.axes, p.dx, p.dy, true, [&]<class Index>(const pooling::sliding_windows<Index>& g) {
        const auto notes = layout.reserve<pooling::quad<pooling::note<Index>>>(g.outputs.count);
        gpu::enqueue(p.operation, on, layout, [&](const gpu::queue& work) {
          repair.around(work, [&](const pooling::stray_flags& strays) {
            work.launch(pooling::note_indices<Index>, pooling::a_thread_for_each(g.outputs), g,
                        p.indices, work(notes), strays);
            pooling::gather(work, g, work(notes), p.dy, p.dx);
          });
        });
      });
}

}  // namespace gradkern::detail
