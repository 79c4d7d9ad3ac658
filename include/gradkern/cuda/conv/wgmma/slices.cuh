// A layer with few positions has too few tiles to fill the GPU, so several blocks each sum a slice
// of the source's channels. This kernel adds the slices in the order of their numbers, and runs the
// epilogue.
#pragma once

#include "gradkern/cuda/conv/channel_runs.cuh"
#include "gradkern/cuda/conv/epilogue.cuh"

namespace gradkern::detail::gpu::wgmma {

template <class T>
struct slice_join {
  const packet<float>* partial;  // [slice, position, quad of channels]
  index_t slices, slice_quads;
  divisor quads, extent[3];
  strided<T> target;
  bool in_packets;
  device_epilogue<T> bias;
  fused_epilogue<T> epilogue;
};

template <class T>
__global__ void join_slices(const __grid_constant__ slice_join<T> job) {
  await_previous_kernel();
  for (index_t i = grid_index(); i < job.slice_quads; i += grid_size()) {
    index_t n = i;
    const index_t channel = 4 * job.quads.peel(n);
    const int lanes = static_cast<int>(job.target.sizes[1] - channel);
    if (lanes <= 0) continue;
    packet<float> total = job.bias.template load_terms<4>(channel, lanes).bias;
#pragma unroll 4
    for (index_t slice = 0; slice < job.slices; ++slice)
      total += job.partial[slice * job.slice_quads + i];
    const index_t w = job.extent[2].peel(n);
    const index_t h = job.extent[1].peel(n);
    const index_t d = job.extent[0].peel(n);
    const channel_runs<T, 1, 4> own{job.in_packets,
                                    job.target.strides[1],
                                    {job.target.at(n, channel, d, h, w) - job.target.data},
                                    {lanes}};
    own.finish(job.epilogue, job.target.data, total.values);
  }
}

}  // namespace gradkern::detail::gpu::wgmma
