// Compiled twice into one program: for AVX-512 with NEVER_RUN defined, and for the baseline.
#include "gradkern/build_info.hpp"

#ifdef NEVER_RUN
gradkern::build_description never_run() {
  return gradkern::build_info();
}
#else
int main() {
  const gradkern::build_description info = gradkern::build_info();
  return info.compiled_isa == gradkern::isa::sse && info.best_isa == gradkern::isa::sse ? 0 : 1;
}
#endif
