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

/// Calls `visit(element, offset)` for the elements of `part` of `m`, and their offsets in an entry
/// of `a`, row by row.
template <class Real, class Visit>
void for_each_offset(const matrix<Real> m, const array& a, triangle part, const Visit& visit) {
  const index_t row_stride = a.row_stride;
  const index_t col_stride = a.col_stride;
  for (index_t i = 0; i < m.rows; ++i) {
    const index_t end = part == triangle::lower ? i + 1 : m.cols;
    for (index_t j = 0; j < end; ++j) visit(m(i, j), i * row_stride + j * col_stride);
  }
}

/// The first element of entry `positions[lane]`, for each lane.
template <class T, std::size_t... Lane>
std::array<T*, sizeof...(Lane)> entries_at(const array& a,
                                           const std::array<index_t, sizeof...(Lane)>& positions) {
  if (a.batch.rank() != 1) return {entry_at<T>(a, positions[Lane]).data...};
  return {static_cast<T*>(a.data()) + positions[Lane] * a.whole.memory.strides[0]...};
}

template <class Real, class T, std::size_t... Lane>
void load_lanes(matrix<Real> to, const array& from, const per_lane<Real, index_t>& positions,
                triangle part, std::index_sequence<Lane...> /*lanes*/) {
  const auto entries = entries_at<const T, Lane...>(from, positions);
  if constexpr (requires { load_row_major(to, entries); }) {
    if (from.is_row_major()) return load_row_major(to, entries);
  }
  for_each_offset(to, from, part, [&](Real& element, index_t offset) {
    ((lane_of(element, Lane) = entries[Lane][offset]), ...);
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
  // A symmetric matrix is its own transpose, into which the caller's rows go contiguously.
  const matrix<Real> rows = part == triangle::lower ? to.transposed() : to;
  from.is_f32() ? load_lanes<Real, float>(rows, from, positions, part, lanes)
                : load_lanes<Real, double>(rows, from, positions, part, lanes);
  if (part == triangle::lower) mirror(rows);
}

template <class Real, class T, std::size_t... Lane>
void store_lanes(const array& to, const lane_group<Real>& g, matrix<Real> from,
                 std::index_sequence<Lane...> /*lanes*/) {
  // A lane that is left over holds the same matrix as the last, and writes it again.
  const auto entries = entries_at<T, Lane...>(to, g.positions());
  if constexpr (requires { store_row_major(entries, from); }) {
    if (to.is_row_major()) return store_row_major(entries, from);
  }
  for_each_offset(from, to, triangle::both, [&](const Real& element, index_t offset) {
    ((entries[Lane][offset] = static_cast<T>(lane_of(element, Lane))), ...);
  });
}

template <class Real>
void store(const array& to, const lane_group<Real>& g, const matrix<Real>& from) {
  if (from.size() == 0) return;
  constexpr std::make_index_sequence<lanes_of<Real>> lanes;
  to.is_f32() ? store_lanes<Real, float>(to, g, from, lanes)
              : store_lanes<Real, double>(to, g, from, lanes);
}

/// The same. An evaluator that has a faster one brings it through ADL.
template <evaluator E>
void store(E& /*e*/, const array& to, const lane_group_of<E>& g, const matrix_of<E>& from) {
  store(to, g, from);
}

}  // namespace gradkern::detail::spd
