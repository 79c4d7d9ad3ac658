// Walks a depthwise layer row by row, with channels on the lanes.
#pragma once

#include <algorithm>

#include "gradkern/cpu/conv/depthwise/schedule.hpp"
#include "gradkern/cpu/conv/pass.hpp"

namespace gradkern::detail {

/// Cuts a pass into blocks of channels and boxes, and a box into the lines that `slide` takes. The
/// data pass and the weight gradient share it: the *output* is the target of one and dy of the
/// other. There must be at least a vector of channels. Channels-last tensors are used in place, and
/// others pass through scratch memory a box at a time. That memory holds `T`, so a 16-bit pass can
/// have no prologue and no epilogue hook.
template <class T, class Arch>
class depthwise_rows {
  static constexpr index_t lanes = simd<T, Arch>::lanes;
  static constexpr index_t box_budget = l2_elements<T, Arch>(&l2_shares::box);
  /// A block that is copied aims to fit its whole planes this many times into `box_budget`.
  static constexpr index_t copied_blocks_in_budget = 4;
  /// Channels that are used in place are not cut into blocks of fewer pairs of vectors.
  static constexpr index_t min_pairs_in_place = 4;
  /// The positions of a box that is used in place: the most, and so few that it need not fit cache.
  static constexpr index_t max_box_positions = 4096, small_box_positions = 64;

 public:
  /// Cuts enough boxes to keep `threads` busy.
  depthwise_rows(const window& win, direction way, const source_volume<T>& source,
                 const source_volume<T>& output, int threads)
      : win_(win),
        way_(way),
        source_(source),
        pairs_(source.raw.sizes[1] / (2 * lanes)),
        packs_(source.raw.strides[1] != 1 || source.prologue != nullptr),
        stages_(output.raw.strides[1] != 1 || output.prologue != nullptr),
        exceeds_l3_(!packs_ && !stages_ &&
                    source.raw.size() + output.raw.size() >
                        arch_traits<Arch>::l3_bytes / index_t{sizeof(T)}) {
    const bool copies = packs_ || stages_;
    // In place, memory streams best with all channels of a position together, so the channels are
    // cut only until the source rows under one output row fit in cache. A transposing copy is
    // fastest on whole planes, so there they are cut further, down to a pair of vectors.
    const index_t per_channel =
        copies ? copied_blocks_in_budget * (source.raw.positions() + output.raw.positions())
               : capped_product(win.taps() / win.axes[2].kernel,
                                source.raw.sizes[4] + win.axes[2].kernel);
    blocks =
        std::clamp<index_t>(ceil_div(capped_product(source.raw.sizes[1], per_channel), box_budget),
                            1, std::max<index_t>(copies ? pairs_ : pairs_ / min_pairs_in_place, 1));
    widest = std::max(std::min(ceil_div(pairs_, blocks) * 2 * lanes, source.raw.sizes[1]),
                      channels(blocks - 1).size());
    boxes = box_grid(output.raw, 1, [&](const box& b) {
      if (copies)
        return b.batch.size() == 1 && patch_for(b).size() + b.positions() * widest <= box_budget;
      return b.positions() <= max_box_positions &&
             (b.positions() <= small_box_positions || cells_in_use(b) <= box_budget);
    });
    packs_planes_ = boxes.largest().positions() == output.raw.positions() &&
                    source.raw.positions() * widest <= box_budget;
    // Cut for the threads only between rows. The ends of a row decide how its taps are grouped into
    // runs, and so the order of its sums.
    boxes.cut_between_rows(min_boxes(threads, blocks));
  }

  void reserve(index_t tap_pitch, scratch_layout& layout) {
    const box largest = boxes.largest();
    schedule_ = {win_, source_.raw.extent(), largest, tap_pitch, layout};
    patch_ = layout.reserve<T>(!packs_         ? 0
                               : packs_planes_ ? source_.raw.positions() * widest
                                               : patch_for(largest).size());
    staged_ = layout.reserve<T>(stages_ ? largest.positions() * widest : 0);
  }

  /// The last block takes the channels that are left over, which alone might not fill a vector.
  interval channels(index_t block) const {
    const auto start = [&](index_t i) { return pairs_ * i / blocks * 2 * lanes; };
    return {start(block), block + 1 < blocks ? start(block + 1) : source_.raw.sizes[1]};
  }

  /// Whether outputs must lie in `staged` memory.
  bool stages() const { return stages_; }
  volume<T> staged(const box& b, interval cs, scratch memory) const {
    return channels_last_volume(memory(staged_), b, cs.size(), widest);
  }

  /// Calls `visit(line, source, output)` for each row of `b`, whose outputs are `output`.
  template <class Output, class Visit>
  void for_each_line(const box& b, interval cs, const volume<Output>& output, scratch memory,
                     const Visit& visit) const {
    const patch<T> source = source_patch(b, cs, memory);
    auto bands = schedule_.no_bands(memory);
    for_each_phase(win_.axes[2], way_, b.cells[2], [&](const phase& w) {
      schedule_.add_bands(bands, w, source,
                          (w.targets.first - b.cells[2].begin) * output.strides[4],
                          w.targets.step * output.strides[4]);
    });
    prefetcher ahead;
    for_each_unpadded_phase(0, b, [&](const phase& d) {
      for_each_unpadded_phase(1, b, [&](const phase& h) {
        const slide_line line{bands, schedule_.across(d, h, source, memory), cs.size(),
                              exceeds_l3_ ? &ahead : nullptr};
        const spatial<index_t> step{source.cells.strides[0], source.target_step(d, 0),
                                    source.target_step(h, 1)};
        // With a dilation, only every `lattices`th output row shares source rows. Take those in
        // turn, while their source rows are in cache.
        const index_t lattices = std::min(h.target_period(), h.targets.count);
        for_each_index({b.batch.size(), d.targets.count, lattices}, [&](index_t n, index_t z,
                                                                        index_t first) {
          const volume<Output> plane =
              output.cut(0, n, 1).cut(2, d.targets[z] - b.cells[0].begin, 1);
          const auto row = [&](index_t y) {
            return plane.cut(3, h.targets[y] - b.cells[1].begin, 1);
          };
          for (index_t y = first; y < h.targets.count; y += lattices) {
            if (const index_t next = y + lattices; exceeds_l3_ && next < h.targets.count) {
              const box cells{just(n), {just(d.targets[z]), just(h.targets[next]), b.cells[2]}};
              queue_prefetch(cells_read(source.cells, win_, way_, cells), row(next), line);
            }
            visit(line, source.cells.data + n * step[0] + z * step[1] + y * step[2], row(y).data);
          }
        });
      });
    });
  }

  index_t blocks;
  index_t widest;  // the most channels in any block
  box_grid boxes;

 private:
  static interval just(index_t index) { return {index, index + 1}; }

  patch_layout<T, Arch> patch_for(const box& b) const {
    return {win_, way_, b, widest, lanes_hold::channels};
  }

  patch<T> source_patch(const box& b, interval cs, scratch memory) const {
    const source_volume<T> from = source_.channels(cs);
    if (!packs_) return {{}, from.raw.cut(0, b.batch)};
    if (!packs_planes_) return patch_for(b).fill(from, memory(patch_));
    const auto [depth, height, width] = from.raw.extent();
    const box all{b.batch, {{{0, depth}, {0, height}, {0, width}}}};
    const volume<T> planes = channels_last_volume(memory(patch_), all, cs.size(), widest);
    from.samples(b.batch).template copy_to<Arch>(planes);
    return {{}, planes};
  }

  void for_each_unpadded_phase(std::size_t axis, const box& b, phase_visitor visit) const {
    for_each_phase(win_.axes[axis], way_, b.cells[axis], [&](const phase& whole) {
      for_each_unpadded(whole, source_.raw.sizes[axis + 2], visit);
    });
  }

  /// Has `line` prefetch the next `row` of outputs, and those of the cells that it will `read` that
  /// no earlier row has read.
  void queue_prefetch(const volume<const T>& read, const volume<const T>& row,
                      const slide_line& line) const {
    const index_t fresh =
        way_ == direction::forward ? std::min(read.sizes[3], win_.axes[1].stride) : 1;
    line.ahead->clear();
    if (read.size() > 0) {
      line.ahead->add(read.cut(2, read.sizes[2] - 1, 1).cut(3, read.sizes[3] - fresh, fresh));
    }
    line.ahead->add(row);
    line.ahead->spread_over(std::ssize(line.bands) * ceil_div(line.columns, lanes));
  }

  /// The elements that must stay in cache for a box to read each cell once: the source rows under
  /// one output row, or with depth taps the planes under one plane. If depth or height has several
  /// phases, each of them reads the whole patch, so all of it counts.
  index_t cells_in_use(box b) const {
    if (way_ == direction::forward || (win_.axes[0].stride == 1 && win_.axes[1].stride == 1)) {
      b.batch = b.cells[0] = just(0);
      if (win_.axes[0].kernel == 1) b.cells[1] = just(0);
    }
    return patch_for(b).size();
  }

  const window& win_;
  direction way_;
  source_volume<T> source_;
  index_t pairs_;  // the whole pairs of vectors among the channels
  bool packs_;
  bool packs_planes_;  // planes are packed whole and unpadded, as one long row
  bool stages_;
  bool exceeds_l3_;  // the tensors fit in no cache, so prefetching is worth its cost
  slide_schedule<Arch, lanes_hold::channels> schedule_;
  slot<T> patch_, staged_;
};

}  // namespace gradkern::detail
