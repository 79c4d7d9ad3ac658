// Compiled once for each level. Every call on gk::cpu belongs in such a library.
#include "kernels.hpp"

#include "gradkern/softmax.hpp"

namespace gk = gradkern;

const kernels* get_kernels() {
  static constexpr kernels table{
      .build_info = gk::build_info,
      .softmax = [](gk::view<const float> x, gk::view<float> y) { gk::softmax(gk::cpu{}, x, y); },
  };
  return &table;
}
