#include "cuda/support/array.hpp"

#include <vector>

#include "cuda/support/launch.cuh"

namespace bench::gpu {
namespace {

/// The elements of an array, by their row-major position.
class elements {
 public:
  elements(const array& of)
      : count(of.sizes.count()),
        data_(of.data()),
        type_(of.type),
        channels_(of.order == gk::channels_last ? of.sizes[1] : 1),
        volume_(count / of.sizes[0] / channels_) {}

  __device__ double get(index_t position) const {
    if (type_ == dtype::f64) return at<double>(position);
    if (type_ == dtype::f32) return at<float>(position);
    return kit::widen(at<gk::bfloat16>(position));
  }

  __device__ void set(index_t position, double value) const {
    const auto single = static_cast<float>(value);
    if (type_ == dtype::f64) at<double>(position) = value;
    if (type_ == dtype::f32) at<float>(position) = single;
    if (type_ == dtype::bf16) at<gk::bfloat16>(position) = kit::narrow<gk::bfloat16>(single);
  }

  index_t count;

 private:
  template <class T>
  __device__ T& at(index_t position) const {
    if (channels_ > 1) {
      const index_t plane = position / volume_;
      position = (plane / channels_ * volume_ + position % volume_) * channels_ + plane % channels_;
    }
    return static_cast<T*>(data_)[position];
  }

  void* data_;
  dtype type_;
  index_t channels_;  // 1 where the order in memory is row-major
  index_t volume_;
};

__global__ void fill(elements to, std::uint32_t seed, double scale) {
  const index_t i = grid_index();
  if (i >= to.count) return;
  // Each step permutes the numbers of 24 bits.
  const std::uint32_t key = (seed + 64 * static_cast<std::uint32_t>(i >> 24)) * 0x9E3779B9U;
  auto bits = static_cast<std::uint32_t>(i);
  for (int round = 0; round < 4; ++round) {
    bits = ((bits + (key >> (2 * round))) * 0x2C1B3C6DU) & 0xFFFFFFU;
    bits ^= bits >> 12;
  }
  to.set(i, scale * (bits * 0x1p-23 - 1));
}

__global__ void convert(elements from, elements to) {
  const index_t i = grid_index();
  if (i < to.count) to.set(i, from.get(i));
}

struct squares {
  double error;
  double norm;
};

__global__ void compare(elements actual, elements expected, squares* of_block) {
  __shared__ squares of_thread[block_threads];
  squares sum{0, 0};
  for (index_t i = grid_index(); i < actual.count; i += kit::grid_size()) {
    const double want = expected.get(i);
    const double miss = actual.get(i) - want;
    sum = {sum.error + miss * miss, sum.norm + want * want};
  }
  of_thread[threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.x != 0) return;
  for (int t = 1; t < block_threads; ++t) {
    sum = {sum.error + of_thread[t].error, sum.norm + of_thread[t].norm};
  }
  of_block[blockIdx.x] = sum;
}

}  // namespace

array::array(const gk::shape& of_sizes, dtype of_type, gk::layout in_order)
    : sizes(of_sizes), type(of_type), order(in_order), memory(allocate(bytes())) {
  poison();
}

std::size_t array::bytes() const {
  const auto count = static_cast<std::size_t>(sizes.count());
  if (type == dtype::bf16) return 2 * count;
  return (type == dtype::f32 ? 4 : 8) * count;
}

void array::poison() const {
  ok(cudaMemsetAsync(data(), 0xFF, bytes(), stream()));
}

array random(const gk::shape& sizes, dtype type, std::uint32_t seed, gk::layout order,
             double scale) {
  array made(sizes, type, order);
  launch(fill, sizes.count(), made, seed, scale);
  return made;
}

array converted(const array& from, dtype type, gk::layout order) {
  array made(from.sizes, type, order);
  launch(convert, from.sizes.count(), from, made);
  return made;
}

double relative_error(const array& actual, const array& expected) {
  constexpr int blocks = 1024;
  const auto sums = allocate(blocks * sizeof(squares));
  launch(compare, blocks * block_threads, actual, expected, static_cast<squares*>(sums.get()));
  std::vector<squares> of_block(blocks);
  download(of_block.data(), sums.get(), blocks * sizeof(squares));
  squares all{0, 0};
  for (const squares& next : of_block) all = {all.error + next.error, all.norm + next.norm};
  return std::sqrt(all.error / all.norm);
}

}  // namespace bench::gpu
