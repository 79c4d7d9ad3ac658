// Moves single matrices into and out of the lanes of a `Real`.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

#include "gradkern/spd/batching/array.hpp"

namespace gradkern::detail::spd {

template <class Real>
inline constexpr std::size_t lanes_of = sizeof(Real) / sizeof(double);  // NOLINT(*-sizeof-*)

/// One `T` for each lane.
template <class Real, class T>
using per_lane = std::array<T, lanes_of<Real>>;

template <class Real>
using mask_of = decltype(std::declval<Real>() < std::declval<Real>());

template <class Real>
double& lane_of(Real& x, std::size_t lane) {
  return reinterpret_cast<double*>(&x)[lane];
}
template <class Real>
double lane_of(const Real& x, std::size_t lane) {
  return reinterpret_cast<const double*>(&x)[lane];
}

/// The matrix on one lane.
template <class Real>
matrix<double> matrix_on(const matrix<Real>& m, std::size_t lane) {
  constexpr index_t lanes = lanes_of<Real>;
  return {reinterpret_cast<double*>(m.data) + lane, m.rows, m.cols, m.row_stride * lanes,
          m.col_stride * lanes};
}

/// Calls `visit(lane)` for the lanes in `mask`.
template <class Real, class Visit>
void for_each_lane_in(const mask_of<Real>& mask, const Visit& visit) {
  if (!any(mask)) return;
  const Real flags = select(mask, Real(1.0), Real(0.0));
  for (std::size_t lane = 0; lane < lanes_of<Real>; ++lane) {
    if (lane_of(flags, lane) != 0) visit(lane);
  }
}

/// Consecutive entries of a batch, one for each lane. Lanes that are left over repeat the last.
template <class Real>
struct lane_group {
  static constexpr index_t lanes = lanes_of<Real>;

  /// Group number `i` of `total` entries.
  lane_group(index_t i, index_t total) : entries(piece(i, lanes, total)) {}

  std::size_t size() const { return static_cast<std::size_t>(entries.size()); }
  index_t operator[](std::size_t lane) const {
    return std::min(entries.begin + static_cast<index_t>(lane), entries.end - 1);
  }

  /// `f(entry)` for each lane.
  template <class F>
  per_lane<Real, index_t> positions(const F& f) const {
    per_lane<Real, index_t> all;
    for (std::size_t lane = 0; lane < all.size(); ++lane) all[lane] = f((*this)[lane]);
    return all;
  }
  per_lane<Real, index_t> positions() const {
    return positions([](index_t entry) { return entry; });
  }

  interval entries;
};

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
  const per_lane<Real, const T*> entries{from.entry_at<T>(positions[Lane]).data...};
  if constexpr (requires { load_row_major(to, entries); }) {
    if (from.is_row_major(Real::batch::size)) return load_row_major(to, entries);
  }
  for_each_offset(from, part, [&](index_t i, index_t j, index_t offset) {
    ((lane_of(to(i, j), Lane) = entries[Lane][offset]), ...);
  });
}

/// With `triangle::lower`, the upper one is mirrored and never used. A back end may add a
/// faster `load_row_major` and `store_row_major` for its `Real`.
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
  const per_lane<Real, T*> entries{to.entry_at<T>(g[Lane]).data...};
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

/// The same matrix on every lane.
template <class Real>
matrix<Real> broadcast_to(const matrix<Real>& to, const matrix<double>& from) {
  return fill(to, [&](index_t i, index_t j) { return Real(from(i, j)); });
}

template <class Real>
matrix<Real> gather(const matrix<Real>& to, const matrix_list<double>& from,
                    const per_lane<Real, index_t>& positions) {
  if (std::count(positions.begin(), positions.end(), positions[0]) == std::ssize(positions)) {
    return broadcast_to(to, from[positions[0]]);
  }
  for (std::size_t lane = 0; lane < positions.size(); ++lane)
    assign(matrix_on(to, lane), from[positions[lane]]);
  return to;
}

/// Entry `i` of the group goes to `to[i - origin]`.
template <class Real>
void scatter(const matrix_list<double>& to, index_t origin, const lane_group<Real>& g,
             const matrix<Real>& from) {
  for (std::size_t lane = 0; lane < g.size(); ++lane)
    assign(to[g[lane] - origin], matrix_on(from, lane));
}

}  // namespace gradkern::detail::spd
