// The middle of Winograd's data pass. For each row of points, it transforms the strips along the
// width, multiplies, and transforms back along the width.
#pragma once

#include <algorithm>
#include <span>

#include "gradkern/cpu/conv/winograd/packed_weights.hpp"
#include "gradkern/cpu/conv/winograd/row_gemm.hpp"
#include "gradkern/cpu/conv/winograd/strip_reader.hpp"

namespace gradkern::detail {

/// A task's sums, transformed back along the width only, in the order
/// [row of points][panel][tile][target along the width][channel of the panel].
template <class S>
struct result_rows {
  S* data;
  index_t tile_pitch;
  index_t panel_pitch;
  index_t row_pitch;
};

template <class T, class Arch>
class row_products {
  using S = accumulator_t<T>;
  using shape = row_gemm_shape<S, Arch>;
  using weights = winograd_weights<T, Arch>;
  static constexpr index_t lanes = shape::lanes;

 public:
  /// One subkernel and block of source channels, of one task.
  struct block {
    const winograd_task& task;
    const subkernel& sub;
    interval channels;
    const strip_rows<S>& source;
    std::span<const index_t> tiles;  // those to multiply, by their place in the task
    const result_rows<S>& results;
    bool adds;
    const S* packed;
    index_t first_panel;
    prefetcher& ahead;
    S* buffer;  // for a `plane_transform`
  };

  row_products(const weights& w, const winograd_axes& axes, const winograd_blocking& blocking,
               scratch_layout& layout)
      : weights_(w),
        blocking_(blocking),
        late_(blocking.late_panels > 0),
        width_(w.panels.width),
        vector_pitch_(spread_pitch<S>(round_up(blocking.tiles, shape::unit) * lanes)),
        sums_pitch_(spread_pitch<S>(round_up(blocking.tiles, shape::unit) * width_)),
        source_pitch_(
            std::max(spread_pitch<S>(blocking.c_block / lanes * vector_pitch_), sums_pitch_)),
        source_(layout.reserve<S>((max_points + 1) * source_pitch_)),
        sums_(layout.reserve<S>(max_points * sums_pitch_)),
        late_planes_(layout.reserve<S>(w.by_rows_size(blocking.c_block), blocking.late_panels)),
        late_row_(layout.reserve<S>(
            late_ ? axes[2].most(&winograd_part::points) * w.tap_pitch(blocking.c_block) : 0)),
        starts_(layout.reserve<line_start>(blocking.tiles, 2)) {}

  /// About how often the products of so many `columns` step the prefetcher.
  static index_t steps(const block& at, index_t columns) {
    return product(at.sub.points()) *
           ceil_div(std::ssize(at.tiles) * ceil_div(columns, lanes), 2 * shape::rows);
  }

  void operator()(const block& at, scratch memory) const {
    const index_t panels = ceil_div(at.task.channels.size(), width_);
    const index_t at_once = late_ ? blocking_.late_panels : panels;
    list_lines(at, memory);
    for (index_t first = 0; first < panels; first += at_once) {
      const interval now = intersect({first, first + at_once}, {0, panels});
      for (index_t panel = now.begin; panel < now.end && late_; ++panel) {
        weights_.transform_planes(at.sub, at.packed, at.first_panel + panel, at.channels,
                                  memory(late_planes_, panel - first), at.buffer);
      }
      if (late_) queue_weights(at, intersect({now.end, now.end + at_once}, {0, panels}));
      multiply(at, now, memory);
    }
  }

 private:
  /// V, after one free matrix.
  S* transformed_source(scratch memory) const { return memory(source_) + source_pitch_; }

  /// Lists each tile's line in the two transforms, and gives a value to the rows that pad the
  /// products. Any will do, as their results are dropped.
  void list_lines(const block& at, scratch memory) const {
    const index_t count = std::ssize(at.tiles);
    for (index_t i = 0; i < count; ++i) {
      const index_t tile = at.tiles[static_cast<std::size_t>(i)];
      memory(starts_, 0)[i] = {at.source.first_columns[tile] * at.source.column_pitch, i * lanes};
      memory(starts_, 1)[i] = {i * width_, tile * at.results.tile_pitch};
    }
    const index_t padding = (round_up(count, shape::unit) - count) * lanes;
    for (index_t point = 0; point < max_points && padding > 0; ++point) {
      S* rows = transformed_source(memory) + point * source_pitch_ + count * lanes;
      for (index_t v = 0; v * lanes < at.channels.size(); ++v)
        std::fill_n(rows + v * vector_pitch_, padding, S{});
    }
  }

  void multiply(const block& at, interval panels, scratch memory) const {
    const winograd_part& high = at.sub.parts[1];
    const winograd_part& wide = at.sub.parts[2];
    const index_t channels = at.channels.size();
    const index_t tiles = std::ssize(at.tiles);
    const auto to_points =
        line_kernels<S, Arch, winograd_matrix::input>::of(wide.points(), wide.points());
    const auto to_targets =
        line_kernels<S, Arch, winograd_matrix::output>::of(wide.points(), wide.tile);
    const row_gemm<S, Arch, a_layout::by_vectors> gemm(tiles, at.task.channels.size());
    // With one panel, write point p's products over point p-1's inputs, which are dead by then.
    const point_matrices<S> sums = panels.size() == 1
                                       ? point_matrices<S>{memory(source_), width_, source_pitch_}
                                       : point_matrices<S>{memory(sums_), width_, sums_pitch_};
    const line_pass<S> forth{{memory(starts_, 0), at.tiles.size()},
                             {ceil_div(channels, lanes), lanes, vector_pitch_},
                             wide.lattices * at.source.column_pitch,
                             source_pitch_};
    line_pass<S> back{.starts{memory(starts_, 1), at.tiles.size()},
                      .run{0, lanes, lanes},
                      .from_step = sums.point_pitch,
                      .to_step = width_,
                      .adds = at.adds};
    row_gemm_job<S> job{
        .a{transformed_source(memory), vector_pitch_, source_pitch_},
        .b{memory(late_row_), width_, late_ ? weights_.tap_pitch(channels) : channels * width_},
        .c = sums,
        .points = wide.points(),
        .terms = channels,
        .ahead = &at.ahead};
    const index_t row_size = wide.points() * channels * width_;  // of U
    job.next_size = late_ ? tiles * at.results.tile_pitch : row_size;
    const S* stored =
        late_ ? nullptr : at.packed + weights_.offset(at.sub, at.first_panel, at.channels);
    const auto results = [&](index_t row, index_t panel) {
      // A later subkernel may have fewer points than the first, whose rows these are.
      const index_t skipped = at.task.first.parts[1].points() - high.points();
      if (skipped > 0) row += row / high.points() * skipped;
      return at.results.data + row * at.results.row_pitch + panel * at.results.panel_pitch;
    };

    for (index_t row = 0, rows = at.sub.rows(); row < rows; ++row) {
      const index_t next_row = row + 1 < rows ? row + 1 : 0;
      to_points(at.source.row(row), transformed_source(memory), forth);
      for (index_t panel = panels.begin; panel < panels.end; ++panel) {
        if (late_) {
          weights_.transform_row(at.sub, memory(late_planes_, panel - panels.begin), row, channels,
                                 {memory(late_row_), width_, job.b.point_pitch});
          job.next = results(next_row, panel);
        } else {
          job.b.data = stored + panel * weights_.panel_size() + row * row_size;
          job.next = panel + 1 < panels.end ? job.b.data + weights_.panel_size()
                                            : stored + next_row * row_size;
        }
        back.run.count = gemm.vectors_of(panel);
        gemm(job, panel);
        to_targets(sums.data, results(row, panel), back);
      }
    }
  }

  /// Queues the plain weights of the next `panels`, to be fetched during the products of these.
  void queue_weights(const block& at, interval panels) const {
    const panel_layout& plain = weights_.panels;
    at.ahead.clear();
    if (panels.empty()) return;
    at.ahead.add(at.packed + (at.first_panel + panels.begin) * plain.panel_pitch +
                     at.channels.begin * width_,
                 at.channels.size() * width_, panels.size() * plain.panel_pitch / plain.tap_pitch,
                 plain.tap_pitch);
    at.ahead.spread_over(steps(at, panels.size() * width_));
  }

  const weights& weights_;
  const winograd_blocking& blocking_;
  bool late_;
  index_t width_;
  index_t vector_pitch_;  // in V, between vectors of channels
  index_t sums_pitch_;    // in M, between points
  index_t source_pitch_;  // and in V
  slot<S> source_, sums_, late_planes_, late_row_;
  slot<line_start> starts_;
};

}  // namespace gradkern::detail
