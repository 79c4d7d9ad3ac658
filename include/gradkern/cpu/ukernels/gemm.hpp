// The register-tiled matrix product under the direct, width-lanes and Winograd engines.
//
// A tile of C stays in registers for the whole sum. Each step loads one row of B as vectors, and
// for each row of the tile broadcasts one element of A and multiplies. This is the micro-kernel of
// Goto and van de Geijn, "Anatomy of High-Performance Matrix Multiplication" (2008), except that A
// is not packed: it is addressed through two tables of offsets, *rows* and *runs*.
#pragma once

#include <array>
#include <span>
#include <utility>

#include "gradkern/cpu/blocks/output_op.hpp"
#include "gradkern/cpu/blocks/prefetcher.hpp"
#include "gradkern/cpu/simd.hpp"

namespace gradkern::detail {

/// The most terms that one accumulator may add, since rounding error grows with their number. At
/// worst each costs 2^-24 of an f32 sum, and the sum of a few hundred such pieces must stay within
/// 1e-4.
inline constexpr index_t max_sum_terms = 1408;

/// A run is a stretch of the sum with constant steps. These are its offsets in A and in B.
struct gemm_run {
  index_t a;
  index_t b;
};

/// Where a row starts in A and in C.
struct gemm_row {
  index_t a;
  index_t c;
};

/// For each row and each column `j`,
///
///     c[row.c + j] = sum over runs and i < length of
///                    a[row.a + run.a + i * a_step] * b[run.b + i * b_step + j]
///
/// Tables stand in for an unfolded matrix: a row may be a position and a run a tap, or the reverse.
template <class S>
struct gemm_job {
  const S* a;
  const S* b;
  S* c;
  std::span<const gemm_run> runs;
  index_t length;
  index_t a_step;
  index_t b_step;
  const S* bias = nullptr;      // one for each column, added after the last term
  bool adds_to_c = false;       // C holds partial sums, to which this product is added
  output_op<S> output{};        // only its `activate` applies: to add old values, set `adds_to_c`
  prefetcher* ahead = nullptr;  // steps once for each tile
  index_t max_terms = max_sum_terms;  // that a tile sums before it adds to C

  /// A run of at most this length is cheaper as separate runs of one term, with no inner loop.
  static constexpr index_t short_run = 4;

  /// Sets `runs` to `table`. Short runs are expanded in place, so the memory under `table` must
  /// hold `short_run` times as many entries.
  void set_runs(std::span<gemm_run> table) {
    runs = table;
    if (length > short_run) return;
    for (index_t i = std::ssize(table); i-- > 0;) {
      const gemm_run run = table[static_cast<std::size_t>(i)];
      gemm_run* terms = table.data() + i * length;
      for (index_t j = 0; j < length; ++j) terms[j] = {run.a + j * a_step, run.b + j * b_step};
    }
    runs = {table.data(), table.size() * static_cast<std::size_t>(length)};
    length = 1;
  }
};

/// The table of a plain matrix product.
inline constexpr std::array<gemm_run, 1> single_run{};

/// The accumulators of `Rows` rows of C, each of `Vectors` vectors.
template <class S, class Arch, int Rows, int Vectors>
class gemm_tile {
  using io = simd<S, Arch>;
  using batch = typename io::batch;

 public:
  static void run(const gemm_job<S>& job, const gemm_row* rows, index_t tiles) {
    const index_t a_step = job.a_step;
    const index_t b_step = job.b_step;
    for (; tiles > 0; --tiles, rows += Rows) {
      if (job.ahead != nullptr) job.ahead->step();
      gemm_tile tile(job.a, rows);
      if (job.length == 1) {
        for (const gemm_run& run : job.runs) tile.add_term(run.a, job.b + run.b);
      } else {
        for (const gemm_run& run : job.runs)
          tile.add_run(run.a, job.b + run.b, job.length, a_step, b_step);
      }
      tile.store(job, rows);
    }
  }

 private:
  GRADKERN_INLINE gemm_tile(const S* a, const gemm_row* rows) {
    GRADKERN_UNROLL (m, Rows) a_[m] = in_register(a + rows[m].a);
    GRADKERN_UNROLL (i, Rows * Vectors) sums_[i] = batch(S{});
  }

  GRADKERN_INLINE void add_run(index_t at, const S* b, index_t left, index_t a_step,
                               index_t b_step) {
    if constexpr (arch_traits<Arch>::multiplies_by_lane) {
      for (; a_step == 1 && left >= io::lanes; left -= io::lanes) {
        add_vector_of_terms(at, b, b_step);
        at = in_register(at + io::lanes);
      }
      if (left == 0) return;
    }
    do {
      add_term(at, b);
      at = in_register(at + a_step);
      b += b_step;
    } while (--left != 0);
  }

  GRADKERN_INLINE void add_term(index_t at, const S* b) {
    batch columns[Vectors];
    load_columns(columns, b);
    GRADKERN_UNROLL (m, Rows) add_to_row(m, batch(a_[m][at]), columns);
  }

  /// One load of a row of A serves as many terms as it has lanes.
  GRADKERN_INLINE void add_vector_of_terms(index_t at, const S*& b, index_t b_step) {
    batch terms[Rows];
    GRADKERN_UNROLL (m, Rows) terms[m] = io::load(a_[m] + at);
    GRADKERN_UNROLL (lane, io::lanes) {
      batch columns[Vectors];
      load_columns(columns, b);
      b = in_register(b + b_step);
      GRADKERN_UNROLL (m, Rows) add_to_row(m, batch(as_builtin(terms[m])[lane]), columns);
      end_step();
    }
  }

  GRADKERN_INLINE static void load_columns(batch (&columns)[Vectors], const S* b) {
    GRADKERN_UNROLL (n, Vectors) columns[n] = in_register(io::load(b + n * io::lanes));
  }

  GRADKERN_INLINE void add_to_row(int m, batch factor, const batch (&columns)[Vectors]) {
    GRADKERN_UNROLL (n, Vectors) {
      sums_[m * Vectors + n] = xsimd::fma(factor, columns[n], sums_[m * Vectors + n]);
    }
  }

  GRADKERN_INLINE void store(const gemm_job<S>& job, const gemm_row* rows) {
    S* c[Rows];
    GRADKERN_UNROLL (m, Rows) c[m] = job.c + rows[m].c;
    if (const S* bias = job.bias) {
      GRADKERN_UNROLL (i, Rows * Vectors) sums_[i] += io::load(bias + i % Vectors * io::lanes);
    }
    if (job.adds_to_c) {
      GRADKERN_UNROLL (i, Rows * Vectors)
        sums_[i] += io::load(c[i / Vectors] + i % Vectors * io::lanes);
    }
    job.output.activate(sums_);
    GRADKERN_UNROLL (i, Rows * Vectors)
      io::store(c[i / Vectors] + i % Vectors * io::lanes, sums_[i]);
  }

  batch sums_[Rows * Vectors];
  const S* a_[Rows];
};

/// A product of fixed size, cut into tiles once so that it can run many times. Tiles differ in
/// height by at most one row, so none is left too short to hide the latency of its sums.
template <class S, class Arch>
class gemm {
  using traits = arch_traits<Arch>;
  using kernel = void (*)(const gemm_job<S>&, const gemm_row*, index_t);

 public:
  /// C has `rows.size()` rows, at least one, of `vectors` vectors. A job's `length` is positive.
  [[gnu::noinline]] gemm(std::span<const gemm_row> rows, index_t vectors) : rows_(rows.data()) {
    const auto count = static_cast<int>(rows.size());
    const int most = traits::tile_rows(static_cast<int>(vectors));
    const int tiles = (count + most - 1) / most;
    const int height = count / tiles;
    tall_tiles_ = count % tiles;
    tiles_ = tiles;
    tall_rows_ = tall_tiles_ * (height + 1);
    short_ = find(height, vectors);
    tall_ = tall_tiles_ > 0 ? find(height + 1, vectors) : nullptr;
  }

  [[gnu::noinline]] void operator()(const gemm_job<S>& job) const {
    if (std::ssize(job.runs) * job.length > job.max_terms) return in_pieces(job);
    run(job);
  }

 private:
  static constexpr int widths = traits::max_tile_vectors;

  void run(const gemm_job<S>& job) const {
    if (tall_tiles_ > 0) tall_(job, rows_, tall_tiles_);
    short_(job, rows_ + tall_rows_, tiles_ - tall_tiles_);
  }

  /// Cuts a sum of more than `max_terms` into pieces, which are added in C. Only the last piece
  /// adds the bias and applies the activation.
  [[gnu::noinline]] void in_pieces(const gemm_job<S>& job) const {
    const index_t runs = std::ssize(job.runs);
    const index_t each = even_piece(runs, job.max_terms / job.length);
    const index_t length = even_piece(job.length, job.max_terms);
    for (index_t first = 0; first < runs; first += each) {
      for (index_t i = 0; i < job.length; i += length) {
        gemm_job<S> part = job;
        part.runs = {job.runs.data() + first, job.runs.data() + std::min(first + each, runs)};
        part.a += i * job.a_step;
        part.b += i * job.b_step;
        part.length = std::min(length, job.length - i);
        part.adds_to_c = job.adds_to_c || first > 0 || i > 0;
        if (first + each < runs || i + length < job.length) {
          part.bias = nullptr;
          part.output = {};
        }
        run(part);
      }
    }
  }

  template <int Rows, int Vectors>
  static constexpr kernel if_it_fits() {
    if constexpr (Rows <= traits::tile_rows(Vectors))
      return &gemm_tile<S, Arch, Rows, Vectors>::run;
    return nullptr;
  }

  static kernel find(index_t height, index_t vectors) {
    static constexpr auto table = []<int... I>(std::integer_sequence<int, I...>) {
      return std::array<kernel, sizeof...(I)>{if_it_fits<I / widths + 1, I % widths + 1>()...};
    }
    (std::make_integer_sequence<int, traits::tile_rows(1) * widths>{});
    return table[static_cast<std::size_t>((height - 1) * widths + vectors - 1)];
  }

  const gemm_row* rows_;
  kernel tall_;
  kernel short_;
  index_t tall_tiles_;
  index_t tiles_;
  index_t tall_rows_;
};

/// A product of any number of columns, taken in panels of `width`.
template <class S, class Arch>
class wide_gemm {
  static constexpr index_t lanes = simd<S, Arch>::lanes;

 public:
  [[gnu::noinline]] wide_gemm(std::span<const gemm_row> rows, index_t columns, index_t width)
      : whole_(rows, width / lanes),
        last_(rows, ceil_div((columns - 1) % width + 1, lanes)),
        columns_(columns),
        width_(width) {}

  /// B's panels lie `panel_pitch` apart.
  void operator()(gemm_job<S> job, index_t panel_pitch) const {
    for (index_t left = columns_; left > width_; left -= width_) {
      whole_(job);
      job.b += panel_pitch;
      job.c += width_;
      if (job.bias != nullptr) job.bias += width_;
    }
    last_(job);
  }

 private:
  gemm<S, Arch> whole_;
  gemm<S, Arch> last_;
  index_t columns_;
  index_t width_;
};

/// The columns of B are cut into panels of this many, each one GEMM tile wide.
template <class S, class Arch>
constexpr index_t panel_width(index_t columns) {
  constexpr index_t lanes = simd<S, Arch>::lanes;
  return even_piece(columns, arch_traits<Arch>::panel_vectors * lanes, lanes);
}

/// The fewest tiles in a product of this size.
template <class S, class Arch>
[[gnu::noinline]] constexpr index_t gemm_tile_count(index_t rows, index_t columns) {
  const index_t width = panel_width<S, Arch>(columns);
  const int height = arch_traits<Arch>::tile_rows(static_cast<int>(width / simd<S, Arch>::lanes));
  return ceil_div(rows, height) * ceil_div(columns, width);
}

}  // namespace gradkern::detail
