// Writes NumPy's .npy files.
#pragma once

#include <cstdint>
#include <filesystem>

#include "gradkern/core/view.hpp"

namespace example {

/// Saves an array of any strides in C order. Throws `npy_error` if the file cannot be written.
void write_npy(const std::filesystem::path& path, const gradkern::view<const float>& array);
void write_npy(const std::filesystem::path& path, const gradkern::view<const std::uint16_t>& array);

}  // namespace example
