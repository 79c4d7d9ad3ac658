// Runs the distances between all pairs of two sets of matrices, on the CPU or the reference.
//
//   prepare each matrix, once
//   in a curved metric, for each lane group of pairs: gather their records, and apply the formula
//   in a flat one, for each block of pairs, and each stretch of the coordinates that fits L1:
//     for each tile of the block: add up the squared differences, with the tile in registers
//
// A flat metric's kernel has the loop nest of a matrix product, but subtracts before it multiplies.
// So no digits cancel, and equal matrices are at exactly 0. Within one set, only the pairs under
// the diagonal are computed.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstring>
#include <utility>

#include "gradkern/ops/spd/batch_problem.hpp"
#include "gradkern/spd/arguments/prepare.hpp"
#include "gradkern/spd/batching/failure.hpp"
#include "gradkern/spd/batching/panel_tile.hpp"
#include "gradkern/spd/batching/workers.hpp"
#include "gradkern/spd/metrics/all.hpp"

namespace gradkern::detail::spd {

/// Cell number `k` of those under the diagonal of a square, counted row by row.
inline std::pair<index_t, index_t> cell_under_diagonal(index_t k) {
  auto row = static_cast<index_t>(std::sqrt(8 * static_cast<double>(k) + 1) + 1) / 2;
  if (triangle_size(row - 1) > k) --row;
  return {row, k - triangle_size(row - 1)};
}

/// The batch is [..., A, B], and each index of its leading axes is a *table* of distances.
template <class Host>
class pairwise_job {
  using E = typename Host::evaluator;
  using real = real_of<E>;

 public:
  pairwise_job(const Host& host, arena& memory, const batch_problem& problem)
      : host_(host),
        p_(problem),
        rows_(p_.batch[-2]),
        cols_(p_.batch[-1]),
        tables_(p_.batch.count() > 0 ? p_.batch.count() / rows_ / cols_ : 0),
        workers_(host, memory, tables_ > 0 ? p_.n + 1 : 0, host.worker_count()),
        log_(memory, host.worker_count(), p_.params.status) {
    for (std::size_t k = 0; k < set_count() && tables_ > 0; ++k) {
      const index_t count = p_.inputs[k].source.batch.count();
      sets_[k].status = memory.take<spd_status>(count);
      sets_[k].records = is_flat(p_.options.metric)
                             ? memory.matrices<double>(ceil_div(count, panel_width), panel_width,
                                                       triangle_size(p_.n))
                             : memory.matrices<double>(count, p_.n, p_.inputs[k].columns());
    }
    if (p_.one_set) sets_[1] = sets_[0];
  }

  void run() const {
    if (tables_ == 0) return;
    log_.clear();
    for (std::size_t k = 0; k < set_count(); ++k) prepare_set(k);
    is_flat(p_.options.metric) ? run_blocks() : run_pairs();
    for (index_t t = 0; p_.one_set && t < tables_; ++t) {
      const table own = table_at(t);
      for (index_t i = 0; i < rows_; ++i) {
        write(own, i, i, sets_[0].status[own.first[0] + i] == spd_status::ok ? 0 : not_a_number);
        report(0, own, i, i);
      }
    }
    log_.throw_first(p_.operation, p_.batch);
  }

 private:
  static constexpr index_t block_side = 4 * panel_width;
  static constexpr index_t block_depth = 64;  // a block's eight panels then take 32 KiB

  struct prepared_set {
    matrix_list<double> records;  ///< in a flat metric, panels
    spd_status* status = nullptr;
  };

  struct table {
    index_t entry;                 ///< the first, in the batch
    std::array<index_t, 2> first;  ///< its first matrix of each set
    matrix<float> f32;             ///< the output, in whichever dtype it has
    matrix<double> f64;
  };

  std::size_t set_count() const { return p_.one_set ? 1 : 2; }

  table table_at(index_t t) const {
    const index_t entry = t * rows_ * cols_;
    table own{entry, {}, {}, {}};
    for (std::size_t k = 0; k < 2; ++k)
      own.first[k] = p_.inputs[k].source.position(entry, p_.batch);
    const array& d = p_.outputs[0].target;
    const shape& strides = d.whole.memory.strides;
    if (d.is_f32()) {
      own.f32 = {entry_at<float>(d, entry).data, rows_, cols_, strides[-2], strides[-1]};
    } else {
      own.f64 = {entry_at<double>(d, entry).data, rows_, cols_, strides[-2], strides[-1]};
    }
    return own;
  }

  void write(const table& own, index_t i, index_t j, double distance) const {
    if (own.f64.data != nullptr) {
      own.f64(i, j) = distance;
      if (p_.one_set) own.f64(j, i) = distance;
    } else {
      own.f32(i, j) = static_cast<float>(distance);
      if (p_.one_set) own.f32(j, i) = static_cast<float>(distance);
    }
  }

  /// Notes the outcome of a pair, and returns whether it is bad. `cause` is the formula's.
  bool report(int worker, const table& own, index_t i, index_t j,
              spd_status cause = spd_status::ok) const {
    const auto note = [&](index_t row, index_t col) {
      failure outcome{cause};
      for (const std::size_t k : {1U, 0U}) {
        const index_t position = own.first[k] + (k == 0 ? row : col);
        const spd_status of_input = sets_[k].status[position];
        if (of_input != spd_status::ok) outcome = failure_of(of_input, p_.inputs[k], position);
      }
      log_.note(worker, outcome.at(own.entry + row * cols_ + col));
      return static_cast<bool>(outcome);
    };
    if (p_.one_set) note(j, i);
    return note(i, j);
  }

  void prepare_set(std::size_t k) const {
    const argument& input = p_.inputs[k];
    const prepared_set& set = sets_[k];
    const index_t count = input.source.batch.count();
    const bool flat = is_flat(p_.options.metric);
    if (flat) set_all(set.records[(count - 1) / panel_width], 0);
    workers_.for_each_group({0, count}, [&](E& e, const lane_group<real>& g, int /*worker*/) {
      const matrix<real> record = e.temporary(p_.n, input.columns());
      const prepared<real> x(input, record.data);
      prepare(e, input, g.positions(), x);
      const auto causes = e.take_status();
      for (std::size_t lane = 0; lane < g.size(); ++lane) {
        set.status[g[lane]] = causes[lane];
        if (causes[lane] != spd_status::ok) set_all(matrix_on(x.full, lane), not_a_number);
      }
      flat ? pack_lanes(set.records, g[0], x.full) : scatter(set.records, 0, g, record);
    });
  }

  /// Copies the diagonal and then the rest of the lower triangle to the panels, from matrix
  /// `first`.
  static void pack_lanes(const matrix_list<double>& panels, index_t first, const matrix<real>& x) {
    static_assert(panel_width % lanes_of<real> == 0);
    double* next = panels[first / panel_width].data + first % panel_width;
    const auto append = [&](const real& element) {
      std::memcpy(std::exchange(next, next + panel_width),
                  reinterpret_cast<const double*>(&element), sizeof(real));
    };
    for (index_t j = 0; j < x.cols; ++j) append(x(j, j));
    for (index_t j = 0; j < x.cols; ++j) {
      for (index_t i = j + 1; i < x.rows; ++i) append(x(i, j));
    }
  }

  /// A distance writes to no input, so a single lane reads its record where it lies.
  real* records_at(E& e, std::size_t k, index_t columns, const positions_of<E>& positions) const {
    if constexpr (lanes_of<real> == 1) {
      return sets_[k].records[positions[0]].data;
    } else {
      return gather(e.temporary(p_.n, columns), sets_[k].records, positions).data;
    }
  }

  void run_pairs() const {
    const index_t pairs = p_.one_set ? triangle_size(rows_ - 1) : rows_ * cols_;
    const item<real> blank{.wanted = {true}, .options = p_.options};
    // A distance reads of its second matrix only what every record of it begins with.
    argument second = p_.inputs[1];
    second.floor = {};
    workers_.for_each_group({0, tables_ * pairs}, [&, it = blank](E& e, const lane_group<real>& g,
                                                                  int worker) mutable {
      per_lane<real, table> own;
      std::array<positions_of<E>, 2> cell{};
      for (std::size_t lane = 0; lane < own.size(); ++lane) {
        const index_t t = g[lane] / pairs;
        const index_t k = g[lane] - t * pairs;
        const bool same = lane > 0 && own[lane - 1].entry == t * rows_ * cols_;
        own[lane] = same ? own[lane - 1] : table_at(t);
        const auto [i, j] = p_.one_set ? cell_under_diagonal(k) : std::pair(k / cols_, k % cols_);
        cell[0][lane] = i;
        cell[1][lane] = j;
      }
      for (std::size_t k = 0; k < 2; ++k) {
        positions_of<E> positions = cell[k];
        for (std::size_t lane = 0; lane < own.size(); ++lane) positions[lane] += own[lane].first[k];
        const argument& input = k == 0 ? p_.inputs[0] : second;
        it.in[k] = {input, records_at(e, k, input.columns(), positions)};
      }
      distance_formula::apply(e, it);
      const auto causes = e.take_status();
      for (std::size_t lane = 0; lane < g.size(); ++lane) {
        const bool bad = report(worker, own[lane], cell[0][lane], cell[1][lane], causes[lane]);
        write(own[lane], cell[0][lane], cell[1][lane],
              bad ? not_a_number : lane_of(it.out[0][0], lane));
      }
    });
  }

  /// Blocks begin at panels, and a table's matrices need not.
  index_t blocks_along(index_t count) const {
    return ceil_div(count + (tables_ > 1 ? panel_width - 1 : 0), block_side);
  }

  void run_blocks() const {
    const index_t across = blocks_along(cols_);
    const index_t blocks = p_.one_set ? triangle_size(across) : blocks_along(rows_) * across;
    host_.for_each(tables_ * blocks, [&](index_t task, int worker) {
      const table own = table_at(task / blocks);
      const index_t k = task % blocks;
      auto [row, col] = p_.one_set ? cell_under_diagonal(k) : std::pair(k / across, k % across);
      if (p_.one_set) --row;
      const auto matrices = [](index_t first, index_t count, index_t block) {
        const index_t begin = first - first % panel_width + block * block_side;
        return intersect({begin, begin + block_side}, {first, first + count});
      };
      const interval a = matrices(own.first[0], rows_, row);
      const interval b = matrices(own.first[1], cols_, col);
      if (!a.empty() && !b.empty()) run_block(worker, own, a, b);
    });
  }

  /// How often each coordinate under the diagonal counts.
  double off_diagonal_weight() const { return p_.options.metric == spd_metric::logchol ? 1 : 2; }

  void run_block(int worker, const table& own, interval a, interval b) const {
    const interval rows{a.begin / panel_width, ceil_div(a.end, panel_width)};
    const interval cols{b.begin / panel_width, ceil_div(b.end, panel_width)};
    alignas(cache_line) double sums[block_side][block_side]{};
    const index_t depth = triangle_size(p_.n);
    for (index_t k = 0, end = 0; k < depth; k = end) {
      end = std::min(k + block_depth, k < p_.n ? p_.n : depth);
      for (index_t row = rows.begin; row < rows.end; ++row) {
        const index_t last = p_.one_set ? std::min(row, cols.end - 1) : cols.end - 1;
        for (index_t col = cols.begin; col <= last; col += 2) {
          Host::add_squared_differences(
              {&sets_[0].records[row](0, k),
               {&sets_[1].records[col](0, k), &sets_[1].records[std::min(col + 1, last)](0, k)},
               end - k,
               k < p_.n ? 1 : off_diagonal_weight(),
               &sums[(row - rows.begin) * panel_width][(col - cols.begin) * panel_width],
               block_side});
        }
      }
    }
    const bool squared = p_.options.squared;
    const bool has_status = static_cast<bool>(p_.params.status);
    for (index_t i = a.begin; i < a.end; ++i) {
      const double* line = sums[i - rows.begin * panel_width];
      for (index_t j = b.begin, end = p_.one_set ? std::min(i, b.end) : b.end; j < end; ++j) {
        const double sum = line[j - cols.begin * panel_width];
        const bool in_range = sum > 1e-290 && sum <= f64_max;
        double distance = squared || !in_range ? sum : std::sqrt(sum);
        if (has_status || !in_range) {
          const bool bad = report(worker, own, i - own.first[0], j - own.first[1]);
          if (!bad && !in_range && !squared) distance = rescaled_distance(i, j);
        }
        write(own, i - own.first[0], j - own.first[1], distance);
      }
    }
  }

  /// For matrices whose squared distance is outside the range of f64, or is 0.
  double rescaled_distance(index_t i, index_t j) const {
    const auto gap = [&](index_t k) {
      return sets_[0].records[i / panel_width](i % panel_width, k) -
             sets_[1].records[j / panel_width](j % panel_width, k);
    };
    const index_t depth = triangle_size(p_.n);
    double unit = 0;
    for (index_t k = 0; k < depth; ++k) unit = max(unit, abs(gap(k)));
    double sum = 0;
    for (index_t k = 0; k < depth && unit > 0; ++k)
      sum += (k < p_.n ? 1 : off_diagonal_weight()) * (gap(k) / unit) * (gap(k) / unit);
    return unit * sqrt(sum);
  }

  const Host& host_;
  const batch_problem& p_;
  index_t rows_;
  index_t cols_;
  index_t tables_;
  workers<Host> workers_;
  failure_log log_;
  std::array<prepared_set, 2> sets_{};
};

}  // namespace gradkern::detail::spd
