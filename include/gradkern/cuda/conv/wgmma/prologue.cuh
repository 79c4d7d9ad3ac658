// A fused call's norm and activation, applied to a patch in shared memory before the products read
// it. Three spare warps do this, a slot ahead of those that multiply. They manage only 5 bytes a
// cycle, which beats a pass of its own in narrow weight gradients, and in no data pass.
#pragma once

#include "gradkern/cuda/conv/wgmma/patch_source.cuh"
#include "gradkern/cuda/conv/wgmma/terms.cuh"

namespace gradkern::detail::gpu::wgmma {

inline constexpr int prologue_warps = 3;

template <class T>
struct patch_prologue : tabled_prologue<T> {
  patch_prologue(const tabled_prologue<T>& step, const volume<const T>& x, const patch_shape& shape,
                 int cell_size)
      : tabled_prologue<T>(step), cell_bytes(cell_size), bytes(shape.slot_bytes(cell_size)) {
    for (std::size_t i = 0; i < 4; ++i) {
      const std::size_t axis = shape.order[i];
      axes[i] = {shape.axes[axis].cells, shape.axes[axis].stride, axis_pick(axis),
                 static_cast<int>(x.sizes[axis == 0 ? 0 : axis + 1])};
    }
  }

  /// The cells along each axis of a patch that are in the tensor, and not its padding.
  struct clipping {
    int first[4];
    unsigned count[4];
    bool clips;
  };
  __device__ __forceinline__ clipping clip(const int (&at)[4]) const {
    clipping found{};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const auto cells_before = [&](int edge) {
        const int distance = max(edge - axes[i].pick(at), 0);
        return min(axes[i].stride.quotient(distance + static_cast<int>(axes[i].stride.value()) - 1),
                   static_cast<int>(axes[i].cells.value()));
      };
      found.first[i] = cells_before(0);
      found.count[i] = static_cast<unsigned>(cells_before(axes[i].size) - found.first[i]);
      found.clips |= found.count[i] < axes[i].cells.value();
    }
    return found;
  }
  __device__ __forceinline__ bool is_inside(int cell, const clipping& kept) const {
    bool inside = true;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      inside &= static_cast<unsigned>((i < 3 ? axes[i].cells.peel(cell) : cell) - kept.first[i]) <
                kept.count[i];
    return inside;
  }

  struct patch_digit {
    divisor cells, stride;
    axis_pick pick;
    int size;
  };

  int cell_bytes = 0, bytes = 0;
  patch_digit axes[4]{};
};

/// The warps take turns at the periods of the swizzle. A thread has two packets of each, which are
/// always the same channels.
template <class T>
class prologue_worker {
  static constexpr int lanes = packet_size<T>;
  static constexpr int half_period = swizzle_period / 2;
  using words = packet<unsigned>;

 public:
  __device__ __forceinline__ prologue_worker(const patch_prologue<T>& prologue, int member)
      : prologue_(prologue), first_(member / warp_size * swizzle_period) {
#pragma unroll
    for (int i = 0; i < 2; ++i)
      places_[i] = swizzled(static_cast<unsigned>(i * half_period + byte()), prologue.cell_bytes);
  }

  /// For the patches of this sample that start at this channel.
  __device__ __forceinline__ void load_terms(int sample, int channel) {
    if (sample == sample_ && channel == channel_) return;
    sample_ = sample;
    channel_ = channel;
    const int first = channel + (byte() & (prologue_.cell_bytes - 1)) / static_cast<int>(sizeof(T));
#pragma unroll
    for (int i = 0; i < lanes; ++i) terms_[i] = prologue_.terms.at(sample, first + i);
  }

  /// The products keep shared memory busy, so each read is issued a turn before it is needed.
  __device__ __forceinline__ void apply(char* patch, const int (&at)[4]) const {
    if (first_ >= prologue_.bytes) return;
    const auto place = [&](int start, int i) {
      return reinterpret_cast<words*>(patch + start + places_[i]);
    };
    constexpr int step = prologue_warps * swizzle_period;
    words next[2]{*place(first_, 0), *place(first_, 1)};
    const auto kept = prologue_.clip(at);
    const int cell_shift = __ffs(prologue_.cell_bytes) - 1;
    visit_light(prologue_.function, [&](const auto& function) {
#pragma unroll 1
      for (int start = first_; start < prologue_.bytes; start += step) {
        const words given[2]{next[0], next[1]};
        const int ahead = start + step < prologue_.bytes ? start + step : start;
        bool inside[2]{true, true};
#pragma unroll
        for (int i = 0; i < 2; ++i) next[i] = *place(ahead, i);
        if (kept.clips) {
#pragma unroll
          for (int i = 0; i < 2; ++i)
            inside[i] = prologue_.is_inside((start + i * half_period + byte()) >> cell_shift, kept);
        }
        const words results[2]{transformed(given[0], function), transformed(given[1], function)};
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          if (inside[i]) *place(start, i) = results[i];
        }
      }
    });
  }

 private:
  __device__ __forceinline__ static int byte() {
    return thread_index() % warp_size * 16;
  }

  template <class Formula>
  __device__ __forceinline__ words transformed(const words& given, const Formula& function) const {
    const auto x = gpu::bit_cast<raw_packet<T, lanes>>(given);
    float values[lanes];
#pragma unroll
    for (int i = 0; i < lanes; ++i) values[i] = function.value(terms_[i].of(x[i]));
    return rounded_words<T>(values);
  }

  const patch_prologue<T>& prologue_;
  int first_;
  unsigned places_[2];
  int sample_ = -1, channel_ = 0;
  norms::affine_terms<float> terms_[lanes]{};
};

}  // namespace gradkern::detail::gpu::wgmma
