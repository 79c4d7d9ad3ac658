// A thread sums 8 positions by 8 output channels, from a two-stage pipeline in shared memory.
#include "cuda/study/rivals.hpp"
#include "cuda/support/launch.cuh"

namespace bench::gpu {
namespace {

constexpr int threads = 128;
constexpr int depth = 16;         // input channels in a stage
constexpr int pitch = depth + 4;  // puts eight consecutive rows on different banks
constexpr int taps = 27;

struct problem {
  const float* x;
  const float* w;  // [taps, in, out]
  float* y;
  int in, out;
  index_t positions;
  int input[3], output[3], padding[3], dilation[3];
};

/// An output's first tap in x, and a bit for each tap that is inside.
struct window {
  int origin;
  unsigned inside;
};

__device__ window window_of(const problem& p, index_t position) {
  if (position >= p.positions) return {0, 0};
  auto rest = static_cast<int>(position);
  window found{0, 1};
  int stride = p.in;
#pragma unroll
  for (int axis = 2, bits = 1; axis >= 0; --axis, bits *= 3) {
    const int first = rest % p.output[axis] - p.padding[axis];
    unsigned inside = 0;
    for (int tap = 0; tap < 3; ++tap) {
      const int cell = first + tap * p.dilation[axis];
      if (cell >= 0 && cell < p.input[axis]) inside |= found.inside << (tap * bits);
    }
    found = {found.origin + first * stride, inside};
    rest /= p.output[axis];
    stride *= p.input[axis];
  }
  return {found.origin + rest * stride, found.inside};
}

template <int Columns>
struct tile {
  static constexpr int across = Columns / 8;     // threads along the output channels
  static constexpr int down = threads / across;  // and along the positions
  static constexpr int rows = 8 * down;
  static constexpr int copies = rows * depth / 4 / threads;  // of x, by each thread

  __device__ void fetch(const problem& p, const window (&windows)[copies], int first_column,
                        int tap, int channel) {
    const int t = kit::thread_index();
    const int plane = tap / 9 * p.dilation[0] * p.input[1] + tap / 3 % 3 * p.dilation[1];
    const int offset = (plane * p.input[2] + tap % 3 * p.dilation[2]) * p.in + channel + t % 4 * 4;
#pragma unroll
    for (int i = 0; i < copies; ++i) {
      const bool inside = (windows[i].inside >> tap & 1) != 0;
      kit::copy_async<16>(&x[i * threads / 4 + t / 4][t % 4 * 4],
                          p.x + (inside ? windows[i].origin + offset : 0), inside);
    }
#pragma unroll
    for (int i = 0; i < depth * Columns; i += 4 * threads) {
      const int k = (i + 4 * t) / Columns;
      const int column = 4 * t % Columns;
      kit::copy_async<16>(&w[k][column],
                          p.w + ((tap * p.in + channel + k) * p.out + first_column + column));
    }
    kit::commit_copies();
  }

  __device__ void multiply(int row, int column, kit::packet<float> (&sums)[8][2]) const {
#pragma unroll
    for (int k = 0; k < depth; k += 4) {
      kit::packet<float> a[8];
#pragma unroll
      for (int i = 0; i < 8; ++i) a[i] = kit::load_packet<4>(&x[row + i * down][k]);
#pragma unroll
      for (int step = 0; step < 4; ++step) {
        const kit::packet<float> b[2]{kit::load_packet<4>(&w[k + step][column]),
                                      kit::load_packet<4>(&w[k + step][column + Columns / 2])};
#pragma unroll
        for (int cell = 0; cell < 64; ++cell) {
          sums[cell / 8][cell / 4 % 2][cell % 4] += a[cell / 8][step] * b[cell / 4 % 2][cell % 4];
        }
      }
    }
  }

  alignas(16) float x[rows][pitch];
  alignas(16) float w[depth][Columns];
};

template <int Columns>
__global__ void __launch_bounds__(threads, 3) convolve(problem p) {
  using stage = tile<Columns>;
  __shared__ stage stages[2];
  const int t = kit::thread_index();
  const auto block = static_cast<int>(blockIdx.x);
  const int first_column = block % (p.out / Columns) * Columns;
  const index_t first_row = index_t{block / (p.out / Columns)} * stage::rows;
  window windows[stage::copies];
#pragma unroll
  for (int i = 0; i < stage::copies; ++i) {
    windows[i] = window_of(p, first_row + i * threads / 4 + t / 4);
  }

  const int row = t / stage::across;
  const int column = t % stage::across * 4;
  const int steps = taps * p.in / depth;
  kit::packet<float> sums[8][2]{};
  stages[0].fetch(p, windows, first_column, 0, 0);
  for (int next = 1; next <= steps; ++next) {
    kit::await_copies<0>();
    __syncthreads();
    if (next < steps) {
      stages[next % 2].fetch(p, windows, first_column, next % taps, next / taps * depth);
    }
    stages[1 - next % 2].multiply(row, column, sums);
  }
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const index_t position = first_row + row + i * stage::down;
    if (position >= p.positions) continue;
    float* const to = p.y + position * p.out + first_column + column;
    kit::store_packet(to, sums[i][0]);
    kit::store_packet(to + Columns / 2, sums[i][1]);
  }
}

__global__ void transpose(const float* from, index_t rows, index_t columns, float* to) {
  const index_t i = grid_index();
  if (i < rows * columns) to[i] = from[i % rows * columns + i / rows];
}

template <int Columns>
void enqueue(const problem& p) {
  const index_t blocks = ceil_div(p.positions, tile<Columns>::rows) * (p.out / Columns);
  kit::queue("bench", stream(), nullptr).launch(convolve<Columns>, {blocks, threads}, p);
}

}  // namespace

task plain_fma(const conv_job& job) {
  const layer& g = job.geometry;
  const array packed(g.w, dtype::f32);
  problem p{};
  p.x = job.x.as<float>().data();
  p.w = packed.as<float>().data();
  p.y = job.y.as<float>().data();
  p.in = static_cast<int>(g.w[1]);
  p.out = static_cast<int>(g.w[0]);
  p.positions = g.y.count() / p.out;
  for (int axis = 0; axis < 3; ++axis) {
    p.input[axis] = static_cast<int>(g.x[axis + 2]);
    p.output[axis] = static_cast<int>(g.y[axis + 2]);
    p.padding[axis] = static_cast<int>(g.padding[axis]);
    p.dilation[axis] = static_cast<int>(g.dilation[axis]);
  }
  return [=] {
    launch(transpose, packed.sizes.count(), job.w.as<float>().data(), p.out, taps * p.in,
           packed.as<float>().data());
    (p.out % 64 == 0 ? enqueue<64> : enqueue<32>)(p);
  };
}

}  // namespace bench::gpu
