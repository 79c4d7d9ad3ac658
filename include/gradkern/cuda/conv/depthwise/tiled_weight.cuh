// The tiled kernel of the weight gradient. A block stages one tile of x and dy after another. Its
// threads form *reducers*: each reducer owns one run of taps of one column of weights, and its
// threads divide a tile's columns. At the end each reducer adds its threads' sums, which gives one
// share.
#pragma once

#include "gradkern/cuda/conv/depthwise/gradient_sink.cuh"
#include "gradkern/cuda/conv/depthwise/strip.cuh"
#include "gradkern/cuda/conv/depthwise/tiling.cuh"

namespace gradkern::detail::gpu::depthwise {

/// The most columns that a thread sums before it adds them to its totals.
inline constexpr int chain_columns = 8;

/// Some neighbouring taps of one set, whose sums a thread keeps.
struct tap_run {
  int set, first;
};

/// The taps along the rows, in runs of one length. The last run of a set may overhang.
struct tap_runs {
  int length = 0, count = 0;
  divisor sets;

  tap_runs(const row_axis& rows, int longest)
      : length(std::min(rows.set_taps, longest)),
        count(rows.sets * ceil_div_int(rows.set_taps, length)),
        sets(rows.sets) {}

  __device__ __forceinline__ tap_run operator[](int i) const {
    const int set = sets.peel(i);
    return {set, i * length};
  }
};

template <class T>
struct tiled_weight_job : weight_columns<T> {
  using A = accumulator_t<T>;

  tile_order tiles;
  shared_columns<A> staged_sources, staged_targets;
  column_order source_order, target_order;
  tap_runs runs;
  // A tile's groups need a reducer for each column of weights and each run. If those are more than
  // a block holds, `parts` blocks take `block_reducers` each.
  column_order weight_order;
  divisor run_count, reducer_size, parts, group_tiles, tile_a, tile_b;
  int reducers, block_reducers;
  int chains;  // of a thread, in one tile
};

/// The weights that a reducer sums, counted from the first group of its tile.
struct reducer_weights {
  column_index column;
  tap_run run;
};

template <class Strip, class T>
__device__ __forceinline__ reducer_weights weights_of(const tiled_weight_job<T>& job, int reducer) {
  const tap_run run = job.runs[job.run_count.peel(reducer)];
  column_index column = job.weight_order[reducer];
  column.member *= Strip::members;
  return {column, run};
}

/// Adds dy * x for the first `rows` rows of a strip. The zeros after them must not meet a NaN in x.
template <int Rows, bool Whole, class A, int Members, int Taps>
__device__ __forceinline__ void add_strip(A (&sums)[Members][Taps], const A* source,
                                          const A* target, int member_pitch, int rows) {
  A x[Rows + Taps - 1];
  load_rows(x, source);
  A dy[Members][Rows];
#pragma unroll
  for (int member = 0; member < Members; ++member)
    load_rows(dy[member], target + member * member_pitch);
#pragma unroll
  for (int row = 0; row < Rows; ++row) {
    if (!Whole && row >= rows) break;
#pragma unroll
    for (int i = 0; i < Members * Taps; ++i)
      sums[i / Taps][i % Taps] += dy[i / Taps][row] * x[row + i % Taps];
  }
}

/// Sums `chain_columns` of a thread's columns of the staged tile, from column `first` on, and adds
/// that to its `totals`.
template <class Strip, int Taps, class T, class A>
__device__ __forceinline__ void add_columns(A* totals, const tiled_weight_job<T>& job,
                                            const tile_order::corner& corner, const A* sources,
                                            const A* targets, const column_index& weight_column,
                                            int first) {
  const column_index& extent = job.tiles.shape().columns;
  const int rows = min(job.tiles.shape().rows,
                       steps_below(job.target.rows - corner.target_row, job.rows.target_period));
  const int end = min(min(extent.n, job.target.sizes.n - corner.target.n) * extent.a * extent.b,
                      first + chain_columns * as_int(job.reducer_size));
  const int member_pitch = job.staged_targets.pitch.member;
  A sums[Strip::members][Taps] = {};
  for (int i = first; i < end; i += as_int(job.reducer_size)) {
    int n = i;
    const int b = job.tile_b.peel(n);
    const int a = job.tile_a.peel(n);
    const int source_a =
        (corner.target.a + a) * job.a.stride + weight_column.a * job.a.dilation - job.a.lead;
    const int source_b =
        (corner.target.b + b) * job.b.stride + weight_column.b * job.b.dilation - job.b.lead;
    if (corner.target.a + a >= job.target.sizes.a || corner.target.b + b >= job.target.sizes.b ||
        !is_within(source_a, job.source.sizes.a) || !is_within(source_b, job.source.sizes.b)) {
      continue;
    }
    const A* x = sources + job.staged_sources.at(
                               {0, 0, n, source_a - corner.source.a, source_b - corner.source.b});
    const A* dy = targets + job.staged_targets.at({0, 0, n, a, b});
    int left = rows;
#pragma unroll 1
    for (; left >= Strip::rows; left -= Strip::rows, x += Strip::rows, dy += Strip::rows)
      add_strip<Strip::rows, true>(sums, x, dy, member_pitch, left);
    if (left > 0) add_strip<Strip::rows, false>(sums, x, dy, member_pitch, left);
  }
#pragma unroll
  for (int i = 0; i < Strip::members * Taps; ++i)
    totals[i * (block_size() + 1)] += sums[i / Taps][i % Taps];
}

template <class T, class Strip>
__global__ void __launch_bounds__(Strip::threads, sizeof(T) > 4 ? 2 : 4)
    tiled_weight(const __grid_constant__ tiled_weight_job<T> job,
                 const __grid_constant__ gradient_sink<T> sink) {
  using A = accumulator_t<T>;
  A* const sources = dynamic_shared<A>();
  A* const targets = sources + job.staged_sources.size;
  A* const totals = targets + job.staged_targets.size;  // [members, taps, threads + 1]
  const int sums_per_thread = Strip::members * job.runs.length;
  const int pitch = block_size() + 1;
  for (int i = 0; i < sums_per_thread; ++i) totals[i * pitch + thread_index()] = 0;

  int share = static_cast<int>(blockIdx.x);
  const int first_reducer = job.parts.peel(share) * job.block_reducers;
  const int group_tile = job.group_tiles.peel(share);
  const int reducers = min(job.block_reducers, job.reducers - first_reducer);
  int reducer = thread_index();
  const int rank = job.reducer_size.peel(reducer);
  const reducer_weights own = weights_of<Strip>(job, first_reducer + reducer);
  const A* const own_sources = sources + job.staged_sources.at({own.column.group, own.column.n}) +
                               own.run.set * job.staged_sources.set_pitch + own.run.first;
  const A* const own_targets =
      targets + job.staged_targets.at({own.column.group, own.column.member});

  for (int i = share; i < job.tiles.count(); i += sink.shares) {
    const tile_order::corner corner = job.tiles.at(job, group_tile, i);
    stage_columns<20>(sources, job.staged_sources, job.source_order, job.source, corner.source,
                      {corner.row.source, job.rows.step, job.rows.source_step});
    stage_columns<16>(targets, job.staged_targets, job.target_order, job.target, corner.target,
                      {corner.target_row, job.rows.target_period});
    __syncthreads();
#pragma unroll 1
    for (int chain = 0; reducer < reducers && chain < job.chains; ++chain) {
      const int first = rank + chain * chain_columns * as_int(job.reducer_size);
      with_taps<max_run_taps>(job.runs.length, [&](auto count) {
        add_columns<Strip, decltype(count)::value>(totals + thread_index(), job, corner,
                                                   own_sources, own_targets, own.column, first);
      });
    }
    __syncthreads();
  }

  const int reducer_size = as_int(job.reducer_size);
  sum_sequences(
      reducers * sums_per_thread, reducer_size, 1,
      [&](int i) {
        return totals + i % sums_per_thread * pitch + i / sums_per_thread * reducer_size;
      },
      [&](int i, A total) {
        const reducer_weights w = weights_of<Strip>(job, first_reducer + i / sums_per_thread);
        const column_index offset{group_tile * job.tiles.shape().columns.group,
                                  i % sums_per_thread / job.runs.length};
        const int tap = w.run.first + i % job.runs.length;
        sink.put(share, w.column + offset, w.run.set + tap * as_int(job.rows.tap_period), total);
      });
}

/// Launches the kernels, or returns false if no tile fits shared memory or the tiles are too many.
template <class Strip, class T>
bool try_tiled_weight(const cuda& on, const conv_weight_problem<T>& problem,
                      const weight_columns<T>& pass) {
  using A = accumulator_t<T>;
  const device_limits& device = current_device(problem.operation);
  constexpr int threads = Strip::threads;
  constexpr int blocks_per_multiprocessor = 8;
  const tap_runs runs(pass.rows, max_run_taps);
  column_index weights = pass.weights.sizes;
  weights.group = 1;
  weights.member = ceil_div_int(weights.member, Strip::members);
  const tile_limits limits{.columns = threads,
                           .rows = Strip::members > 1 ? 32 : 64,
                           .shared_bytes = (Strip::members > 1 ? 56 : 96) << 10,
                           .groups = threads / static_cast<int>(weights.count() * runs.count)};

  const auto staged_targets = [&](const column_tile& t) {
    return shared_columns<A>(t.columns, 1, t.rows, pass.target.channels_last);
  };
  // A run that overhangs reads past the last source, into the targets, for sums that are dropped.
  const auto bytes = [&](const column_tile& t) {
    const int totals = Strip::members * runs.length * (threads + 1);
    return (source_columns<A>(pass, t).size + staged_targets(t).size + totals) * index_t{sizeof(A)};
  };
  const auto t = choose_tile<Strip>(pass, limits, device, bytes);
  if (!t) return false;

  weights.group = t->columns.group;
  const int reducers = static_cast<int>(weights.count()) * runs.count;
  const int block_reducers = even_piece(reducers, threads);
  const int chains = ceil_div_int(t->columns.n * t->columns.a * t->columns.b,
                                  threads / block_reducers * chain_columns);
  const shared_columns<A> sources = source_columns<A>(pass, *t);
  const tiled_weight_job<T> job{pass,
                                {pass, *t},
                                sources,
                                staged_targets(*t),
                                {sources.extent, pass.source.channels_last},
                                {t->columns, pass.target.channels_last},
                                runs,
                                {weights, false},
                                runs.count,
                                threads / block_reducers,
                                ceil_div_int(reducers, block_reducers),
                                ceil_div_int(pass.target.sizes.group, weights.group),
                                t->columns.a,
                                t->columns.b,
                                reducers,
                                block_reducers,
                                chains};
  if (job.tiles.count() > max_blocks / 2) return false;
  const index_t share_blocks = job.parts.value() * job.group_tiles.value();
  const int tiles = static_cast<int>(job.tiles.count());
  const auto wanted = ceil_div(blocks_per_multiprocessor * device.multiprocessors, share_blocks);
  const int most_tiles = (max_chain_terms<T> - chain_columns * limits.rows) / chains;  // of a block
  const int shares =
      ceil_div_int(tiles, std::min(ceil_div_int(tiles, static_cast<int>(wanted)), most_tiles));
  sum_in_shares(
      on, problem, pass.weights, shares, [&](const queue& q, const gradient_sink<T>& sink) {
        q.launch(tiled_weight<T, Strip>, {share_blocks * shares, threads, bytes(*t)}, job, sink);
      });
  return true;
}

}  // namespace gradkern::detail::gpu::depthwise
