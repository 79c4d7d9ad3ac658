// A 16-bit depthwise pass as the banded kernels see it.
//
// Both layouts come down to *sheets*, whose rows are made of 32-bit *words* of two *cells*. In a
// channels-first tensor a sheet is a channel, and a word is two neighbouring columns. In a
// channels-last tensor a sheet is two neighbouring channels, and a word is their values in one
// column. Such an *interleaved* row is convolved like any other, with taps that lie two cells
// apart.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <optional>

#include "gradkern/cuda/conv/depthwise/columns.cuh"
#include "gradkern/ops/conv/problem.hpp"

namespace gradkern::detail::gpu::depthwise::banded {

/// A tensor as sheets. Its strides count cells.
template <class T>
struct sheet_view {
  T* data;
  int planes, rows, cells;
  struct {
    index_t sample, sheet, plane;
    int row, word;
  } strides;
  bool has_whole_words;    // its strides are whole words, and so are its rows
  bool has_aligned_words;  // and it starts on one

  sheet_view(const volume<T>& v, bool interleaved)
      : data(v.data),
        planes(static_cast<int>(v.sizes[2])),
        rows(static_cast<int>(v.sizes[3])),
        cells(static_cast<int>(v.sizes[4]) * (interleaved ? 2 : 1)),
        strides{v.strides[0], interleaved ? 2 : v.strides[1], v.strides[2],
                static_cast<int>(v.strides[3]), interleaved ? static_cast<int>(v.strides[4]) : 2},
        has_whole_words(
            holds_packets(volume<T>{nullptr, v.sizes, v.strides}, interleaved ? 1 : 4, 2)),
        has_aligned_words(has_whole_words && is_aligned(v.data, 2)) {}

  __device__ __forceinline__ index_t row_offset(int sample, int plane, int row) const {
    return sample * strides.sample + plane * strides.plane + index_t{row} * strides.row;
  }
  __device__ __forceinline__ index_t word_offset(int sheet, int word) const {
    return sheet * strides.sheet + index_t{word} * strides.word;
  }
};

/// A window of stride 1 over sheets. The backward direction is a forward one with flipped weights.
struct sheet_window {
  bool interleaved = false;
  int plane_taps = 0, row_taps = 0, column_taps = 0;
  /// How far the first source of a target lies before it.
  struct {
    int planes, rows, words;
  } lead{};
  int shift = 0;  // the cell by which an odd padding falls short of `lead.words`

  sheet_window(const window& win, direction way, bool interleaves)
      : interleaved(interleaves),
        plane_taps(static_cast<int>(win.axes[0].kernel)),
        row_taps(static_cast<int>(win.axes[1].kernel)),
        column_taps(static_cast<int>(win.axes[2].kernel)) {
    const auto padding = [&](std::size_t axis) {
      const window_axis& w = win.axes[axis];
      return static_cast<int>(way == direction::forward ? w.padding : w.kernel - 1 - w.padding);
    };
    shift = interleaved ? 0 : padding(2) & 1;
    lead = {padding(0), padding(1), interleaved ? padding(2) : (padding(2) + shift) / 2};
  }

  GRADKERN_HOST_DEVICE int sheet_channels() const { return interleaved ? 2 : 1; }
  /// How many cells past its target the last tap reaches, in a tile of sources.
  GRADKERN_HOST_DEVICE int reach() const { return shift + (column_taps - 1) * sheet_channels(); }

  /// The tap that joins a target cell to a source cell, or -1 outside the band.
  __device__ __forceinline__ int tap_between(int target, int source) const {
    const int distance = source - target - shift;
    if (distance < 0 || source - target > reach()) return -1;
    if (!interleaved) return distance;
    return distance % 2 == 0 ? distance / 2 : -1;
  }

  // What a sheet holds in this cell of its rows.
  __device__ __forceinline__ int channel_of(int sheet, int cell) const {
    return interleaved ? 2 * sheet + cell % 2 : sheet;
  }
  __device__ __forceinline__ int column_of(int cell) const { return interleaved ? cell / 2 : cell; }
};

/// For a weight gradient, x is the source and dy the target.
template <class Source, class Target>
struct sheet_pass {
  sheet_window win;
  int samples, sheets;
  sheet_view<Source> source;
  sheet_view<Target> target;
};

/// Empty unless each group is one channel, the window has no stride or dilation, and both tensors
/// are sheets of one kind. The answer depends on no pointer. The problem must have small
/// coordinates.
template <class Source, class Target>
std::optional<sheet_pass<Source, Target>> as_sheets(const window& win, direction way,
                                                    index_t groups, const volume<Source>& source,
                                                    const volume<Target>& target) {
  const bool interleaved = source.strides[1] == 1 && groups % 2 == 0;
  const auto is_plain = [](const window_axis& w) { return w.stride == 1 && w.dilation == 1; };
  const auto is_sheets = [&](const auto& v) {
    constexpr index_t max_step = 1 << 24;  // so that the offsets within a tile fit an `int`
    return v.sizes[1] == groups && v.strides[interleaved ? 1 : 4] == 1 &&
           std::max(std::abs(v.strides[3]), std::abs(v.strides[4])) <= max_step;
  };
  if (!std::ranges::all_of(win.axes, is_plain) || !is_sheets(source) || !is_sheets(target))
    return std::nullopt;
  return sheet_pass<Source, Target>{{win, way, interleaved},
                                    static_cast<int>(target.sizes[0]),
                                    static_cast<int>(interleaved ? groups / 2 : groups),
                                    {source, interleaved},
                                    {target, interleaved}};
}

}  // namespace gradkern::detail::gpu::depthwise::banded
