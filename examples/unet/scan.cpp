#include "unet/scan.hpp"

#include <cmath>
#include <numeric>
#include <stdexcept>

#include "support/npy.hpp"
#include "support/standardise.hpp"

namespace unet {
namespace {

[[noreturn]] void reject(const std::string& path, const std::string& reason) {
  throw std::runtime_error(path + " " + reason);
}

/// Of a dense view.
double sum_of(const view& v) {
  return std::accumulate(v.data(), v.data() + v.size(), 0.0);
}

void binarise(tensor& mask, const std::string& path) {
  for (float& label : mask) {
    if (!std::isfinite(label) || label != std::round(label) || label < 0) {
      reject(path, "holds " + std::to_string(label) +
                       ", but a mask holds whole numbers from 0; threshold it, as in mask > 0.5");
    }
    label = label > 0 ? 1 : 0;
  }
}

}  // namespace

scan load_scan(const std::string& image_path, const std::string& mask_path) {
  scan data{example::read_npy<float>(image_path, 3), example::read_npy<float>(mask_path, 3)};
  const std::string sizes = to_string(data.image.sizes());
  if (data.mask.sizes() != data.image.sizes()) {
    reject(mask_path, "is " + to_string(data.mask.sizes()) + ", but the scan is " + sizes);
  }
  if (data.image.empty() || data.image.size(0) < 3) {
    reject(image_path, "is " + sizes + ", but needs 3 slices along axis 0, to train and to score");
  }
  example::standardise(data.image, image_path);
  binarise(data.mask, mask_path);
  for (const view& half : {data.training_half(data.mask), data.held_out_half(data.mask)}) {
    const double marked = sum_of(half);
    if (marked > 0 && marked < static_cast<double>(half.size())) continue;
    reject(mask_path, "must have both background (0) and marked voxels on each side of slice " +
                          std::to_string(data.middle()) +
                          " of axis 0, since one half trains and the other is scored");
  }
  return data;
}

double held_out_dice(const scan& data, const view& predicted) {
  const view a = data.held_out_half(data.mask);
  const view b = data.held_out_half(predicted);
  const double both = std::inner_product(a.data(), a.data() + a.size(), b.data(), 0.0);
  return 2 * both / (sum_of(a) + sum_of(b));
}

}  // namespace unet
