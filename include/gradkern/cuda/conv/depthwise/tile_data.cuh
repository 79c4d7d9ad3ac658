// The gather for any layout and small groups: a block stages a tile's sources and weights in shared
// memory, and each thread sums one column of targets.
#pragma once

#include "gradkern/cuda/conv/depthwise/strip.cuh"
#include "gradkern/cuda/conv/depthwise/tiling.cuh"

namespace gradkern::detail::gpu::depthwise {

template <class T>
struct tile_gather_plan : gather_layer<T> {
  using A = accumulator_t<T>;

  finish<T> last;
  divisor group_tiles;
  tile_order tiles;
  box<A> source_box, weight_box;
  column_order source_order, weight_order, thread_order;
  bool writes_packets;  // of a thread's members
};

/// A thread's column: where its taps start, and where its sources and weights are staged.
template <class A>
struct staged_column {
  reach a, b;
  const A* sources;
  const A* weights;
  int first_a, first_b;  // of the staged sources
};

/// Adds a run of `Taps` taps along the rows, for every source channel and every tap across them.
template <int Taps, class T, class A, int Members, int Rows>
__device__ __forceinline__ void add_taps(A (&sums)[Members][Rows], const tile_gather_plan<T>& p,
                                         const staged_column<A>& column, int source_row, int tap) {
  const cell& source_pitch = p.source_box.pitch;
  const cell& weight_pitch = p.weight_box.pitch;
#pragma unroll 1
  for (reach a = column.a; a.tap < p.a.taps; a = p.a.next(a)) {
    if (!is_within(a.source, p.source.sizes.a)) continue;
#pragma unroll 1
    for (int channel = 0; channel < p.source.sizes.member; ++channel) {
      const A* sources =
          column.sources + (source_row + (a.source - column.first_a) * source_pitch.a +
                            channel * source_pitch.member);
      const A* weights = column.weights + (tap + a.tap * weight_pitch.a + channel * weight_pitch.n);
#pragma unroll 1
      for (reach b = column.b; b.tap < p.b.taps; b = p.b.next(b)) {
        if (!is_within(b.source, p.source.sizes.b)) continue;
        A x[Rows + Taps - 1];
        load_rows(x, sources + (b.source - column.first_b) * source_pitch.b);
#pragma unroll
        for (int member = 0; member < Members; ++member) {
          A w[Taps];
          load_rows(w, weights + (b.tap * weight_pitch.b + member * weight_pitch.member));
#pragma unroll
          for (int i = 0; i < Taps * Rows; ++i)
            sums[member][i % Rows] += w[i / Rows] * x[i % Rows + i / Rows];
        }
      }
    }
  }
}

template <class T, class A, int Members, int Rows>
__device__ __forceinline__ void write_strip(A (&sums)[Members][Rows], const tile_gather_plan<T>& p,
                                            T* first, int members, int count) {
  const unsigned rows = (1U << min(count, Rows)) - 1;
  const int step = as_int(p.rows.target_period) * p.target.strides.row;
  if constexpr (Members > 1 && Members <= packet_size<T>) {
    if (p.writes_packets) {
      return p.last.template write<Rows, Members>(
          first, step, rows, [&](int row, int member) -> A& { return sums[member][row]; });
    }
  }
#pragma unroll
  for (int member = 0; member < Members; ++member) {
    if (member > 0 && member >= members) break;
    p.last.template write<Rows, 1>(first + index_t{member} * p.target.strides.member, step, rows,
                                   [&](int row, int) -> A& { return sums[member][row]; });
  }
}

template <class T, class Strip>
__global__ void __launch_bounds__(Strip::threads, sizeof(T) > 4 ? 2 : 4)
    tile_gather(const __grid_constant__ tile_gather_plan<T> p) {
  using A = accumulator_t<T>;
  A* const sources = dynamic_shared<A>();
  A* const weights = sources + p.source_box.size;

  int block = static_cast<int>(blockIdx.x);
  const int group_tile = p.group_tiles.peel(block);
  const tile_order::corner corner = p.tiles.at(p, group_tile, block);
  stage<20>(sources, p.source_box, p.source_order, p.source, corner.source,
            {corner.row.source, p.rows.step, p.rows.source_step});
  stage<4>(weights, p.weight_box, p.weight_order, p.weights, {corner.target.group},
           {corner.row.tap, p.rows.tap_period, 1});
  __syncthreads();

  const int rows = min(p.tiles.shape().rows,
                       steps_below(p.target.rows - corner.target_row, p.rows.target_period));
  for (int i = thread_index(); i < p.thread_order.count(); i += block_size()) {
    cell own = p.thread_order[i];
    own.member *= Strip::members;
    const cell target = corner.target + own;
    if (!target.is_below(p.target.sizes)) continue;
    const staged_column<A> column{p.a.first(target.a),
                                  p.b.first(target.b),
                                  sources + p.source_box.at({own.group, 0, own.n}),
                                  weights + p.weight_box.at({own.group, own.member}),
                                  corner.source.a,
                                  corner.source.b};
    const int members = p.target.sizes.member - target.member;
    const auto bias = p.last.template bias_from<Strip::members>(
        target.group * p.target.sizes.member + target.member, members);
    T* out = p.target.at(target, corner.target_row);
    const index_t strip_step = Strip::rows * p.rows.target_period.value() * p.target.strides.row;

    for (int row = 0; row < rows; row += Strip::rows, out += strip_step) {
      A sums[Strip::members][Strip::rows];
#pragma unroll
      for (int k = 0; k < Strip::members * Strip::rows; ++k)
        sums[k / Strip::rows][k % Strip::rows] = bias[k / Strip::rows];
      for (int set = 0; set < p.rows.sets; ++set) {
        const int taps = p.rows.taps_from(corner.row.tap + set);
        for (int tap = 0; tap < taps; tap += tile_taps) {
          with_taps<tile_taps>(taps - tap, [&](auto count) {
            add_taps<decltype(count)::value>(sums, p, column,
                                             set * p.source_box.set_pitch + row + tap,
                                             set * p.weight_box.set_pitch + tap);
          });
        }
      }
      write_strip(sums, p, out, members, rows - row);
    }
  }
}

/// False if no tile fits shared memory.
template <class Strip, class T>
bool try_tile_gather(const cuda& on, const conv_data_problem<T>& problem,
                     const gather_layer<T>& l) {
  using A = accumulator_t<T>;
  const tile_limits limits{.columns = Strip::threads, .rows = 32, .shared_bytes = 56 << 10};
  const auto weight_box = [&](const tile& t) {
    const cell& all = l.weights.sizes;
    return box<A>({t.columns.group, t.columns.member, all.n, all.a, all.b}, l.rows.sets,
                  l.rows.set_taps, true);
  };
  const auto bytes = [&](const tile& t) {
    return (source_box<A>(l, t).size + weight_box(t).size) * index_t{sizeof(A)};
  };
  const auto t = choose_tile<Strip>(l, limits, current_device(problem.operation), bytes);
  if (!t) return false;

  const box<A> sources = source_box<A>(l, *t);
  const box<A> weights = weight_box(*t);
  cell threads = t->columns;
  threads.member /= Strip::members;
  const tile_gather_plan<T> plan{l,
                                 finish<T>(problem),
                                 pieces(l.target.sizes.group, threads.group),
                                 {l, *t},
                                 sources,
                                 weights,
                                 {sources.extent, l.source.channels_last},
                                 {weights.extent, l.weights.channels_last},
                                 {threads, l.target.channels_last},
                                 l.target.sizes.member % Strip::members == 0 &&
                                     holds_packets(problem.target, 1, Strip::members)};
  const index_t busiest = std::max(threads.count(), sources.extent.count());
  const launch_shape shape{
      plan.group_tiles.value() * plan.tiles.count(),
      static_cast<int>(std::min<index_t>(round_up(busiest, warp_size), Strip::threads)), bytes(*t)};
  enqueue(problem.operation, on, {},
          [&](const queue& q) { q.launch(tile_gather<T, Strip>, shape, plan); });
  return true;
}

}  // namespace gradkern::detail::gpu::depthwise
