// The last step of the weight gradient: a sink of `add_shares` for shares of [channel of dy, tap,
// channel of x].
#pragma once

#include "gradkern/cuda/conv/channel_runs.cuh"
#include "gradkern/cuda/conv/repair.cuh"
#include "gradkern/cuda/conv/shares.cuh"

namespace gradkern::detail::gpu::wgmma {

template <class T, class Prologue>
class weight_sink {
 public:
  using sum = float;
  static constexpr int lanes = 8;
  static constexpr combine_order order = combine_order::pairwise;

  weight_sink(const queue& q, const conv_weight_problem<T>& p, const share_table<float>& table,
              const Prologue& prologue)
      : ways(ways_to_fill(table, lanes, q.device().multiprocessors)),
        inputs_(p, prologue),
        dw_(p.dw),
        runs_(ceil_div(p.x_channels(), lanes)),
        taps_(p.win.taps()),
        width_(p.dw.sizes[4]),
        height_(p.dw.sizes[3]),
        accumulates_(p.accumulate),
        in_packets_(holds_packets(p.dw, 1, lanes)) {}

  /// Neighbouring threads should write neighbouring weights, which in channels-first are the taps.
  __device__ __forceinline__ index_t first_sum(index_t thread) const {
    if (dw_.strides[1] == 1) return thread * lanes;
    const index_t tap = taps_.peel(thread);
    const index_t run = runs_.peel(thread);
    return ((thread * taps_.value() + tap) * runs_.value() + run) * lanes;
  }

  __device__ __forceinline__ void write(const packet<float, lanes>& added, index_t first,
                                        bool owns) const {
    packet<float, lanes> totals = added;
    float probe = 0;
    for (const float total : totals.values) probe += total;
    if (__any_sync(whole_warp, owns && !isfinite(probe))) {
#pragma unroll
      for (int i = 0; i < lanes; ++i)
        totals[i] = repair(owns ? totals[i] : 0, static_cast<int>(first) + i);
    }
    if (!owns) return;
    const weight_result at = locate(static_cast<int>(first));
    const channel_runs<T, 1, lanes> run{
        in_packets_, dw_.strides[1], {0}, {static_cast<int>(dw_.sizes[1] - at.x_channel)}};
    T* const to = dw_.at(at.y_channel, at.x_channel, at.tap[0], at.tap[1], at.tap[2]);
    if (accumulates_) run.add(to, totals.values);
    run.store(to, totals.values);
  }

  /// Reads sums back from a dw that has the layout of a share.
  __device__ __forceinline__ packet<float, lanes> written(index_t first) const {
    packet<float, lanes> totals;
    channel_runs<T, 1, lanes>{in_packets_, 1, {first}, {lanes}}.load(dw_.data, totals.values);
    return totals;
  }

  int ways;

 private:
  __device__ __forceinline__ weight_result locate(int number) const {
    int rest = number / lanes;
    const int x_channel = runs_.peel(rest) * lanes + number % lanes;
    int d = taps_.peel(rest);
    const int w = width_.peel(d);
    const int h = height_.peel(d);
    return {x_channel < dw_.sizes[1], rest, x_channel, {d, h, w}};
  }

  /// Out of line, because it seldom runs.
  __device__ __noinline__ float repair(float total, int number) const {
    return repaired(inputs_, total, number, [&](int own) { return locate(own); });
  }

  weight_inputs<T, Prologue> inputs_;
  strided<T> dw_;
  divisor runs_, taps_, width_, height_;
  bool accumulates_, in_packets_;
};

/// Follows a kernel that wrote dw itself, and does nothing unless one of its warps asks for it.
template <class Sink>
__global__ void __launch_bounds__(share_threads)
    repair_written(const unsigned char* needs_repair, index_t warps, index_t size,
                   const __grid_constant__ Sink sink) {
  await_previous_kernel();
  bool any = false;
  for (index_t i = thread_index(); i < warps; i += share_threads) any |= needs_repair[i] != 0;
  if (!__syncthreads_or(any)) return;
  for (index_t start = 0; start < size; start += grid_size() * Sink::lanes) {
    const index_t first = start + grid_index() * Sink::lanes;
    sink.write(first < size ? sink.written(first) : packet<float, Sink::lanes>{}, first,
               first < size);
  }
}

}  // namespace gradkern::detail::gpu::wgmma
