// The kinds of arithmetic that the tensor cores do for dense convolution.
//
// A warp multiplies a left fragment of 16 rows by a right one of 8 columns, both 32 bytes deep.
// Lane 4g + t holds 8 of those bytes, a `word_pair`, of rows g and g + 8 and of column g. Which 8
// does not matter, as long as it is the same on both sides.
#pragma once

#include <type_traits>

#include "gradkern/cuda/element.cuh"

namespace gradkern::detail::gpu::mma {

inline constexpr int max_block_threads = 256;
inline constexpr int step_bytes = 32;
inline constexpr int fragment_rows = 16;
inline constexpr int fragment_columns = 8;

/// The terms that one product of fragments adds to each sum.
template <class T>
inline constexpr int step_depth = step_bytes / sizeof(T);

using word_pair = packet<unsigned, 2>;

/// A product takes `Parts` instructions, each on its own part of the fragments.
template <int Parts>
struct a_fragment {
  packet<unsigned, 4> parts[Parts];
};
template <int Parts>
struct b_fragment {
  word_pair parts[Parts];
};

__device__ __forceinline__ packet<unsigned, 4> interleave(word_pair upper, word_pair lower) {
  return {{upper[0], lower[0], upper[1], lower[1]}};
}

/// Elements as they are stored: bf16, f16 and f64.
template <class T>
struct native_math {
  using element = T;
  static constexpr int parts = 1;

  __device__ static a_fragment<1> make_a(word_pair upper, word_pair lower) {
    if constexpr (sizeof(T) == 8) {
      return {{{{upper[0], upper[1], lower[0], lower[1]}}}};
    } else {
      return {{interleave(upper, lower)}};
    }
  }
  __device__ static b_fragment<1> make_b(word_pair column) { return {{column}}; }

  __device__ static void multiply(accumulator_t<T> (&c)[4], const packet<unsigned, 4>& a,
                                  const word_pair& b, int /*part*/) {
    if constexpr (std::is_same_v<T, bfloat16>) {
      mma_bf16(c, a.values, b.values);
    } else if constexpr (std::is_same_v<T, float16>) {
      mma_f16(c, a.values, b.values);
    } else {
      const auto rows = bit_cast<packet<double>>(a);
      mma_f64(c[0], c[1], rows[0], bit_cast<double>(b));
      mma_f64(c[2], c[3], rows[1], bit_cast<double>(b));
    }
  }
};

/// f32 rounded to 11 significant bits.
struct tf32_math {
  using element = float;
  static constexpr int parts = 1;

  /// The tensor cores cut off the low bits. Growing a number by the mean loss first takes the bias
  /// out of that in one instruction, and changes no number that has 11 bits already.
  __device__ static word_pair rounded(word_pair raw) {
    constexpr float growth = 1 + 0x1.7p-12F;
    return {{bit_cast<unsigned>(bit_cast<float>(raw[0]) * growth),
             bit_cast<unsigned>(bit_cast<float>(raw[1]) * growth)}};
  }

  __device__ static a_fragment<1> make_a(word_pair upper, word_pair lower) {
    return {{interleave(rounded(upper), rounded(lower))}};
  }
  __device__ static b_fragment<1> make_b(word_pair column) { return {{rounded(column)}}; }

  __device__ static void multiply(float (&c)[4], const packet<unsigned, 4>& a, const word_pair& b,
                                  int /*part*/) {
    mma_tf32(c, a.values, b.values);
  }
};

/// Full f32 accuracy from three products. With a = A + a', where A is what TF32 keeps,
/// ab = AB + a'b + ab', but for a'b'. The last two terms are a thousand times smaller than the
/// first, so bf16 is enough for them, and one instruction of twice the depth does both.
struct split_math {
  using element = float;
  static constexpr int parts = 2;

  __device__ static unsigned whole(word_pair raw) {
    return pack_bf16(bit_cast<float>(raw[0]), bit_cast<float>(raw[1]));
  }
  __device__ static unsigned rest(word_pair raw) {
    const auto lost = [](unsigned bits) {
      return bit_cast<float>(bits) - bit_cast<float>(bits & 0xffffe000U);
    };
    return pack_bf16(lost(raw[0]), lost(raw[1]));
  }

  __device__ static a_fragment<2> make_a(word_pair upper, word_pair lower) {
    return {{interleave(upper, lower), {{rest(upper), rest(lower), whole(upper), whole(lower)}}}};
  }
  __device__ static b_fragment<2> make_b(word_pair column) {
    return {{column, {{whole(column), rest(column)}}}};
  }

  __device__ static void multiply(float (&c)[4], const packet<unsigned, 4>& a, const word_pair& b,
                                  int part) {
    part == 0 ? mma_tf32(c, a.values, b.values) : mma_bf16(c, a.values, b.values);
  }
};

// Tensor cores round their sums towards zero, so a long sum shrinks in proportion to its length.
// It is cut after so many steps, and the pieces are added by ordinary instructions.
inline constexpr int max_chain_steps = 1024;
inline constexpr int max_split_chain_steps = 18;

/// A warp's sums, for `Rows` left fragments by `Columns` right ones.
template <class Math, int Rows, int Columns>
class warp_sums {
 public:
  using sum = accumulator_t<typename Math::element>;
  using a_type = a_fragment<Math::parts>;
  using b_type = b_fragment<Math::parts>;

  __device__ __forceinline__ void add(int row, const a_type& a, const b_type (&b)[Columns]) {
#pragma unroll
    for (int part = 0; part < Math::parts; ++part) {
#pragma unroll
      for (int column = 0; column < Columns; ++column) {
        Math::multiply(chain_[row][column], a.parts[part], b[column].parts[part], part);
      }
    }
  }

  /// Must come within `longest_split_chain` steps of the last call, and before `at`.
  __device__ __forceinline__ void end_chain() {
    if constexpr (is_split) {
#pragma unroll
      for (int i = 0; i < Rows * Columns * 4; ++i) {
        sum& term = chain_[i / 4 / Columns][i / 4 % Columns][i % 4];
        total_[i] += term;
        term = 0;
      }
    }
  }

  /// The sum at row `g + 8 * lower` and column `2t + odd` of a product.
  __device__ __forceinline__ sum at(int row, int column, int lower, int odd) const {
    const int i = 2 * lower + odd;
    return is_split ? total_[(row * Columns + column) * 4 + i] : chain_[row][column][i];
  }

 private:
  static constexpr bool is_split = Math::parts > 1;

  sum chain_[Rows][Columns][4]{};
  sum total_[is_split ? Rows * Columns * 4 : 1]{};
};

}  // namespace gradkern::detail::gpu::mma
