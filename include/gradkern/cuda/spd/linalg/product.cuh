// Products of f64 matrices by a thread group. Each warp takes 16 x 16 tiles in turn on the tensor
// cores, with the sums in its registers. In a group of less than a warp, each thread takes plain
// sums along a row.
#pragma once

#include "gradkern/cuda/ptx.cuh"
#include "gradkern/cuda/spd/linalg/matrix.cuh"

namespace gradkern::detail::spd::device {

/// A warp's 16 x 16 part of a product, from row `top` and column `left` on. The tensor cores take
/// their factors from registers, so those may lie anywhere, in any strides.
class product_tile {
 public:
  static constexpr int side = 16;

  __device__ product_tile(int top, int left) : top_(top), left_(left) {}

  /// Adds Σ a(i, k) b(k, j) over k under `depth`. Past `rows` or `cols` it repeats the last row or
  /// column, which `store` drops.
  template <class A, class B>
  __device__ __forceinline__ void add(int rows, int cols, int depth, const A& a, const B& b) {
    const int i[2]{least_of(top_ + fragment_row(), rows - 1),
                   least_of(top_ + 8 + fragment_row(), rows - 1)};
    const int j[2]{least_of(left_ + fragment_row(), cols - 1),
                   least_of(left_ + 8 + fragment_row(), cols - 1)};
    struct factors {
      double a[2], b[2];
    };
    const auto read = [&](int step) {
      const int k = 4 * step + fragment_depth();
      const int inside = least_of(k, depth - 1);
      const factors f{{a(i[0], inside), a(i[1], inside)}, {b(inside, j[0]), b(inside, j[1])}};
      return k < depth ? f : factors{};
    };
    read_ahead(0, (depth + 3) / 4, read, [&](int, const factors& f) {
#pragma unroll
      for (int part = 0; part < 4; ++part) {
        gpu::mma_f64(sums_[2 * part], sums_[2 * part + 1], f.a[part % 2], f.b[part / 2]);
      }
    });
  }

  /// Kahan's sum of tiles.
  __device__ __forceinline__ void add(const product_tile& term, product_tile& compensation) {
#pragma unroll
    for (int k = 0; k < 8; ++k) add_compensated(sums_[k], compensation.sums_[k], term.sums_[k]);
  }

  /// Starts the sums from `read(i, j)`, in place of 0.
  template <class Read>
  __device__ __forceinline__ void load(int rows, int cols, const Read& read) {
#pragma unroll
    for (int k = 0; k < 8; ++k)
      sums_[k] = read(least_of(row_of(k), rows - 1), least_of(col_of(k), cols - 1));
  }

  /// Calls `write(i, j, sum)` for this lane's elements.
  template <class Write>
  __device__ __forceinline__ void store(int rows, int cols, const Write& write) const {
#pragma unroll
    for (int k = 0; k < 8; ++k) {
      if (row_of(k) < rows && col_of(k) < cols) write(row_of(k), col_of(k), sums_[k]);
    }
  }

 private:
  // In the fragments of an f64 mma, four neighbouring lanes hold one row of A or column of B, each
  // at its own k.
  __device__ static int fragment_row() {
    return gpu::thread_index() % warp_size / 4;
  }
  __device__ static int fragment_depth() {
    return gpu::thread_index() % 4;
  }
  __device__ int row_of(int k) const {
    return top_ + k / 2 % 2 * 8 + fragment_row();
  }
  __device__ int col_of(int k) const {
    return left_ + k / 4 * 8 + 2 * fragment_depth() + k % 2;
  }

  int top_;
  int left_;
  double sums_[8]{};
};

/// Deals out the tiles of `c` to the warps of the group as `visit(top, left)`, between two
/// barriers.
template <class Visit>
__device__ __forceinline__ void for_each_tile(const group_matrix& c, triangle part,
                                              const Visit& visit) {
  constexpr int side = product_tile::side;
  const thread_group group;
  group.sync();
  int down = group.rank / warp_size * side;  // to the warp's next tile, along the columns of tiles
  for (int left = 0; left < c.cols; left += side) {
    const int first = part == triangle::lower ? left : 0;
    const int height = (c.rows - first + side - 1) / side * side;
    for (; down < height; down += group.size / warp_size * side) visit(first + down, left);
    down -= height;
  }
  group.sync();
}

/// C = A B. With `triangle::lower`, C's upper triangle is left undefined.
GRADKERN_OUT_OF_LINE void multiply(const group_matrix c, const group_matrix a, const group_matrix b,
                                   triangle part) {
  const thread_group group;
  if (group.size < warp_size) {
    return group.for_each(c.rows, [&](int i) {
      for (int j = 0; j < (part == triangle::lower ? i + 1 : c.cols); ++j) {
        double sum = 0;
#pragma unroll 4
        for (int k = 0; k < a.cols; ++k) sum += a(i, k) * b(k, j);
        c(i, j) = sum;
      }
    });
  }
  for_each_tile(c, part, [&](int top, int left) {
    product_tile tile(top, left);
    tile.add(c.rows, c.cols, a.cols, a, b);
    tile.store(c.rows, c.cols, [&](int i, int j, double sum) { c(i, j) = sum; });
  });
}

/// C -= A B, likewise, by a group of whole warps.
GRADKERN_OUT_OF_LINE void subtract_product(const group_matrix c, const group_matrix a,
                                           const group_matrix b, triangle part) {
  for_each_tile(c, part, [&](int top, int left) {
    product_tile tile(top, left);
    tile.load(c.rows, c.cols, [&](int i, int j) { return -c(i, j); });
    tile.add(c.rows, c.cols, a.cols, a, b);
    tile.store(c.rows, c.cols, [&](int i, int j, double sum) { c(i, j) = -sum; });
  });
}

}  // namespace gradkern::detail::spd::device
