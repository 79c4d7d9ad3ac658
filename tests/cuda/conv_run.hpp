// The ways to run a pass on the GPU.
#pragma once

#include "conv/layer.hpp"
#include "cuda/wgmma_mirror.hpp"

namespace test {

/// Runs one pass on `on`, whatever the arrangements and the bias of `how` say.
template <class T>
void run_pass(const layer& l, pass which, const operands<T>& on, const method& how) {
  if (how.backend == method::reference) {
    call(gk::reference{}, l, which, on);
  } else if (how.tiling && how.wgmma) {
    call(any_wgmma_tiling{*how.tiling}, l, which, on);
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

}  // namespace test
