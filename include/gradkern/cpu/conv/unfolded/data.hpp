// The unfolded engine's data passes. Forward, Y = W U:
//
//     for each slab of positions, group, and block of y's channels      (one task)
//       for each slab of terms
//         unfold that block of U from x
//         sums += W U
//       apply the epilogue
//
// Backward, U = Wt Y, and then each cell of U is added to the cell of x that it stands for:
//
//     for each box of x, group, and block of x's channels      (one task)
//       for each slab of the positions whose windows meet the box
//         for each slab of terms, from the last to the first
//           U = Wt Y
//           fold U into the sums, and drop what falls outside the box
//       apply the epilogue
//
// So a cell of x takes its terms in the order of their positions, however the work is cut. L2 holds
// a block of each of the three matrices.
#pragma once

#include <algorithm>

#include "gradkern/cpu/blocks/patch.hpp"
#include "gradkern/cpu/conv/unfolded/operands.hpp"

namespace gradkern::detail {

/// If the weights are not used in place, they are packed as one matrix of filters by terms.
template <class T, class Arch>
class unfolded_data final : public data_pass<accumulator_t<T>> {
  using S = accumulator_t<T>;
  using kernels = matrix_product<S, Arch>;
  static constexpr index_t lanes = simd<T, Arch>::lanes;

 public:
  [[gnu::noinline]] unfolded_data(const conv_data_problem<T>& p, const pass_setup<T>& setup)
      : p_(p),
        source_{p.source, setup.prologue},
        hook_(setup.epilogue),
        sizes_(pass_outline::of(p), setup.choice.unfolded, setup.threads),
        pitch_(sizes_.terms < lanes ? sizes_.terms : spread_pitch<S>(sizes_.terms + lanes - 1)),
        slabs_(sizes_.position_slabs()),
        block_(sizes_.folds ? sizes_.c_block : sizes_.k_block),
        blocks_(ceil_div(p.target_channels(), block_)) {
    scratch_layout& layout = this->run_scratch;
    unfolded_ = layout.reserve<S>(unfolded_size(sizes_));
    flattened_ = layout.reserve<S>(flattened_size(sizes_));
    if (sizes_.folds) {
      const volume<S> sums = phase_of_sums(nullptr, sizes_.boxes.largest(), block_, 0);
      sums_ = layout.reserve<S>(sums.size() * phases(), has_stages() ? 2 : 1);
    }
    if (!sizes_.weights_in_place) {
      this->packed_size = capped_product(p.weights.sizes[0], pitch_);
      this->pack_tasks = ceil_div(p.weights.sizes[0], filters_per_task());
    }
    this->tasks = (sizes_.folds ? sizes_.boxes.count() : slabs_.count()) * p.groups * blocks_;
  }

  void pack(index_t task, S* packed, scratch /*memory*/) const override {
    const interval filters = piece(task, filters_per_task(), p_.weights.sizes[0]);
    const matrix<S> to{packed + filters.begin * pitch_, filters.size(), sizes_.terms, pitch_};
    for (index_t k = 0; k < to.rows; ++k)
      std::fill(to.data + k * pitch_ + to.columns, to.data + (k + 1) * pitch_, S{});
    copy_block<Arch>(cut(p_.weights, box{filters, sizes_.taps}),
                     as_filters(to, sizes_.map.order, sizes_.map.order.all));
  }

  void run(index_t task, const S* packed, scratch memory) const override {
    const task_range here = decode(task);
    const auto out = epilogue_of<Arch>(p_, here.targets.batch, channels_of(here), hook_);
    const matrix<const S> all =
        sizes_.weights_in_place
            ? matrix<const S>{as_accumulators(p_.weights).data, 0, 0, p_.weights.strides[0]}
            : matrix<const S>{packed, 0, 0, pitch_, 1, sizes_.terms >= lanes};
    const index_t filters = sizes_.y_channels;
    const matrix<const S> w =
        all.block(in_group(here.group, filters, {0, filters}), {0, sizes_.terms});
    const index_t in = p_.source_channels();
    const source_volume<T> source = source_.channels(in_group(here.group, in, {0, in}));
    sizes_.folds ? backward(here, w, source, out, memory) : forward(here, w, source, out, memory);
  }

  void for_each_region(index_t task, region_visitor visit) const override {
    const task_range here = decode(task);
    visit({here.targets, channels_of(here)});
  }

 private:
  struct task_range {
    index_t group;
    index_t number;  // of the box or the slab
    box targets;
    interval channels;  // within the group
  };

  [[gnu::noinline]] task_range decode(index_t task) const {
    const index_t number = task / blocks_ / p_.groups;
    return {task / blocks_ % p_.groups, number,
            sizes_.folds ? sizes_.boxes[number] : slabs_.at(number),
            piece(task % blocks_, block_, p_.target_channels())};
  }

  interval channels_of(const task_range& here) const {
    return in_group(here.group, p_.target_channels(), here.channels);
  }

  index_t filters_per_task() const { return ceil_div(16384, pitch_); }

  /// Whether the epilogue has nothing to do but store, so that the target can hold the sums.
  bool target_holds_sums(const epilogue<T, Arch>& out) const {
    return std::is_same_v<T, S> && hook_ == nullptr && !out.op().changes_values();
  }

  /// Sets `sums` to the biases, or to zero.
  [[gnu::noinline]] static void start_sums(const volume<S>& sums, const epilogue<T, Arch>& out) {
    if (!out.has_bias()) return fill_block<Arch>(sums, S{});
    if (sums.strides[1] != 1 || sums.sizes[1] < min_vector_copy) {
      for (index_t k = 0; k < sums.sizes[1]; ++k) fill_block<Arch>(sums.cut(1, k, 1), out.bias(k));
      return;
    }
    constexpr index_t most = 256;
    S row[most];
    for (index_t first = 0; first < sums.sizes[1]; first += most) {
      const volume<S> to = sums.cut(1, first, std::min(most, sums.sizes[1] - first));
      for (index_t k = 0; k < to.sizes[1]; ++k) row[k] = out.bias(first + k);
      copy_block<Arch>(volume<const S>{row, to.sizes, {0, 1, 0, 0, 0}}, to);
    }
  }

  void forward(const task_range& here, const matrix<const S>& w, const source_volume<T>& x,
               const epilogue<T, Arch>& out, scratch memory) const {
    const box& b = here.targets;
    const bool by_dots = !sizes_.positions_on_lanes;
    const auto target = as_matrix(as_accumulators(out.target(b.cells)));
    const bool in_place = target_holds_sums(out) && satisfies(target, sizes_.need_of_flattened());
    const bool by_rows = !by_dots || p_.target.strides[1] != 1;
    const matrix<S> sums =
        in_place ? *target
                 : scratch_matrix(memory(flattened_), here.channels.size(), b.positions(), by_rows);
    const bool starts = by_dots || out.has_bias();
    if (starts && !in_place) clear<Arch>(sums, by_rows, true);
    if (starts) start_sums(as_volume(sums, b), out);

    const operand_need need = sizes_.need_of_unfolded();
    const term_grid terms = sizes_.term_slabs();
    for (index_t i = 0; i < terms.count(); ++i) {
      const unfolded_block block{terms.at(i), b};
      const matrix<const S> u = unfold(sizes_, block, x, need, memory(unfolded_));
      const matrix<const S> a = w.block(here.channels, sizes_.map.order.numbers(block.terms));
      if (by_dots) {
        kernels::multiply_by_dots(a, u, sums);
        continue;
      }
      prefetcher ahead;
      if (sizes_.prefetches() && i + 1 < terms.count()) {
        prefetch_block<Arch>(ahead, sizes_.map, {terms.at(i + 1), b}, x.raw);
      } else if (sizes_.prefetches() && here.channels.end == sizes_.y_channels &&
                 here.number + 1 < slabs_.count()) {
        prefetch_block<Arch>(ahead, sizes_.map, {terms.at(0), slabs_.at(here.number + 1)}, x.raw);
      }
      ahead.spread_over(gemm_tile_count<S, Arch>(sums.rows, sums.columns), prefetcher::long_burst);
      kernels::multiply(a, u, sums, starts || i > 0, sizes_.depth, ahead);
    }
    if (!in_place) out.store(as_volume(sums, b), b);
  }

  index_t phases() const { return sizes_.phases(sizes_.map.holds_taps[2]); }

  /// Whether so many windows overlap that a cell must add them in *stages*, each of some taps.
  bool has_stages() const {
    return std::min(sizes_.map.win.taps(), p_.source.positions()) > max_sum_terms;
  }

  /// The sums of every `phases()`th column of `b`, from column `phase` on.
  [[gnu::noinline]] volume<S> phase_of_sums(S* data, const box& b, index_t channels,
                                            index_t phase) const {
    const index_t width = b.cells[2].size();
    volume<S> sums{nullptr,
                   {b.batch.size(), channels, b.cells[0].size(), b.cells[1].size(),
                    ceil_div(width, phases())}};
    sums.strides = dense_strides(sums.sizes, sizes_.sums_channels_last());
    if (data != nullptr) sums.data = data + phase * sums.size();
    sums.sizes[4] = ceil_div(width - phase, phases());
    return sums;
  }

  void backward(const task_range& here, const matrix<const S>& w, const source_volume<T>& y,
                const epilogue<T, Arch>& out, scratch memory) const {
    const box& b = here.targets;
    const index_t channels = here.channels.size();
    const bool in_place = target_holds_sums(out) && phases() == 1 && !has_stages() &&
                          p_.target.strides[sizes_.sums_channels_last() ? 1 : 4] <= 1;
    const volume<S> sums = in_place ? as_accumulators(out.target(b.cells))
                                    : phase_of_sums(memory(sums_), b, channels, 0);
    const bool adds = out.has_bias() || !sizes_.windows_tile() || has_stages();
    for (index_t phase = 0; adds && phase < phases(); ++phase) {
      volume<S> each = sums;
      each.data += phase * sums.size();
      start_sums(each, out);
    }

    const term_block terms{here.channels, sizes_.map.order.all.taps};
    if (has_stages()) {
      const position_grid stages({{0, 1}, terms.taps}, max_sum_terms, 1);
      const volume<S> part = phase_of_sums(memory(sums_, 1), b, channels, 0);
      const index_t count = part.size() * phases();
      for (index_t i = 0; i < stages.count(); ++i) {
        std::fill_n(part.data, count, S{});
        fold({here.channels, stages.at(i).cells}, b, w, y, part, true, memory);
        for (index_t j = 0; j < count; ++j) sums.data[j] += part.data[j];
      }
    } else {
      fold(terms, b, w, y, sums, adds, memory);
    }

    spatial<progression> cells = region(b, {}).cells;
    const progression columns = cells[2];
    for (index_t phase = 0; !in_place && phase < std::min(phases(), columns.count); ++phase) {
      cells[2] = columns.part({phase, columns.count}, phases());
      out.store(phase_of_sums(sums.data, b, channels, phase), cells,
                phases() == 2 ? gaps_of(p_.target) : gaps::foreign);
    }
  }

  /// Adds the products of `some` terms to `sums`, which are the first phase of the box `b`. Without
  /// `adds`, each cell has one term, which is only stored.
  [[gnu::noinline]] void fold(const term_block& some, const box& b, const matrix<const S>& w,
                              const source_volume<T>& y, const volume<S>& sums, bool adds,
                              scratch memory) const {
    const bool by_positions = sizes_.positions_on_lanes;
    const index_t period = phases();
    const position_grid slabs =
        sizes_.slabs_of(box_read(y.raw.extent(), sizes_.map.win, p_.way, b));
    const term_grid terms = sizes_.slabs_of(some);
    const operand_need need = sizes_.need_of_flattened();
    for (index_t i = 0; i < slabs.count(); ++i) {
      prefetcher ahead;
      if (sizes_.prefetches() && i + 1 < slabs.count()) {
        prefetch_part<Arch>(ahead, p_.source, cut(y.raw, slabs.at(i + 1)));
        const index_t tiles = gemm_tile_count<S, Arch>(terms.most_cells(), slabs.most_cells());
        ahead.spread_over(terms.count() * tiles * ceil_div(sizes_.y_channels, sizes_.depth));
      }
      matrix<const S> flat;
      for (index_t j = terms.count(); j-- > 0;) {
        const unfolded_block block{terms.at(j), slabs.at(i)};
        if (!sizes_.map.meets(block, b.cells)) continue;
        const volume<S> cells =
            sums.cut(0, block.positions.batch.begin - b.batch.begin, block.positions.batch.size())
                .cut(1, block.terms.channels.begin - some.channels.begin,
                     block.terms.channels.size());
        const auto target =
            adds || period > 1 ? std::nullopt : sizes_.map.in_place(block, cells, b.cells);
        const bool in_place = satisfies(target, sizes_.lanes_need());
        const matrix<S> u = in_place ? *target
                                     : scratch_matrix(memory(unfolded_), block.terms.size(),
                                                      block.positions.positions(), by_positions);
        for (index_t k = 0; k < sizes_.k_blocks(); ++k) {
          const interval ks = piece(k, sizes_.k_block, sizes_.y_channels);
          if (flat.data == nullptr || sizes_.k_blocks() > 1)
            flat = flatten<Arch>(y.channels(ks), block.positions, need, memory(flattened_));
          const matrix<const S> filters = w.block(ks, sizes_.map.order.numbers(block.terms));
          kernels::multiply((by_positions ? filters : flat).transposed(),
                            by_positions ? flat : filters, u.transposed(!by_positions), k > 0,
                            sizes_.depth, ahead);
        }
        if (in_place) continue;
        sizes_.map.for_each_piece(block, u, b.cells, [&](const auto& met, const volume<S>& piece) {
          volume<S> to = cut(cut(cells, 2, met[0]), 3, met[1]);
          if (period == 1) {
            to = cut(to, 4, met[2]);
          } else {
            to = to.cut(4, met[2].first / period, met[2].count);
            to.data += met[2].first % period * sums.size();
          }
          copy_block<Arch>(piece, to, output_op<S>(adds));
        });
      }
    }
  }

  const conv_data_problem<T>& p_;
  source_volume<T> source_;
  const epilogue_hook<S>* hook_;
  unfolded_blocking<S, Arch> sizes_;
  index_t pitch_;  // of the packed filters
  position_grid slabs_;
  index_t block_;  // target channels of one task
  index_t blocks_;
  slot<S> unfolded_, flattened_, sums_;
};

}  // namespace gradkern::detail
