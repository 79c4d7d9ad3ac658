// The entries of a batch that share the lanes of a `Real`, and copies between those lanes and lists
// of single matrices.
#pragma once

#include <algorithm>
#include <cstddef>

#include "gradkern/spd/linalg/evaluator.hpp"

namespace gradkern::detail::spd {

/// Consecutive entries of a batch, one for each lane. Lanes that are left over repeat the last.
template <class Real>
struct lane_group {
  static constexpr index_t lanes = lanes_of<Real>;

  /// Group number `i` of a batch of `total` entries.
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

template <class Evaluator>
using lane_group_of = lane_group<real_of<Evaluator>>;

/// Copies the start of matrix `positions[lane]` of a list to each lane of a contiguous `to`.
template <class Real>
matrix<Real> gather(const matrix<Real>& to, const matrix_list<double>& from,
                    const per_lane<Real, index_t>& positions) {
  if (std::count(positions.begin(), positions.end(), positions[0]) == std::ssize(positions)) {
    return broadcast_to(to, from[positions[0]]);
  }
  [[maybe_unused]] per_lane<Real, const double*> entries;
  if constexpr (requires { load_row_major(to, entries); }) {
    if (to.size() >= lane_group<Real>::lanes) {
      for (std::size_t lane = 0; lane < entries.size(); ++lane)
        entries[lane] = from[positions[lane]].data;
      load_row_major(matrix<Real>{to.data, 1, to.size()}, entries);
      return to;
    }
  }
  for (std::size_t lane = 0; lane < positions.size(); ++lane)
    assign(matrix_on(to, lane), from[positions[lane]]);
  return to;
}

/// Copies the lane of each entry `i` of the group to `to[i - origin]`.
template <class Real>
void scatter(const matrix_list<double>& to, index_t origin, const lane_group<Real>& g,
             const matrix<Real>& from) {
  for (std::size_t lane = 0; lane < g.size(); ++lane)
    assign(to[g[lane] - origin], matrix_on(from, lane));
}

}  // namespace gradkern::detail::spd
