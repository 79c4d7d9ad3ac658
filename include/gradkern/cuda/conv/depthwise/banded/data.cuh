// The banded kernel of the data pass. A row of taps is a banded (Toeplitz) matrix, and 16 rows of
// sources times that matrix are its terms of 16 rows of targets:
//
//   for each step, which brings a tile of one source plane:      a warp, for its own sheet
//     for each tap along the rows:
//       load the tile from that row on
//       for each tap along the planes: open[tap] += tile * band[tap, row]
//     finish the oldest open plane, and leave it in shared memory for the next step to store
//
// Registers hold all the bands of a sheet, and the sums of the target planes that are open.
#pragma once

#include <optional>

#include "gradkern/cuda/conv/depthwise/arrange.cuh"
#include "gradkern/cuda/conv/depthwise/banded/moments.cuh"
#include "gradkern/cuda/conv/direct_sum.cuh"
#include "gradkern/cuda/conv/epilogue.cuh"

namespace gradkern::detail::gpu::depthwise::banded {

template <class T>
struct data_job : sheet_pass<const T, T> {
  step_grid grid;
  strided<const T> weights;  // flipped, in the backward direction
  device_epilogue<T> bias;
  data_inputs<T> inputs;
  fused_epilogue<T> epilogue;
  moment_parts moments;
  bool has_epilogue, has_moments;
};

template <class Shape>
struct data_memory {
  step_table table;
  source_buffers<Shape> sources;
  target_buffers results;         // each replaces the tile of the residual
  target_buffers preactivations;  // allocated only if there are any
};

/// A lane's part of the banded matrices of its warp's sheet.
template <class Shape>
struct bands {
  unsigned words[Shape::plane_taps][Shape::row_taps][Shape::products][2]{};

  template <class T>
  __device__ __forceinline__ bands(const data_job<T>& job, int sheet) {
    const int target = lane_index() / 4;
#pragma unroll
    for (int i = 0; i < 4 * Shape::products; ++i) {
      const int tap = job.win.tap_between(target, i / 2 * 8 + lane_index() % 4 * 2 + i % 2);
      const bool exists = tap >= 0 && sheet < job.sheets;
      const T* plane = job.weights.at(job.win.channel_of(sheet, target), 0, 0, 0, tap);
#pragma unroll
      for (int p = 0; p < Shape::plane_taps; ++p, plane = advanced(plane, job.weights.strides[2])) {
        const T* weight = plane;
#pragma unroll
        for (int r = 0; r < Shape::row_taps; ++r, weight = advanced(weight, job.weights.strides[3]))
          words[p][r][i / 4][i / 2 % 2] |= cell_bits(weight, exists) << i % 2 * 16;
      }
    }
  }
};

/// The sums of the open target planes, by the last tap that each has had.
template <class T, class Shape>
class open_planes {
  static constexpr int last = Shape::plane_taps - 1;

 public:
  /// Moves each plane on to its next tap, and adds a tile of sources.
  __device__ __forceinline__ void advance(source_buffers<Shape>& sources, int step,
                                          const bands<Shape>& band) {
    shift([](float sum) { return sum; });
#pragma unroll
    for (int r = 0; r < Shape::row_taps; ++r) {
      unsigned x[Shape::operands][4];
      sources.template load_operands<false, Shape::plane_taps>(x, step, r);
#pragma unroll
      for (int i = 0; i < tile_fragments * Shape::products; ++i) {
        const int fragment = i % tile_fragments;
        const int product = i / tile_fragments;
#pragma unroll
        for (int p = last; p >= 0; --p)
          multiply<T>(sums_[p][fragment], x[fragment + 2 * product], band.words[p][r][product]);
      }
    }
  }

  /// The same for a tile of zeros. A product moves its sums for free, but only if the compiler
  /// cannot share these moves with those. So they are additions.
  __device__ __forceinline__ void advance() {
    shift([](float sum) { return sum + 0.0F; });
  }

  __device__ __forceinline__ lane_values completed(const packet<float, 2>& bias) const {
    lane_values z;
#pragma unroll
    for (int i = 0; i < lane_values::count; ++i)
      z.values[i] = sums_[last][i / 4][i % 4] + bias[i % 2];
    return z;
  }

 private:
  template <class Move>
  __device__ __forceinline__ void shift(const Move& move) {
#pragma unroll
    for (int p = last; p >= 0; --p) {
#pragma unroll
      for (int i = 0; i < lane_values::count; ++i)
        sums_[p][i / 4][i % 4] = p > 0 ? move(sums_[p - 1][i / 4][i % 4]) : 0;
    }
  }

  float sums_[Shape::plane_taps][tile_fragments][4]{};
};

/// A band's zeros turn an infinity into a NaN, and carry a NaN beyond its window. So each sum of
/// `mask` that is not finite is computed again.
template <class T>
__device__ __forceinline__ void repair(lane_values& z, unsigned mask, const packet<float, 2>& bias,
                                       const data_job<T>& job, const block_work& work, int step) {
  const step_position at = job.grid.at(work.first + step);
#pragma unroll 1
  for (int i = 0; i < lane_values::count; ++i) {
    // The values take turns in the first register, since an index would move them all to memory.
    float sum = z.values[0];
    if (!isfinite(sum) && has_bit(mask, i)) {
      const int cell = work.tile_column * tile_cells + lane_values::cell_of(i);
      const data_result result{true,
                               job.win.channel_of(work.own_sheet, cell),
                               0,
                               {at.sample, at.plane - (job.win.plane_taps - 1),
                                at.row + lane_values::row_of(i), job.win.column_of(cell)}};
      sum = job.inputs.direct_sum(result) + (i % 2 == 0 ? bias[0] : bias[1]);
    }
#pragma unroll
    for (int k = 0; k < lane_values::count; ++k)
      z.values[k] = k + 1 < lane_values::count ? z.values[k + 1] : sum;
  }
}

/// What a kernel can do besides the bias. With few warps to hide them, even the branches around
/// steps that a call lacks cost a fifth of its time.
enum class abilities {
  none,
  moments,
  all,  ///< any epilogue, the moments, and words that are not aligned
};

template <class T, class Shape, abilities Can>
__global__ void __launch_bounds__(block_threads, Shape::blocks)
    banded_data(const __grid_constant__ data_job<T> job) {
  constexpr bool does_all = Can == abilities::all;
  const bool has_epilogue = does_all && job.has_epilogue;
  const bool has_moments = does_all ? job.has_moments : Can == abilities::moments;
  if (has_moments) admit_next_kernel();
  data_memory<Shape>& shared = *dynamic_shared<data_memory<Shape>>();
  const step_table& table = shared.table;
  const block_work work(job.grid, job.win);
  const source_mover<T, Shape, !does_all> sources(job, work);
  const target_mover<T, !does_all> targets(job, work);
  shared.table.fill(job, job.grid, work);
  // Stores the results of the step before last, and hands their buffers over to `step`.
  const auto hand_over = [&](int step) {
    if (step >= 2) targets.store(shared.results, step, job.target.data, table.targets[step - 2]);
    if (!has_epilogue) return;
    T* const preactivation = job.epilogue.preactivation;
    if (preactivation != nullptr && step >= 2)
      targets.store(shared.preactivations, step, preactivation, table.targets[step - 2]);
    if (job.epilogue.residual != nullptr)
      targets.fetch(shared.results, step, job.epilogue.residual, table.targets[step]);
  };
  // The stores would hold up the products, so they come later unless a residual may wait for them.
  const auto prepare = [&](int step) {
    sources.fetch(shared.sources, step, table.sources[step]);
    if constexpr (does_all) hand_over(step);
    commit_copies();
  };
  prepare(0);

  const bool has_sheet = work.own_sheet < job.sheets;
  const bands<Shape> band(job, work.own_sheet);
  const auto terms = job.bias.template load_terms<2>(job.win.channel_of(work.own_sheet, 0),
                                                     has_sheet ? job.win.sheet_channels() : 0);
  const packet<float, 2> bias{{terms.bias[0], job.win.interleaved ? terms.bias[1] : terms.bias[0]}};
  const unsigned columns = lane_values::in_cells(job.target.cells - work.tile_column * tile_cells);
  open_planes<T, Shape> open;
  running_moments moments(job.moments, work);

  const auto finish = [&](int step, int rows) {
    lane_values z = open.completed(bias);
    if (!z.have_finite_sum()) [[unlikely]]
      repair(z, columns & lane_values::in_rows(rows), bias, job, work, step);
    unsigned* const results = shared.results.tile(step, work.own_sheet);
    if (has_epilogue) {
      job.epilogue.apply(
          z.values, [&](const T* /*residual*/, auto& to) { load_values<T>(results, to); },
          [&](T* /*preactivation*/, const auto& from) {
            store_values<T>(shared.preactivations.tile(step, work.own_sheet), from);
          });
    }
    store_values<T>(results, z.values);
    if (has_moments) {
      round_as_stored<T>(z.values);
      moments.add(z, columns & lane_values::in_rows(rows));
    }
  };
#pragma unroll 1
  for (int step = 0; step < work.steps; ++step) {
    work.await_tiles();
    prepare(step + 1);
    const int rows = has_sheet ? table.targets[step].end : 0;
    if (table.sources[step].exists()) {
      open.advance(shared.sources, step, band);
    } else {
      open.advance();
    }
    if constexpr (!does_all) hand_over(step + 1);
    if (rows > 0) finish(step, rows);
    if (has_moments && has_sheet) moments.end_step(step, job.moments, job.grid, job.win, work);
  }
  work.await_tiles();
  hand_over(work.steps + 1);
}

template <class Shape, class T>
void launch(const cuda& on, const fused_data_problem<T>& fused, sheet_pass<const T, T> pass) {
  const conv_data_problem<T>& p = fused.conv;
  const epilogue_step<T> step = whole_epilogue(fused);
  const fused_epilogue<T> epilogue(step);
  const bool has_epilogue = fused.steps.epilogue || p.accumulate || p.clamp != clamp_range{};
  pass.target.has_aligned_words = pass.target.has_aligned_words &&
                                  is_aligned(epilogue.residual, 2) &&
                                  is_aligned(epilogue.preactivation, 2);
  auto* kernel = banded_data<T, Shape, abilities::all>;
  if (!has_epilogue && pass.source.has_aligned_words && pass.target.has_aligned_words) {
    kernel = fused.steps.moments ? banded_data<T, Shape, abilities::moments>
                                 : banded_data<T, Shape, abilities::none>;
  }
  static_assert(sizeof(data_memory<Shape>) <= 99 << 10, "what every card can give a block");
  const int shared_bytes = static_cast<int>(sizeof(data_memory<Shape>) -
                                            (step.has_preactivation ? 0 : sizeof(target_buffers)));
  step_grid grid(pass);
  grid.choose_runs<Shape>(current_device(p.operation), shared_bytes);

  scratch_layout layout;
  moment_parts parts(grid, fused.moments.spans_batch);
  std::optional<norms::moments_join<float>> join;
  if (fused.steps.moments)
    join.emplace(parts.counts(grid, pass.win, p.groups), fused.moments.group,
                 fused.moments.spans_batch, layout);
  enqueue(p.operation, on, layout, [&](const queue& q) {
    if (join) parts.table = join->parts(q);
    q.launch(kernel, {grid.blocks(), block_threads, shared_bytes},
             {pass, grid, oriented(p.weights, p.way), device_epilogue<T>(p), data_inputs<T>(p),
              epilogue, parts, has_epilogue, fused.steps.moments});
    if (join) join->launch(q, fused.moments.table);
  });
}

}  // namespace gradkern::detail::gpu::depthwise::banded
