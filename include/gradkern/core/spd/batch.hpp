// Runs a formula over a broadcast batch.
//
// An input with fewer matrices than the batch is *shared*: it is prepared once, ahead of the batch.
// The terms of its gradient are computed a wave at a time and added in the order of the batch, so
// the sum depends neither on the threads nor on the size of a wave.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

#include "gradkern/core/spd/crew.hpp"
#include "gradkern/core/spd/failure.hpp"
#include "gradkern/core/spd/problem.hpp"

namespace gradkern::detail::spd {

/// The longest side of any matrix of the call.
inline index_t longest_side(const batch_problem& p) {
  index_t side = 1;
  for (const argument& input : p.inputs) side = std::max(side, input.source.rows);
  return side;
}

template <class Host>
class batch_job {
 public:
  using E = typename Host::engine;
  using formula_type = void (*)(E&, item_of<E>&);

  batch_job(const Host& host, arena& memory, const batch_problem& problem, formula_type formula)
      : p_(problem),
        formula_(formula),
        items_(p_.batch.count()),
        wave_(items_),
        crew_(host, memory, items_ > 0 ? longest_side(p_) + 1 : 0),
        log_(memory, host.workers(), p_.params.status) {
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
      wave_ = std::min(items_, host.workers() * std::max<index_t>(wave_elements / side / side, 4));
      const array& target = p_.outputs[k].target;
      sums_[k] = {memory.matrices<double>(wave_, target.rows, target.cols),
                  memory.matrices<double>(shared_[k].count, target.rows, target.cols)};
    }
  }

  void run() const {
    if (items_ == 0) return zero_gradients();
    log_.clear();
    for (std::size_t k = 0; k < p_.input_count; ++k) prepare_shared(k);
    for (index_t first = 0; first < items_; first += wave_) {
      const interval wave = intersect({first, first + wave_}, {0, items_});
      crew_.for_each(
          wave, [&](E& e, index_t i, int worker) { log_.note(worker, run_item(e, i, i - first)); });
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

  prepared<double> shared_entry(std::size_t k, index_t position) const {
    return {p_.inputs[k], shared_[k].records[position].data};
  }

  void prepare_shared(std::size_t k) const {
    crew_.for_each({0, shared_[k].count}, [&](E& e, index_t position, int /*worker*/) {
      prepare(e, p_.inputs[k], position, shared_entry(k, position));
      shared_[k].status[position] = e.take_status();
      if (k < max_outputs && is_summed(k)) set_all(sums_[k].totals[position], 0);
    });
  }

  spd_status fetch(E& e, std::size_t k, index_t i, prepared<double>& x) const {
    const argument& input = p_.inputs[k];
    if (shared_[k].count > 0) {
      const index_t position = input.source.position(i, p_.batch);
      x = shared_entry(k, position);
      return shared_[k].status[position];
    }
    x = {input, e.temporary(input.source.rows, input.columns()).data};
    prepare(e, input, i, x);
    return e.take_status();
  }

  // Every input is read before any output is written, which is what lets a call run in place.
  failure run_item(E& e, index_t i, index_t slot) const {
    item<double> it{.epsilon = p_.inputs[0].source.epsilon()};
    failure outcome;
    for (std::size_t k = 0; k < p_.input_count && !outcome; ++k) {
      outcome = {fetch(e, k, i, it.in[k]), p_.inputs[k].source.name(), i};
    }
    for (std::size_t k = 0; k < p_.output_count; ++k) it.wanted[k] = p_.outputs[k].target.present;
    if (!outcome) {
      formula_(e, it);
      outcome = {e.take_status(), nullptr, i};
    }
    for (std::size_t k = 0; k < p_.output_count; ++k) {
      if (!it.wanted[k]) continue;
      const temporaries scope(e);
      const result& output = p_.outputs[k];
      const matrix<double> value = outcome ? poison(e, output.target) : it.out[k];
      if (is_summed(k)) {
        assign(sums_[k].terms[slot], value);
      } else if (output.gradient_of && !outcome) {
        e.store(output.target, i, pull_back(e, p_.inputs[k], it.in[k], value));
      } else {
        e.store(output.target, i, value);
      }
    }
    return outcome;
  }

  static matrix<double> poison(E& e, const array& like) {
    return set_all(e.temporary(like.rows, like.cols), not_a_number);
  }

  void add_terms(std::size_t k, interval wave) const {
    for (index_t i = wave.begin; i < wave.end; ++i) {
      const index_t position = p_.outputs[k].target.position(i, p_.batch);
      add_scaled(sums_[k].totals[position], 1.0, sums_[k].terms[i - wave.begin]);
    }
  }

  void store_sums(std::size_t k) const {
    crew_.for_each({0, shared_[k].count}, [&](E& e, index_t position, int /*worker*/) {
      e.store(p_.outputs[k].target, position,
              pull_back(e, p_.inputs[k], shared_entry(k, position), sums_[k].totals[position]));
    });
  }

  // An empty batch leaves only the gradients of shared inputs to write.
  void zero_gradients() const {
    double zero = 0;
    for (const result& output : p_.outputs) {
      if (!output.target.present) continue;
      for (index_t position = 0; position < output.target.batch.count(); ++position) {
        E::store(output.target, position, {&zero, output.target.rows, output.target.cols, 0, 0});
      }
    }
  }

  const batch_problem& p_;
  formula_type formula_;
  index_t items_;
  index_t wave_;
  crew<Host> crew_;
  failure_log log_;
  std::array<shared_input, max_inputs> shared_{};
  std::array<summed_gradient, max_outputs> sums_{};
};

template <class Formula, class Host>
void run_batch(const Host& host, const batch_problem& problem) {
  const auto formula = &Formula::template apply<typename Host::engine>;
  launch<batch_job<Host>>(host, problem, formula);
}

}  // namespace gradkern::detail::spd
