// Smooths the field of 3 x 3 structure tensors of a scan.
#pragma once

#include <string>

namespace riemann {

struct smoothing_plan {
  std::string scan;
  std::string picture = "tensors.png";
  int rounds = 3;
};

/// Prints how far each kind of mean swells the tensors, and draws them. Throws if the Riemannian
/// one does, which it never should.
void smooth_scan(const smoothing_plan& plan);

}  // namespace riemann
