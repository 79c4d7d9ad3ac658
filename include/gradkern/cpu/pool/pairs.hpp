// The kernel for the usual windows, which halve the width and perhaps the height and the depth.
//
// Such a window is 1, 2 or 4 rows, each a pair of neighbouring cells:
//
//   for each vector of outputs in a sheet (pair_sheets.hpp):
//     for each row of the window:
//       load two vectors of x, and split them into the pairs' first and second cells
//       update the argmax with the first cells, then with the second
//     store y and the indices; or, for each row, store dy at the winners and 0 elsewhere
//
// The argmax stays in two registers, and there is no scratch. Each tensor is streamed once, in
// order, so the kernel is bound by memory. Either the channels or the width may lie on the lanes.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>

#include "gradkern/cpu/pool/argmax.hpp"
#include "gradkern/cpu/pool/pair_sheets.hpp"
#include "gradkern/cpu/pool/windows.hpp"

namespace gradkern::detail::pooling {

// A layout of pairs has four shuffles. `split` gives one tap of each window from two vectors of x,
// and `join` is its inverse. `to_outputs` puts windows in the order of y, and `from_outputs` back.

/// With channels on the lanes, a pair is two vectors of x, and nothing needs to move.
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

/// With width on the lanes, pairs are the even and the odd lanes of two vectors. A split within
/// blocks of 128 bits is one instruction, but permutes the windows. So the slower shuffle across
/// blocks is done once, on the result, and not for each tap.
template <class Batch>
struct width_pairs {
  static constexpr std::size_t lane_axis = width_axis;
  static constexpr int lanes = Batch::size;
  static constexpr int block = 16 / sizeof(typename Batch::value_type);
  static constexpr int run = block / 2;  // so many neighbouring windows stay in order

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

/// Runs one sheet. With `Partial`, its runs are shorter than a vector. Arguments come by value
/// because a vector store may alias anything that is not local.
template <class Arch, class Pairs, pair_pass Pass, int Rows, bool Partial, class T>
[[gnu::noinline]] void pool_pairs(const pair_operands<T> on, const pair_sheet sheet) {
  using batch = typename simd<T, Arch>::batch;
  using argmax = vector_argmax<batch>;
  using labels = typename argmax::labels;
  constexpr index_t lanes = batch::size;
  constexpr bool on_width = Pairs::lane_axis == width_axis;
  const index_t count = Partial ? sheet.length : lanes;
  const index_t second = on_width ? lanes : sheet.second;
  constexpr strip_fill fill = Partial ? strip_fill::partial : strip_fill::whole;
  const contiguous_strip<T, Arch, fill> outputs(count);
  const contiguous_strip<T, Arch, on_width ? strip_fill::whole : fill> low(count);
  const contiguous_strip<T, Arch, fill> high(on_width ? 2 * count - lanes : count);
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
      argmax winners;
      unroll<Rows>([&](auto row) GRADKERN_INLINE {
        const T* cells = on.x + in + row_offset(row);
        const batch a = low.load(cells);
        const batch b = high.load(cells + second);
        const argmax even{Pairs::template split<0>(a, b), argmax::broadcast(label(row))};
        if constexpr (row == 0) {
          winners = even;
        } else {
          winners.update(even);
        }
        winners.update({Pairs::template split<1>(a, b), argmax::broadcast(label(row) + 1)});
      });
      if constexpr (Pass == pair_pass::gradient) {
        const batch gradient = Pairs::from_outputs(outputs.load(on.dy + out));
        unroll<Rows>([&](auto row) GRADKERN_INLINE {
          T* cells = on.dx + in + row_offset(row);
          const batch even = winners.gradient_at(label(row), gradient);
          const batch odd = winners.gradient_at(label(row) + 1, gradient);
          low.store(cells, Pairs::template join<0>(even, odd));
          high.store(cells + second, Pairs::template join<1>(even, odd));
        });
      } else {
        outputs.store(on.y + out, Pairs::to_outputs(winners.value));
      }
      if constexpr (Pass == pair_pass::indices) {
        const auto starts = build<labels>(
            [](int lane) { return typename argmax::label_type{on_width ? 2 * lane : 0}; });
        winners.label =
            starts + std::bit_cast<labels>(Pairs::to_outputs(std::bit_cast<batch>(winners.label)));
        winners.store_indices(on.indices + out, 1, count, at.position + (on_width ? 2 * i : 0));
      }
    }
    at = {at.in + sheet.next.in, at.out + sheet.next.out, at.position + sheet.next.position};
  }
}

/// Runs sheet `number`, with the one of the loops above that suits it.
template <class Arch, pair_pass Pass, class T>
void pool_sheet(const pair_operands<T>& on, const pair_sheets& sheets, index_t number) {
  using batch = typename simd<T, Arch>::batch;
  const pair_sheet sheet = sheets[number];
  const index_t rows = sheets.window_rows();
  const auto run = [&]<class Pairs>(Pairs /*layout*/) {
    if (sheet.length < index_t{batch::size}) {
      if (rows == 2) return pool_pairs<Arch, Pairs, Pass, 2, true>(on, sheet);
      return pool_pairs<Arch, Pairs, Pass, 4, true>(on, sheet);
    }
    if (rows == 1) return pool_pairs<Arch, Pairs, Pass, 1, false>(on, sheet);
    if (rows == 2) return pool_pairs<Arch, Pairs, Pass, 2, false>(on, sheet);
    pool_pairs<Arch, Pairs, Pass, 4, false>(on, sheet);
  };
  if (sheets.on_width()) return run(width_pairs<batch>{});
  run(channel_pairs<batch>{});
}

}  // namespace gradkern::detail::pooling
