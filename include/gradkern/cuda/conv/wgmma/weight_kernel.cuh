// The kernel of the weight gradient. A block has up to five warpgroups, each with one fragment of
// the weights in its registers, and after them a warp that loads the stages. Three more warps run
// the prologue, if there is one.
#pragma once

#include "gradkern/cuda/conv/wgmma/prologue.cuh"
#include "gradkern/cuda/conv/wgmma/weight_products.cuh"

namespace gradkern::detail::gpu::wgmma {

/// Calls `visit(position)` with the first position of each of this block's boxes.
template <class Visit>
__device__ __forceinline__ void for_each_box(const weight_job& job, const block_weights& own,
                                             const Visit& visit) {
#pragma unroll 1
  for (int box = own.portion; box < job.boxes; box += job.portions) {
    int rest = box;
    int position[4];
#pragma unroll
    for (int i = 3; i >= 0; --i)
      position[i] = (i > 0 ? job.box_counts[i].peel(rest) : rest) * job.box[i];
    visit(position);
  }
}

/// Calls `visit(offset in the stage, channel, at)` with the first cell of each of a box's patches
/// of x.
template <class Visit>
__device__ __forceinline__ void for_each_x_patch(const weight_job& job, const block_weights& own,
                                                 const int (&position)[4], const Visit& visit) {
#pragma unroll 1
  for (int number = 0; number < job.x_patches; ++number) {
    const atom_entry& patch = job.patches[number];
    int at[4]{position[0]};
#pragma unroll
    for (int i = 0; i < 3; ++i)
      at[i + 1] = position[i + 1] * job.stride[i] + (own.tap[i] + patch.tap[i]) * job.dilation[i] +
                  job.x_start[i];
    visit(number * job.x_slot_bytes, own.x_channel + patch.channel, at);
  }
}

__device__ __forceinline__ void load_stages(const weight_job& job, const block_weights& own,
                                            const arena& memory) {
  ring stages(memory, job.stages);
  for_each_box(job, own, [&](const int(&position)[4]) {
    stages.claim(job.x_patches * job.x.bytes() + job.y_patches * job.y.bytes());
    for_each_x_patch(job, own, position, [&](int offset, int channel, const int(&at)[4]) {
      job.x.load(stages.address() + static_cast<unsigned>(offset), channel, at, stages.full());
    });
    const int at[4]{position[0], position[1] + job.y_start[0], position[2] + job.y_start[1],
                    position[3] + job.y_start[2]};
#pragma unroll 1
    for (int i = 0; i < job.y_patches; ++i) {
      job.y.load(stages.address() + static_cast<unsigned>(job.y_offset + i * job.y_slot_bytes),
                 own.y_channel + i * job.y_patch_channels, at, stages.full());
    }
    stages.advance();
  });
}

template <class T>
__device__ __forceinline__ void run_prologue(const weight_job& job,
                                             const patch_prologue<T>& prologue,
                                             const block_weights& own, const arena& memory,
                                             int member) {
  ring stages(memory, job.stages);
  prologue_worker<T> worker(prologue, member);
  for_each_box(job, own, [&](const int(&position)[4]) {
    stages.await_full();
    for_each_x_patch(job, own, position, [&](int offset, int channel, const int(&at)[4]) {
      worker.load_terms(at[0], channel);
      worker.apply(memory.at<char>(stages.offset() + offset), at);
    });
    publish_shared();
    arrive_as_warp(stages.ready());
    stages.advance();
  });
}

/// Calls `visit(offset in a share, pair)` for those of a thread's sums that are weights, and clears
/// them all.
template <class Products, int Count, class Visit>
__device__ __forceinline__ void drain(float (&sums)[Count], const weight_job& job,
                                      const block_weights& own, int warp, const Visit& visit) {
  constexpr int stack_channels = 2 * Count / stacked_taps;
  const int number = 16 * warp / job.x_atom_channels;
  const atom_entry& atom = job.atoms[min(number, job.atom_count - 1)];
  const int x_channel =
      own.x_channel + atom.channel + 16 * warp % job.x_atom_channels + Products::first_channel();
  bool exists = number < job.atom_count && x_channel < job.x_pitch;
  int tap = 0;
#pragma unroll
  for (int i = 0; i < 3; ++i) {
    exists = exists && own.tap[i] + atom.tap[i] < job.kernel[i];
    tap = tap * job.kernel[i] + own.tap[i] + atom.tap[i];
  }
  const int y_pitch = job.kernel[0] * job.kernel[1] * job.kernel[2] * job.x_pitch;
  const int first = tap * job.x_pitch + x_channel;
#pragma unroll
  for (int column = 0; column < 2 * Count; column += 8) {
    const int y_channel = own.y_channel + thread_index() % 4 * 2 +
                          (job.stack_step != 0 ? column % stack_channels : column);
    const int stacked = (stacked_taps - 1 - column / stack_channels) * job.stack_step * job.x_pitch;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const packet<float, 2> pair =
          Products::neighbours(sums[column / 2 + i], sums[column / 2 + i + 2]);
      sums[column / 2 + i] = sums[column / 2 + i + 2] = 0;
      if (exists && y_channel + i < job.y_count)
        visit(first + (y_channel + i) * y_pitch + stacked, pair);
    }
  }
}

/// Moves a thread's sums to dw or to its block's share, or adds them to that.
template <class T, class Products, int Count>
__device__ __forceinline__ void flush(float (&sums)[Count], const weight_job& job,
                                      const block_weights& own, int warp, bool adds) {
  if (job.dw == nullptr) {
    float* const share = job.shares + own.portion * job.share_size;
    return drain<Products>(sums, job, own, warp, [&](int offset, packet<float, 2> pair) {
      if (adds) pair += load_packet<2>(share + offset);
      store_packet(share + offset, pair);
    });
  }
  float probe = 0;
  drain<Products>(sums, job, own, warp, [&](int offset, const packet<float, 2>& pair) {
    probe += pair[0] + pair[1];
    store_rounded(static_cast<T*>(job.dw) + offset, pair.values);
  });
  const bool any = __any_sync(whole_warp, !isfinite(probe));
  if (thread_index() % warp_size == 0)
    job.needs_repair[index_t{blockIdx.x} * 4 * job.groups + warp] = any ? 1 : 0;
}

template <class T, int Columns>
__device__ __forceinline__ void sum_share(const weight_job& job, const block_weights& own,
                                          const arena& memory, int warp) {
  ring stages(memory, job.stages);
  stage_products<T, Columns> products(job, memory, warp);
  float sums[Columns / 2]{};
#pragma unroll 1
  for (int box = own.portion; box < job.boxes;) {
    const bool adds = box != own.portion;
#pragma unroll 1
    for (int chain = 0; chain < max_chain_steps && box < job.boxes;
         chain += job.steps * int{sizeof(T) / 2}, box += job.portions) {
      stages.await_ready();
      products.add(sums, stages);
      arrive_as_warp(stages.free());
      stages.advance();
    }
    flush<T, stage_products<T, Columns>>(sums, job, own, warp, adds);
  }
}

template <class T, int Columns, int MaxGroups>
__global__ void __launch_bounds__(launch_bound((MaxGroups + 1) * warpgroup_size), 1)
    weight_kernel(const __grid_constant__ weight_job job,
                  const __grid_constant__ patch_prologue<T> prologue) {
  if constexpr (compiles_wgmma) {
    const arena memory;
    const block_weights own = job.own_weights();
    const int warp = warp_index();
    const int consumer_warps = 4 * job.groups;
    admit_next_kernel();
    if (thread_index() == 0) {
      init_barrier(memory.address(buffer_barrier), consumer_warps);
      ring(memory, job.stages).init(consumer_warps);
    }
    __syncthreads();
    if (warp < consumer_warps) {
      if constexpr (sizeof(T) == 4) register_trade<MaxGroups>::take();
      return sum_share<T, Columns>(job, own, memory, warp);
    }
    if constexpr (sizeof(T) == 4) register_trade<MaxGroups>::give();
    if constexpr (sizeof(T) == 2) {
      const int member = thread_index() - (consumer_warps + 1) * warp_size;
      if (member >= 0 && job.stages.prologue_warps > 0)
        return run_prologue(job, prologue, own, memory, member);
    }
    if (thread_index() == consumer_warps * warp_size) load_stages(job, own, memory);
  }
}

}  // namespace gradkern::detail::gpu::wgmma
