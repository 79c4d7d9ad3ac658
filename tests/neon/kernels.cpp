// Convolution's micro-kernels in f32, for check_loops.py to read.

#include "gradkern/conv.hpp"

namespace gradkern::detail {

template class gemm<float, native_arch>;
template void dot_products<native_arch>(gemm_job<float>, std::span<const gemm_row>, index_t,
                                        index_t, const rows_ahead<float>&);

template class slide<native_arch, slide_data_operands<float>>;
template class slide<native_arch, slide_gradient_operands<float>>;

template class row_gemm<float, native_arch, a_layout::by_vectors>;
template class row_gemm<float, native_arch, a_layout::transposed>;
template class line_transform<float, native_arch, winograd_matrix::input, max_points, max_points>;
template class line_transform<float, native_arch, winograd_matrix::output, max_tile, max_points>;

}  // namespace gradkern::detail
