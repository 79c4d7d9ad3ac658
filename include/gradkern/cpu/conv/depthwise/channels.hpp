// Depthwise convolution between channels-last tensors, which it reads and writes where they lie.
// It has at least a vector of channels, and skips the padding.
#pragma once

#include <algorithm>

#include "gradkern/cpu/conv/depthwise/schedule.hpp"
#include "gradkern/cpu/conv/depthwise/weights.hpp"
#include "gradkern/cpu/conv/engine.hpp"
#include "gradkern/cpu/conv/repair.hpp"

namespace gradkern::detail {

/// The blocks of channels, boxes and lines that the gather and the weight gradient share.
template <class T, class Arch>
class depthwise_rows {
  static constexpr index_t lanes = simd<T, Arch>::lanes;

  static constexpr index_t l2 = arch_traits<Arch>::l2_bytes / index_t{sizeof(T)};

 public:
  /// There are tasks for `threads`.
  depthwise_rows(const window& win, direction way, const volume<const T>& source,
                 const volume<const T>& output, int threads)
      : win_(win),
        way_(way),
        source_(source),
        pairs_(source.sizes[1] / (2 * lanes)),
        far_(source.size() + output.size() > arch_traits<Arch>::l3_bytes / index_t{sizeof(T)}) {
    // Whole positions stream best, so channels are cut only until the rows under a row fit in
    // cache.
    const index_t under =
        capped_product(win.taps() / win.axes[2].kernel, source.sizes[4] + win.axes[2].kernel);
    blocks = std::clamp<index_t>(ceil_div(capped_product(source.sizes[1], under), l2 / 2), 1,
                                 std::max<index_t>(pairs_ / 4, 1));
    widest = std::min(source.sizes[1], (ceil_div(pairs_, blocks) + 1) * 2 * lanes);
    boxes = box_grid(output, least_boxes(threads, blocks), [&](const box& b) {
      return b.positions() <= 4096 && (b.positions() <= 64 || cells_in_use(b) <= l2 / 2);
    });
  }

  void reserve(index_t tap_pitch, scratch_layout& room) {
    schedule_ = {win_, source_.extent(), boxes.largest(), tap_pitch, room};
  }

  /// The last block takes the channels that are left over, which alone might not fill a vector.
  interval channels(index_t block) const {
    const auto start = [&](index_t i) { return pairs_ * i / blocks * 2 * lanes; };
    return {start(block), block + 1 < blocks ? start(block + 1) : source_.sizes[1]};
  }

  /// Calls `visit(line, source, output)` for each row of a box.
  template <class Output, class Visit>
  void for_each_line(const box& b, interval cs, const volume<Output>& output, scratch memory,
                     const Visit& visit) const {
    const patch<T> source{{}, source_.cut(1, cs)};
    lookahead ahead;
    auto bands = schedule_.no_bands(memory);
    for_each_phase(win_.axes[2], way_, b.cells[2], [&](const phase& w) {
      schedule_.add_bands(bands, w, source, w.targets.first * output.strides[4],
                          w.targets.step * output.strides[4]);
    });
    for_each_unpadded_phase(0, b, [&](const phase& d) {
      for_each_unpadded_phase(1, b, [&](const phase& h) {
        const slide_line line{bands, schedule_.across(d, h, source, memory), cs.size(),
                              far_ ? &ahead : nullptr};
        const spatial<index_t> step{source_.strides[0], source.target_step(d, 0),
                                    source.target_step(h, 1)};
        // Rows that read the same rows follow each other.
        const index_t lattices = std::min(h.target_period(), h.targets.count);
        for_each_index(
            {b.batch.size(), d.targets.count, lattices}, [&](index_t i, index_t z, index_t first) {
              const index_t n = b.batch.begin + i;
              for (index_t y = first; y < h.targets.count; y += lattices) {
                if (far_ && y + lattices < h.targets.count) {
                  queue({just(n), {just(d.targets[z]), just(h.targets[y + lattices]), b.cells[2]}},
                        source.cells, output.cut(1, cs), line);
                }
                visit(line, source.cells.data + n * step[0] + z * step[1] + y * step[2],
                      &output(n, cs.begin, d.targets[z], h.targets[y], 0));
              }
            });
      });
    });
  }

  index_t blocks;
  index_t widest;  // of the blocks
  box_grid boxes;

 private:
  template <class Visit>
  void for_each_unpadded_phase(std::size_t axis, const box& b, const Visit& visit) const {
    for_each_phase(win_.axes[axis], way_, b.cells[axis], [&](const phase& whole) {
      for_each_unpadded(whole, source_.sizes[axis + 2], visit);
    });
  }

  static interval just(index_t index) { return {index, index + 1}; }

  /// Has `line` fetch the next row of outputs, and the cells that no row before it read.
  template <class Output>
  void queue(const box& row, const volume<const T>& source, const volume<Output>& output,
             const slide_line& line) const {
    const volume<const T> read = cells_read(source, win_, way_, row);
    const index_t fresh =
        way_ == direction::forward ? std::min(read.sizes[3], win_.axes[1].stride) : 1;
    line.ahead->clear();
    if (read.size() > 0)
      line.ahead->add(read.cut(2, read.sizes[2] - 1, 1).cut(3, read.sizes[3] - fresh, fresh));
    line.ahead->add(cut(output, row));
    line.ahead->spread_over(std::ssize(line.bands) * ceil_div(line.columns, lanes));
  }

  /// What must stay in cache for a box to read each cell once: the rows under one row, or with a
  /// deep kernel the planes under one plane. Phases each read all of it.
  index_t cells_in_use(box b) const {
    if (way_ == direction::forward || win_.axes[0].stride * win_.axes[1].stride == 1) {
      b.batch = b.cells[0] = {0, 1};
      if (win_.axes[0].kernel == 1) b.cells[1] = {0, 1};
    }
    return patch_layout<T, Arch>(win_, way_, b, widest, lanes_hold::channels).size();
  }

  const window& win_;
  direction way_;
  volume<const T> source_;
  index_t pairs_;  // of vectors
  bool far_;       // too large for any cache, so that fetching ahead is worth its cost
  slide_schedule<Arch, lanes_hold::channels> schedule_;
};

/// A task is a box of targets and a block of channels.
template <class T, class Arch>
class depthwise_channels_gather final : public gather_engine<accumulator_t<T>> {
  using S = accumulator_t<T>;

 public:
  depthwise_channels_gather(const gather_problem<T>& p, int threads)
      : p_(p),
        weights_(p),
        rows_(p.win, p.way, p.source, p.target, threads),
        bias_(this->layout.template reserve<S>(rows_.widest)) {
    rows_.reserve(weights_.tap_pitch, this->layout);
    this->pack_tasks = 1;
    this->packed_size = weights_.size;
    this->tasks = rows_.boxes.count() * rows_.blocks;
  }

  void pack(index_t /*task*/, S* packed, scratch /*memory*/) const override {
    weights_.template pack<Arch>(p_, packed);
  }

  void run(index_t task, const S* packed, scratch memory) const override {
    const interval cs = rows_.channels(task % rows_.blocks);
    const finish<S> last(p_.accumulate, p_.clamp);
    copy_bias(p_, cs, memory(bias_), cs.size());
    rows_.for_each_line(rows_.boxes[task / rows_.blocks], cs, p_.target, memory,
                        [&](const slide_line& line, const T* from, T* to) {
                          slide<T, Arch, lanes_hold::channels>::forward(
                              line, from, packed + cs.begin, memory(bias_), to, last);
                        });
  }

 private:
  const gather_problem<T>& p_;
  depthwise_weights<T> weights_;
  depthwise_rows<T, Arch> rows_;
  slot<S> bias_;
};

/// A block is some channels, and a chunk a few boxes of dy.
template <class T, class Arch>
class depthwise_channels_weight final : public weight_engine<accumulator_t<T>> {
  using S = accumulator_t<T>;
  static constexpr index_t lanes = simd<T, Arch>::lanes;
  // Boxes set the order of the sums, so they cannot follow the real number.
  static constexpr int threads_assumed = 4;

 public:
  explicit depthwise_channels_weight(const weight_problem<T>& p)
      : p_(p),
        rows_(p.win, direction::forward, p.x, p.dy, threads_assumed),
        tap_pitch_(spread_pitch<S>(round_up(rows_.widest, lanes))) {
    rows_.reserve(tap_pitch_, this->layout);
    this->blocks = rows_.blocks;
    this->partial_size = tap_pitch_ * p.win.taps();
    this->set_chunks(rows_.boxes.count(), ceil_div(256, rows_.boxes.largest().positions()));
  }

  void sum(index_t block, index_t chunk, S* partial, scratch memory) const override {
    const interval cs = rows_.channels(block);
    std::fill_n(partial, this->partial_size, S{});
    const interval steps = this->steps_of(chunk);
    for (index_t step = steps.begin; step < steps.end; ++step) {
      rows_.for_each_line(rows_.boxes[step], cs, p_.dy, memory,
                          [&](const slide_line& line, const T* x, const T* dy) {
                            slide<T, Arch, lanes_hold::channels>::weight_gradient(line, x, dy,
                                                                                  partial);
                          });
    }
    // The last vector overlaps the one before.
    const index_t tail = cs.size() % lanes;
    for (index_t tap = 0; tail > 0 && tap < p_.win.taps(); ++tap) {
      S* last = partial + tap * tap_pitch_ + cs.size() - tail;
      std::copy(last + lanes - tail, last + lanes, last);
    }
    if (all_finite<Arch>(partial, this->partial_size)) return;
    repair(p_, with_every_tap(p_.win, cs, {0, 1}),
           tap_major_volume(partial, p_.dw.cut(0, cs), tap_pitch_), rows_.boxes, steps);
  }

  void store(index_t block, const S* total) const override {
    const volume<T> dw = p_.dw.cut(0, rows_.channels(block));
    copy_block<Arch>(tap_major_volume(total, dw, tap_pitch_), dw, finish<S>(p_.accumulate));
  }

 private:
  const weight_problem<T>& p_;
  depthwise_rows<T, Arch> rows_;
  index_t tap_pitch_;
};

}  // namespace gradkern::detail
