// A tensor that TMA cannot read, such as a channels-first one, is first copied to scratch memory in
// channels-last order. A channels-first target may take the same way back.
#pragma once

#include <optional>

#include "gradkern/cuda/conv/wgmma/patch_source.cuh"

namespace gradkern::detail::gpu::wgmma {

/// The digits of a thread's number, from the lowest: a few neighbouring packets of channels,
/// the runs of positions, and the rest of the channels. So both reads and writes fill sectors.
struct staging_digits {
  divisor few, runs, others;
  divisor width, height;
  index_t packets = 0, threads = 0;
};

/// Copies `tensor` to `cells`, or with `Back` the other way. A thread transposes
/// `Run` positions of one packet of channels in its registers. A run of more than one needs
/// contiguous positions that hold packets.
template <class Bits, int Run, bool Back>
__global__ void copy_channels_last(const __grid_constant__ strided<Bits> tensor,
                                   packet<Bits>* cells,
                                   const __grid_constant__ staging_digits digits) {
  constexpr int lanes = packet_size<Bits>;
  for (index_t i = grid_index(); i < digits.threads; i += grid_size()) {
    index_t rest = i;
    index_t number = digits.few.peel(rest);
    index_t d = digits.runs.peel(rest) * Run;
    number += digits.others.peel(rest) * digits.few.value();
    if (number >= digits.packets) continue;
    packet<Bits>* const own =
        cells + (rest * digits.runs.value() * Run + d) * digits.packets + number;
    const index_t w = digits.width.peel(d);
    const index_t h = digits.height.peel(d);
    Bits* const first = tensor.at(rest, number * lanes, d, h, w);
    const index_t channels = tensor.sizes[1] - number * lanes;
    packet<Bits, Run> by_channel[lanes]{};
    packet<Bits> by_position[Run];
    if constexpr (!Back) {
#pragma unroll
      for (int c = 0; c < lanes; ++c) {
        if (c < channels) by_channel[c] = load_packet<Run>(first + c * tensor.strides[1]);
      }
#pragma unroll
      for (int j = 0; j < lanes * Run; ++j)
        by_position[j / lanes][j % lanes] = by_channel[j % lanes][j / lanes];
#pragma unroll
      for (int p = 0; p < Run; ++p) own[p * digits.packets] = by_position[p];
    } else {
#pragma unroll
      for (int p = 0; p < Run; ++p) by_position[p] = own[p * digits.packets];
#pragma unroll
      for (int j = 0; j < lanes * Run; ++j)
        by_channel[j / Run][j % Run] = by_position[j % Run][j / Run];
#pragma unroll
      for (int c = 0; c < lanes; ++c) {
        if (c < channels) store_packet(first + c * tensor.strides[1], by_channel[c]);
      }
    }
  }
}

/// A dense channels-last tensor of these sizes, whose cells are padded to a multiple of `unit`.
template <class T>
volume<T> padded_cells(T* data, const std::array<index_t, 5>& sizes, index_t unit) {
  const auto [n, channels, d, h, w] = sizes;
  const index_t cell = round_up(channels, unit);
  return {data, sizes, {d * h * w * cell, 1, h * w * cell, w * cell, cell}};
}

/// `v` with all its positions along the width, if they are evenly spaced.
template <class T>
std::optional<volume<T>> in_one_row(const volume<T>& v) {
  volume<T> row{v.data, {v.sizes[0], v.sizes[1], 1, 1, 1}, {v.strides[0], v.strides[1]}};
  for (std::size_t axis = 4; axis >= 2; row.sizes[4] *= v.sizes[axis--]) {
    if (row.sizes[4] == 1) row.strides[4] = v.strides[axis];
    if (v.sizes[axis] > 1 && v.strides[axis] != row.sizes[4] * row.strides[4]) return std::nullopt;
  }
  return row;
}

/// A copy of a tensor in scratch memory, if it is `wanted`. `T` is const for an input.
template <class T>
class channels_last_copy {
  using bits = std::conditional_t<sizeof(T) == 2, std::uint16_t, std::uint32_t>;
  static constexpr bool back = !std::is_const_v<T>;
  static constexpr int lanes = packet_size<T>;

 public:
  channels_last_copy(const volume<T>& tensor, bool wanted, scratch_layout& layout)
      : tensor_(tensor),
        packets_(ceil_div(tensor.sizes[1], lanes)),
        cells_(layout.reserve<packet<bits>>(wanted ? tensor.sizes[0] * tensor.positions() * packets_
                                                   : 0)) {}

  volume<T> in(const queue& q) const {
    return padded_cells(reinterpret_cast<T*>(q(cells_)), tensor_.sizes, lanes);
  }

  /// Fills an input's copy, or an output from its copy.
  void transfer(const queue& q) const {
    const volume<bits> tensor{
        reinterpret_cast<bits*>(const_cast<std::remove_const_t<T>*>(tensor_.data)), tensor_.sizes,
        tensor_.strides};
    const bool in_runs = holds_runs();
    const index_t runs = tensor.positions() / (in_runs ? lanes : 1);
    const index_t few = even_piece(packets_, 4, packets_ > 1 ? 2 : 1);
    const index_t others = ceil_div(packets_, few);
    const staging_digits digits{few,
                                runs,
                                others,
                                tensor.sizes[4],
                                tensor.sizes[3],
                                packets_,
                                tensor.sizes[0] * runs * few * others};
    q.launch(in_runs ? copy_channels_last<bits, lanes, back> : copy_channels_last<bits, 1, back>,
             strided_launch(digits.threads), tensor, q(cells_), digits);
  }

 private:
  bool holds_runs() const {
    const auto row = in_one_row(tensor_);
    return row && holds_packets(*row, 4);
  }

  volume<T> tensor_;
  index_t packets_;  // of one position
  slot<packet<bits>> cells_;
};

/// An input as TMA can read it.
template <class T>
class staged_input {
 public:
  staged_input(const volume<const T>& given, scratch_layout& layout)
      : given_(given), copy_(given, !suits_tma(given), layout) {}

  /// Calls `use` with the tensor or its copy. A workspace is sized without pointers, so the copy of
  /// a tensor that is only misaligned comes from the pool.
  template <class Use>
  void with_tensor(const queue& q, const Use& use) const {
    const auto use_copy = [&](const channels_last_copy<const T>& copy, const queue& memory) {
      copy.transfer(memory);
      use(copy.in(memory));
    };
    if (!suits_tma(given_)) return use_copy(copy_, q);
    if (is_aligned(given_.data)) return use(given_);
    scratch_layout layout;
    const channels_last_copy<const T> own(given_, true, layout);
    enqueue(q.operation(), cuda{.stream = q.stream()}, layout,
            [&](const queue& pooled) { use_copy(own, pooled); });
  }

 private:
  volume<const T> given_;
  channels_last_copy<const T> copy_;
};

}  // namespace gradkern::detail::gpu::wgmma
