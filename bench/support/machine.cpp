#include "support/machine.hpp"

#include <memory>

#include <benchmark/benchmark.h>
#include <omp.h>

#include "gradkern/cpu/simd.hpp"

namespace bench {
namespace {

using gk::detail::ceil_div;
using gk::detail::unroll;
using simd = gk::detail::simd<float, gk::detail::native_arch>;
using batch = simd::batch;

// Enough independent sums to hide the latency of every FMA unit, and few enough for the registers.
constexpr int chains = gk::detail::arch_traits<gk::detail::native_arch>::registers * 3 / 4;

void multiply_add(index_t steps) {
  float factor = 0.5F;
  benchmark::DoNotOptimize(&factor);
  const batch a(factor);
  const batch b(1 - factor);
  batch sums[chains];
  unroll<chains>([&](auto i) GRADKERN_INLINE { sums[i] = batch(factor * static_cast<float>(i)); });
  for (index_t step = 0; step < steps; ++step) {
    unroll<chains>([&](auto i) GRADKERN_INLINE { sums[i] = xsimd::fma(sums[i], a, b); });
  }
  batch total(0);
  unroll<chains>([&](auto i) GRADKERN_INLINE { total += sums[i]; });
  factor = gk::detail::sum_lanes(total);
  benchmark::DoNotOptimize(&factor);
}

constexpr int vectors_per_block = 4;
constexpr index_t block = index_t{vectors_per_block} * simd::lanes;

// Reads and writes advance together, in their proportion, as they do in a kernel.
void stream(const float* from, index_t reads, float* to, index_t writes) {
  batch sums[vectors_per_block];
  unroll<vectors_per_block>([&](auto i) GRADKERN_INLINE { sums[i] = batch(0); });
  const index_t steps = std::max(reads, writes);
  index_t read_credit = 0;
  index_t write_credit = 0;
  for (index_t step = 0; step < steps; ++step) {
    if ((read_credit += reads) >= steps) {
      unroll<vectors_per_block>(
          [&](auto i) GRADKERN_INLINE { sums[i] += simd::load(from + i * simd::lanes); });
      from += block;
      read_credit -= steps;
    }
    if ((write_credit += writes) >= steps) {
      unroll<vectors_per_block>(
          [&](auto i) GRADKERN_INLINE { simd::store(to + i * simd::lanes, sums[i]); });
      to += block;
      write_credit -= steps;
    }
  }
}

}  // namespace

double measure_fma_peak() {
  constexpr index_t steps = 1 << 20;
  const auto all_threads = [] {
#pragma omp parallel
    multiply_add(steps);
  };
  double best = seconds_of(all_threads);
  for (int attempt = 0; attempt < 5; ++attempt) best = std::min(best, seconds_of(all_threads));
  return 2.0 * steps * chains * simd::lanes * omp_get_max_threads() / best;
}

task streaming(index_t read_bytes, index_t written_bytes) {
  const int threads = omp_get_max_threads();
  const index_t unit = threads * block * index_t{sizeof(float)};
  const index_t reads = ceil_div(read_bytes, unit);
  const index_t writes = ceil_div(written_bytes, unit);
  const auto from = std::make_shared<gk::tensor<float>>(gk::shape{threads, reads * block});
  const auto to = std::make_shared<gk::tensor<float>>(gk::shape{threads, writes * block});
  return [=] {
#pragma omp parallel for
    for (int t = 0; t < threads; ++t) stream(&(*from)(t, 0), reads, &(*to)(t, 0), writes);
  };
}

void multiply(const float* a, const float* b, float* product, index_t count) {
  const index_t whole = count / simd::lanes * simd::lanes;
#pragma omp parallel for
  for (index_t i = 0; i < whole; i += simd::lanes) {
    simd::store(product + i, simd::load(a + i) * simd::load(b + i));
  }
  for (index_t i = whole; i < count; ++i) product[i] = a[i] * b[i];
}

std::string instruction_set() {
  return gk::detail::native_arch::name();
}

}  // namespace bench
