// The gather for channels-last layers with one channel a group. Only the weights are staged.
#pragma once

#include "gradkern/cuda/conv/depthwise/packets.cuh"

namespace gradkern::detail::gpu::depthwise {

template <class T>
struct packet_gather_plan : gather_layer<T> {
  finish<T> last;
  strip_order strips;
  // A block takes a slab of `lanes` packets, and `block_strips` strips, `abreast` at a time.
  divisor lanes, slabs;
  int abreast, block_strips;
  divisor row_taps, b_taps, taps;
};

/// Copies a slab's weights to `to`, as [a, b, row, channel], with the bias as one more tap.
template <class T, class A>
__device__ __forceinline__ void stage_slab(A* to, const packet_gather_plan<T>& p, int first,
                                           int channels) {
  const int taps = as_int(p.taps);
  const int count = min(channels, p.target.sizes.group - first);
#pragma unroll 1
  for (int i = thread_index(); i < count * taps; i += block_size()) {
    int channel = i;
    const int tap = p.taps.peel(channel);
    int a = tap;
    const int row = p.row_taps.peel(a);
    const int b = p.b_taps.peel(a);
    to[tap * channels + channel] = widen(*p.weights.at({first + channel, 0, 0, a, b}, row));
  }
#pragma unroll 1
  for (int i = thread_index(); i < count; i += block_size())
    to[taps * channels + i] = p.last.bias_of(first + i);
}

/// Adds a run of `Taps` taps along the rows, starting with `row`, for every tap across them.
template <int Taps, class T, class A, int Rows>
__device__ __forceinline__ void add_taps(packet<A> (&sums)[Rows], const packet_gather_plan<T>& p,
                                         const packet<A>* weights, const cell& target, reach row) {
  constexpr int channels = packet_channels<T>;
  const int lanes = as_int(p.lanes);
  const int tap_pitch = lanes * as_int(p.rows.tap_period);
  const T* top = p.source.at({target.group, 0, target.n}, row.source);
  const unsigned mask = existing_rows(row.source, p.rows.step, p.source.rows).mask();
  const reach first_b = p.b.first(target.b);
#pragma unroll 1
  for (reach a = p.a.first(target.a); a.tap < p.a.taps; a = p.a.next(a)) {
    if (!is_within(a.source, p.source.sizes.a)) continue;
#pragma unroll 1
    for (reach b = first_b; b.tap < p.b.taps; b = p.b.next(b)) {
      if (!is_within(b.source, p.source.sizes.b)) continue;
      channel_packet<T> x[Rows + Taps - 1];
      load_masked(
          x,
          top + (index_t{a.source} * p.source.strides.a + index_t{b.source} * p.source.strides.b),
          as_int(p.rows.step) * p.source.strides.row, mask);
      const packet<A>* run = weights + ((a.tap * p.b.taps + b.tap) * p.rows.taps + row.tap) * lanes;
#pragma unroll
      for (int tap = 0; tap < Taps; ++tap) {
        const packet<A> w = run[tap * tap_pitch];
#pragma unroll
        for (int i = 0; i < Rows * channels; ++i)
          sums[i / channels][i % channels] +=
              w[i % channels] * widen(x[i / channels + tap][i % channels]);
      }
    }
  }
}

template <class T, int Rows, int Taps, int Blocks>
__global__ void __launch_bounds__(packet_threads, Blocks)
    packet_gather(const __grid_constant__ packet_gather_plan<T> p) {
  using A = accumulator_t<T>;
  constexpr int channels = packet_channels<T>;
  const int lanes = as_int(p.lanes);
  int block = static_cast<int>(blockIdx.x);
  const int first_channel = p.slabs.peel(block) * lanes * channels;
  stage_slab(dynamic_shared<A>(), p, first_channel, lanes * channels);
  __syncthreads();

  int place = thread_index();
  const int lane = p.lanes.peel(place);
  const int channel = first_channel + lane * channels;
  if (channel >= p.target.sizes.group) return;
  const packet<A>* weights = dynamic_shared<packet<A>>() + lane;
  const int end = min((block + 1) * p.block_strips, static_cast<int>(p.strips.count()));
  for (int i = block * p.block_strips + place; i < end; i += p.abreast) {
    const strip_corner strip = p.strips.at(p.rows, i);
    const cell target{channel, 0, strip.n, strip.a, strip.b};
    packet<A> sums[Rows];
#pragma unroll
    for (packet<A>& sum : sums) sum = weights[p.taps.value() * lanes];
    reach set = p.rows.first(strip.row);
    for (int s = 0; s < p.rows.sets; ++s, set = p.rows.next(set)) {
      reach row = set;
      for (int taps = p.rows.taps_from(set.tap); taps > 0; taps -= Taps) {
        with_taps<Taps>(taps, [&](auto count) {
          add_taps<decltype(count)::value>(sums, p, weights, target, row);
        });
        row.tap += Taps * as_int(p.rows.tap_period);
        row.source += Taps * as_int(p.rows.step);
      }
    }
    p.last.template write<Rows, channels>(
        p.target.at(target, strip.row), as_int(p.rows.target_period) * p.target.strides.row,
        steps_below(p.target.rows - strip.row, p.rows.target_period),
        [&](int row, int c) -> A& { return sums[row][c]; });
  }
}

/// False if the weights are too many for shared memory, or the strips for an int.
template <int Rows, int Taps, int Blocks, class T>
bool try_packet_gather(const cuda& on, const gather_problem<T>& problem, const gather_layer<T>& l,
                       int most_lanes, int threads, int blocks_per_multiprocessor) {
  const int packets = l.target.sizes.group / packet_channels<T>;
  const int lanes = even_piece(packets / 2 + packets % 2, most_lanes / 2) * 2;
  const int slabs = pieces(packets, lanes);
  const int abreast = threads / lanes;
  const strip_order strips(l, Rows);
  const index_t bytes = (problem.win.taps() + 1) * lanes * 16;
  if (bytes > 32 << 10 || strips.count() > max_blocks / 2) return false;

  const int count = static_cast<int>(strips.count());
  const int blocks = blocks_per_multiprocessor * current_device(problem.operation).multiprocessors;
  const int block_strips = pieces(pieces(count, abreast), pieces(blocks, slabs)) * abreast;
  const packet_gather_plan<T> plan{
      l,       finish<T>(problem), strips,      lanes,    slabs,
      abreast, block_strips,       l.rows.taps, l.b.taps, problem.win.taps()};
  enqueue(problem.operation, on, {}, [&](const queue& q) {
    q.launch(packet_gather<T, Rows, Taps, Blocks>,
             {index_t{slabs} * pieces(count, block_strips), lanes * abreast, bytes}, plan);
  });
  return true;
}

}  // namespace gradkern::detail::gpu::depthwise
