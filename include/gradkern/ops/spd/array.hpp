// A tensor of an SPD call, seen as a batch of matrices, vectors or numbers.
//
// All arithmetic is in f64, and only loads and stores depend on the dtype. So an `array` holds its
// dtype as a value, and one build of a kernel serves f32 and f64.
#pragma once

#include <limits>
#include <type_traits>

#include "gradkern/core/call.hpp"

namespace gradkern::detail::spd {

/// The number of trailing axes that make one entry of a batch.
enum class entry_kind : int { number = 0, vector = 1, matrix = 2 };

/// A default `array` stands for a tensor that the caller left out.
struct array {
  array() = default;

  template <class T>
  array(const char* operation, const char* name, const view<T>& given, entry_kind kind)
      : whole(name, given), present(true) {
    static_assert(std::is_floating_point_v<T>,
                  "SPD calls take float or double: bfloat16 and float16 cannot resolve a spectrum");
    const int leading = given.rank() - static_cast<int>(kind);
    if (leading < 0) {
      refuse(operation, name, " is ", given.sizes(), ", but must be ",
             kind == entry_kind::matrix ? "matrices, with two axes or more" : "[..., n]");
    }
    for (int axis = 0; axis < leading; ++axis) batch.push_back(given.size(axis));
    if (kind != entry_kind::number) {
      rows = given.size(leading);
      row_stride = given.stride(leading);
    }
    if (kind == entry_kind::matrix) {
      cols = given.size(-1);
      col_stride = given.stride(-1);
    }
  }

  /// Wraps one number that the caller passed by value. It must outlive the array.
  static array constant(const char* operation, const char* name, const double& number) {
    array one(operation, name, view(&number, {}), entry_kind::number);
    one.is_constant = true;
    return one;
  }

  const char* name() const { return whole.name; }
  const shape& sizes() const { return whole.memory.sizes; }
  // An operand forgets constness. Only arrays made from writable views are stored to.
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast)
  void* data() const { return const_cast<void*>(whole.memory.data); }
  bool is_f32() const { return whole.memory.element_size == sizeof(float); }
  double epsilon() const {
    return is_f32() ? std::numeric_limits<float>::epsilon()
                    : std::numeric_limits<double>::epsilon();
  }

  /// Whether each entry is contiguous, row after row.
  bool is_row_major() const {
    return (cols == 1 || col_stride == 1) && (rows == 1 || row_stride == cols);
  }

  /// Which of its own entries this array gives to entry `item` of the broadcast batch `all`.
  index_t position(index_t item, const shape& all) const {
    if (batch.rank() == 1 && all.rank() == 1) return batch[0] > 1 ? item : 0;
    index_t own = 0;
    index_t step = 1;
    for (int axis = -1; axis >= -batch.rank(); --axis) {
      if (batch[axis] > 1) own += item % all[axis] * step;
      step *= batch[axis];
      item /= all[axis];
    }
    return own;
  }

  operand whole{"", optional_view<float>{}};  ///< the tensor as the checks of memory see it
  bool present = false;
  bool is_constant = false;  ///< a constant lies in host memory, whatever the back end
  shape batch;               ///< the leading axes
  index_t rows = 1;
  index_t cols = 1;
  index_t row_stride = 0;
  index_t col_stride = 0;
};

}  // namespace gradkern::detail::spd
