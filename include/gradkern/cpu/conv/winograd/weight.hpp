// Winograd's weight gradient.
#pragma once

#include <algorithm>

#include "gradkern/cpu/conv/gemm.hpp"
#include "gradkern/cpu/conv/panels.hpp"
#include "gradkern/cpu/conv/repair.hpp"
#include "gradkern/cpu/conv/winograd/blocking.hpp"
#include "gradkern/cpu/conv/winograd/tile_reader.hpp"

namespace gradkern::detail {

/// A block is the taps of one piece, for some channels of x by some of dy. A chunk sums a few
/// blocks of tiles in the transformed domain, and transforms that sum back once.
template <class T, class Arch>
class winograd_weight final : public weight_engine<accumulator_t<T>> {
  using S = accumulator_t<T>;
  using transform = cube_transform<S, Arch>;
  static constexpr index_t lanes = simd<T, Arch>::lanes;

 public:
  winograd_weight(const weight_problem<T>& p, const spatial<index_t>& tile, int threads)
      : p_(p),
        axes_(cut_axes(p.win, direction::forward, p.dy.extent(), tile)),
        size_(winograd_blocker<S, Arch>(axes_, layer_size::of(p)).weight_gradient(threads)),
        reader_(axes_, this->layout),
        parts_(per_axis_of(axes_, [](const winograd_axis& a) { return std::ssize(a.parts()); })),
        c_blocks_(ceil_div(p.x_channels(), size_.c_block)),
        k_blocks_(ceil_div(p.y_channels(), size_.k_block)),
        tiles_(p.dy.sizes[0] * most_tiles(axes_)) {
    const index_t points = most_tile_points(axes_);
    scratch_layout& room = this->layout;
    x_ = room.reserve<S>(points * pitch(size_.tiles * size_.c_block));
    dy_ = room.reserve<S>(points * pitch(size_.tiles * size_.k_block));
    sums_ = room.reserve<S>(points * pitch(size_.c_block * size_.k_block));
    rows_ = room.reserve<gemm_row>(size_.c_block);
    this->blocks = p.groups * product(parts_) * c_blocks_ * k_blocks_;
    this->partial_size = product(block_of(0).piece.taps()) * size_.c_block * size_.k_block;
    this->set_chunks(ceil_div(tiles_, size_.tiles), ceil_div(size_.chunk_tiles, size_.tiles));
  }

  void sum(index_t index, index_t chunk, S* partial, scratch memory) const override {
    const block_place block = block_of(index);
    const winograd_piece& part = block.piece;
    const auto to_x =
        transform::template of<winograd_matrix::input>(part.points(), part.points(), size_.streams);
    const auto to_dy = transform::template of<winograd_matrix::output_gradient>(
        part.tile(), part.points(), size_.streams);
    const point_matrices<S> x{memory(x_), size_.c_block, pitch(size_.tiles * size_.c_block)};
    const point_matrices<S> dy{memory(dy_), size_.k_block, pitch(size_.tiles * size_.k_block)};
    const index_t columns = round_up(block.ys.size(), lanes);
    const point_matrices<S> sums{memory(sums_), columns, pitch(block.xs.size() * columns)};
    const std::span<gemm_row> rows(memory(rows_), static_cast<std::size_t>(block.xs.size()));
    for (index_t c = 0; c < block.xs.size(); ++c) rows.data()[c] = {c, c * columns};

    const index_t width = panel_width<S, Arch>(columns);
    const wide_gemm<S, Arch> multiply(rows, columns, width);

    const interval steps = this->steps_of(chunk);
    for (index_t step = steps.begin; step < steps.end; ++step) {
      const interval tiles = piece(step, size_.tiles, tiles_);
      reader_.read(p_.x.cut(1, block.xs), part, &winograd_part::sources, tiles, to_x, x, memory);
      reader_.read(p_.dy.cut(1, block.ys), part, &winograd_part::targets, tiles, to_dy, dy, memory);
      lookahead ahead;
      const interval next = piece(step + 1, size_.tiles, tiles_);
      if (!size_.streams) {
        reader_.queue(p_.x.cut(1, block.xs), part, &winograd_part::sources, next, ahead);
        reader_.queue(p_.dy.cut(1, block.ys), part, &winograd_part::targets, next, ahead);
      }
      ahead.spread_over(product(part.points()) * tile_count<S, Arch>(block.xs.size(), columns));
      gemm_job<S> job{.a = nullptr,
                      .b = nullptr,
                      .c = nullptr,
                      .runs = single_run,
                      .length = tiles.size(),
                      .a_step = x.tile_pitch,
                      .b_step = dy.tile_pitch,
                      .last = finish<S>(step > steps.begin),
                      .ahead = &ahead};
      for (index_t point = 0; point < product(part.points()); ++point) {
        job.a = x.data + point * x.point_pitch;
        job.b = dy.data + point * dy.point_pitch;
        job.c = sums.data + point * sums.point_pitch;
        if (size_.streams) {
          ahead.clear();
          ahead.add(job.a + x.point_pitch, x.point_pitch);
          ahead.add(job.b + dy.point_pitch, dy.point_pitch);
          ahead.add(job.c + sums.point_pitch, sums.point_pitch);
          ahead.spread_over(tile_count<S, Arch>(block.xs.size(), columns));
        }
        multiply(job, width);
      }
    }

    const volume<S> result = tap_major_volume(partial, cut(p_.dw, block.held), columns);
    const index_t used = product(part.taps()) * block.xs.size() * columns;
    transform::template of<winograd_matrix::weight_gradient>(part.points(), part.taps(),
                                                             size_.streams)(
        {sums.data, sums.strides(part.points())},
        {partial, {result.strides[2], result.strides[3], result.strides[4]}},
        block.xs.size() * columns, reader_.buffer(memory));
    std::fill(partial + used, partial + this->partial_size, S{});
    if (all_finite<Arch>(partial, used)) return;
    const interval tiles =
        intersect({steps.begin * size_.tiles, steps.end * size_.tiles}, {0, tiles_});
    repair(p_, block.held, result, [&](const auto& visit) {
      part.for_each_strip(tiles, [&](const tile_strip& strip) {
        visit(strip.n,
              {part.parts[0].targets(strip.d), part.parts[1].targets(strip.h),
               part.parts[2].cells.targets.part(part.parts[2].targets_of_rounds(strip.w))});
      });
    });
  }

  void store(index_t index, const S* total) const override {
    const block_place block = block_of(index);
    const volume<T> dw = cut(p_.dw, block.held);
    copy_block<Arch>(tap_major_volume(total, dw, round_up(block.ys.size(), lanes)), dw,
                     finish<S>(p_.accumulate));
  }

 private:
  struct block_place {
    winograd_piece piece;
    interval xs;  // channels of x
    interval ys;  // channels of dy
    weight_block held;
  };

  static index_t pitch(index_t elements) { return spread_pitch<S>(elements); }

  block_place block_of(index_t index) const {
    block_place block{};
    for (std::size_t axis = 3; axis-- > 0; index /= parts_[axis]) {
      block.piece.parts[axis] = axes_[axis].parts().data()[index % parts_[axis]];
      block.held[axis + 2] = block.piece.parts[axis].cells.taps;
    }
    const index_t group = index / c_blocks_ / k_blocks_;
    const interval cs = piece(index % c_blocks_, size_.c_block, p_.x_channels());
    const interval ks = piece(index / c_blocks_ % k_blocks_, size_.k_block, p_.y_channels());
    block.xs = in_group(group, p_.x_channels(), cs);
    block.ys = in_group(group, p_.y_channels(), ks);
    block.held[0] = {block.ys.begin, 1, ks.size()};
    block.held[1] = {cs.begin, 1, cs.size()};
    return block;
  }

  const weight_problem<T>& p_;
  winograd_axes axes_;
  winograd_blocking size_;
  tile_reader<T, Arch> reader_;
  spatial<index_t> parts_;
  index_t c_blocks_;
  index_t k_blocks_;
  index_t tiles_;
  slot<S> x_, dy_, sums_;
  slot<gemm_row> rows_;
};

}  // namespace gradkern::detail
