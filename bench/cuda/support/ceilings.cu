#include "cuda/support/ceilings.hpp"

#include "cuda/support/array.hpp"
#include "cuda/support/launch.cuh"

namespace bench::gpu {
namespace {

using quad = kit::packet<float>;

constexpr int chains = 16;
constexpr int steps = 8192;

__global__ void copy(const quad* from, quad* to, index_t count) {
  const index_t i = grid_index();
  if (i < count) to[i] = from[i];
}

__global__ void multiply_add(float* values, float factor) {
  const float term = values[grid_index()];
  float sums[chains];
  for (int chain = 0; chain < chains; ++chain) sums[chain] = term + static_cast<float>(chain);
#pragma unroll 32
  for (int step = 0; step < steps; ++step) {
    for (float& sum : sums) sum = fmaf(sum, factor, term);
  }
  float total = 0;
  for (const float sum : sums) total += sum;
  values[grid_index()] = total / chains;
}

}  // namespace

std::vector<task> copies(std::size_t bytes) {
  const index_t count = std::max<index_t>(static_cast<index_t>(bytes / 2 / sizeof(quad)), 1);
  const array from = random({count, 4}, dtype::f32, 9);
  const array to(from.sizes, dtype::f32);
  return {
      [=] {
        launch(copy, count, static_cast<const quad*>(from.data()), static_cast<quad*>(to.data()),
               count);
      },
      [=] {
        ok(cudaMemcpyAsync(to.data(), from.data(), to.bytes(), cudaMemcpyDeviceToDevice, stream()));
      }};
}

double fma_peak() {
  static const double peak = [] {
    const index_t threads = 4096 * kit::current_device("bench").multiprocessors;
    const array values = random({threads}, dtype::f32, 9);
    const task run = [&] { launch(multiply_add, threads, values.as<float>().data(), -0.5F); };
    double ms = ms_of(run);
    for (int round = 0; round < 20; ++round) ms = std::min(ms, ms_of(run));
    return 2e3 * chains * steps * static_cast<double>(threads) / ms;
  }();
  return peak;
}

}  // namespace bench::gpu
