// The host's side of a dense gather.
#pragma once

#include "gradkern/cuda/conv/mma/data_tiling.cuh"

namespace gradkern::detail::gpu {

/// A problem with something to write.
template <class Math>
class dense_gather {
  using T = typename Math::element;

 public:
  using tiling = gather_tiling<Math>;

  explicit dense_gather(const conv_data_problem<T>& p) : p_(p), form_(p) {
    check_counts(p.operation, p.win, std::max(p.source_channels(), p.target_channels()));
    outline_ = dense_outline{.targets = {p.target.sizes[0]},
                             .taps = {1},
                             .groups = p.groups,
                             .source_channels = form_.fold.channels(),
                             .target_channels = form_.target_channels,
                             .source_in_packets = form_.fold.reads_packets(p.source),
                             .target_in_packets = p.target.strides[1] == 1};
    for (std::size_t axis = 0; axis < 3; ++axis) {
      outline_.targets[axis + 1] = form_.most_targets(axis);
      outline_.taps[axis + 1] = form_.most_taps(axis);
      outline_.steps[axis + 1] = form_.steps(axis);
      outline_.phases *= form_.phase_count(axis);
      outline_.all_taps *= form_.kernel(axis);
    }
    outline_.set_device(current_device(p.operation));
  }

  const dense_outline& outline() const { return outline_; }

  index_t packed_pieces(const tiling& cut) const {
    return packing<T>(p_, form_, cut.channels()).lanes * Math::parts;
  }

  void pack(const queue& q, const tiling& cut, weight_piece* packed) const {
    const packing<T> job(p_, form_, cut.channels());
    q.launch(pack_weights<Math>, strided_launch(job.lanes), job, packed);
  }

  /// `packed` is null, or what `pack` gave.
  void run(const cuda& on, const tiling& cut, const weight_piece* packed = nullptr) const {
    const index_t sliced = cut.slices > 1 ? cut.boxes(outline_) : 0;
    scratch_layout layout;
    const auto weights = layout.reserve<weight_piece>(packed == nullptr ? packed_pieces(cut) : 0);
    const auto sums = layout.reserve<accumulator_t<T>>(sliced * cut.slices * cut.sums());
    const auto arrived = layout.reserve<unsigned>(sliced);
    enqueue(p_.operation, on, layout, [&](const queue& q) {
      if (packed == nullptr) pack(q, cut, q(weights));
      gather_job<T> job = describe(cut);
      job.weights = packed == nullptr ? q(weights) : packed;
      job.slices.sums = q(sums);
      job.slices.arrived = q(arrived);
      launch_phases(q, cut, job);
    });
  }

 private:
  void launch_phases(const queue& q, const tiling& cut, gather_job<T>& job) const {
    const spatial<index_t> phases{form_.phase_count(0), form_.phase_count(1), form_.phase_count(2)};
    const auto launches = [&](std::size_t axis) {
      return ceil_div(phases[axis], phases_per_launch);
    };
    for_each_index({launches(0), launches(1), launches(2)}, [&](index_t d, index_t h, index_t w) {
      index_t blocks = p_.groups * job.channel_blocks.value() * job.boxes[0].value();
      for (std::size_t axis = 0; axis < 3; ++axis) {
        const interval some =
            piece(spatial<index_t>{d, h, w}[axis], phases_per_launch, phases[axis]);
        for (index_t i = 0; i < some.size(); ++i) {
          job.phases[axis + 1][i] = form_.phase_at(axis, some.begin + i);
        }
        job.phase_counts[axis + 1] = some.size();
        blocks *= some.size() * job.boxes[axis + 1].value();
      }
      if (cut.slices > 1) {
        const std::size_t bytes = static_cast<std::size_t>(blocks) * sizeof(unsigned);
        q.check("cudaMemsetAsync", cudaMemsetAsync(job.slices.arrived, 0, bytes, q.stream()));
      }
      with_constant<gather_tiles<Math>.size()>(cut.tile, [&](auto index) {
        constexpr warp_tile tile = gather_tiles<Math>[decltype(index)::value];
        q.launch(gather_kernel<Math, tile.rows, tile.columns, tile.registers>,
                 {blocks * cut.slices, cut.warps() * warp_size, job.memory.bytes}, job);
      });
    });
  }

  /// All but the memory and the spatial phases.
  gather_job<T> describe(const tiling& cut) const {
    const dense_outline& o = outline_;
    const patch_layout patch = cut.patch(o);
    const int threads = cut.warps() * warp_size;
    gather_job<T> job{
        .source = {p_.source, form_.fold, patch, threads},
        .target = {p_, form_, cut.channels(), threads},

        .memory = cut.memory(o, patch),
        .slices = {cut.slices, cut.channels(), gather_writer<T>::pitch(cut.channels()), cut.sums()},
        .channel_blocks = ceil_div(o.target_channels, cut.channels()),
        .channel_warps = cut.channel_warps,
        .stages_per_run = std::max<index_t>(cut.stages_per_run(o), 1),
        .steps = static_cast<int>(tiling::steps(o)),
        .stage_steps = cut.stage_steps,
        .positions = cut.positions(),
        .step_pieces = cut.step_pieces()};
    job.phases[0][0] = phase{.targets = {0, 1, o.targets[0]}, .taps = {0, 1, 1}};
    for (std::size_t axis = 0; axis < 4; ++axis) {
      job.box[axis] = cut.box[axis];
      job.boxes[axis] = ceil_div(o.targets[axis], cut.box[axis]);
      job.run[axis] = cut.run[axis];
      job.kernel[axis] = axis == 0 ? 1 : static_cast<int>(form_.kernel(axis - 1));
      job.source_cells[axis] = {0, p_.source.sizes[axis == 0 ? 0 : axis + 1]};
    }
    job.source_cells[3].begin -= (form_.fold.taps - 1) * form_.fold.per_tap;
    return job;
  }

  conv_data_problem<T> p_;
  gather_form form_;
  dense_outline outline_;
};

}  // namespace gradkern::detail::gpu
