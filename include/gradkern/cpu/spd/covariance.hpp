// The passes of covariance over a trial's samples, with samples on the lanes. A thread takes whole
// trials.
//
//   for each block of samples:
//     pack it as z, which is centred, scaled and widened to f64
//     with weights, multiply each sample by the root of its count
//     for each 3 x 3 tile of the lower triangle: sum z zᵀ over the block, in registers
//     add each tile to the total by a compensated sum
//
// The gradient packs the same blocks, and multiplies them by the samples' Jacobian.
#pragma once

#include <algorithm>
#include <cstddef>

#include "gradkern/cpu/scratch.hpp"
#include "gradkern/cpu/simd.hpp"
#include "gradkern/cpu/threads.hpp"
#include "gradkern/spd/covariance/worker.hpp"

namespace gradkern::detail::spd {

template <class Arch>
class simd_passes {
  using vector = simd<double, Arch>;
  using batch = typename vector::batch;
  static constexpr int lanes = vector::lanes;
  // 3 x 3 accumulators and their operands fit in 16 registers.
  static constexpr int tile = 3;
  // A block is a whole number of tiles of vectors, and long enough to repay the sums across lanes.
  static constexpr index_t block = 384;
  static constexpr index_t pitch = spread_pitch<double>(block);

 public:
  simd_passes(arena& memory, index_t channels)
      : z_(memory.take<double>(channels, pitch)),
        energy_(memory.take<double>(block)),
        counts_(memory.take<double>(block)),
        count_slopes_(memory.take<double>(block)),
        compensation_{memory.take<double>(channels, channels), channels, channels} {}

  template <class T>
  double find_mean(const trial_samples<T>& x, const moments& m) const {
    batch largest(0.0);
    set_all(m.mean, 0);
    for (index_t first = 0; first < x.cols; first += block) {
      const bool weighted = read_counts(x, first);
      for (index_t c = 0; c < x.rows; ++c) {
        batch sum(0.0);
        batch channel_largest(0.0);
        read(x, c, first, m.origin[c], 0, [&](index_t t, batch value) GRADKERN_INLINE {
          if (weighted) value = masked(t, value);
          sum += weighted ? value * vector::load(counts_ + t) : value;
          channel_largest = xsimd::max(channel_largest, xsimd::abs(value));
        });
        m.mean[c] += sum_lanes(sum) / x.count.sum;
        largest = xsimd::max(largest, channel_largest);
      }
    }
    return fold_lanes(largest, [](batch a, batch b) { return xsimd::max(a, b); }).get(0);
  }

  template <class T>
  void accumulate(const trial_samples<T>& x, moments& m, orders wanted) const {
    const double samples = x.count.sum;
    if (wanted.second) set_all(m.second, 0);
    for (const matrix<double>& sums : {m.third, m.channel_fourth, compensation_}) set_all(sums, 0);
    for (index_t first = 0; first < x.cols; first += block) {
      const index_t count = pack(x, m, first);
      const bool weighted = read_counts(x, first);
      if (wanted.higher) add_higher_moments(m, count, samples, weighted);
      if (wanted.second && weighted) multiply_by_roots(x.rows, count);
      for (index_t j = 0; wanted.second && j < x.rows; j += tile) {
        for (index_t i = j; i < x.rows; i += tile) add_products(m.second, i, j, count);
      }
    }
    m.fourth = dot(m.weights, m.channel_fourth);
    if (!wanted.second) return;
    fill_symmetric(m.second, [&](index_t i, index_t j) { return m.second(i, j) / samples; });
  }

  template <class T>
  void scatter(const trial_samples<T>& x, const moments& m, const sample_gradients<T>& g) const {
    const bool has_dweights = g.dweights.data != nullptr;
    for (index_t first = 0; first < x.cols; first += block) {
      const index_t count = pack(x, m, first);
      read_counts(x, first);
      if (g.cubic != 0) find_energy(m.weights, count);
      if (has_dweights) std::fill_n(count_slopes_, count, g.offset);
      for (index_t t = 0; t < count; t += tile * lanes) {
        for (index_t c = 0; c < x.rows; c += tile) scatter_tile(x, m, g, c, first, t);
      }
      for (index_t t = 0; has_dweights && t < std::min(block, x.cols - first); ++t) {
        g.dweights(0, first + t) =
            x.count.template weight_gradient<T>(count_slopes_[t], m.unit, counts_[t]);
      }
    }
  }

 private:
  double* row(index_t channel) const { return z_ + channel * pitch; }

  /// Takes the counts of a block, padded with zeros, and returns whether the samples have any.
  template <class T>
  bool read_counts(const trial_samples<T>& x, index_t first) const {
    if (!x.is_weighted()) return false;
    const index_t count = std::min(block, x.cols - first);
    for (index_t t = 0; t < count; ++t) counts_[t] = x.count_of(first + t);
    std::fill(counts_ + count, counts_ + round_up(count, tile * lanes), 0.0);
    return true;
  }

  /// `value`, or 0 on the lanes whose count is 0.
  GRADKERN_INLINE batch masked(index_t t, batch value) const {
    return xsimd::select(vector::load(counts_ + t) > 0.0, value, batch(0.0));
  }

  void multiply_by_roots(index_t channels, index_t count) const {
    for (index_t t = 0; t < count; t += lanes) {
      const batch root = xsimd::sqrt(vector::load(counts_ + t));
      for (index_t c = 0; c < channels; ++c) {
        vector::store(row(c) + t, masked(t, root * vector::load(row(c) + t)));
      }
    }
  }

  /// Calls `use(t, x - origin - mean)` on each vector of one channel of a block. Lanes past the
  /// last sample are 0. Returns the number of samples, rounded up to whole vectors.
  template <class T, class Use>
  GRADKERN_INLINE static index_t read(const matrix<const T>& x, index_t channel, index_t first,
                                      double origin, double mean, const Use& use) {
    const index_t count = std::min(block, x.cols - first);
    const T* from = &x(channel, first);
    index_t t = 0;
    for (; x.col_stride == 1 && t + lanes <= count; t += lanes) {
      use(t, build<batch>([&](int lane) { return double{from[t + lane]}; }) - origin - mean);
    }
    for (; t < count; t += lanes) {
      use(t, build<batch>([&](int lane) {
            return t + lane < count ? from[(t + lane) * x.col_stride] - origin - mean : 0.0;
          }));
    }
    return t;
  }

  /// Fills the block with z, padded with zeros to whole tiles. Returns its length.
  template <class T>
  index_t pack(const matrix<const T>& x, const moments& m, index_t first) const {
    const index_t count = round_up(std::min(block, x.cols - first), tile * lanes);
    const batch scale(1 / m.unit);
    for (index_t c = 0; c < x.rows; ++c) {
      double* to = row(c);
      const index_t filled = read(x, c, first, m.origin[c], m.mean[c],
                                  [&](index_t t, batch value)
                                      GRADKERN_INLINE { vector::store(to + t, value * scale); });
      std::fill(to + filled, to + count, 0.0);
    }
    return count;
  }

  void find_energy(const matrix<double>& weights, index_t count) const {
    for (index_t t = 0; t < count; t += lanes) {
      batch sum(0.0);
      for (index_t c = 0; c < weights.rows; ++c) {
        const batch z = vector::load(row(c) + t);
        sum = xsimd::fma(weights[c] * z, z, sum);
      }
      vector::store(energy_ + t, sum);
    }
  }

  void add_higher_moments(const moments& m, index_t count, double samples, bool weighted) const {
    find_energy(m.weights, count);
    for (index_t c = 0; c < m.weights.rows; ++c) {
      batch third(0.0);
      batch fourth(0.0);
      for (index_t t = 0; t < count; t += lanes) {
        batch z = vector::load(row(c) + t);
        batch term = z * vector::load(energy_ + t);
        if (weighted) {
          z = masked(t, z);
          term = masked(t, term * vector::load(counts_ + t));
        }
        third += term;
        fourth = xsimd::fma(term, z, fourth);
      }
      m.third[c] += sum_lanes(third) / samples;
      m.channel_fourth[c] += sum_lanes(fourth) / samples;
    }
  }

  // Past the last channel, both kinds of tile compute it again and drop the result.

  void add_products(const matrix<double>& second, index_t top, index_t left, index_t count) const {
    batch sums[tile][tile];
    const double* rows[tile];
    const double* columns[tile];
    unroll<tile>([&](auto i) GRADKERN_INLINE {
      rows[i] = row(std::min<index_t>(top + i, second.rows - 1));
      columns[i] = row(std::min<index_t>(left + i, second.rows - 1));
      unroll<tile>([&](auto j) GRADKERN_INLINE { sums[i][j] = batch(0.0); });
    });
    for (index_t t = 0; t < count; t += lanes) {
      unroll<tile>([&](auto i) GRADKERN_INLINE {
        const batch factor = vector::load(rows[i] + t);
        unroll<tile>([&](auto j) GRADKERN_INLINE {
          sums[i][j] = xsimd::fma(factor, vector::load(columns[j] + t), sums[i][j]);
        });
      });
    }
    unroll<tile * tile>([&](auto cell) GRADKERN_INLINE {
      const index_t i = top + cell % tile;
      const index_t j = left + cell / tile;
      if (i >= second.rows || j > i) return;
      add_compensated(second(i, j), compensation_(i, j), sum_lanes(sums[cell % tile][cell / tile]));
    });
  }

  template <class T>
  void scatter_tile(const trial_samples<T>& x, const moments& m, const sample_gradients<T>& g,
                    index_t top, index_t first, index_t t) const {
    batch sums[tile][tile];
    const double* weights[tile];
    unroll<tile>([&](auto i) GRADKERN_INLINE {
      weights[i] = &g.linear(0, std::min<index_t>(top + i, x.rows - 1));
      unroll<tile>([&](auto v) GRADKERN_INLINE { sums[i][v] = batch(0.0); });
    });
    for (index_t k = 0; k < x.rows; ++k) {
      unroll<tile>([&](auto i) GRADKERN_INLINE {
        const batch weight(weights[i][k]);
        unroll<tile>([&](auto v) GRADKERN_INLINE {
          sums[i][v] = xsimd::fma(weight, vector::load(row(k) + t + v * lanes), sums[i][v]);
        });
      });
    }
    unroll<tile * tile>([&](auto cell) GRADKERN_INLINE {
      const index_t c = top + cell / tile;
      const index_t at = t + cell % tile * lanes;
      if (c >= x.rows || first + at >= x.cols) return;
      const batch linear = sums[cell / tile][cell % tile];
      if (x.is_weighted()) return scatter_weighted(m, g, c, first, at, linear);
      write(g.dx, c, first + at, with_cubic_term(m, g.cubic, c, at, linear, 1) * m.unit);
    });
  }

  /// `linear` plus the cubic term of `sample_slopes`, with a `factor` on the energy.
  GRADKERN_INLINE batch with_cubic_term(const moments& m, double cubic, index_t channel, index_t t,
                                        batch linear, double factor) const {
    if (cubic == 0) return linear;
    const batch energy = factor * vector::load(energy_ + t);
    return linear + cubic * m.weights[channel] *
                        (energy * vector::load(row(channel) + t) - m.third[channel]);
  }

  template <class T>
  [[gnu::noinline]] void scatter_weighted(const moments& m, const sample_gradients<T>& g,
                                          index_t channel, index_t first, index_t t,
                                          batch linear) const {
    if (g.dweights.data != nullptr) {
      const batch slope = with_cubic_term(m, g.cubic, channel, t, 0.5 * linear, 0.25);
      vector::store(count_slopes_ + t, xsimd::fma(vector::load(row(channel) + t), slope,
                                                  vector::load(count_slopes_ + t)));
    }
    if (g.dx.data == nullptr) return;
    const batch once = with_cubic_term(m, g.cubic, channel, t, linear, 1) * m.unit;
    write(g.dx, channel, first + t, masked(t, once * vector::load(counts_ + t)));
  }

  template <class T>
  static void write(const matrix<T>& dx, index_t channel, index_t first, batch value) {
    double values[lanes];
    vector::store(values, value);
    T* to = &dx(channel, first);
    if (const index_t left = dx.cols - first; dx.col_stride == 1 && left >= lanes) {
      unroll<lanes>([&](auto lane) GRADKERN_INLINE { to[lane] = static_cast<T>(values[lane]); });
    } else {
      for (index_t lane = 0; lane < std::min<index_t>(left, lanes); ++lane) {
        to[lane * dx.col_stride] = static_cast<T>(values[lane]);
      }
    }
  }

  double* z_;
  // For each sample of the block.
  double* energy_;
  double* counts_;
  double* count_slopes_;
  matrix<double> compensation_;
};

template <class T>
void run(const cpu& on, const covariance_problem<T>& p) {
  using worker = covariance_worker<simd_passes<native_arch>>;
  constexpr index_t elements_per_worker = 4096;  // fewer do not repay waking one
  // An empty x puts no bound on its other axes, so they must cost neither time nor memory.
  const index_t trials =
      p.x.empty() && !p.amounts && !p.dweights && !p.params.status ? 0 : p.batch.count();
  const team threads(p.operation, on, std::min(trials, p.x.size() / elements_per_worker));
  scratch_layout layout;
  const auto failures = layout.reserve<failure>(threads.size());
  const auto own =
      layout.reserve<std::byte>(worker::bytes(trials > 0 ? p.channels : 0), threads.size());
  with_scratch(p.operation, on, layout, [&](const scratch& memory) {
    if (trials > 0) check_weights(p);
    arena for_log(reinterpret_cast<std::byte*>(memory(failures)));
    const failure_log log(for_log, threads.size(), p.params.status);
    log.clear();
    threads.for_each(trials, [&](index_t trial, int thread) {
      arena for_trial(memory(own, thread));
      log.note(thread, worker(for_trial, p.channels).run(p, trial));
    });
    log.throw_first(p.operation, p.batch);
  });
}

}  // namespace gradkern::detail::spd
