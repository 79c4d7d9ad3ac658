// Runs a formula over a broadcast batch, with a group for each entry, in one kernel.
//
// An input with fewer matrices than the batch is *shared*, and a kernel ahead of that one prepares
// it once. The terms of its gradient are kept a wave at a time, and added up between waves.
#pragma once

#include <algorithm>
#include <cstddef>

#include "gradkern/cuda/spd/array.cuh"
#include "gradkern/cuda/spd/launch.cuh"
#include "gradkern/cuda/spd/sums.cuh"
#include "gradkern/ops/spd/problem.hpp"

namespace gradkern::detail::spd::device {

/// The prepared entries of a shared input.
struct record_list {
  __device__ real* operator[](index_t position) const { return data + position * size; }

  real* data = nullptr;
  spd_status* status = nullptr;
  index_t size = 0;
};

struct batch_input {
  batch_argument arg;
  record_list records;      ///< if it has none, each group prepares its own entry
  entry_offsets positions;  ///< among the records
};

struct batch_output {
  batch_array target;
  bool is_gradient = false;
  real* terms = nullptr;  ///< of this wave, if it is summed
};

struct batch_plan {
  batch_input inputs[max_inputs];
  batch_output outputs[max_outputs];
  std::size_t input_count = 0;
  status_view status;
  bool weighted = false;
};

/// Stores the gradient of the caller's matrix, given that of its record.
GRADKERN_OUT_OF_LINE void store_gradient(group_evaluator e, const batch_argument& arg, real* record,
                                         const group_matrix gradient, const batch_array& to,
                                         index_t entry) {
  store(to, entry, pull_back(e, arg, {arg, record}, gradient));
}

__device__ __forceinline__ prepared<real> fetch(group_evaluator& e, const batch_input& input,
                                                index_t entry) {
  const batch_argument& arg = input.arg;
  if (input.records.status == nullptr) {
    const prepared<real> x(arg, e.temporary(arg.source.rows, arg.columns()).data);
    prepare(e, arg, entry, x);
    return x;
  }
  const index_t position = input.positions(entry);
  const spd_status cause = input.records.status[position];
  e.require(cause == spd_status::ok, cause);
  return {arg, input.records[position]};
}

// Every input is read before any output is written, which is what lets a call run in place.
template <class Formula>
__global__ void __launch_bounds__(max_group_size, 1)
    formula_kernel(const shared_arena memory, const __grid_constant__ batch_plan plan,
                   interval wave) {
  const thread_group group = memory.enter();
  group_evaluator e;
  for (index_t entry = wave.begin + group.index(); entry < wave.end; entry += group.count()) {
    const temporaries scope(e);
    item<real> it{.epsilon = plan.inputs[0].arg.source.epsilon()};
#pragma unroll
    for (std::size_t k = 0; k < max_inputs; ++k) {
      if (k < plan.input_count) it.in[k] = fetch(e, plan.inputs[k], entry);
      if (k < max_outputs) it.wanted[k] = plan.outputs[k].target.present;
    }
    const bool masked = plan.weighted && it.in[1].full[0] == 0;
    Formula::apply(e, it);
    const spd_status cause = e.take_cause();
    if (group.rank == 0) plan.status.note(entry, masked ? spd_status::ok : cause);
#pragma unroll
    for (std::size_t k = 0; k < max_outputs; ++k) {
      if (!it.wanted[k]) continue;
      const batch_output& output = plan.outputs[k];
      const group_matrix value = it.out[k];
      const bool replaced = cause != spd_status::ok || (masked && k == 0);
      if (replaced) set_all(value, masked ? 0 : not_a_number);
      if (output.terms != nullptr) {
        assign({output.terms + (entry - wave.begin) * value.size(), value.rows, value.cols}, value);
      } else if (output.is_gradient && !replaced) {
        store_gradient(e, plan.inputs[k].arg, it.in[k].full.data, value, output.target, entry);
      } else {
        store(output.target, entry, value);
      }
    }
  }
}

template <class Argument>
__global__ void __launch_bounds__(max_group_size, 1)
    prepare_shared_kernel(const shared_arena memory, const __grid_constant__ Argument arg,
                          record_list records, index_t count) {
  const thread_group group = memory.enter();
  const group_evaluator e;
  for (index_t position = group.index(); position < count; position += group.count()) {
    const spd_status cause = prepare_record(e, arg, position, records[position]);
    if (group.rank == 0) records.status[position] = cause;
  }
}

/// Without `sums`, which an empty batch has not, the gradients are 0.
template <class Argument>
__global__ void __launch_bounds__(max_group_size, 1)
    store_sums_kernel(const shared_arena memory, const __grid_constant__ Argument arg,
                      record_list records, chunked_sums sums,
                      const __grid_constant__ batch_array target) {
  const thread_group group = memory.enter();
  group_evaluator e;
  for (index_t position = group.index(); position < sums.count; position += group.count()) {
    const temporaries scope(e);
    if (sums.chunks == 0) {
      store(target, position, set_all(e.temporary(target.rows, target.cols), 0));
      continue;
    }
    const group_matrix total{sums.total(position), target.rows, target.cols};
    // The sum for a bad matrix is NaN already, or 0 if it is masked everywhere.
    const bool bad = records.status != nullptr && records.status[position] != spd_status::ok;
    bad ? store(target, position, total)
        : store_gradient(e, arg, records[position], total, target, position);
  }
}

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
      if (count == items_) continue;
      if (input.wanted != preparation::dense && items_ > 0) {
        shared.count = count;
        shared.records = layout.reserve<real>(capped_product(count, record_size(input)));
        shared.status = layout.reserve<spd_status>(count);
      }
      if (k >= max_outputs || !p.outputs[k].gradient_of) continue;
      const index_t size = input.source.rows * input.source.cols;
      // With at least a few terms to a chunk.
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

  static index_t record_size(const argument& input) { return input.source.rows * input.columns(); }

  static group_launcher groups_for(scratch_layout& layout, const batch_problem& p) {
    group_needs needs;
    // The most that any formula of so many inputs holds at once, its gradients' way back included.
    needs.temporaries = p.input_count == 1 ? 2 : 5 * static_cast<int>(p.input_count);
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
    batch_plan plan{{}, {}, p.input_count, p.params.status, p.weighted};
    for (std::size_t k = 0; k < p.input_count; ++k) {
      const argument& input = p.inputs[k];
      plan.inputs[k].arg = broadcast_to(p.batch, input);
      if (shared_[k].count == 0) continue;
      plan.inputs[k].records = {queue(shared_[k].records), queue(shared_[k].status),
                                record_size(input)};
      plan.inputs[k].positions = entry_offsets::positions(p.batch, input.source.batch);
    }
    for (std::size_t k = 0; k < p.output_count; ++k) {
      const result& output = p.outputs[k];
      plan.outputs[k] = {{output.target, output.target.batch},
                         output.gradient_of.has_value(),
                         shared_[k].sums.count > 0 ? queue(shared_[k].terms) : nullptr};
    }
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
  const device::batch_launcher<Formula> launcher(layout, p);
  gpu::enqueue(p.operation, on, layout, [&](const gpu::queue& queue) { launcher.run(queue, p); });
}

}  // namespace gradkern::detail::spd
