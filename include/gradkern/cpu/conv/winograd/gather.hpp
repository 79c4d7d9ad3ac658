// Winograd's forward and backward-input passes.
#pragma once

#include <algorithm>

#include "gradkern/cpu/conv/gemm.hpp"
#include "gradkern/cpu/conv/winograd/blocking.hpp"
#include "gradkern/cpu/conv/winograd/tile_writer.hpp"

namespace gradkern::detail {

/// A task is a block of one phase's tiles, and a block of their channels. It transforms the
/// source, multiplies at each point, and transforms back, all in its own scratch memory.
///
/// The packed weights are the direct panels, then [group][panel][point][source channel][width].
template <class T, class Arch>
class winograd_gather final : public gather_engine<accumulator_t<T>> {
  using S = accumulator_t<T>;
  using transform = cube_transform<S, Arch>;
  static constexpr index_t lanes = simd<T, Arch>::lanes;

 public:
  winograd_gather(const gather_problem<T>& p, const spatial<index_t>& tile, int threads)
      : p_(p),
        axes_(cut_axes(p.win, p.way, p.target.extent(), tile)),
        panels_(p, panel_width<S, Arch>(p.target_channels())),
        size_(gather_blocking<S, Arch>(
            axes_, {p.target.sizes[0], p.groups, p.source_channels(), p.target_channels()},
            threads)),
        reader_(axes_, this->layout),
        writer_(p, panels_, axes_, this->layout) {
    points_ = per_axis_of(axes_, [](const winograd_axis& a) { return a.points(); });
    phases_ = per_axis_of(axes_, [](const winograd_axis& a) { return a.phases(); });
    k_blocks_ = ceil_div(p.target_channels(), size_.k_block);
    tile_blocks_ = ceil_div(p.target.sizes[0] * most_tiles(axes_), size_.tiles);
    const index_t widest = std::max(size_.c_block, size_.k_block);
    source_pitch_ =
        point_matrices<S>::pitch_for(size_.tiles * (size_.overlaid ? widest : size_.c_block));
    sums_pitch_ =
        size_.overlaid ? source_pitch_ : point_matrices<S>::pitch_for(size_.tiles * size_.k_block);

    scratch_layout& room = this->layout;
    source_start_ = sums_pitch_ * (size_.overlaid ? 1 : most_tile_points(axes_));
    matrices_ = room.reserve<S>(source_start_ + source_pitch_ * most_tile_points(axes_));
    rows_ = room.reserve<gemm_row>(size_.tiles);
    this->packed_size = transformed_offset(panels_.count);
    this->pack_tasks = panels_.count;
    this->tasks = product(phases_) * p.groups * k_blocks_ * tile_blocks_;
  }

  void pack(index_t task, S* packed, scratch memory) const override {
    panels_.pack<Arch>(p_, task, packed);
    const index_t pitch = panels_.tap_pitch;
    const spatial<index_t> tap{tap_number(p_.win, 1, 0, 0) * pitch,
                               tap_number(p_.win, 0, 1, 0) * pitch, pitch};
    for_each_piece({axes_[0].parts(), axes_[1].parts(), axes_[2].parts()},
                   [&](const winograd_piece& piece) {
                     cube<const S> from{packed + task * panels_.panel_pitch, {}};
                     for (std::size_t i = 0; i < 3; ++i) {
                       from.data += piece.parts[i].cells.taps.first * tap[i];
                       from.strides[i] = piece.parts[i].cells.taps.step * tap[i];
                     }
                     transform::template of<winograd_matrix::weight>(piece.taps(), piece.points())(
                         from, weights_of(piece, packed + transformed_offset(task)), pitch,
                         reader_.buffer(memory));
                   });
  }

  void run(index_t task, const S* packed, scratch memory) const override {
    const index_t outer = task / tile_blocks_ / k_blocks_;
    const index_t group = outer % p_.groups;
    const index_t phase_index = outer / p_.groups;
    const spatial<std::span<const winograd_part>> parts{
        axes_[0].parts(phase_index / phases_[2] / phases_[1]),
        axes_[1].parts(phase_index / phases_[2] % phases_[1]),
        axes_[2].parts(phase_index % phases_[2])};
    const winograd_piece first{{parts[0][0], parts[1][0], parts[2][0]}};
    const interval block =
        piece(task % tile_blocks_, size_.tiles, p_.target.sizes[0] * product(first.tiles()));
    if (block.empty()) return;
    const interval ks = piece(task / tile_blocks_ % k_blocks_, size_.k_block, p_.target_channels());

    const point_matrices<S> sums{memory(matrices_), size_.k_block, sums_pitch_};
    const point_matrices<S> source{sums.data + source_start_, size_.c_block, source_pitch_};
    const std::span<gemm_row> rows(memory(rows_), static_cast<std::size_t>(block.size()));
    for (index_t i = 0; i < block.size(); ++i)
      rows.data()[i] = {i * source.tile_pitch, i * sums.tile_pitch};

    bool started = false;
    for_each_piece(parts, [&](const winograd_piece& part) {
      const auto apply =
          transform::template of<winograd_matrix::input>(part.points(), part.points());
      for (index_t c = 0; c < p_.source_channels(); c += size_.c_block) {
        const interval cs = intersect({c, c + size_.c_block}, {0, p_.source_channels()});
        reader_.read(p_.source.cut(1, in_group(group, p_.source_channels(), cs)), part,
                     &winograd_part::sources, block, apply, source, memory);
        const S* weights =
            packed + transformed_offset(group * panels_.per_group + ks.begin / panels_.width);
        multiply({source.data, source.strides(part.points())},
                 weights_of(part, weights + cs.begin * panels_.width),
                 {sums.data, sums.strides(first.points())}, part.points(), rows,
                 {cs.size(), ks.size(), started});
        started = true;
      }
    });
    writer_.write(sums, first, block, {group, ks, packed}, memory);
  }

 private:
  index_t transformed_offset(index_t panel) const {
    return panels_.size() + panel * product(points_) * panels_.tap_pitch;
  }

  /// A piece's points within the transformed weights of one panel.
  template <class U>
  cube<U> weights_of(const winograd_piece& piece, U* panel) const {
    const index_t pitch = panels_.tap_pitch;
    cube<U> weights{panel, {points_[1] * points_[2] * pitch, points_[2] * pitch, pitch}};
    for (std::size_t i = 0; i < 3; ++i)
      weights.data += piece.parts[i].first_point * weights.strides[i];
    return weights;
  }

  struct product_size {
    index_t depth;
    index_t columns;
    bool add;
  };

  void multiply(const cube<const S>& source, const cube<const S>& weights, const cube<S>& sums,
                const spatial<index_t>& points, std::span<const gemm_row> rows,
                const product_size& size) const {
    const index_t width = panels_.width;
    const index_t panel = product(points_) * panels_.tap_pitch;
    const gemm<S, Arch> whole(rows, width / lanes);
    const gemm<S, Arch> last(rows, ceil_div((size.columns - 1) % width + 1, lanes));
    gemm_job<S> job{.a = nullptr,
                    .b = nullptr,
                    .c = nullptr,
                    .runs = single_run,
                    .length = size.depth,
                    .a_step = 1,
                    .b_step = width,
                    .last = finish<S>(size.add)};
    for_each_index(points, [&](index_t d, index_t h, index_t w) {
      job.a = source.at(d, h, w);
      job.b = weights.at(d, h, w);
      job.c = sums.at(d, h, w);
      for (index_t k = 0; k < size.columns; k += width) {
        if (k > 0) {
          job.b += panel;
          job.c += width;
        }
        const bool more = k + width < size.columns;
        job.next_b = more ? panel : weights.strides[2] - k / width * panel;
        (more ? whole : last)(job);
      }
    });
  }

  const gather_problem<T>& p_;
  winograd_axes axes_;
  panel_layout panels_;
  winograd_blocking size_;
  tile_reader<T, Arch> reader_;
  tile_writer<T, Arch> writer_;
  spatial<index_t> points_{};  // of all parts
  spatial<index_t> phases_{};
  index_t k_blocks_;
  index_t tile_blocks_;
  index_t source_pitch_;
  index_t sums_pitch_;
  index_t source_start_;
  slot<S> matrices_;
  slot<gemm_row> rows_;
};

}  // namespace gradkern::detail
