// The rolling gather: each source row adds to the targets that are open, and the oldest are
// written.
#pragma once

#include "gradkern/cuda/conv/depthwise/roll.cuh"

namespace gradkern::detail::gpu::depthwise {

template <class T>
struct roll_gather_plan : gather_layer<T> {
  finish<T> last;
  roll_grid grid;
};

/// A slab's weights lie in shared memory as [b, row, channel]. This pitch spares them bank
/// conflicts.
GRADKERN_HOST_DEVICE constexpr int slab_pitch(int slab, int lanes) {
  return slab | lanes;
}

template <int Taps, class T, class A>
__device__ __forceinline__ void stage_slab(A* to, int pitch, const operand<const T>& weights,
                                           int first, int slab) {
  const int count = min(slab, weights.sizes.group - first) * Taps * Taps;
#pragma unroll 2
  for (int i = thread_index(); i < count; i += block_size()) {
    const int channel = i / (Taps * Taps);
    const int row = i / Taps % Taps;
    const int b = i % Taps;
    to[(b * Taps + row) * pitch + channel] = widen(*weights.at({first + channel, 0, 0, 0, b}, row));
  }
}

template <class T, class Roller>
__global__ void __launch_bounds__(roll_threads, Roller::blocks)
    roll_gather(const __grid_constant__ roll_gather_plan<T> p) {
  using A = accumulator_t<T>;
  using channels = packet<A, Roller::lanes>;
  const roll_grid& grid = p.grid;
  int block = static_cast<int>(blockIdx.x);
  const int first_channel = grid.slabs.peel(block) * grid.slab;
  const roll_grid::seat seat = grid.seat_of(thread_index());
  const int channel = seat.packet * Roller::lanes;
  const int number = block * as_int(grid.abreast) + seat.place;
  const segment own = grid.at(p.rows, first_channel + channel, number);
  existing_rows targets(own.first_row, grid.dilation, p.target.rows);
  targets.end = own.column.is_below(p.target.sizes) ? min(targets.end, grid.length) : 0;

  // The first sources are on their way while the weights are staged.
  const reach first_b = p.b.first(own.column.b);
  source_reader<T, Roller> reader(p, grid, own, first_b, targets.end);
  typename source_reader<T, Roller>::turn x;
  const auto read = [&] {
    const unsigned rows = reader.read(x);
    if constexpr (Roller::stride == 1) reader.look_ahead(rows);
    return rows;
  };
  unsigned rows = read();
  const int pitch = slab_pitch(grid.slab, Roller::lanes);
  stage_slab<Roller::taps>(dynamic_shared<A>(), pitch, p.weights, first_channel, grid.slab);
  __syncthreads();
  if (targets.end == 0) return;

  channels w[Roller::columns][Roller::taps] = {};
#pragma unroll
  for (int i = 0; i < Roller::columns * Roller::taps; ++i) {
    const int b = (Roller::spread > 1 ? first_b.tap : 0) + i / Roller::taps * Roller::spread;
    if (b >= Roller::taps) continue;
    w[i / Roller::taps][i % Roller::taps] = load_packet<Roller::lanes>(
        dynamic_shared<A>() + (b * Roller::taps + i % Roller::taps) * pitch + channel);
  }
  const channels bias = p.last.template bias_from<Roller::lanes>(own.column.group, Roller::lanes);

  const int step = as_int(grid.dilation) * p.target.strides.row;
  T* out = p.target.at(own.column, own.first_row - Roller::carried * as_int(grid.dilation));
  channels sums[Roller::carried + Roller::targets];
#pragma unroll
  for (channels& sum : sums) sum = bias;
#pragma unroll 1
  for (int first = -Roller::carried; first < targets.end; first += Roller::targets) {
#pragma unroll
    for (int source = 0; source < Roller::sources; ++source) {
      if (Roller::taps > 3 && !has_bit(rows, source)) continue;
#pragma unroll
      for (int i = 0; i < Roller::columns * Roller::taps; ++i) {
        const int column = i / Roller::taps;
        const int target = Roller::target_of(source, i % Roller::taps);
        if (target >= 0) add_product(sums[target], w[column][i % Roller::taps], x[column][source]);
      }
    }
    if (first + Roller::targets < targets.end) rows = read();
    p.last.template write<Roller::targets, Roller::lanes>(
        out, step, targets.mask(first), [&](int row, int lane) -> A& { return sums[row][lane]; });
    out += index_t{Roller::targets} * step;
#pragma unroll
    for (int i = 0; i < Roller::carried + Roller::targets; ++i)
      sums[i] = i < Roller::carried ? sums[i + Roller::targets] : bias;
  }
}

/// False if the layer is not of the roller's kind.
template <class Roller, class T>
bool try_roll_gather(const cuda& on, const conv_data_problem<T>& problem,
                     const gather_layer<T>& l) {
  if (!Roller::fits(l)) return false;
  const roll_grid grid(l, Roller{}, current_device(problem.operation));
  if (grid.segments > max_blocks / 2) return false;
  const launch_shape shape{grid.slabs.value() * ceil_div(grid.segments, grid.abreast.value()),
                           grid.threads,
                           Roller::taps * Roller::taps * slab_pitch(grid.slab, Roller::lanes) *
                               index_t{sizeof(accumulator_t<T>)}};
  enqueue(problem.operation, on, {}, [&](const queue& q) {
    q.launch(roll_gather<T, Roller>, shape, {l, finish<T>(problem), grid});
  });
  return true;
}

}  // namespace gradkern::detail::gpu::depthwise
