// The storage of the QR eigensolver's matrix and vectors, which a thread walks four numbers (a
// *quad*) at a time.
//
// A lone warp cannot hide the latency of its instructions, so the solver's time follows the number
// of instructions in its inner loops. These layouts let a thread load 16 bytes at once, and pad
// rows with zeros so that no loop has a tail.
#pragma once

#include "gradkern/cuda/spd/linalg/matrix.cuh"

namespace gradkern::detail::spd::device {

struct alignas(16) double_pair {
  __device__ double& operator[](int k) { return k == 0 ? first : second; }

  double first, second;
};

struct double_quad {
  __device__ double& operator[](int k) { return halves[k / 2][k % 2]; }

  double_pair halves[2];
};

/// Four neighbouring elements of a vector of pairs.
struct four_pairs {
  __device__ static four_pairs at(const double_pair* vector, int j) {
    return {{vector[j], vector[j + 1], vector[j + 2], vector[j + 3]}};
  }

  double_pair each[4];
};

GRADKERN_HOST_DEVICE inline int whole_quads(int count) {
  return (count + 3) & ~3;
}

/// An n x n matrix in shared memory, whose group has a thread for each row. A pair of columns is
/// one array with a `double_pair` for each row, so neighbouring threads read neighbouring
/// addresses.
class quad_matrix {
 public:
  __device__ quad_matrix(const block_group& group, int side, double_pair* cells)
      : threads(group), n(side), width(whole_quads(side)), cells_(cells) {}

  __device__ double& operator()(int i, int j) const { return (*cell(i, j))[j & 1]; }

  /// Columns j to j + 3, for a j that is a multiple of 4.
  __device__ double_quad quad_at(int i, int j) const {
    return {{cell(i, j)[0], cell(i, j)[pitch()]}};
  }
  __device__ void set_quad(int i, int j, const double_quad& value) const {
    cell(i, j)[0] = value.halves[0];
    cell(i, j)[pitch()] = value.halves[1];
  }

  /// Calls `visit(i)` on thread i, for i in [first, end).
  template <class Visit>
  __device__ __forceinline__ void share(int first, int end, const Visit& visit) const {
    if (threads.rank < end && threads.rank >= first) visit(threads.rank);
  }

  /// Calls `use(j, read(j))` for the quads that cover [first, end).
  template <class Read, class Use>
  __device__ __forceinline__ static void walk(int first, int end, const Read& read,
                                              const Use& use) {
#pragma unroll 1
    for (int j = first & ~3; j < end; j += 4) use(j, read(j));
  }

  /// Calls `change(j, quad&)` on those quads of row `i`.
  template <class Change>
  __device__ __forceinline__ void update_row(int i, int first, const Change& change) const {
    walk(
        first, n, [&](int j) { return quad_at(i, j); },
        [&](int j, double_quad value) {
          change(j, value);
          set_quad(i, j, value);
        });
  }

  /// Copies in `scale` times x, and pads its rows with zeros.
  __device__ __forceinline__ void load(const group_matrix& x, double scale) const {
    threads.sync();
    share(0, n, [&](int i) {
      const auto read = [&](int j) {
        double_quad row;
#pragma unroll
        for (int c = 0; c < 4; ++c) row[c] = j + c < n ? x(i, j + c) * scale : 0;
        return row;
      };
      walk(0, n, read, [&](int j, const double_quad& row) { set_quad(i, j, row); });
    });
  }

  block_group threads;
  int n;
  int width;

 private:
  /// It is odd, so that a walk along a row is free of bank conflicts too.
  __device__ int pitch() const {
    return n | 1;
  }
  __device__ double_pair* cell(int i, int j) const {
    return cells_ + i + (j >> 1) * pitch();
  }

  double_pair* cells_;
};

/// The solver's vectors, for a matrix whose padded rows are `width` long. Householder's reduction
/// and the QR sweeps each have their own use for the spare ones.
struct quad_vectors {
  static GRADKERN_HOST_DEVICE int pairs(int width) {
    return 1 + 2 * (width + 4) + width + width / 2;
  }

  __device__ quad_vectors(double_pair* memory, int width)
      : mailbox(memory),
        tridiagonal(mailbox + 1),
        spare{tridiagonal + width + 4, tridiagonal + 2 * (width + 4)},
        numbers(spare[1] + width) {}

  __device__ double& number(int i) const { return numbers[i >> 1][i & 1]; }
  __device__ double_quad numbers_at(int j) const {
    return {{numbers[j >> 1], numbers[(j >> 1) + 1]}};
  }

  double_pair* mailbox;      ///< where one thread publishes two numbers to the others
  double_pair* tridiagonal;  ///< T(k, k) and T(k, k - 1), with room to read 4 past the end
  // NOLINTNEXTLINE(modernize-use-default-member-init): the constructor computes it
  double_pair* spare[2];  ///< the first with that room too
  double_pair* numbers;   ///< one for each row
};

}  // namespace gradkern::detail::spd::device
