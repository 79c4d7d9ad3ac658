// The wgmma engine: dense convolution on Hopper's warpgroup products, in 16 bits or TF32. It needs
// code for `sm_90a`, and leaves every other card, and odd layers, to the mma engine.
//
//   pass     rows                       columns                        summed over
//   data     64 positions               target channels, from weights  taps and source channels
//   weight   channels and taps of x     channels of dy                 positions
//
// Both operands of a product come straight from shared memory, except in a TF32 weight gradient.
// One TMA load brings a patch with its halo, and each tap is only an offset into it
// (descriptor.cuh). A block stays on its multiprocessor, and its warps have roles: producers fill
// rings of slots (ring.cuh), and consumer warpgroups multiply. Registers hold nothing but the sums.
// The data pass is:
//
//   for each of the block's tiles, and each box of a tile:
//     for each phase (ops/conv/phase.hpp):
//       for each chunk of source channels, and each of its patches:    a slot of one ring
//         for each tap that reads this patch:                          a slot of the other
//           for each step: sums += patch[positions + tap] * weights    wgmma
//       write the sums, from registers
//
// Weights that fit shared memory stay there, and the others stream through it from L2.
//
// Shared memory cannot feed a product of fewer than 64 columns. So a narrow layer *stacks* the
// three taps of one axis as columns, and *marches* along that axis: each plane of the source then
// feeds three planes of the target, of which one is finished and written. The weight gradient
// stacks three shifts of dy in the same way (weight_tiling.cuh), and sums its boxes in shares
// (shares.cuh).
//
// The data pass multiplies no element by a zero that the convolution does not have, so a NaN or an
// infinity reaches only its own results. The weight gradient does, where a box overhangs dy, and
// repairs such sums (repair.cuh).
//
// The roles and rings follow CUTLASS's warp-specialised GEMM. Read descriptor.cuh and patch.cuh
// first. Each pass then has a kernel, its arguments (the job), its tilings, and its host code.
#pragma once

#include <cmath>
#include <optional>
#include <type_traits>

#include "gradkern/cuda/conv/wgmma/data.cuh"
#include "gradkern/cuda/conv/wgmma/weight.cuh"
#include "gradkern/ops/fused/trial.hpp"

namespace gradkern::detail::gpu::wgmma {

/// Whether TMA can address a layer, and the kernels' tables and `int`s can hold it.
template <class T>
bool is_in_range(const window& win, const volume<const T>& a, const volume<const T>& b) {
  constexpr index_t most = index_t{1} << 24;
  const auto fits = [](const volume<const T>& v) {
    return v.size() > 0 && std::ranges::max(v.sizes) <= most &&
           v.sizes[0] * v.positions() < index_t{1} << 30;
  };
  return fits(a) && fits(b) && capped_product(a.sizes[1] * b.sizes[1], win.taps()) <= most * 16 &&
         std::ranges::all_of(win.axes, [](const window_axis& axis) {
           return axis.stride <= max_box_stride && axis.dilation * axis.kernel <= most &&
                  -axis.input_at(0, 0) <= most;
         });
}

template <class T>
bool suits(const conv_data_problem<T>& p) {
  if (p.groups != 1 || !is_in_range<T>(p.win, p.source, p.target)) return false;
  const conv_data_problem<T> rest = tap_fold<T>(p).rest(p);
  index_t phases = 1;
  for (std::size_t i = 0; i < 3; ++i)
    phases *= phase_count(p.win.axes[i], p.way, p.target.sizes[i + 2]);
  return std::min(rest.source_channels(), p.target_channels()) >= least_channels &&
         rest.win.taps() <= max_taps && phases <= max_phases;
}

template <class T>
bool suits(const conv_weight_problem<T>& p) {
  return p.groups == 1 && std::min(p.x_channels(), p.y_channels()) >= least_channels &&
         p.win.taps() <= max_taps && is_in_range(p.win, p.x, p.dy);
}

/// The host's side of a problem, or void if its element type has none.
template <class Problem>
struct pass_of;
template <class T>
struct pass_of<conv_data_problem<T>> {
  using type = std::conditional_t<sizeof(T) <= 4, data_pass<T>, void>;
};
template <class T>
struct pass_of<conv_weight_problem<T>> {
  using type = std::conditional_t<sizeof(T) <= 4, weight_pass<T>, void>;
};

/// Calls `use(pass, tiling)` with the tiling of least estimated time, and returns true, if this
/// engine can run the problem here. f32 elements count as TF32.
template <class Problem, class Use>
bool with_pass(const Problem& p, const Use& use) {
  using pass_type = typename pass_of<Problem>::type;
  if constexpr (std::is_void_v<pass_type>) {
    return false;
  } else {
    if (!suits(p) || !pass_type::is_compiled(p.operation)) return false;
    const pass_type pass(p);
    if (pass.outline().all_taps == 0) return false;  // every target lies between the taps
    const auto tiling = best_tiling<typename pass_type::tiling_type>(pass.outline());
    if (std::isinf(tiling.cycles)) return false;
    use(pass, tiling);
    return true;
  }
}

template <class Problem>
bool admits(const Problem& p) {
  return with_pass(p, [](const auto& /*pass*/, const auto& /*tiling*/) {});
}

// The rest is for fused problems, with or without steps, whose convolution this engine admits.

template <class Fused>
step_set takes(const Fused& p) {
  step_set steps;
  with_pass(p.conv, [&](const auto& pass, const auto& tiling) {
    steps = pass.takes(p, tiling);
    if constexpr (requires { pass.gains_by_prologue(p, tiling); })
      steps.prologue = steps.prologue && pass.gains_by_prologue(p, tiling);
  });
  return steps;
}

template <class Fused, class... Planned>
void run(const cuda& on, const Fused& p, Planned... packed) {
  with_pass(p.conv,
            [&](const auto& pass, const auto& tiling) { pass.run(on, p, tiling, packed...); });
}

template <class Fused>
std::optional<step_set> run_trial(const cuda& on, const wgmma_trial<Fused>& trial) {
  const Fused& p = trial.problem;
  std::optional<step_set> steps;
  with_pass(p.conv, [&]<class Tiling>(const auto& pass, const Tiling& /*best*/) {
    std::vector<Tiling> all = all_tilings<Tiling>(pass.outline());
    const auto declines = [&](const Tiling& tiling) {
      return (pass.takes(p, tiling) & p.steps) != p.steps;
    };
    if (!std::ranges::all_of(all, declines)) std::erase_if(all, declines);
    const Tiling& tiling = all[trial.number % all.size()];
    steps = pass.takes(p, tiling);
    if (!trial.only_asks) pass.run(on, p, tiling);
  });
  return steps;
}

// A tiling depends on no stride, so a plan's packed weights serve all its calls.

template <class T>
index_t packed_bytes(const conv_data_problem<T>& p) {
  index_t bytes = 0;
  with_pass(p, [&](const auto& pass, const auto& tiling) {
    bytes = packed_bytes(pass.outline(), tiling);
  });
  return bytes;
}

template <class T>
void pack(const queue& q, const conv_data_problem<T>& p, void* packed) {
  with_pass(p, [&](const auto& pass, const auto& tiling) { pass.pack(q, p, tiling, packed); });
}

}  // namespace gradkern::detail::gpu::wgmma
