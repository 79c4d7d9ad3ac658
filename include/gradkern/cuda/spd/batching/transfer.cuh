// Moves a matrix between the caller's tensor and a thread group's memory.
#pragma once

#include "gradkern/cuda/spd/batching/array.cuh"

namespace gradkern::detail::spd::device {

GRADKERN_OUT_OF_LINE void load(const group_matrix to, const batch_array& from, index_t entry,
                               triangle part) {
  if (from.data == nullptr) {
    set_all(to, from.constant);
    return;
  }
  const index_t row_stride = from.row_stride;
  const index_t col_stride = from.col_stride;
  from.visit_entry(entry, [&](const auto* first) {
    fill(to, [&](int i, int j) {
      const bool mirrored = part == triangle::lower && i < j;
      return first[(mirrored ? j : i) * row_stride + (mirrored ? i : j) * col_stride];
    });
  });
}

/// Neighbouring threads write neighbouring elements, where the strides have such.
GRADKERN_OUT_OF_LINE void store(const batch_array& to, index_t entry, const group_matrix from) {
  const bool by_columns = to.cols > 1 && to.col_stride == 1;
  const group_matrix m = by_columns ? from.transposed() : from;
  const index_t across = by_columns ? to.col_stride : to.row_stride;
  const index_t along = by_columns ? to.row_stride : to.col_stride;
  to.visit_entry(entry, [&]<class T>(T* first) {
    thread_group().for_each_row(m.rows, m.cols, [&](int i, int begin, int end) {
      read_ahead(
          begin, end, [&](int j) { return m(i, j); },
          [&](int j, double value) { first[i * across + j * along] = static_cast<T>(value); });
    });
  });
}

}  // namespace gradkern::detail::spd::device
