// Chooses the pooling kernels.
#pragma once

#include <algorithm>
#include <type_traits>

#include "gradkern/cuda/pool/forward.cuh"
#include "gradkern/cuda/pool/gather.cuh"
#include "gradkern/cuda/pool/geometry.cuh"
#include "gradkern/cuda/pool/scatter.cuh"
#include "gradkern/cuda/pool/slots.cuh"

namespace gradkern::detail::gpu::pooling {

// The two backwards differ only in their source of winners. `lend` calls `use(winners)`.

template <class Access, class T>
class input_source {
 public:
  input_source(const pool_backward_from_input<T>& p, scratch_layout& /*layout*/) : x_(p.x) {}

  static int lane_bits(const geometry& g) { return g.lane_bits(); }

  template <class Use>
  void lend(const queue& /*work*/, const Use& use) const {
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

  static int lane_bits(const geometry& /*g*/) { return 0; }

  template <class Use>
  void lend(const queue& work, const Use& use) const {
    repair_.around(work, [&](const stray_flags& strays) {
      use(winners_in_indices<Access>{indices_, strays});
    });
  }

 private:
  volume<const index_t> indices_;
  stray_repair<T> repair_;
};

template <class Access, class Source, class T, class Problem>
void backward_by_slots(const cuda& on, const Problem& p, const geometry& g) {
  scratch_layout layout;
  const Source source(p, layout);
  std::array<index_t, 5> slots = p.dy.sizes;
  for (std::size_t a = 0; a < 3; ++a) {
    slots[a + 2] = std::max(g.out[a], ceil_div(g.in[a] + g.axes[a].padding, g.axes[a].stride));
  }
  enqueue(p.operation, on, layout, [&](const queue& work) {
    const auto grid = grid_for<Access>(slots, g, work.device(), 0);
    source.lend(work, [&]<class Winners>(const Winners& winners) {
      work.launch(fill_slots<T, Winners, Access>, grid.launch(), g.windows<int>(labelled::in_slot),
                  grid, winners, p.dy, p.dx);
    });
  });
}

template <class Access, class Source, class T, class Problem>
void backward_by_notes(const cuda& on, const Problem& p, const geometry& g) {
  using index = typename Access::index;
  constexpr bool in_bytes = std::is_same_v<index, int>;
  scratch_layout layout;
  const Source source(p, layout);
  note_table<index> table(p.dy.sizes, g.channels_inside);
  const auto room = layout.reserve<notes<index>>(p.dy.sizes[0] * table.sample_step);
  const auto windows = g.windows<index>(in_bytes ? labelled::in_span : labelled::in_volume);

  const auto write_dx = [&](const queue& work) {
    if constexpr (in_bytes && !Access::packed) {
      if (const auto plan = plan_scatter(g.axes, g.out, p.dx)) {
        return work.launch(scatter_gradients<T, Access>, plan->launch, windows, *plan, table, p.dy,
                           p.dx);
      }
    }
    const quad_grid<Access> cells(p.dx.sizes, g.channels_inside, {gather_turns<Access>});
    work.launch(gather_gradients<T, Access>, cells.launch(), windows, cells, table, p.dy, p.dx);
  };
  enqueue(p.operation, on, layout, [&](const queue& work) {
    table.data = work(room);
    const auto grid = grid_for<Access>(p.dy.sizes, g, work.device(), Source::lane_bits(g));
    source.lend(work, [&]<class Winners>(const Winners& winners) {
      work.launch(note_winners<Winners, Access>, grid.launch(), windows, grid, winners, table);
      write_dx(work);
    });
  });
}

/// Whether a warp that writes its slots fills whole sectors. Part of one costs more than all of it.
template <class T>
bool suits_slots(const geometry& g, const volume<T>& dx) {
  constexpr int sector = 32 / sizeof(T);
  const bool in_pairs =
      g.axes[2].stride == 2 && g.axes[2].padding % 2 == 0 && holds_packets(dx, 4, 2);
  // The ends of rows matter little if rows are long, or if 16-bit kernels are bound by arithmetic.
  const bool long_rows = dx.sizes[4] % sector == 0 || dx.sizes[4] >= 12 * sector || sizeof(T) == 2;
  return !g.overlaps && g.slot_cells <= byte_labels &&
         (g.channels_inside || (in_pairs && long_rows));
}

/// `given` is the member that holds x or the indices.
template <template <class, class> class Source, class T, class Problem, class Given>
void backward(const cuda& on, const Problem& whole, Given Problem::*given) {
  if (whole.dx.size() == 0) return;
  const geometry g(whole.axes, whole.dx, whole.dy);
  // Slots need an aligned dx unless channels lie inside, and a workspace must serve for any
  // pointers.
  const bool sizing = workspace_access::tally(on.workspace) != nullptr;
  const bool by_slots = suits_slots(g, whole.dx) && (g.channels_inside || !sizing);
  const auto run_part = [&]<class Access>(Access /*kind*/, interval samples) {
    Problem p = whole;
    p.dy = part_of(p.dy, samples);
    p.*given = part_of(p.*given, samples);
    p.dx = part_of(p.dx, samples);
    if constexpr (std::is_same_v<typename Access::index, int>) {
      if (by_slots) return backward_by_slots<Access, Source<Access, T>, T>(on, p, g);
    }
    backward_by_notes<Access, Source<Access, T>, T>(on, p, g);
  };
  for_each_part(g, g.span_cells <= byte_labels, run_part, whole.dy, whole.*given, whole.dx);
}

template <class T>
void forward(const cuda& on, const pool_forward<T>& p) {
  if (p.y.size() == 0) return;
  const geometry g(p.axes, p.x, p.y);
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
