// The kernel of the data pass. A block has up to four warpgroups that multiply, and after them a
// warp that loads patches and one that loads weights. All three roles walk the same loop nest,
// which engine.cuh shows.
#pragma once

#include "gradkern/cuda/conv/wgmma/data_writer.cuh"

namespace gradkern::detail::gpu::wgmma {

/// Calls `visit(origin)` for each box of this block.
template <bool Marches, class Visit>
__device__ __forceinline__ void for_each_box(const data_job& job, const block_work& work,
                                             const Visit& visit) {
#pragma unroll 1
  for (int tile = work.first_tile; tile < job.grid.tiles; tile += job.blocks_of_kind) {
    box_origin origin = job.grid.origin<Marches>(tile);
#pragma unroll 1
    for (int plane = 0; plane < (Marches ? static_cast<int>(job.grid.planes.value()) : 1);
         ++plane) {
      visit(origin);
      if constexpr (Marches) job.grid.march(origin, 1);
    }
  }
}

template <class T, bool Marches>
__device__ __forceinline__ void load_patches(const data_job& job, const block_work& work,
                                             const arena& memory) {
  const phase_entry& phase = job.program.phases[work.first_phase];
  ring patches(memory, job.patches);
  for_each_box<Marches>(job, work, [&](const box_origin& origin) {
#pragma unroll 1
    for (int step = work.first_step; step < work.end_step; step += job.chunk_steps) {
#pragma unroll 1
      for (int i = phase.first_load; i < phase.first_load + phase.loads; ++i) {
        int at[4]{origin.at[0]};
#pragma unroll
        for (int axis = 1; axis < 4; ++axis)
          at[axis] =
              origin.at[axis] * job.source_strides[axis] + job.program.loads[i].source[axis - 1];
        patches.claim(job.source.bytes());
        job.source.load(patches.address(), step * (step_bytes / static_cast<int>(sizeof(T))), at,
                        patches.full());
        patches.advance();
      }
    }
  });
}

template <int Columns, bool Marches>
__device__ __forceinline__ void load_weights(const data_job& job, const block_work& work,
                                             const arena& memory) {
  constexpr int bytes_per_step = Columns * step_bytes;
  ring weights(memory, job.weights);
  const auto start_of = [&](const phase_entry& phase) {
    const index_t taps = index_t{work.column_block} * job.all_taps + phase.first_tap;
    return job.packed + (taps * job.steps + index_t{work.first_step} * phase.taps) * bytes_per_step;
  };
  const auto load = [&](const char* from, int bytes) {
    weights.claim(bytes);
    copy_bulk(weights.address(), from, bytes, weights.full());
    weights.advance();
  };
  await_previous_kernel();  // which packs them
  const phase_entry& first = job.program.phases[work.first_phase];
  if (first.taps == 0) return;
  if (job.resident) {
    return load(start_of(first),
                (job.block_phases > 1 ? job.all_taps : first.taps) * job.steps * bytes_per_step);
  }
  for_each_box<Marches>(job, work, [&](const box_origin& /*origin*/) {
#pragma unroll 1
    for (int number = work.first_phase; number < work.end_phase; ++number) {
      const phase_entry& phase = job.program.phases[number];
      const char* from = start_of(phase);
#pragma unroll 1
      for (int step = work.first_step; step < work.end_step; step += job.chunk_steps) {
        const int bytes = min(job.chunk_steps, work.end_step - step) * bytes_per_step;
#pragma unroll 1
        for (int tap = 0; tap < phase.taps; ++tap, from += bytes) load(from, bytes);
      }
    }
  });
}

/// A warpgroup's side of both rings.
template <class T, int Columns>
class multiplier {
 public:
  __device__ __forceinline__ multiplier(const data_job& job, const block_work& work,
                                        const arena& memory, int group)
      : job_(job),
        work_(work),
        patches_(memory, job.patches),
        weights_(memory, job.weights),
        fragment_(job.fragments[group]),
        next_weights_(weights_.address() / 16) {
    if (job.resident && job.program.phases[work.first_phase].taps > 0) weights_.await_full();
  }

  /// Adds the products of one phase of the next box to `sums`.
  __device__ __forceinline__ void add_phase(float (&sums)[Columns / 2], int number, bool is_last) {
    const phase_entry& phase = job_.program.phases[number];
    int patches_read = 0;
#pragma unroll 1
    for (int step = work_.first_step; step < work_.end_step; step += job_.chunk_steps) {
      const int steps = min(job_.chunk_steps, work_.end_step - step);
      int tap = phase.first_tap;
#pragma unroll 1
      for (int load = phase.first_load; load < phase.first_load + phase.loads; ++load) {
        const int end = tap + job_.program.loads[load].taps;
        patches_.await_full();
        if (steps == 4)
          add_taps<4>(sums, tap, end);
        else if (steps == 2)
          add_taps<2>(sums, tap, end);
        else if (steps == 3)
          add_taps<3>(sums, tap, end);
        else
          add_taps<1>(sums, tap, end);
        if (is_last) arrive_as_warp(patches_.free());
        patches_.advance();
        ++patches_read;
        tap = end;
      }
    }
    if (is_last)
      next_weights_ = weights_.address() / 16;
    else
      patches_.rewind(patches_read);
  }

 private:
  /// Adds the products of the current patch. Each tap's are a group, which runs while the warps
  /// wait for the next tap's weights.
  template <int Steps>
  __device__ __forceinline__ void add_taps(float (&sums)[Columns / 2], int first, int end) {
    constexpr descriptor packed(0, 128, 256, 0);
    constexpr unsigned packets_per_step = Columns * step_bytes / 16;
    const unsigned patch = patches_.address() / 16;
    const auto operands = [&](int tap, unsigned weights) {
      return [&, tap, weights](int i) {
        const unsigned cells =
            patch + job_.program.tap_starts[tap + i / Steps] + static_cast<unsigned>(i % Steps * 2);
        return operand_pair{fragment_.after(cells),
                            packed.after(weights + static_cast<unsigned>(i) * packets_per_step)};
      };
    };
    int tap = first;
    const auto add_resident = [&]<int Taps>(std::integral_constant<int, Taps>) {
#pragma unroll 1
      do {
        start_group<T, false, Taps * Steps>(sums, operands(tap, next_weights_));
        next_weights_ += Taps * Steps * packets_per_step;
      } while ((tap += Taps) < end);
      await_products<0>(sums);
    };
    if (job_.resident && (end - first) % 3 == 0)
      return add_resident(std::integral_constant<int, 3>{});
    if (job_.resident) return add_resident(std::integral_constant<int, 1>{});
    unsigned in_use = 0;  // the barrier that frees the last tap's weights
#pragma unroll 1
    do {
      weights_.await_full();
      start_group<T, false, Steps>(sums, operands(tap, weights_.address() / 16));
      await_products<1>(sums);
      if (tap > first) arrive_as_warp(in_use);
      in_use = weights_.free();
      weights_.advance();
    } while (++tap < end);
    await_products<0>(sums);
    arrive_as_warp(in_use);
  }

  const data_job& job_;
  const block_work& work_;
  ring patches_, weights_;
  descriptor fragment_;
  unsigned next_weights_;  // the address of resident ones, in packets
};

/// Left to themselves, four warpgroups fall into step, and the tensor cores idle while they all
/// write. So they form two pairs, in each of which one multiplies while the other writes.
class turn_taking {
 public:
  __device__ __forceinline__ turn_taking(const data_job& job, const arena& memory, int group)
      : is_on_(job.takes_turns),
        own_(memory.address(turn_barriers + barrier_bytes * group)),
        ahead_(memory.address(turn_barriers + barrier_bytes * (group ^ 2))),
        parity_(group < 2 ? 1 : 0) {}

  __device__ __forceinline__ void await() {
    if (is_on_) await_phase(ahead_, parity_);
    parity_ ^= 1;
  }
  __device__ __forceinline__ void pass_on() const {
    if (is_on_) arrive_as_warp(own_);
  }

 private:
  bool is_on_;
  unsigned own_, ahead_, parity_;
};

template <class T, int Columns, bool Marches, class Writer>
__device__ __forceinline__ void multiply_and_write(const warp_context<T>& own) {
  constexpr int finished =
      data_variant{Columns, Marches}.channels() / 2;  // of a thread's sums, by each box
  Writer writer(own);
  place_queue<Marches> places;
  multiplier<T, Columns> products(own.job, own.work, own.memory, own.warp / 4);
  // What a march leaves here goes to the next one's first planes, which write nothing.
  float sums[Columns / 2]{};
  turn_taking turn(own.job, own.memory, own.warp / 4);
  for_each_box<Marches>(own.job, own.work, [&](const box_origin& /*origin*/) {
    const box_place box = places.next(own.job, own.work, own.steps.map);
    int phase = Marches ? 0 : own.work.first_phase;
#pragma unroll 1
    do {
      writer.prepare(box, phase);
      if constexpr (Marches) turn.await();
      products.add_phase(sums, phase, Marches || phase + 1 == own.work.end_phase);
      if constexpr (Marches) turn.pass_on();
      if (box.fields != 0) writer.write(sums, box, phase);
#pragma unroll
      for (int i = 0; i < Columns / 2; ++i)
        sums[i] = i + finished < Columns / 2 ? sums[(i + finished) % (Columns / 2)] : 0;
    } while (!Marches && ++phase < own.work.end_phase);
  });
  writer.finish();
}

template <class T, int Columns, bool Marches, template <class, int> class Writer>
__global__ void __launch_bounds__(launch_bound((max_data_groups + 1) * warpgroup_size), 1)
    data_kernel(const __grid_constant__ data_job job, const __grid_constant__ data_steps<T> steps) {
  if constexpr (compiles_wgmma) {
    constexpr int channels = data_variant{Columns, Marches}.channels();
    const arena memory;
    const block_work work = job.own_work();
    const int warp = warp_index();
    const int consumer_warps = 4 * job.groups;
    admit_next_kernel();
    if (thread_index() == 0) {
      init_barrier(memory.address(writers_barrier), consumer_warps * warp_size);
      for (int group = 0; group < job.groups; ++group)
        init_barrier(memory.address(turn_barriers + barrier_bytes * group), 4);
      ring(memory, job.patches).init(consumer_warps);
    }
    if (thread_index() == warp_size) ring(memory, job.weights).init(consumer_warps);
    if (thread_index() < channels)
      memory.at<float>(bias_offset)[thread_index()] =
          steps.bias(work.column_block * channels + thread_index());
    __syncthreads();
    // Narrow sums fit the registers that a thread starts with.
    constexpr bool trades = Columns >= 64;
    if (warp < consumer_warps) {
      if constexpr (trades) register_trade<max_data_groups>::take();
      return multiply_and_write<T, Columns, Marches, Writer<T, channels>>(
          {job, steps, work, memory, warp});
    }
    if constexpr (trades) register_trade<max_data_groups>::give();
    const bool leads = thread_index() % warp_size == 0;
    if (leads && warp == consumer_warps) load_patches<T, Marches>(job, work, memory);
    if (leads && warp == consumer_warps + 1) load_weights<Columns, Marches>(job, work, memory);
  }
}

}  // namespace gradkern::detail::gpu::wgmma
