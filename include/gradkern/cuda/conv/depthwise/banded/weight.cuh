// The banded kernel of the weight gradient. The transpose of 16 rows of x, times 16 rows of dy,
// pairs every column of the one with every column of the other. Each tap along the columns is the
// sum of one diagonal of that product:
//
//   for each step, which brings a tile of one plane of x and of dy:    a warp, for its own sheet
//     for each tap along the rows:
//       load the tile of x from that row on
//       for each tap along the planes: sums[tap, row] += transposed tile * dy of `tap` steps ago
//   add up the diagonals, which gives the block's share
//
// Registers hold a product for each row of taps, and the last few tiles of dy. The tensor cores
// round their sums towards zero, which costs little since a run is short.
#pragma once

#include "gradkern/cuda/conv/depthwise/banded/tiles.cuh"
#include "gradkern/cuda/conv/epilogue.cuh"
#include "gradkern/cuda/conv/repair.cuh"
#include "gradkern/cuda/conv/shares.cuh"

namespace gradkern::detail::gpu::depthwise::banded {

template <class T>
struct weight_job : sheet_pass<const T, const T> {
  step_grid grid;
  float* shares;  // [share, channel, tap]
};

template <class Shape>
struct weight_memory {
  step_table table;
  source_buffers<Shape> x;
  target_buffers dy;
};

/// A lane's part of the products, by the taps along the planes and the rows.
template <class Shape>
using tap_products = float[Shape::plane_taps * Shape::row_taps][Shape::products][4];

/// Adds up the diagonals of a warp's products. They pass through `table`, as [tap, cell of dy].
template <class Shape, class T>
__device__ __forceinline__ void write_share(const weight_job<T>& job, const block_work& work,
                                            const tap_products<Shape>& sums, float* table) {
  const sheet_window& win = job.win;
  const int lane = lane_index();
  const int sheet = work.own_sheet;
  const int taps = Shape::plane_taps * Shape::row_taps * win.column_taps;
  if (sheet >= job.sheets) return;
  table += warp_index() * taps * fragment_cells;
#pragma unroll
  for (int i = 0; i < 4 * Shape::products; ++i) {
    const int target = lane % 4 * 2 + i % 2;
    const int tap = win.tap_between(target, i / 2 * 8 + lane / 4);
    if (tap < 0) continue;
#pragma unroll
    for (int row = 0; row < Shape::plane_taps * Shape::row_taps; ++row)
      table[(row * win.column_taps + tap) * fragment_cells + target] = sums[row][i / 4][i % 4];
  }
  __syncwarp();
  float* const share =
      job.shares + (index_t{work.share} * job.sheets + sheet) * win.sheet_channels() * taps;
  for (int tap = lane; tap < taps; tap += warp_size) {
    auto four = load_packet<4>(table + tap * fragment_cells);
    four += load_packet<4>(table + tap * fragment_cells + 4);
    const float even = four[0] + four[2];
    const float odd = four[1] + four[3];
    share[tap] = win.interleaved ? even : even + odd;
    if (win.interleaved) share[taps + tap] = odd;
  }
}

template <class T, class Shape>
__global__ void __launch_bounds__(block_threads, Shape::blocks)
    banded_weight(const __grid_constant__ weight_job<T> job) {
  weight_memory<Shape>& shared = *dynamic_shared<weight_memory<Shape>>();
  const step_table& table = shared.table;
  const block_work work(job.grid, job.win);
  const source_mover<T, Shape> sources(job, work);
  const target_mover<const T> targets(job, work);
  shared.table.fill(job, job.grid, work);
  const auto prepare = [&](int step) {
    sources.fetch(shared.x, step, table.sources[step]);
    targets.fetch(shared.dy, step, job.target.data, table.targets[step]);
    commit_copies();
  };
  prepare(0);

  tap_products<Shape> sums{};
  matrix_pair dy[Shape::plane_taps][tile_fragments]{};  // `dy[p]` is that of `p` steps ago
#pragma unroll 1
  for (int step = 0; step < work.steps; ++step) {
    work.await_tiles();
    prepare(step + 1);
#pragma unroll
    for (int p = Shape::plane_taps - 1; p >= 0; --p) {
#pragma unroll
      for (int i = 0; i < tile_fragments; ++i) dy[p][i] = p > 0 ? dy[p - 1][i] : matrix_pair{};
    }
    if (table.targets[step].exists()) shared.dy.template load<true>(dy[0], step, 0);
    if (!table.sources[step].exists()) continue;
#pragma unroll
    for (int r = 0; r < Shape::row_taps; ++r) {
      unsigned x[Shape::operands][4];
      shared.x.template load_operands<true, Shape::plane_taps>(x, step, r);
#pragma unroll
      for (int i = 0; i < tile_fragments * Shape::products; ++i) {
        const int fragment = i / Shape::products;
        const int product = i % Shape::products;
#pragma unroll
        for (int p = 0; p < Shape::plane_taps; ++p) {
          multiply<T>(sums[p * Shape::row_taps + r][product], x[fragment + 2 * product],
                      {dy[p][fragment].upper, dy[p][fragment].lower});
        }
      }
    }
  }
  __syncthreads();  // the shared memory is free
  write_share<Shape>(job, work, sums, dynamic_shared<float>());
}

/// The sink of `add_shares`. A tile of dy overhangs with zeros, and they turn an infinity or a NaN
/// in x into a NaN for taps that never meet it. So it repairs the totals that are NaN.
template <class T>
struct repairing_sink {
  using sum = float;
  static constexpr int lanes = 1, ways = 8;
  static constexpr combine_order order = combine_order::sequential;

  strided<T> dw;
  device_epilogue<T> epilogue;
  weight_inputs<T> inputs;

  __device__ __forceinline__ weight_result locate(int number) const {
    weight_result result{true};
    for (int axis = 2; axis >= 0; --axis) {
      const int taps = static_cast<int>(dw.sizes[axis + 2]);
      result.tap[axis] = number % taps;
      number /= taps;
    }
    result.y_channel = result.x_channel = number;
    return result;
  }

  __device__ __forceinline__ void write(const packet<sum, lanes>& total, index_t first,
                                        bool owns) const {
    const auto number = static_cast<int>(first);
    const bool is_spoiled = owns && isnan(total[0]);
    const float direct =
        repaired(inputs, is_spoiled ? total[0] : 0, number, [&](int i) { return locate(i); });
    if (!owns) return;
    const weight_result at = locate(number);
    epilogue.write_gradient(dw.at(at.y_channel, 0, at.tap[0], at.tap[1], at.tap[2]), at.y_channel,
                            is_spoiled ? direct : total[0]);
  }
};

template <class Shape, class T>
void launch(const cuda& on, const conv_weight_problem<T>& p,
            const sheet_pass<const T, const T>& pass) {
  const int diagonals = slab_sheets * static_cast<int>(p.win.taps()) * fragment_cells;
  const int shared_bytes = std::max(static_cast<int>(sizeof(weight_memory<Shape>)), 4 * diagonals);
  step_grid grid(pass);
  grid.choose_runs<Shape>(current_device(p.operation), shared_bytes);
  const index_t count = grid.blocks() / grid.slabs.value();
  scratch_layout layout;
  const auto shares = layout.reserve<float>(count * p.dw.size());
  enqueue(p.operation, on, layout, [&](const queue& q) {
    q.launch(banded_weight<T, Shape>, {grid.blocks(), block_threads, shared_bytes},
             {pass, grid, q(shares)});
    launch_add_shares(q, {q(shares), count, p.dw.size()},
                      repairing_sink<T>{p.dw, device_epilogue<T>(p), weight_inputs<T>(p)});
  });
}

}  // namespace gradkern::detail::gpu::depthwise::banded
