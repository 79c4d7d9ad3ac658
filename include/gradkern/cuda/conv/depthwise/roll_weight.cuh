// The rolling weight gradient: each row of x meets the rows of dy that are open.
#pragma once

#include "gradkern/cuda/conv/depthwise/roll.cuh"
#include "gradkern/cuda/conv/depthwise/shares.cuh"

namespace gradkern::detail::gpu::depthwise {

template <class T>
struct roll_weight_plan : weight_layer<T> {
  roll_grid grid;
  int rounds;  // the segments of a thread
};

/// Adds a segment's products to `sums`, which is [b, row].
template <class Roller, class T, class Sums>
__device__ __forceinline__ void add_segment(Sums& sums, const roll_weight_plan<T>& p,
                                            const segment& own) {
  existing_rows targets(own.first_row, p.grid.dilation, p.target.rows);
  targets.end = min(targets.end, p.grid.length);
  source_reader<T, Roller> reader(p, p.grid, own, {0, own.column.b * p.b.stride - p.b.lead},
                                  targets.end);
  const int step = as_int(p.grid.dilation) * p.target.strides.row;
  const T* in = p.target.at(own.column, own.first_row);
  loaded<T, Roller::lanes> dy[Roller::carried + Roller::targets];
#pragma unroll 1
  for (int first = -Roller::carried; first < targets.end; first += Roller::targets) {
    typename source_reader<T, Roller>::turn x;
    loaded<T, Roller::lanes> fresh[Roller::targets];
    const unsigned open = targets.mask(first);
    load_masked(fresh, in, step, open >> Roller::carried);
    reader.read(x);
    in += index_t{Roller::targets} * step;
#pragma unroll
    for (int i = 0; i < Roller::carried + Roller::targets; ++i)
      dy[i] = i < Roller::carried ? dy[i + Roller::targets] : fresh[i - Roller::carried];
#pragma unroll
    for (int target = 0; target < Roller::carried + Roller::targets; ++target) {
      if (!has_bit(open, target)) continue;  // a zero in its place must not meet a NaN in x
#pragma unroll
      for (int i = 0; i < Roller::taps * Roller::taps; ++i) {
        const int source = (target - Roller::carried) * Roller::stride + i % Roller::taps;
        if (source >= 0 && source < Roller::sources)
          add_product(sums[i], dy[target], x[i / Roller::taps][source]);
      }
    }
  }
}

template <class T, class Roller>
__global__ void __launch_bounds__(roll_threads, Roller::blocks)
    roll_weight(const __grid_constant__ roll_weight_plan<T> p,
                const __grid_constant__ gradient_sink<T> sink) {
  using A = accumulator_t<T>;
  using channels = packet<A, Roller::lanes>;
  constexpr int taps = Roller::taps * Roller::taps;
  const roll_grid& grid = p.grid;
  const int abreast = as_int(grid.abreast);
  int share = static_cast<int>(blockIdx.x);
  const int first_channel = grid.slabs.peel(share) * grid.slab;
  const int slab = min(grid.slab, p.target.sizes.group - first_channel);
  const roll_grid::seat seat = grid.seat_of(thread_index());

  channels sums[taps] = {};
  if (seat.packet * Roller::lanes < slab) {
    const int end = min((share + 1) * p.rounds * abreast, static_cast<int>(grid.segments));
#pragma unroll 1
    for (int i = share * p.rounds * abreast + seat.place; i < end; i += abreast)
      add_segment<Roller>(sums, p, grid.at(p.rows, first_channel + seat.packet * Roller::lanes, i));
  }

  auto* const totals = dynamic_shared<channels>();  // [taps, threads + 1]
  const int pitch = block_size() + 1;
#pragma unroll
  for (int tap = 0; tap < taps; ++tap) totals[tap * pitch + thread_index()] = sums[tap];
  __syncthreads();
  const int apart = as_int(grid.inner_threads) * Roller::lanes;
  sum_runs(
      slab * taps, abreast, apart,
      [&](int i) {
        const int channel = i / taps;
        return &totals[i % taps * pitch + grid.thread_at({channel / Roller::lanes, 0})]
                      [channel % Roller::lanes];
      },
      [&](int i, A total) {
        sink.put(share, {first_channel + i / taps, 0, 0, 0, i % taps / Roller::taps},
                 i % Roller::taps, total);
      });
}

/// False if the layer is not of the roller's kind.
template <class Roller, class T>
bool try_roll_weight(const cuda& on, const conv_weight_problem<T>& problem,
                     const weight_layer<T>& l) {
  if (!Roller::fits(l)) return false;
  const roll_grid grid(l, Roller{}, current_device(problem.operation));
  if (grid.segments > max_blocks / 2) return false;
  const int all_rounds = pieces(static_cast<int>(grid.segments), as_int(grid.abreast));
  // A block's last step is to add up its threads, which is cheap only if its slab is narrow.
  const int blocks = grid.resident_blocks * (l.target.channels_last ? 1 : 2);
  const int rounds = std::min(pieces(all_rounds, std::max(blocks / as_int(grid.slabs), 1)),
                              longest_chain / grid.length);
  const int shares = pieces(all_rounds, rounds);
  const int used = pieces(grid.threads, warp_size) * warp_size;
  const launch_shape shape{
      grid.slabs.value() * shares, used,
      Roller::taps * Roller::taps * (used + 1) * Roller::lanes * index_t{sizeof(accumulator_t<T>)}};
  sum_in_shares(on, problem, l.weights, shares, [&](const queue& q, const gradient_sink<T>& sink) {
    q.launch(roll_weight<T, Roller>, shape, {l, grid, rounds}, sink);
  });
  return true;
}

}  // namespace gradkern::detail::gpu::depthwise
