// The engine for long windows, such as global pooling's.
//
//   for each task (a sample, a block of channels, a target, a chunk of its window):
//     for each run of the chunk's width, and each of its rows:
//       totals[channel] += the run's sum, taken in vectors
//   add each target's chunks in order
//
// A run adds at most 64 terms in each lane, and the totals are f64, so the error does not grow with
// the window. Lanes lie along the channels or the width, whichever is closer in memory. Windows are
// cut into chunks only where there are few of them, and by the problem alone.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "gradkern/cpu/resample/gather.hpp"
#include "gradkern/cpu/scratch.hpp"
#include "gradkern/cpu/threads.hpp"

namespace gradkern::detail::resampling {

template <class Arch, class T>
class long_windows {
  using scalar = accumulator_t<T>;
  using batch = typename simd<T, Arch>::batch;
  static constexpr index_t lanes = simd<T, Arch>::lanes;

 public:
  static void run(const cpu& on, const resample_problem<T>& p) {
    const long_windows engine(p);
    const index_t chunks = engine.chunks_.count();
    const index_t groups = engine.groups();
    const index_t block = engine.block_;
    const team threads(
        p.operation, on,
        std::min(groups * chunks, capped_product(p.target.size(), engine.taps_) / grain));
    scratch_layout layout;
    const slot<double> partial = layout.reserve<double>(block, chunks > 1 ? groups * chunks : 0);
    with_scratch(p.operation, on, layout, [&](const scratch& memory) {
      threads.for_each(groups * chunks, [&](index_t task, int /*worker*/) {
        const target_group group = engine.group_at(task / chunks);
        std::array<double, max_block> totals;
        engine.sum_chunk(group, task % chunks, chunks > 1 ? memory(partial, task) : totals.data());
        if (chunks == 1) engine.store(group, totals.data());
      });
      for (index_t group = 0; chunks > 1 && group < groups; ++group) {
        double* totals = memory(partial, group * chunks);
        for (index_t chunk = 1; chunk < chunks; ++chunk) {
          const double* more = memory(partial, group * chunks + chunk);
          for (index_t c = 0; c < block; ++c) totals[c] += more[c];
        }
        engine.store(engine.group_at(group), totals);
      }
    });
  }

 private:
  static constexpr index_t max_block = 512;  // channels
  static constexpr index_t run_terms = 64;
  static constexpr index_t enough_tasks = 256;

  /// One target cell in a block of channels.
  struct target_group {
    index_t n;
    interval channels;
    spatial<index_t> cell;
  };

  explicit long_windows(const resample_problem<T>& p)
      : p_(p),
        uniform_(is_uniform(p.maps)),
        channel_lanes_(channels_lie_closest(p.source)),
        taps_(std::max<index_t>(p.maps[0].taps() * p.maps[1].taps() * p.maps[2].taps(), 1)),
        block_(choose_block()),
        chunks_(p.maps, std::min(enough_tasks / groups(), capped_product(taps_, block_) / grain)) {}

  /// Channels share the work of finding unequal weights, so those take many at once.
  index_t choose_block() const {
    const index_t most = channel_lanes_ ? max_block : uniform_ ? grain / taps_ : 64;
    return even_piece(p_.target.sizes[1], std::min(most, max_block));
  }

  index_t groups() const {
    return p_.target.sizes[0] * ceil_div(p_.target.sizes[1], block_) * p_.target.positions();
  }

  target_group group_at(index_t number) const {
    spatial<index_t> cell{};
    for (const std::size_t a : {2U, 1U, 0U}) {
      cell[a] = number % p_.target.sizes[a + 2];
      number /= p_.target.sizes[a + 2];
    }
    const index_t blocks = ceil_div(p_.target.sizes[1], block_);
    return {number / blocks, piece(number % blocks, block_, p_.target.sizes[1]), cell};
  }

  void store(const target_group& group, const double* totals) const {
    T* to = &p_.target(group.n, group.channels.begin, group.cell[0], group.cell[1], group.cell[2]);
    index_t c = 0;
    for (; p_.target.strides[1] == 1 && c + lanes <= group.channels.size(); c += lanes) {
      for (index_t i = 0; i < lanes; ++i) to[c + i] = static_cast<T>(totals[c + i]);
    }
    for (; c < group.channels.size(); ++c) {
      to[c * p_.target.strides[1]] = static_cast<T>(totals[c]);
    }
  }

  [[gnu::noinline]] void sum_chunk(const target_group& group, index_t chunk, double* totals) const {
    std::fill_n(totals, block_, 0.0);
    spatial<interval> box;
    for (std::size_t a = 0; a < 3; ++a) {
      box[a] = chunks_.part(static_cast<int>(a), p_.maps[a].sources_of(group.cell[a]), chunk);
      if (box[a].empty()) return;
    }
    const auto weight = [&](std::size_t a, index_t source) {
      return p_.maps[a].weight(group.cell[a], source);
    };
    // Equal weights are applied in f64, as a sum joins the totals. Inside a run they are 1, and a
    // contiguous row then needs none.
    const bool equal = p_.maps[2].is_uniform();
    const adder add = choose_adder();
    const bool plain_rows = add == &add_rows;
    const double common = equal ? weight(2, box[2].begin) : 1;
    const index_t run = std::min(channel_lanes_ ? run_terms : run_terms * lanes, box[2].size());
    const index_t longest = plain_rows ? box[2].size() : run;
    std::array<scalar, run_terms * lanes> weights;
    if (!plain_rows) std::fill_n(weights.begin(), run, scalar{1});

    const volume<const T> planes = p_.source.cut(0, group.n, 1).cut(1, group.channels);
    for (index_t d = box[0].begin; d < box[0].end; ++d) {
      const double plane_weight = common * weight(0, d);
      for (index_t w = box[2].begin; w < box[2].end; w += longest) {
        volume<const T> cells = planes.cut(4, w, std::min(longest, box[2].end - w));
        for (index_t i = 0; !equal && i < cells.sizes[4]; ++i) {
          weights[static_cast<std::size_t>(i)] = static_cast<scalar>(weight(2, w + i));
        }
        const T* first = cells.data;
        cells.sizes[2] = cells.sizes[3] = 1;
        for (index_t h = box[1].begin; h < box[1].end; ++h) {
          cells.data = first + planes.offset(0, 0, d, h, 0);
          add(cells, weights.data(), plane_weight * weight(1, h), totals);
        }
      }
    }
  }

  using adder = void (*)(const volume<const T>& cells, const scalar* weights, double factor,
                         double* totals);

  adder choose_adder() const {
    const bool equal = p_.maps[2].is_uniform();
    if (!channel_lanes_) return equal && p_.source.strides[4] == 1 ? &add_rows : &add_by_width;
    if (!equal || p_.source.strides[1] != 1) return &add_by_channels;
    const bool cached = p_.source.size() <= arch_traits<Arch>::l3_bytes / index_t{sizeof(T)};
    return cached ? &add_columns<false> : &add_columns<true>;
  }

  // These add `factor` times the weighted sum of each channel of `cells` to its total.

  static void add_by_channels(const volume<const T>& cells, const scalar* weights, double factor,
                              double* totals) {
    std::array<scalar, max_block> sums;
    const interval all{0, cells.sizes[4]};
    gather<Arch>(cells, volume<scalar>{sums.data(), {1, cells.sizes[1], 1, 1, 1}, {0, 1, 0, 0, 0}},
                 {{{}, {}, {&all, weights}}});
    for (index_t c = 0; c < cells.sizes[1]; ++c) {
      totals[c] += factor * sums[static_cast<std::size_t>(c)];
    }
  }

  static void add_by_width(const volume<const T>& cells, const scalar* weights, double factor,
                           double* totals) {
    const index_t step = cells.strides[4];
    for (index_t c = 0; c < cells.sizes[1]; ++c) {
      batch sum(scalar{});
      for (index_t i = 0; i < cells.sizes[4]; i += lanes) {
        const index_t count = std::min(lanes, cells.sizes[4] - i);
        sum = fma(contiguous_strip<scalar, Arch>(count).load(weights + i),
                  strip<T, Arch>(step, count).load(&cells(0, c, 0, 0, i)), sum);
      }
      totals[c] += factor * sum_lanes(sum);
    }
  }

  /// Adds the first `count` lanes, or all, to as many totals.
  GRADKERN_INLINE static void add_lanes(batch sums, index_t count, double factor, double* totals) {
    scalar values[lanes];
    sums.store_unaligned(values);
    if (count >= lanes) {  // a fixed count, which the compiler vectorises
      for (index_t i = 0; i < lanes; ++i) totals[i] += factor * values[i];
    } else {
      for (index_t i = 0; i < count; ++i) totals[i] += factor * values[i];
    }
  }

  /// For contiguous channels, with no weights. It reads in the order of memory, and sums in L1.
  template <bool Prefetches>
  static void add_columns(const volume<const T>& cells, const scalar* /*weights*/, double factor,
                          double* totals) {
    const index_t channels = cells.sizes[1];
    const index_t step = cells.strides[4];
    const index_t whole = channels - channels % lanes;
    std::array<batch, max_block / lanes> sums;
    std::fill_n(sums.begin(), ceil_div(channels, lanes), batch(scalar{}));
    index_t w = 0;
    const auto add_by = [&]<int Cells>(std::integral_constant<int, Cells>) GRADKERN_INLINE {
      const std::size_t bytes = Cells * static_cast<std::size_t>(channels) * sizeof(T);
      for (; w + Cells <= cells.sizes[4]; w += Cells) {
        const T* first = cells.data + w * step;
        for (std::size_t byte = 0; Prefetches && byte < bytes; byte += cache_line) {
          prefetch<1>(reinterpret_cast<std::uintptr_t>(first) + bytes + page + byte);
        }
        batch* sum = sums.data();
        const auto add = [&](index_t c, auto... count) GRADKERN_INLINE {
          batch more = simd<T, Arch>::load(first + c, count...);
          GRADKERN_UNROLL (i, Cells - 1)
            more += simd<T, Arch>::load(first + (i + 1) * step + c, count...);
          *sum++ += more;
        };
        for (index_t c = 0; c < whole; c += lanes) add(c);
        if (whole < channels) add(whole, channels - whole);
      }
    };
    add_by(std::integral_constant<int, 4>{});
    add_by(std::integral_constant<int, 1>{});
    for (index_t c = 0; c < channels; c += lanes) {
      add_lanes(sums[static_cast<std::size_t>(c / lanes)], channels - c, factor, totals + c);
    }
  }

  /// For contiguous rows of any length, with no weights.
  static void add_rows(const volume<const T>& cells, const scalar* /*weights*/, double factor,
                       double* totals) {
    using ops = simd<T, Arch>;
    constexpr int chains = 4;
    constexpr index_t step = chains * lanes;
    const index_t count = cells.sizes[4];
    const index_t unrolled = count - count % step;
    const index_t whole = count - count % lanes;
    index_t c = 0;
    // Short rows are summed side by side, and their lanes are folded together.
    for (; count <= run_terms * lanes && c + lanes <= cells.sizes[1]; c += lanes) {
      const T* rows = &cells(0, c, 0, 0, 0);
      const index_t pitch = cells.strides[1];
      batch sums[lanes];
      constexpr int together = std::min<int>(chains, lanes);
      for (int r = 0; r < lanes; r += together, rows += together * pitch) {
        batch some[together];
        GRADKERN_UNROLL (v, together) some[v] = ops::load(rows + v * pitch + whole, count - whole);
        for (index_t i = 0; i < whole; i += lanes) {
          GRADKERN_UNROLL (v, together) some[v] += ops::load(rows + v * pitch + i);
        }
        GRADKERN_UNROLL (v, together) sums[r + v] = some[v];
      }
      add_lanes(sum_each<lanes>(sums), lanes, factor, totals + c);
    }
    for (; c < cells.sizes[1]; ++c) {
      const T* row = &cells(0, c, 0, 0, 0);
      double total = 0;
      for (index_t first = 0; first < unrolled; first += run_terms / 2 * step) {
        batch sums[chains];
        GRADKERN_UNROLL (v, chains) sums[v] = batch(scalar{});
        for (index_t i = first; i < std::min(first + run_terms / 2 * step, unrolled); i += step) {
          prefetch_next_page<step * sizeof(T)>(row + i);
          GRADKERN_UNROLL (v, chains) sums[v] += ops::load(row + i + v * lanes);
        }
        total += sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
      }
      batch rest = ops::load(row + whole, count - whole);
      for (index_t i = unrolled; i < whole; i += lanes) rest += ops::load(row + i);
      totals[c] += factor * (total + sum_lanes(rest));
    }
  }

  resample_problem<T> p_;
  bool uniform_;
  bool channel_lanes_;
  index_t taps_;   // the most in a window
  index_t block_;  // channels in a task
  window_chunks chunks_;
};

}  // namespace gradkern::detail::resampling
