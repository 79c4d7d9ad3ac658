// The mma engine: convolution as an implicit matrix product on the tensor cores, by the `mma.sync`
// instructions that every card has from compute capability 8.0. It takes any problem.
//
//   pass     rows (fragment A)                columns (fragment B)   summed over
//   data     target channels, from weights    positions              taps and source channels
//   weight   taps and channels of x           channels of dy         positions
//
// The data pass is the forward pass and the input gradient, both stated by the phases of
// ops/conv/phase.hpp. A forward pass has one phase, and its stride and dilation only set how far a
// position and a tap move in the patch. An input gradient has a phase for each residue of the
// stride. A transposed layer swaps the two. Layers of few channels are first restated to fill the
// fragments (data_preparation.cuh, channel_fold.cuh). The loop nest is:
//
//   for each phase, box, block of target channels, and slice:        a thread block
//     for each run of taps and few steps of source channels:         a stage
//       start to copy the next stage's patch and weights to shared memory
//       for each step and tap of this stage:
//         sums += weights[step, tap] * patch[positions + tap, step]  mma.sync
//     flush the sums to shared memory (a long sum does so several times: math.cuh)
//     add the slices through scratch memory, in the block that ends last
//     repair what is not finite, and run the epilogue from shared memory
//
// A *box* spans some of the batch, depth, height and width. A *run* is such a box of taps. A *step*
// is the depth of one instruction: 32 bytes of each row and column. A *patch* is the part of the
// source that a box and a run meet. A *slice* is a part of the source channels: there is only one,
// unless the blocks would be too few to fill the GPU (split_k.cuh). The weight gradient has the
// same stages, but a block keeps its taps and channels, and its stages go through boxes
// (weight_kernel.cuh).
//
// Registers hold a warp's tile of sums, and the fragments that it is about to multiply. Shared
// memory holds two stages, of which `cp.async` fills one while the other is multiplied. A 16-bit
// tensor that cannot be read in packets passes through registers instead. L2 serves the weights
// that all blocks read, and the overlap of neighbouring patches.
//
// This is implicit GEMM (Chetlur et al., "cuDNN: Efficient Primitives for Deep Learning"), tiled by
// blocks and warps as in CUTLASS. It differs in staging a patch with its halo rather than rows of
// the im2col matrix: a 3x3x3 layer fetches a cell two to four times, and not 27 times.
//
// On Hopper `mma.sync` reaches about two thirds of the rate of `wgmma`. A block also takes
// microseconds to find its patches and to write its sums, which shows in small and pointwise
// layers.
//
// Read math.cuh and patch.cuh first. Each pass then has a kernel (data_kernel.cuh), its arguments
// (data_job.cuh), its candidate tilings and their estimates (data_tiling.cuh), and the host code
// that launches it (data.cuh).
#pragma once

#include <type_traits>

#include "gradkern/cuda/conv/mma/data.cuh"
#include "gradkern/cuda/conv/mma/weight.cuh"

namespace gradkern::detail::gpu::mma {

/// Calls `use(math)` with the arithmetic for `T`.
template <class T, class Use>
void with_math(bool tf32, const Use& use) {
  if constexpr (std::is_same_v<T, float>) {
    tf32 ? use(tf32_math{}) : use(split_math{});
  } else {
    use(native_math<T>{});
  }
}

/// Calls `use(pass)` with the host's side of the problem, unless there is nothing to write.
template <class T, class Use>
void with_pass(bool tf32, const fused_data_problem<T>& p, const Use& use) {
  if (p.conv.target.size() == 0) return;
  with_math<T>(tf32, [&](auto math) { use(data_pass<decltype(math)>(p)); });
}

template <class T, class Use>
void with_pass(bool tf32, const conv_data_problem<T>& p, const Use& use) {
  with_pass(tf32, without_steps(p), use);
}

template <class T, class Use>
void with_pass(bool tf32, const conv_weight_problem<T>& p, const Use& use) {
  if (p.dw.size() == 0) return;
  with_math<T>(tf32, [&](auto math) { use(weight_pass<decltype(math)>(p)); });
}

/// The tiling of `pass` with the least estimated time, for a layer of this outline.
template <class Pass>
auto tiling_for(const Pass& /*pass*/, const layer_outline& outline) {
  return best_tiling<typename Pass::tiling_type>(outline);
}

/// Runs a data or weight problem. This engine admits them all, up to the limits of `check_counts`.
template <class Problem>
void run(const cuda& on, const Problem& p, bool tf32) {
  with_pass(tf32, p, [&](const auto& pass) { pass.run(on, tiling_for(pass, pass.outline())); });
}

/// The same with the candidate tiling that has this `number`, modulo how many there are.
template <class Problem>
void run_candidate(const cuda& on, const Problem& p, unsigned number) {
  with_pass(on.tf32, p, [&]<class Pass>(const Pass& pass) {
    const auto all = all_tilings<typename Pass::tiling_type>(pass.outline());
    pass.run(on, all[number % all.size()]);
  });
}

/// A data pass whose weights are packed ahead of its calls. The packing depends on the tiling, so
/// every call keeps the tiling of the planned outline, whatever its own strides are.
template <class T>
class planned_pass {
 public:
  planned_pass(const conv_data_problem<T>& p, bool tf32) : tf32_(tf32) {
    with_pass(tf32_, p, [&](const auto& pass) {
      outline_ = pass.outline();
      packed_size_ = pass.packed_size(tiling_for(pass, outline_));
    });
  }

  /// In `weight_packet`s.
  index_t packed_size() const { return packed_size_; }

  void pack(const queue& q, const conv_data_problem<T>& p, weight_packet* packed) const {
    with_pass(tf32_, p,
              [&](const auto& pass) { pass.pack(q, tiling_for(pass, outline_), packed); });
  }

  template <class Problem>
  void run(const cuda& on, const Problem& p, const weight_packet* packed) const {
    with_pass(tf32_, p,
              [&](const auto& pass) { pass.run(on, tiling_for(pass, outline_), packed); });
  }

 private:
  bool tf32_;
  layer_outline outline_;
  index_t packed_size_ = 0;
};

}  // namespace gradkern::detail::gpu::mma
