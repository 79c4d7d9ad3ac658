// Tells a build for this machine alone which instruction set to compile.
#include <iostream>

#include "gradkern/build_info.hpp"

int main() {
  std::cout << gradkern::detail::best_isa();
}
