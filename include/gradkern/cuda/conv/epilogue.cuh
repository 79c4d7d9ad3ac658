// The epilogue of the convolution kernels on the GPU. A kernel finishes its sums, partial sums
// included, and hands them over in registers. Kernels that take the steps of a fused call use
// fused_steps.cuh in its place.
//
//   result = narrow(clamp(sum + bias + old result))
#pragma once

#include "gradkern/cuda/conv/masked_rows.cuh"
#include "gradkern/ops/conv/problem.hpp"

namespace gradkern::detail::gpu {

/// The steps that one use of the epilogue compiles in.
enum class epilogue_steps {
  /// Every step, without a branch: a step that the call does not ask for adds zero, or clamps to
  /// the infinities. This suits a loop that writes one row at a time.
  all,
  /// The bias alone, for a loop that has checked `adds_only_bias()` beforehand.
  bias_only,
  /// For sums that started from `channel_terms::bias`. Each further step is behind a branch, whose
  /// cost a strip of several rows shares.
  after_bias,
  /// For the gradients of weights and biases, which have neither a bias nor a clamp.
  gradient,
};

/// What the epilogue needs of `Lanes` neighbouring channels. A kernel loads it once, outside its
/// loop over positions.
template <class S, int Lanes>
struct channel_terms {
  index_t channel = 0;  // the first, counted over all groups
  packet<S, Lanes> bias{};

  __device__ __forceinline__ channel_terms<S, 1> of_lane(int lane) const {
    return {channel + lane, {{bias[lane]}}};
  }
};

/// Where some rows of results go. They belong to the same channels.
template <class T>
struct output_rows {
  T* first = nullptr;
  index_t sample = 0;   // of the first row
  unsigned mask = 1;    // has a bit for each row that exists
  int step = 0;         // from one row to the next, in elements
  int sample_step = 0;  // the same in samples, which is not 0 if the rows run along the batch

  /// Moves on by `rows` rows.
  __device__ __forceinline__ void advance(int rows) {
    first += index_t{rows} * step;
    sample += index_t{rows} * sample_step;
  }
};

template <class T>
class device_epilogue {
  using sum = accumulator_t<T>;

 public:
  explicit device_epilogue(const conv_data_problem<T>& p)
      : bias_(p.bias),
        bias_stride_(p.bias_stride),
        low_(static_cast<sum>(p.clamp.min)),
        high_(static_cast<sum>(p.clamp.max)),
        clamps_(p.clamp != clamp_range{}),
        accumulates_(p.accumulate) {}
  explicit device_epilogue(const conv_weight_problem<T>& p) : accumulates_(p.accumulate) {}
  explicit device_epilogue(const conv_bias_problem<T>& p) : accumulates_(p.accumulate) {}

  __device__ bool adds_only_bias() const { return !accumulates_ && !clamps_; }

  /// The terms of `count` channels from `channel` on. Any further lanes get zeros.
  template <int Lanes, class Index>
  __device__ __forceinline__ channel_terms<sum, Lanes> load_terms(Index channel,
                                                                  int count = Lanes) const {
    channel_terms<sum, Lanes> terms{channel};
    if (bias_ == nullptr) return terms;
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane) {
      if (lane < count) terms.bias[lane] = widen(bias_[(channel + lane) * bias_stride_]);
    }
    return terms;
  }

  /// Writes `Rows` rows of `Lanes` channels, each row as one aligned packet. `at(row, lane)` gives
  /// a reference to the register that holds a sum, which this overwrites.
  template <epilogue_steps Steps, int Rows, int Lanes, class At>
  __device__ __forceinline__ void write(const output_rows<T>& to,
                                        const channel_terms<sum, Lanes>& terms,
                                        const At& at) const {
    if constexpr (Steps == epilogue_steps::all || Steps == epilogue_steps::bias_only) {
#pragma unroll
      for (int i = 0; i < Rows * Lanes; ++i) at(i / Lanes, i % Lanes) += terms.bias[i % Lanes];
    }
    if (Steps == epilogue_steps::all || (Steps != epilogue_steps::bias_only && accumulates_)) {
      raw_packet<T, Lanes> old[Rows];
      load_masked<T>(old, to.first, to.step, accumulates_ ? to.mask : 0);
#pragma unroll
      for (int i = 0; i < Rows * Lanes; ++i) at(i / Lanes, i % Lanes) += old[i / Lanes][i % Lanes];
    }
    if (Steps == epilogue_steps::all || (Steps == epilogue_steps::after_bias && clamps_)) {
      // Comparisons keep a NaN, which fmin and fmax would replace with a bound.
#pragma unroll
      for (int i = 0; i < Rows * Lanes; ++i) {
        auto& value = at(i / Lanes, i % Lanes);
        value = value < low_ ? low_ : value;
        value = value > high_ ? high_ : value;
      }
    }
    store_masked<Rows, Lanes>(to.first, to.step, to.mask, at);
  }

  /// Writes one element of dw or dbias, for this channel of dy. `total` may be wider than the
  /// accumulator, and then the old value is added before it is rounded.
  template <class S>
  __device__ __forceinline__ void write_gradient(T* to, index_t channel, S total) const {
    packet<S, 1> value{{total}};
    write<epilogue_steps::gradient, 1>({to}, channel_terms<sum, 1>{channel},
                                       [&](int, int lane) -> S& { return value[lane]; });
  }

 private:
  const T* bias_ = nullptr;
  index_t bias_stride_ = 0;
  sum low_ = 0, high_ = 0;
  bool clamps_ = false, accumulates_ = false;
};

}  // namespace gradkern::detail::gpu
