// The kinds of arithmetic that the tensor cores do for convolution. Each is a `Math` type: `make_a`
// and `make_b` turn stored elements into fragments, and `multiply` issues one of a product's
// `parts` instructions.
//
// A warp multiplies a fragment A of 16 rows by a fragment B of 8 columns, both 32 bytes deep. Lane
// 4g + t holds 8 of those bytes, a `word_pair`, of rows g and g + 8 and of column g. Which 8 does
// not matter, as long as they are the same in A and B, so a lane takes neighbouring ones in one
// load.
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

/// Puts the words of rows g and g + 8 in the order that `mma.sync` takes them in.
__device__ __forceinline__ packet<unsigned, 4> interleave(word_pair upper, word_pair lower) {
  return {{upper[0], lower[0], upper[1], lower[1]}};
}

/// Multiplies bf16, f16 or f64 elements as they are stored.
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

/// Multiplies f32 elements after rounding them to the 11 significant bits of TF32.
struct tf32_math {
  using element = float;
  static constexpr int parts = 1;

  /// The tensor cores truncate the low bits, which would shrink every product. Scaling a number by
  /// the mean loss first removes that bias in one instruction, and changes no number that has 11
  /// bits already.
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

/// Multiplies f32 elements to nearly their full accuracy. Write a = A + a', where A is the part
/// that TF32 keeps. Then ab = AB + a'b + ab', but for a'b'. The last two terms are a thousand times
/// smaller than the first, so bf16 is accurate enough for them, and one bf16 instruction of twice
/// the depth computes both. Three products thus cost two instructions. A product is typically right
/// to 1e-6, and at worst to about 1e-5.
struct split_math {
  using element = float;
  static constexpr int parts = 2;

  // These give a and a' in bf16, for the two elements of a pair.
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

// Tensor cores round their sums towards zero, so a long chain of them shrinks in proportion to its
// length. So every kernel ends its *chain* after about `max_chain_steps`, and flushes the sums to
// memory, where ordinary instructions add them and round to nearest. Within a chain, `split_math`
// also moves its sums to totals in registers after each stage, whose steps are limited for that.
inline constexpr int max_chain_steps = 1024;
inline constexpr int max_split_stage_steps = 18;

/// A warp's accumulators, for `Rows` fragments A by `Columns` fragments B.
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
        Math::multiply(running_[row][column], a.parts[part], b[column].parts[part], part);
      }
    }
  }

  /// Moves the split arithmetic's running sums into its totals. Call it at least every
  /// `max_split_stage_steps` steps, and before `flush`.
  __device__ __forceinline__ void add_to_totals() {
    if constexpr (is_split) {
#pragma unroll
      for (int i = 0; i < Rows * Columns * 4; ++i) {
        sum& term = running_[i / 4 / Columns][i / 4 % Columns][i % 4];
        total_[i] += term;
        term = 0;
      }
    }
  }

  /// Ends the chain at row `g + 8 * lower` and column `2t + odd` of a product, and returns its sum
  /// plus that of the `earlier` chains. At full precision the next chain starts from what this
  /// addition rounded away (Kahan's summation), so the error does not grow with their number.
  __device__ __forceinline__ sum flush(sum earlier, int row, int column, int lower, int odd) {
    const int i = 2 * lower + odd;
    sum& own = is_split ? total_[(row * Columns + column) * 4 + i] : running_[row][column][i];
    const sum both = earlier + own;
    own = is_split || sizeof(sum) == 8 ? own - (both - earlier) : 0;
    return both;
  }

 private:
  static constexpr bool is_split = Math::parts > 1;

  sum running_[Rows][Columns][4]{};
  sum total_[is_split ? Rows * Columns * 4 : 1]{};
};

}  // namespace gradkern::detail::gpu::mma
