// Moves matrices between the caller's tensors, in either dtype and any strides, and the f64 lanes
// of a `Real`.
#pragma once

#include <array>
#include <cstddef>
#include <utility>

#include "gradkern/ops/spd/array.hpp"
#include "gradkern/spd/batching/lane_group.hpp"

namespace gradkern::detail::spd {

/// Entry number `position` of an array whose elements are `T`.
template <class T>
matrix<T> entry_at(const array& a, index_t position) {
  const shape& strides = a.whole.memory.strides;
  index_t offset = 0;
  for (int axis = a.batch.rank() - 1; axis > 0; --axis) {
    offset += position % a.batch[axis] * strides[axis];
    position /= a.batch[axis];
  }
  if (a.batch.rank() > 0) offset += position * strides[0];
  return {static_cast<T*>(a.data()) + offset, a.rows, a.cols, a.row_stride, a.col_stride};
}

/// Calls `visit` on an entry, as a matrix of float or of double.
template <class Visit>
void visit_entry(const array& a, index_t position, const Visit& visit) {
  if (a.rows == 0 || a.cols == 0) return;
  if (a.is_f32()) return visit(entry_at<float>(a, position));
  visit(entry_at<double>(a, position));
}

/// Calls `visit(i, j, offset)` for the elements of `part` of an entry of `a`, row by row.
template <class Visit>
void for_each_offset(const array& a, triangle part, const Visit& visit) {
  const auto [rows, cols, row_stride, col_stride] =
      std::array{a.rows, a.cols, a.row_stride, a.col_stride};
  for (index_t i = 0; i < rows; ++i) {
    const index_t end = part == triangle::lower ? i + 1 : cols;
    for (index_t j = 0; j < end; ++j) visit(i, j, i * row_stride + j * col_stride);
  }
}

template <class Real, class T, std::size_t... Lane>
void load_lanes(matrix<Real> to, const array& from, const per_lane<Real, index_t>& positions,
                triangle part, std::index_sequence<Lane...> /*lanes*/) {
  const per_lane<Real, const T*> entries{entry_at<T>(from, positions[Lane]).data...};
  if constexpr (requires { load_row_major(to, entries); }) {
    if (from.is_row_major(Real::batch::size)) return load_row_major(to, entries);
  }
  for_each_offset(from, part, [&](index_t i, index_t j, index_t offset) {
    ((lane_of(to(i, j), Lane) = entries[Lane][offset]), ...);
  });
}

/// Reads entry `positions[lane]` into each lane. With `triangle::lower` it mirrors the lower
/// triangle, so the upper one may hold anything. A back end may add a faster `load_row_major` and
/// `store_row_major` for its `Real`, which are found through ADL.
template <class Real>
void load(const matrix<Real>& to, const array& from, const per_lane<Real, index_t>& positions,
          triangle part) {
  if (to.size() == 0) return;
  constexpr std::make_index_sequence<lanes_of<Real>> lanes;
  from.is_f32() ? load_lanes<Real, float>(to, from, positions, part, lanes)
                : load_lanes<Real, double>(to, from, positions, part, lanes);
  if (part == triangle::lower) mirror(to);
}

template <class Real, class T, std::size_t... Lane>
void store_lanes(const array& to, const lane_group<Real>& g, matrix<Real> from,
                 std::index_sequence<Lane...> /*lanes*/) {
  // A lane that is left over holds the same matrix as the last, and writes it again.
  const per_lane<Real, T*> entries{entry_at<T>(to, g[Lane]).data...};
  if constexpr (requires { store_row_major(entries, from); }) {
    if (to.is_row_major(Real::batch::size)) return store_row_major(entries, from);
  }
  for_each_offset(to, triangle::both, [&](index_t i, index_t j, index_t offset) {
    ((entries[Lane][offset] = static_cast<T>(lane_of(from(i, j), Lane))), ...);
  });
}

template <class Real>
void store(const array& to, const lane_group<Real>& g, const matrix<Real>& from) {
  if (from.size() == 0) return;
  constexpr std::make_index_sequence<lanes_of<Real>> lanes;
  to.is_f32() ? store_lanes<Real, float>(to, g, from, lanes)
              : store_lanes<Real, double>(to, g, from, lanes);
}

}  // namespace gradkern::detail::spd
