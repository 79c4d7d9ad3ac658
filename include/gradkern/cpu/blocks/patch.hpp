// A *patch* is a packed copy of the source cells that a box of targets reads, halo included, in the
// layout and the dtype that a micro-kernel wants.
#pragma once

#include <algorithm>
#include <numeric>

#include "gradkern/cpu/blocks/box.hpp"
#include "gradkern/cpu/blocks/prologue.hpp"
#include "gradkern/ops/conv/phase.hpp"

namespace gradkern::detail {

/// What lies along a kernel's vectors, and so is contiguous in its patch. A kernel that broadcasts
/// single cells takes any order. With `neither`, its patch has the planes of channels-first.
enum class lanes_hold { channels, width, neither };

/// One axis of a patch. It consists of equal segments, each a progression of source cells.
///
/// Usually one segment serves every tap. With width on the lanes, neighbouring targets must read
/// neighbouring cells, so a strided axis is split into one segment for each residue of the stride.
/// Where the dilation is wider than the box, each tap gets a segment of its own, so that the cells
/// that no tap reads are not copied.
class patch_axis {
 public:
  /// The axis of a source that is read in place, without packing.
  patch_axis() = default;

  patch_axis(const window_axis& axis, direction way, interval targets, lanes_hold lanes)
      : axis_(axis), way_(way), first_target_(targets.begin) {
    const index_t last = targets.size() - 1;
    index_t one_tap = 0;
    if (way == direction::backward) {
      one_tap = last / axis.stride + 1;
      length_ = (last + axis.span() - 1) / axis.stride + 1;
    } else if (lanes == lanes_hold::width) {
      const index_t common = std::gcd(axis.stride, axis.dilation);
      step_ = axis.stride;
      segments_ = std::min(axis.stride / common, axis.kernel);
      one_tap = last + 1;
      length_ = last + 1 + (axis.kernel - 1) / segments_ * (axis.dilation / common);
    } else {
      one_tap = last * axis.stride + 1;
      length_ = one_tap + axis.span() - 1;
    }
    if (capped_product(one_tap, axis.kernel) < capped_product(length_, segments_)) {
      segments_ = axis.kernel;
      length_ = one_tap;
    }
  }

  index_t segments() const { return segments_; }
  index_t length() const { return length_; }
  index_t size() const { return capped_product(segments_, length_); }
  index_t step() const { return step_; }
  /// Whether one tap's segment holds the cells that the next taps read, too.
  bool shares_cells() const { return segments_ == 1 || segments_ < axis_.kernel; }

  /// The source cell at the start of a segment. It may lie in the padding.
  index_t start(index_t segment) const {
    if (way_ == direction::forward) return axis_.input_at(first_target_, segment);
    const index_t tap = segments_ == 1 ? axis_.kernel - 1 : segment;
    return ceil_div(first_target_ - axis_.input_at(0, tap), axis_.stride);
  }

  /// The index along this axis of the cell that the first target of `p` reads with its `j`th tap.
  [[gnu::noinline]] index_t locate(const phase& p, index_t j) const {
    const index_t segment = segments_ == 1 ? 0 : p.taps[j] % segments_;
    const index_t distance = p.source_at(0, j) - start(segment);
    return segment * length_ + (step_ == 1 ? distance : distance / step_);
  }

 private:
  window_axis axis_;
  direction way_ = direction::forward;
  index_t first_target_ = 0;
  index_t step_ = 1;
  index_t segments_ = 1;
  index_t length_ = 0;
};

/// A filled patch, or with default `axes` a source that is read in place.
template <class S>
struct patch {
  spatial<patch_axis> axes{};
  volume<const S> cells;  // sample 0 is the first sample of the box

  /// The offset along `axis` of the `j`th tap of the first target of `p`.
  index_t tap_offset(const phase& p, std::size_t axis, index_t j) const {
    return axes[axis].locate(p, j) * cells.strides[axis + 2];
  }
  /// The offset of tap (d, h, w).
  index_t tap_offset(const spatial<phase>& p, index_t d, index_t h, index_t w) const {
    return tap_offset(p[0], 0, d) + tap_offset(p[1], 1, h) + tap_offset(p[2], 2, w);
  }
  /// The offset from one target of `p` to the next.
  index_t target_step(const phase& p, std::size_t axis) const {
    return p.source_per_target / axes[axis].step() * cells.strides[axis + 2];
  }
};

/// The smallest box of a source of this `extent` that holds all cells that the targets in `b` read.
[[gnu::noinline]] inline box box_read(const spatial<index_t>& extent, const window& win,
                                      direction way, const box& b) {
  box read = b;
  for (std::size_t i = 0; i < 3; ++i) {
    const window_axis& axis = win.axes[i];
    const index_t first = b.cells[i].begin;
    const index_t last = b.cells[i].end - 1;
    const interval all =
        way == direction::forward
            ? interval{axis.input_at(first, 0), axis.input_at(last, 0) + axis.span()}
            : interval{ceil_div(first + axis.padding - axis.span() + 1, axis.stride),
                       (last + axis.padding) / axis.stride + 1};
    read.cells[i] = intersect(all, {0, extent[i]});
  }
  return read;
}

template <class T>
volume<T> cells_read(const volume<T>& source, const window& win, direction way, const box& b) {
  return cut(source, box_read(source.extent(), win, way, b));
}

/// The geometry of a packed patch, and the copy that fills it.
template <class S, class Arch>
class patch_layout {
  static constexpr index_t lanes = simd<S, Arch>::lanes;

 public:
  [[gnu::noinline]] patch_layout(const window& win, direction way, const box& targets,
                                 index_t channels, lanes_hold order)
      : batch_(targets.batch) {
    cells_.sizes = {targets.batch.size(), channels};
    for (std::size_t i = 0; i < 3; ++i) {
      axes_[i] = patch_axis(win.axes[i], way, targets.cells[i], order);
      cells_.sizes[i + 2] = axes_[i].size();
    }
    size_ = order == lanes_hold::channels ? channels : 1;
    for (const std::size_t axis : {4U, 3U, 2U, 0U}) {
      cells_.strides[axis] = size_;
      size_ = capped_product(size_, cells_.sizes[axis]);
    }
    cells_.strides[1] = 1;
    if (order != lanes_hold::channels) {
      // Kernels read up to a vector past a plane. An odd pitch spreads channels over cache sets.
      cells_.strides[1] = ((ceil_div(size_, lanes) + 1) | 1) * lanes;
      size_ = capped_product(cells_.strides[1], channels);
    }
  }

  index_t size() const { return size_; }
  index_t stride(std::size_t axis) const { return cells_.strides[axis]; }

  /// Copies the cells that lie inside `source`, and leaves the padding as it is.
  template <class T>
  [[gnu::noinline]] patch<S> fill(const source_volume<T>& source, S* memory) const {
    volume<S> whole = cells_;
    whole.data = memory;
    const spatial<index_t> segments{axes_[0].segments(), axes_[1].segments(), axes_[2].segments()};
    for_each_index(segments, [&](index_t d, index_t h, index_t w) {
      source_volume<T> from = source.samples(batch_);
      volume<S> to = whole;
      const spatial<index_t> segment{d, h, w};
      for (std::size_t i = 0; i < 3; ++i) {
        const progression all{axes_[i].start(segment[i]), axes_[i].step(), axes_[i].length()};
        const interval inside =
            steps_inside(all.first, all.step, all.count, source.raw.sizes[i + 2]);
        from.raw = cut(from.raw, i + 2, all.part(inside));
        to = to.cut(i + 2, segment[i] * all.count + inside.begin, inside.size());
      }
      from.template copy_to<Arch>(to, gaps_of(source.raw));
    });
    return {axes_, whole};
  }

  /// Like `fill`, but first zeroes the whole patch, for kernels that multiply the padding too.
  template <class T>
  patch<S> fill_padded(const source_volume<T>& source, S* memory) const {
    std::fill_n(memory, size_, S{});
    return fill(source, memory);
  }

 private:
  interval batch_;
  spatial<patch_axis> axes_;
  volume<S> cells_;
  index_t size_;
};

}  // namespace gradkern::detail
