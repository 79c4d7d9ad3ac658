// The tiled kernel of the data pass. A block stages a tile's sources and weights in shared memory,
// and each thread takes columns of targets in turn. It sums a strip at a time, for one or four
// target channels.
#pragma once

#include "gradkern/cuda/conv/depthwise/strip.cuh"
#include "gradkern/cuda/conv/depthwise/tiling.cuh"

namespace gradkern::detail::gpu::depthwise {

template <class T>
struct tiled_data_job : data_columns<T> {
  using A = accumulator_t<T>;

  device_epilogue<T> epilogue;
  divisor group_tiles;
  tile_order tiles;
  shared_columns<A> staged_sources, staged_weights;
  column_order source_order, weight_order, thread_order;
  bool writes_packets;  // whether a thread's members are one aligned packet of the target
};

/// A thread's column: where its taps start, and where its sources and weights are staged.
template <class A>
struct staged_column {
  tap_source a, b;
  const A* sources;
  const A* weights;
  int first_a, first_b;  // of the staged sources
};

/// Adds a run of `Taps` taps along the rows, for every source channel and every tap across them.
template <int Taps, class T, class A, int Members, int Rows>
__device__ __forceinline__ void add_taps(A (&sums)[Members][Rows], const tiled_data_job<T>& job,
                                         const staged_column<A>& column, int source_row, int tap) {
  const column_index& source_pitch = job.staged_sources.pitch;
  const column_index& weight_pitch = job.staged_weights.pitch;
#pragma unroll 1
  for (tap_source a = column.a; a.tap < job.a.taps; a = job.a.next(a)) {
    if (!is_within(a.source, job.source.sizes.a)) continue;
#pragma unroll 1
    for (int channel = 0; channel < job.source.sizes.member; ++channel) {
      const A* sources =
          column.sources + (source_row + (a.source - column.first_a) * source_pitch.a +
                            channel * source_pitch.member);
      const A* weights = column.weights + (tap + a.tap * weight_pitch.a + channel * weight_pitch.n);
#pragma unroll 1
      for (tap_source b = column.b; b.tap < job.b.taps; b = job.b.next(b)) {
        if (!is_within(b.source, job.source.sizes.b)) continue;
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

/// Gives a strip to the epilogue. Only the first `members` of its channels exist.
template <class T, class A, int Members, int Rows>
__device__ __forceinline__ void write_strip(A (&sums)[Members][Rows], const tiled_data_job<T>& job,
                                            const output_rows<T>& to,
                                            const channel_terms<A, Members>& terms, int members) {
  constexpr auto steps = epilogue_steps::after_bias;
  if constexpr (Members > 1 && Members <= packet_size<T>) {
    if (job.writes_packets) {
      return job.epilogue.template write<steps, Rows>(
          to, terms, [&](int row, int member) -> A& { return sums[member][row]; });
    }
  }
#pragma unroll
  for (int member = 0; member < Members; ++member) {
    if (member > 0 && member >= members) break;
    output_rows<T> own = to;
    own.first += index_t{member} * job.target.strides.member;
    job.epilogue.template write<steps, Rows>(own, terms.of_lane(member),
                                             [&](int row, int) -> A& { return sums[member][row]; });
  }
}

template <class T, class Strip>
__global__ void __launch_bounds__(Strip::threads, sizeof(T) > 4 ? 2 : 4)
    tiled_data(const __grid_constant__ tiled_data_job<T> job) {
  using A = accumulator_t<T>;
  A* const sources = dynamic_shared<A>();
  A* const weights = sources + job.staged_sources.size;

  int block = static_cast<int>(blockIdx.x);
  const int group_tile = job.group_tiles.peel(block);
  const tile_order::corner corner = job.tiles.at(job, group_tile, block);
  stage_columns<20>(sources, job.staged_sources, job.source_order, job.source, corner.source,
                    {corner.row.source, job.rows.step, job.rows.source_step});
  stage_columns<4>(weights, job.staged_weights, job.weight_order, job.weights,
                   {corner.target.group}, {corner.row.tap, job.rows.tap_period, 1});
  __syncthreads();

  const int rows = min(job.tiles.shape().rows,
                       steps_below(job.target.rows - corner.target_row, job.rows.target_period));
  for (int i = thread_index(); i < job.thread_order.count(); i += block_size()) {
    column_index own = job.thread_order[i];
    own.member *= Strip::members;
    const column_index target = corner.target + own;
    if (!target.is_below(job.target.sizes)) continue;
    const staged_column<A> column{job.a.first(target.a),
                                  job.b.first(target.b),
                                  sources + job.staged_sources.at({own.group, 0, own.n}),
                                  weights + job.staged_weights.at({own.group, own.member}),
                                  corner.source.a,
                                  corner.source.b};
    const int members = job.target.sizes.member - target.member;
    const auto terms = job.epilogue.template load_terms<Strip::members>(
        target.group * job.target.sizes.member + target.member, members);
    output_rows<T> out = job.outputs(target, corner.target_row, as_int(job.rows.target_period));

    for (int row = 0; row < rows; row += Strip::rows, out.advance(Strip::rows)) {
      A sums[Strip::members][Strip::rows];
#pragma unroll
      for (int k = 0; k < Strip::members * Strip::rows; ++k)
        sums[k / Strip::rows][k % Strip::rows] = terms.bias[k / Strip::rows];
      for (int set = 0; set < job.rows.sets; ++set) {
        const int taps = job.rows.taps_from(corner.row.tap + set);
        for (int tap = 0; tap < taps; tap += max_run_taps) {
          with_taps<max_run_taps>(taps - tap, [&](auto count) {
            add_taps<decltype(count)::value>(sums, job, column,
                                             set * job.staged_sources.set_pitch + row + tap,
                                             set * job.staged_weights.set_pitch + tap);
          });
        }
      }
      out.mask = (1U << min(rows - row, Strip::rows)) - 1;
      write_strip(sums, job, out, terms, members);
    }
  }
}

/// Launches the kernel, or returns false if no tile fits shared memory.
template <class Strip, class T>
bool try_tiled_data(const cuda& on, const conv_data_problem<T>& problem,
                    const data_columns<T>& pass) {
  using A = accumulator_t<T>;
  const tile_limits limits{.columns = Strip::threads, .rows = 32, .shared_bytes = 56 << 10};
  const auto staged_weights = [&](const column_tile& t) {
    const column_index& all = pass.weights.sizes;
    return shared_columns<A>({t.columns.group, t.columns.member, all.n, all.a, all.b},
                             pass.rows.sets, pass.rows.set_taps, true);
  };
  const auto bytes = [&](const column_tile& t) {
    return (source_columns<A>(pass, t).size + staged_weights(t).size) * index_t{sizeof(A)};
  };
  const auto t = choose_tile<Strip>(pass, limits, current_device(problem.operation), bytes);
  if (!t) return false;

  const shared_columns<A> sources = source_columns<A>(pass, *t);
  const shared_columns<A> weights = staged_weights(*t);
  column_index threads = t->columns;
  threads.member /= Strip::members;
  const tiled_data_job<T> job{pass,
                              device_epilogue<T>(problem),
                              ceil_div_int(pass.target.sizes.group, threads.group),
                              {pass, *t},
                              sources,
                              weights,
                              {sources.extent, pass.source.channels_last},
                              {weights.extent, pass.weights.channels_last},
                              {threads, pass.target.channels_last},
                              pass.target.sizes.member % Strip::members == 0 &&
                                  holds_packets(problem.target, 1, Strip::members)};
  const index_t busiest = std::max(threads.count(), sources.extent.count());
  const launch_shape shape{
      job.group_tiles.value() * job.tiles.count(),
      static_cast<int>(std::min<index_t>(round_up(busiest, warp_size), Strip::threads)), bytes(*t)};
  enqueue(problem.operation, on, {},
          [&](const queue& q) { q.launch(tiled_data<T, Strip>, shape, job); });
  return true;
}

}  // namespace gradkern::detail::gpu::depthwise
