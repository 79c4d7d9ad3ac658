// Element types and devices, as DLPack numbers them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include <nanobind/ndarray.h>

#include "device.hpp"

namespace gradkern::python {

struct element_info {
  const char* name;  ///< NumPy's, and PyTorch's
  nanobind::dlpack::dtype_code code;
  std::uint8_t bits;

  nanobind::dlpack::dtype dtype() const { return {static_cast<std::uint8_t>(code), bits, 1}; }
  std::size_t bytes() const { return bits / 8U; }
};

/// In the order of `element`.
inline constexpr std::array<element_info, 7> elements{{
    {"float32", nanobind::dlpack::dtype_code::Float, 32},
    {"float64", nanobind::dlpack::dtype_code::Float, 64},
    {"bfloat16", nanobind::dlpack::dtype_code::Bfloat, 16},
    {"float16", nanobind::dlpack::dtype_code::Float, 16},
    {"int32", nanobind::dlpack::dtype_code::Int, 32},
    {"int64", nanobind::dlpack::dtype_code::Int, 64},
    {"uint8", nanobind::dlpack::dtype_code::UInt, 8},
}};

inline const element_info& info_of(element type) {
  return elements.at(static_cast<std::size_t>(type));
}

inline constexpr int own_device_type =
    on_gpu ? nanobind::device::cuda::value : nanobind::device::cpu::value;

}  // namespace gradkern::python
