// The kernel for the usual windows, which halve the width and perhaps the height and the depth. A
// window is 1, 2 or 4 pairs of cells. It is scanned in registers, and memory is met once, in order.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>

#include "gradkern/cpu/pool/geometry.hpp"
#include "gradkern/cpu/pool/maxima.hpp"

namespace gradkern::detail::pooling {

/// With channels on the lanes, a pair is two vectors of x.
template <class Batch>
struct channel_pairs {
  static constexpr std::size_t lane_axis = channel_axis;

  template <int Tap>
  GRADKERN_INLINE static Batch split(Batch a, Batch b) {
    return Tap == 0 ? a : b;
  }
  template <int Half>
  GRADKERN_INLINE static Batch join(Batch a, Batch b) {
    return Half == 0 ? a : b;
  }
  GRADKERN_INLINE static Batch to_outputs(Batch value) { return value; }
  GRADKERN_INLINE static Batch from_outputs(Batch value) { return value; }
};

/// With width on the lanes, it is the even and the odd lanes of two vectors. Those are split only
/// within blocks of 128 bits, which is one instruction, and the windows put in order afterwards.
template <class Batch>
struct width_pairs {
  static constexpr std::size_t lane_axis = width_axis;
  static constexpr int lanes = Batch::size;
  static constexpr int block = 16 / sizeof(typename Batch::value_type);
  static constexpr int run = block / 2;  // of windows that stay in order

  static constexpr int window_in(int lane) {
    return lane % block / run * (lanes / 2) + lane / block * run + lane % run;
  }
  static constexpr int lane_of(int window) {
    return window % (lanes / 2) / run * block + window / (lanes / 2) * run + window % run;
  }

  template <int Tap>
  GRADKERN_INLINE static Batch split(Batch a, Batch b) {
    return shuffle(a, b, [](int lane) { return 2 * window_in(lane) + Tap; });
  }
  template <int Half>
  GRADKERN_INLINE static Batch join(Batch a, Batch b) {
    return zip_blocks<Half, block, 1>(a, b);
  }
  GRADKERN_INLINE static Batch to_outputs(Batch value) {
    return shuffle(value, value, [](int window) { return lane_of(window); });
  }
  GRADKERN_INLINE static Batch from_outputs(Batch value) {
    return shuffle(value, value, [](int lane) { return window_in(lane); });
  }
};

enum class pair_pass { values, indices, gradient };

/// The operands of a pass. Those with the shape of x share its strides, and the others those of y.
template <class T>
struct pair_operands {
  const T* x = nullptr;
  T* y = nullptr;
  index_t* indices = nullptr;
  const T* dy = nullptr;
  T* dx = nullptr;
};

/// Runs of outputs along the lanes' axis, each at least half a vector long, at even steps.
struct pair_sheet {
  struct step {
    index_t in, out, position;
  };
  step first, next;  // to the first run, and from each to the next
  index_t runs, length;
  index_t second;  // from the first vector of a pair to the second
  std::array<index_t, 4> row_offsets, row_labels;
};

/// With `Partial`, runs are shorter than a vector. Arguments come by value because a vector store
/// may alias anything that is not local.
template <class Arch, class Pairs, pair_pass Pass, int Rows, bool Partial, class T>
[[gnu::noinline]] void pool_pairs(const pair_operands<T> on, const pair_sheet sheet) {
  using batch = typename simd<T, Arch>::batch;
  using best = maxima<batch>;
  using labels = typename best::labels;
  constexpr index_t lanes = batch::size;
  constexpr bool on_width = Pairs::lane_axis == width_axis;
  const index_t count = Partial ? sheet.length : lanes;
  const index_t second = on_width ? lanes : sheet.second;
  const strip<T, Arch> outputs(1, count);
  const strip<T, Arch> low(1, on_width ? lanes : count);
  const strip<T, Arch> high(1, on_width ? 2 * count - lanes : count);
  const auto row_offset = [&](auto row)
                              GRADKERN_INLINE { return row == 0 ? 0 : sheet.row_offsets[row]; };
  // The backward only tells taps apart, so it labels them with constants.
  const auto label = [&](auto row) GRADKERN_INLINE {
    return Pass == pair_pass::gradient || row == 0 ? 2 * row : sheet.row_labels[row];
  };

  pair_sheet::step at = sheet.first;
  for (index_t run = 0; run < sheet.runs; ++run) {
    for (index_t next = 0; next < sheet.length; next += lanes) {
      const index_t i = std::min(next, sheet.length - count);  // The last vector overlaps.
      const index_t in = at.in + (on_width ? 2 * i : i);
      const index_t out = at.out + i;
      best winners;
      unroll<Rows>([&](auto row) GRADKERN_INLINE {
        const T* cells = on.x + in + row_offset(row);
        const batch a = low.load(cells);
        const batch b = high.load(cells + second);
        const best even{Pairs::template split<0>(a, b), best::all(label(row))};
        if constexpr (row == 0) {
          winners = even;
        } else {
          winners.offer(even);
        }
        winners.offer({Pairs::template split<1>(a, b), best::all(label(row) + 1)});
      });
      if constexpr (Pass == pair_pass::gradient) {
        const batch gradient = Pairs::from_outputs(outputs.load(on.dy + out));
        unroll<Rows>([&](auto row) GRADKERN_INLINE {
          T* cells = on.dx + in + row_offset(row);
          const batch even = winners.share_of(label(row), gradient);
          const batch odd = winners.share_of(label(row) + 1, gradient);
          low.store(cells, Pairs::template join<0>(even, odd));
          high.store(cells + second, Pairs::template join<1>(even, odd));
        });
      } else {
        outputs.store(on.y + out, Pairs::to_outputs(winners.value));
      }
      if constexpr (Pass == pair_pass::indices) {
        const auto starts = build<labels>(
            [](int lane) { return typename best::label_type{on_width ? 2 * lane : 0}; });
        winners.label =
            starts + std::bit_cast<labels>(Pairs::to_outputs(std::bit_cast<batch>(winners.label)));
        winners.store_indices(on.indices + out, 1, count, at.position + (on_width ? 2 * i : 0));
      }
    }
    at = {at.in + sheet.next.in, at.out + sheet.next.out, at.position + sheet.next.position};
  }
}

/// Whether windows are whole, lie side by side, and are two cells wide and at most two on any side.
inline bool takes_pairs(const geometry& g) {
  for (std::size_t a = 0; a < 3; ++a) {
    const window_axis& axis = g.axes[a];
    if (axis.kernel > 2 || axis.stride != axis.kernel || axis.span() != axis.kernel ||
        axis.padding != 0 || g.out[a] * axis.kernel > g.in[a]) {
      return false;
    }
  }
  return g.axes[2].kernel == 2;
}

/// Cuts a problem into sheets, and runs them.
template <class T, class Arch>
class pair_runner {
  using batch = typename simd<T, Arch>::batch;
  static constexpr index_t lanes = batch::size;

 public:
  /// The axis that suits the lanes in both x and y, or 0 if this kernel does not apply.
  template <class U>
  static std::size_t lane_axis(const geometry& g, const volume<const T>& x, const volume<U>& y) {
    if (!takes_pairs(g)) return 0;
    // Short runs of windows that are one pair are too rare to compile a loop for.
    const index_t least =
        g.axes[0].kernel * g.axes[1].kernel == 1 ? lanes : std::max<index_t>(lanes / 2, 2);
    for (const std::size_t axis : {channel_axis, width_axis}) {
      if (x.strides[axis] == 1 && y.strides[axis] == 1 && y.sizes[axis] >= least) return axis;
    }
    return 0;
  }

  template <class U>
  pair_runner(const geometry& g, const volume<const T>& x, const volume<U>& y)
      : on_width_(lane_axis(g, x, y) == width_axis), rows_(g.axes[0].kernel * g.axes[1].kernel) {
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
      sheet_.row_offsets[static_cast<std::size_t>(row)] = x.offset(0, 0, d, h, 0);
      sheet_.row_labels[static_cast<std::size_t>(row)] = position_of(g, d, h, 0);
    }
  }

  index_t sheets() const {
    index_t count = 1;
    for (const loop& l : loops_) count *= l.pieces();
    return count;
  }

  template <pair_pass Pass>
  void run(const pair_operands<T>& on, index_t number) const {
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
    if (on_width_) return run_sheet<width_pairs<batch>, Pass>(on, sheet);
    run_sheet<channel_pairs<batch>, Pass>(on, sheet);
  }

 private:
  static constexpr index_t sheet_outputs = 4096;

  /// One axis of y. The last piece also takes what is left, so that none is shorter than a vector.
  struct loop {
    index_t size, piece;
    pair_sheet::step step;

    index_t pieces() const { return piece == 1 ? size : size / piece; }
  };

  template <class Pairs, pair_pass Pass>
  void run_sheet(const pair_operands<T>& on, const pair_sheet& sheet) const {
    if (sheet.length < lanes) {
      if (rows_ == 2) return pool_pairs<Arch, Pairs, Pass, 2, true>(on, sheet);
      return pool_pairs<Arch, Pairs, Pass, 4, true>(on, sheet);
    }
    if (rows_ == 1) return pool_pairs<Arch, Pairs, Pass, 1, false>(on, sheet);
    if (rows_ == 2) return pool_pairs<Arch, Pairs, Pass, 2, false>(on, sheet);
    pool_pairs<Arch, Pairs, Pass, 4, false>(on, sheet);
  }

  bool on_width_;
  index_t rows_;
  std::array<loop, 5> loops_{};
  pair_sheet sheet_{};
};

}  // namespace gradkern::detail::pooling
