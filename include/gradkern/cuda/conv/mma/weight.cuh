// The host's side of the weight gradient: it launches the kernel that sums the shares, and then
// `add_shares`.
#pragma once

#include "gradkern/cuda/conv/mma/weight_sink.cuh"
#include "gradkern/cuda/conv/mma/weight_tiling.cuh"

namespace gradkern::detail::gpu::mma {

/// The problem's dw must not be empty.
template <class Math>
class weight_pass {
  using T = typename Math::element;
  using S = accumulator_t<T>;

 public:
  using tiling_type = weight_tiling<Math>;

  explicit weight_pass(const conv_weight_problem<T>& p)
      : p_(p),
        x_fold_(channel_fold::choose(p.x_channels(), p.win.axes[2].kernel, p.win.axes[2].dilation,
                                     fragment_rows)),
        dy_fold_{p.y_channels()},
        axes_{window_axis{}, p.win.axes[0], p.win.axes[1], p.win.axes[2]} {
    check_counts(p.operation, p.win, std::max(p.x_channels(), p.y_channels()));
    axes_[3].kernel /= x_fold_.taps;
    for (std::size_t axis = 0; axis < 4; ++axis) {
      outline_.targets[axis] = std::max<index_t>(p.dy.sizes[axis == 0 ? 0 : axis + 1], 1);
      outline_.taps[axis] = axes_[axis].kernel;
      outline_.strides[axis] = {axes_[axis].stride, axes_[axis].dilation};
      outline_.all_taps *= axes_[axis].kernel;
    }
    outline_.groups = p.groups;
    outline_.source_channels = x_fold_.channels();
    outline_.target_channels = p.y_channels();
    outline_.source_in_packets = x_fold_.reads_packets(p.x);
    outline_.target_in_packets = dy_fold_.reads_packets(p.dy);
    outline_.set_device(current_device(p.operation));
  }

  const layer_outline& outline() const { return outline_; }

  void run(const cuda& on, const tiling_type& tiling) const {
    partial_sums<S> sums{.groups = p_.groups,
                         .y_slots = static_cast<int>(round_up(p_.y_channels(), fragment_rows)),
                         .taps = static_cast<int>(outline_.all_taps),
                         .x_slots = static_cast<int>(round_up(x_fold_.channels(), fragment_rows))};
    const index_t shares = p_.dy.size() > 0 ? tiling.portions * tiling.position_warps : 0;
    scratch_layout layout;
    const auto partial = layout.reserve<S>(capped_product(sums.share_size(), shares));
    enqueue(p_.operation, on, layout, [&](const queue& q) {
      sums.data = q(partial);
      if (shares > 0) multiply(q, tiling, sums);
      add_up(q, sums, shares);
    });
  }

 private:
  void multiply(const queue& q, const tiling_type& tiling, const partial_sums<S>& sums) const {
    const patch_layout x = tiling.x_patch(outline_);
    const patch_layout dy = tiling.dy_patch();
    const index_t boxes = cover(outline_.targets, tiling.box);
    const int threads = tiling.warps() * warp_size;
    weight_job<T> job{
        .x = {p_.x, x_fold_, x, threads},
        .dy = {p_.dy, dy_fold_, dy, threads},
        .sums = sums,
        .arena = tiling.arena(x, dy),
        .x_blocks = ceil_div(x_fold_.channels(), tiling.x_channels()),
        .y_blocks = ceil_div(p_.y_channels(), tiling.y_channels()),
        .groups = p_.groups,
        .x_fragments = tiling.x_fragments,
        .x_warps = tiling.x_warps,
        .y_warps = tiling.y_warps,
        .position_warps = tiling.position_warps,
        .steps = tiling.steps(),
        .warp_steps = static_cast<int>(ceil_div(tiling.steps(), tiling.position_warps)),
        .portions = tiling.portions,
        .stages = static_cast<int>(boxes / tiling.portions),
        .longer_portions = static_cast<int>(boxes % tiling.portions)};
    for (std::size_t axis = 0; axis < 4; ++axis) {
      job.axes[axis] = axes_[axis];
      job.run[axis] = tiling.run[axis];
      job.runs[axis] = ceil_div(outline_.taps[axis], tiling.run[axis]);
      job.box[axis] = tiling.box[axis];
      job.boxes[axis] = ceil_div(outline_.targets[axis], tiling.box[axis]);
    }
    with_constant<weight_warp_tiles<Math>.size()>(tiling.tile, [&](auto index) {
      constexpr warp_tile tile = weight_warp_tiles<Math>[decltype(index)::value];
      q.launch(weight_kernel<Math, tile.rows, tile.columns, tile.registers>,
               {tiling.owners(outline_) * tiling.portions, threads, job.arena.bytes}, job);
    });
  }

  void add_up(const queue& q, const partial_sums<S>& sums, index_t shares) const {
    const share_table<S> table{sums.data, shares, sums.share_size()};
    const weight_sink<T> sink{
        .inputs = weight_inputs<T>(p_),
        .dw = p_.dw,
        .epilogue = device_epilogue<T>(p_),
        .x_slots = sums.x_slots,
        .kernel = {axes_[1].kernel, axes_[2].kernel, axes_[3].kernel},
        .y_slots = sums.y_slots,
        .real_x_channels = p_.x_channels(),
        .x_channels = static_cast<int>(x_fold_.channels()),
        .y_channels = static_cast<int>(p_.y_channels()),
        .ways = ways_to_fill(table, weight_sink<T>::lanes, outline_.multiprocessors)};
    launch_add_shares(q, table, sink);
  }

  conv_weight_problem<T> p_;
  channel_fold x_fold_, dy_fold_;
  ndhw<window_axis> axes_;
  layer_outline outline_;
};

}  // namespace gradkern::detail::gpu::mma
