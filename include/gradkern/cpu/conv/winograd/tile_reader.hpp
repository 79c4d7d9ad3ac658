// Applies Winograd's input transforms to a block of tiles of a tensor, and measures their peaks for
// the guard on the way.
#pragma once

#include <algorithm>

#include "gradkern/cpu/blocks/prefetcher.hpp"
#include "gradkern/cpu/conv/pass.hpp"
#include "gradkern/cpu/conv/winograd/tiling.hpp"
#include "gradkern/cpu/conv/winograd/transform.hpp"

namespace gradkern::detail {

/// Transformed tiles, in the order [point][tile][channel]: one matrix for each point.
template <class S>
struct point_matrices {
  S* data;
  index_t tile_pitch;
  index_t point_pitch;
  bool far_exceeds_l2 = false;  // they lie far beyond the L2 cache

  spatial<index_t> strides(const spatial<index_t>& points) const {
    return {points[1] * points[2] * point_pitch, points[2] * point_pitch, point_pitch};
  }
};

/// Where a read records the largest magnitudes that it sees, as running maxima. Those of two tiles
/// lie `tile_pitch` apart, so that with a pitch of 0 all tiles share them.
template <class S>
struct tile_peaks {
  peak_vectors<S> of_all_cells;
  S* of_centre = nullptr;  // one vector for the two middle cells, in any channel
  index_t tile_pitch = 0;
};

template <class T, class Arch>
class tile_reader {
  using S = accumulator_t<T>;
  using io = simd<S, Arch>;
  using transform = cube_transform<S, Arch>;
  static constexpr index_t lanes = simd<T, Arch>::lanes;

 public:
  tile_reader() = default;
  tile_reader(const winograd_axes& axes, bool has_prologue, scratch_layout& layout)
      : strip_channels_(has_prologue ? 2 * lanes : lanes),
        buffer_(layout.reserve<S>(transform::buffer_size)),
        strip_(layout.reserve<S>(axes[0].most(&winograd_part::points) *
                                 axes[1].most(&winograd_part::points) * widest_strip(axes[2]) *
                                 strip_channels_)) {}

  S* buffer(scratch memory) const { return memory(buffer_); }

  /// Queues the cells of `v` that the tiles in `block` cover.
  static void queue_prefetch(const volume<const T>& v, const subkernel& sub, tile_cells cells,
                             interval block, prefetcher& ahead) {
    sub.for_each_strip(block, [&](const tile_strip& strip) {
      spatial<interval> present{};
      ahead.add(rows_of(v, sub, cells, strip, present).cut(4, span_of(v, sub, cells, strip)));
    });
  }

  /// Transforms every channel of `source` on the tiles in `block`. Channels-last vectors with no
  /// prologue are read where they lie. Anything else is packed, a strip of a few channels at a
  /// time.
  void read(const source_volume<T>& source, const subkernel& sub, tile_cells cells, interval block,
            const transform& apply, const point_matrices<S>& to, const tile_peaks<S>& peaks,
            scratch memory) const {
    const volume<const T>& v = source.raw;
    const index_t most = v.strides[1] == 1 ? strip_channels_ : lanes;
    const index_t in_place =
        has_channel_vectors(source, lanes, lanes) ? v.sizes[1] / lanes * lanes : 0;
    const spatial<index_t> strides = to.strides(sub.points());
    sub.for_each_strip(block, [&](const tile_strip& strip) {
      spatial<interval> present{};
      const volume<const T> rows = rows_of(v, sub, cells, strip, present);
      // Transforms `count` channels of the strip, from channel `c` on. `from` holds the cells
      // `span` of the width.
      const auto transform_strip = [&](const volume<const S>& from, interval span, index_t c,
                                       index_t count) {
        typename transform::prepared passes;
        interval prepared_for;  // the cells present along the width, which most tiles share
        index_t prepared_channels = 0;
        for (index_t w = strip.w.begin; w < strip.w.end; ++w) {
          const progression all = (sub.parts[2].*cells)(w);
          present[2] = steps_inside(all.first, all.step, all.count, v.sizes[4]);
          const index_t ordinal = strip.ordinal + w - strip.w.begin;
          S* points = to.data + ordinal * to.tile_pitch + c;
          if (present[0].empty() || present[1].empty() || present[2].empty()) {
            apply.fill_zeros({points, strides}, count);
            continue;
          }
          const cube<const S> tile{
              from.data + (all[present[2].begin] - span.begin) * from.strides[4],
              {from.strides[2], from.strides[3], all.step * from.strides[4]}};
          for (index_t i = 0; i < count; i += apply.width()) {
            const index_t channels = std::min(apply.width(), count - i);
            const auto [peak, step] = peaks.of_all_cells;
            const index_t step_within = channels > lanes ? step : 0;
            if (present[2] != prepared_for || channels != prepared_channels) {
              passes = apply.prepare(tile.strides, present, strides, channels, step_within != 0);
              prepared_for = present[2];
              prepared_channels = channels;
            }
            passes(tile.data + i, points + i, memory(buffer_),
                   {peak + ordinal * peaks.tile_pitch + (c + i) / lanes * step, step_within});
          }
          if (peaks.of_centre != nullptr)
            measure_centre(tile, present, count, peaks.of_centre + ordinal * peaks.tile_pitch);
        }
      };
      if (in_place > 0) transform_strip(as_accumulators(rows), {0, v.sizes[4]}, 0, in_place);
      if (in_place == v.sizes[1]) return;

      const interval span = span_of(v, sub, cells, strip);
      const box shape{{0, 1}, {present[0], present[1], span}};
      source_volume<T> wanted = source.samples({strip.n, strip.n + 1});
      wanted.raw = rows.cut(4, span);
      for (index_t c = in_place; c < v.sizes[1]; c += most) {
        const index_t count = std::min(most, v.sizes[1] - c);
        const index_t pitch = round_up(count, lanes);
        const volume<S> packed = channels_last_volume(memory(strip_), shape, count, pitch);
        if (count < pitch) std::fill_n(packed.data, shape.positions() * pitch, S{});
        wanted.channels({c, c + count}).template copy_to<Arch>(packed);
        transform_strip(packed, span, c, pitch);
      }
    });
  }

 private:
  static void measure_centre(const cube<const S>& tile, const spatial<interval>& present,
                             index_t channels, S* peak) {
    const auto [d, h, w] = per_axis_of(present, [](interval cells) { return cells.size(); });
    const S* before = tile.at((d - 1) / 2, (h - 1) / 2, (w - 1) / 2);
    const S* after = tile.at(d / 2, h / 2, w / 2);
    auto most = io::load(peak);
    for (index_t c = 0; c < channels; c += lanes)
      most = larger(most, larger(magnitude(io::load(before + c)), magnitude(io::load(after + c))));
    io::store(peak, most);
  }

  /// The rows of `v` that a strip covers. Sets `present`, for depth and height, to the cells of a
  /// tile that lie inside `v`.
  static volume<const T> rows_of(const volume<const T>& v, const subkernel& sub, tile_cells cells,
                                 const tile_strip& strip, spatial<interval>& present) {
    volume<const T> rows = v.cut(0, strip.n, 1);
    for (std::size_t i = 0; i < 2; ++i) {
      const progression all = (sub.parts[i].*cells)(i == 0 ? strip.d : strip.h);
      present[i] = steps_inside(all.first, all.step, all.count, v.sizes[i + 2]);
      rows = cut(rows, i + 2, all.part(present[i]));
    }
    return rows;
  }

  /// The cells along the width that a strip covers, from its first to its last.
  static interval span_of(const volume<const T>& v, const subkernel& sub, tile_cells cells,
                          const tile_strip& strip) {
    interval span{(sub.parts[2].*cells)(strip.w.begin).first, 0};
    for (index_t w = std::max(strip.w.begin, strip.w.end - 2 * sub.parts[2].lattices);
         w < strip.w.end; ++w) {
      const progression all = (sub.parts[2].*cells)(w);
      if (all.count > 0) span.end = std::max(span.end, all[all.count - 1] + 1);
    }
    return intersect(span, {0, v.sizes[4]});
  }

  index_t strip_channels_ = lanes;  // two vectors let a prologue read longer runs of memory
  slot<S> buffer_, strip_;
};

}  // namespace gradkern::detail
