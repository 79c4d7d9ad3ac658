#include "unet/segment.hpp"

namespace unet {
namespace {

constexpr index_t tile = 112;
static_assert(tile % 2 == 0 && network::reach % 2 == 0, "tiles must agree on the pooling grid");

/// A margin of the network's reach makes a tile's scores those of the whole image.
void segment_tile(device& on, const network& net, const view& image, const triple& corner,
                  const view& mask) {
  const triple whole = extent_of(image);
  triple start{};
  triple padded{};
  triple margin{};
  triple kept{};
  for (std::size_t i = 0; i < 3; ++i) {
    margin[i] = std::min(corner[i], network::reach);
    start[i] = corner[i] - margin[i];
    kept[i] = std::min(tile, whole[i] - corner[i]);
    padded[i] = std::min(corner[i] + tile + network::reach, whole[i]) - start[i];
  }
  const activations a(on, 1, padded);
  on.copy_box(box_of(image, start, padded), a.input, 0);
  net.forward(on, a);

  const tensor all_scores = download(on, a.scores);
  const view scores = box_of(all_scores, margin, kept);
  const view found = box_of(mask, corner, kept);
  for (index_t d = 0; d < kept[0]; ++d) {
    for (index_t h = 0; h < kept[1]; ++h) {
      for (index_t w = 0; w < kept[2]; ++w) {
        found(d, h, w) = scores(0, 1, d, h, w) > scores(0, 0, d, h, w) ? 1 : 0;
      }
    }
  }
}

}  // namespace

tensor segment(device& on, const network& net, const view& image) {
  tensor mask(image.sizes());
  const device_tensor on_device = upload(on, image);
  for (index_t d = 0; d < image.size(0); d += tile) {
    for (index_t h = 0; h < image.size(1); h += tile) {
      for (index_t w = 0; w < image.size(2); w += tile)
        segment_tile(on, net, on_device, {d, h, w}, mask);
    }
  }
  return mask;
}

}  // namespace unet
