// Runs a formula over a broadcast batch, on the CPU or the reference.
//
//   prepare each matrix of each shared input, once
//   for each wave of the batch:
//     for each lane group of the wave, on any worker:
//       prepare the group's own inputs, and gather its shared ones
//       apply the formula, and put NaN on the lanes that failed
//       store the outputs, or keep them as terms where their input is shared
//     add the wave's terms to their totals, in the order of the batch
//   pull each total back through its input's preparation, and store it
//
// An input is *shared* if it has fewer matrices than the batch, so that its gradient is a sum. A
// wave bounds the memory that the terms of such a sum take, and without one the whole batch is one
// wave. Terms are added in the order of the batch, so the sum depends neither on the threads nor on
// the size of a wave. A lane group goes from load to store in its worker's own scratch memory,
// which every group reuses, so small matrices stay in that core's caches.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>

#include "gradkern/ops/spd/batch_problem.hpp"
#include "gradkern/spd/arguments/prepare.hpp"
#include "gradkern/spd/batching/failure.hpp"
#include "gradkern/spd/batching/pairwise.hpp"
#include "gradkern/spd/batching/workers.hpp"

namespace gradkern::detail::spd {

/// The formula is a function pointer, so that the runner is compiled once for all formulas.
template <class Host>
class batch_job {
 public:
  using E = typename Host::evaluator;
  using real = real_of<E>;
  using formula_type = void (*)(E&, item_of<E>&);

  batch_job(const Host& host, arena& memory, const batch_problem& problem, formula_type formula)
      : p_(problem),
        formula_(formula),
        items_(has_empty_results(p_) ? 0 : p_.batch.count()),
        wave_(items_),
        workers_(host, memory, items_ > 0 ? longest_side(p_) + 1 : 0, host.worker_count()),
        log_(memory, host.worker_count(), p_.params.status) {
    for (std::size_t k = 0; k < p_.input_count; ++k) {
      const argument& input = p_.inputs[k];
      const index_t count = input.source.batch.count();
      if (count == items_ || items_ == 0) continue;
      shared_[k] = {count, memory.matrices<double>(count, input.source.rows, input.columns()),
                    memory.take<spd_status>(count)};
    }
    for (std::size_t k = 0; k < p_.output_count; ++k) {
      if (!is_summed(k)) continue;
      const index_t side = longest_side(p_);
      wave_ = std::min(
          items_, host.worker_count() * round_up(std::max<index_t>(wave_elements / side / side, 4),
                                                 lane_group<real>::lanes));
      const array& target = p_.outputs[k].target;
      sums_[k] = {memory.matrices<double>(wave_, target.rows, target.cols),
                  memory.matrices<double>(shared_[k].count, target.rows, target.cols)};
    }
  }

  void run() const {
    if (items_ == 0) return zero_gradients();
    log_.clear();
    for (std::size_t k = 0; k < p_.input_count; ++k) prepare_shared(k);
    item<real> blank{.epsilon = p_.inputs[0].source.epsilon(), .options = p_.options};
    for (std::size_t k = 0; k < p_.output_count; ++k)
      blank.wanted[k] = p_.outputs[k].target.present;
    for (index_t first = 0; first < items_; first += wave_) {
      const interval wave = intersect({first, first + wave_}, {0, items_});
      workers_.for_each_group(wave,
                              [&, it = blank](E& e, const lane_group<real>& g, int worker) mutable {
                                run_group(e, g, it, first, worker);
                              });
      for (std::size_t k = 0; k < p_.output_count; ++k) {
        if (is_summed(k)) add_terms(k, wave);
      }
    }
    for (std::size_t k = 0; k < p_.output_count; ++k) {
      if (is_summed(k)) store_sums(k);
    }
    log_.throw_first(p_.operation, p_.batch);
  }

 private:
  static constexpr index_t wave_elements = index_t{1} << 14;  // per worker and gradient: 128 KiB

  struct shared_input {
    index_t count = 0;  // 0 if the input is not shared
    matrix_list<double> records;
    spd_status* status = nullptr;
  };

  struct summed_gradient {
    matrix_list<double> terms;
    matrix_list<double> totals;
  };

  bool is_summed(std::size_t k) const { return p_.outputs[k].gradient_of && shared_[k].count > 0; }

  using outcomes = per_lane<real, failure>;

  matrix<real> record_for(E& e, std::size_t k) const {
    return e.temporary(p_.inputs[k].source.rows, p_.inputs[k].columns());
  }

  void prepare_shared(std::size_t k) const {
    workers_.for_each_group({0, shared_[k].count},
                            [&](E& e, const lane_group<real>& g, int /*worker*/) {
                              const matrix<real> record = record_for(e, k);
                              prepare(e, p_.inputs[k], g.positions(), {p_.inputs[k], record.data});
                              scatter(shared_[k].records, 0, g, record);
                              const auto causes = e.take_status();
                              for (std::size_t lane = 0; lane < g.size(); ++lane) {
                                shared_[k].status[g[lane]] = causes[lane];
                                if (k < max_outputs && is_summed(k))
                                  set_all(sums_[k].totals[g[lane]], 0);
                              }
                            });
  }

  /// Records `causes` on the lanes that have not failed yet, as the fault of `input`, or of the
  /// formula if that is null.
  void blame(outcomes& all, const typename E::statuses& causes, const argument* input,
             const lane_group<real>& g) const {
    for (std::size_t lane = 0; lane < all.size(); ++lane) {
      if (all[lane] || causes[lane] == spd_status::ok) continue;
      all[lane] = input != nullptr
                      ? failure_of(causes[lane], *input, input->source.position(g[lane], p_.batch))
                      : failure{causes[lane]};
    }
  }

  /// Makes `x` the prepared input `k` of this group.
  void fetch(E& e, std::size_t k, const lane_group<real>& g, prepared<real>& x,
             outcomes& all) const {
    const argument& input = p_.inputs[k];
    const matrix<real> record = record_for(e, k);
    // Each group's record lies where the last one's did, so its handles are set only once.
    if (x.full.data != record.data) x = {input, record.data};
    if (shared_[k].count == 0) {
      prepare(e, input, g.positions(), x);
      if (e.failed()) blame(all, e.take_status(), &input, g);
      return;
    }
    const auto positions =
        g.positions([&](index_t i) { return input.source.position(i, p_.batch); });
    gather(record, shared_[k].records, positions);
    typename E::statuses causes;
    for (std::size_t lane = 0; lane < causes.size(); ++lane)
      causes[lane] = shared_[k].status[positions[lane]];
    blame(all, causes, &input, g);
  }

  // Every input is read before any output is written, which is what lets a call run in place.
  void run_group(E& e, const lane_group<real>& g, item<real>& it, index_t wave_begin,
                 int worker) const {
    outcomes all{};
    for (std::size_t k = 0; k < p_.input_count; ++k) fetch(e, k, g, it.in[k], all);
    const auto masked = (p_.weighted ? it.in[1].full[0] : real(1.0)) == real(0.0);

    formula_(e, it);
    if (e.failed()) blame(all, e.take_status(), nullptr, g);
    for (std::size_t k = 0; k < p_.output_count; ++k) {
      if (!it.wanted[k]) continue;
      const temporaries scope(e);
      const bool own_gradient = p_.outputs[k].gradient_of && !is_summed(k);
      const matrix<real> value =
          own_gradient ? pull_back(e, p_.inputs[k], it.in[k], it.out[k]) : it.out[k];
      for (std::size_t lane = 0; lane < all.size(); ++lane) {
        if (all[lane]) set_all(matrix_on(value, lane), not_a_number);
      }
      for_each_lane_in<real>(masked, [&](std::size_t lane) {
        if (k == 0 || all[lane]) set_all(matrix_on(value, lane), 0);
      });
      is_summed(k) ? scatter(sums_[k].terms, wave_begin, g, value)
                   : store(e, p_.outputs[k].target, g, value);
    }
    for_each_lane_in<real>(masked, [&](std::size_t lane) { all[lane] = {}; });
    for (std::size_t lane = 0; lane < g.size(); ++lane) log_.note(worker, all[lane].at(g[lane]));
  }

  void add_terms(std::size_t k, interval wave) const {
    for (index_t i = wave.begin; i < wave.end; ++i) {
      const index_t position = p_.outputs[k].target.position(i, p_.batch);
      add_scaled(sums_[k].totals[position], 1.0, sums_[k].terms[i - wave.begin]);
    }
  }

  void store_sums(std::size_t k) const {
    workers_.for_each_group({0, shared_[k].count}, [&](E& e, const lane_group<real>& g,
                                                       int /*worker*/) {
      const array& target = p_.outputs[k].target;
      const matrix<real> record = gather(record_for(e, k), shared_[k].records, g.positions());
      const matrix<real> total =
          gather(e.temporary(target.rows, target.cols), sums_[k].totals, g.positions());
      const matrix<real> gradient = pull_back(e, p_.inputs[k], {p_.inputs[k], record.data}, total);
      for (std::size_t lane = 0; lane < lanes_of<real>; ++lane) {
        // The sum for a bad matrix is NaN already, or 0 if it is masked everywhere.
        if (shared_[k].status[g[lane]] == spd_status::ok) continue;
        assign(matrix_on(gradient, lane), matrix_on(total, lane));
      }
      store(target, g, gradient);
    });
  }

  // An empty batch leaves only the gradients of shared inputs to write.
  void zero_gradients() const {
    double zero = 0;
    for (const result& output : p_.outputs) {
      if (output.target.sizes().count() == 0) continue;
      for (index_t position = 0; position < output.target.batch.count(); ++position) {
        store<double>(output.target, {position, position + 1},
                      {&zero, output.target.rows, output.target.cols, 0, 0});
      }
    }
  }

  const batch_problem& p_;
  formula_type formula_;
  index_t items_;
  index_t wave_;
  workers<Host> workers_;
  failure_log log_;
  std::array<shared_input, max_inputs> shared_{};
  std::array<summed_gradient, max_outputs> sums_{};
};

template <class Formula, class Host>
void run_batch(const Host& host, const batch_problem& problem) {
  if constexpr (std::same_as<Formula, pairwise_formula>) {
    launch<pairwise_job<Host>>(host, problem);
  } else {
    const auto formula = &Formula::template apply<typename Host::evaluator>;
    launch<batch_job<Host>>(host, problem, formula);
  }
}

}  // namespace gradkern::detail::spd
