// With second_unit.cpp, one program whose two translation units include every CPU header.
#include <cmath>
#include <iostream>

#include "all_headers.hpp"

namespace gk = gradkern;

int main() {
  const gk::tensor<float> row({2});
  row(1) = std::log(3.0F);
  softmax_in_place(row);
  std::cout << gk::build_info() << "\nsoftmax " << row(1) << "\nwith Eigen\n";
}
