// The weight gradient for any layout and small groups. A block stages tiles of x and dy in turn. A
// team of its threads owns one run of taps, and splits each tile's columns among them.
#pragma once

#include "gradkern/cuda/conv/depthwise/shares.cuh"
#include "gradkern/cuda/conv/depthwise/strip.cuh"
#include "gradkern/cuda/conv/depthwise/tiling.cuh"

namespace gradkern::detail::gpu::depthwise {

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
        count(rows.sets * pieces(rows.set_taps, length)),
        sets(rows.sets) {}

  __device__ __forceinline__ tap_run operator[](int i) const {
    const int set = sets.peel(i);
    return {set, i * length};
  }
};

template <class T>
struct tile_weight_plan : weight_layer<T> {
  using A = accumulator_t<T>;

  tile_order tiles;
  box<A> source_box, target_box;
  column_order source_order, target_order;
  tap_runs runs;
  // The work of a tile's groups has a team for each weight column and run. If they are more than a
  // block holds, several blocks take a part each.
  column_order weight_order;
  divisor run_count, team_size, parts, group_tiles, tile_a, tile_b;
  int teams, block_teams;
};

/// The weights that a team sums, counted from the first group of its tile.
struct team_weights {
  cell column;
  tap_run run;
};

template <class Strip, class T>
__device__ __forceinline__ team_weights weights_of(const tile_weight_plan<T>& p, int team) {
  const tap_run run = p.runs[p.run_count.peel(team)];
  cell column = p.weight_order[team];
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

/// Sums a thread's columns of the staged tile, and adds that to its `totals`. Two levels of sums
/// keep the rounding error small.
template <class Strip, int Taps, class T, class A>
__device__ __forceinline__ void add_tile(A* totals, const tile_weight_plan<T>& p,
                                         const tile_order::corner& corner, const A* sources,
                                         const A* targets, const cell& taps, int rank) {
  const cell& extent = p.tiles.shape().columns;
  const int rows = min(p.tiles.shape().rows,
                       steps_below(p.target.rows - corner.target_row, p.rows.target_period));
  const int columns = min(extent.n, p.target.sizes.n - corner.target.n) * extent.a * extent.b;
  const int member_pitch = p.target_box.pitch.member;
  A sums[Strip::members][Taps] = {};
  for (int i = rank; i < columns; i += as_int(p.team_size)) {
    int n = i;
    const int b = p.tile_b.peel(n);
    const int a = p.tile_a.peel(n);
    const int source_a = (corner.target.a + a) * p.a.stride + taps.a * p.a.dilation - p.a.lead;
    const int source_b = (corner.target.b + b) * p.b.stride + taps.b * p.b.dilation - p.b.lead;
    if (corner.target.a + a >= p.target.sizes.a || corner.target.b + b >= p.target.sizes.b ||
        !is_within(source_a, p.source.sizes.a) || !is_within(source_b, p.source.sizes.b)) {
      continue;
    }
    const A* x = sources +
                 p.source_box.at({0, 0, n, source_a - corner.source.a, source_b - corner.source.b});
    const A* dy = targets + p.target_box.at({0, 0, n, a, b});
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
    tile_weight(const __grid_constant__ tile_weight_plan<T> p,
                const __grid_constant__ gradient_sink<T> sink) {
  using A = accumulator_t<T>;
  A* const sources = dynamic_shared<A>();
  A* const targets = sources + p.source_box.size;
  A* const totals = targets + p.target_box.size;  // [members, taps, threads + 1]
  const int sums = Strip::members * p.runs.length;
  const int pitch = block_size() + 1;
  for (int i = 0; i < sums; ++i) totals[i * pitch + thread_index()] = 0;

  int share = static_cast<int>(blockIdx.x);
  const int first_team = p.parts.peel(share) * p.block_teams;
  const int group_tile = p.group_tiles.peel(share);
  const int teams = min(p.block_teams, p.teams - first_team);
  int team = thread_index();
  const int rank = p.team_size.peel(team);
  const team_weights own = weights_of<Strip>(p, first_team + team);
  const A* const own_sources = sources + p.source_box.at({own.column.group, own.column.n}) +
                               own.run.set * p.source_box.set_pitch + own.run.first;
  const A* const own_targets = targets + p.target_box.at({own.column.group, own.column.member});

  for (int i = share; i < p.tiles.count(); i += sink.shares) {
    const tile_order::corner corner = p.tiles.at(p, group_tile, i);
    stage<20>(sources, p.source_box, p.source_order, p.source, corner.source,
              {corner.row.source, p.rows.step, p.rows.source_step});
    stage<16>(targets, p.target_box, p.target_order, p.target, corner.target,
              {corner.target_row, p.rows.target_period});
    __syncthreads();
    if (team < teams) {
      with_taps<tile_taps>(p.runs.length, [&](auto count) {
        add_tile<Strip, decltype(count)::value>(totals + thread_index(), p, corner, own_sources,
                                                own_targets, own.column, rank);
      });
    }
    __syncthreads();
  }

  const int team_size = as_int(p.team_size);
  sum_runs(
      teams * sums, team_size, 1,
      [&](int i) { return totals + i % sums * pitch + i / sums * team_size; },
      [&](int i, A total) {
        const team_weights w = weights_of<Strip>(p, first_team + i / sums);
        const cell offset{group_tile * p.tiles.shape().columns.group, i % sums / p.runs.length};
        const int tap = w.run.first + i % p.runs.length;
        sink.put(share, w.column + offset, w.run.set + tap * as_int(p.rows.tap_period), total);
      });
}

/// False if no tile fits shared memory.
template <class Strip, class T>
bool try_tile_weight(const cuda& on, const conv_weight_problem<T>& problem,
                     const weight_layer<T>& l) {
  using A = accumulator_t<T>;
  const device_limits& device = current_device(problem.operation);
  constexpr int threads = Strip::threads;
  constexpr int blocks_per_multiprocessor = 8;
  const tap_runs runs(l.rows, tile_taps);
  cell weights = l.weights.sizes;
  weights.group = 1;
  weights.member = pieces(weights.member, Strip::members);
  const tile_limits limits{.columns = threads,
                           .rows = Strip::members > 1 ? 32 : 64,
                           .shared_bytes = (Strip::members > 1 ? 56 : 96) << 10,
                           .groups = threads / static_cast<int>(weights.count() * runs.count)};

  const auto target_box = [&](const tile& t) {
    return box<A>(t.columns, 1, t.rows, l.target.channels_last);
  };
  // A run that overhangs reads past the last source, into the targets, for sums that are dropped.
  const auto bytes = [&](const tile& t) {
    const int totals = Strip::members * runs.length * (threads + 1);
    return (source_box<A>(l, t).size + target_box(t).size + totals) * index_t{sizeof(A)};
  };
  const auto t = choose_tile<Strip>(l, limits, device, bytes);
  if (!t) return false;

  weights.group = t->columns.group;
  const int teams = static_cast<int>(weights.count()) * runs.count;
  const int block_teams = even_piece(teams, threads);
  const box<A> sources = source_box<A>(l, *t);
  const tile_weight_plan<T> plan{l,
                                 {l, *t},
                                 sources,
                                 target_box(*t),
                                 {sources.extent, l.source.channels_last},
                                 {t->columns, l.target.channels_last},
                                 runs,
                                 {weights, false},
                                 runs.count,
                                 threads / block_teams,
                                 pieces(teams, block_teams),
                                 pieces(l.target.sizes.group, weights.group),
                                 t->columns.a,
                                 t->columns.b,
                                 teams,
                                 block_teams};
  if (plan.tiles.count() > max_blocks / 2) return false;
  const index_t share_blocks = plan.parts.value() * plan.group_tiles.value();
  const int tiles = static_cast<int>(plan.tiles.count());
  const auto wanted = ceil_div(blocks_per_multiprocessor * device.multiprocessors, share_blocks);
  const int shares = pieces(tiles, pieces(tiles, static_cast<int>(wanted)));
  sum_in_shares(on, problem, l.weights, shares, [&](const queue& q, const gradient_sink<T>& sink) {
    q.launch(tile_weight<T, Strip>, {share_blocks * shares, threads, bytes(*t)}, plan, sink);
  });
  return true;
}

}  // namespace gradkern::detail::gpu::depthwise
