// Two sums over the positions for each of a block's channels: those behind the moments of the
// target, or behind a norm's gradient. Each thread keeps its own in registers, and they are joined
// only when the block moves on to another sample. Such a block's boxes lie within one sample.
#pragma once

#include "gradkern/cuda/conv/wgmma/data_job.cuh"
#include "gradkern/cuda/norm/parts.cuh"

namespace gradkern::detail::gpu::wgmma {

/// Adds `values` over the 8 lanes that hold the same columns. Each halving sends one half and keeps
/// the other, so lane 4 g + t ends with the totals from number `g * Count / 8` on, at the front.
template <int Count, int Half = Count / 2, int Distance = 16>
__device__ __forceinline__ void add_across_rows(float (&values)[Count]) {
  const bool keeps_upper = (thread_index() & Distance) != 0;
#pragma unroll
  for (int i = 0; i < Half; ++i) {
    const float lower = values[i];
    const float upper = values[Half + i];
    values[i] = (keeps_upper ? upper : lower) +
                __shfl_xor_sync(whole_warp, keeps_upper ? lower : upper, Distance);
  }
  if constexpr (Distance > 4) add_across_rows<Count, Half / 2, Distance / 2>(values);
}

/// At most one of the tables is set. A block leaves one part in it for each sample that it visits.
struct totals_output {
  norms::part_table<norms::part_moments<float>> moments;
  norms::part_table<norms::part_sums<float>> sums;
  int offset = 0;     // of the warps' totals in the arena
  int each_warp = 0;  // in floats: the count of its cells in a packet, and then its columns
  int tiles_per_sample = 0, channels = 0;
};

/// What a warp keeps for each channel. A slope's `origin` is its norm's center, and only a slope
/// has the last two.
enum class totals_column { first_sum, second_sum, origin, gain, offset };

/// Wider blocks lack the registers for totals, and narrower ones the products to hide them behind.
/// For either, a pass of its own measures as fast.
inline constexpr int totals_channels = 32;

/// For a thread that has runs of `Run` channels.
template <int Channels, int Run>
class block_totals {
 public:
  __device__ __forceinline__ block_totals(const totals_output& out, const data_job& job,
                                          const block_work& work, const arena& memory, int warp)
      : out_(out), job_(job), work_(work), memory_(memory), warp_(warp) {}

  /// Every warp calls this before each box. It is true if the sample is a new one.
  __device__ __forceinline__ bool enter(int sample) {
    if (sample == sample_) return false;
    leave();
    sample_ = sample;
    count_ = 0;
#pragma unroll
    for (int i = 0; i < Channels / 2; ++i) held[i / (2 * Run)][i % (2 * Run)] = 0;
    __syncwarp();
    return true;
  }

  /// Joins the warps' totals for the current sample, if there is one, and writes the block's part.
  __device__ __forceinline__ void leave() {
    if (sample_ < 0 || (out_.moments.data == nullptr && out_.sums.data == nullptr)) return;
    if (thread_index() % warp_size == 0) *of_warp(warp_) = static_cast<float>(count_);
#pragma unroll
    for (int number = 0; number < Channels / (4 * Run); ++number) {
      add_across_rows(held[number]);
      const int first = thread_index() % warp_size / 4 * (Run / 4);
      float* const to = column(totals_column::first_sum) + first / Run * Channels +
                        (4 * number + thread_index() % 4) * Run + first % Run;
#pragma unroll
      for (int i = 0; i < Run / 4; ++i) to[i] = held[number][i];
    }
    meet(0);
    const int channel = work_.column_block * Channels + thread_index();
    if (thread_index() < Channels && channel < out_.channels) {
      // Which of the sample's tiles was this block's first.
      const int behind =
          sample_ * out_.tiles_per_sample + job_.blocks_of_kind - 1 - work_.first_tile;
      const int turn = job_.blocks_of_kind - 1 - behind % job_.blocks_of_kind;
      const index_t part = turn * job_.phase_sets.value() + work_.first_phase;
      if (out_.moments.data != nullptr) {
        out_.moments.at(sample_, channel, part) = joined_moments(thread_index());
      } else {
        out_.sums.at(sample_, channel, part) = joined_sums(thread_index());
      }
    }
    meet(1);
  }

  /// Counts the warp's rows that exist. If they are its first, returns the row whose
  /// values are to be the origins, and otherwise -1.
  __device__ __forceinline__ int count_rows(bool upper, bool lower) {
    constexpr unsigned one_lane_a_row = 0x11111111;
    const unsigned rows = (__ballot_sync(whole_warp, upper) & one_lane_a_row) |
                          (__ballot_sync(whole_warp, lower) & one_lane_a_row) << 1;
    const int origin_row = count_ == 0 ? __ffs(static_cast<int>(rows)) - 1 : -1;
    count_ += __popc(rows);
    return origin_row;
  }
  /// The number by which `count_rows` knows one of this thread's two rows.
  __device__ __forceinline__ static int row_number(int half) {
    return thread_index() % warp_size / 4 * 4 + half;
  }

  __device__ __forceinline__ float* column(totals_column which) const {
    return of_warp(warp_) + 4 + static_cast<int>(which) * Channels;
  }

  float held[Channels / (4 * Run)][2 * Run];  // each run's first sums, and then its second

 private:
  __device__ __forceinline__ float* of_warp(int warp) const {
    return memory_.at<float>(out_.offset) + warp * out_.each_warp;
  }

  __device__ __forceinline__ void meet(unsigned parity) const {
    arrive(memory_.address(writers_barrier));
    await_phase(memory_.address(writers_barrier), parity);
  }

  __device__ __forceinline__ norms::part_sums<float> joined_sums(int local_channel) const {
    norms::part_sums<float> all;
#pragma unroll 1
    for (int warp = 0; warp < 4 * job_.groups; ++warp) {
      const float* const own = of_warp(warp) + 4 + local_channel;
      all = {all.plain + own[0], all.weighted + own[Channels]};
    }
    return all;
  }

  /// By Chan's formula, so that one warp's origin cannot spoil the others' sums.
  __device__ __forceinline__ norms::part_moments<float> joined_moments(int local_channel) const {
    norms::part_moments<float> all;
#pragma unroll 1
    for (int warp = 0; warp < 4 * job_.groups; ++warp) {
      const float* const own = of_warp(warp) + 4 + local_channel;
      const float count = *of_warp(warp);
      if (count == 0) continue;
      const float offset = __fdividef(own[0], count);
      if (all.count == 0) all.origin = own[2 * Channels];
      const float gap = own[2 * Channels] - all.origin + offset - all.offset;
      const float share = __fdividef(count, all.count + count);
      all.squares += own[Channels] - own[0] * offset + gap * gap * all.count * share;
      all.offset += gap * share;
      all.count += count;
    }
    return all;
  }

  const totals_output& out_;
  const data_job& job_;
  const block_work& work_;
  arena memory_;
  int warp_;
  int sample_ = -1, count_ = 0;
};

}  // namespace gradkern::detail::gpu::wgmma
