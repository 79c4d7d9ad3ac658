// Walks a depthwise layer in strips of rows, with channels on the lanes.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "gradkern/cpu/conv/depthwise/schedule.hpp"
#include "gradkern/cpu/conv/pass.hpp"

namespace gradkern::detail {

/// Cuts a pass into blocks of channels and boxes, and a box into strips of rows. The data pass and
/// the weight gradient share it: the *output* is the target of one and dy of the other.
/// Channels-last tensors are used in place, and others pass through accumulators in scratch memory.
/// The kernels of a 16-bit dtype convert both sides or neither.
template <class T, class Arch>
class depthwise_rows {
  using S = accumulator_t<T>;
  using schedule = slide_schedule<S, Arch>;
  using limits = slide_limits<Arch>;
  using traits = arch_traits<Arch>;
  static constexpr index_t lanes = simd<S, Arch>::lanes;
  static constexpr index_t line_channels = cache_line / sizeof(S);
  static constexpr index_t box_budget = l2_elements<S, Arch>(&l2_shares::box);
  /// A block that is copied aims to fit this many times into `box_budget`: its whole planes if the
  /// copy transposes, and otherwise the rows under a row of outputs.
  static constexpr index_t copied_blocks_in_budget = 4;
  /// Channels that lie side by side are not cut into blocks of fewer pairs of vectors.
  static constexpr index_t min_adjacent_pairs = 4;
  static constexpr index_t max_box_positions = 4096;
  /// A longer line is cut where it does not fit the cache with all the channels of its block.
  static constexpr index_t short_line = 128;

 public:
  /// With `must_stage`, no output is used in place.
  depthwise_rows(const window& win, direction way, const source_volume<T>& source,
                 const source_volume<T>& output, bool must_stage)
      : win_(win),
        way_(way),
        source_(source),
        output_(output.raw),
        pairs_(source.raw.sizes[1] / (2 * lanes)),
        packs_(!is_usable(source)),
        stages_(must_stage || !is_usable(output)) {
    const index_t channels_in_all = source.raw.sizes[1];
    if (!std::is_same_v<T, S> &&
        (packs_ || stages_ || win.axes[2].kernel > limits::longest_converting))
      packs_ = stages_ = true;
    const bool copies = packs_ || stages_;
    const bool transposes = source.raw.strides[1] != 1 || output.raw.strides[1] != 1;
    // Memory streams best with all channels of a position together, so channels that lie side by
    // side are cut only until the source rows under one output row fit in cache. A transposing copy
    // is fastest on whole planes, so there they are cut further, down to a pair of vectors.
    const index_t per_channel =
        capped_product(transposes ? source.raw.positions() + output.raw.positions()
                                  : capped_product(win.taps() / win.axes[2].kernel,
                                                   std::min(source.raw.sizes[4], short_line)),
                       copies ? copied_blocks_in_budget : 1);
    blocks = std::clamp<index_t>(
        ceil_div(capped_product(channels_in_all, per_channel), box_budget), 1,
        std::max<index_t>(transposes ? pairs_ : pairs_ / min_adjacent_pairs, 1));
    pitch = round_up(std::max(std::min(ceil_div(pairs_, blocks) * 2 * lanes, channels_in_all),
                              channels(blocks - 1).size()),
                     lanes);
    if (copies && pitch > 2 * line_channels) pitch = spread_pitch<S>(pitch);
    streams_ = streams();
    boxes = box_grid(output.raw, 1, [&](const box& b) {
      if (b.cells[2].size() > std::clamp(box_budget / 2 / pitch, short_line, limits::most_outputs))
        return false;
      if (streams_ && b.batch.size() > 1) return false;
      if (!copies) return b.positions() <= max_box_positions;
      return b.batch.size() == 1 && patch_for(b).size() + b.positions() * pitch <= box_budget;
    });
    packs_planes_ = boxes.largest().positions() == output.raw.positions() &&
                    source.raw.positions() * pitch <= box_budget;
  }

  void reserve(bool is_gradient, index_t tap_pitch, scratch_layout& layout) {
    const box largest = boxes.largest();
    schedule_ = {{lanes_hold::channels, is_gradient, tap_pitch, crowds_cache()},
                 win_,
                 source_.raw.extent(),
                 largest,
                 layout};
    patch_size_ = !packs_         ? 0
                  : packs_planes_ ? source_.raw.positions() * pitch
                                  : patch_for(largest).size();
    patch_ = layout.reserve<S>(patch_size_);
    staged_ = layout.reserve<S>(stages_ ? largest.positions() * pitch : 0);
    strip_rows_ = std::min(strip_rows(largest.cells[2].size()), largest.cells[1].size());
    takes_pairs_ = lanes < line_channels || crowds_cache() || pairs_fit(largest.cells[2].size());
    prefetches_ = prefetches();
  }

  /// The last block takes the channels that are left over, which alone might not fill a vector.
  interval channels(index_t block) const {
    const auto start = [&](index_t i) { return pairs_ * i / blocks * 2 * lanes; };
    return {start(block), block + 1 < blocks ? start(block + 1) : source_.raw.sizes[1]};
  }

  /// Whether outputs must lie in `staged` memory.
  bool stages() const { return stages_; }
  volume<S> staged(const box& b, interval cs, scratch memory) const {
    if (cs.size() < lanes) std::fill_n(memory(staged_), b.positions() * pitch, S{});
    return channels_last_volume(memory(staged_), b, cs.size(), pitch);
  }

  S* partial(scratch memory) const { return schedule_.partial(memory); }

  /// One vector of channels of one plane, or a pair of them, and the sweeps to run there.
  struct column {
    std::span<const slide_sweep> sweeps;
    index_t vector;   // its number within the block
    index_t channel;  // its first channel there; the last vector overlaps the one before
    bool is_pair;
    index_t source, output;  // as offsets
    slide_prefetch next;
  };

  using column_visitor = callback<void(const column&)>;

  /// Whether both sides are used in place, so that the kernels see `T`.
  bool is_in_place() const { return !packs_ && !stages_; }

  /// Packs the source of a box, or describes it where it lies. Its data is null if that is 16-bit.
  patch<S> source_patch(const box& b, interval cs, scratch memory) const {
    const source_volume<T> from = source_.channels(cs);
    if (!packs_) {
      const volume<const T> samples = from.raw.cut(0, b.batch);
      return {{}, {as_accumulators(samples).data, samples.sizes, samples.strides}};
    }
    if (cs.size() < lanes) std::fill_n(memory(patch_), patch_size_, S{});
    if (!packs_planes_) return patch_for(b).fill(from, memory(patch_));
    const auto [depth, height, width] = from.raw.extent();
    const box all{b.batch, {{{0, depth}, {0, height}, {0, width}}}};
    const volume<S> planes = channels_last_volume(memory(patch_), all, cs.size(), pitch);
    from.samples(b.batch).template copy_to<Arch>(planes);
    return {{}, planes};
  }

  /// Visits all columns of `b`, whose outputs have these `strides`.
  [[gnu::noinline]] void for_each_column(const box& b, interval cs, const patch<S>& source,
                                         const std::array<index_t, 5>& strides, scratch memory,
                                         column_visitor visit) const {
    const index_t source_strip = strip_rows_ * win_.axes[1].stride * source.cells.strides[3];
    const index_t output_strip = strip_rows_ * strides[3];
    phase depth;
    index_t top = 0;
    index_t strips = 1;
    const auto run_list = [&](sweep_list list) {
      const index_t plane_step = depth.targets.count > 1 ? source.target_step(depth, 0) : 0;
      for_each_index({b.batch.size(), strips, depth.targets.count}, [&](index_t n, index_t i,
                                                                        index_t z) {
        const index_t plane = depth.targets[z] - b.cells[0].begin;
        slide_stream stream =
            streams_ ? stream_after(b, top + i * strip_rows_, list) : slide_stream{};
        visit_channels(
            list, cs.size(), n * source.cells.strides[0] + i * source_strip + z * plane_step,
            n * strides[0] + i * output_strip + plane * strides[2], source_strip, stream, visit);
      });
    };
    typename schedule::builder sweeps(schedule_, source, memory, run_list);
    for_each_phase(win_.axes[2], way_, b.cells[2], [&](const phase& w) {
      sweeps.add_lines(w, (w.targets.first - b.cells[2].begin) * strides[4],
                       w.targets.step * strides[4]);
    });
    for_each_phase(win_.axes[0], way_, b.cells[0], [&](const phase& planes) {
      for_each_unpadded(planes, source_.raw.sizes[2], [&](const phase& d) {
        depth = d;
        const interval rows = b.cells[1];
        for (top = rows.begin; top < rows.end; top += strips * strip_rows_) {
          strips = strips_alike({top, rows.end});
          run_rows(sweeps, source, d, intersect({top, top + strip_rows_}, rows), rows.begin,
                   strides[3]);
        }
      });
    });
  }

  index_t blocks;
  index_t pitch;  // the most channels in any block, in whole vectors
  /// They may be cut further before `reserve`, but only between rows. The ends of a row decide how
  /// its taps are grouped into runs, and so the order of its sums.
  box_grid boxes;

 private:
  static bool is_usable(const source_volume<T>& v) {
    return v.prologue == nullptr && v.raw.strides[1] == 1 && v.raw.sizes[1] >= lanes;
  }

  /// Whether the cells along a line, used in place, fall in few sets of the L1 cache.
  bool crowds_cache() const {
    return !packs_ && source_.raw.strides[4] * index_t{sizeof(T)} % (8 * index_t{cache_line}) == 0;
  }

  /// Whether L1 holds a pair of vectors of the rows that a line of so many `outputs` uses.
  bool pairs_fit(index_t outputs) const {
    return (limits::max_across + 1) * outputs * 2 * traits::vector_bytes <= traits::l1_bytes;
  }

  /// Whether a stride of 2 meets vectors narrower than a cache line. The first of them would wait
  /// on memory, and leave it idle during the others, so they take turns at fetching the next line.
  bool halves_lines() const {
    return !packs_ && lanes < line_channels && way_ == direction::forward &&
           win_.axes[2].stride == 2 && !crowds_cache();
  }

  /// Whether the tensors are unlikely to stay in the L3 cache.
  bool is_large() const {
    return source_.raw.size() + output_.size() > 2 * traits::l3_bytes / index_t{sizeof(T)};
  }

  /// The hardware's prefetching mostly suffices. Where a position has several cache lines, it falls
  /// behind if many sweeps read nothing new, or if the source lies in memory.
  bool prefetches() const {
    return halves_lines() ||
           (!packs_ && !streams_ && pitch >= 4 * line_channels && (win_.taps() > 25 || is_large()));
  }

  /// Whether kernels prefetch the next strip as they go. It must be contiguous, and likely cold.
  bool streams() const {
    const auto has_contiguous_rows = [](const volume<const T>& v) {
      return v.strides[4] == v.sizes[1] && v.strides[3] == v.sizes[4] * v.sizes[1];
    };
    const auto is_plain = [](const window_axis& a) { return a.stride == 1 && a.dilation == 1; };
    const index_t taps = win_.axes[2].kernel;
    return taps >= slide_stream::shortest_run && limits::first_run(taps, 1).taps == taps &&
           is_plain(win_.axes[1]) && is_plain(win_.axes[2]) && is_in_place() && blocks == 1 &&
           has_contiguous_rows(source_.raw) && has_contiguous_rows(output_) &&
           source_.raw.sizes[2] == 1 && output_.sizes[2] == 1 && output_.sizes[4] <= short_line &&
           output_.size() > traits::l3_bytes / 2 / index_t{sizeof(T)};
  }

  /// The rows that follow the strip of `b` at row `top`, spread over the outputs of its sweeps.
  /// After the last row of a sample come the first of the next.
  slide_stream stream_after(const box& b, index_t top, sweep_list list) const {
    const window_axis& height = win_.axes[1];
    const index_t end = std::min(top + strip_rows_, b.cells[1].end);
    const index_t reach =
        way_ == direction::forward ? height.kernel - 1 - height.padding : height.padding;
    const auto address_of = [&](const volume<const T>& v, index_t row) {
      const index_t at =
          b.batch.begin * v.strides[0] + std::clamp<index_t>(row, 0, v.sizes[3]) * v.strides[3];
      return reinterpret_cast<std::uintptr_t>(v.data) + static_cast<std::uintptr_t>(at) * sizeof(T);
    };
    index_t outputs = 0;
    for (const slide_sweep& s : list.sweeps) outputs += s.lines * s.outputs * (pitch / lanes);
    const index_t bytes = strip_rows_ * output_.strides[3] * index_t{sizeof(T)};
    const std::uintptr_t source = address_of(source_.raw, end + reach);
    return {source, address_of(output_, end) - source,
            static_cast<std::uintptr_t>(std::min<index_t>(ceil_div(bytes, outputs), cache_line))};
  }

  /// How many strips from the first of `rows` on have the same sweeps, since they meet no padding.
  index_t strips_alike(interval rows) const {
    const window_axis& height = win_.axes[1];
    if (way_ != direction::forward || height.input_at(rows.begin, 0) < 0) return 1;
    const interval whole = height.outputs_inside(height.kernel - 1, rows.end, source_.raw.sizes[3]);
    return std::max<index_t>((whole.end - rows.begin) / strip_rows_, 1);
  }

  /// Visits the columns of one plane. What follows its last channels lies `next_strip` further on.
  void visit_channels(sweep_list list, index_t channels, index_t source, index_t output,
                      index_t next_strip, slide_stream& stream, column_visitor visit) const {
    const index_t last = std::max<index_t>(channels - lanes, 0);
    const bool takes_turns = halves_lines();
    const index_t output_ahead = prefetches_ && is_large() ? 2 * line_channels : 0;
    for (index_t vector = 0; vector * lanes < channels;) {
      const index_t c = std::min(vector * lanes, last);
      const bool is_pair = takes_pairs_ && list.has_pairs && c + lanes <= last;
      slide_prefetch next{.output = output_ahead, .stream = &stream};
      if (prefetches_) {
        const index_t ahead = std::max(is_pair ? 2 * lanes : lanes, line_channels);
        const index_t wrap = c + ahead >= channels ? next_strip - channels : 0;
        next.source = ahead + wrap;
        next.earlier = takes_turns && vector % 2 == 0;
      }
      visit({list.sweeps, vector, c, is_pair, source + c, output + c, next});
      vector += is_pair ? 2 : 1;
    }
  }

  /// The output rows of a strip. Its source, with all channels, fits in L2, since the hardware
  /// prefetches the channels beside those that are read. Prefetches that take turns go to L1, which
  /// must then hold two cache lines of each position.
  index_t strip_rows(index_t outputs) const {
    const window_axis& height = win_.axes[1];
    const index_t stride = win_.axes[2].stride;
    // A row of outputs has so many cells of the source. A strided input gradient has fewer, but
    // each of its phases walks the strip again, and gains as much from a short one.
    const index_t cells = capped_product(outputs, capped_product(stride, height.stride));
    index_t rows = std::max<index_t>(traits::l2_bytes / index_t{sizeof(S)} / pitch / cells, 4);
    if (streams_) {
      // This strip and the next, with their outputs, take half of L2.
      rows = traits::l2_bytes / 8 / index_t{sizeof(T)} / pitch / cells;
      return even_piece(boxes.largest().cells[1].size(), std::max<index_t>(rows, 4));
    }
    if (halves_lines())
      rows = std::max<index_t>(traits::l1_bytes / 2 / index_t{cache_line} / cells, 1);
    // With a stride there is little to reuse, and short strips move on to other sets sooner.
    if (crowds_cache() && stride > 1) rows = 2;
    return capped_product(rows, height.dilation);
  }

  /// Runs the sweeps of some `rows`. The outputs start at row `origin`, and lie `row_step` apart.
  void run_rows(typename schedule::builder& sweeps, const patch<S>& source, const phase& depth,
                interval rows, index_t origin, index_t row_step) const {
    for_each_phase(win_.axes[1], way_, rows, [&](const phase& whole) {
      // With a dilation, only every `lattices`th row of outputs shares source rows.
      const index_t lattices = std::min(whole.target_period(), whole.targets.count);
      for (index_t i = 0; i < lattices; ++i) {
        const phase lattice = whole.with_targets({i, whole.targets.count}, lattices);
        for_each_unpadded(lattice, source_.raw.sizes[3], [&](const phase& h) {
          const bool steps = h.targets.count > 1;
          sweeps.set_across(depth, h);
          sweeps.add_sheet({.lines = h.targets.count,
                            .first_source = 0,
                            .source_step = steps ? source.target_step(h, 1) : 0,
                            .first_output = (h.targets.first - origin) * row_step,
                            .output_step = steps ? h.targets.step * row_step : 0});
        });
        if (lattices > 1) sweeps.flush();
      }
    });
    sweeps.flush();
  }

  patch_layout<S, Arch> patch_for(const box& b) const {
    return {win_, way_, b, pitch, lanes_hold::channels};
  }

  const window& win_;
  direction way_;
  source_volume<T> source_;
  volume<const T> output_;
  index_t pairs_;  // the whole pairs of vectors among the channels
  bool packs_;
  bool packs_planes_ = false;  // planes are packed whole and unpadded, as one long row
  bool stages_;
  bool streams_ = false, takes_pairs_ = false, prefetches_ = false;
  index_t patch_size_ = 0;
  index_t strip_rows_ = 1;
  schedule schedule_;
  slot<S> patch_, staged_;
};

}  // namespace gradkern::detail
