// A PNG of the predicted mask over the scan.
#pragma once

#include <string>

#include "unet/scan.hpp"

namespace unet {

/// Two slices across each axis. Green is found, red is wrongly found and blue is missed. A dashed
/// line marks where the held-out half begins, and the slices across axis 0 lie in that half.
void write_picture(const std::string& path, const scan& data, const view& predicted);

}  // namespace unet
