#include "support/layers.hpp"

#include "gradkern/ops/pool/calls.hpp"

namespace bench {

layer::layer(const row& r)
    : transposed(r.text("op").starts_with("transposed")), groups(r.number("groups")) {
  const std::string& op = r.text("op");
  if (!transposed && !op.starts_with("conv") && !op.starts_with("depthwise")) {
    r.reject("op is \"" + op + "\", but must be like conv2d, depthwise2d or transposed2d");
  }
  const int rank = r.list("input").rank();
  stride = r.list("stride", rank);
  padding = r.list("padding", rank);
  dilation = r.list("dilation", rank);
  const index_t in = r.number("c_in");
  const index_t out = r.number("c_out");
  if (in % groups != 0 || out % groups != 0) r.reject("groups must divide c_in and c_out");
  x = joined(r.number("batch"), in, r.list("input"));
  w = transposed ? joined(in, out / groups, r.list("kernel", rank))
                 : joined(out, in / groups, r.list("kernel", rank));
  try {
    y = transposed ? gk::conv_transpose_shape(x, w, params()) : gk::conv_shape(x, w, params());
  } catch (const gk::invalid_argument& error) {
    r.reject(error.what());
  }
}

double layer::operations() const {
  const gk::shape& in = transposed ? y : x;
  const gk::shape& out = transposed ? x : y;
  double count = 2 * static_cast<double>(in[0] * w[0] * w[1]);
  for (int axis = 2; axis < in.rank(); ++axis) {
    const gk::detail::window_axis window{w[axis], stride[axis - 2], dilation[axis - 2],
                                         padding[axis - 2]};
    index_t taps = 0;
    for (index_t o = 0; o < out[axis]; ++o) taps += window.taps_inside(o, in[axis]).size();
    count *= static_cast<double>(taps);
  }
  return count;
}

pool_layer::pool_layer(const row& r) {
  const int rank = r.list("input").rank();
  kernel = r.list("kernel", rank);
  stride = r.list("stride", rank);
  padding = r.list("padding", rank);
  x = joined(r.number("batch"), r.number("channels"), r.list("input"));
  try {
    y = gk::max_pool_shape(x, params());
  } catch (const gk::invalid_argument& error) {
    r.reject(error.what());
  }
}

const char* pool_layer::kind() const {
  const bool apart = std::equal(kernel.begin(), kernel.end(), stride.begin(), std::less_equal{});
  return apart ? "disjoint" : "overlapping";
}

}  // namespace bench
