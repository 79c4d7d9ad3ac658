// Walks a depthwise layer plane by plane, with width on the lanes.
#pragma once

#include <algorithm>
#include <array>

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

/// Cuts a pass into boxes and patches of channels, and a box into the lines that `slide` takes. The
/// data pass and the weight gradient share it: the *output* is the target of one and dy of the
/// other.
template <class T, class Arch>
class depthwise_planes {
  using S = accumulator_t<T>;
  static constexpr index_t lanes = simd<T, Arch>::lanes;
  static constexpr index_t box_budget = l2_elements<S, Arch>(&l2_shares::box);
  static constexpr index_t transposed_budget = l2_elements<S, Arch>(&l2_shares::transposed_patch);
  static constexpr index_t patch_budget = l2_elements<S, Arch>(&l2_shares::patch_group);

 public:
  depthwise_planes(const window& win, direction way, const source_volume<T>& source,
                   const volume<const T>& output, index_t tap_pitch, scratch_layout& layout)
      : win_(win), way_(way), source_(source) {
    const index_t channels = source.raw.sizes[1];
    const bool transposes = source.raw.strides[1] == 1 || output.strides[1] == 1;
    patch_channels = transposes ? std::min(lanes, channels) : 1;
    boxes = box_grid(output, 1, [&](const box& b) {
      return b.batch.size() == 1 &&
             patch_for(b).size() <= (transposes ? transposed_budget : box_budget) &&
             overhang(b) <= arch_traits<Arch>::l2_bytes / index_t{sizeof(S)};
    });
    const box largest = boxes.largest();
    patch_channels = even_piece(channels, patch_budget / patch_for(largest).size() * patch_channels,
                                patch_channels);
    schedule_ = {win, source.raw.extent(), largest, tap_pitch, layout};
    patch_ = layout.reserve<S>(patch_for(largest).size() + overhang(largest));
    staged_ =
        layout.reserve<S>(staged_for(nullptr, {1, patch_channels, largest.cells[0].size(),
                                               largest.cells[1].size(), largest.cells[2].size()})
                              .strides[0]);
  }

  /// Scratch memory for outputs whose rows are not contiguous in their tensor.
  volume<S> staged(const std::array<index_t, 5>& sizes, scratch memory) const {
    return staged_for(memory(staged_), sizes);
  }

  /// Packs `channels` of the source. Patches of one box have their padding in the same places, so
  /// only the `first` needs to zero it.
  patch<S> fill(const box& b, interval channels, bool first, scratch memory) const {
    if (first) std::fill_n(memory(patch_), patch_for(b).size() + overhang(b), S{});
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

  /// Calls `visit(channel, line, source, output)` for each plane of `part`, whose outputs are
  /// `out`.
  template <class Output, class Visit>
  void for_each_plane(const spatial<phase>& part, const patch<S>& source, const volume<Output>& out,
                      scratch memory, const Visit& visit) const {
    auto bands = schedule_.no_bands(memory);
    schedule_.add_bands(bands, part[1], source, 0, out.strides[3]);
    const slide_line line{bands, schedule_.across(part[0], part[2], source, memory), out.sizes[4]};
    const index_t plane = source.target_step(part[0], 0);
    for (index_t c = 0; c < out.sizes[1]; ++c) {
      for (index_t d = 0; d < out.sizes[2]; ++d) {
        visit(c, line, source.cells.data + c * source.cells.strides[1] + d * plane,
              &out(0, c, d, 0, 0));
      }
    }
  }

  box_grid boxes;
  index_t patch_channels;

 private:
  patch_layout<S, Arch> patch_for(const box& b) const {
    return {win_, way_, b, patch_channels, lanes_hold::width};
  }

  /// The elements that a short band may read past the end of the patch, since the kernel always
  /// loads a whole band. A band's cells lie a dilation of rows apart, and at most a plane.
  index_t overhang(const box& b) const {
    const patch_layout<S, Arch> shape = patch_for(b);
    const index_t step =
        std::min(capped_product(win_.axes[1].dilation, shape.stride(3)), shape.stride(2));
    return capped_product(arch_traits<Arch>::slide_outputs, step);
  }

  static volume<S> staged_for(S* data, const std::array<index_t, 5>& sizes) {
    const index_t plane = sizes[3] * sizes[4];
    const index_t channel = (ceil_div(sizes[2] * plane, lanes) | 1) * lanes;
    return {data, sizes, {sizes[1] * channel, channel, plane, sizes[4], 1}};
  }

  window win_;
  direction way_;
  source_volume<T> source_;
  slide_schedule<Arch, lanes_hold::width> schedule_;
  slot<S> patch_, staged_;
};

}  // namespace gradkern::detail
