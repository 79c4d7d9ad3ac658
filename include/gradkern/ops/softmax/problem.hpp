// Checks a softmax call, and describes it to a back end.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdlib>
#include <limits>
#include <span>
#include <utility>

#include "gradkern/core/call.hpp"
#include "gradkern/core/dtype.hpp"
#include "gradkern/ops/softmax/params.hpp"

namespace gradkern::detail {

enum class softmax_op { forward, log_forward, backward, log_backward };

constexpr bool is_backward(softmax_op op) {
  return op == softmax_op::backward || op == softmax_op::log_backward;
}
constexpr bool is_log(softmax_op op) {
  return op == softmax_op::log_forward || op == softmax_op::log_backward;
}

/// One axis of the three operands: dy, y and dx, or x twice and y.
struct softmax_axis {
  index_t size = 1;
  std::array<index_t, 3> strides{};
};

/// A pointer into each of the three operands, all at the same indices.
template <class T>
struct softmax_cursor {
  std::array<const T*, 2> in;
  T* out;

  softmax_cursor moved(const softmax_axis& axis, index_t steps) const {
    return {{in[0] + steps * axis.strides[0], in[1] + steps * axis.strides[1]},
            out + steps * axis.strides[2]};
  }
};

/// A tensor as rows along one axis. The other axes only number the rows, so they are sorted by the
/// output's stride, and merged where that leaves every operand's walk the same.
class softmax_rows {
 public:
  softmax_rows(const shape& sizes, const std::array<shape, 3>& strides, int axis) {
    if (sizes.count() == 0) {  // no row, and so no length to make room for
      across_[0].size = 0;
      return;
    }
    std::array<softmax_axis, max_rank> others{};
    std::size_t count = 0;
    for (int a = 0; a < sizes.rank(); ++a) {
      if (sizes[a] == 1) continue;
      (a == axis ? along_ : others[count++]) =
          softmax_axis{sizes[a], {strides[0][a], strides[1][a], strides[2][a]}};
    }
    for (; count > 0; --count) {
      softmax_axis* least = std::min_element(
          others.data(), others.data() + count, [](const softmax_axis& a, const softmax_axis& b) {
            return std::abs(a.strides[2]) < std::abs(b.strides[2]);
          });
      append(*least);
      *least = others[count - 1];
    }
  }

  /// The axis of the softmax.
  const softmax_axis& along() const { return along_; }
  /// The axis on which rows lie closest together. The rows along it, at one index of every other
  /// axis, make a sheet.
  const softmax_axis& across() const { return across_[0]; }
  /// All the axes that number the rows, `across()` first.
  std::span<const softmax_axis> others() const {
    return {across_.data(), std::max<std::size_t>(rank_, 1)};
  }

  /// The same rows, with sheets that lie across the next axis if that makes them larger.
  softmax_rows with_larger_sheets() const {
    softmax_rows turned = *this;
    if (rank_ > 1 && across_[1].size > across_[0].size)
      std::swap(turned.across_[0], turned.across_[1]);
    return turned;
  }

  index_t sheets() const {
    index_t count = 1;
    for (std::size_t a = 1; a < rank_; ++a) count *= across_[a].size;
    return count;
  }

  /// Moves `start` from the first sheet to number `sheet`.
  template <class T>
  softmax_cursor<T> locate(softmax_cursor<T> start, index_t sheet) const {
    for (std::size_t a = 1; a < rank_; ++a) {
      start = start.moved(across_[a], sheet % across_[a].size);
      sheet /= across_[a].size;
    }
    return start;
  }

 private:
  void append(const softmax_axis& next) {
    const auto continues = [&](const softmax_axis& last) {
      return std::equal(next.strides.begin(), next.strides.end(), last.strides.begin(),
                        [&](index_t outer, index_t inner) { return outer == inner * last.size; });
    };
    if (rank_ > 0 && continues(across_[rank_ - 1])) {
      across_[rank_ - 1].size *= next.size;
    } else {
      across_[rank_++] = next;
    }
  }

  softmax_axis along_;
  std::array<softmax_axis, max_rank> across_{};
  std::size_t rank_ = 0;
};

template <class T, softmax_op Op>
struct softmax_problem {
  const char* operation;
  softmax_cursor<T> start;
  softmax_rows rows;
  double scale;
  bool zero_masked_rows;
};

/// The axis, counted from the front. A tensor of rank 0 is one row of one element.
inline int softmax_axis_of(const char* operation, const char* name, const shape& sizes, int axis) {
  const int rank = std::max(sizes.rank(), 1);
  if (axis < -rank || axis >= rank) {
    refuse(operation, "axis is ", axis, ", but ", name, " is ", sizes, ", so it must be from ",
           -rank, " to ", rank - 1);
  }
  return axis < 0 ? axis + rank : axis;
}

/// A scale that the dtype would round to 0 or infinity is neither positive nor finite there.
template <class T>
void check_softmax_scale(const char* operation, double scale) {
  const double least = std::numeric_limits<accumulator_t<T>>::denorm_min();
  const double most = std::numeric_limits<accumulator_t<T>>::max();
  if (scale >= least && scale <= most) return;
  refuse(operation, "scale is ", scale, ", but must be finite and positive in ",
         dtype_traits<T>::name);
}

template <softmax_op Op, class T, backend On>
softmax_problem<T, Op> describe_softmax(const char* operation, const On& on, const input<T>& first,
                                        const input<T>& second, const view<T>& out,
                                        const softmax_params& params) {
  constexpr auto names = is_backward(Op) ? std::array{"dy", "y", "dx"} : std::array{"x", "x", "y"};
  const shape& sizes = second.sizes();
  expect_shape(operation, names[0], first.sizes(), sizes);
  expect_shape(operation, names[2], out.sizes(), sizes);
  const int axis = softmax_axis_of(operation, names[1], sizes, params.axis);
  check_softmax_scale<T>(operation, params.scale);
  check_memory(operation, on, {{names[0], first}, {names[1], second}}, {{names[2], out}},
               in_place::allowed);
  return {operation,
          {{first.data(), second.data()}, out.data()},
          {sizes, {first.strides(), second.strides(), out.strides()}, axis},
          params.scale,
          params.zero_masked_rows};
}

}  // namespace gradkern::detail
