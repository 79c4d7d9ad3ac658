// The kernels that run a formula over a batch, and the plan that they read.
//
// One kernel loads, checks, decomposes, applies the formula and stores, with a thread group for
// each entry. Its matrices never leave that group's `shared_arena`.
#pragma once

#include <cstddef>

#include "gradkern/cuda/spd/batching/prepare.cuh"
#include "gradkern/cuda/spd/batching/sums.cuh"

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
  metric_options options;
  /// A, where the batch [..., A, A] has one symmetric output, of which only one half is computed.
  index_t mirrored_side = 0;

  /// The entry across the diagonal.
  __device__ index_t twin_of(index_t entry) const {
    if (mirrored_side == 0) return entry;
    const index_t row = entry / mirrored_side;
    return entry + (entry - row * mirrored_side - row % mirrored_side) * (mirrored_side - 1);
  }
};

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
    const index_t twin = plan.twin_of(entry);
    if (twin > entry) continue;
    const temporaries scope(e);
    item<real> it{.epsilon = plan.inputs[0].arg.source.epsilon(), .options = plan.options};
#pragma unroll
    for (std::size_t k = 0; k < max_inputs; ++k) {
      if (k < plan.input_count) it.in[k] = fetch(e, plan.inputs[k], entry);
      if (k < max_outputs) it.wanted[k] = plan.outputs[k].target.present;
    }
    const bool masked = plan.weighted && it.in[1].full[0] == 0;
    Formula::apply(e, it);
    const spd_status cause = e.take_cause();
    if (group.rank == 0) plan.status.note(entry, masked ? spd_status::ok : cause);
    if (group.rank == 0 && twin != entry) plan.status.note(twin, cause);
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
        if (twin != entry) store(output.target, twin, value);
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

/// Stores the gradients of a shared input. After an empty batch, `sums` has no chunks, and they are
/// 0.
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

}  // namespace gradkern::detail::spd::device
