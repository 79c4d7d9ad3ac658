// Max pooling on the GPU: chooses the kernels.
//
// A thread takes four channels at one position (quads.cuh). The forward scans each window
// (forward.cuh). The backward takes its winners from x or from indices (winners.cuh), and is the
// first of these that fits:
//
//   windows                  dx                            kernels
//   do not overlap, with     channels innermost, or rows   disjoint.cuh, which needs no scratch
//     up to 255 cells in       in aligned pairs of cells
//     a stride
//   span up to 255 cells     contiguous planes, and        argmax_labels.cuh, then scatter.cuh
//                              192 cells or more
//   any                      any                           argmax_labels.cuh, then gather.cuh
//
// None uses atomics, so results have the same bits on every run. Kernels count in 32 bits, and a
// large batch runs in parts. A sample of over about 2^30 elements takes slower 64-bit kernels, as
// does a backward whose windows span over 255 cells. Those always gather, from labels of 8 bytes.
#pragma once

#include <algorithm>
#include <type_traits>

#include "gradkern/cuda/pool/disjoint.cuh"
#include "gradkern/cuda/pool/forward.cuh"
#include "gradkern/cuda/pool/gather.cuh"
#include "gradkern/cuda/pool/launches.cuh"
#include "gradkern/cuda/pool/scatter.cuh"

namespace gradkern::detail::gpu::pooling {

// The two backwards differ only in their source of winners. A source's `with_winners` calls
// `use(winners)` to launch the kernels, with whatever must come before and after them.

template <class Access, class T>
class input_source {
 public:
  input_source(const pool_backward_from_input<T>& p, scratch_layout& /*layout*/) : x_(p.x) {}

  static int lane_bits(const window_properties& g) { return g.lane_bits(); }

  template <class Use>
  void with_winners(const queue& /*work*/, const Use& use) const {
    use(winners_in_input<T, Access>{x_});
  }

 private:
  volume<const T> x_;
};

template <class Access, class T>
class index_source {
 public:
  index_source(const pool_backward_from_indices<T>& p, scratch_layout& layout)
      : indices_(p.indices), repair_(p, layout) {}

  static int lane_bits(const window_properties& /*g*/) { return 0; }

  template <class Use>
  void with_winners(const queue& work, const Use& use) const {
    repair_.around(work, [&](const out_of_window_indices& out_of_window) {
      use(winners_in_indices<Access>{indices_, out_of_window});
    });
  }

 private:
  volume<const index_t> indices_;
  out_of_window_repair<T> repair_;
};

template <class Access, class Source, class T, class Problem>
void backward_disjoint(const cuda& on, const Problem& p, const window_properties& g) {
  scratch_layout layout;
  const Source source(p, layout);
  std::array<index_t, 5> boxes = p.dy.sizes;
  for (std::size_t a = 0; a < 3; ++a) {
    boxes[a + 2] = std::max(g.out[a], ceil_div(g.in[a] + g.axes[a].padding, g.axes[a].stride));
  }
  enqueue(p.operation, on, layout, [&](const queue& work) {
    const auto grid = grid_for<Access>(boxes, g, work.device(), 0);
    source.with_winners(work, [&]<class Winners>(const Winners& winners) {
      work.launch(fill_stride_boxes<T, Winners, Access>, grid.launch(),
                  g.windows<int>(labelled::in_stride), grid, winners, p.dy, p.dx);
    });
  });
}

template <class Access, class Source, class T, class Problem>
void backward_by_labels(const cuda& on, const Problem& p, const window_properties& g) {
  using index = typename Access::index;
  constexpr bool in_bytes = std::is_same_v<index, int>;
  scratch_layout layout;
  const Source source(p, layout);
  label_table<index> table(p.dy.sizes, g.channels_innermost);
  const auto table_slot = layout.reserve<argmax_labels<index>>(p.dy.sizes[0] * table.sample_step);
  const auto windows = g.windows<index>(in_bytes ? labelled::in_span : labelled::in_volume);

  const auto write_dx = [&](const queue& work) {
    if constexpr (in_bytes && !Access::packed) {
      if (const auto plan = plan_scatter(g.axes, g.out, p.dx)) {
        return work.launch(scatter_gradients<T, Access>, plan->launch, windows, *plan, table, p.dy,
                           p.dx);
      }
    }
    const quad_grid<Access> cells(p.dx.sizes, g.channels_innermost, {gather_quads<Access>});
    work.launch(gather_gradients<T, Access>, cells.launch(), windows, cells, table, p.dy, p.dx);
  };
  enqueue(p.operation, on, layout, [&](const queue& work) {
    table.data = work(table_slot);
    const auto grid = grid_for<Access>(p.dy.sizes, g, work.device(), Source::lane_bits(g));
    source.with_winners(work, [&]<class Winners>(const Winners& winners) {
      work.launch(record_argmax<Winners, Access>, grid.launch(), windows, grid, winners, table);
      write_dx(work);
    });
  });
}

/// Whether disjoint.cuh applies, and its warps would write whole 32-byte sectors. Writing part of a
/// sector costs more than writing all of it.
template <class T>
bool suits_disjoint(const window_properties& g, const volume<T>& dx) {
  constexpr int sector = 32 / sizeof(T);
  const bool in_pairs =
      g.axes[2].stride == 2 && g.axes[2].padding % 2 == 0 && holds_packets(dx, 4, 2);
  // The ends of rows matter little if rows are long, or if 16-bit kernels are bound by arithmetic.
  const bool long_rows = dx.sizes[4] % sector == 0 || dx.sizes[4] >= 12 * sector || sizeof(T) == 2;
  return !g.overlaps && g.stride_cells <= byte_labels &&
         (g.channels_innermost || (in_pairs && long_rows));
}

/// `given` is the member that holds x or the indices.
template <template <class, class> class Source, class T, class Problem, class Given>
void backward(const cuda& on, const Problem& whole, Given Problem::*given) {
  if (whole.dx.size() == 0) return;
  const window_properties g(whole.axes, whole.dx, whole.dy);
  // Unless channels are innermost, the one-kernel backward needs an aligned dx. A workspace must
  // serve for any pointers, so its size then allows for the labels.
  const bool sizing = is_dry_run(on.workspace);
  const bool disjoint = suits_disjoint(g, whole.dx) && (g.channels_innermost || !sizing);
  const auto run_part = [&]<class Access>(Access /*kind*/, interval samples) {
    Problem p = whole;
    p.dy = part_of(p.dy, samples);
    p.*given = part_of(p.*given, samples);
    p.dx = part_of(p.dx, samples);
    if constexpr (std::is_same_v<typename Access::index, int>) {
      if (disjoint) return backward_disjoint<Access, Source<Access, T>, T>(on, p, g);
    }
    backward_by_labels<Access, Source<Access, T>, T>(on, p, g);
  };
  for_each_part(g, g.span_cells <= byte_labels, run_part, whole.dy, whole.*given, whole.dx);
}

template <class T>
void forward(const cuda& on, const pool_forward<T>& p) {
  if (p.y.size() == 0) return;
  const window_properties g(p.axes, p.x, p.y);
  const volume<index_t> indices = p.indices.value_or(volume<index_t>{});
  const auto run_part = [&]<class Access>(Access /*kind*/, interval samples) {
    enqueue(p.operation, on, {}, [&](const queue& work) {
      const volume<T> y = part_of(p.y, samples);
      const auto grid = grid_for<Access>(y.sizes, g, work.device(), g.lane_bits());
      work.launch(pool_windows<T, Access>, grid.launch(),
                  g.windows<typename Access::index>(labelled::in_volume), grid,
                  {part_of(p.x, samples)}, y, part_of(indices, samples));
    });
  };
  for_each_part(g, true, run_part, p.x, p.y, indices);
}

}  // namespace gradkern::detail::gpu::pooling

namespace gradkern::detail {

template <class T>
void run(const cuda& on, const pool_forward<T>& p) {
  gpu::pooling::forward(on, p);
}

template <class T>
void run(const cuda& on, const pool_backward_from_input<T>& p) {
  gpu::pooling::backward<gpu::pooling::input_source, T>(on, p, &pool_backward_from_input<T>::x);
}

template <class T>
void run(const cuda& on, const pool_backward_from_indices<T>& p) {
  gpu::pooling::backward<gpu::pooling::index_source, T>(on, p,
                                                        &pool_backward_from_indices<T>::indices);
}

}  // namespace gradkern::detail
