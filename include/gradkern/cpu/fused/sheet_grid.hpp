// Cuts a block of cells into the sheets on which the norms' kernels work.
#pragma once

#include <algorithm>
#include <array>
#include <initializer_list>
#include <utility>

#include "gradkern/core/aligned_buffer.hpp"
#include "gradkern/core/callback.hpp"
#include "gradkern/cpu/blocks/copy.hpp"
#include "gradkern/cpu/norm/sheet.hpp"

namespace gradkern::detail::fused {

/// Where one sheet lies in its block: some channels of one sample, at a run of positions.
struct sheet_place {
  index_t sample;
  interval channels;
  spatial<index_t> first;
  index_t length;
  index_t earlier;  // the positions of the sample that came before
};

/// Serves several volumes of one size. The first decides whether channels or positions lie along
/// the vectors. A volume that lies otherwise, or holds another dtype, passes through a `buffer`.
template <class S, class Arch>
class sheet_grid {
  using strides = std::array<index_t, 5>;
  static constexpr index_t lanes = simd<S, Arch>::lanes;
  static constexpr index_t capacity = 16384 / sizeof(S);

 public:
  struct buffer {
    alignas(cache_line) S cells[capacity];
  };

  /// An absent volume has no data. The last that is present is the one to prefetch.
  template <class Lead, class... Others>
  explicit sheet_grid(const volume<Lead>& lead, const volume<Others>&... others)
      : samples_(lead.sizes[0]),
        channels_(lead.sizes[1]),
        extent_(lead.extent()),
        cold_(lead.strides) {
    find_run({lead.strides, others.strides...});
    ((cold_ = others.data != nullptr ? others.strides : cold_), ...);
    channel_lanes_ = channels_ > 1 ? lead.strides[1] == 1 : lead.strides[run_ + 2] != 1;
    const index_t columns = channel_lanes_ ? channels_ : extent_[run_];
    pitch_ = std::min(round_up(columns, lanes), capacity / (channel_lanes_ ? 16 : 2));
    rows_ = capacity / pitch_;
    // Sums leave the registers at the end of each walk, so walks are long unless a buffer forbids.
    if (suits(lead) && ((others.data == nullptr || suits(others)) && ...))
      rows_ = std::max<index_t>(rows_, channel_lanes_ ? 64 : 16);
  }

  [[gnu::noinline]] void for_each(callback<void(const sheet_place&)> visit) const {
    const index_t channels = channel_lanes_ ? pitch_ : rows_;
    spatial<index_t> step{1, 1, 1};
    step[run_] = channel_lanes_ ? rows_ : pitch_;
    sheet_place at{};
    auto& [d, h, w] = at.first;
    for (at.sample = 0; at.sample < samples_; ++at.sample) {
      for (index_t c = 0; c < channels_; c += channels) {
        at.channels = {c, std::min(c + channels, channels_)};
        at.earlier = 0;
        for (d = 0; d < extent_[0]; d += step[0]) {
          for (h = 0; h < extent_[1]; h += step[1]) {
            for (w = 0; w < extent_[2]; w += step[2]) {
              at.length = std::min(step[run_], extent_[run_] - at.first[run_]);
              visit(at);
              at.earlier += at.length;
            }
          }
        }
      }
    }
  }

  /// Down the columns it prefetches the next sheet, and along the rows the row after next.
  norms::sheet_shape shape(const sheet_place& at) const {
    constexpr index_t size = sizeof(S);
    const index_t channels = at.channels.size();
    if (!channel_lanes_) return {channels, at.length, norms::lines::rows, 2 * cold_[1] * size};
    const bool ends_run = run_ > 0 && at.first[run_] + at.length == extent_[run_];
    const index_t next = ends_run ? cold_[run_ + 1] : at.length * cold_[run_ + 2];
    return {at.length, channels, norms::lines::columns, next * size, cold_[run_ + 2] == channels};
  }

  /// A sheet of `v`: its own cells, or else a copy in `spare`.
  template <class U>
  auto read(const volume<U>& v, const sheet_place& at, buffer& spare) const {
    using result = norms::sheet<std::conditional_t<std::is_const_v<U>, const S, S>>;
    if constexpr (std::is_same_v<std::remove_const_t<U>, S>) {
      if (suits(v)) return result{start(v, at), v.strides[channel_lanes_ ? run_ + 2 : 1]};
    }
    copy_block<Arch>(part(v, at), as_volume({spare.cells, pitch_}, at));
    return result{spare.cells, pitch_};
  }

  /// Copies `cells` to `v`, unless they are its own.
  template <class U>
  void write(const norms::sheet<S>& cells, const volume<U>& v, const sheet_place& at) const {
    if (static_cast<void*>(cells.data) != start(v, at))
      copy_block<Arch>(as_volume(cells, at), part(v, at));
  }

 private:
  /// Whether the sheets of `v` need no buffer.
  template <class U>
  bool suits(const volume<U>& v) const {
    return std::is_same_v<std::remove_const_t<U>, S> &&
           (channel_lanes_ ? channels_ == 1 || v.strides[1] == 1
                           : extent_[run_] == 1 || v.strides[run_ + 2] == 1);
  }

  /// Merges into the run those axes that all volumes hold back to back. Strides of zero do.
  [[gnu::noinline]] void find_run(std::initializer_list<strides> all) {
    while (run_ > 0 && extent_[run_] == 1) --run_;
    for (std::size_t axis = run_; axis-- > 0;) {
      const auto continues_run = [&](const strides& s) {
        return s[axis + 2] == s[run_ + 2] * extent_[run_];
      };
      if (extent_[axis] > 1 && !std::ranges::all_of(all, continues_run)) return;
      extent_[run_] *= std::exchange(extent_[axis], 1);
    }
  }

  template <class U>
  static U* start(const volume<U>& v, const sheet_place& at) {
    return &v(at.sample, at.channels.begin, at.first[0], at.first[1], at.first[2]);
  }

  template <class U>
  volume<U> part(const volume<U>& v, const sheet_place& at) const {
    return {start(v, at),
            {1, at.channels.size(), 1, 1, at.length},
            {0, v.strides[1], 0, 0, v.strides[run_ + 2]}};
  }

  volume<S> as_volume(const norms::sheet<S>& cells, const sheet_place& at) const {
    return {cells.data,
            {1, at.channels.size(), 1, 1, at.length},
            {0, channel_lanes_ ? 1 : cells.pitch, 0, 0, channel_lanes_ ? cells.pitch : 1}};
  }

  index_t samples_, channels_;
  spatial<index_t> extent_;
  std::size_t run_ = 2;  // the spatial axis along which a sheet lies
  strides cold_;
  bool channel_lanes_;
  index_t pitch_;  // of a buffer, and so the most columns in a sheet
  index_t rows_;
};

}  // namespace gradkern::detail::fused
