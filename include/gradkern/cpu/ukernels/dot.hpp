// A register-tiled product whose lanes run along the sum, for results too narrow to fill a vector.
//
// Each accumulator is a vector of partial sums of one element of C, and its lanes are added once,
// at the end. The operands are addressed through the same tables as in gemm.hpp.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "gradkern/cpu/ukernels/gemm.hpp"

namespace gradkern::detail {

/// Stores the sum of each vector's lanes. Each step folds two vectors into one, which costs less
/// than half as much as reducing each alone. `Spread` is the number of lanes that still belong to
/// one sum. `to` must be padded to whole vectors.
template <int Spread, class Batch, int Count>
GRADKERN_INLINE inline void store_lane_sums(const Batch (&values)[Count],
                                            typename Batch::value_type* to) {
  if constexpr (Spread == 1) {
    GRADKERN_UNROLL (i, Count) values[i].store_unaligned(to + i * index_t{Batch::size});
  } else {
    Batch pairs[(Count + 1) / 2];
    GRADKERN_UNROLL (i, (Count + 1) / 2) {
      const Batch a = values[2 * i];
      const Batch b = values[2 * i + 1 < Count ? 2 * i + 1 : 2 * i];
      pairs[i] = deinterleave<0>(a, b) + deinterleave<1>(a, b);
    }
    store_lane_sums<Spread / 2>(pairs, to);
  }
}

/// Rows of A that a later product will read. Each column of tiles fetches one as it goes, a vector
/// at each step. The `prefetcher`'s bursts would stall a tile that is so short.
template <class S>
struct rows_ahead {
  const S* first = nullptr;
  index_t step = 0;
  index_t count = 0;
};

/// A narrower tile has no load or register to spare for that.
inline constexpr int fetching_columns = 4;

/// Adds the products of `count` rows to C, `Rows` at a time. A last tile that has too few rows
/// computes its last row again, and drops the repeats.
template <class S, class Arch, int Rows, int Columns>
void dot_tiles(const gemm_job<S>& job, const gemm_row* rows, index_t count, index_t c_step,
               const S* ahead) {
  using io = simd<S, Arch>;
  using batch = typename io::batch;
  const index_t whole = job.length / io::lanes * io::lanes;
  const index_t tail = job.length - whole;
  const index_t b_step = job.b_step;
  for (; count > 0; count -= Rows, rows += Rows) {
    batch sum[Rows * Columns];
    const S* a[Rows];
    GRADKERN_UNROLL (m, Rows) a[m] = in_register(job.a + rows[m < count ? m : count - 1].a);
    GRADKERN_UNROLL (i, Rows * Columns) sum[i] = batch(S{});
    const auto step = [&](index_t at, const S* b, auto... lanes) GRADKERN_INLINE {
      const auto x = [&](int m)
                         GRADKERN_INLINE { return in_register(io::load(a[m] + at, lanes...)); };
      const auto y = [&](int j) GRADKERN_INLINE {
        return in_register(io::load(b + j * b_step, lanes...));
      };
      // Hold the vectors of the tile's shorter side, and stream the other side through one
      // register.
      constexpr bool holds_rows = Rows < Columns;
      constexpr int shorter = std::min(Rows, Columns);
      constexpr int longer = std::max(Rows, Columns);
      batch held[shorter];
      GRADKERN_UNROLL (i, shorter) held[i] = holds_rows ? x(i) : y(i);
      GRADKERN_UNROLL (k, longer) {
        const batch passing = holds_rows ? y(k) : x(k);
        GRADKERN_UNROLL (i, shorter) {
          const int cell = holds_rows ? i * Columns + k : k * Columns + i;
          sum[cell] = xsimd::fma(passing, held[i], sum[cell]);
        }
      }
    };
    for (const gemm_run& run : job.runs) {
      const S* b = job.b + run.b;
      index_t at = run.a;
      for (const index_t end = at + whole; at < end;
           at = in_register(at + io::lanes), b += io::lanes) {
        if constexpr (Columns >= fetching_columns)
          prefetch(reinterpret_cast<std::uintptr_t>(ahead + at));
        step(at, b);
      }
      if (tail > 0) step(at, b, tail);
    }
    S totals[round_up(index_t{Rows} * Columns, io::lanes)];
    store_lane_sums<io::lanes>(sum, totals);
    for (index_t m = 0; m < std::min<index_t>(count, Rows); ++m) {
      S* c = job.c + rows[m].c;
      GRADKERN_UNROLL (j, Columns) c[j * c_step] += totals[m * Columns + j];
    }
  }
}

/// The width of the tiles in a product with so many `columns`.
template <class Arch>
constexpr index_t dot_tile_width(index_t columns) {
  return even_piece(columns, arch_traits<Arch>::max_tile_vectors);
}

/// For each row and each of `columns` columns `j`,
///
///     c[row.c + j * c_step] += sum over runs and i < length of
///                              a[row.a + run.a + i] * b[run.b + j * b_step + i]
template <class Arch, class S>
void dot_products(gemm_job<S> job, std::span<const gemm_row> rows, index_t columns,
                  index_t c_step = 1, const rows_ahead<S>& ahead = {}) {
  using traits = arch_traits<Arch>;
  if (rows.empty()) return;
  const index_t width = dot_tile_width<Arch>(columns);
  const std::span<const gemm_run> runs = job.runs;
  const index_t run_terms = job.length / simd<S, Arch>::lanes + 1;  // of one lane, at most
  const auto max_runs = static_cast<std::size_t>(ceil_div(max_sum_terms, run_terms));
  for (index_t j = 0; j < columns; j += width) {
    if (j > 0) {
      job.b += width * job.b_step;
      job.c += width * c_step;
    }
    const S* fetched =
        j / width < ahead.count ? ahead.first + j / width * ahead.step : job.a + rows[0].a;
    for (std::size_t first = 0; first < runs.size(); first += max_runs) {
      job.runs = runs.subspan(first, std::min(max_runs, runs.size() - first));
      unroll<traits::max_tile_vectors>([&](auto i) {
        if (i + 1 == std::min(width, columns - j)) {
          dot_tiles<S, Arch, traits::dot_rows(i + 1), i + 1>(job, rows.data(), std::ssize(rows),
                                                             c_step, fetched);
        }
      });
    }
  }
}

}  // namespace gradkern::detail
