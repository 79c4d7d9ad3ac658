// Decides where a backward pass keeps its sums: in dx, or in scratch. A band is a range of
// positions whose sums are kept at one time. In scratch it takes up to four times the L2 cache for
// each thread.
#pragma once

#include <algorithm>
#include <optional>
#include <type_traits>

#include "gradkern/cpu/pool/gradient.hpp"
#include "gradkern/cpu/scratch.hpp"
#include "gradkern/cpu/strided.hpp"

namespace gradkern::detail::pooling {

/// Gradients add up in dx itself if it holds accumulators, and one stride leads through its
/// positions. Otherwise they add up in scratch memory, a band of positions at a time, and each sum
/// is rounded once on its way to dx.
template <class T, class Arch>
class gradient_bands {
  using scalar = accumulator_t<T>;
  static constexpr index_t lanes = simd<T, Arch>::lanes;

 public:
  /// For blocks of at most `block` channels.
  gradient_bands(const volume<T>& dx, index_t block, int workers, scratch_layout& layout)
      : dx_(dx), row_(as_one_row(dx)), band_limit_(dx.positions()) {
    if (in_place(dx)) return;
    band_limit_ =
        std::min(band_limit_, std::max<index_t>(band_bytes / index_t{sizeof(scalar)} / block, 1));
    slot_ = layout.reserve<scalar>(band_limit_ * block, workers);
  }

  static bool in_place(const volume<T>& dx) {
    return std::is_same_v<T, scalar> && as_one_row(dx).has_value();
  }

  /// Whether a volume takes more than one band.
  bool has_several_bands() const { return band_limit_ < dx_.positions(); }

  /// Calls `add(sums)` for each band of a block. It must add all gradients that fall in that band.
  template <class Add>
  void for_each(index_t n, interval channels, const scratch& memory, int worker,
                const Add& add) const {
    if constexpr (std::is_same_v<T, scalar>) {
      if (row_) {
        return add(gradient_sums<T>{&dx_(n, channels.begin, 0, 0, 0),
                                    channels,
                                    {0, dx_.positions()},
                                    dx_.strides[1],
                                    row_->strides[4],
                                    &dx_});
      }
    }
    for (interval band = band_from(0); !band.empty(); band = band_from(band.end)) {
      const gradient_sums<T> sums{memory(slot_, worker),
                                  channels,
                                  band,
                                  channels_innermost() ? 1 : band.size(),
                                  channels_innermost() ? channels.size() : 1,
                                  nullptr};
      std::fill_n(sums.first, channels.size() * band.size(), scalar{0});
      add(sums);
      flush(n, sums);
    }
  }

 private:
  /// Windows that reach into two bands are visited twice, so bands are large.
  static constexpr index_t band_bytes = 4 * arch_traits<Arch>::l2_bytes;

  bool channels_innermost() const { return dx_.strides[1] == 1 && dx_.sizes[1] >= 4; }

  /// A band is a box: whole planes, or whole rows of one plane, or a part of one row.
  interval band_from(index_t begin) const {
    const index_t row = dx_.sizes[4];
    const index_t plane = dx_.sizes[3] * row;
    const index_t unit = band_limit_ >= plane ? plane : band_limit_ >= row ? row : 1;
    const index_t within = band_limit_ >= plane ? dx_.positions()
                           : band_limit_ >= row ? plane
                                                : row;
    return {begin, std::min({begin + band_limit_ / unit * unit, round_up(begin + 1, within),
                             dx_.positions()})};
  }

  /// Rounds the sums of a band into dx.
  void flush(index_t n, const gradient_sums<T>& sums) const {
    const volume<T> dx = row_.value_or(dx_);
    const interval channels = sums.channels;
    index_t position = sums.band.begin;
    for_each_row(dx, sums.band, [&](index_t d, index_t h, interval cells) {
      const bool inside = channels_innermost();
      for (index_t i = 0; i < (inside ? cells : channels).size(); ++i) {
        const index_t c = channels.begin + (inside ? 0 : i);
        const index_t w = inside ? i : 0;
        narrow_run(sums.cell(c, position + w), (inside ? channels : cells).size(),
                   &dx(n, c, d, h, cells.begin + w), inside ? 1 : dx.strides[4]);
      }
      position += cells.size();
    });
  }

  static void narrow_run(const scalar* from, index_t count, T* to, index_t step) {
    for (index_t i = 0; i < count; i += lanes) {
      const index_t part = std::min(lanes, count - i);
      strip<T, Arch>(step, part).store(to + i * step, strip<scalar, Arch>(1, part).load(from + i));
    }
  }

  volume<T> dx_;
  std::optional<volume<T>> row_;
  index_t band_limit_;  // positions in a band, at most
  slot<scalar> slot_;
};

/// The outputs whose windows reach into a band.
inline spatial<interval> outputs_over(const window_grid& g, interval band) {
  spatial<interval> outputs;
  index_t first = band.begin;
  index_t last = band.end - 1;
  for (std::size_t a = 3; a-- > 0; first /= g.in[a], last /= g.in[a]) {
    const interval cells{first % g.in[a], last % g.in[a] + 1};
    // Along an axis that the band covers, take even the windows that lie wholly in the padding.
    // Their tiles may be the ones that clear some cells of dx.
    outputs[a] =
        cells.size() == g.in[a] ? interval{0, g.out[a]} : outputs_over(g.axes[a], cells, g.out[a]);
  }
  return outputs;
}

}  // namespace gradkern::detail::pooling
