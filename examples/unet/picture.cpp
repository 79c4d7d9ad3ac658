#include "unet/picture.hpp"

#include <cstdint>
#include <stdexcept>
#include <vector>

#define STB_IMAGE_WRITE_IMPLEMENTATION
#include <stb_image_write.h>

namespace unet {
namespace {

using colour = std::array<float, 3>;
using pixel = std::array<std::uint8_t, 3>;

constexpr index_t panel = 360;  // pixels along the longest side of a slice

class painter {
 public:
  painter(const scan& data, const view& predicted) : data_(&data), predicted_(predicted) {
    // A few very bright voxels must not leave the rest dark.
    std::vector<float> values(data.image.begin(), data.image.end());
    const auto bright = values.end() - 1 - std::ssize(values) / 200;
    std::nth_element(values.begin(), bright, values.end());
    black_ = *std::min_element(values.begin(), values.end());
    range_ = *bright > black_ ? *bright - black_ : 1;
  }

  /// A pixel of the panel that shows slice `at` across `axis`. The later of the other axes is up.
  pixel paint(std::size_t axis, index_t at, index_t x, index_t y) const {
    const triple extent = extent_of(data_->image);
    const std::size_t across = axis == 0 ? 1 : 0;
    const std::size_t up = axis == 2 ? 1 : 2;
    const index_t longest = *std::max_element(extent.begin(), extent.end());
    triple voxel{at, at, at};
    for (const auto& [along, position] : {std::pair{across, x}, std::pair{up, panel - 1 - y}}) {
      const index_t centred = position * longest - (longest - extent[along]) * panel / 2;
      if (centred < 0 || centred >= extent[along] * panel) return {};
      voxel[along] = centred / panel;
    }
    if (voxel[0] == data_->middle() && axis != 0 && y / 6 % 2 == 0) return {230, 230, 230};
    return shade(voxel);
  }

 private:
  pixel shade(const triple& voxel) const {
    const auto [d, h, w] = voxel;
    const bool found = predicted_(d, h, w) > 0;
    const bool truth = data_->mask(d, h, w) > 0;
    const float grey = std::min((data_->image(d, h, w) - black_) / range_, 1.0F);
    colour tint{0.1F, 0.9F, 0.3F};
    float strength = found ? 0.25F : 0;
    if (found != truth) {
      tint = found ? colour{1, 0.15F, 0.1F} : colour{0.15F, 0.45F, 1};
      strength = 0.7F;
    }
    pixel result{};
    for (std::size_t c = 0; c < 3; ++c) {
      result[c] = static_cast<std::uint8_t>(255 * (grey + strength * (tint[c] - grey)));
    }
    return result;
  }

  const scan* data_;
  view predicted_;
  float black_;
  float range_;
};

}  // namespace

void write_picture(const std::string& path, const scan& data, const view& predicted) {
  constexpr int width = 3 * panel;
  constexpr int height = 2 * panel;
  const auto [d, h, w] = extent_of(data.image);
  const index_t first = data.middle() + 1;
  const std::array<triple, 2> slices{triple{first + (d - first) / 6, h * 2 / 5, w * 2 / 5},
                                     triple{first + (d - first) / 2, h * 3 / 5, w * 3 / 5}};
  const painter brush(data, predicted);
  std::vector<pixel> pixels;
  for (index_t y = 0; y < height; ++y) {
    for (index_t x = 0; x < width; ++x) {
      const auto axis = static_cast<std::size_t>(x / panel);
      pixels.push_back(brush.paint(axis, slices[y < panel ? 0 : 1][axis], x % panel, y % panel));
    }
  }
  if (stbi_write_png(path.c_str(), width, height, 3, pixels.data(), 3 * width) == 0) {
    throw std::runtime_error("cannot write " + path);
  }
}

}  // namespace unet
