// Walks a depthwise layer plane by plane, with width on the lanes.
#pragma once

#include <algorithm>
#include <array>
#include <initializer_list>

#include "gradkern/cpu/conv/depthwise/schedule.hpp"
#include "gradkern/cpu/conv/pass.hpp"

namespace gradkern::detail {

/// The outputs of `part`, in a volume that holds those of `b`.
template <class T>
volume<T> outputs_of(volume<T> v, const box& b, const spatial<phase>& part) {
  for (std::size_t i = 0; i < 3; ++i) {
    const progression& targets = part[i].targets;
    v = v.cut(i + 2, targets.first - b.cells[i].begin, targets.count, targets.step);
  }
  return v;
}

/// Cuts a pass into boxes and patches of channels, and a box into columns of vectors. The
/// data pass and the weight gradient share it: the *output* is the target of one and dy of the
/// other.
template <class T, class Arch>
class depthwise_planes {
  using S = accumulator_t<T>;
  using schedule = slide_schedule<S, Arch>;
  static constexpr index_t lanes = simd<T, Arch>::lanes;
  static constexpr index_t box_budget = l2_elements<S, Arch>(&l2_shares::box);
  static constexpr index_t transposed_budget = l2_elements<S, Arch>(&l2_shares::transposed_patch);
  static constexpr index_t patch_budget = l2_elements<S, Arch>(&l2_shares::patch_group);

 public:
  depthwise_planes(const window& win, direction way, const source_volume<T>& source,
                   const volume<const T>& output, bool is_gradient, scratch_layout& layout)
      : win_(win), way_(way), source_(source) {
    const index_t channels = source.raw.sizes[1];
    const bool transposes = source.raw.strides[1] == 1 || output.strides[1] == 1;
    patch_channels = transposes ? std::min(lanes, channels) : 1;
    boxes = box_grid(output, 1, [&](const box& b) {
      return b.batch.size() == 1 && b.cells[1].size() <= slide_limits<Arch>::most_outputs &&
             patch_for(b).size() <= (transposes ? transposed_budget : box_budget) &&
             staged_for(nullptr, sizes_of(b)).strides[0] <= 2 * box_budget;
    });
    const box largest = boxes.largest();
    const index_t size =
        std::max(patch_for(largest).size(), staged_for(nullptr, sizes_of(largest)).strides[0]);
    patch_channels = even_piece(channels, patch_budget / size * patch_channels, patch_channels);
    schedule_ = {
        {lanes_hold::width, is_gradient, lanes}, win, source.raw.extent(), largest, layout};
    patch_ = layout.reserve<S>(patch_for(largest).size());
    staged_ = layout.reserve<S>(staged_for(nullptr, sizes_of(largest)).strides[0]);
  }

  /// Whether kernels can use these outputs where they lie.
  static bool is_usable(const volume<const T>& outputs) {
    return std::is_same_v<T, S> && outputs.strides[4] == 1 && outputs.sizes[4] >= lanes;
  }

  /// Scratch memory for the other outputs. A row there has at least a vector.
  volume<S> staged(const std::array<index_t, 5>& sizes, scratch memory) const {
    return staged_for(memory(staged_), sizes);
  }

  /// Packs `channels` of the source. Patches of one box have their padding in the same places, so
  /// only the `first` needs to zero it.
  patch<S> fill(const box& b, interval channels, bool first, scratch memory) const {
    if (first) std::fill_n(memory(patch_), patch_for(b).size(), S{});
    return patch_for(b).fill(source_.channels(channels), memory(patch_));
  }

  /// Calls `visit(part)` for the pieces of `b` in which every plane has the same taps.
  void for_each_part(const box& b, phases_visitor visit) const {
    for_each_phase(win_, way_, b.cells, [&](const spatial<phase>& whole) {
      for_each_unpadded(whole[0], source_.raw.sizes[2], [&](const phase& d) {
        visit(spatial<phase>{d, whole[1], whole[2]});
      });
    });
  }

  S* partial(scratch memory) const { return schedule_.partial(memory); }

  /// Runs sweeps on the planes of one channel.
  struct channel_runner {
    /// `operands_of` takes the source of a plane, and the offset of its outputs.
    template <class Operands>
    GRADKERN_INLINE void operator()(index_t c, const Operands& operands_of) const {
      for (index_t d = 0; d < out.sizes[2]; ++d) {
        const auto on = operands_of(source.data + (c * source.strides[1] + d * plane_step),
                                    c * out.strides[1] + d * out.strides[2]);
        slide<Arch, std::remove_const_t<decltype(on)>>::run(sweeps, on);
      }
    }

    std::span<const slide_sweep> sweeps;
    const volume<const S>& source;
    const volume<const S>& out;
    index_t plane_step;
  };

  /// The whole vectors of rows of this `width`. A row shorter than a vector counts as one.
  static slide_sheet whole_vectors(index_t width) {
    return {std::max<index_t>(width / lanes, 1), 0, lanes, 0, lanes};
  }
  /// The vector that ends such rows and overlaps the one before, if they need one.
  static slide_sheet last_vector(index_t width) {
    return {width > lanes && width % lanes > 0 ? 1 : 0, width - lanes, 0, width - lanes, 0};
  }

  /// Schedules some `sheets` of `part`, whose outputs are `out`. `visit` must run every channel.
  [[gnu::noinline]] void run(const spatial<phase>& part, std::initializer_list<slide_sheet> sheets,
                             const patch<S>& source, const volume<const S>& out, scratch memory,
                             callback<void(const channel_runner&)> visit) const {
    const auto run_list = [&](sweep_list list) {
      visit(
          {list.sweeps, source.cells, out, out.sizes[2] > 1 ? source.target_step(part[0], 0) : 0});
    };
    typename schedule::builder sweeps(schedule_, source, memory, run_list);
    sweeps.add_lines(part[1], 0, out.strides[3]);
    sweeps.set_across(part[0], part[2]);
    for (const slide_sheet& sheet : sheets) sweeps.add_sheet(sheet);
    sweeps.flush();
  }

  box_grid boxes;
  index_t patch_channels;

 private:
  patch_layout<S, Arch> patch_for(const box& b) const {
    return {win_, way_, b, patch_channels, lanes_hold::width};
  }

  std::array<index_t, 5> sizes_of(const box& b) const {
    return {1, patch_channels, b.cells[0].size(), b.cells[1].size(), b.cells[2].size()};
  }

  static volume<S> staged_for(S* data, const std::array<index_t, 5>& sizes) {
    const index_t row = std::max(sizes[4], lanes);
    const index_t plane = sizes[3] * row;
    const index_t channel = (ceil_div(sizes[2] * plane, lanes) | 1) * lanes;
    return {data, sizes, {sizes[1] * channel, channel, plane, row, 1}};
  }

  window win_;
  direction way_;
  source_volume<T> source_;
  schedule schedule_;
  slot<S> patch_, staged_;
};

}  // namespace gradkern::detail
