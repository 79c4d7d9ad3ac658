// Convolution's micro-kernels in f32, for check_loops.py to read.

#include "gradkern/conv.hpp"

namespace gradkern::detail {

template class gemm<float, native_arch>;
template void dot_products<native_arch>(gemm_job<float>, std::span<const gemm_row>, index_t);

template <lanes_hold Lanes>
void slide_both_ways(const slide_line& line, const float* from, float* to) {
  slide<float, native_arch, Lanes>::data(line, from, from, from, to, {});
  slide<float, native_arch, Lanes>::weight_gradient(line, from, from, to);
}
template void slide_both_ways<lanes_hold::channels>(const slide_line&, const float*, float*);
template void slide_both_ways<lanes_hold::width>(const slide_line&, const float*, float*);

template class line_transform<float, native_arch, winograd_matrix::input, max_points, max_points>;
template class line_transform<float, native_arch, winograd_matrix::output, max_tile, max_points>;

}  // namespace gradkern::detail
