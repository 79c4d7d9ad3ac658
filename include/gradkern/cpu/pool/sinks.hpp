// What becomes of a vector of winners. Any kernel can feed any of these but the last.
#pragma once

#include "gradkern/cpu/pool/gradient.hpp"
#include "gradkern/cpu/pool/maxima.hpp"

namespace gradkern::detail::pooling {

/// Where a column lies in a tensor with the shape of y. It also prefetches for a later column.
template <class T>
GRADKERN_INLINE inline T* first_lane(const volume<T>& v, const output_row& row, const column& at) {
  T* first = &v(row.n, at.c, row.d, row.h, at.w);
  const T* later = first + (at.lane_axis == 1 ? 8 * v.strides[4] : 256);
  __builtin_prefetch(later);
  if constexpr (std::is_integral_v<T>) __builtin_prefetch(later + 8);  // twice as wide as f32
  return first;
}

template <class T>
GRADKERN_INLINE inline index_t lane_stride(const volume<T>& v, const column& at) {
  return at.lane_axis == 1 ? v.strides[1] : v.strides[4];
}

/// Each lane's position in its volume, or `no_index`.
template <class Best>
class winner_positions {
 public:
  GRADKERN_INLINE winner_positions(const output_row& row, const column& at, const Best& winners)
      : origin_(row.origin() + at.origin), step_(at.lane_step) {
    winners.label.store_unaligned(labels_);
  }

  GRADKERN_INLINE bool has(index_t lane) const { return labels_[lane] != no_index; }
  /// For a lane that has a winner.
  GRADKERN_INLINE index_t found(index_t lane) const {
    return origin_ + lane * step_ + labels_[lane];
  }
  /// Without a branch: the sign of `no_index` fills the result with ones, which is `no_index`.
  GRADKERN_INLINE index_t operator()(index_t lane) const {
    return found(lane) | (index_t{labels_[lane]} >> 63);
  }

 private:
  typename Best::label_type labels_[Best::batch::size];
  index_t origin_;
  index_t step_;
};

template <class T, class Arch>
struct value_sink {
  static constexpr bool labelled = false;
  volume<T> y;

  GRADKERN_INLINE void operator()(const output_row& row, const column& at,
                                  const maxima<T, Arch>& winners) const {
    strip<T, Arch>(lane_stride(y, at), at.count).store(first_lane(y, row, at), winners.value);
  }
};

template <class T, class Arch>
struct index_sink {
  static constexpr bool labelled = true;
  static constexpr index_t lanes = simd<T, Arch>::lanes;
  value_sink<T, Arch> values;
  volume<index_t> indices;

  GRADKERN_INLINE void operator()(const output_row& row, const column& at,
                                  const maxima<T, Arch>& winners) const {
    values(row, at, winners);
    const winner_positions position_of(row, at, winners);
    index_t* to = first_lane(indices, row, at);
    const index_t step = lane_stride(indices, at);
    if (step == 1 && at.count == lanes) {
      // A fixed count lets the compiler widen the labels in vectors.
      for (index_t lane = 0; lane < lanes; ++lane) to[lane] = position_of(lane);
    } else {
      for (index_t lane = 0; lane < at.count; ++lane) to[lane * step] = position_of(lane);
    }
  }
};

/// Adds each gradient to its winner, which other windows may share.
template <class T, class Arch>
struct adding_sink {
  static constexpr bool labelled = true;
  volume<const T> dy;
  gradient_cells<T> cells;

  /// Clears cells just before they are added to, so that they are still in cache then.
  void expect(const geometry& g, const tile& outputs) const {
    clear(cells.dx(), first_reached_by(g, outputs));
  }

  GRADKERN_INLINE void operator()(const output_row& row, const column& at,
                                  const maxima<T, Arch>& winners) const {
    const winner_positions position_of(row, at, winners);
    const T* gradient = first_lane(dy, row, at);
    const index_t step = lane_stride(dy, at);
    T* channel = cells.dx().data + cells.dx().offset(row.n, at.c, 0, 0, 0);
    const index_t pitch = at.lane_axis == 1 ? cells.dx().strides[1] : 0;
    cells.with_offsets([&](auto offset_of) GRADKERN_INLINE {
      for (index_t lane = 0; lane < at.count; ++lane, gradient += step, channel += pitch) {
        if (!position_of.has(lane)) [[unlikely]]
          continue;
        add_gradient(channel[offset_of(position_of.found(lane))], *gradient);
      }
    });
  }
};

/// For windows that share no cell: writes every tap once, with the gradient or with zero.
template <class T, class Arch>
struct spreading_sink {
  volume<const T> dy;
  volume<T> dx;

  template <class Column>
  GRADKERN_INLINE void operator()(const output_row& row, const Column& at,
                                  const maxima<T, Arch>& winners) const {
    const auto gradient =
        strip<T, Arch>(lane_stride(dy, at), at.count).load(first_lane(dy, row, at));
    row.for_each_input(dx, [&](T* start, index_t label) GRADKERN_INLINE {
      at.write_taps(dx, start, label, winners, gradient);
    });
  }
};

}  // namespace gradkern::detail::pooling
