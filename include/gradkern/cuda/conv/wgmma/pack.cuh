// Packs a data pass's weights into the very bytes that its blocks copy to shared memory, in the
// order in which they multiply them:
//
//   [block of columns][phase][chunk][tap][step][octet of columns][half of a step][column]
//
// The last level is a packet of source channels.
#pragma once

#include "gradkern/cuda/conv/wgmma/data_program.cuh"
#include "gradkern/cuda/conv/wgmma/tap_fold.cuh"

namespace gradkern::detail::gpu::wgmma {

inline constexpr int longest_run = 8;

/// The neighbouring channels that one thread holds the sums of, and stores as a packet.
GRADKERN_HOST_DEVICE constexpr int run_length(int element_bytes, int channels) {
  return element_bytes == 2 && channels % 32 == 0 ? longest_run : 4;
}

/// Of each 8 columns, `wgmma` gives a thread two. So the columns are permuted to make its
/// channels neighbours.
GRADKERN_HOST_DEVICE constexpr int channel_of_column(int column, int run) {
  const int within = column % (4 * run);
  return column - within + within % 8 / 2 * run + within / 8 * 2 + within % 2;
}

template <class T>
struct pack_job {
  strided<const T> weights;  // by target channel, source channel and tap
  fold_digits fold;
  index_t stack_step = 0;  // from the tap of one set of stacked columns to that of the next
  divisor taps, steps, chunk_steps, octets, channels;  // the last two are of one block
  int packets = 0;
  bool taps_inside = false;  // whether neighbouring threads take neighbouring taps
  bool in_packets = false, folds = false;
  tap_entry tap_entries[max_taps];
};

inline constexpr int pack_threads = 256;

template <class T>
__global__ void __launch_bounds__(pack_threads)
    pack_weights(const __grid_constant__ pack_job<T> job, packet<T>* packed) {
  admit_next_kernel();
  // Arguments are slow to read where a warp's lanes want different ones.
  __shared__ tap_entry tap_entries[max_taps];
  if (thread_index() < job.taps.value())
    tap_entries[thread_index()] = job.tap_entries[thread_index()];
  __syncthreads();
  if (grid_index() >= job.packets) return;
  int rest = static_cast<int>(grid_index());
  int number = job.taps_inside ? job.taps.peel(rest) : 0;
  const int within = rest % 16;
  rest /= 16;
  const int octet = job.octets.peel(rest);
  const int step = job.steps.peel(rest);
  if (!job.taps_inside) number = job.taps.peel(rest);
  const int block = rest;

  const tap_entry tap = tap_entries[number];
  const auto channels = static_cast<int>(job.channels.value());
  int stack = 8 * octet + within % 8;
  const int column = job.channels.peel(stack);
  const int target =
      block * channels + (run_length(sizeof(T), channels) == 8 ? channel_of_column(column, 8)
                                                               : channel_of_column(column, 4));
  const int source = (2 * step + within / 8) * packet_size<T>;
  packet<T> values{};
  if (target < job.weights.sizes[0] && source < job.fold.channels) {
    const T* const from = job.weights.at(target, 0, tap.index[0], tap.index[1], tap.index[2]) +
                          stack * job.stack_step;
    if (job.in_packets) {
      values = load_packet<packet_size<T>>(from + source);
    } else if (!job.folds) {
#pragma unroll
      for (int i = 0; i < packet_size<T>; ++i) {
        if (source + i < job.fold.channels) values[i] = from[(source + i) * job.weights.strides[1]];
      }
    } else {
#pragma unroll
      for (int i = 0; i < packet_size<T>; ++i) {
        const auto [channel, h, w] = job.fold.of(source + i);
        if (source + i < job.fold.channels)
          values[i] = from[channel * job.weights.strides[1] + h * job.weights.strides[3] +
                           w * job.weights.strides[4]];
      }
    }
  }
  if constexpr (std::is_same_v<T, float>) {
    for (float& value : values.values) value = round_tf32(value);
  }

  const auto steps = static_cast<int>(job.steps.value());
  const auto whole_chunk = static_cast<int>(job.chunk_steps.value());
  const int chunk_start = job.chunk_steps.quotient(step) * whole_chunk;
  const int place = (block * static_cast<int>(job.taps.value()) + tap.first_of_phase) * steps +
                    chunk_start * tap.taps_of_phase +
                    (number - tap.first_of_phase) * min(whole_chunk, steps - chunk_start) + step -
                    chunk_start;
  packed[(place * job.octets.value() + octet) * 16 + within] = values;
}

inline index_t packed_bytes(const layer_outline& o, const data_tiling& tiling) {
  return index_t{tiling.column_blocks(o)} * tiling.all_taps(o) * data_tiling::steps(o) *
         tiling.step_weight_bytes();
}

template <class T>
void launch_pack(const queue& q, const conv_data_problem<T>& p, const layer_outline& o,
                 const data_tiling& tiling, const std::vector<tap_entry>& taps, void* packed) {
  const bool forward = p.way == direction::forward;
  const tap_fold<T> fold(p);
  volume<const T> weights = p.weights;
  if (!forward) {
    std::swap(weights.sizes[0], weights.sizes[1]);
    std::swap(weights.strides[0], weights.strides[1]);
  }
  const bool has_unit_channels =
      std::abs(weights.strides[0]) == 1 || std::abs(weights.strides[1]) == 1;
  pack_job<T> job{.weights = weights,
                  .fold = fold.digits(),
                  .stack_step = tiling.march == no_axis
                                    ? 0
                                    : weights.strides[tiling.march + 1] * (forward ? -1 : 1),
                  .taps = std::max(tiling.all_taps(o), 1),
                  .steps = data_tiling::steps(o),
                  .chunk_steps = tiling.chunk_steps(),
                  .octets = tiling.variant().columns / 8,
                  .channels = tiling.variant().channels(),
                  .packets = static_cast<int>(packed_bytes(o, tiling) / 16),
                  .taps_inside = !has_unit_channels,
                  .in_packets = !fold.folds() && holds_packets(weights, 1),
                  .folds = fold.folds(),
                  .tap_entries = {}};
  std::ranges::copy(taps, job.tap_entries);
  q.launch(pack_weights<T>, {ceil_div(job.packets, pack_threads), pack_threads}, job,
           static_cast<packet<T>*>(packed));
}

}  // namespace gradkern::detail::gpu::wgmma
