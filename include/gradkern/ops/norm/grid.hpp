// The cells of a norm's tensors, as samples x channels x positions.
//
// No norm cares where a position lies. So the axes that number the positions are sorted by their
// strides, and merged where every tensor allows it. A dense tensor is left with one such axis, or
// with two if it is channels-first and its samples count as positions.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdlib>
#include <optional>

#include "gradkern/core/shape.hpp"

namespace gradkern::detail::norms {

/// The tensors that share a grid. `of_out` is y or dx. The moments are among them only where each
/// position has its own.
enum operand_number : std::size_t { of_x, of_residual, of_dy, of_out, of_dresidual, of_moments };
inline constexpr std::size_t operand_count = 6;

/// A stride or an offset for each operand.
using offsets = std::array<index_t, operand_count>;

struct grid_axis {
  index_t size = 1;
  offsets strides{};
};

/// What becomes of a tensor's first two axes.
enum class leading_axes {
  samples_and_channels,
  channels_only,  ///< the samples count as positions
  neither,        ///< for an activation, which has no use for channels
};

struct cell_grid {
  using operand_strides = std::array<std::optional<shape>, operand_count>;

  cell_grid() = default;
  [[gnu::noinline]] cell_grid(const shape& sizes, const operand_strides& strides,
                              leading_axes leading) {
    for (std::size_t k = 0; k < operand_count; ++k) has[k] = strides[k].has_value();
    const auto axis_at = [&](int a) {
      grid_axis axis{sizes[a]};
      for (std::size_t k = 0; k < operand_count; ++k) {
        if (has[k] && sizes[a] > 1 && sizes.count() > 0) axis.strides[k] = (*strides[k])[a];
      }
      return axis;
    };
    for (int a = 0; a < sizes.rank(); ++a) {
      if (a == 0 && leading == leading_axes::samples_and_channels) {
        samples = axis_at(a);
      } else if (a == 1 && leading != leading_axes::neither) {
        channels = axis_at(a);
      } else if (sizes[a] != 1) {
        insert_sorted(axis_at(a));
      }
    }
    merge_axes();
    // Short rows, as a slice of channels has, are best walked as channels are.
    if (leading == leading_axes::neither && rank > 1 && axes[0].size <= 512 && axes[0].size > 0) {
      channels = axes[0];
      std::rotate(axes.begin(), axes.begin() + 1, axes.begin() + rank--);
    }
  }

  index_t positions() const {
    index_t count = 1;
    for (std::size_t a = 0; a < rank; ++a) count *= axes[a].size;
    return count;
  }
  index_t cells() const { return samples.size * channels.size * positions(); }

  offsets locate(index_t sample, index_t channel, index_t position) const {
    offsets at{};
    const auto advance = [&](const grid_axis& axis, index_t steps) {
      for (std::size_t k = 0; k < operand_count; ++k) at[k] += steps * axis.strides[k];
    };
    advance(samples, sample);
    advance(channels, channel);
    for (std::size_t a = 0; a + 1 < rank; position /= axes[a++].size) {
      advance(axes[a], position % axes[a].size);
    }
    advance(axes[rank - 1], position);
    return at;
  }

  /// Whether vectors should run across the channels and not along the positions. They should if a
  /// tensor is channels-last with at least `least` channels, or the rows of positions are shorter.
  bool favours_channels(index_t least) const {
    const bool any_last =
        std::any_of(channels.strides.begin(), channels.strides.begin() + of_moments,
                    [](index_t stride) { return stride == 1; });
    return (any_last && channels.size >= least) || axes[0].size < std::min(channels.size, least);
  }

  grid_axis samples;
  grid_axis channels;
  std::array<grid_axis, max_rank> axes{};  // of the positions, innermost first
  std::size_t rank = 0;                    // how many of `axes` count: at least one
  std::array<bool, operand_count> has{};

 private:
  void insert_sorted(const grid_axis& axis) {
    const std::size_t key = has[of_out] ? of_out : of_x;
    std::size_t at = rank++;
    for (; at > 0 && std::abs(axes[at - 1].strides[key]) > std::abs(axis.strides[key]); --at) {
      axes[at] = axes[at - 1];
    }
    axes[at] = axis;
  }

  void merge_axes() {
    std::size_t last = 0;
    for (std::size_t a = 1; a < rank; ++a) {
      const bool continues = std::equal(
          axes[a].strides.begin(), axes[a].strides.end(), axes[last].strides.begin(),
          [&](index_t outer, index_t inner) { return outer == inner * axes[last].size; });
      if (continues) {
        axes[last].size *= axes[a].size;
      } else {
        axes[++last] = axes[a];
      }
    }
    rank = last + 1;
  }
};

}  // namespace gradkern::detail::norms
