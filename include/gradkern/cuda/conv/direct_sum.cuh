// Single results computed by the definition, in f64, for repair.cuh. A sum stops at its first NaN,
// which keeps the repair quick on a tensor that is full of them.
#pragma once

#include "gradkern/cuda/reduce.cuh"
#include "gradkern/ops/conv/problem.hpp"

namespace gradkern::detail::gpu {

/// Names one result of a data pass.
struct data_result {
  bool exists = false;             // false for a sum that only fills a tile
  index_t group = 0, channel = 0;  // the channel counts within its group
  index_t position[4]{};           // n, d, h and w
};

/// Names one result of a weight gradient.
struct weight_result {
  bool exists = false;
  index_t y_channel = 0, x_channel = 0;  // both count over all groups
  index_t tap[3]{};
};

/// The inputs of a `conv_data_problem`.
template <class T>
struct data_inputs {
  static constexpr int threads_per_sum = 1;

  explicit data_inputs(const conv_data_problem<T>& p)
      : source(p.source),
        weights(p.weights),
        axes{p.win.axes[0], p.win.axes[1], p.win.axes[2]},
        source_channels(p.source_channels()),
        group_stride(p.weight_strides()[0]),
        forward(p.way == direction::forward) {
    weights.strides[0] = p.weight_strides()[1];
    weights.strides[1] = p.weight_strides()[2];
  }

  __device__ accumulator_t<T> direct_sum(const data_result& result) const {
    const index_t group = result.group;
    const auto& target = result.position;
    double sum = 0;
    index_t tap[3]{};
    index_t cell[3]{};
    // Sets `cell[i]` to the source that `tap[i]` meets, and is false if it meets none.
    const auto meets = [&](int i) {
      const index_t distance = target[i + 1] - axes[i].input_at(0, tap[i]);
      cell[i] = forward ? axes[i].input_at(target[i + 1], tap[i]) : distance / axes[i].stride;
      return (forward || cell[i] * axes[i].stride == distance) &&
             interval{0, source.sizes[i + 2]}.contains(cell[i]);
    };
    for (tap[0] = 0; tap[0] < axes[0].kernel; ++tap[0]) {
      if (!meets(0)) continue;
      for (tap[1] = 0; tap[1] < axes[1].kernel; ++tap[1]) {
        if (!meets(1)) continue;
        for (tap[2] = 0; tap[2] < axes[2].kernel; ++tap[2]) {
          if (!meets(2)) continue;
          for (index_t c = 0; c < source_channels && !isnan(sum); ++c) {
            const T value =
                *source.at(target[0], group * source_channels + c, cell[0], cell[1], cell[2]);
            sum += double{widen(value)} * widen(weights.at(result.channel, c, tap[0], tap[1],
                                                           tap[2])[group * group_stride]);
          }
          if (isnan(sum)) return static_cast<accumulator_t<T>>(sum);
        }
      }
    }
    return static_cast<accumulator_t<T>>(sum);
  }

  strided<const T> source;
  strided<const T> weights;  // by target channel, source channel and tap
  window_axis axes[3];
  index_t source_channels;
  index_t group_stride;
  bool forward;
};

struct no_prologue {
  template <class T>
  __device__ T operator()(T x, index_t /*sample*/, index_t /*channel*/) const {
    return x;
  }
};

/// The inputs of a `conv_weight_problem`, which reads x through a `Prologue`.
template <class T, class Prologue = no_prologue>
struct weight_inputs {
  static constexpr int threads_per_sum = warp_size;  // since a sum runs over every position

  explicit weight_inputs(const conv_weight_problem<T>& p, const Prologue& step = {})
      : prologue(step),
        x(p.x),
        dy(p.dy),
        axes{p.win.axes[0], p.win.axes[1], p.win.axes[2]},
        extent{p.dy.sizes[2], p.dy.sizes[3], p.dy.sizes[4]},
        positions(p.dy.sizes[0] * p.dy.positions()) {}

  __device__ accumulator_t<T> direct_sum(const weight_result& result) const {
    double sum = 0;
    for (index_t first = 0; first < positions && !__any_sync(whole_warp, isnan(sum));
         first += warp_size) {
      index_t n = first + thread_index() % warp_size;
      bool inside = n < positions;
      index_t at[3];
      index_t cell[3];
      for (int i = 2; i >= 0; --i) {
        at[i] = extent[i].peel(n);
        cell[i] = axes[i].input_at(at[i], result.tap[i]);
        inside = inside && interval{0, x.sizes[i + 2]}.contains(cell[i]);
      }
      if (!inside) continue;
      sum += double{widen(*dy.at(n, result.y_channel, at[0], at[1], at[2]))} *
             widen(prologue(*x.at(n, result.x_channel, cell[0], cell[1], cell[2]), n,
                            result.x_channel));
    }
    return static_cast<accumulator_t<T>>(warp_reduce(sum));
  }

  Prologue prologue;
  strided<const T> x, dy;
  window_axis axes[3];
  divisor extent[3];
  index_t positions;
};

}  // namespace gradkern::detail::gpu
