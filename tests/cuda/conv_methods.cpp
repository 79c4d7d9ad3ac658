// The ways to run a pass on the GPU.

#include "conv/samples.hpp"
#include "cuda/conv_backend.hpp"

namespace test {

template <class T>
void run_pass(const layer& l, pass which, const operands<T>& on, const method& how) {
  if (how.backend == method::reference) {
    call(gk::reference{}, l, which, on);
  } else if (how.tiling) {
    call(any_tiling{*how.tiling, how.tf32}, l, which, on);
  } else {
    call(gpu{how.tf32}, l, which, on);
  }
}

template void run_pass(const layer&, pass, const operands<float>&, const method&);
template void run_pass(const layer&, pass, const operands<double>&, const method&);
template void run_pass(const layer&, pass, const operands<gk::bfloat16>&, const method&);
template void run_pass(const layer&, pass, const operands<gk::float16>&, const method&);

std::vector<method> methods_for(const layer& l, pass /*which*/) {
  std::vector<method> methods;
  for (const arrangement order : {arrangement::channels_first, arrangement::channels_last}) {
    method how{.bias = true, .inputs = order, .output = order};
    methods.push_back(how);
    how.tiling = static_cast<unsigned>(l.x.count() + std::ssize(methods));
    methods.push_back(how);
  }
  return methods;
}

}  // namespace test
