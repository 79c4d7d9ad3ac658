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
  } else if (how.backend == method::tested || which == pass::backward_weight) {
    call(gpu{how.tf32}, l, which, on);
  } else if (which == pass::forward) {
    run_planned<T>({l.transposed, true, on.x, on.w, on.bias, on.y, l.params, how.tf32});
  } else {
    run_planned<T>({l.transposed, false, on.y, on.w, {}, on.x, params_of(l, which), how.tf32});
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
    if (order == arrangement::channels_last)
      methods.push_back({.backend = method::plan, .bias = true});
    how.tiling = static_cast<unsigned>(l.x.count() + std::ssize(methods));
    methods.push_back(how);
  }
  return methods;
}

}  // namespace test
