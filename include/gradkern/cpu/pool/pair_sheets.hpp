// Tells whether the kernel of pairs.hpp applies to a problem, and cuts the problem into its tasks.
// Nothing here depends on the dtype but through the number of lanes, so it is compiled once.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

#include "gradkern/cpu/pool/windows.hpp"

namespace gradkern::detail::pooling {

/// One task of the pair kernel: `runs` evenly spaced runs of `length` outputs. A run lies along the
/// lanes' axis, and is at least half a vector long.
struct pair_sheet {
  /// A distance in elements of x, in elements of y, and in row-major positions of the input.
  struct step {
    index_t in, out, position;
  };
  step first, next;  // to the first run, and from each to the next
  index_t runs, length;
  index_t second;  // with channels on the lanes, from the first vector of a pair to the second
  /// From a window's first pair to each of its pairs, in elements of x and in positions.
  std::array<index_t, 4> row_offsets, row_labels;
};

/// Whether windows are whole, lie side by side, and are two cells wide and at most two on any side.
inline bool takes_pairs(const window_grid& g) {
  for (std::size_t a = 0; a < 3; ++a) {
    const window_axis& axis = g.axes[a];
    if (axis.kernel > 2 || axis.stride != axis.kernel || axis.span() != axis.kernel ||
        axis.padding != 0 || g.out[a] * axis.kernel > g.in[a]) {
      return false;
    }
  }
  return g.axes[2].kernel == 2;
}

/// The axis that is contiguous and long enough for the lanes in both x and y, or 0 if the pair
/// kernel does not apply.
inline std::size_t pair_lane_axis(const window_grid& g, volume_layout x, volume_layout y,
                                  index_t lanes) {
  if (!takes_pairs(g)) return 0;
  // Short runs of windows that are one pair are too rare to compile a loop for.
  const index_t least =
      g.axes[0].kernel * g.axes[1].kernel == 1 ? lanes : std::max<index_t>(lanes / 2, 2);
  for (const std::size_t axis : {channel_axis, width_axis}) {
    if (x.strides[axis] == 1 && y.strides[axis] == 1 && y.sizes[axis] >= least) return axis;
  }
  return 0;
}

/// The numbered sheets that cover y. A sheet is a piece of the two innermost axes.
class pair_sheets {
 public:
  [[gnu::noinline]] pair_sheets(const window_grid& g, volume_layout x, volume_layout y,
                                std::size_t lane_axis)
      : on_width_(lane_axis == width_axis), rows_(g.axes[0].kernel * g.axes[1].kernel) {
    const std::array<index_t, 5> cells{1, 1, g.axes[0].kernel, g.axes[1].kernel, 2};
    const std::array<index_t, 5> positions{0, 0, g.in[1] * g.in[2], g.in[2], 1};
    // Outermost first. Axes of size 1 go to the front, so that a sheet takes the last two that
    // count.
    std::array<std::size_t, 5> order{0, 1, 2, 3, 4};
    if (!on_width_) order = {0, 2, 3, 4, 1};
    for (std::size_t a = 0, used = 5, unused = 0; a < 5; ++a) {
      const std::size_t axis = order[4 - a];
      loops_[y.sizes[axis] == 1 ? unused++ : --used] = {
          y.sizes[axis],
          1,
          {cells[axis] * x.strides[axis], y.strides[axis], cells[axis] * positions[axis]}};
    }
    loops_[4].piece = std::min(loops_[4].size, sheet_outputs);
    loops_[3].piece = std::min(loops_[3].size, sheet_outputs / loops_[4].piece);
    sheet_.second = x.strides[4];
    sheet_.next = loops_[3].step;
    for (index_t row = 0; row < rows_; ++row) {
      const index_t d = row / cells[3];
      const index_t h = row % cells[3];
      sheet_.row_offsets[static_cast<std::size_t>(row)] = d * x.strides[2] + h * x.strides[3];
      sheet_.row_labels[static_cast<std::size_t>(row)] = position_of(g, d, h, 0);
    }
  }

  bool on_width() const { return on_width_; }
  /// The pairs in a window: 1, 2 or 4.
  index_t window_rows() const { return rows_; }

  index_t size() const {
    index_t count = 1;
    for (const loop& l : loops_) count *= l.pieces();
    return count;
  }

  [[gnu::noinline]] pair_sheet operator[](index_t number) const {
    pair_sheet sheet = sheet_;
    for (std::size_t a = 5; a-- > 0;) {
      const loop& l = loops_[a];
      const index_t pieces = l.pieces();
      const index_t i = number % pieces;
      const index_t begin = i * l.piece;
      const index_t size = i + 1 < pieces ? l.piece : l.size - begin;
      if (a == 4) sheet.length = size;
      if (a == 3) sheet.runs = size;
      sheet.first = {sheet.first.in + begin * l.step.in, sheet.first.out + begin * l.step.out,
                     sheet.first.position + begin * l.step.position};
      number /= pieces;
    }
    return sheet;
  }

 private:
  static constexpr index_t sheet_outputs = 4096;

  /// One axis of y. The last piece also takes what is left, so that none is shorter than a vector.
  struct loop {
    index_t size, piece;
    pair_sheet::step step;

    index_t pieces() const { return piece == 1 ? size : size / piece; }
  };

  bool on_width_;
  index_t rows_;
  std::array<loop, 5> loops_{};
  pair_sheet sheet_{};
};

}  // namespace gradkern::detail::pooling
