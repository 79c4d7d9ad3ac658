// A thread transforms one channel of one tile, in its registers. The transformed tensors are
// [points, tiles, channels], so that each point is one matrix product.
#include "cuda/study/rivals.hpp"
#include "cuda/support/launch.cuh"
#include "gradkern/cpu/conv/winograd/matrices.hpp"

namespace bench::gpu {
namespace {

using gk::detail::winograd_matrix;

constexpr int outputs = 4;  // of a tile, along one axis
constexpr int points = 6;
constexpr int all_points = points * points * points;

using cube = float[all_points];

template <int Rows, int Columns>
struct transform {
  explicit transform(winograd_matrix which) {
    for (std::size_t i = 0; i < Rows * Columns; ++i) {
      entries[i] =
          static_cast<float>(winograd_entry(which, Rows, Columns, i / Columns, i % Columns));
    }
  }

  /// Along an axis, for `Outer` by `Inner` lines that the other two strides reach.
  template <int Stride, int Outer, int OuterStride, int Inner, int InnerStride>
  __device__ __forceinline__ void along(cube& values) const {
#pragma unroll
    for (int line = 0; line < Outer * Inner; ++line) {
      const int first = line / Inner * OuterStride + line % Inner * InnerStride;
      float sums[Rows]{};
#pragma unroll
      for (int i = 0; i < Rows * Columns; ++i) {
        sums[i / Columns] += entries[i] * values[first + i % Columns * Stride];
      }
#pragma unroll
      for (int row = 0; row < Rows; ++row) values[first + row * Stride] = sums[row];
    }
  }

  __device__ __forceinline__ void operator()(cube& values) const {
    along<1, Columns, points * points, Columns, points>(values);
    along<points, Columns, points * points, Rows, 1>(values);
    along<points * points, Rows, points, Rows, 1>(values);
  }

  float entries[Rows * Columns];
};

/// A channels-last tensor, cut into tiles. A dilated layer is `dilation` interleaved plain ones.
struct tiling {
  tiling(const array& of, const gk::shape& tiles_along, const gk::shape& padding_along,
         const gk::shape& dilation_along)
      : data(of.as<float>().data()),
        channels(static_cast<int>(of.sizes[1])),
        items(of.sizes[0] * tiles_along.count() * channels) {
    for (int axis = 0; axis < 3; ++axis) {
      sizes[axis] = static_cast<int>(of.sizes[axis + 2]);
      tiles[axis] = static_cast<int>(tiles_along[axis]);
      padding[axis] = static_cast<int>(padding_along[axis]);
      dilation[axis] = static_cast<int>(dilation_along[axis]);
    }
  }

  /// Calls `visit(place in a cube, cell)` for those of an item's `Edge`³ cells that are inside.
  template <int Edge, class Visit>
  __device__ __forceinline__ void for_cells(index_t item, const Visit& visit) const {
    auto rest = static_cast<int>(item / channels);
    int first[3];
#pragma unroll
    for (int axis = 2; axis >= 0; --axis) {
      const int tile = rest % tiles[axis];
      const int step = dilation[axis];
      first[axis] = tile / step * step * outputs + tile % step - padding[axis];
      rest /= tiles[axis];
    }
    float* const volume = data + index_t{rest} * sizes[0] * sizes[1] * sizes[2] * channels;
    const auto channel = static_cast<int>(item % channels);
#pragma unroll
    for (int i = 0; i < Edge * Edge * Edge; ++i) {
      const int place[3]{i / (Edge * Edge), i / Edge % Edge, i % Edge};
      int cell = 0;
      bool inside = true;
#pragma unroll
      for (int axis = 0; axis < 3; ++axis) {
        const int at = first[axis] + place[axis] * dilation[axis];
        inside &= at >= 0 && at < sizes[axis];
        cell = cell * sizes[axis] + at;
      }
      if (inside) {
        visit((place[0] * points + place[1]) * points + place[2],
              volume[cell * channels + channel]);
      }
    }
  }

  float* data;
  int channels;
  index_t items;
  int sizes[3], tiles[3], padding[3], dilation[3];
};

template <int Edge>
__global__ void __launch_bounds__(block_threads)
    to_points(tiling from, transform<points, Edge> apply, float* to) {
  const index_t item = grid_index();
  if (item >= from.items) return;
  cube values{};
  from.for_cells<Edge>(item, [&](int place, float cell) { values[place] = cell; });
  apply(values);
#pragma unroll
  for (int point = 0; point < all_points; ++point) to[point * from.items + item] = values[point];
}

__global__ void __launch_bounds__(block_threads)
    from_points(const float* from, transform<outputs, points> apply, tiling to) {
  const index_t item = grid_index();
  if (item >= to.items) return;
  cube values;
#pragma unroll
  for (int point = 0; point < all_points; ++point) values[point] = from[point * to.items + item];
  apply(values);
  to.for_cells<outputs>(item, [&](int place, float& cell) { cell = values[place]; });
}

array points_of(const tiling& tiled) {
  return {{all_points, tiled.items / tiled.channels, tiled.channels}, dtype::f32};
}

}  // namespace

rival winograd(const conv_job& job) {
  const layer& g = job.geometry;
  gk::shape tiles;
  for (int axis = 0; axis < 3; ++axis) {
    tiles.push_back(ceil_div(g.y[axis + 2], outputs * g.dilation[axis]) * g.dilation[axis]);
  }
  const tiling x(job.x, tiles, g.padding, g.dilation);
  const tiling w(job.w, {1, 1, 1}, {0, 0, 0}, {1, 1, 1});
  const tiling y(job.y, tiles, {0, 0, 0}, g.dilation);
  const array x_points = points_of(x);
  const array w_points = points_of(w);
  const array y_points = points_of(y);
  const transform<points, points> of_x(winograd_matrix::input);
  const transform<points, 3> of_w(winograd_matrix::weight);
  const transform<outputs, points> to_y(winograd_matrix::output);
  const task run = [=, keep = job] {
    launch(to_points<3>, w.items, w, of_w, w_points.as<float>().data());
    launch(to_points<points>, x.items, x, of_x, x_points.as<float>().data());
    multiply_transposed(x_points, w_points, y_points);
    launch(from_points, y.items, y_points.as<float>().data(), to_y, y);
  };
  return {run, x_points.bytes() + w_points.bytes() + y_points.bytes()};
}

}  // namespace bench::gpu
