// Kernels for the backward alone, on whole rows that need no test for masking.
//
// The backward has too little arithmetic to hide a copy or an idle memory bus behind. So these
// kernels copy nothing, and are pipelined in software:
//
//   sum row 0
//   for each later row i: in one loop, sum row i and write row i - 1
//   write the last row
//
// That loop streams all three operands, as an elementwise product would. Each input is read twice,
// the second time from cache, which costs little while a row stays in L1. A row of up to four
// vectors is read once, and held in registers.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "gradkern/core/aligned_buffer.hpp"
#include "gradkern/cpu/softmax/kernels.hpp"

namespace gradkern::detail::rowwise {

/// Contiguous rows, at least a vector long.
template <class T, class Arch, class Formula>
struct backward_row_kernel {
  using ops = simd<T, Arch>;
  using batch = typename ops::batch;
  static constexpr index_t lanes = batch::size;

  using plain = row_kernel<T, Arch, Formula>;
  static constexpr chunking chunks{plain::chunks.longest_whole};

  static index_t group_rows(index_t /*length*/, index_t share) { return share; }
  static index_t scratch_vectors(index_t /*rows*/, index_t /*length*/) { return 0; }

  static void run(const Formula formula, const row_group<T> group, softmax_stage /*todo*/,
                  summary<batch>* /*total*/, batch* /*scratch*/) {
    if (group.along.size <= 2 * lanes) return run_in_registers<2>(formula, group);
    if (group.along.size <= 4 * lanes) return run_in_registers<4>(formula, group);
    run_pipelined(formula, group);
  }

 private:
  static constexpr index_t line = cache_line / sizeof(T);
  static constexpr index_t ahead = 16 * line;

  /// Conversions leave the processor less room to run ahead, so 16-bit inputs are prefetched too.
  GRADKERN_INLINE static void prefetch_after(const softmax_cursor<T>& summed,
                                             const softmax_cursor<T>& written, index_t offset) {
    __builtin_prefetch(written.out + offset + ahead);
    if constexpr (!std::is_same_v<T, typename ops::scalar>) {
      __builtin_prefetch(summed.in[0] + offset + ahead);
      __builtin_prefetch(summed.in[1] + offset + ahead);
    }
  }

  template <int Vectors>
  [[gnu::noinline]] static void run_in_registers(const Formula formula, const row_group<T> group) {
    for (index_t i = 0; i < group.across.size; ++i) {
      const register_walk<T, Arch, Vectors> walk(group.row(i), group.along.size);
      const batch sum = sum_terms(formula, walk);
      walk.map([&](batch dy, batch y) GRADKERN_INLINE { return formula.gradient(dy, y, sum); });
    }
  }

  [[gnu::noinline]] static void run_pipelined(const Formula formula, const row_group<T> group) {
    const index_t length = group.along.size;
    const index_t last = length - lanes;
    summary<batch> total;
    plain::run(formula, {group.start, group.along, {}}, softmax_stage::summarise, &total, nullptr);
    batch sum = total.sum;
    for (index_t i = 1; i < group.across.size; ++i) {
      const softmax_cursor<T> behind = group.row(i - 1);
      const softmax_cursor<T> row = group.row(i);
      const auto dx_at = [&](index_t offset) GRADKERN_INLINE {
        return formula.gradient(ops::load(behind.in[0] + offset), ops::load(behind.in[1] + offset),
                                sum);
      };
      const auto write = [&](index_t offset) GRADKERN_INLINE {
        if (offset % line == 0) prefetch_after(row, behind, offset);
        ops::store(behind.out + offset, dx_at(offset));
      };
      const batch tail = dx_at(last);  // before a call in place overwrites its inputs
      sum = sum_terms(formula, row_walk<T, Arch, decltype(write)>(row, length, write));
      ops::store(behind.out + last, tail);
    }
    total.sum = sum;
    plain::run(formula, {group.row(group.across.size - 1), group.along, {}}, softmax_stage::write,
               &total, nullptr);
  }
};

/// Short strided rows that lie side by side, as the classes of each pixel do in channels-first. It
/// pipelines bands of rows in place of rows, with one row on each lane, and crosses a whole band
/// before each step along the rows.
template <class T, class Arch, class Formula>
struct backward_band_kernel {
  using ops = simd<T, Arch>;
  using batch = typename ops::batch;
  using scalar = typename ops::scalar;
  static constexpr index_t lanes = batch::size;

  /// Sums here are running ones, whose error grows with the length.
  static constexpr chunking chunks{256};
  static constexpr index_t fewest_rows = 2 * lanes;

  static index_t group_rows(index_t /*length*/, index_t share) {
    return round_up(share, fewest_rows);
  }
  static index_t scratch_vectors(index_t /*rows*/, index_t length) {
    return 2 * band_rows(length) / lanes;
  }

  static void run(const Formula formula, const row_group<T> group, softmax_stage /*todo*/,
                  summary<batch>* /*total*/, batch* scratch) {
    const index_t rows = group.across.size;
    const index_t band = even_piece(rows, band_rows(group.along.size), lanes);
    batch* sums = scratch;
    batch* next_sums = scratch + band / lanes;
    for (index_t first = -band; first < rows; first += band, std::swap(sums, next_sums)) {
      const index_t written = first < 0 ? 0 : std::min(band, rows - first);
      const index_t summed = std::clamp<index_t>(rows - first - band, 0, band);
      std::fill_n(next_sums, band / lanes, batch(scalar{0}));
      for (index_t i = 0; i < group.along.size; ++i) {
        const softmax_cursor<T> at = group.start.moved(group.along, i).moved(group.across, first);
        cross(formula, {at, written, sums}, {at.moved(group.across, band), summed, next_sums},
              group.outgrows_cache);
      }
    }
    end_streaming();
  }

 private:
  /// One element of each row of a band.
  struct band_step {
    softmax_cursor<T> at;
    index_t rows;
    batch* sums;
  };

  /// Writes one band while it sums the next. A `large` dx, if aligned and not an input too, is
  /// written with non-temporal stores. They save reading its lines, which about pays for reading
  /// each band twice.
  GRADKERN_INLINE static void cross(const Formula formula, const band_step written,
                                    const band_step summed, bool large) {
    const auto add = [&](index_t v, index_t count) GRADKERN_INLINE {
      const contiguous_strip<T, Arch> part(count);
      const auto term = Formula::term(part.load(summed.at.in[0] + v * lanes),
                                      part.load(summed.at.in[1] + v * lanes));
      summed.sums[v] = sum_of<batch>{}(summed.sums[v], term);
    };
    const T* dx = written.at.out;
    const bool stream = large && dx != written.at.in[0] && dx != written.at.in[1] &&
                        reinterpret_cast<std::uintptr_t>(dx) % sizeof(batch) == 0;
    const auto write = [&](index_t v, index_t count) GRADKERN_INLINE {
      const contiguous_strip<T, Arch> part(count);
      const batch gradient =
          formula.gradient(part.load(written.at.in[0] + v * lanes),
                           part.load(written.at.in[1] + v * lanes), written.sums[v]);
      if constexpr (std::is_same_v<T, scalar>) {
        if (stream && count == lanes) return store_streaming(written.at.out + v * lanes, gradient);
      }
      part.store(written.at.out + v * lanes, gradient);
    };
    const index_t shared = std::min(written.rows, summed.rows) / lanes;
    for (index_t v = 0; v < shared; ++v) {
      add(v, lanes);
      write(v, lanes);
    }
    for_each_vector(shared, summed.rows, add);
    for_each_vector(shared, written.rows, write);
  }

  /// The inputs of a band should still be in cache when it is written, and its sums in L1. But
  /// memory is quick only in runs of several pages.
  static index_t band_rows(index_t length) {
    const index_t rows = arch_traits<Arch>::l2_bytes / 2 / length / index_t{sizeof(T)};
    return round_up(std::clamp(rows, 32 * lanes, 512 * lanes), lanes);
  }

  template <class Visit>
  GRADKERN_INLINE static void for_each_vector(index_t v, index_t rows, const Visit& visit) {
    for (; v < rows / lanes; ++v) visit(v, lanes);
    if (rows % lanes != 0) visit(v, rows % lanes);
  }
};

}  // namespace gradkern::detail::rowwise
