// The samples of one mean on the host, and weighted sums over them.
//
//   for each chunk of lane groups, on any worker:
//     for each group: lanes += weights * term(group), with one sample on each lane
//     partial[chunk] = the sum across the lanes
//   sum = the partial sums, in order
//
// The chunks depend only on the number of samples, so a sum has the same bits on any number of
// threads. What Newton's method keeps of each sample stays in its lanes from one sum to the next.
#pragma once

#include <algorithm>
#include <atomic>
#include <memory>

#include "gradkern/spd/arguments/prepare.hpp"
#include "gradkern/spd/batching/failure.hpp"
#include "gradkern/spd/batching/workers.hpp"
#include "gradkern/spd/means/terms.hpp"
#include "gradkern/spd/means/weights.hpp"

namespace gradkern::detail::spd {

/// The memory of the means that are solved at the same time.
template <class Real>
struct mean_memory {
  /// Sums run over this many chunks at most, whatever the threads.
  static constexpr index_t max_chunks = 64;

  mean_memory(arena& memory, const mean_problem& p, index_t means)
      : groups(ceil_div(p.count, lane_group<Real>::lanes)),
        chunk(ceil_div(groups, max_chunks)),
        chunks(ceil_div(groups, chunk)),
        kept(memory.matrices<Real>(capped_product(kept_matrices(p.metric) * means, groups), p.n,
                                   p.n)),
        partial_sums(memory.matrices<double>(means * chunks, p.n, p.n)),
        weights(memory.matrices<Real>(means, groups, 1)),
        outcomes(memory.take<failure>(means, p.count)) {}

  index_t groups;
  index_t chunk;  // of groups
  index_t chunks;
  matrix_list<Real> kept;
  matrix_list<double> partial_sums;
  matrix_list<Real> weights;
  failure* outcomes;
};

template <class Host>
class sample_set {
 public:
  using evaluator_type = typename Host::evaluator;
  using real = real_of<evaluator_type>;

  /// Sums run on all the workers. If `alone`, they run on worker number `slot` only. `slot` also
  /// chooses the share of `memory`.
  sample_set(const workers<Host>& threads, bool alone, int slot, const mean_problem& p,
             const mean_memory<real>& memory, index_t problem)
      : workers_(threads),
        alone_(alone),
        slot_(slot),
        p_(p),
        problem_(problem),
        memory_(memory),
        weights_(memory.weights[slot]),
        outcomes_(memory.outcomes + slot * p.count) {
    normalise_weights();
    blame_all({});
  }

  const weight_divisor& divisor() const { return divisor_; }

  /// sum = Σ wᵢ termᵢ. Returns whether no term failed.
  bool weighted_sum(const matrix<double>& sum, term_kind terms, const matrix<double>& given) {
    if (!healthy()) blame_all({});
    const auto partial = [&](index_t c) {
      return memory_.partial_sums[slot_ * memory_.chunks + c];
    };
    for_each_chunk(memory_.chunks, [&](evaluator_type& e, index_t c) {
      const auto common = broadcast_to(e.temporary(given.rows, given.cols), given);
      const auto lanes = set_all(e.temporary(sum.rows, sum.cols), 0);
      const interval chunk = piece(c, memory_.chunk, memory_.groups);
      for (index_t g = chunk.begin; g < chunk.end; ++g) {
        if (!any(has_weight(g))) continue;
        const temporaries scope(e);
        const auto term = term_of(e, terms, (*this)[g], common, [&] { return read(e, terms, g); });
        for_each_lane_in<real>(!has_weight(g),
                               [&](std::size_t lane) { set_all(matrix_on(term, lane), 0); });
        add_scaled(lanes, weights_[g], term);
        if (e.failed()) blame(g, e.take_status(), terms);
      }
      for (index_t i = 0; i < sum.size(); ++i) partial(c)[i] = sum_of_lanes(lanes[i]);
    });
    set_all(sum, 0);
    for (index_t c = 0; c < memory_.chunks; ++c) add_scaled(sum, 1.0, partial(c));
    return healthy();
  }

  /// The bound on the Hessian's eigenvalues, Σ wᵢ max Kᵢ, after a sum of tangents.
  double max_curvature() const {
    real sum(0.0);
    for (index_t g = 0; g < memory_.groups; ++g) {
      if (any(has_weight(g)))
        sum += weights_[g] * select(has_weight(g), (*this)[g].max_curvature(), real(0.0));
    }
    return sum_of_lanes(sum);
  }

  /// Gives every sample this outcome.
  void blame_all(const failure& outcome) {
    std::uninitialized_fill_n(outcomes_, p_.count, outcome);
    failed_ = static_cast<bool>(outcome);
  }

  void report(const failure_log& log) const {
    for (index_t i = 0; i < p_.count; ++i)
      log.note(slot_, outcomes_[i].at(problem_ * p_.count + i));
  }

 private:
  bool healthy() const { return !failed_; }

  /// The lanes of group `g` that have a weight. The others may hold anything.
  mask_of<real> has_weight(index_t g) const { return weights_[g] > real(0.0); }

  /// Where sample `i` lies among the caller's matrices.
  index_t position(index_t i) const {
    return p_.x.source.position(problem_ * p_.count + i, p_.samples);
  }

  /// Reads and checks group `g` of the caller's matrices.
  matrix<real> read(evaluator_type& e, term_kind terms, index_t g) const {
    argument arg = p_.x;
    if (terms == term_kind::logarithms) arg.wanted = preparation::logarithm;
    const prepared<real> x(arg, e.temporary(p_.n, arg.columns()).data);
    prepare(e, arg, lane_group<real>(g, p_.count).positions([&](index_t i) { return position(i); }),
            x);
    return x.full;
  }

  newton_sample<real> operator[](index_t g) const {
    if (is_flat(p_.metric)) return {};
    const index_t at = 3 * (slot_ * memory_.groups + g);
    return {memory_.kept[at], memory_.kept[at + 1], memory_.kept[at + 2]};
  }

  static double sum_of_lanes(const real& x) {
    double sum = 0;
    for (std::size_t lane = 0; lane < lanes_of<real>; ++lane) sum += lane_of(x, lane);
    return sum;
  }

  template <class Body>
  void for_each_chunk(index_t count, const Body& body) const {
    if (!alone_)
      return workers_.for_each({0, count}, [&](evaluator_type& e, index_t i, int) { body(e, i); });
    for (index_t i = 0; i < count; ++i) {
      evaluator_type e = workers_.evaluator_of(slot_);
      body(e, i);
    }
  }

  void blame(index_t g, const typename evaluator_type::statuses& causes, term_kind terms) {
    const lane_group<real> members(g, p_.count);
    for_each_lane_in<real>(has_weight(g), [&](std::size_t lane) {
      if (causes[lane] == spd_status::ok) return;
      const index_t i = members[lane];
      outcomes_[i] = reads_samples(terms) ? failure_of(causes[lane], p_.x, position(i))
                                          : failure{causes[lane]};
      failed_ = true;
    });
  }

  /// Scales the weights to a sum of 1. The spare lanes of the last group get a weight of 0.
  void normalise_weights() {
    weights_[memory_.groups - 1] = real(0.0);
    const matrix<double> all{&lane_of(weights_[0], 0), p_.count, 1};
    fill(all, [&](index_t i, index_t) { return weight_of(p_, problem_, i); });
    divisor_.largest = largest_magnitude(all);
    for (index_t i = 0; i < p_.count; ++i) divisor_.total += all[i] / divisor_.largest;
    for (index_t i = 0; i < p_.count; ++i) all[i] = divisor_.divide(all[i]);
  }

  const workers<Host>& workers_;
  bool alone_;
  int slot_;
  const mean_problem& p_;
  index_t problem_;
  const mean_memory<real>& memory_;
  matrix<real> weights_;
  weight_divisor divisor_;
  failure* outcomes_;
  std::atomic<bool> failed_ = false;
};

}  // namespace gradkern::detail::spd
