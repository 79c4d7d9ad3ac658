// level      layers
// encoder    3x3x3 1 to 16, 3x3x3 16 to 16 (the skip)
// half size  max pool 2 in ceil mode, 3x3x3 16 to 32, depthwise 3x3x3, 3x3x3 32 to 32
// decoder    transposed 2x2x2 of stride 2, 32 to 16, cropped and added to the skip; 3x3x3 16 to 16
// head       1x1x1 16 to 2, log-softmax
//
// Each 3x3x3 convolution has padding 1, and a fused bias and ReLU. Weights start as PyTorch's do.
#include "unet/network.hpp"

namespace unet {
namespace {

using kind = convolution::kind;

device_tensor full_size(device& on, index_t batch, index_t channels, const triple& extent) {
  return {on, {batch, channels, extent[0], extent[1], extent[2]}};
}

device_tensor half_size(device& on, index_t batch, index_t channels, triple extent) {
  for (index_t& size : extent) size = (size + 1) / 2;
  return full_size(on, batch, channels, extent);
}

}  // namespace

activations::activations(device& on, index_t batch, const triple& extent)
    : input(full_size(on, batch, 1, extent)),
      stem(full_size(on, batch, 16, extent)),
      skip(full_size(on, batch, 16, extent)),
      pooled(half_size(on, batch, 16, extent)),
      widened(half_size(on, batch, 32, extent)),
      filtered(half_size(on, batch, 32, extent)),
      mixed(half_size(on, batch, 32, extent)),
      merged(full_size(on, batch, 16, extent)),
      decoded(full_size(on, batch, 16, extent)),
      scores(full_size(on, batch, 2, extent)) {}

network::network(device& on, generator& random)
    : stem_(on, "stem conv", kind::dense, 1, 16, random),
      encode_(on, "encoder conv", kind::dense, 16, 16, random),
      widen_(on, "lower conv", kind::dense, 16, 32, random),
      filter_(on, "lower depthwise", kind::depthwise, 32, 32, random),
      mix_(on, "lower conv", kind::dense, 32, 32, random),
      up_(on, "transposed conv", kind::transposed, 32, 16, random),
      decode_(on, "decoder conv", kind::dense, 16, 16, random),
      classify_(on, "pointwise conv", kind::pointwise, 16, 2, random) {}

void network::forward(device& on, const activations& a) const {
  on.forward(stem_, a.input, a.stem);
  on.forward(encode_, a.stem, a.skip);
  on.pool(a.skip, a.pooled);
  on.forward(widen_, a.pooled, a.widened);
  on.forward(filter_, a.widened, a.filtered);
  on.forward(mix_, a.filtered, a.mixed);
  on.forward(up_, a.mixed, a.merged, a.skip);
  on.forward(decode_, a.merged, a.decoded);
  on.forward(classify_, a.decoded, a.scores);
  on.log_softmax(a.scores);
}

void network::backward(device& on, const activations& a, const activations& d) const {
  on.log_softmax_backward(d.scores, a.scores);
  on.backward(classify_, d.scores, a.decoded, a.scores, d.decoded);
  on.backward(decode_, d.decoded, a.merged, a.decoded, d.merged);
  on.backward(up_, d.merged, a.mixed, a.merged, d.mixed);
  on.backward(mix_, d.mixed, a.filtered, a.mixed, d.filtered);
  on.backward(filter_, d.filtered, a.widened, a.filtered, d.widened);
  on.backward(widen_, d.widened, a.pooled, a.widened, d.pooled);
  on.pool_backward(d.pooled, d.merged, a.skip, d.skip);
  on.backward(encode_, d.skip, a.stem, a.skip, d.stem);
  on.backward(stem_, d.stem, a.input, a.stem, {});
}

std::vector<const parameter*> network::parameters() const {
  std::vector<const parameter*> all;
  for (const convolution* layer :
       {&stem_, &encode_, &widen_, &filter_, &mix_, &up_, &decode_, &classify_}) {
    all.insert(all.end(), {&layer->weights, &layer->bias});
  }
  return all;
}

}  // namespace unet
