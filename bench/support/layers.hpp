// The layers that rows of conv.csv and pool.csv describe.
#pragma once

#include <array>
#include <utility>

#include "gradkern/ops/conv/calls.hpp"
#include "gradkern/ops/pool/params.hpp"
#include "support/contender.hpp"
#include "support/rows.hpp"

namespace bench {

struct layer {
  explicit layer(const row& r);

  gk::conv_params params() const {
    return {.stride = stride, .padding = padding, .dilation = dilation, .groups = groups};
  }
  /// Of the direct sum, counting only the taps that fall inside the input.
  double operations() const;

  bool transposed;
  index_t groups;
  gk::shape stride, padding, dilation;
  gk::shape x, w, y;
};

enum class pass { forward, dx, dw };

inline constexpr std::array conv_passes{std::pair{pass::forward, "forward"},
                                        std::pair{pass::dx, "dx"}, std::pair{pass::dw, "dw"}};

/// One pass of a layer. In a backward pass, `y` and the one that is written hold gradients.
template <class T>
struct conv_call {
  bool transposed;
  pass which;
  gk::view<T> x, w, y;
  gk::conv_params params;

  template <gk::backend On>
  void operator()(const On& on) const {
    if (transposed) {
      if (which == pass::forward) gk::conv_transpose(on, x, w, y, params);
      if (which == pass::dx) gk::conv_transpose_backward_input(on, y, w, x, params);
      if (which == pass::dw) gk::conv_transpose_backward_weight(on, y, x, w, params);
    } else {
      if (which == pass::forward) gk::conv(on, x, w, y, params);
      if (which == pass::dx) gk::conv_backward_input(on, y, w, x, params);
      if (which == pass::dw) gk::conv_backward_weight(on, y, x, w, params);
    }
  }
};

struct pool_layer {
  explicit pool_layer(const row& r);

  gk::pool_params params() const {
    return {.kernel = kernel, .stride = stride, .padding = padding};
  }
  /// "disjoint" or "overlapping", as its windows are.
  const char* kind() const;

  gk::shape kernel, stride, padding;
  gk::shape x, y;
};

}  // namespace bench
