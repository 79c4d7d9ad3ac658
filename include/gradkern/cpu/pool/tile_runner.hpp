// Runs the planned kernel on one tile, in a worker's scratch memory.
#pragma once

#include "gradkern/cpu/pool/direct.hpp"
#include "gradkern/cpu/pool/plan.hpp"
#include "gradkern/cpu/pool/separable.hpp"
#include "gradkern/cpu/scratch.hpp"

namespace gradkern::detail::pooling {

template <class T, class Arch>
class tile_runner {
  using scalar = accumulator_t<T>;
  using batch = typename simd<T, Arch>::batch;
  using argmax = vector_argmax<batch>;

 public:
  [[gnu::noinline]] tile_runner(const tile_plan<scalar, Arch>& planned, const volume<const T>& x,
                                int workers, scratch_layout& layout)
      : plan_(planned), x_(x) {
    if (plan_.choice == tile_kernel::direct) return;
    if (plan_.choice == tile_kernel::three_by_three) {
      rows_ = layout.reserve<batch>(2 * plan_.size[1], workers);
      return;
    }
    const index_t vectors = 2 * plan_.columns(plan_.block, plan_.size[2]);  // with their labels
    rows_ = layout.reserve<batch>(std::max(plan_.rows_under(), plan_.size[1]) * vectors, workers);
    planes_ = layout.reserve<batch>(plan_.planes_kept() * plan_.size[1] * vectors, workers);
    if (plan_.channels_on_lanes()) return;
    const index_t pitch = padded_rows<scalar, Arch>::pitch(plan_.g.axes[2], plan_.size[2]);
    copies_ = layout.reserve<scalar>(plan_.rows_under() * pitch, workers);
    first_labels_ = layout.reserve<typename argmax::label_type>(plan_.size[2], workers);
  }

  template <class Sink>
  void run(const pool_tile& t, const Sink& sink, const scratch& memory, int worker) const {
    if (plan_.choice == tile_kernel::direct) return pool_directly<Arch>(plan_.g, x_, t, sink);
    using line = maxima_line<batch, Sink::labelled>;
    if (plan_.choice == tile_kernel::three_by_three)
      return pool_three_by_three<Arch>(plan_.g, x_, t, line{memory(rows_, worker)}, sink);
    const partial_maxima<line> partial{{memory(rows_, worker)},
                                       {memory(planes_, worker)},
                                       plan_.planes_kept(),
                                       plan_.columns(t.channels.size(), t.cells[2].size())};
    if (plan_.channels_on_lanes()) {
      return pool_separably(plan_.g, x_, t, channel_rows<T, Arch>{}, partial, sink);
    }
    const padded_rows<scalar, Arch> rows(plan_.g, t.cells[2], plan_.rows_under(),
                                         memory(copies_, worker), memory(first_labels_, worker));
    for (index_t c = t.channels.begin; c < t.channels.end; ++c) {
      pool_separably(plan_.g, x_, {t.n, {c, c + 1}, t.cells}, rows, partial, sink);
    }
  }

 private:
  tile_plan<scalar, Arch> plan_;
  volume<const T> x_;
  slot<batch> rows_, planes_;
  slot<scalar> copies_;
  slot<typename argmax::label_type> first_labels_;
};

}  // namespace gradkern::detail::pooling
