#include "riemann/picture.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <stdexcept>

#define STB_IMAGE_WRITE_IMPLEMENTATION
#include <stb_image_write.h>

#include "gradkern/spd.hpp"

namespace riemann {
namespace {

using pixel = std::array<std::uint8_t, 3>;

constexpr index_t panel = 327;  // pixels along the longest side of the volume

/// The spectra of one slice of a field. The later of its two axes is up.
class slice_painter {
 public:
  slice_painter(const tensor& tensors, int axis)
      : across_(axis == 0 ? 1 : 0),
        up_(axis == 2 ? 1 : 2),
        longest_(std::max({tensors.size(0), tensors.size(1), tensors.size(2)})),
        values_({tensors.size(across_), tensors.size(up_), 3}),
        vectors_({tensors.size(across_), tensors.size(up_), 3, 3}) {
    const double* first = tensors.data() + tensors.size(axis) * 9 / 20 * tensors.stride(axis);
    const gk::view slice(first, vectors_.sizes(),
                         {tensors.stride(across_), tensors.stride(up_), 3, 1});
    gk::eigh(gk::cpu{}, slice, values_, vectors_);
  }

  pixel paint(index_t x, index_t y) const {
    const index_t i = voxel_at(x, values_.size(0));
    const index_t j = voxel_at(panel - 1 - y, values_.size(1));
    if (i < 0 || j < 0) return {};
    const double edge = std::sqrt(values_(i, j, 2)) - std::sqrt(values_(i, j, 0));
    constexpr double half_bright = 0.02;  // of the scan's range, per voxel
    pixel result{};
    for (std::size_t c = 0; c < 3; ++c) {
      const double level = std::abs(vectors_(i, j, c, 2)) * edge / (edge + half_bright);
      result[c] = static_cast<std::uint8_t>(255 * level);
    }
    return result;
  }

 private:
  /// The voxel under a pixel, along an axis that is centred in the panel. Negative outside it.
  index_t voxel_at(index_t position, index_t size) const {
    const index_t centred = position * longest_ - (longest_ - size) * panel / 2;
    return centred < 0 || centred >= size * panel ? -1 : centred / panel;
  }

  int across_;
  int up_;
  index_t longest_;
  tensor values_;
  tensor vectors_;
};

}  // namespace

void write_picture(const std::string& path, const std::vector<const tensor*>& fields) {
  const gk::tensor<pixel> image({3, panel, fields.size(), panel});
  for (int axis = 0; axis < 3; ++axis) {
    for (std::size_t column = 0; column < fields.size(); ++column) {
      const slice_painter brush(*fields[column], axis);
      for (index_t y = 0; y < panel; ++y) {
        for (index_t x = 0; x < panel; ++x) image(axis, y, column, x) = brush.paint(x, y);
      }
    }
  }
  const auto width = static_cast<int>(image.stride(1));
  if (stbi_write_png(path.c_str(), width, 3 * panel, 3, image.data(), 3 * width) == 0) {
    throw std::runtime_error("cannot write " + path);
  }
}

}  // namespace riemann
