// The weight gradient for channels-last layers with one channel a group. A thread owns one run of
// taps of a packet of channels, and the owners of the other runs read the same strips beside it.
#pragma once

#include "gradkern/cuda/conv/depthwise/packets.cuh"
#include "gradkern/cuda/conv/depthwise/shares.cuh"

namespace gradkern::detail::gpu::depthwise {

template <class T>
struct packet_weight_plan : weight_layer<T> {
  strip_order strips;
  tap_runs runs;
  // A block takes a slab of `lanes` packets, and `block_strips` strips, `abreast` at a time.
  divisor lanes, slabs, abreast;
  int block_strips;
  divisor run_count, b_taps;
  int teams;
};

/// The taps that a team of threads sums.
struct team_taps {
  int a, b;
  tap_run run;
};

template <class T>
__device__ __forceinline__ team_taps taps_of(const packet_weight_plan<T>& p, int team) {
  const tap_run run = p.runs[p.run_count.peel(team)];
  const int b = p.b_taps.peel(team);
  return {team, b, run};
}

/// Sums dy * x over the strips `first`, `first + abreast`, ... below `end`, into `totals`.
template <int Rows, int Taps, class T, class A>
__device__ __forceinline__ void sum_strips(packet<A>* totals, const packet_weight_plan<T>& p,
                                           int channel, const team_taps& own, int first, int end) {
  constexpr int channels = packet_channels<T>;
  const int target_step = as_int(p.rows.target_period);
  const int row_offset =
      own.run.set * p.rows.dilation + own.run.first * as_int(p.rows.step) - p.rows.lead;
  packet<A> sums[Taps] = {};
#pragma unroll 1
  for (int i = first; i < end; i += as_int(p.abreast)) {
    const strip_corner strip = p.strips.at(p.rows, i);
    const int a = strip.a * p.a.stride + own.a * p.a.dilation - p.a.lead;
    const int b = strip.b * p.b.stride + own.b * p.b.dilation - p.b.lead;
    if (!is_within(a, p.source.sizes.a) || !is_within(b, p.source.sizes.b)) continue;
    channel_packet<T> x[Rows + Taps - 1];
    channel_packet<T> dy[Rows];
    const int first_row = strip.row * p.rows.stride + row_offset;
    const unsigned targets = existing_rows(strip.row, p.rows.target_period, p.target.rows).mask();
    load_masked(x, p.source.at({channel, 0, strip.n, a, b}, first_row),
                as_int(p.rows.step) * p.source.strides.row,
                existing_rows(first_row, p.rows.step, p.source.rows).mask());
    load_masked(dy, p.target.at({channel, 0, strip.n, strip.a, strip.b}, strip.row),
                target_step * p.target.strides.row, targets);
#pragma unroll
    for (int row = 0; row < Rows; ++row) {
      // The zeros after the last row must not meet a NaN in x.
      if ((targets >> row & 1) == 0) continue;
#pragma unroll
      for (int k = 0; k < Taps * channels; ++k) {
        const int c = k % channels;
        sums[k / channels][c] += widen(dy[row][c]) * widen(x[row + k / channels][c]);
      }
    }
  }
#pragma unroll
  for (int tap = 0; tap < Taps; ++tap) totals[tap * block_size()] = sums[tap];
}

template <class T, int Rows, int Taps, int Blocks>
__global__ void __launch_bounds__(packet_threads, Blocks)
    packet_weight(const __grid_constant__ packet_weight_plan<T> p,
                  const __grid_constant__ gradient_sink<T> sink) {
  using A = accumulator_t<T>;
  constexpr int channels = packet_channels<T>;
  const int slab = as_int(p.lanes) * channels;
  int share = static_cast<int>(blockIdx.x);
  const int first_channel = p.slabs.peel(share) * slab;

  int team = thread_index();
  const int channel = first_channel + p.lanes.peel(team) * channels;
  const int first = share * p.block_strips + p.abreast.peel(team);
  const int end = min((share + 1) * p.block_strips, static_cast<int>(p.strips.count()));
  if (channel < p.target.sizes.group) {
    with_taps<Taps>(p.runs.length, [&](auto count) {
      sum_strips<Rows, decltype(count)::value>(dynamic_shared<packet<A>>() + thread_index(), p,
                                               channel, taps_of(p, team), first, end);
    });
  }
  __syncthreads();

  const A* totals = dynamic_shared<A>();  // [tap, team, abreast, channel]
  const int abreast = as_int(p.abreast);
  for (int i = thread_index(); i < p.runs.length * p.teams * slab; i += block_size()) {
    const int run_tap = i / slab;
    A total = 0;
    for (int k = 0; k < abreast; ++k) total += totals[(run_tap * abreast + k) * slab + i % slab];
    const team_taps w = taps_of(p, run_tap % p.teams);
    const int tap = w.run.first + run_tap / p.teams;
    sink.put(share, {first_channel + i % slab, 0, 0, w.a, w.b},
             w.run.set + tap * as_int(p.rows.tap_period), total);
  }
}

/// False if the taps are too many for a block, or the strips for an int.
template <int Rows, int Taps, int Blocks, class T>
bool try_packet_weight(const cuda& on, const weight_problem<T>& problem, const weight_layer<T>& l,
                       int most_lanes, int threads, int blocks_per_multiprocessor) {
  const tap_runs runs(l.rows, Taps);
  const int teams = l.a.taps * l.b.taps * runs.count;
  const strip_order strips(l, Rows);
  if (teams > threads / 4 || strips.count() > max_blocks / 2) return false;
  const int packets = l.target.sizes.group / packet_channels<T>;
  const int lanes =
      even_piece(packets / 2 + packets % 2, std::min(most_lanes, threads / teams) / 2) * 2;
  const int slabs = pieces(packets, lanes);
  const int abreast = threads / teams / lanes;

  const int count = static_cast<int>(strips.count());
  const int blocks = blocks_per_multiprocessor * current_device(problem.operation).multiprocessors;
  // A longer chain of additions would lose accuracy.
  const int rounds =
      std::min(pieces(pieces(count, abreast), std::max(blocks / slabs, 1)), 4096 / Rows);
  const int shares = pieces(count, rounds * abreast);
  const packet_weight_plan<T> plan{l,       strips,           runs,       lanes,    slabs,
                                   abreast, rounds * abreast, runs.count, l.b.taps, teams};
  const int used = teams * abreast * lanes;
  sum_in_shares(on, problem, l.weights, shares, [&](const queue& q, const gradient_sink<T>& sink) {
    q.launch(packet_weight<T, Rows, Taps, Blocks>,
             {index_t{slabs} * shares, used, used * runs.length * 16}, plan, sink);
  });
  return true;
}

}  // namespace gradkern::detail::gpu::depthwise
