// The tensors of an SPD call as kernels see them: plain data that is passed by value, with the
// broadcast folded into its strides.
#pragma once

#include "gradkern/cuda/spd/linalg/matrix.cuh"
#include "gradkern/ops/spd/argument.hpp"
#include "gradkern/ops/spd/status.hpp"

namespace gradkern::detail::spd::device {

/// The offset of each entry of a batch, from its number in row-major order.
class entry_offsets {
 public:
  entry_offsets() = default;

  /// For a tensor whose leading axes have the sizes `own` and these `strides`, broadcast to `all`.
  /// Axes that are contiguous are merged, to spare divisions.
  entry_offsets(const shape& all, const shape& own, const shape& strides) {
    for (int axis = -1; axis >= -all.rank(); --axis) {
      if (all[axis] <= 1) continue;
      const int own_axis = own.rank() + axis;
      const index_t stride = own_axis >= 0 && own[own_axis] > 1 ? strides[own_axis] : 0;
      if (rank_ > 0 && stride == strides_[rank_ - 1] * sizes_[rank_ - 1]) {
        sizes_[rank_ - 1] *= all[axis];
      } else {
        sizes_[rank_] = all[axis];
        strides_[rank_++] = stride;
      }
    }
  }

  /// Maps each entry of `all` to the row-major number of its entry of `own`, in place of an offset.
  static entry_offsets positions(const shape& all, const shape& own) {
    shape strides = own;
    index_t step = 1;
    for (int axis = own.rank() - 1; axis >= 0; step *= own[axis--]) strides[axis] = step;
    return {all, own, strides};
  }

  __device__ index_t operator()(index_t entry) const {
    index_t offset = 0;
    int axis = 0;
#pragma unroll 1
    for (; axis + 1 < rank_; ++axis) {
      const index_t rest = entry / sizes_[axis];
      offset += (entry - rest * sizes_[axis]) * strides_[axis];
      entry = rest;
    }
    return offset + entry * strides_[axis];
  }

 private:
  int rank_ = 0;
  index_t sizes_[max_rank]{};  // the last axis comes first
  index_t strides_[max_rank]{};
};

/// An `array` that has been broadcast to a batch.
struct batch_array {
  batch_array() = default;
  batch_array(const array& given, const shape& all)
      : present(given.present),
        is_f32(given.is_f32()),
        rows(static_cast<int>(given.rows)),
        cols(static_cast<int>(given.cols)),
        row_stride(given.row_stride),
        col_stride(given.col_stride) {
    if (given.is_constant) {
      constant = *static_cast<const double*>(given.data());
    } else if (present) {
      data = given.data();
      offsets = {all, given.batch, given.whole.memory.strides};
    }
  }

  __device__ double epsilon() const { return is_f32 ? f32_epsilon : f64_epsilon; }

  /// The element at `offset`.
  __device__ double operator[](index_t offset) const {
    if (data == nullptr) return constant;
    return is_f32 ? static_cast<const float*>(data)[offset]
                  : static_cast<const double*>(data)[offset];
  }

  /// Calls `visit(first)`, with the address of an entry in its own type.
  template <class Visit>
  __device__ __forceinline__ void visit_entry(index_t entry, const Visit& visit) const {
    const index_t offset = offsets(entry);
    is_f32 ? visit(static_cast<float*>(data) + offset) : visit(static_cast<double*>(data) + offset);
  }

  bool present = false;
  bool is_f32 = false;
  int rows = 0;
  int cols = 0;
  index_t row_stride = 0;
  index_t col_stride = 0;
  void* data = nullptr;
  double constant = 0;  ///< the value of every element, if `data` is null
  entry_offsets offsets;
};

using batch_argument = basic_argument<batch_array>;

inline batch_argument broadcast_to(const shape& all, const argument& arg) {
  return {{arg.source, all}, arg.wanted,      arg.allowed,
          arg.floor,         arg.symmetrized, {arg.given_values, all}};
}

/// The caller's `status`, if there is one.
class status_view {
 public:
  status_view() = default;
  status_view(const optional_view<spd_status>& given) {
    if (!given) return;
    data_ = given->data();
    offsets_ = {given->sizes(), given->sizes(), given->strides()};
  }

  __device__ void note(index_t entry, spd_status cause) const {
    if (data_ != nullptr) data_[offsets_(entry)] = cause;
  }

 private:
  spd_status* data_ = nullptr;
  entry_offsets offsets_;
};

}  // namespace gradkern::detail::spd::device
