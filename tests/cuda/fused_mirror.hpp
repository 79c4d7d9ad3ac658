// Fused convolution on device copies of host tensors.
#pragma once

#include "cuda/conv_mirror.hpp"
#include "cuda/norm_mirror.hpp"
#include "gradkern/cuda/fused.cuh"

namespace test {

/// The moments of the sets of `group` channels of `cells`.
template <class Double, class T>
void add_table(mirror& copies, detail::norms::moments_table<Double>& table,
               const detail::volume<T>& cells, gk::index_t group) {
  copies.add(table.data, std::vector<gk::index_t>{cells.sizes[0], cells.sizes[1] / group, 2},
             std::vector{table.sample_stride, table.group_stride, table.to_variance});
}

template <class T>
void add_prologue(mirror& copies, detail::prologue_step<T>& step,
                  const detail::volume<const T>& x) {
  add_table(copies, step.norm.moments, x, step.norm.group);
  for (auto* terms : {&step.norm.scale, &step.norm.shift}) {
    copies.add(terms->narrow, x.sizes[1], terms->stride);
    copies.add(terms->wide, x.sizes[1], terms->stride);
  }
}

template <class T>
void add_tensors(mirror& copies, detail::fused_data_problem<T>& p) {
  add_tensors(copies, p.conv);
  if (p.steps.prologue) add_prologue(copies, p.prologue, p.conv.source);
  if (p.steps.epilogue) {
    copies.add(p.epilogue.residual);
    copies.add(p.epilogue.preactivation);
  }
  if (p.steps.moments) add_table(copies, p.moments.table, p.conv.target, p.moments.group);
  if (p.steps.slope) {
    add_prologue(copies, p.prologue, p.slope.x);
    copies.add(p.slope.x);
    copies.add(p.slope.sums, 2 * p.slope.x.sizes[0] * p.slope.x.sizes[1], 1);
  }
}

template <class T>
void add_tensors(mirror& copies, detail::fused_weight_problem<T>& p) {
  add_tensors(copies, p.conv);
  add_prologue(copies, p.prologue, p.conv.transposed ? p.conv.dy : p.conv.x);
}

/// A query reads no tensor.
template <class Problem>
detail::step_set run(const gpu& on, const detail::fusion_query<Problem>& query) {
  return run(gk::cuda{.tf32 = on.tf32}, query);
}

}  // namespace test
