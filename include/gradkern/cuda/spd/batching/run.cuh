// Runs a formula over a broadcast batch on a GPU.
//
//   prepare_shared_kernel    for each shared input: prepare each of its matrices, once
//   for each wave of the batch:
//     formula_kernel         store the outputs, or keep them as terms where their input is shared
//     add_terms_kernel       add those terms to the chunks of their sums
//   add_chunks_kernel        for each summed gradient: add up its chunks,
//   store_sums_kernel        pull the total back through its input's preparation, and store it
//
// An input is *shared* if it has fewer matrices than the batch, so that its gradient is a sum. A
// wave bounds the memory that the terms of such a sum take. A call that broadcasts nothing is one
// launch. Distances within one set prepare it once, and compute the lower half.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <type_traits>

#include "gradkern/cuda/spd/batching/broadcast_sums.cuh"
#include "gradkern/cuda/spd/batching/kernels.cuh"
#include "gradkern/cuda/spd/batching/launch.cuh"
#include "gradkern/ops/spd/batch_problem.hpp"
#include "gradkern/spd/formulas/all.hpp"
#include "gradkern/spd/metrics/all.hpp"

namespace gradkern::detail::spd::device {

/// Lays out the scratch memory of a `batch_problem`, and launches its kernels.
template <class Formula>
class batch_launcher {
 public:
  batch_launcher(scratch_layout& layout, const batch_problem& p)
      : items_(p.batch.count()),
        wave_(std::max<index_t>(items_, 1)),
        groups_(groups_for(layout, p)) {
    for (std::size_t k = 0; k < p.input_count; ++k) {
      const argument& input = p.inputs[k];
      shared_input& shared = shared_[k];
      const index_t count = input.source.batch.count();
      if (count == items_ || (k == 1 && is_mirrored(p))) continue;
      if (input.wanted != preparation::dense && items_ > 0) {
        shared.count = count;
        shared.records = layout.reserve<real>(capped_product(count, record_size(input)));
        shared.status = layout.reserve<spd_status>(count);
      }
      if (k >= max_outputs || !p.outputs[k].gradient_of) continue;
      const index_t size = input.source.rows * input.source.cols;
      // Give each chunk at least four terms.
      shared.sums = {count, items_ > 0 ? chunks_for(count, items_ / count / 4, size) : 0, size};
      shared.partial_sums = layout.reserve<real>(shared.sums.elements());
      wave_ = std::min(wave_, std::max(wave_elements / std::max<index_t>(size, 1), least_wave));
    }
    for (shared_input& shared : shared_) {
      shared.terms = layout.reserve<real>(std::min(wave_, items_) * shared.sums.size);
    }
  }

  void run(const gpu::queue& queue, const batch_problem& p) const {
    const batch_plan plan = plan_for(queue, p);
    const auto own_argument = [&](std::size_t k) {
      return broadcast_to(p.inputs[k].source.batch, p.inputs[k]);
    };
    for (std::size_t k = 0; k < p.input_count; ++k) {
      if (shared_[k].count == 0) continue;
      groups_.launch(queue, prepare_shared_kernel<batch_argument>, shared_[k].count,
                     own_argument(k), plan.inputs[k].records, shared_[k].count);
    }
    for (index_t i = 0; i < ceil_div(items_, wave_); ++i) {
      const interval wave = piece(i, wave_, items_);
      groups_.launch(queue, formula_kernel<Formula>, wave.size(), plan, wave);
      for (std::size_t k = 0; k < max_outputs; ++k) {
        const chunked_sums sums = sums_of(queue, k);
        if (sums.count == 0) continue;
        queue.launch(add_terms_kernel<chunked_sums>, gpu::strided_launch(sums.elements()), sums,
                     {p.batch, p.inputs[k].source.batch}, plan.outputs[k].terms, wave);
      }
    }
    for (std::size_t k = 0; k < max_outputs; ++k) {
      const chunked_sums sums = sums_of(queue, k);
      if (sums.count == 0) continue;
      add_chunks(queue, sums);
      groups_.launch(queue, store_sums_kernel<batch_argument>, sums.count, own_argument(k),
                     plan.inputs[k].records, sums, plan.outputs[k].target);
    }
  }

 private:
  static constexpr index_t wave_elements = index_t{1} << 22;  // for each gradient: 32 MiB
  static constexpr index_t least_wave = 512;

  struct shared_input {
    index_t count = 0;  // of records
    slot<real> records;
    slot<spd_status> status;
    chunked_sums sums;  // none if its gradient is not summed
    slot<real> partial_sums;
    slot<real> terms;
  };

  static bool is_mirrored(const batch_problem& p) {
    return std::same_as<Formula, distance_formula> && p.one_set && p.batch[-1] > 1;
  }

  static index_t record_size(const argument& input) { return input.source.rows * input.columns(); }

  static group_launcher groups_for(scratch_layout& layout, const batch_problem& p) {
    group_needs needs;
    // The most that any formula of so many inputs holds at once, its gradients' way back included.
    needs.temporaries = p.input_count == 1 ? 2 : 5 * static_cast<int>(p.input_count);
    if (p.options.metric != spd_metric::riemann) needs.temporaries += 4;
    index_t count = p.batch.count();
    for (std::size_t k = 0; k < p.input_count; ++k) {
      needs.records += record_size(p.inputs[k]);
      count = std::max(count, p.inputs[k].source.batch.count());
    }
    if (count == 0) return {p.operation, layout, 0, group_needs{}};
    needs.cols = longest_side(p);
    // Only Stiefel calls begin with a wide matrix, and they make none that is taller.
    const array& first = p.inputs[0].source;
    needs.rows = first.rows < first.cols ? std::max<index_t>(first.rows, 1) : needs.cols;
    return {p.operation, layout, count, needs};
  }

  chunked_sums sums_of(const gpu::queue& queue, std::size_t k) const {
    chunked_sums sums = shared_[k].sums;
    sums.data = queue(shared_[k].partial_sums);
    return sums;
  }

  batch_plan plan_for(const gpu::queue& queue, const batch_problem& p) const {
    batch_plan plan{{}, {}, p.input_count, p.params.status, p.weighted, p.options};
    for (std::size_t k = 0; k < p.input_count; ++k) {
      const argument& input = p.inputs[k];
      plan.inputs[k].arg = broadcast_to(p.batch, input);
      // A distance reads of its second matrix only what every record of it begins with.
      const std::size_t owner = is_mirrored(p) ? 0 : k;
      const shared_input& shared = shared_[owner];
      if (shared.count == 0) continue;
      plan.inputs[k].records = {queue(shared.records), queue(shared.status),
                                record_size(p.inputs[owner])};
      plan.inputs[k].positions = entry_offsets::positions(p.batch, input.source.batch);
    }
    for (std::size_t k = 0; k < p.output_count; ++k) {
      const result& output = p.outputs[k];
      plan.outputs[k] = {{output.target, output.target.batch},
                         output.gradient_of.has_value(),
                         shared_[k].sums.count > 0 ? queue(shared_[k].terms) : nullptr};
    }
    if (is_mirrored(p)) plan.mirrored_side = p.batch[-1];
    return plan;
  }

  index_t items_;
  index_t wave_;
  group_launcher groups_;
  shared_input shared_[max_inputs];
};

}  // namespace gradkern::detail::spd::device

namespace gradkern::detail::spd {

template <class Formula>
void run(const cuda& on, const formula_problem<Formula>& problem) {
  const batch_problem& p = problem.batch;
  scratch_layout layout;
  using kernel_formula =
      std::conditional_t<std::same_as<Formula, pairwise_formula>, distance_formula, Formula>;
  const device::batch_launcher<kernel_formula> launcher(layout, p);
  gpu::enqueue(p.operation, on, layout, [&](const gpu::queue& queue) { launcher.run(queue, p); });
}

}  // namespace gradkern::detail::spd
