#include "unet/profile.hpp"

#include <algorithm>
#include <cstdio>

namespace unet {

void profile::record(const kernel_call& call, double seconds) {
  auto found = std::find_if(lines_.begin(), lines_.end(),
                            [&](const line& l) { return l.kernel == call.kernel; });
  if (found == lines_.end()) found = lines_.insert(found, {call.kernel});
  cost& total = found->passes[static_cast<std::size_t>(call.which)];
  total.operations += call.operations;
  total.seconds += seconds;
}

void profile::print(int steps, double seconds) const {
  const double to_ms = 1e3 / steps;
  std::printf("\n%-26s", "");
  for (const char* title : {"forward", "input gradient", "weight gradient", "bias gradient"}) {
    std::printf("%17s", title);
  }
  std::printf("\n%-26s", "kernel, per step");
  for (int column = 0; column < 4; ++column) std::printf("%9s%8s", "ms", "GFLOP/s");

  double in_kernels = 0;
  for (const line& l : lines_) {
    std::printf("\n%-26s", l.kernel.c_str());
    for (const cost& c : l.passes) {
      if (c.operations > 0) {
        std::printf("%9.2f%8.1f", c.seconds * to_ms, c.operations / c.seconds / 1e9);
      } else {
        std::printf("%9s%8s", "-", "-");
      }
      in_kernels += c.seconds;
    }
  }
  std::printf(
      "\nThese take %.2f ms. Patches, the gradients of ReLU and of the skip, the loss and Adam "
      "take "
      "%.2f ms.\n\n",
      in_kernels * to_ms, (seconds - in_kernels) * to_ms);
}

}  // namespace unet
