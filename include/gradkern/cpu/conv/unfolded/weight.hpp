// The unfolded engine's weight gradient, dW = dY Ut:
//
//     for each block of filters by terms, and each chunk of slabs of positions      (one task)
//       for each slab
//         unfold that block of U from x
//         sums += dY Ut
//
// If there is only one chunk, the sums are dW itself.
#pragma once

#include "gradkern/cpu/conv/unfolded/operands.hpp"

namespace gradkern::detail {

template <class T, class Arch>
class unfolded_weight final : public weight_pass<accumulator_t<T>> {
  using S = accumulator_t<T>;
  using kernels = matrix_product<S, Arch>;

 public:
  [[gnu::noinline]] unfolded_weight(const conv_weight_problem<T>& p, const pass_setup<T>& setup)
      : p_(p),
        factors_(p, setup.prologue),
        sizes_(pass_outline::of(p), setup.choice.unfolded, setup.threads),
        slabs_(sizes_.position_slabs()),
        terms_(sizes_.term_slabs()) {
    unfolded_ = this->run_scratch.template reserve<S>(unfolded_size(sizes_));
    flattened_ = this->run_scratch.template reserve<S>(flattened_size(sizes_));
    this->blocks = p.groups * terms_.count() * sizes_.k_blocks();
    this->set_chunks(slabs_.count(), sizes_.slabs_per_chunk());
    in_place_ = sizes_.weights_in_place && this->chunks == 1 && !p.accumulate;
    this->partial_size =
        in_place_ ? 1 : scratch_matrix_size<S>(sizes_.k_block, terms_.most_cells(), true);
  }

  void sum(index_t number, index_t chunk, S* partial, scratch memory) const override {
    const auto [group, filters, terms] = decode(number);
    const matrix<S> sums =
        in_place_ ? matrix<S>{as_accumulators(p_.dw).data, 0, 0, p_.dw.strides[0]}.block(
                        filters, sizes_.map.order.numbers(terms))
                  : scratch_matrix(partial, filters.size(), terms.size(), true);
    const bool by_dots = sizes_.positions_on_lanes;
    if (!in_place_) {
      std::fill_n(partial, this->partial_size, S{});
    } else if (by_dots) {
      fill_block<Arch>(as_filters(sums, sizes_.map.order, terms), S{});
    }
    const index_t channels = p_.x_channels();
    const source_volume<T> x = factors_.x.channels(in_group(group, channels, {0, channels}));
    const interval steps = this->steps_of(chunk);
    for (index_t step = steps.begin; step < steps.end; ++step) {
      const unfolded_block block{terms, slabs_.at(step)};
      const matrix<const S> u =
          unfold(sizes_, block, x, sizes_.need_of_unfolded(), memory(unfolded_)).transposed();
      const matrix<const S> dy = flatten<Arch>(factors_.dy.channels(filters), block.positions,
                                               sizes_.need_of_flattened(), memory(flattened_));
      if (by_dots) {
        kernels::multiply_by_dots(dy, u, sums);
        continue;
      }
      prefetcher ahead;
      if (step + 1 < slabs_.count()) {
        const box next = slabs_.at(step + 1);
        prefetch_block<Arch>(ahead, sizes_.map, {terms, next}, x.raw);
        prefetch_part<Arch>(ahead, p_.dy, cut(p_.dy, next).cut(1, filters));
        ahead.spread_over(
            gemm_tile_count<S, Arch>(sums.rows, sums.columns) * ceil_div(dy.columns, sizes_.depth),
            prefetcher::long_burst);
      }
      kernels::multiply(dy, u, sums, step > steps.begin, sizes_.depth, ahead);
    }
  }

  void store(index_t number, const S* total) const override {
    if (in_place_) return;
    const auto [group, filters, terms] = decode(number);
    const matrix<const S> sums = scratch_matrix(total, filters.size(), terms.size(), true);
    store_gradient<Arch>(as_filters(sums, sizes_.map.order, terms),
                         cut(p_.dw, box{filters, terms.taps}).cut(1, terms.channels),
                         p_.accumulate);
  }

 private:
  struct block_range {
    index_t group;
    interval filters;  // of the whole tensor
    term_block terms;
  };

  [[gnu::noinline]] block_range decode(index_t number) const {
    const index_t k_blocks = sizes_.k_blocks();
    const index_t group = number / k_blocks / terms_.count();
    const interval filters = piece(number % k_blocks, sizes_.k_block, p_.y_channels());
    return {group, in_group(group, p_.y_channels(), filters),
            terms_.at(number / k_blocks % terms_.count())};
  }

  const conv_weight_problem<T>& p_;
  weight_factors<T> factors_;
  unfolded_blocking<S, Arch> sizes_;
  position_grid slabs_;
  term_grid terms_;
  bool in_place_;
  slot<S> unfolded_, flattened_;
};

}  // namespace gradkern::detail
