// The host's side of the weight gradient: it launches the kernel that sums the shares, and then
// `add_shares`.
#pragma once

#include "gradkern/cuda/conv/wgmma/staging.cuh"
#include "gradkern/cuda/conv/wgmma/weight_kernel.cuh"
#include "gradkern/cuda/conv/wgmma/weight_sink.cuh"

namespace gradkern::detail::gpu::wgmma {

template <class T>
class weight_pass {
 public:
  using tiling_type = weight_tiling;

  static bool is_compiled(const char* operation) { return runs_here(operation, kernel<1>()); }

  explicit weight_pass(const conv_weight_problem<T>& given) {
    const conv_weight_problem<T> p = flattened(given);
    outline_.sources = {p.x.sizes[0], p.x.sizes[2], p.x.sizes[3], p.x.sizes[4]};
    outline_.targets = {p.dy.sizes[0], p.dy.sizes[2], p.dy.sizes[3], p.dy.sizes[4]};
    outline_.taps[0] = 1;
    for (std::size_t i = 0; i < 3; ++i) {
      outline_.taps[i + 1] = p.win.axes[i].kernel;
      outline_.strides[i + 1] = {p.win.axes[i].stride, p.win.axes[i].dilation};
    }
    outline_.all_taps = static_cast<int>(p.win.taps());
    outline_.source_channels = static_cast<int>(p.x_channels());
    outline_.target_channels = static_cast<int>(p.y_channels());
    outline_.element_bytes = sizeof(T);
    outline_.set_device(current_device(p.operation));
  }

  const layer_outline& outline() const { return outline_; }

  /// The steps that a pass with this tiling can run. TMA would round f32 before a prologue.
  step_set takes(const fused_weight_problem<T>& p, const weight_tiling& tiling) const {
    return {.prologue = sizeof(T) == 2 && !p.conv.transposed && is_light(p.prologue.activation) &&
                        (tiling.box[0] == 1 || !varies_by_sample(p.prologue))};
  }

  /// Whether the prologue's warps would hold the kernel up for less than a pass of its own takes.
  bool gains_by_prologue(const fused_weight_problem<T>& p, const weight_tiling& tiling) const {
    const double bytes_per_cycle = p.prologue.activation.kind == activation_kind::silu ? 3 : 5;
    const double bytes =
        outline_.waves(tiling.portions * tiling.kinds(outline_)) *
        static_cast<double>(ceil_div(cover(tiling.extent(outline_), tiling.box), tiling.portions)) *
        tiling.y_offset();
    const double own_pass = 4000 + static_cast<double>(p.conv.x.size()) * 2 * sizeof(T) / 2500;
    return std::max(bytes / bytes_per_cycle, 1.2 * tiling.cycles) < tiling.cycles + own_pass;
  }

  void run(const cuda& on, fused_weight_problem<T> p, weight_tiling tiling) const {
    p.conv = flattened(p.conv);
    if (p.steps.prologue) tiling.stages.prologue_warps = prologue_warps;
    weight_job job = weight_job_builder(p.conv.win, outline_, tiling).job;
    job.x_pitch =
        static_cast<int>(round_up(outline_.source_channels, weight_sink<T, no_prologue>::lanes));
    job.y_count = outline_.target_channels;
    job.share_size = index_t{job.y_count} * outline_.all_taps * job.x_pitch;

    scratch_layout layout;
    const staged_input<T> x(p.conv.x, layout);
    const staged_input<T> dy(p.conv.dy, layout);
    const terms_pass<T> terms(p.steps.prologue, p.conv.x, layout);
    const auto shares = layout.reserve<float>(job.share_size * tiling.portions);
    const index_t blocks = tiling.portions * tiling.kinds(outline_);
    const index_t warps = blocks * 4 * job.groups;
    const auto needs_repair = layout.reserve<unsigned char>(warps);
    enqueue(p.conv.operation, on, layout, [&](const queue& q) {
      job.shares = q(shares);
      job.needs_repair = q(needs_repair);
      if (tiling.has_whole_sums(outline_) && can_be_share(p.conv)) job.dw = p.conv.dw.data;
      const patch_prologue<T> prologue(terms.launch(q, p.prologue), p.conv.x, tiling.x,
                                       tiling.x_cell_bytes);
      x.with_tensor(q, [&](const volume<const T>& staged_x) {
        dy.with_tensor(q, [&](const volume<const T>& staged_dy) {
          job.x = patch_source(q, staged_x, tiling.x, tiling.x_cell_bytes);
          job.y = patch_source(q, staged_dy, tiling.y, tiling.y_cell_bytes());
          const launch_shape shape{blocks, (job.groups + 1) * warpgroup_size,
                                   arena::slack + job.stages.end() + tiling.buffer_bytes()};
          with_constant<weight_variants.size()>(tiling.variant_index, [&](auto index) {
            // No cells of TF32 make up the narrowest variant.
            if constexpr (sizeof(T) == 2 || decltype(index)::value > 0)
              q.launch(kernel<decltype(index)::value>(), shape, job, prologue);
          });
        });
      });
      const auto finish = [&]<class Prologue>(const Prologue& read) {
        const share_table<float> table{job.shares, tiling.portions, job.share_size};
        const weight_sink<T, Prologue> sink(q, p.conv, table, read);
        if (job.dw == nullptr) return launch_add_shares(q, table, sink);
        q.launch(repair_written<weight_sink<T, Prologue>>,
                 launch_shape{outline_.multiprocessors, share_threads}.early(), job.needs_repair,
                 warps, job.share_size, sink);
      };
      if constexpr (sizeof(T) == 2) {
        if (p.steps.prologue) return finish(tabled_prologue<T>(prologue));
      }
      finish(no_prologue{});
    });
  }

 private:
  /// A pointwise layer's positions as one row, if that can be, so that no short width wastes boxes.
  static conv_weight_problem<T> flattened(conv_weight_problem<T> p) {
    const auto is_pointwise = [](const window_axis& axis) {
      return axis.kernel == 1 && axis.stride == 1 && axis.padding == 0;
    };
    const auto x = in_one_row(p.x);
    const auto dy = in_one_row(p.dy);
    if (std::ranges::all_of(p.win.axes, is_pointwise) && p.x.extent() == p.dy.extent() && x && dy) {
      p.x = *x;
      p.dy = *dy;
    }
    return p;
  }

  /// Whether dw is to be overwritten, and has a share's layout.
  static bool can_be_share(const conv_weight_problem<T>& p) {
    const volume<T> dense = padded_cells(p.dw.data, p.dw.sizes, 1);
    for (std::size_t axis = 0; axis < 5; ++axis) {
      if (p.dw.sizes[axis] > 1 && p.dw.strides[axis] != dense.strides[axis]) return false;
    }
    return !p.accumulate && holds_packets(p.dw, 1, weight_sink<T, no_prologue>::lanes);
  }

  template <std::size_t Index>
  static auto kernel() {
    constexpr weight_variant variant = weight_variants[Index];
    return weight_kernel<T, variant.columns, variant.max_groups>;
  }

  layer_outline outline_;
};

}  // namespace gradkern::detail::gpu::wgmma
