// What every writer of a data kernel has, and the one that stores packets with no more than a bias.
// fused_writers.cuh has the others. Each is a kernel of its own, since registers are too few for
// all the steps at once. A writer has:
//
//   prepare(box, phase)       called before the products
//   write(sums, box, phase)   called after them, if the box has targets; may spoil those sums
//   finish()                  called after the last box
#pragma once

#include "gradkern/cuda/conv/channel_runs.cuh"
#include "gradkern/cuda/conv/wgmma/block_totals.cuh"
#include "gradkern/cuda/conv/wgmma/target_map.cuh"
#include "gradkern/cuda/conv/wgmma/terms.cuh"

namespace gradkern::detail::gpu::wgmma {

/// The rest of a data kernel's arguments. What a call lacks is null.
template <class T>
struct data_steps {
  __device__ __forceinline__ float bias(int channel) const {
    return biases != nullptr && channel < channels ? widen(biases[channel * bias_stride]) : 0;
  }

  target_map map;
  T* target = nullptr;
  int channels = 0;
  index_t channel_stride = 0;
  bool in_packets = false;
  const T* biases = nullptr;
  index_t bias_stride = 0;

  float* partial =
      nullptr;  // receives the sums in place of the target, if there are several slices
  index_t slice_size = 0;

  fused_epilogue<T> epilogue{};
  tabled_prologue<T> slope{};
  const T* slope_x = nullptr;
  totals_output totals{};
};

/// What a consumer warp knows of its place in the kernel.
template <class T>
struct warp_context {
  const data_job& job;
  const data_steps<T>& steps;
  const block_work& work;
  arena memory;
  int warp;
};

template <class T, int Channels>
class plain_writer {
  using cells = thread_cells<T, Channels>;

 public:
  __device__ __forceinline__ explicit plain_writer(const warp_context<T>& own)
      : own_(own), cells_(own.job, own.work, own.steps.map, own.warp) {}

  __device__ __forceinline__ void prepare(const box_place& /*box*/, int /*phase*/) const {}
  __device__ __forceinline__ void finish() const {}

  __device__ __forceinline__ void write(const float* sums, const box_place& box, int phase) const {
    const target_row rows[2]{cells_.row(0, box, phase), cells_.row(1, box, phase)};
    if (own_.steps.partial == nullptr) return store(own_.steps.target, sums, rows);
    store(own_.steps.partial + own_.work.slice * own_.steps.slice_size, sums, rows);
  }

 private:
  template <class Element>
  __device__ __forceinline__ void store(Element* tensor, const float* sums,
                                        const target_row (&rows)[2]) const {
    Element* const first[2]{tensor + cells_.channel(0) + rows[0].offset,
                            tensor + cells_.channel(0) + rows[1].offset};
#pragma unroll
    for (int number = 0; number < cells::runs; ++number) {
      float values[2 * cells::run];
      cells::biased(values, sums + 2 * cells::run * number, own_.memory, number);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        if (rows[half].exists && cells_.channel(number) < own_.steps.channels)
          store_run<cells::run>(first[half] + 4 * cells::run * number, values + half * cells::run);
      }
    }
  }

  const warp_context<T>& own_;
  cells cells_;
};

}  // namespace gradkern::detail::gpu::wgmma
