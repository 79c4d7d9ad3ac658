#include "gradkern/cuda.cuh"

void softmax_again(const gradkern::view<float>& row) {
  gradkern::softmax(gradkern::cuda{}, row, row);
}
