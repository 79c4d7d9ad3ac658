// Views of DLPack tensors.
#pragma once

// A framework's own copy of this header serves, if it was included first.
#ifndef DLPACK_DLPACK_H_
#include <dlpack/dlpack.h>
#endif

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <type_traits>

#include "gradkern/core/dtype.hpp"
#include "gradkern/core/view.hpp"

namespace gradkern {
namespace detail::dlpack {

template <class T>
concept element = dtype<std::remove_const_t<T>> || std::is_enum_v<T> ||
    (std::integral<T> && !std::same_as<const T, const bool>);

template <class T>
constexpr DLDataType type_of() {
  if constexpr (std::is_enum_v<T>) {
    return type_of<std::underlying_type_t<T>>();
  } else if constexpr (std::integral<T>) {
    return {std::is_signed_v<T> ? kDLInt : kDLUInt, 8 * sizeof(T), 1};
  } else {
    return {std::same_as<T, bfloat16> ? kDLBfloat : kDLFloat, 8 * sizeof(T), 1};
  }
}

/// "float32", "int8x4"
inline std::string name_of(DLDataType type) {
  const std::string size =
      message(int{type.bits}, type.lanes == 1 ? "" : message("x", int{type.lanes}));
  switch (type.code) {
    case kDLInt:
      return "int" + size;
    case kDLUInt:
      return "uint" + size;
    case kDLFloat:
      return "float" + size;
    case kDLBfloat:
      return "bfloat" + size;
    case kDLComplex:
      return "complex" + size;
    default:
      return message("type code ", int{type.code}, " of ", size, " bits");
  }
}

inline std::string name_of(DLDevice device) {
  if (device.device_type == kDLCPU) return "the CPU";
  if (device.device_type == kDLCUDA) return message("CUDA device ", device.device_id);
  return message("a device of type ", static_cast<int>(device.device_type));
}

inline void check_device(DLDevice given, DLDevice user) {
  if (user.device_type != kDLCPU && user.device_type != kDLCUDA) {
    refuse("as_view", "the view is for ", name_of(user), ", but must be for kDLCPU or kDLCUDA");
  }
  // Pinned and managed memory have one address for the CPU and for every GPU.
  if (given.device_type == kDLCUDAHost || given.device_type == kDLCUDAManaged) return;
  if (given.device_type != user.device_type ||
      (given.device_type == kDLCUDA && given.device_id != user.device_id)) {
    refuse("as_view", "the tensor is on ", name_of(given), ", but the view is for ", name_of(user));
  }
}

inline void* first_element(const DLTensor& given, std::size_t alignment) {
  if (given.data == nullptr) return nullptr;
  if (given.byte_offset > std::uint64_t{max_extent}) {
    refuse("as_view", "byte_offset is ", given.byte_offset, ", but must be at most 2^56");
  }
  if ((reinterpret_cast<std::uintptr_t>(given.data) + given.byte_offset) % alignment != 0) {
    refuse("as_view", "the tensor's data, with byte_offset ", given.byte_offset,
           ", is not aligned to the ", alignment, " bytes of an element");
  }
  return static_cast<std::byte*>(given.data) + given.byte_offset;
}

}  // namespace detail::dlpack

/// Whether the tensor's elements are of type `T`.
template <detail::dlpack::element T>
constexpr bool has_dtype(const DLTensor& given) {
  constexpr DLDataType type = detail::dlpack::type_of<std::remove_const_t<T>>();
  return given.dtype.code == type.code && given.dtype.bits == type.bits && given.dtype.lanes == 1;
}

/// A view of a tensor that holds `T`, in memory that `device` can reach. No element is read.
template <detail::dlpack::element T>
view<T> as_view(const DLTensor& given, DLDevice device = {kDLCPU, 0}) {
  namespace dlpack = detail::dlpack;
  dlpack::check_device(given.device, device);
  if (!has_dtype<T>(given)) {
    detail::refuse("as_view", "the tensor holds ", dlpack::name_of(given.dtype),
                   ", but the view is of ",
                   dlpack::name_of(dlpack::type_of<std::remove_const_t<T>>()));
  }
  if (given.ndim < 0 || given.ndim > max_rank) {
    detail::refuse("as_view", "the tensor has ", given.ndim, " axes, but must have from 0 to ",
                   max_rank);
  }
  if (given.ndim > 0 && given.shape == nullptr) {
    detail::refuse("as_view", "the tensor has ", given.ndim, " axes, but its shape is null");
  }
  T* data = static_cast<T*>(dlpack::first_element(given, alignof(T)));
  const auto rank = static_cast<std::size_t>(given.ndim);
  const shape sizes = std::span(given.shape, rank);
  if (given.strides == nullptr) return {data, sizes};
  return {data, sizes, std::span(given.strides, rank)};
}

/// The same. The view does not own the tensor: call its deleter after the view's last use.
template <detail::dlpack::element T>
view<T> as_view(const DLManagedTensor& given, DLDevice device = {kDLCPU, 0}) {
  return as_view<T>(given.dl_tensor, device);
}

#ifdef DLPACK_MAJOR_VERSION
/// The same. A tensor that is marked read-only needs a const `T`.
template <detail::dlpack::element T>
view<T> as_view(const DLManagedTensorVersioned& given, DLDevice device = {kDLCPU, 0}) {
  // Another major version may lay out the other members differently.
  if (given.version.major != DLPACK_MAJOR_VERSION) {
    detail::refuse("as_view", "the tensor is of DLPack ", given.version.major, ".",
                   given.version.minor, ", but this program was built for major version ",
                   DLPACK_MAJOR_VERSION);
  }
  if (!std::is_const_v<T> && (given.flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0) {
    detail::refuse("as_view", "the tensor is read-only, but the view's element type is not const");
  }
  return as_view<T>(given.dl_tensor, device);
}
#endif

}  // namespace gradkern
