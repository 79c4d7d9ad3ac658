// Takes a block of tiles from the transformed domain to the target.
#pragma once

#include <algorithm>

#include "gradkern/cpu/conv/panels.hpp"
#include "gradkern/cpu/conv/repair.hpp"
#include "gradkern/cpu/conv/winograd/tile_reader.hpp"

namespace gradkern::detail {

template <class T, class Arch>
class tile_writer {
  using S = accumulator_t<T>;
  using io = simd<S, Arch>;
  using transform = cube_transform<S, Arch>;
  static constexpr index_t lanes = io::lanes;

 public:
  /// Which target channels a block holds, and the weights from which they can be taken again.
  struct channels {
    index_t group;
    interval range;
    const S* panels;
  };

  tile_writer(const gather_problem<T>& p, const panel_layout& panels, const winograd_axes& axes,
              index_t most_channels, scratch_layout& room)
      : p_(p),
        panels_(panels),
        buffer_(room.reserve<S>(transform::buffer_size)),
        tile_(room.reserve<S>(transform::buffer_size)),
        bias_(room.reserve<S>(round_up(most_channels, lanes))),
        strip_(room.reserve<S>(index_t{most_tile} * most_tile * widest_strip(axes[2]) * lanes)) {}

  /// `piece` is the first of its phase. Channels-last vectors are written where they lie. Anything
  /// else is staged, a strip of one vector of channels at a time.
  void write(const point_matrices<S>& from, const winograd_piece& piece, interval block,
             const channels& ks, scratch memory) const {
    const auto apply =
        transform::template of<winograd_matrix::output>(piece.points(), piece.tile(), from.streams);
    const interval all = in_group(ks.group, p_.target_channels(), ks.range);
    const index_t in_place =
        has_channel_vectors(p_.target, lanes, lanes) ? all.size() / lanes * lanes : 0;
    const finish<S> last(p_.accumulate, p_.clamp);
    const winograd_part& across = piece.parts[2];
    copy_bias(p_, all, memory(bias_), round_up(all.size(), lanes));

    piece.for_each_strip(block, [&](const tile_strip& strip) {
      const progression depth = piece.parts[0].targets(strip.d);
      const progression height = piece.parts[1].targets(strip.h);
      const interval span = across.targets_of_rounds(strip.w);
      const volume<T> target = cut(cut(cut(p_.target.cut(0, strip.n, 1), 2, depth), 3, height), 4,
                                   across.cells.targets.part(span))
                                   .cut(1, all);
      // Writes `count` channels from channel `k` on, to the first channels of `to`.
      const auto write_strip = [&](const volume<S>& to, index_t k, index_t count,
                                   const finish<S>& how) {
        const spatial<index_t> size = piece.tile();
        const cube<S> tile{memory(tile_), {size[1] * size[2] * count, size[2] * count, count}};
        for (index_t w = strip.w.begin; w < strip.w.end; ++w) {
          const S* sums = from.data + (strip.slot + w - strip.w.begin) * from.tile_pitch + k;
          apply({sums, from.strides(piece.points())}, tile, count, memory(buffer_));
          if (!all_finite<Arch>(tile.data, product(size) * count)) {
            sum_directly(strip.n, {depth, height, across.targets(w)}, ks, {k, k + count}, tile);
          }
          progression members = across.members(w);
          members.first -= span.begin;
          store(tile, cut(to, 4, members), memory(bias_) + k, count, how);
        }
      };
      for (index_t k = 0; k < in_place; k += apply.width()) {
        const index_t count = std::min(apply.width(), in_place - k);
        write_strip(as_accumulators(target).cut(1, k, count), k, count, last);
      }
      for (index_t k = in_place; k < all.size(); k += lanes) {
        const index_t count = std::min(lanes, all.size() - k);
        const box shape{{0, 1}, {{{0, depth.count}, {0, height.count}, span}}};
        const volume<S> staged = channels_last_volume(memory(strip_), shape, count, lanes);
        write_strip(staged, k, lanes, {});
        copy_block<Arch>(staged, target.cut(1, k, count), last);
      }
    });
  }

 private:
  static void store(const cube<S> tile, const volume<S> to, const S* bias, index_t count,
                    const finish<S> how) {
    for_each_index(to.extent(), [&](index_t d, index_t h, index_t w) {
      const S* in = tile.at(d, h, w);
      S* out = &to(0, 0, d, h, w);
      for (index_t k = 0; k < count; k += lanes)
        how.store(out + k, io::load(in + k) + io::load(bias + k));
    });
  }

  /// The transforms spread a NaN or an infinity over a whole tile. The direct sum keeps it local.
  void sum_directly(index_t n, const spatial<progression>& cells, const channels& ks,
                    interval within, const cube<S>& tile) const {
    const volume<const T> source =
        p_.source.cut(0, n, 1).cut(1, ks.group * p_.source_channels(), p_.source_channels());
    for_each_index({cells[0].count, cells[1].count, cells[2].count}, [&](index_t d, index_t h,
                                                                         index_t w) {
      const auto one = [&](std::size_t axis, index_t i) {
        return interval{cells[axis][i], cells[axis][i] + 1};
      };
      S* out = tile.at(d, h, w);
      for_each_unpadded_phase(p_.win, p_.way, {one(0, d), one(1, h), one(2, w)}, source.extent(),
                              [&](const spatial<phase>& cell) {
                                for (index_t k = within.begin; k < within.end; k += lanes) {
                                  S* sum = out + (k - within.begin);
                                  if (all_finite<Arch>(sum, lanes)) continue;
                                  const index_t channel = ks.range.begin + k;
                                  const S* weights = ks.panels + panels_.offset(ks.group, channel) +
                                                     channel % panels_.width;
                                  io::store(sum, sum_of_cell(source, cell, weights));
                                }
                              });
    });
  }

  typename io::batch sum_of_cell(const volume<const T>& source, const spatial<phase>& cell,
                                 const S* weights) const {
    typename io::batch total(S{});
    for_each_index(tap_counts(cell), [&](index_t d, index_t h, index_t w) {
      const T* x =
          &source(0, 0, cell[0].source_at(0, d), cell[1].source_at(0, h), cell[2].source_at(0, w));
      const S* tap = weights + panels_.tap_pitch * tap_number(p_.win, cell[0].taps[d],
                                                              cell[1].taps[h], cell[2].taps[w]);
      typename io::batch sum(S{});
      for (index_t c = 0; c < source.sizes[1]; ++c) {
        sum = xsimd::fma(typename io::batch(widen(x[c * source.strides[1]])),
                         io::load(tap + c * panels_.width), sum);
      }
      total += sum;
    });
    return total;
  }

  const gather_problem<T>& p_;
  panel_layout panels_;
  slot<S> buffer_, tile_, bias_, strip_;
};

}  // namespace gradkern::detail
