// Joins what the tasks of a data pass find in their targets: moments, or the slope's two sums.
//
// Each task has totals of its own, in f64, and they are joined in the order of the tasks. A *wave*
// of tasks runs between two joins, which bounds the memory and leaves the bits as they are.
#pragma once

#include <algorithm>

#include "gradkern/cpu/conv/pass.hpp"
#include "gradkern/cpu/norm/by_channels.hpp"
#include "gradkern/ops/fused/problem.hpp"

namespace gradkern::detail::fused {

template <class T>
bool has_totals(const fused_data_problem<T>& p) {
  return p.steps.moments || (p.steps.slope && p.slope.has_sums);
}

/// The samples and channels that a task writes.
struct task_span {
  interval samples, channels;
};

/// One task's totals. Channels count from the task's first.
struct task_totals {
  norms::line_totals of(index_t sample) const {
    double* const first = totals + 2 * (sample - span->samples.begin) * pitch;
    return {first, first + pitch};
  }
  /// How many positions the totals of a sample cover.
  index_t& positions(index_t sample) const { return counts[sample - span->samples.begin]; }

  /// Makes room for a region's samples.
  void open(const region& next) const {
    if (span->samples.empty()) *span = {{next.batch.begin, next.batch.begin}, next.channels};
    for (; span->samples.end < next.batch.end; ++span->samples.end) {
      std::fill_n(of(span->samples.end).first, 2 * pitch, 0.0);
      positions(span->samples.end) = 0;
    }
  }
  /// Counts a region that has been added.
  void close(const region& done) const {
    for (index_t n = done.batch.begin; n < done.batch.end; ++n)
      positions(n) += done.positions_per_sample();
  }

  task_span* span = nullptr;
  index_t* counts = nullptr;
  double* totals = nullptr;
  index_t pitch = 0;
};

template <class T, class Arch>
class pass_totals {
  using S = accumulator_t<T>;
  static constexpr index_t wave_bytes = index_t{4} << 20;

 public:
  pass_totals(const fused_data_problem<T>& p, const data_pass<S>& pass, int workers,
              scratch_layout& layout)
      : p_(p), channels_(p.conv.target.sizes[1]), entries_(p.conv.target.sizes[0] * channels_) {
    index_t samples = 0;
    for (index_t task = 0; task < pass.tasks; ++task) {
      index_t first = max_extent;
      pass.for_each_region(task, [&](const region& r) {
        first = std::min(first, r.batch.begin);
        samples = std::max(samples, r.batch.end - first);
        pitch_ = std::max(pitch_, r.channels.size() + simd<S, Arch>::lanes);
      });
    }
    scratch_layout own;
    span_ = own.reserve<task_span>(1);
    counts_ = own.reserve<index_t>(samples);
    totals_ = own.reserve<double>(2 * samples * pitch_);
    wave_ = std::min(pass.tasks, round_up(ceil_div(wave_bytes, own.bytes()), workers));
    of_tasks_ = layout.reserve<std::byte>(own.bytes(), wave_);
    joined_counts_ = layout.reserve<index_t>(entries_);
    joined_ = layout.reserve<double>(entries_, 2);
  }

  /// The most tasks between two calls of `join`.
  index_t wave() const { return wave_; }

  void clear(scratch memory) const {
    std::fill_n(memory(joined_counts_), entries_, 0);
    for (const index_t which : {0, 1}) std::fill_n(memory(joined_, which), entries_, 0.0);
  }

  /// Empty totals for the `i`th task of a wave.
  task_totals fresh(index_t i, scratch memory) const {
    const task_totals own = of_task(i, memory);
    *own.span = {};
    return own;
  }

  /// Adds the first `tasks` of a wave.
  void join(index_t tasks, scratch memory) const {
    for (index_t i = 0; i < tasks; ++i) {
      const task_totals own = of_task(i, memory);
      const auto [samples, channels] = *own.span;
      for (index_t n = samples.begin; n < samples.end; ++n) {
        // A block of channels has one count, which its first entry keeps.
        const index_t entry = n * channels_ + channels.begin;
        index_t& known = memory(joined_counts_)[entry];
        add(joined(memory).from(entry), known, own.of(n), own.positions(n), channels.size());
        known += own.positions(n);
      }
    }
  }

  void write(scratch memory) const {
    p_.steps.moments ? write_moments(joined(memory)) : write_sums(joined(memory));
  }

 private:
  task_totals of_task(index_t i, scratch memory) const {
    const scratch own(memory(of_tasks_, i));
    return {own(span_), own(counts_), own(totals_), pitch_};
  }
  norms::line_totals joined(scratch memory) const {
    return {memory(joined_, 0), memory(joined_, 1)};
  }

  void add(norms::line_totals to, index_t known, norms::line_totals more, index_t fresh,
           index_t channels) const {
    if (fresh == 0) return;
    const norms::moments_merger merge(known, fresh);
    for (index_t c = 0; c < channels; ++c) {
      if (p_.steps.moments) {
        merge(to.first[c], to.second[c], more.first[c], more.second[c]);
      } else {
        to.first[c] += more.first[c];
        to.second[c] += more.second[c];
      }
    }
  }

  void write_moments(norms::line_totals all) const {
    const auto& [table, group, spans_batch] = p_.moments;
    const index_t positions = p_.conv.target.positions();
    const index_t batch = p_.conv.target.sizes[0];
    const index_t members = spans_batch ? batch : group;
    const index_t step = spans_batch ? channels_ : 1;
    const double per_cell = 1 / static_cast<double>(members * positions);
    for (index_t n = 0; n < (spans_batch ? 1 : batch); ++n) {
      for (index_t c = 0; c < channels_; c += group) {
        const norms::line_totals set = all.from(n * channels_ + c);
        for (index_t i = 1; i < members; ++i)
          add(set, i * positions, set.from(i * step), positions, 1);
        norms::store_moments(table, table.offset(n, c / group),
                             norms::finish_moments<S>(*set.first, *set.second, per_cell, true));
      }
    }
  }

  void write_sums(norms::line_totals all) const {
    const norms::norm_inputs<T>& norm = p_.prologue.norm;
    for (index_t i = 0; i < entries_; ++i) {
      const auto set = norms::known_set(norm, i / channels_, i % channels_ / norm.group);
      p_.slope.sums[2 * i] = all.first[i];
      p_.slope.sums[2 * i + 1] = set.sum_with_u(all.first[i], all.second[i]);
    }
  }

  const fused_data_problem<T>& p_;
  index_t channels_;
  index_t entries_;  // one for each sample and channel
  index_t pitch_ = 0;
  index_t wave_;
  slot<task_span> span_;
  slot<index_t> counts_, joined_counts_;
  slot<double> totals_, joined_;
  slot<std::byte> of_tasks_;
};

}  // namespace gradkern::detail::fused
