// Device copies of the host tensors of one problem.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <type_traits>
#include <vector>

#include "gradkern/core/window.hpp"

namespace test {

/// Uninitialised device memory. Throws if there is none.
std::shared_ptr<std::byte> device_bytes(std::size_t count);

/// Each copy is an allocation of its own, aligned and exactly as long as its tensor, so that
/// compute-sanitizer sees any access beyond it. With GRADKERN_TEST_SHIFTED set, a copy is instead
/// aligned only to its element, between guards of NaN. Tensors that overlap share a copy.
class mirror {
 public:
  using indices = std::span<const gradkern::index_t>;

  /// `data` will point at the copy. Unless `T` is const, the copy comes back.
  template <class T>
  void add(T*& data, indices sizes, indices strides) {
    note(data, sizeof(T), sizes, strides, !std::is_const_v<T>,
         [&data](std::byte* copy) { data = reinterpret_cast<T*>(copy); });
  }
  template <class T>
  void add(T*& data, gradkern::index_t size, gradkern::index_t stride) {
    add(data, {&size, 1}, {&stride, 1});
  }
  template <class T>
  void add(gradkern::detail::volume<T>& v) {
    add(v.data, v.sizes, v.strides);
  }

  /// Copies to the device, calls `body`, waits, and copies back.
  void run(const std::function<void()>& body);

 private:
  struct tensor {
    std::byte *begin, *data, *end;
    std::size_t element;
    bool written;
    std::function<void(std::byte*)> point_at;
  };

  void note(const void* data, std::size_t element, indices sizes, indices strides, bool written,
            const std::function<void(std::byte*)>& point_at);

  std::vector<tensor> tensors_;
};

}  // namespace test
