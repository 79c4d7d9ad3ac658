// Clears dx, and adds gradients to it by position.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "gradkern/core/dtype.hpp"
#include "gradkern/cpu/pool/geometry.hpp"

namespace gradkern::detail::pooling {

/// Zeros a box of `v`, in runs that are as long as its strides allow.
template <class T>
void clear(const volume<T>& v, const tile& box) {
  struct loop {
    index_t count, step;
  };
  std::array<loop, 4> loops{{{box.cells[2].size(), v.strides[4]},
                             {box.cells[1].size(), v.strides[3]},
                             {box.cells[0].size(), v.strides[2]},
                             {box.channels.size(), v.strides[1]}}};
  if (std::any_of(loops.begin(), loops.end(), [](loop l) { return l.count == 0; })) return;
  if (v.strides[1] == 1) std::rotate(loops.begin(), loops.begin() + 3, loops.end());
  loop& run = loops[0];
  for (loop* next = &loops[1]; next != loops.data() + loops.size(); ++next) {
    if (run.count > 1 && next->step != run.count * run.step) continue;
    run = {run.count * next->count, run.count > 1 ? run.step : next->step};
    next->count = 1;
  }
  T* first =
      &v(box.n, box.channels.begin, box.cells[0].begin, box.cells[1].begin, box.cells[2].begin);
  for (index_t k = 0; k < loops[3].count; ++k) {
    for (index_t j = 0; j < loops[2].count; ++j) {
      for (index_t i = 0; i < loops[1].count; ++i) {
        T* start = first + k * loops[3].step + j * loops[2].step + i * loops[1].step;
        if (run.step == 1) {
          std::fill_n(start, run.count, T{});
        } else {
          for (index_t cell = 0; cell < run.count; ++cell) start[cell * run.step] = T{};
        }
      }
    }
  }
}

/// Some channels of one sample of dx, which one thread owns. Their cells are cleared just ahead of
/// the additions, so that they are still in cache when those arrive.
template <class T>
class gradient_block {
 public:
  gradient_block(const volume<T>& dx, index_t n, interval channels)
      : dx_(dx), n_(n), channels_(channels), step_(position_step(dx)) {}

  /// For each `i` below `count`, adds `dy[i * dy_step]` at `position_of(i)` in channel
  /// `c + i * channel_step`. A position outside the volume is passed over.
  template <class PositionOf>
  GRADKERN_INLINE void add(index_t c, index_t channel_step, index_t count, const T* dy,
                           index_t dy_step, const PositionOf& position_of) {
    T* const channel = dx_.data + dx_.offset(n_, c, 0, 0, 0);
    const index_t pitch = channel_step * dx_.strides[1];
    const index_t step = step_;
    auto ready = static_cast<std::uint64_t>(step != 0 ? cleared_ : 0);
    for (index_t i = 0; i < count; ++i) {
      const index_t position = position_of(i);
      if (static_cast<std::uint64_t>(position) < ready) [[likely]] {
        add_to(channel[i * pitch + position * step], dy[i * dy_step]);
      } else {
        add_with_care(channel + i * pitch, position, dy[i * dy_step]);
        ready = static_cast<std::uint64_t>(step != 0 ? cleared_ : 0);
      }
    }
  }

  /// Clears what no addition has reached.
  void finish() { clear_until(dx_.positions()); }

 private:
  /// How far clearing runs ahead, in elements.
  static constexpr index_t lead = 2048;

  /// The stride from each position to the next, or 0 if there is no single one.
  static index_t position_step(const volume<T>& v) {
    const index_t step = v.positions() > 1 ? offset_of_position(v, 1) : 1;
    const auto follows = [&](std::size_t axis, index_t positions) {
      return v.sizes[axis] == 1 ||
             (v.strides[axis] % positions == 0 && v.strides[axis] / positions == step);
    };
    return follows(3, v.sizes[4]) && follows(2, v.sizes[3] * v.sizes[4]) ? step : 0;
  }

  static void add_to(T& cell, T gradient) { cell = narrow<T>(widen(cell) + widen(gradient)); }

  [[gnu::noinline, gnu::cold]] void add_with_care(T* channel, index_t position, T gradient) {
    if (position < 0 || position >= dx_.positions()) return;
    if (position >= cleared_) clear_until(position + 1 + lead / channels_.size());
    add_to(channel[offset_of_position(dx_, position)], gradient);
  }

  /// Clears whole rows, at least up to position `end`.
  [[gnu::noinline]] void clear_until(index_t end) {
    const auto [depth, height, width] = dx_.extent();
    const index_t rows = std::min(ceil_div(end, width), depth * height);
    for (index_t row = cleared_ / width; row < rows;) {
      const index_t d = row / height;
      const interval part = intersect({row - d * height, rows - d * height}, {0, height});
      clear(dx_, {n_, channels_, {{{d, d + 1}, part, {0, width}}}});
      row += part.size();
    }
    cleared_ = rows * width;
  }

  volume<T> dx_;
  index_t n_;
  interval channels_;
  index_t step_;
  index_t cleared_ = 0;  // positions
};

}  // namespace gradkern::detail::pooling
