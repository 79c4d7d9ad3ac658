// The parameters of softmax and log-softmax.
#pragma once

namespace gradkern {

/// A backward call takes the same values as its forward.
struct softmax_params {
  int axis = -1;     ///< a negative one counts from the end
  double scale = 1;  ///< multiplies x; finite and positive
  /// A row of only -inf gives zeros (-inf in log-softmax) and a zero gradient, in place of NaN.
  bool zero_masked_rows = false;
};

}  // namespace gradkern
