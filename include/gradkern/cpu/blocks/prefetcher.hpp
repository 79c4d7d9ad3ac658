// Prefetches the memory of an engine's next step, a few cache lines at a time, from inside a
// micro-kernel.
//
// Packing and transforms wait on memory, while products work in cache. Issuing the next step's
// loads during the products overlaps the two. An engine calls `add` for each block that it will
// need and then `spread_over`, and the micro-kernel calls `step` once for each tile.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "gradkern/core/aligned_buffer.hpp"
#include "gradkern/core/window.hpp"
#include "gradkern/cpu/blocks/loops.hpp"
#include "gradkern/cpu/intrinsics.hpp"

namespace gradkern::detail {

class prefetcher {
 public:
  /// Queues the cells of `v`. This is only a hint: a volume with short rows is dropped, and so is
  /// any that finds the queue full.
  template <class T>
  [[gnu::noinline]] void add(const volume<T>& v) {
    if (v.size() > 0) add_region(v.data, copy_loops(v.sizes, v.strides, v.strides), sizeof(T));
  }

  /// Like `add`, but takes short rows too, such as one group's channels in channels-last. It walks
  /// across those, one line of each at a time.
  template <class T>
  [[gnu::noinline]] void add_any(const volume<T>& v) {
    if (v.size() == 0) return;
    constexpr index_t element = sizeof(T);
    std::array<loop, 5> loops = copy_loops(v.sizes, v.strides, v.strides);
    const index_t bytes = loops[0].count * element;
    const index_t pitch = loops[1].from * element;
    if (loops[0].from != 1 || bytes >= long_row || pitch < line || loops[1].count < 8)
      return add_region(v.data, loops, element);
    const bool straddles = pitch % line != 0 && bytes > line;
    loops[0] = loops[1];
    loops[1] = {ceil_div(bytes, line) + (straddles ? 1 : 0), line / element};
    queue(v.data, loops, element);
  }

  /// Queues `rows` arrays of `count` elements that lie `pitch` apart.
  template <class T>
  void add(const T* data, index_t count, index_t rows = 1, index_t pitch = 0) {
    add_region(data, {{{count, 1}, {rows, pitch}}}, sizeof(T));
  }

  void clear() {
    count_ = current_ = 0;
    lines_ = left_ = 0;
  }

  /// More lines at once wait for a free miss buffer.
  static constexpr index_t short_burst = 32;
  /// That wait is still shorter than those of a long tile that reads cold lines one by one.
  static constexpr index_t long_burst = 128;

  /// Shares what is queued among this many calls of `step`.
  void spread_over(index_t steps, index_t max_burst = short_burst) {
    burst_ = std::min(ceil_div(lines_, std::max<index_t>(steps, 1)), max_burst);
  }

  [[gnu::noinline]] void step() {
    for (index_t wanted = burst_; wanted > 0;) {
      if (left_ == 0 && !next_row()) {
        burst_ = 0;
        return;
      }
      const index_t lines = std::min(wanted, left_);
      const std::uintptr_t end = at_ + static_cast<std::uintptr_t>(lines) * step_;
      for (std::uintptr_t address = at_; address != end; address += step_) prefetch(address);
      at_ = end;
      left_ -= lines;
      wanted -= lines;
    }
  }

 private:
  static constexpr index_t line = cache_line;
  static constexpr index_t long_row = 8 * line;

  struct walk {
    index_t count;
    index_t pitch;
    index_t taken;
  };

  /// A queued block: rows of `count` cells that lie `pitch` apart, at the addresses that `loops`
  /// visit.
  struct region {
    index_t address;
    index_t count;
    index_t pitch;
    std::array<walk, 4> loops;
  };

  [[gnu::noinline]] void add_region(const void* data, const std::array<loop, 5>& loops,
                                    index_t element) {
    const index_t pitch = loops[0].from * element;
    // Walking short rows costs more than fetching them early saves.
    if (pitch <= line && loops[0].count * pitch >= long_row) queue(data, loops, element);
  }

  [[gnu::noinline]] void queue(const void* data, const std::array<loop, 5>& loops,
                               index_t element) {
    if (count_ == regions_.size()) return;
    region& next = regions_[count_++];
    next.address = static_cast<index_t>(reinterpret_cast<std::uintptr_t>(data));
    next.count = loops[0].count;
    next.pitch = loops[0].from * element;
    index_t lines = next.count * std::min(next.pitch, line) / line + 1;
    for (std::size_t i = 0; i < 4; ++i) {
      next.loops[i] = {loops[i + 1].count, loops[i + 1].from * element, 0};
      lines *= loops[i + 1].count;
    }
    lines_ += lines;
  }

  bool next_row() {
    if (current_ == count_) return false;
    region& r = regions_[current_];
    at_ = static_cast<std::uintptr_t>(r.address);
    step_ = static_cast<std::uintptr_t>(std::max(r.pitch, line));
    left_ =
        r.pitch > line ? r.count : ((r.address & (line - 1)) + r.count * r.pitch + line - 1) / line;
    for (walk& l : r.loops) {
      r.address += l.pitch;
      if (++l.taken < l.count) return true;
      r.address -= l.count * l.pitch;
      l.taken = 0;
    }
    ++current_;
    return true;
  }

  std::array<region, 12> regions_;
  std::size_t count_ = 0;
  std::size_t current_ = 0;
  index_t lines_ = 0;
  index_t burst_ = 0;
  std::uintptr_t at_ = 0;
  std::uintptr_t step_ = 0;
  index_t left_ = 0;  // lines of the current row
};

}  // namespace gradkern::detail
