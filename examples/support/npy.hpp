// Reads NumPy's .npy files: versions 1 to 3, C or Fortran order, either byte order, and booleans,
// integers and floats of up to 64 bits.
#pragma once

#include <concepts>
#include <filesystem>
#include <optional>
#include <stdexcept>
#include <string_view>

#include "gradkern/core/tensor.hpp"

namespace example {

/// Says why a file cannot be read or written, and what to do about it.
class npy_error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The array in a file, row-major, with its values converted to `T`: `float` or `double`.
/// With a `rank`, outer axes of size 1 are dropped to reach it, and any other array is refused.
template <std::floating_point T>
gradkern::tensor<T> read_npy(const std::filesystem::path& path, std::optional<int> rank = {});

/// The same, from the bytes of a file.
template <std::floating_point T>
gradkern::tensor<T> parse_npy(std::string_view bytes, std::optional<int> rank = {});

}  // namespace example
