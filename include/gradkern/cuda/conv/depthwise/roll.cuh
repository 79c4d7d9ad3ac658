// What the rolling kernels share. They serve the usual square kernels with one channel a group: a
// thread keeps a whole kernel in registers and rolls it down a column, reading straight from global
// memory. Its neighbours read the same rows at about the same time, so the cache serves them.
#pragma once

#include "gradkern/cuda/conv/depthwise/strip.cuh"
#include "gradkern/cuda/queue.cuh"

namespace gradkern::detail::gpu::depthwise {

inline constexpr int roll_threads = 256;  // at most

/// A kernel of `Taps` x `Taps`, for `Lanes` neighbouring channels. One turn of a thread's loop
/// reads `Sources` rows, and finishes `targets` rows. The `carried` ones after them are still open.
template <int Taps, int Stride, int Spread, int Lanes, int Sources, int Blocks>
struct roller {
  static constexpr int taps = Taps, stride = Stride, spread = Spread, lanes = Lanes;
  static constexpr int columns = (Taps + Spread - 1) / Spread;  // of sources, for one of targets
  static constexpr int sources = Sources, targets = Sources * Spread / Stride;
  static constexpr int carried = (Taps - 1) / Stride;
  static constexpr int blocks = Blocks;  // that a multiprocessor's registers hold

  /// The open target that `tap` joins to `source`, counted from the first carried one, or -1.
  static GRADKERN_HOST_DEVICE constexpr int target_of(int source, int tap) {
    const int position = source * Spread - tap + carried * Stride;
    return position % Stride == 0 ? position / Stride : -1;
  }

  static bool fits(const geometry& g) {
    const bool rows_are_plain = g.rows.dilation == 1 || Stride * Spread == 1;
    return g.a.taps == 1 && g.a.spread.value() == 1 && g.b.taps == Taps && g.rows.taps == Taps &&
           g.b.tap_step == Spread && g.rows.stride == Stride && g.rows.spread.value() == Spread &&
           rows_are_plain;
  }
};

/// A piece of a column of targets, which a thread rolls down.
struct segment {
  cell column;
  int first_row;
};

/// The most terms that a thread adds in one chain. More would lose accuracy.
inline constexpr int longest_chain = 4096;

/// Each segment pays for its weights and its carried rows, so `columns` of `rows` rows are cut only
/// to give the device's `resident` threads work. Strided layers wait on memory alone, and do better
/// in several waves of shorter segments.
template <class Roller>
int segment_length(int rows, index_t columns, index_t resident) {
  constexpr index_t waves = Roller::stride * Roller::spread > 1 ? 4 : 1;
  constexpr int shortest = Roller::taps + 2;
  const index_t wanted =
      waves > 1 ? (waves * resident + columns / 2) / columns : resident / columns;
  const auto cuts = static_cast<int>(std::clamp<index_t>(wanted, 1, pieces(rows, shortest)));
  const int length = std::min(pieces(rows, cuts), longest_chain / 8);
  return pieces(length + Roller::carried, Roller::targets) * Roller::targets - Roller::carried;
}

/// Deals out segments. A block takes a slab of channels, and `abreast` segments of each at a time.
struct roll_grid {
  int length = 0;  // of a segment, in rows of one class
  index_t segments = 0;
  divisor dilation, b, classes, column_segments, a;
  int threads, resident_blocks, slab = 0;
  divisor slabs, inner_threads, abreast;

  template <class Roller, class Layer>
  roll_grid(const Layer& l, Roller /*shape*/, const device_limits& device)
      : dilation(l.rows.dilation),
        b(l.target.sizes.b),
        classes(std::min(l.rows.dilation, l.target.rows)),
        a(l.target.sizes.a),
        threads(l.target.channels_last ? roll_threads : roll_threads / 2),
        resident_blocks(device.multiprocessors * Roller::blocks * roll_threads / threads) {
    const int packets = l.target.sizes.group / Roller::lanes;
    const index_t columns = b.value() * classes.value() * a.value() * l.target.sizes.n;
    // A spread source starts its segments on a whole cell, which may lie before the first target.
    const int rows = pieces(l.target.rows + l.rows.shift, l.rows.dilation);
    length = segment_length<Roller>(rows, columns * packets, index_t{resident_blocks} * threads);
    column_segments = pieces(rows, length);
    segments = columns * column_segments.value();

    int side_by_side = 1;
    if (l.target.channels_last) {
      constexpr int sector = 32 / sizeof(*l.target.data) / Roller::lanes;  // in packets
      constexpr int most = Roller::lanes > 1 ? warp_size / 2 : warp_size;
      side_by_side = std::min(packets, even_piece(pieces(packets, sector), most / sector) * sector);
    }
    inner_threads = side_by_side;
    abreast = std::min<index_t>(segments, threads / side_by_side);
    if (!l.target.channels_last) side_by_side = even_piece(packets, threads / as_int(abreast));
    slab = side_by_side * Roller::lanes;
    slabs = pieces(packets, side_by_side);
    threads = side_by_side * as_int(abreast);
  }

  /// A thread's packet of channels within the slab, and its place among those abreast.
  struct seat {
    int packet, place;
  };
  __device__ __forceinline__ seat seat_of(int thread) const {
    const int inner = inner_threads.peel(thread);
    const int place = abreast.peel(thread);
    return {inner + thread * as_int(inner_threads), place};
  }
  __device__ __forceinline__ int thread_at(seat s) const {
    const int inner = inner_threads.peel(s.packet);
    return (s.packet * as_int(abreast) + s.place) * as_int(inner_threads) + inner;
  }

  __device__ __forceinline__ segment at(const row_axis& rows, int channel, int i) const {
    segment s{{channel}, -rows.shift};
    s.column.b = b.peel(i);
    s.first_row += classes.peel(i);
    s.first_row += column_segments.peel(i) * length * as_int(dilation);
    s.column.a = a.peel(i);
    s.column.n = i;
    return s;
  }
};

/// Reads the sources of a segment, a turn at a time.
template <class T, class Roller>
class source_reader {
 public:
  using turn = loaded<T, Roller::lanes>[Roller::columns][Roller::sources];

  template <class Layer>
  __device__ __forceinline__ source_reader(const Layer& l, const roll_grid& grid, const segment& s,
                                           reach b, int targets)
      : rows_(first_row(l.rows, s), grid.dilation, l.source.rows),
        row_step_(as_int(grid.dilation) * l.source.strides.row),
        column_step_(l.b.source_step * l.source.strides.b) {
    const int a = s.column.a * l.a.stride - l.a.lead;
    next_ = l.source.at({s.column.group, 0, s.column.n, a, b.source}, first_row(l.rows, s));
    const int met = ((targets - 1) * Roller::stride + Roller::taps - 1) / Roller::spread + 1;
    rows_.end = targets > 0 && is_within(a, l.source.sizes.a) ? min(rows_.end, met) : 0;
#pragma unroll
    for (int k = 0; k < Roller::columns; ++k, b = l.b.next(b)) {
      if (b.tap < Roller::taps && is_within(b.source, l.source.sizes.b)) columns_ |= 1U << k;
    }
  }

  /// Returns a bit for each row that exists, from this turn on.
  __device__ __forceinline__ unsigned read(turn& x) {
    const unsigned mask = rows_.mask(done_);
    const T* column = next_;
#pragma unroll
    for (int k = 0; k < Roller::columns; ++k, column = advanced(column, column_step_))
      load_masked(x[k], column, row_step_, has_bit(columns_, k) ? mask : 0);
    next_ += index_t{Roller::sources} * row_step_;
    done_ += Roller::sources;
    return mask;
  }

  /// Fetches the next turn's middle column. The neighbours fetch the others.
  __device__ __forceinline__ void look_ahead(unsigned last_mask) const {
    constexpr int middle = (Roller::columns - 1) / 2;
    const unsigned mask = has_bit(columns_, middle) ? last_mask >> Roller::sources : 0;
    const T* row = next_ + index_t{middle} * column_step_;
#pragma unroll
    for (int i = 0; i < Roller::sources; ++i, row = advanced(row, row_step_)) {
      if (has_bit(mask, i)) prefetch(row);
    }
  }

 private:
  static __device__ __forceinline__ int first_row(const row_axis& rows, const segment& s) {
    return (s.first_row * Roller::stride + rows.shift) / Roller::spread - rows.lead;
  }

  existing_rows rows_;
  int row_step_, column_step_, done_ = 0;
  unsigned columns_ = 0;
  const T* next_;
};

}  // namespace gradkern::detail::gpu::depthwise
