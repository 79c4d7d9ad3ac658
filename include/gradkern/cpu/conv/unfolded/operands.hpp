// The matrices of the unfolded engine's products: where they lie if they can, and else as copies.
#pragma once

#include <algorithm>
#include <optional>

#include "gradkern/cpu/conv/unfolded/blocking.hpp"

namespace gradkern::detail {

/// Zeroes a scratch matrix, or only the last vector of each line. What lies there would otherwise
/// be multiplied, and may be a slow subnormal.
template <class Arch, class S>
[[gnu::noinline]] void clear(const matrix<S>& m, bool by_rows, bool only_padding) {
  using io = simd<S, Arch>;
  const matrix<S> lines = m.transposed(!by_rows);
  const index_t first = only_padding ? lines.columns / io::lanes * io::lanes : 0;
  for (index_t i = 0; first < lines.columns && i < lines.rows; ++i) {
    for (index_t j = first; j < lines.columns; j += io::lanes)
      io::store(lines.data + i * lines.row_step + j, S{});
  }
}

/// A matrix of filters by terms as a volume of weights, for the terms of `block`.
template <class S>
[[gnu::noinline]] volume<S> as_filters(const matrix<S>& m, const term_order& order,
                                       const term_block& block) {
  const auto [c, d, h, w] = order.steps(block);
  return {m.data,
          {m.rows, block.channels.size(), block.taps[0].size(), block.taps[1].size(),
           block.taps[2].size()},
          {m.row_step, c, d, h, w}};
}

/// A block of U, terms by positions. `x` has the channels of one group.
template <class Arch, class T, class S>
[[gnu::noinline]] matrix<const S> unfold(const unfolded_blocking<S, Arch>& sizes,
                                         const unfolded_block& block, source_volume<T> x,
                                         operand_need need, S* memory) {
  const spatial<interval> cells = all_cells(x.raw.extent());
  x = x.samples(block.positions.batch).channels(block.terms.channels);
  if (std::is_same_v<T, S> && x.prologue == nullptr) {
    const auto found = sizes.map.in_place(block, as_accumulators(x.raw), cells);
    if (satisfies(found, need)) return *found;
  }
  const matrix<S> u = scratch_matrix(memory, block.terms.size(), block.positions.positions(),
                                     sizes.positions_on_lanes);
  clear<Arch>(u, sizes.positions_on_lanes, sizes.map.lies_inside(block, cells));
  sizes.map.for_each_piece(block, u, cells, [&](const auto& met, const volume<S>& piece) {
    source_volume<T> from = x;
    for (std::size_t i = 0; i < 3; ++i) from.raw = cut(from.raw, i + 2, met[i]);
    from.template copy_to<Arch>(piece, met[2].step == 2 ? gaps_of(x.raw) : gaps::foreign);
  });
  return u;
}

/// The positions `b` of `y` as a matrix of channels by positions.
template <class Arch, class T, class S>
[[gnu::noinline]] matrix<const S> flatten(const source_volume<T>& y, const box& b,
                                          operand_need need, S* memory) {
  const source_volume<T> part = cut(y, b);
  if (std::is_same_v<T, S> && y.prologue == nullptr) {
    const auto found = as_matrix(as_accumulators(part.raw));
    if (satisfies(found, need)) return *found;
  }
  const bool by_rows = need != operand_need::any || y.raw.strides[1] != 1;
  const matrix<S> copy = scratch_matrix(memory, y.raw.sizes[1], b.positions(), by_rows);
  clear<Arch>(copy, by_rows, true);
  part.template copy_to<Arch>(as_volume(copy, b));
  return copy;
}

/// Queues `part` of a `tensor`, unless that is small enough to be in cache.
template <class Arch, class T>
[[gnu::noinline]] void prefetch_part(prefetcher& ahead, const volume<T>& tensor,
                                     const volume<T>& part) {
  if (tensor.size() > arch_traits<Arch>::l2_bytes / index_t{sizeof(T)}) ahead.add(part);
}

/// The same for the cells of `x`, which has the channels of one group, that `block` meets.
template <class Arch, class T>
[[gnu::noinline]] void prefetch_block(prefetcher& ahead, const unfolding& map,
                                      const unfolded_block& block, const volume<T>& x) {
  box met = block.positions;
  for (std::size_t i = 0; i < 3; ++i)
    met.cells[i] = intersect(map.reach(block, i), {0, x.sizes[i + 2]});
  prefetch_part<Arch>(ahead, x, cut(x, met).cut(1, block.terms.channels));
}

/// The memory that `unfold` needs for any block.
template <class S, class Arch>
index_t unfolded_size(const unfolded_blocking<S, Arch>& sizes) {
  return scratch_matrix_size<S>(sizes.max_terms, sizes.max_positions, sizes.positions_on_lanes);
}

/// The memory that `flatten` needs for any block.
template <class S, class Arch>
index_t flattened_size(const unfolded_blocking<S, Arch>& sizes) {
  return std::max(scratch_matrix_size<S>(sizes.k_block, sizes.max_positions, true),
                  scratch_matrix_size<S>(sizes.k_block, sizes.max_positions, false));
}

}  // namespace gradkern::detail
