// The host's side of the data pass. A call launches those of these that it needs:
//
//   the fold of a source that has few channels         tap_fold.cuh
//   the copy of a source that TMA cannot read          staging.cuh
//   the terms of a slope                               terms.cuh
//   the packing of the weights, unless planned         pack.cuh
//   the products                                       data_kernel.cuh
//   the join of the slices, the moments or the sums    slices.cuh, norm/joins.cuh
//   the copy to a channels-first target                staging.cuh
#pragma once

#include <optional>

#include "gradkern/cuda/conv/wgmma/data_kernel.cuh"
#include "gradkern/cuda/conv/wgmma/fused_writers.cuh"
#include "gradkern/cuda/conv/wgmma/slices.cuh"
#include "gradkern/cuda/conv/wgmma/staging.cuh"
#include "gradkern/cuda/conv/wgmma/totals_pass.cuh"

namespace gradkern::detail::gpu::wgmma {

template <class T>
class data_pass {
 public:
  using tiling_type = data_tiling;

  static bool is_compiled(const char* operation) {
    return runs_here(
        operation,
        data_kernel<T, data_variants[0].columns, data_variants[0].marches, plain_writer>);
  }

  explicit data_pass(const conv_data_problem<T>& given) : fold_(given) {
    const conv_data_problem<T> p = fold_.rest(given);
    const spatial<index_t> extent = p.target.extent();
    for_each_phase(p.win, p.way, {{{0, extent[0]}, {0, extent[1]}, {0, extent[2]}}},
                   [&](const spatial<phase>& next) { phases_.push_back(next); });
    outline_.targets = {p.target.sizes[0], 1, 1, 1};
    outline_.taps = {1, 1, 1, 1};
    for (std::size_t i = 0; i < 3; ++i) outline_axis(i);
    outline_.phases = static_cast<int>(phases_.size());
    outline_.all_taps = 0;
    for (const spatial<phase>& each : phases_) {
      outline_.all_taps += static_cast<int>(product(tap_counts(each)));
      outline_.has_empty_phase |= product(tap_counts(each)) == 0;
    }
    outline_.source_channels = static_cast<int>(p.source.sizes[1]);
    outline_.target_channels = static_cast<int>(p.target.sizes[1]);
    outline_.element_bytes = sizeof(T);
    outline_.set_device(current_device(p.operation));
  }

  const layer_outline& outline() const { return outline_; }

  /// The steps that a pass with this tiling can run.
  step_set takes(const fused_data_problem<T>& p, const data_tiling& tiling) const {
    const bool has_operands = shares_target_strides(p);
    if (tiling.slices(outline_) > 1 || tiling.variant().channels() != totals_channels)
      return {.epilogue = has_operands};
    const bool one_sample = tiling.box.positions[0] == 1;
    const bool has_terms =
        is_light(p.prologue.activation) && (one_sample || !varies_by_sample(p.prologue));
    const bool has_totals = with_totals(tiling, p.steps.slope).has_value();
    return {.epilogue = has_operands,
            .moments = has_operands && adds_only(p) && has_totals && one_sample,
            .slope = has_operands && has_terms && has_totals && (one_sample || !p.slope.has_sums)};
  }

  void pack(const queue& q, const conv_data_problem<T>& p, const data_tiling& tiling,
            void* packed) const {
    launch_pack(q, p, outline_, tiling, program_builder(phases_, tiling).taps, packed);
  }

  /// `planned` is what `pack` wrote, or else null.
  void run(const cuda& on, fused_data_problem<T> p, data_tiling tiling,
           const void* planned = nullptr) const {
    if (p.steps.moments || p.steps.slope)
      tiling = with_totals(tiling, p.steps.slope).value_or(tiling);
    const bool stages_target = is_better_staged(p);
    const int slices = tiling.slices(outline_);

    scratch_layout layout;
    const staged_input<T> source(fold_.rest(p.conv).source, layout);
    const auto folded = layout.reserve<packet<T>>(fold_.scratch_size(p.conv));
    const channels_last_copy<T> target(p.conv.target, stages_target, layout);
    const auto packed =
        layout.reserve<char>(planned != nullptr ? 0 : packed_bytes(outline_, tiling));
    const auto partial = layout.reserve<float>(slices > 1 ? slices * slice_size(p.conv) : 0);
    const terms_pass<T> terms(p.steps.slope, p.slope.x, layout);
    const totals_pass<T> totals(p, outline_, tiling, layout);

    enqueue(p.conv.operation, on, layout, [&](const queue& q) {
      if (stages_target) p.conv.target = target.in(q);
      data_steps<T> steps = steps_of(p, tiling);
      steps.slope = terms.launch(q, p.prologue);
      steps.totals = totals.output(q);
      const program_builder built(phases_, tiling);
      data_launch main{
          q,
          tiling.variant_index,
          describe_job(outline_, tiling, built.program),
          {tiling.blocks_of_kind(outline_) * tiling.kinds(outline_),
           (tiling.box.groups + 1) * warpgroup_size,
           arena::slack + tiling.arena_bytes() + totals.arena_bytes(), planned == nullptr}};
      main.job.packed = planned != nullptr ? static_cast<const char*>(planned) : q(packed);
      const auto multiply = [&](const volume<const T>& tensor) {
        main.job.source = patch_source(q, tensor, tiling.box.patch, tiling.cell_bytes);
        if (planned == nullptr) launch_pack(q, p.conv, outline_, tiling, built.taps, q(packed));
        slices > 1 ? run_slices(main, p, tiling, q(partial)) : run_whole(main, p, steps);
      };
      if (fold_.folds())
        multiply(fold_.launch(q, p.conv, q(folded)));
      else
        source.with_tensor(q, multiply);
      totals.join(q, p);
      if (stages_target) target.transfer(q);
    });
  }

 private:
  struct data_launch {
    /// A writer may be compiled for blocks of `OnlyChannels`.
    template <template <class, int> class Writer, int OnlyChannels = 0>
    void with(const data_steps<T>& steps) const {
      with_constant<data_variants.size()>(variant_index, [&](auto index) {
        constexpr data_variant variant = data_variants[decltype(index)::value];
        if constexpr (OnlyChannels == 0 || variant.channels() == OnlyChannels)
          q.launch(data_kernel<T, variant.columns, variant.marches, Writer>, shape, job, steps);
      });
    }

    const queue& q;
    int variant_index;
    data_job job;
    launch_shape shape;
  };

  data_steps<T> steps_of(const fused_data_problem<T>& p, const data_tiling& tiling) const {
    data_steps<T> steps{{p.conv, p.conv.target, tiling, phases_},
                        p.conv.target.data,
                        outline_.target_channels,
                        p.conv.target.strides[1],
                        in_packets(p, run_length(sizeof(T), tiling.variant().channels())),
                        p.conv.bias,
                        p.conv.bias_stride};
    steps.epilogue = fused_epilogue<T>(whole_epilogue(p));
    steps.slope_x = p.steps.slope ? p.slope.x.data : nullptr;
    return steps;
  }

  static void run_whole(const data_launch& main, const fused_data_problem<T>& p,
                        const data_steps<T>& steps) {
    if (p.steps.slope) return main.template with<slope_writer, totals_channels>(steps);
    if (p.steps.moments) return main.template with<moments_writer, totals_channels>(steps);
    if (adds_only(p) && steps.epilogue.residual == nullptr && steps.in_packets)
      return main.template with<plain_writer>(steps);
    main.template with<epilogue_writer>(steps);
  }

  void run_slices(const data_launch& main, const fused_data_problem<T>& p,
                  const data_tiling& tiling, float* partial) const {
    const auto& sizes = p.conv.target.sizes;
    data_steps<T> steps{{p.conv, padded_cells(partial, sizes, longest_run), tiling, phases_},
                        nullptr,
                        outline_.target_channels};
    steps.partial = partial;
    steps.slice_size = slice_size(p.conv);
    main.template with<plain_writer>(steps);
    const slice_join<T> join{reinterpret_cast<const packet<float>*>(partial),
                             tiling.slices(outline_),
                             steps.slice_size / 4,
                             round_up(sizes[1], longest_run) / 4,
                             {sizes[2], sizes[3], sizes[4]},
                             p.conv.target,
                             in_packets(p, 4),
                             device_epilogue<T>(p.conv),
                             fused_epilogue<T>(whole_epilogue(p))};
    main.q.launch(join_slices<T>, strided_launch(join.slice_quads).early(), join);
  }

  /// Partial sums are channels-last, with whole runs of channels.
  static index_t slice_size(const conv_data_problem<T>& p) {
    return p.target.sizes[0] * p.target.positions() * round_up(p.target.sizes[1], longest_run);
  }

  /// Stores to a channels-first target fill only parts of sectors. Unless long sums hide that, a
  /// copy from channels-last is faster.
  bool is_better_staged(const fused_data_problem<T>& p) const {
    constexpr int long_sum = 1500;
    return p.conv.target.strides[1] != 1 && !p.steps.epilogue && !p.steps.slope &&
           !p.conv.accumulate &&
           index_t{outline_.all_taps} * outline_.source_channels <
               index_t{long_sum} * outline_.phases;
  }

  void outline_axis(std::size_t i) {
    interval sources{max_extent, -max_extent};
    for (const spatial<phase>& each : phases_) {
      const phase& own = each[i];
      outline_.targets[i + 1] = std::max(outline_.targets[i + 1], own.targets.count);
      if (own.taps.count == 0) continue;
      outline_.taps[i + 1] = std::max(outline_.taps[i + 1], own.taps.count);
      outline_.strides[i + 1] = {own.source_per_target, own.source_per_tap};
      sources = {std::min(sources.begin, own.source),
                 std::max(sources.end, own.source_at(0, own.taps.count - 1))};
    }
    outline_.halo[i + 1] = std::max<index_t>(sources.end - sources.begin, 0);
  }

  /// Whether the epilogue is no more than a bias and a residual.
  static bool adds_only(const fused_data_problem<T>& p) {
    const epilogue_step<T> step = whole_epilogue(p);
    return !step.has_preactivation && step.activation == activation{};
  }

  /// The tiling with rings that leave room for the warps' totals.
  std::optional<data_tiling> with_totals(data_tiling tiling, bool slope) const {
    layer_outline smaller = outline_;
    smaller.arena_bytes -= totals_bytes(tiling.box.groups, slope);
    return tiling.lay_out(smaller) ? std::optional(tiling) : std::nullopt;
  }

  static bool in_packets(const fused_data_problem<T>& p, int run) {
    const fused_epilogue<T> epilogue(whole_epilogue(p));
    return holds_packets(p.conv.target, 1, run) && is_aligned(epilogue.residual, run) &&
           is_aligned(epilogue.preactivation, run) &&
           (!p.steps.slope || is_aligned(p.slope.x.data, run));
  }

  tap_fold<T> fold_;
  std::vector<spatial<phase>> phases_;
  layer_outline outline_;
};

}  // namespace gradkern::detail::gpu::wgmma
