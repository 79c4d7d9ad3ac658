// The host's side of the data pass: it packs the weights, fills in a `data_job`, and launches the
// kernel.
#pragma once

#include "gradkern/cuda/conv/mma/data_tiling.cuh"

namespace gradkern::detail::gpu::mma {

/// The problem's target must not be empty.
template <class Math>
class data_pass {
  using T = typename Math::element;

 public:
  using tiling_type = data_tiling<Math>;

  explicit data_pass(const fused_data_problem<T>& fused)
      : fused_(fused), p_(fused.conv), preparation_(p_) {
    const conv_data_problem<T>& p = fused.conv;
    check_counts(p.operation, p.win, std::max(p.source_channels(), p.target_channels()));
    outline_ = layer_outline{.targets = {p.target.sizes[0]},
                             .taps = {1},
                             .groups = p.groups,
                             .source_channels = preparation_.source_fold.channels(),
                             .target_channels = preparation_.target_channels,
                             .source_in_packets = preparation_.source_fold.reads_packets(p.source),
                             .target_in_packets = p.target.strides[1] == 1};
    for (std::size_t axis = 0; axis < 3; ++axis) {
      outline_.targets[axis + 1] = preparation_.max_targets(axis);
      outline_.taps[axis + 1] = preparation_.max_taps(axis);
      outline_.strides[axis + 1] = preparation_.strides(axis);
      outline_.phases *= preparation_.phase_count(axis);
      outline_.all_taps *= preparation_.kernel(axis);
    }
    outline_.set_device(current_device(p.operation));
  }

  const layer_outline& outline() const { return outline_; }

  index_t packed_size(const tiling_type& tiling) const {
    return pack_job<T>(p_, preparation_, tiling.channels()).lanes * Math::parts;
  }

  void pack(const queue& q, const tiling_type& tiling, weight_packet* packed) const {
    const pack_job<T> job(p_, preparation_, tiling.channels());
    q.launch(pack_weights<Math>, strided_launch(job.lanes), job, packed);
  }

  /// `packed` is what `pack` wrote for this tiling. If it is null, the weights are packed into
  /// scratch.
  void run(const cuda& on, const tiling_type& tiling, const weight_packet* packed = nullptr) const {
    const index_t sliced = tiling.slices > 1 ? tiling.owners(outline_) : 0;
    scratch_layout layout;
    const auto weights = layout.reserve<weight_packet>(packed == nullptr ? packed_size(tiling) : 0);
    const auto sums = layout.reserve<accumulator_t<T>>(sliced * tiling.slices * tiling.sums());
    const auto arrived = layout.reserve<unsigned>(sliced);
    enqueue(p_.operation, on, layout, [&](const queue& q) {
      if (packed == nullptr) pack(q, tiling, q(weights));
      data_job<T> job = describe(tiling);
      job.weights = packed == nullptr ? q(weights) : packed;
      job.slices.sums = q(sums);
      job.slices.arrived = q(arrived);
      launch_phases(q, tiling, job);
    });
  }

 private:
  /// A job has space for `phases_per_launch` phases along each axis, so larger strides take several
  /// launches.
  void launch_phases(const queue& q, const tiling_type& tiling, data_job<T>& job) const {
    const spatial<index_t> phases{preparation_.phase_count(0), preparation_.phase_count(1),
                                  preparation_.phase_count(2)};
    const auto launches = [&](std::size_t axis) {
      return ceil_div(phases[axis], phases_per_launch);
    };
    for_each_index({launches(0), launches(1), launches(2)}, [&](index_t d, index_t h, index_t w) {
      index_t blocks = p_.groups * job.channel_blocks.value() * job.boxes[0].value();
      for (std::size_t axis = 0; axis < 3; ++axis) {
        const interval some =
            piece(spatial<index_t>{d, h, w}[axis], phases_per_launch, phases[axis]);
        for (index_t i = 0; i < some.size(); ++i) {
          job.phases[axis + 1][i] = preparation_.phase_at(axis, some.begin + i);
        }
        job.phase_counts[axis + 1] = some.size();
        blocks *= some.size() * job.boxes[axis + 1].value();
      }
      if (tiling.slices > 1) {
        const std::size_t bytes = static_cast<std::size_t>(blocks) * sizeof(unsigned);
        q.check("cudaMemsetAsync", cudaMemsetAsync(job.slices.arrived, 0, bytes, q.stream()));
      }
      with_constant<data_warp_tiles<Math>.size()>(tiling.tile, [&](auto index) {
        constexpr warp_tile tile = data_warp_tiles<Math>[decltype(index)::value];
        q.launch(data_kernel<Math, tile.rows, tile.columns, tile.registers>,
                 {blocks * tiling.slices, tiling.warps() * warp_size, job.arena.bytes}, job);
      });
    });
  }

  /// The job, but for its scratch memory and its spatial phases.
  data_job<T> describe(const tiling_type& tiling) const {
    const layer_outline& o = outline_;
    const patch_layout patch = tiling.patch(o);
    const int threads = tiling.warps() * warp_size;
    data_job<T> job{.source = {p_.source, preparation_.source_fold, patch, threads},
                    .target = {p_, preparation_, tiling.channels(), threads},
                    .fusion = {fused_, tiling.channels(), threads},
                    .arena = tiling.arena(o, patch),
                    .slices = {tiling.slices, tiling.channels(),
                               data_writer<T>::pitch(tiling.channels()), tiling.sums()},
                    .channel_blocks = ceil_div(o.target_channels, tiling.channels()),
                    .channel_warps = tiling.channel_warps,
                    .stages_per_run = std::max<index_t>(tiling.stages_per_run(o), 1),
                    .channel_steps = static_cast<int>(tiling_type::channel_steps(o)),
                    .stage_channel_steps = tiling.stage_channel_steps,
                    .positions = tiling.positions(),
                    .step_packets = tiling.step_packets()};
    job.phases[0][0] = phase{.targets = {0, 1, o.targets[0]}, .taps = {0, 1, 1}};
    for (std::size_t axis = 0; axis < 4; ++axis) {
      job.box[axis] = tiling.box[axis];
      job.boxes[axis] = ceil_div(o.targets[axis], tiling.box[axis]);
      job.run[axis] = tiling.run[axis];
      job.kernel[axis] = axis == 0 ? 1 : static_cast<int>(preparation_.kernel(axis - 1));
      job.source_cells[axis] = {0, p_.source.sizes[axis == 0 ? 0 : axis + 1]};
    }
    // A folded cell that starts in the padding may still reach the tensor with its later taps.
    job.source_cells[3].begin -=
        (preparation_.source_fold.taps - 1) * preparation_.source_fold.per_tap;
    return job;
  }

  fused_data_problem<T> fused_;
  conv_data_problem<T> p_;
  data_preparation preparation_;
  layer_outline outline_;
};

}  // namespace gradkern::detail::gpu::mma
