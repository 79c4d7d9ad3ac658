// Runs the planned kernel on one tile, in a worker's scratch memory.
#pragma once

#include "gradkern/cpu/pool/one_pass.hpp"
#include "gradkern/cpu/pool/plan.hpp"
#include "gradkern/cpu/pool/separable.hpp"
#include "gradkern/cpu/scratch.hpp"

namespace gradkern::detail::pooling {

/// With width on the lanes, kernels take a tile's channels one at a time.
template <class Visit>
void for_each_channel(tile t, const Visit& visit) {
  for (index_t c = t.channels.begin, end = t.channels.end; c < end; ++c) {
    t.channels = {c, c + 1};
    visit(t);
  }
}

template <class T, class Arch>
class tile_runner {
  using best = maxima<T, Arch>;
  using batch = typename best::batch;

 public:
  tile_runner(const plan<T, Arch>& planned, const volume<const T>& x, int workers)
      : plan_(planned), x_(x) {
    if (!plan_.separable()) return;
    const index_t vectors = 2 * plan_.columns(plan_.block, plan_.size[2]);  // with their labels
    rows_ = layout_.reserve<batch>(std::max(plan_.input_rows(), plan_.size[1]) * vectors, workers);
    planes_ = layout_.reserve<batch>(plan_.planes_kept() * plan_.size[1] * vectors, workers);
    if (plan_.channels_on_lanes()) return;
    const index_t pitch = padded_rows<T, Arch>::pitch(plan_.g.axes[2], plan_.size[2]);
    copies_ = layout_.reserve<typename best::scalar>(plan_.input_rows() * pitch, workers);
    first_labels_ = layout_.reserve<typename best::label_type>(plan_.size[2], workers);
  }

  const scratch_layout& layout() const { return layout_; }

  template <class Sink>
  void run(const tile& t, const Sink& sink, const scratch& memory, int worker) const {
    if (!plan_.separable()) return run_one_pass(t, sink);
    const partial_maxima<line<T, Arch, Sink::labelled>> partial{
        {memory(rows_, worker)},
        {memory(planes_, worker)},
        plan_.planes_kept(),
        plan_.columns(t.channels.size(), t.cells[2].size())};
    if (plan_.channels_on_lanes()) {
      return pool_separably(plan_.g, x_, t, channel_rows<T, Arch>{}, partial, sink);
    }
    const padded_rows<T, Arch> rows(plan_.g, t.cells[2], plan_.input_rows(),
                                    memory(copies_, worker), memory(first_labels_, worker));
    for_each_channel(
        t, [&](const tile& one) { pool_separably(plan_.g, x_, one, rows, partial, sink); });
  }

  template <class Sink>
  void run_one_pass(const tile& t, const Sink& sink) const {
    announce(sink, plan_.g, t);
    if (plan_.channels_on_lanes()) {
      return pool_in_one_pass<channel_column<T, Arch>>(plan_.g, x_, t, sink);
    }
    for_each_channel(t, [&](const tile& one) {
      pool_in_one_pass<pair_column<T, Arch>>(plan_.g, x_, one, sink);
    });
  }

 private:
  plan<T, Arch> plan_;
  volume<const T> x_;
  scratch_layout layout_;
  slot<batch> rows_, planes_;
  slot<typename best::scalar> copies_;
  slot<typename best::label_type> first_labels_;
};

}  // namespace gradkern::detail::pooling
