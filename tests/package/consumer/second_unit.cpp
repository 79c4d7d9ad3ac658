#include "all_headers.hpp"

void softmax_in_place(const gradkern::view<float>& row) {
  gradkern::softmax(gradkern::cpu{}, row, row);
}
