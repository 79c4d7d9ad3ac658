// The part of a .npy file that describes its array.
#pragma once

#include <bit>
#include <cstddef>
#include <string_view>

#include "gradkern/core/shape.hpp"

namespace example {

struct npy_header {
  char kind = 'f';        ///< 'b'ool, 'i'nteger, 'u'nsigned or 'f'loat
  std::size_t width = 0;  ///< bytes an element: 1, 2, 4 or 8
  std::endian byte_order = std::endian::native;
  bool fortran_order = false;
  // NOLINTNEXTLINE(readability-redundant-member-init)
  gradkern::shape sizes{};
  std::size_t data_offset = 0;
};

/// Throws `npy_error`, also where `bytes` is too short for the array that the header describes.
npy_header parse_npy_header(std::string_view bytes);

}  // namespace example
