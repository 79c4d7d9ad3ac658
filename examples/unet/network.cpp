#include "unet/network.hpp"

namespace unet {
namespace {

using kind = convolution::kind;

tensor full_size(index_t batch, index_t channels, const triple& extent) {
  return tensor({batch, channels, extent[0], extent[1], extent[2]}, gk::channels_last);
}

tensor half_size(index_t batch, index_t channels, triple extent) {
  for (index_t& size : extent) size = (size + 1) / 2;
  return full_size(batch, channels, extent);
}

void add(const view& sum, const view& term) {
  for_each_index(sum.size(),
                 [to = sum.data(), from = term.data()](index_t i) { to[i] += from[i]; });
}

/// Takes a gradient back through the ReLU that gave `y`.
void relu_backward(const view& gradient, const view& y) {
  for_each_index(y.size(), [d = gradient.data(), out = y.data()](index_t i) {
    const float passed = d[i];
    d[i] = out[i] > 0 ? passed : 0;
  });
}

}  // namespace

activations::activations(index_t batch, const triple& extent)
    : input(full_size(batch, 1, extent)),
      stem(full_size(batch, 16, extent)),
      skip(full_size(batch, 16, extent)),
      pooled(half_size(batch, 16, extent)),
      widened(half_size(batch, 32, extent)),
      filtered(half_size(batch, 32, extent)),
      mixed(half_size(batch, 32, extent)),
      merged(full_size(batch, 16, extent)),
      decoded(full_size(batch, 16, extent)),
      scores(full_size(batch, 2, extent)) {}

network::network(generator& random)
    : stem_("stem conv", kind::dense, 1, 16, random),
      encode_("encoder conv", kind::dense, 16, 16, random),
      widen_("lower conv", kind::dense, 16, 32, random),
      filter_("lower depthwise", kind::depthwise, 32, 32, random),
      mix_("lower conv", kind::dense, 32, 32, random),
      up_("transposed conv", kind::transposed, 32, 16, random),
      decode_("decoder conv", kind::dense, 16, 16, random),
      classify_("pointwise conv", kind::pointwise, 16, 2, random) {}

void network::forward(context& run, const activations& a) const {
  stem_.forward(run, a.input, a.stem);
  encode_.forward(run, a.stem, a.skip);
  pool_forward(run, a.skip, a.pooled);
  widen_.forward(run, a.pooled, a.widened);
  filter_.forward(run, a.widened, a.filtered);
  mix_.forward(run, a.filtered, a.mixed);
  up_.forward(run, a.mixed, a.merged);
  add(a.merged, a.skip);
  decode_.forward(run, a.merged, a.decoded);
  classify_.forward(run, a.decoded, a.scores);
  log_softmax_forward(run, a.scores);
}

void network::backward(context& run, const activations& a, const activations& d) {
  log_softmax_backward(run, d.scores, a.scores);
  classify_.backward(run, d.scores, a.decoded, d.decoded);
  relu_backward(d.decoded, a.decoded);
  decode_.backward(run, d.decoded, a.merged, d.merged);
  up_.backward(run, d.merged, a.mixed, d.mixed);
  relu_backward(d.mixed, a.mixed);
  mix_.backward(run, d.mixed, a.filtered, d.filtered);
  relu_backward(d.filtered, a.filtered);
  filter_.backward(run, d.filtered, a.widened, d.widened);
  relu_backward(d.widened, a.widened);
  widen_.backward(run, d.widened, a.pooled, d.pooled);
  pool_backward(run, d.pooled, a.skip, d.skip);
  add(d.skip, d.merged);
  relu_backward(d.skip, a.skip);
  encode_.backward(run, d.skip, a.stem, d.stem);
  relu_backward(d.stem, a.stem);
  stem_.backward(run, d.stem, a.input, {});
}

std::vector<parameter*> network::parameters() {
  std::vector<parameter*> all;
  for (convolution* layer :
       {&stem_, &encode_, &widen_, &filter_, &mix_, &up_, &decode_, &classify_}) {
    for (parameter* p : layer->parameters()) all.push_back(p);
  }
  return all;
}

}  // namespace unet
