// The micro-kernel of Winograd's products: one small GEMM for each point of a row.
//
// Unlike ukernels/gemm.hpp, it reads operands that were laid out for it. The rows of A then lie a
// constant apart and need no register each, so a tile can be twice as tall and half as wide, and
// loads half as much of B, which comes from the farthest cache.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "gradkern/cpu/blocks/prefetcher.hpp"
#include "gradkern/cpu/simd.hpp"

namespace gradkern::detail {

/// The register tile of `row_gemm`, whose height is a whole number of `unit` rows.
template <class S, class Arch>
struct row_gemm_shape {
  static constexpr int lanes = simd<S, Arch>::lanes;
  static constexpr int unit = std::min(arch_traits<Arch>::registers / 8, lanes);
  /// The most units in a tile of one or two `vectors`, which fill three quarters of the registers.
  static constexpr index_t max_units(index_t vectors) { return 6 / vectors; }
  /// The most rows in a tile of two vectors.
  static constexpr index_t rows = 3 * unit;

  /// The columns of one call, out of so many.
  static constexpr index_t panel_width(index_t columns) {
    return columns > lanes ? 2 * lanes : lanes;
  }
};

/// How A lies in memory. `a_step` is the distance along the first of these indices.
enum class a_layout {
  by_vectors,  // [term / lanes][row][term % lanes]
  transposed,  // [term][row]
};

/// One matrix for each point, `point_pitch` apart, with `step` between its rows.
template <class S>
struct point_matrices {
  S* data;
  index_t step;
  index_t point_pitch;

  S* at(index_t point) const { return data + point * point_pitch; }
};

/// For each point in turn, C = A B, or C += A B.
template <class S>
struct row_gemm_job {
  point_matrices<const S> a;
  point_matrices<const S> b;
  point_matrices<S> c;
  index_t points;
  index_t terms;
  bool adds_to_c = false;
  /// An array that the next call reads or writes. Each step of a sum prefetches a little of it.
  const S* next = nullptr;
  index_t next_size = 0;
  prefetcher* ahead = nullptr;  // for scattered memory; steps once for each tile
};

/// The place in `row_gemm_job::next` that a call has reached, and its advance with each term.
struct stream_cursor {
  std::uintptr_t address;
  std::uintptr_t step;
};

template <class S, class Arch, a_layout Layout, int Rows, int Vectors>
class row_gemm_tile {
  using io = simd<S, Arch>;
  using batch = typename io::batch;
  static constexpr index_t lanes = io::lanes;
  static constexpr index_t row_pitch = Layout == a_layout::by_vectors ? lanes : 1;

 public:
  /// Computes `rows` of one point's C, a whole number of tiles.
  static void run(const row_gemm_job<S>& job, index_t point, interval rows, stream_cursor& stream) {
    for (index_t row = rows.begin; row < rows.end; row += Rows) {
      job.ahead->step();
      row_gemm_tile tile(job.b.at(point), job.b.step, stream);
      const S* a = job.a.at(point) + row * row_pitch;
      if constexpr (Layout == a_layout::by_vectors) {
        for (index_t left = job.terms; left > 0; left -= lanes, a += job.a.step)
          tile.add_terms(a, std::min(left, lanes), 1);
      } else {
        tile.add_terms(a, job.terms, job.a.step);
      }
      stream = tile.stream_;
      tile.store(job.c.at(point) + row * job.c.step, job.c.step, job.adds_to_c);
    }
  }

 private:
  GRADKERN_INLINE row_gemm_tile(const S* b, index_t b_step, stream_cursor stream)
      : b_(b), b_step_(b_step), stream_(stream) {
    GRADKERN_UNROLL (i, Rows * Vectors) sums_[i] = batch(S{});
  }

  GRADKERN_INLINE void add_terms(const S* a, index_t count, index_t a_step) {
    const S* end = a + count * a_step;
    do {
      batch columns[Vectors];
      GRADKERN_UNROLL (n, Vectors) columns[n] = in_register(io::load(b_ + n * lanes));
      prefetch(stream_.address);
      GRADKERN_UNROLL (m, Rows) {
        const auto factor = as_factor<batch>(a[m * row_pitch]);
        GRADKERN_UNROLL (n, Vectors)
          sums_[m * Vectors + n] = xsimd::fma(factor, columns[n], sums_[m * Vectors + n]);
        if (m % 2 == 1) end_step();
      }
      stream_.address += stream_.step;
      b_ += b_step_;
      a = in_register(a + a_step);
    } while (a != end);
  }

  GRADKERN_INLINE void store(S* c, index_t step, bool adds) {
    if (adds) {
      const S* old = c;
      GRADKERN_UNROLL (m, Rows) {
        GRADKERN_UNROLL (n, Vectors) sums_[m * Vectors + n] += io::load(old + n * lanes);
        old = in_register(old + step);
      }
    }
    GRADKERN_UNROLL (m, Rows) {
      GRADKERN_UNROLL (n, Vectors) io::store(c + n * lanes, sums_[m * Vectors + n]);
      c = in_register(c + step);
    }
  }

  batch sums_[Rows * Vectors];
  const S* b_;
  index_t b_step_;
  stream_cursor stream_;
};

/// The products of a fixed size, cut once into panels, and into tiles that differ by at most a
/// unit.
template <class S, class Arch, a_layout Layout>
class row_gemm {
  using shape = row_gemm_shape<S, Arch>;
  using kernel = void (*)(const row_gemm_job<S>&, index_t, interval, stream_cursor&);

 public:
  /// A and C must have room for `rows` rounded up to a unit.
  [[gnu::noinline]] row_gemm(index_t rows, index_t columns)
      : vectors_(ceil_div(columns, shape::lanes)),
        end_(round_up(rows, shape::unit)),
        narrow_(cut(1)),
        wide_(cut(2)) {}

  /// The tiles in all panels of one point.
  index_t tiles() const { return vectors_ / 2 * wide_.tiles + vectors_ % 2 * narrow_.tiles; }
  index_t vectors_of(index_t panel) const { return std::min<index_t>(vectors_ - 2 * panel, 2); }

  /// `job` has the B and the C of one `panel`.
  [[gnu::noinline]] void operator()(const row_gemm_job<S>& job, index_t panel) const {
    const tiling& by = vectors_of(panel) == 2 ? wide_ : narrow_;
    const index_t bytes = job.next_size * index_t{sizeof(S)};
    const index_t step =
        std::min<index_t>(ceil_div(bytes, job.points * by.tiles * job.terms), cache_line);
    stream_cursor stream{reinterpret_cast<std::uintptr_t>(job.next),
                         static_cast<std::uintptr_t>(step)};
    for (index_t point = 0; point < job.points; ++point) {
      if (by.tall_rows > 0) by.tall(job, point, {0, by.tall_rows}, stream);
      by.rest(job, point, {by.tall_rows, end_}, stream);
    }
  }

 private:
  struct tiling {
    index_t tiles;
    index_t tall_rows;
    kernel tall;
    kernel rest;
  };

  tiling cut(index_t vectors) const {
    const index_t units = end_ / shape::unit;
    const index_t tiles = ceil_div(units, shape::max_units(vectors));
    const index_t height = units / tiles;
    const index_t tall = units % tiles;
    return {tiles, tall * (height + 1) * shape::unit, find(height + (tall > 0 ? 1 : 0), vectors),
            find(height, vectors)};
  }

  template <int Units, int Vectors>
  static constexpr kernel if_it_fits() {
    if constexpr (Units <= shape::max_units(Vectors))
      return &row_gemm_tile<S, Arch, Layout, Units * shape::unit, Vectors>::run;
    return nullptr;
  }

  static kernel find(index_t units, index_t vectors) {
    static constexpr auto table = []<int... I>(std::integer_sequence<int, I...>) {
      return std::array<kernel, sizeof...(I)>{if_it_fits<I / 2 + 1, I % 2 + 1>()...};
    }
    (std::make_integer_sequence<int, 2 * shape::max_units(1)>{});
    return table[static_cast<std::size_t>((units - 1) * 2 + vectors - 1)];
  }

  index_t vectors_;
  index_t end_;  // of the rows
  tiling narrow_, wide_;
};

}  // namespace gradkern::detail
