// Tensors in the memory of the CPU or of a GPU.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "nnunet/common.hpp"

namespace nnunet {

/// Owns every tensor that it makes. A `Device` can `allocate`, `release` and `transfer` bytes.
template <class Device>
class arena {
 public:
  void* allocate(std::size_t bytes) {
    return blocks_.emplace_back(block(Device::allocate(bytes), Device::release)).get();
  }

  /// Dense, and not initialised.
  template <class T>
  gk::view<T> make(const gk::shape& sizes, gk::layout order = gk::channels_first) {
    return {static_cast<T*>(allocate(bytes_of<T>(sizes))), sizes, order};
  }

  /// A copy of host values, rounded to `T`.
  template <class T>
  gk::view<T> upload(const gk::view<float>& values) {
    const gk::view<T> to = make<T>(values.sizes());
    write(values, to);
    return to;
  }

  /// From the host to a row-major tensor of the device.
  template <class T>
  static void write(const gk::view<float>& from, const gk::view<T>& to) {
    gk::tensor<T> staged(to.sizes());
    gk::copy(from, staged);
    Device::transfer(staged.data(), to.data(), bytes_of<T>(to.sizes()));
  }

  /// From the device to the host, both channels-last.
  template <class T>
  static void read(const gk::view<T>& from, const gk::view<float>& to) {
    if constexpr (std::same_as<T, float>) {
      Device::transfer(from.data(), to.data(), bytes_of<T>(from.sizes()));
    } else {
      gk::tensor<T> staged(from.sizes(), gk::channels_last);
      Device::transfer(from.data(), staged.data(), bytes_of<T>(from.sizes()));
      gk::copy(staged, to);
    }
  }

 private:
  using block = std::unique_ptr<void, void (*)(void*)>;

  template <class T>
  static std::size_t bytes_of(const gk::shape& sizes) {
    return static_cast<std::size_t>(sizes.count()) * sizeof(T);
  }

  std::vector<block> blocks_;
};

}  // namespace nnunet
